//! `StartAfter=`.

use super::{QUICK_CHECK, cluster, cure, machine, make_sick, server, wait_listed};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs};

scenarios![
    a_start_waits_for_another_machine_and_a_boot_does_not,
    a_release_that_brings_the_missing_unit_outwaits_a_slow_engine,
    no_neighbour_pulls_a_waiting_unit_in,
    a_dry_run_foresees_what_a_drain_does,
];

fn a_start_waits_for_another_machine_and_a_boot_does_not(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let app = |version| {
        server(
            version,
            &format!(
                "Port=auto\nStartAfter=db.service\nMachineID={}",
                a.machine_id()
            ),
        )
    };
    a.put("app/app.service", app("v1"));
    a.fails("fleetctl apply app")
        .says("StartAfter=db.service names no unit that exists");

    make_sick(b, "db");
    a.put(
        "db.service",
        server(
            "v1",
            &format!("{QUICK_CHECK}\nMachineID={}", b.machine_id()),
        ),
    );
    a.run("fleetctl start --no-block db");
    a.wait_for("fleetctl explain db | grep 'HTTP 500'");
    a.run("fleetctl explain app")
        .says("it starts after db.service, which is not ready yet");
    assert!(a.is_loaded("app.service") && !a.is_active("app.service"));
    cure(b, "db");
    wait_listed(a, "app", "app");

    // Nothing stops with it, and the running version is not given up for one that cannot start.
    let run = a.invocation_id("app.service");
    make_sick(b, "db");
    wait_listed(a, "db", "");
    a.put("app/app.service", app("v2"));
    a.fails("fleetctl apply app")
        .says("it starts after db.service, which is not ready: it fails its check");
    assert_eq!(a.invocation_id("app.service"), run);
    cure(b, "db");
    a.wait_for("curl -s $(fleetctl endpoints app | cut -d ' ' -f 1) | grep v2");

    b.power_cut();
    cluster.etcd.kill();
    a.power_cut().boot();
    a.wait_active("app.service");
}

fn a_release_that_brings_the_missing_unit_outwaits_a_slow_engine(lab: &Lab) {
    let conf = |host: &Host| format!("disable_engine={}", host.name() == "b");
    let cluster = lab.cluster_with(&lab.etcd(), 2, conf);
    let [a, b] = cluster.hosts();
    let sleeper = "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n";
    b.put("app/web.service", format!("{sleeper}StartAfter=db.service"));
    b.fails("fleetctl apply app").says("names no unit");

    a.run("systemctl kill --signal=STOP fleet.service");
    b.put("app/db.service", sleeper);
    b.run("fleetctl apply --no-block app");
    let stalled = (b.fails("fleetctl wait --timeout 1s --release app")).says("Timed out");
    assert!(!stalled.stderr.contains("names no unit"), "{stalled}");
    b.run("fleetctl releases app").says("rolling");
    a.run("systemctl kill --signal=CONT fleet.service");
    b.run("fleetctl wait --release app");
    assert_eq!(cluster.running("web.service").len(), 1);
}

fn no_neighbour_pulls_a_waiting_unit_in(lab: &Lab) {
    let host = machine(lab);
    make_sick(&host, "db");
    host.put("app/db.service", server("v1", QUICK_CHECK));
    let bound = "StartAfter=db.service\nMachineOf=db.service\n[Unit]\nBindsTo=db.service";
    host.put(
        "app/app.service",
        server("v1", &format!("Port=auto\n{bound}")),
    );
    let sidekick = "Port=auto\nMachineOf=app.service\n[Unit]\nRequires=app.service";
    host.put("app/side.service", server("v1", sidekick));
    let apply = host.spawn("fleetctl apply app");
    host.wait_active("db.service");
    holds_for(secs(2), "only db runs", || {
        host.active_units("app.*").is_empty() && !host.is_active("side.service")
    });
    cure(&host, "db");
    apply.wait().succeeded();

    // The two change in one turn.
    host.run("sed -i s/v1/v2/ app/*.service && fleetctl apply app && fleetctl health");
}

fn a_dry_run_foresees_what_a_drain_does(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, _] = cluster.hosts();
    let pinned = format!("{QUICK_CHECK}\nMachineID={}", a.machine_id());
    let after = |other| server("v1", &format!("Port=auto\nStartAfter={other}.service"));
    a.put("app/cache.service", server("v1", "Port=auto"))
        .put("app/db.service", server("v1", &pinned))
        .put("app/jobs.service", after("db"))
        .put("app/web.service", after("cache"));
    a.run("fleetctl drain b && fleetctl apply app && fleetctl undrain b");
    make_sick(a, "db");
    wait_listed(a, "db", "");

    a.run("fleetctl drain --dry-run a")
        .says("cache.service would move from")
        .says("web.service would move from")
        .says("db.service would stay on")
        .says("jobs.service could not leave")
        .says("it starts after db.service, which is not ready");
    a.fails("fleetctl drain a")
        .says("cache.service moved from")
        .says("web.service moved from")
        .says("db.service stays on")
        .says("jobs.service could not leave");
}
