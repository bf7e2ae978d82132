//! An etcd that is slow or down stops nothing.

use std::thread::sleep;

use fleet_lab::{AGENT_TTL, Lab, holds_for, scenarios, secs};

use super::evidence::{never_twice, ran_on, undisturbed, wait_running};
use super::{cluster, instances, placed, service};

scenarios![
    #[main]
    a_frozen_and_then_stuttering_etcd_disturbs_nothing,
    #[main]
    a_machine_boots_while_etcd_is_down,
    commands_say_that_etcd_is_down,
];

fn a_frozen_and_then_stuttering_etcd_disturbs_nothing(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, b, _] = cluster.hosts();
    a.put("web@.service", service(""));
    a.run(format!("fleetctl start {}", instances("web", 12)));
    let before = wait_running(&cluster, "web@*", 12);

    cluster.etcd.freeze();
    undisturbed(&cluster, "web@*", &before, 3 * AGENT_TTL);
    // Half a minute of pauses on both sides of the request timeout and of the TTL.
    for (awake_ms, frozen) in [
        (300, 2),
        (1000, 7),
        (100, 1),
        (2000, 4),
        (500, 7),
        (1500, 4),
    ] {
        cluster.etcd.thaw();
        sleep(std::time::Duration::from_millis(awake_ms));
        cluster.etcd.freeze();
        sleep(secs(frozen));
    }
    cluster.etcd.thaw();

    undisturbed(&cluster, "web@*", &before, 2 * AGENT_TTL);
    b.wait_machines(3);
    b.put("new.service", service("")).run("fleetctl start new");
    never_twice(&cluster, 13);
}

fn a_machine_boots_while_etcd_is_down(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    let on_a = "MachineMetadata=name=a";
    b.put("global.service", placed("Global=true"))
        .put(
            "pinned.service",
            placed(&format!("MachineID={}", a.machine_id())),
        )
        .put("stays.service", placed(&format!("{on_a}\nFailover=no")))
        .put("movable.service", placed(on_a))
        .put(
            "fenced.service",
            placed(&format!("{on_a}\nFailover=fenced")),
        )
        .put("idle.service", placed(on_a));
    b.run("fleetctl start global pinned stays movable fenced; fleetctl load idle");
    ran_on(&cluster, "movable.service", &[a]);
    ran_on(&cluster, "fenced.service", &[a]);

    cluster.etcd.kill();
    a.reboot();

    for unit in ["global.service", "pinned.service", "stays.service"] {
        a.wait_active(unit);
    }
    let waiting = ["movable.service", "fenced.service", "idle.service"];
    assert!(waiting.iter().all(|unit| a.is_loaded(unit)));
    // Not even by hand: for all that the machine knows, it runs elsewhere.
    a.fails("systemctl start movable.service");
    holds_for(secs(2), "units that may have moved wait", || {
        waiting.iter().all(|unit| !a.is_active(unit))
    });
    let pinned = a.invocation_id("pinned.service");

    cluster.etcd.start();

    ran_on(&cluster, "movable.service", &[a, a]);
    ran_on(&cluster, "fenced.service", &[a, a]);
    assert_eq!(a.invocation_id("pinned.service"), pinned);
    assert!(!a.is_active("idle.service"));
}

fn commands_say_that_etcd_is_down(lab: &Lab) {
    let cluster = cluster(lab, 1, "");
    let [a] = cluster.hosts();
    a.put("web@.service", service(""))
        .run("fleetctl start web@1");
    let before = wait_running(&cluster, "web@*", 1);
    let etcd = &cluster.etcd;

    // A frozen etcd is silent, and a dead one refuses.
    for fault in [fleet_lab::Etcd::freeze, fleet_lab::Etcd::kill] {
        fault(etcd);
        for write in ["start web@2", "destroy web@1"] {
            // Had the agent kept fleetctl waiting, its own timeout could not name the endpoint.
            a.fails(format!("fleetctl {write}"))
                .says("etcd")
                .says(etcd.member(0).ip());
        }
        a.run("fleetctl list-units")
            .says("stale")
            .says("web@1.service")
            .says("running");
    }

    a.fails("fleetctl accept-store").says(etcd.member(0).ip());

    etcd.start();
    a.wait_for("fleetctl list-units 2>&1 | { ! grep stale; }");
    undisturbed(&cluster, "web@*", &before, secs(2));
}
