//! Records that are unknown, unreadable or gone (P3, P11).

use crate::cluster::evidence::{never_twice, ran_on, undisturbed, wait_running};
use crate::cluster::holds::wait_holds;
use crate::cluster::{cluster, engine, other_than, placed, service};
use fleet_lab::{AGENT_TTL, Cluster, Lab, scenarios, secs, wait_eq};

scenarios![
    #[main]
    deleting_every_key_stops_nothing,
    deleting_some_keys_stops_nothing,
    #[main]
    an_unreadable_record_stops_nothing_else,
    a_drain_ends_with_the_reason_on_a_hold_and_on_an_unreadable_record,
    an_apply_ends_with_the_reason_when_a_record_keeps_it_from_going_back,
    what_a_newer_release_wrote_outlives_a_rewrite_and_a_failover,
];

const ROOT: &str = "/_coreos.com/fleet/";

fn get(cluster: &Cluster, key: &str) -> String {
    let value = cluster
        .etcd
        .ctl(&["get", "--print-value-only", &format!("{ROOT}{key}")]);
    value.stdout.trim().to_owned()
}

fn put(cluster: &Cluster, key: &str, value: &str) {
    cluster.etcd.ctl(&["put", &format!("{ROOT}{key}"), value]);
}

fn delete_under(cluster: &Cluster, prefix: &str) {
    cluster
        .etcd
        .ctl(&["del", "--prefix", &format!("{ROOT}{prefix}")]);
}

const START: &str = "fleetctl start app@1 app@2 app-db app-fenced";

fn with_units(lab: &Lab) -> Cluster {
    let cluster = cluster(lab, 2, "");
    cluster.hosts[0]
        .put("app@.service", service(""))
        .put("app-db.service", placed("Failover=no"))
        .put("app-fenced.service", placed("Failover=fenced"))
        .run(START);
    cluster
}

fn deleting_every_key_stops_nothing(lab: &Lab) {
    let cluster = with_units(lab);
    let [a, b] = cluster.hosts();
    let before = wait_running(&cluster, "app[-@]*", 4);

    delete_under(&cluster, "");

    wait_holds(&cluster, "other-cluster");
    a.run("systemctl restart fleet");
    b.run("systemctl restart fleet");
    undisturbed(&cluster, "app[-@]*", &before, AGENT_TTL + secs(2));
    a.run(format!("{START} --no-block; fleetctl accept-store --all"));
    wait_holds(&cluster, "-");
    undisturbed(&cluster, "app[-@]*", &before, secs(2));
    never_twice(&cluster, 4);
}

fn deleting_some_keys_stops_nothing(lab: &Lab) {
    let cluster = with_units(lab);
    let [a, _] = cluster.hosts();
    let before = wait_running(&cluster, "app[-@]*", 4);
    let meta = get(&cluster, "meta");

    delete_under(&cluster, "meta");
    wait_eq("the cluster's id", meta, || get(&cluster, "meta"));
    delete_under(&cluster, "machines/");
    wait_holds(&cluster, "-");
    undisturbed(&cluster, "app[-@]*", &before, AGENT_TTL + secs(2));

    delete_under(&cluster, "node/");
    wait_holds(&cluster, "older-store");
    a.wait_for("fleetctl accept-store --all");
    wait_holds(&cluster, "-");
    undisturbed(&cluster, "app[-@]*", &before, secs(2));
    never_twice(&cluster, 4);
}

fn an_unreadable_record_stops_nothing_else(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    a.put("app-db.service", service(""))
        .put("app-side.service", placed("MachineOf=app-db.service"))
        .put("web.service", service(""))
        .run("fleetctl start app-db app-side; fleetctl start web");
    ran_on(&cluster, "app-db.service", &[a]);
    ran_on(&cluster, "web.service", &[b]);
    let before = wait_running(&cluster, "app-*", 2);

    let assignment = format!("node/{}/units/app-side.service", a.machine_id());
    let good = ["units/app-db.service", &assignment].map(|key| (key, get(&cluster, key)));
    for (key, record) in &good {
        put(&cluster, key, &record.replace("launched", "paused"));
    }
    put(&cluster, "rollouts/other", "not a record");
    a.run("systemctl restart fleet");
    b.power_cut();

    ran_on(&cluster, "web.service", &[b, a]);
    undisturbed(&cluster, "app-*", &before, secs(1));
    a.fails("fleetctl health")
        .says("units/app-db.service cannot be read")
        .says("rollouts/other cannot be read");

    for (key, record) in &good {
        put(&cluster, key, record);
    }
    undisturbed(&cluster, "app-*", &before, secs(1));
    a.run("fleetctl destroy app-db app-side");
    wait_running(&cluster, "app-*", 0);
}

fn a_drain_ends_with_the_reason_on_a_hold_and_on_an_unreadable_record(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, _] = cluster.hosts();
    a.put("app.service", service(""))
        .run("fleetctl drain b; fleetctl start app; fleetctl undrain b");
    let before = wait_running(&cluster, "app.*", 1);

    put(&cluster, "units/app.service", "not a record");
    a.fails("fleetctl drain a")
        .says("units/app.service cannot be read");

    delete_under(&cluster, "");
    a.wait_for("! fleetctl health >said && grep 'is on hold' said");
    a.fails("fleetctl drain a")
        .says("app.service could not leave a")
        .says("on hold");
    undisturbed(&cluster, "app.*", &before, secs(1));
}

fn an_apply_ends_with_the_reason_when_a_record_keeps_it_from_going_back(lab: &Lab) {
    let cluster = cluster(lab, 1, "");
    let [a] = cluster.hosts();
    let version = |program: &str, ready: &str| {
        format!("[Service]\nExecStart=/bin/sh -c '{program}'\n[X-Fleet]\nReadySec={ready}\n")
    };
    let good = version("exec sleep 1111", "0");
    let bad = version("until test -e /run/cue; do sleep 0.1; done; exit 1", "1h");
    a.put("site/one.service", &good)
        .put("site/two.service", &good)
        .run("fleetctl apply site");
    a.put("site/one.service", bad)
        .put("site/two.service", good.replace("1111", "2222"));
    let applying = a.spawn("fleetctl apply site");
    a.wait_for("systemctl cat one | grep cue && systemctl cat two | grep 2222");
    let sound = get(&cluster, "units/two.service");

    put(&cluster, "units/two.service", "not a record");
    a.run("touch /run/cue");

    applying.wait().failed().says("two.service");
    put(&cluster, "units/two.service", &sound);
    a.wait_for("systemctl cat one | grep 1111 && systemctl cat two | grep 1111");
}

fn what_a_newer_release_wrote_outlives_a_rewrite_and_a_failover(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    cluster.hosts[0]
        .put("web.service", service(""))
        .run("fleetctl start web");
    let home = cluster.host_of("web.service");
    let other = other_than(&cluster, home);
    let newer = r#""newer":{"port":80}"#;
    let overrides = format!("overrides/{}", other.machine_id());
    let paused = r#"{"since":1,"stage":"paused","canary":1}"#;
    for key in ["units/web.service", "plans/web.service"] {
        put(
            &cluster,
            key,
            &get(&cluster, key).replacen('{', &format!("{{{newer},"), 1),
        );
    }
    put(&cluster, &overrides, &format!("{{{newer}}}"));
    put(&cluster, "rollouts/site", paused);

    other.run(format!(
        "fleetctl restart web; fleetctl set-metadata {} disk=ssd",
        other.machine_id()
    ));
    engine(&cluster).run("systemctl restart fleet");
    home.power_cut();

    ran_on(&cluster, "web.service", &[home, home, other]);
    let assignment = format!("node/{}/units/web.service", other.machine_id());
    for key in [
        "units/web.service",
        "plans/web.service",
        &overrides,
        &assignment,
    ] {
        let record = get(&cluster, key);
        assert!(record.contains(newer), "{key} is {record}");
    }
    assert_eq!(get(&cluster, "rollouts/site"), paused);
}
