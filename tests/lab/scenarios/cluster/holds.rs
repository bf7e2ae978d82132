//! An etcd that comes back empty or old, and a machine that never comes back.

use fleet_lab::{AGENT_TTL, Cluster, Lab, scenarios, secs, wait_eq};

use super::evidence::{never_twice, ran_on, undisturbed, wait_running};
use super::{cluster, instances, placed, service, short};

scenarios![
    #[main]
    an_emptied_etcd_stops_nothing,
    #[main]
    a_restored_etcd_stops_and_doubles_nothing,
    a_machine_that_is_gone_for_good_is_forgotten,
];

/// Waits until all machines are present, with this in their `hold` column.
#[track_caller]
pub fn wait_holds(cluster: &Cluster, hold: &str) {
    wait_eq(
        "the machines' holds",
        vec![hold; cluster.hosts.len()],
        || {
            let list = cluster.hosts[0].out("fleetctl list-machines --no-legend --fields=hold");
            list.lines().map(str::to_owned).collect::<Vec<_>>()
        },
    );
}

#[track_caller]
fn each_machine_says(cluster: &Cluster, why: &str) {
    for host in &cluster.hosts {
        host.wait_for(format!("journalctl -u fleet | grep '{why}'"));
        host.wait_for("systemctl show -p StatusText fleet | grep -i 'on hold'");
        host.wait_for(format!(
            "fleetctl machines | grep '^{} .* held'",
            host.name()
        ));
    }
}

fn an_emptied_etcd_stops_nothing(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, b, c] = cluster.hosts();
    let start_webs = format!("fleetctl start --no-block {}", instances("web", 6));
    a.put("web@.service", service("")).run(&start_webs);
    a.put("extra.service", service(""))
        .run("fleetctl start extra");
    let before = wait_running(&cluster, "web@*", 6);

    cluster.etcd.wipe();

    wait_holds(&cluster, "other-cluster");
    each_machine_says(&cluster, "it was emptied");
    // The hold outlives the agent, and putting the units back starts no second copy.
    b.run("systemctl restart fleet");
    a.run(&start_webs);
    undisturbed(&cluster, "web@*", &before, AGENT_TTL + secs(2));
    c.fails("fleetctl accept-store --all")
        .says("would stop extra.service");
    assert_eq!(cluster.running("extra.service").len(), 1);

    c.run("fleetctl accept-store --all --force");

    wait_holds(&cluster, "-");
    wait_running(&cluster, "extra.service", 0);
    undisturbed(&cluster, "web@*", &before, secs(2));
    c.run("fleetctl stop web@1");
    assert!(cluster.running("web@1.service").is_empty());
    never_twice(&cluster, 7);
}

fn a_restored_etcd_stops_and_doubles_nothing(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, b, _] = cluster.hosts();
    a.put("app-moved.service", service(""))
        .run("fleetctl start app-moved");
    ran_on(&cluster, "app-moved.service", &[a]);
    a.put("app@.service", service(""))
        .run("fleetctl start app@1 app@2 app@3");
    let backup = cluster.etcd.save();
    // The backup has one unit on the wrong machine, and lacks four.
    a.put(
        "app-hog.service",
        placed("MachineMetadata=name=a\nReplaces=app-moved.service"),
    );
    a.run("fleetctl start app-hog");
    a.wait_inactive("app-moved.service");
    a.run("fleetctl start app@4 app@5 app@6");
    let before = wait_running(&cluster, "app[-@]*", 8);

    cluster.etcd.restore(&backup);

    wait_holds(&cluster, "older-store");
    each_machine_says(&cluster, "restored from a backup");
    undisturbed(&cluster, "app[-@]*", &before, 2 * AGENT_TTL);
    b.fails("fleetctl accept-store --all")
        .says("app-hog.service")
        .says("app@6.service");

    a.run("fleetctl start --no-block app-hog app@4 app@5 app@6");
    b.wait_for("fleetctl accept-store --all");

    wait_holds(&cluster, "-");
    undisturbed(&cluster, "app[-@]*", &before, secs(3));
    b.run("fleetctl destroy app-moved app@6");
    wait_running(&cluster, "app[-@]*", 6);
    never_twice(&cluster, 8);
}

fn a_machine_that_is_gone_for_good_is_forgotten(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    b.put("db.service", placed("Failover=no"))
        .run("fleetctl start db");
    ran_on(&cluster, "db.service", &[a]);
    let forget = format!("fleetctl forget-machine {}", short(a));
    b.fails(&forget).says("is present");
    a.power_cut();
    b.wait_machines(1);

    b.run(&forget).says(a.machine_id());

    ran_on(&cluster, "db.service", &[a, b]);
    let mut keys = cluster.etcd.keys();
    keys.retain(|key| key.contains(a.machine_id()));
    assert_eq!(keys, [""; 0]);
}
