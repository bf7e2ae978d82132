//! Machines that lose power, fall silent or shut down.

use std::thread::sleep;

use fleet_lab::{AGENT_TTL, EtcdOptions, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

use super::evidence::{never_twice, ran_on, runs_on, undisturbed, wait_running};
use super::{cluster, cluster_on, engine, instances, other_than, placed, service, short};

scenarios![
    #[main]
    pairs_move_whole_after_a_power_cut,
    short_stalls_move_nothing_and_a_long_one_does,
    #[main]
    work_goes_on_without_an_etcd_member_and_the_engine,
    #[main]
    a_shutdown_hands_each_unit_over_once_it_has_stopped,
    a_shutdown_hands_the_last_unit_over_though_the_bus_is_slow,
    failover_no_waits_for_its_machine,
];

fn pairs_move_whole_after_a_power_cut(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let lost = engine(&cluster);
    let driver = other_than(&cluster, lost);
    let needs_side = "[Unit]\nRequires=app-side@%i.service\nAfter=app-side@%i.service\n";
    driver
        .put("app-main@.service", needs_side.to_owned() + &service(""))
        .put("app-side@.service", placed("MachineOf=app-main@%i.service"));
    driver.run(format!(
        "fleetctl load --no-block {}",
        instances("app-side", 18)
    ));
    driver.run(format!("fleetctl start {}", instances("app-main", 18)));
    let before = wait_running(&cluster, "app-*", 36);
    wait_eq("the runs on the doomed host", 12, || runs_on(lost).len());

    lost.power_cut();

    let after = wait_running(&cluster, "app-*", 36);
    assert_eq!(
        before.intersection(&after).count(),
        24,
        "the others stay as they are"
    );
    for host in cluster.hosts.iter().filter(|host| host.is_on()) {
        let mains = host.active_units("app-main@*");
        let sides: Vec<_> = mains
            .iter()
            .map(|main| main.replace("main", "side"))
            .collect();
        assert_eq!(host.active_units("app-side@*"), sides);
        let journal = host.journal("fleet.service") + &host.journal("app-*");
        for complaint in [
            "not found",
            "not loaded",
            "Dependency failed",
            "Assertion failed",
        ] {
            assert!(!journal.contains(complaint), "on {host:?}:\n{journal}");
        }
    }

    lost.boot().wait_machines(3);

    wait_eq("the moved units' files on the old host", "", || {
        lost.out("ls /run/systemd/generator.late | grep '^app-.*@[0-9]'")
    });
    undisturbed(&cluster, "app-*", &after, secs(2));
    assert_eq!(runs_on(lost).len(), 12, "it has started a unit again");
    let started = lost.out("journalctl -q -b -o cat _PID=1 | grep '^Started app-'");
    assert_eq!(started, "");
    never_twice(&cluster, 36);
}

fn short_stalls_move_nothing_and_a_long_one_does(lab: &Lab) {
    let cluster = cluster(lab, 2, "agent_ttl=10s");
    let flaky = engine(&cluster);
    let steady = other_than(&cluster, flaky);
    steady.put("web@.service", service(""));
    steady.run(format!("fleetctl start {}", instances("web", 4)));
    let before = wait_running(&cluster, "web@*", 4);
    let moving = flaky.active_units("web@*");
    assert_eq!(moving.len(), 2);

    for _ in 0..4 {
        flaky.cut();
        sleep(secs(4));
        flaky.heal();
        undisturbed(&cluster, "web@*", &before, secs(3));
    }

    flaky.cut();
    wait_eq("the units on the steady host", 4, || {
        steady.active_units("web@*").len()
    });
    assert_eq!(
        flaky.active_units("web@*"),
        moving,
        "silence is no order to stop"
    );

    flaky.heal();
    for unit in &moving {
        flaky.wait_inactive(unit);
        let journal = flaky.journal(unit);
        assert!(
            journal.contains("silent for longer than agent_ttl"),
            "{journal}"
        );
        ran_on(&cluster, unit, &[flaky, steady]);
    }
}

fn work_goes_on_without_an_etcd_member_and_the_engine(lab: &Lab) {
    const UNITS: usize = 160;
    let etcd = lab.etcd_with(EtcdOptions {
        members: 3,
        ..EtcdOptions::default()
    });
    let cluster = cluster_on(lab, &etcd, 3, |_| "agent_ttl=12s".into());
    let driver = &cluster.hosts[0];
    driver
        .put("old@.service", service(""))
        .run("fleetctl start old@1 old@2 old@3");
    let before = wait_running(&cluster, "old@*", 3);

    // Every agent begins with the first member.
    etcd.member(0).kill();
    etcd.leader();
    driver.run("fleetctl start old@4 old@5 old@6");
    assert!(wait_running(&cluster, "old@*", 6).is_superset(&before));

    // The engine's link carries one full transaction of these units, but not all of them.
    let doomed = engine(&cluster);
    let driver = other_than(&cluster, doomed);
    let padding = format!("Environment=PADDING={}", "x".repeat(4000));
    driver.put("web@.service", service(&padding));
    doomed.run("systemctl kill --signal=STOP fleet");
    driver.run(format!(
        "fleetctl start --no-block {}",
        instances("web", UNITS)
    ));
    doomed.cut_after(100 * 4400);
    doomed.run("systemctl kill --signal=CONT fleet");
    let assigned = || {
        let is_assignment = |key: &&String| key.contains("/node/") && key.contains("/units/web@");
        etcd.keys().iter().filter(is_assignment).count()
    };
    wait_until("the engine has begun", || assigned() > 0);
    doomed.power_cut();
    assert!(assigned() < UNITS, "the engine finished before it died");

    wait_running(&cluster, "web@*", UNITS);
    wait_running(&cluster, "old@*", 6);
    never_twice(&cluster, UNITS + 6);
}

fn a_shutdown_hands_each_unit_over_once_it_has_stopped(lab: &Lab) {
    // No wait here is long enough for this TTL.
    let cluster = cluster(lab, 2, "agent_ttl=10m");
    let leaving = engine(&cluster);
    let staying = other_than(&cluster, leaving);
    let until_told = "ExecStop=/bin/sh -c 'until [ -e /run/go ]; do sleep 0.1; done'";
    staying
        .put(
            "quick@.service",
            service("ExecStop=/usr/local/bin/beat %n 5"),
        )
        .put("slow@.service", service(until_told))
        .run("fleetctl start quick@1 quick@2 slow@1 slow@2");
    let [quick, slow] = ["quick@*", "slow@*"].map(|glob| leaving.active_units(glob).remove(0));

    leaving.begin_shutdown();

    ran_on(&cluster, &quick, &[leaving, staying]);
    holds_for(secs(2), "the slow unit waits for its stop", || {
        !staying.is_active(&slow)
    });
    // The command may be ended by the shutdown that it lets go on.
    leaving.try_run("touch /run/go");
    // Its heartbeats cannot be read while it is going off.
    wait_until("the machine is off", || !leaving.is_on());
    leaving.power_cut();
    ran_on(&cluster, &slow, &[leaving, staying]);
    staying.wait_machines(1);
    never_twice(&cluster, 4);
}

/// systemd tells the agent to stop before the bus has said that the unit has stopped.
fn a_shutdown_hands_the_last_unit_over_though_the_bus_is_slow(lab: &Lab) {
    // No wait here is long enough for this TTL.
    let cluster = cluster(lab, 2, "agent_ttl=10m");
    let [a, b] = cluster.hosts();
    let stall_the_bus = "KillMode=process\n\
         ExecStop=/bin/sh -c 'sleep 1; systemctl kill -s STOP dbus.service; \
         (sleep 1; systemctl kill -s CONT dbus.service) &'";
    b.put("web.service", service(stall_the_bus))
        .run("fleetctl start web");
    ran_on(&cluster, "web.service", &[a]);

    a.shut_down();

    ran_on(&cluster, "web.service", &[a, b]);
    b.wait_machines(1);
}

fn failover_no_waits_for_its_machine(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    b.put("db.service", placed("Failover=no"))
        .put("backup.service", placed("MachineOf=db.service"))
        .put("web@.service", service(""));
    b.run("fleetctl start db backup; fleetctl start web@1 web@2");
    ran_on(&cluster, "db.service", &[a]);
    ran_on(&cluster, "backup.service", &[a]);
    assert_eq!(a.active_units("web@*").len(), 1);

    a.power_cut();

    wait_running(&cluster, "web@*", 2);
    holds_for(AGENT_TTL / 2, "the group stays put", || {
        !b.is_loaded("db.service") && !b.is_loaded("backup.service")
    });
    b.run("fleetctl list-units --fields=unit,reason")
        .says(&format!("its machine {} is away", short(a)));
    a.boot();
    ran_on(&cluster, "db.service", &[a, a]);
    ran_on(&cluster, "backup.service", &[a, a]);
}
