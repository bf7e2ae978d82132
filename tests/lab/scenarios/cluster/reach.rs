//! What a stop reaches and what a move leaves behind, and that the commands say so.

use fleet_lab::{Lab, holds_for, scenarios, secs};

scenarios![
    stop_ends_a_loaded_unit_that_something_else_started,
    stop_of_a_target_names_the_machines_that_it_does_not_reach,
    moves_warn_of_the_data_that_stays_behind,
];

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

fn stop_ends_a_loaded_unit_that_something_else_started(lab: &Lab) {
    let host = lab.host("a");
    host.put(
        "app.service",
        format!("[Unit]\nWants=cache.service\n{SLEEPER}"),
    )
    .put(
        "cache.service",
        format!("{SLEEPER}ExecStop=/bin/sleep 0.3\n"),
    )
    .put("tick.path", "[Path]\nPathChanged=/run/tick\n")
    .put("tick.service", SLEEPER);
    host.run("fleetctl load cache tick; fleetctl start app tick.path; touch /run/tick");
    let state = |unit| host.property(unit, "ActiveState");

    for unit in ["cache.service", "tick.service"] {
        host.wait_for(format!("fleetctl list-units | grep '{unit}.*running'"));
        host.run(format!("fleetctl stop {unit}"))
            .says(&format!("Successfully stopped units [{unit}]"));
        assert_eq!(state(unit), "inactive");
    }
    host.run("fleetctl stop cache").says("stopped units []");

    // The stop does not depend on the machine's having reported the start.
    host.run("systemctl start cache; fleetctl stop cache");
    assert_eq!(state("cache.service"), "inactive");

    host.run("fleetctl restart app; systemctl restart fleet; fleetctl load cache");
    holds_for(secs(1), "each stop is acted on once", || {
        state("cache.service") == "active"
    });
}

fn stop_of_a_target_names_the_machines_that_it_does_not_reach(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let target = |rule: &str| format!("[Unit]\nDescription=Shop\n[X-Fleet]\n{rule}\n");
    let on_a = format!("MachineID={}", a.machine_id());
    a.put("d/shop.target", target(&on_a))
        .put(
            "d/web@.service",
            format!("{SLEEPER}[X-Fleet]\nInstances=4\nReadySec=0\n"),
        )
        .put("d/web@.service.d/part.conf", "[Unit]\nPartOf=shop.target\n")
        .run("fleetctl apply d");
    let (near, far) = (a.active_units("web@*"), b.active_units("web@*"));
    assert!(!near.is_empty() && !far.is_empty());

    let said = a.run("fleetctl stop shop.target").stderr;
    let machine = format!("does not reach machine b ({})", &b.machine_id()[..8]);
    assert!(said.contains(&machine), "{said}");
    assert!(far.iter().all(|unit| said.contains(unit)), "{said}");
    assert!(!near.iter().any(|unit| said.contains(unit)), "{said}");
    near.iter().for_each(|unit| a.wait_inactive(unit));
    assert_eq!(b.active_units("web@*"), far);

    a.run("fleetctl destroy shop.target");
    a.put("shop.target", target("Global=true"))
        .run("fleetctl start shop.target");
    let said = a.run("fleetctl stop shop.target").stderr;
    assert!(!said.contains("WARNING"), "{said}");
    far.iter().for_each(|unit| b.wait_inactive(unit));
}

fn moves_warn_of_the_data_that_stays_behind(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let unit = |rule: &str| format!("{SLEEPER}[X-Fleet]\nReadySec=0\n{rule}\n");
    let data = "[Service]\nStateDirectory=%p\n";
    a.put("d/db@.service", unit("Instances=4"))
        .put("d/db@.service.d/data.conf", data)
        .put("d/pinned.service", unit("Failover=no") + data)
        .put("d/global.service", unit("Global=true") + data)
        .put("d/web.service", unit(""));
    a.run("fleetctl drain b; fleetctl apply d; fleetctl undrain b");
    let warned = |command: &str| {
        let said = a.run(format!("fleetctl {command}")).stderr;
        let warning = said.lines().find(|line| line.contains("StateDirectory="));
        let warning = warning.unwrap_or_else(|| panic!("{command}: {said}"));
        assert!(warning.contains("empty folder") && warning.contains("Failover=no"));
        let words = warning.split([' ', ',']);
        Vec::from_iter(
            words
                .filter(|it| it.ends_with(".service"))
                .map(String::from),
        )
    };

    let all = a.active_units("db@*");
    assert_eq!(warned("drain --dry-run a"), all);
    let foreseen = warned("rebalance --dry-run -o json");
    assert_eq!(a.active_units("db@*"), all);
    assert_eq!(warned("rebalance"), foreseen);
    assert_eq!(b.active_units("db@*"), foreseen);

    let rest = a.active_units("db@*");
    assert_eq!(warned("drain a"), rest);
    assert_eq!(b.active_units("db@*"), all);
}
