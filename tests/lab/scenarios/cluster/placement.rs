//! Each rule of `[X-Fleet]` over three machines, and the reason when no machine suits.

use fleet_lab::{Cluster, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

use super::evidence::{never_twice, ran_on, undisturbed, wait_running};
use super::{cluster, cluster_on, engine, instances, other_than, placed, service, short};

scenarios![
    #[main]
    ids_and_metadata_choose_the_machine,
    #[main]
    instances_spread_and_sidekicks_follow,
    replaces_moves_the_other_unit_away,
    a_pending_unit_names_each_rule_and_its_machines,
    disable_engine_leaves_placement_to_the_others,
    a_start_is_retried_when_its_dependency_arrives,
    #[main]
    destroy_then_start_elsewhere_never_overlaps,
    hundreds_of_units_start_and_leave_in_one_command,
];

/// `a` and `b` are in the west; `b` and `c` have 8 cores or more.
#[track_caller]
fn mixed_cluster(lab: &Lab) -> Cluster {
    cluster_on(lab, &lab.etcd(), 3, |host| match host.name() {
        "a" => "metadata=zone=west,cores=4".into(),
        "b" => "metadata=zone=west,cores=16".into(),
        _ => "metadata=zone=east,cores=8".into(),
    })
}

fn ids_and_metadata_choose_the_machine(lab: &Lab) {
    let cluster = mixed_cluster(lab);
    let [a, b, c] = cluster.hosts();
    let by_id = format!("MachineID={}", c.machine_id());
    let big_west = "MachineMetadata=zone=west\nMachineMetadata=cores>=8";
    a.put("whole-id.service", placed(&by_id))
        .put("on@.service", placed("MachineID=%i"))
        .put("big-west.service", placed(big_west))
        .put("not-west.service", placed("MachineMetadata=zone!=west"))
        .put("all.service", placed("Global=true"))
        .put(
            "big.service",
            placed("Global=true\nMachineMetadata=cores>=8"),
        );

    let on_b = format!("on@{}.service", short(b));
    a.run(format!(
        "fleetctl start whole-id {on_b} big-west not-west all big"
    ));

    assert_eq!(cluster.running("whole-id.service"), [c]);
    assert_eq!(cluster.running(&on_b), [b]);
    assert_eq!(cluster.running("big-west.service"), [b]);
    assert_eq!(cluster.running("not-west.service"), [c]);
    assert_eq!(cluster.running("all.service"), [a, b, c]);
    assert_eq!(cluster.running("big.service"), [b, c]);

    // A machine whose metadata changes gains and loses units to match.
    c.configure(&cluster.etcd, "metadata=zone=west,cores=8");
    b.configure(&cluster.etcd, "metadata=zone=west,cores=2");
    c.run("systemctl restart fleet");
    b.run("systemctl restart fleet");
    ran_on(&cluster, "big-west.service", &[b, c]);
    b.wait_inactive("big.service");
    c.wait_inactive("not-west.service");

    b.run("fleetctl destroy all");
    assert!(cluster.running("all.service").is_empty());
}

fn instances_spread_and_sidekicks_follow(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, b, c] = cluster.hosts();
    // Load on `a` must not keep it from its share of a template.
    a.put("ballast@.service", placed("MachineMetadata=name=a"));
    a.run(format!("fleetctl start {}", instances("ballast", 5)));
    b.put("web@.service", service(""))
        .put("side@.service", placed("MachineOf=web@%i.service"))
        .put("db@.service", placed("Conflicts=%p@*.service"));

    b.run(format!(
        "fleetctl start {} {}",
        instances("side", 6),
        instances("web", 6)
    ));
    b.run("fleetctl start db@1 db@2 db@3");

    for host in [a, b, c] {
        let webs = host.active_units("web@*");
        assert_eq!(webs.len(), 2, "{host:?} runs {webs:?}");
        let sides: Vec<_> = webs.iter().map(|web| web.replace("web", "side")).collect();
        assert_eq!(host.active_units("side@*"), sides);
        assert_eq!(host.active_units("db@*").len(), 1);
    }

    // A fourth has no room until one of the three goes.
    b.fails("fleetctl start db@4")
        .says("Conflicts= with db@2.service");
    let freed = cluster.host_of("db@2.service");
    c.run("fleetctl destroy db@2");
    assert_eq!(cluster.host_of("db@4.service"), freed);
}

fn replaces_moves_the_other_unit_away(lab: &Lab) {
    let cluster = mixed_cluster(lab);
    let [a, b, _] = cluster.hosts();
    let new = "Replaces=old.service\nMachineMetadata=cores=4";
    a.put("old.service", placed("MachineMetadata=zone=west"))
        .put("side.service", placed("MachineOf=old.service"))
        .put("new.service", placed(new));
    a.run("fleetctl start old side");
    ran_on(&cluster, "old.service", &[a]);
    ran_on(&cluster, "side.service", &[a]);

    a.run("fleetctl start new");

    ran_on(&cluster, "new.service", &[a]);
    ran_on(&cluster, "old.service", &[a, b]);
    ran_on(&cluster, "side.service", &[a, b]);
    never_twice(&cluster, 3);
}

fn a_pending_unit_names_each_rule_and_its_machines(lab: &Lab) {
    let cluster = mixed_cluster(lab);
    let [a, b, c] = cluster.hosts();
    let picky = "MachineMetadata=zone=west\nMachineMetadata=cores>=8\nConflicts=hog.service";
    a.put("hog.service", placed("MachineMetadata=cores=16"))
        .put("picky.service", placed(picky))
        .put("orphan.service", placed("MachineOf=nobody.service"))
        .put("nowhere.service", placed("MachineID=0123abcd"));
    a.run("fleetctl start hog");

    let started = a.fails("fleetctl start picky orphan nowhere");

    let listed = c.run("fleetctl list-units --fields=unit,reason");
    for told in [started, listed] {
        told.says(&format!("MachineMetadata=cores>=8 excludes {}", short(a)))
            .says(&format!(
                "Conflicts= with hog.service excludes {}",
                short(b)
            ))
            .says(&format!("MachineMetadata=zone=west excludes {}", short(c)))
            .says("MachineOf=nobody.service names no unit that exists")
            .says("MachineID=0123abcd excludes");
    }
    a.run("fleetctl unload hog");
    assert_eq!(cluster.host_of("picky.service"), b);
}

fn disable_engine_leaves_placement_to_the_others(lab: &Lab) {
    let cluster = cluster(lab, 2, "disable_engine=true");
    let [a, b] = cluster.hosts();
    a.put("web@.service", service(""));

    a.fails("fleetctl start web@1 web@2")
        .says("no machine runs the engine");
    b.configure(&cluster.etcd, "")
        .run("systemctl restart fleet");

    // A machine without the engine still runs units.
    let before = wait_running(&cluster, "web@*", 2);
    assert_eq!(a.active_units("web@*").len(), 1);
    assert_eq!(engine(&cluster), b);
    b.configure(&cluster.etcd, "disable_engine=true")
        .run("systemctl restart fleet");
    wait_until("no machine leads", || {
        !cluster
            .etcd
            .keys()
            .iter()
            .any(|key| key.ends_with("/leader"))
    });
    undisturbed(&cluster, "web@*", &before, secs(2));
}

fn a_start_is_retried_when_its_dependency_arrives(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    let needs_db = "[Unit]\nRequires=db.service\nAfter=db.service\n";
    a.put(
        "app.service",
        needs_db.to_owned() + &placed("MachineMetadata=name=b"),
    )
    .put("db.service", placed("MachineMetadata=name=b"));
    a.fails("fleetctl start app").says("it requires db.service");
    holds_for(secs(1), "app is down", || !b.is_active("app.service"));

    a.run("fleetctl load db");

    ran_on(&cluster, "db.service", &[b]);
    ran_on(&cluster, "app.service", &[b]);
}

fn destroy_then_start_elsewhere_never_overlaps(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    let slow_on = |name| {
        let stop = "ExecStop=/usr/local/bin/beat %n 30";
        service(&format!("{stop}\n[X-Fleet]\nMachineMetadata=name={name}"))
    };
    a.put("db.service", slow_on("a")).run("fleetctl start db");
    ran_on(&cluster, "db.service", &[a]);
    a.put("db.service", slow_on("b"));

    a.run("fleetctl destroy --no-block db; fleetctl start db");

    ran_on(&cluster, "db.service", &[a, b]);
    // A replace that moves it back waits in the same way.
    a.put("db.service", slow_on("a"))
        .run("fleetctl start --replace db");
    ran_on(&cluster, "db.service", &[a, b, a]);
    never_twice(&cluster, 1);
}

/// etcd takes 128 operations in one transaction.
fn hundreds_of_units_start_and_leave_in_one_command(lab: &Lab) {
    let cluster = cluster(lab, 3, "agent_ttl=30s");
    let driver = other_than(&cluster, engine(&cluster));
    driver.put("web@.service", "[Service]\nExecStart=/bin/sleep infinity\n");
    let names = instances("web", 300);

    driver.run(format!("fleetctl start {names}"));

    for host in &cluster.hosts {
        assert_eq!(host.active_units("web@*").len(), 100, "on {host:?}");
    }
    wait_running(&cluster, "web@*", 300);

    driver.run(format!("fleetctl destroy {names}"));

    for host in &cluster.hosts {
        assert_eq!(host.active_units("web@*"), [""; 0], "on {host:?}");
    }
    wait_eq("the keys that the units have left in etcd", [""; 0], || {
        let left = |key: &String| key.contains("web@") || key.contains("/staged/");
        cluster
            .etcd
            .keys()
            .into_iter()
            .filter(left)
            .collect::<Vec<_>>()
    });
}
