//! Where fleet 1.0's `[X-Fleet]` rules put units, and what moves when members come and go.

use fleet_lab::{Cluster, Host, Lab, holds_for, scenarios, secs, wait_until};

use super::{SLEEPER, extend_service, placed};

scenarios![
    #[main]
    the_rules_of_fleet_1_hold,
    only_a_lost_members_units_move,
];

fn the_rules_of_fleet_1_hold(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 3, |host| {
        extend_service(host, "Environment=FLEET_METADATA=hostname=%H");
        "agent_ttl=30s".into()
    });
    for step in [
        mutual_conflicts,
        one_way_conflict,
        conflict_lists,
        replaces,
        circular_replaces,
        machine_ids,
        specifiers_in_metadata,
        global_units,
        global_conflicts,
    ] {
        step(&cluster);
        cluster.hosts[0]
            .run("fleetctl list-unit-files --no-legend --fields=unit | xargs fleetctl destroy");
    }
}

/// How many units that match `glob` each host runs.
fn counts(cluster: &Cluster, glob: &str) -> Vec<usize> {
    let count = |host: &Host| host.active_units(glob).len();
    cluster.hosts.iter().map(count).collect()
}

fn mutual_conflicts(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    a.put("rival@.service", placed("X-Conflicts=rival@*.service"));

    a.fails("fleetctl start rival@1 rival@2 rival@3 rival@4 rival@5")
        .says("Conflicts=");

    assert_eq!(counts(cluster, "rival@*"), [1, 1, 1]);
}

fn one_way_conflict(cluster: &Cluster) {
    let [a, b, _] = cluster.hosts();
    let on_b = "MachineMetadata=hostname=b";
    a.put("loner.service", placed(&format!("{on_b}\nConflicts=meek*")))
        .put("meek.service", placed(on_b))
        .run("fleetctl start loner");

    a.fails("fleetctl start meek").says("loner.service");
    assert!(!b.is_loaded("meek.service"));
    a.run("fleetctl destroy loner");

    assert_eq!(cluster.host_of("meek.service"), b);
}

fn conflict_lists(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    let list = "Conflicts=list-1.service list-2.service list-3.service list-4.service";
    for n in 1..=4 {
        a.put(&format!("list-{n}.service"), placed(list));
    }

    a.run("fleetctl start list-1 list-2 list-3");
    a.fails("fleetctl start list-4").says("Conflicts=");

    assert_eq!(counts(cluster, "list-*"), [1, 1, 1]);
}

fn replaces(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    a.put("old.service", SLEEPER).run("fleetctl start old");
    let first = cluster.host_of("old.service");
    let there = format!("MachineMetadata=hostname={}", first.name());

    a.put(
        "new.service",
        placed(&format!("Replaces=old.service\n{there}")),
    )
    .run("fleetctl start new");

    first.wait_inactive("old.service");
    assert_ne!(cluster.host_of("old.service"), first);
    assert_eq!(cluster.running("new.service"), [first]);
}

fn circular_replaces(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    let ousts = |other| placed(&format!("Replaces={other}\nMachineMetadata=hostname=a"));
    a.put("hen.service", ousts("egg.service"))
        .put("egg.service", ousts("hen.service"));

    a.run("fleetctl start hen; fleetctl start egg");

    let runs = || ["hen.service", "egg.service"].map(|unit| a.invocation_id(unit));
    let before = runs();
    holds_for(secs(1), "neither drives the other out", || runs() == before);
}

fn machine_ids(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    let keys = ["MachineID", "X-ConditionMachineID", "MachineID"];
    // Backwards, since an empty cluster fills up from the smallest id anyway.
    for (host, key) in cluster.hosts.iter().rev().zip(keys) {
        let unit = format!("pin-{}.service", host.name());
        a.put(&unit, placed(&format!("{key}={}", host.machine_id())))
            .run(format!("fleetctl start {unit}"));
        assert_eq!(cluster.running(&unit), [host]);
    }
}

fn specifiers_in_metadata(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    a.put("on@.service", placed("MachineMetadata=hostname=%i"));

    for host in cluster.hosts.iter().rev() {
        let unit = format!("on@{}.service", host.name());
        a.run(format!("fleetctl start {unit}"));
        assert_eq!(cluster.running(&unit), [host]);
    }

    a.fails("fleetctl start --block-attempts=20 on@nowhere")
        .says("hostname=nowhere");
}

fn global_units(cluster: &Cluster) {
    let [a, b, c] = cluster.hosts();
    a.put("all.service", placed("Global=true"))
        .put("one@.service", SLEEPER);

    a.run("fleetctl start one@1 one@2 all")
        .says("Triggered global unit all.service start");

    assert_eq!(cluster.running("all.service"), [a, b, c]);
    assert_eq!(counts(cluster, "one@*"), [1, 1, 0]);
    let runs = || [a, b, c].map(|host| host.invocation_id("all.service"));
    let before = runs();
    a.run("fleetctl restart all");
    assert!(runs().iter().all(|run| !before.contains(run)));
}

fn global_conflicts(cluster: &Cluster) {
    let a = &cluster.hosts[0];
    let text = placed("Global=true\nConflicts=clash-*.service");
    a.put("clash-1.service", &text)
        .put("clash-2.service", &text)
        .run("fleetctl start clash-1");

    a.fails("fleetctl start clash-2").says("clash-1.service");

    assert_eq!(counts(cluster, "clash-1*"), [1, 1, 1]);
    assert_eq!(counts(cluster, "clash-2*"), [0, 0, 0]);
}

fn only_a_lost_members_units_move(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    a.put("ping@.service", placed("Conflicts=ping@*.service"))
        .put("pong@.service", placed("MachineOf=ping@%i.service"))
        .run("fleetctl start ping@1 pong@1 ping@2 pong@2 ping@3 pong@3");
    let pair_on = |host: &Host| {
        let pair = host.active_units("p?ng@*");
        assert_eq!(pair.len(), 2, "{host:?} runs {pair:?}");
        assert_eq!(pair[0].replace("ping", "pong"), pair[1]);
        pair
    };
    let runs_on = |host: &Host| -> Vec<_> {
        let run = |unit: &String| host.invocation_id(unit);
        pair_on(host).iter().map(run).collect()
    };
    let (moving, staying) = (pair_on(c), [a, b].map(runs_on));
    let join = |name| {
        let host = lab.add_host(name, &lab.image().with_fleet());
        host.configure(&cluster.etcd, "").boot().clone()
    };
    let arrives_on = |host: &Host| {
        wait_until(&format!("the pair runs on {host:?}"), || {
            host.active_units("p?ng@*") == moving
        });
        assert_eq!([a, b].map(runs_on), staying);
    };

    // The free machine is there before the loss.
    let spare = join("spare");
    a.wait_machines(4);
    assert_eq!(pair_on(c), moving);
    c.power_cut();
    arrives_on(&spare);

    // The free machine comes after it, as when a member is rebuilt with a new id.
    spare.shut_down();
    a.wait_machines(2);
    arrives_on(&join("rebuilt"));
}
