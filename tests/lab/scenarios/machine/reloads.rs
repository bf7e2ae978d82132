//! Updates and removals that need no daemon-reload, and what must hold without the boot's links.

use super::{Machine, SLEEPER, awake_host, careful, whole_life};
use fleet_lab::{Lab, scenarios, wait_eq};

scenarios![
    #[main]
    updates_and_removals_need_no_reload,
    #[main]
    a_rollout_after_a_boot_makes_at_most_one_reload,
    #[main]
    a_unit_that_systemd_keeps_in_memory_gets_its_new_version,
    #[main]
    units_stay_through_an_isolate_and_return_from_rescue_mode,
    a_burst_of_slow_units_keeps_systemd_on_the_bus,
];

fn updates_and_removals_need_no_reload(lab: &Lab) {
    let host = awake_host(lab);
    let reloads = host.count_reloads();
    let side = format!("[Unit]\nBindsTo=web.service\n{SLEEPER}[X-Fleet]\nMachineOf=web.service\n");
    host.put("app/web.service", careful("1") + "[X-Fleet]\nReadySec=0\n")
        .put("app/web.service.d/old.conf", "[Service]\nNice=1\n")
        .put("app/side.service", side + "ReadySec=0\n");
    host.run("fleetctl apply app; systemctl daemon-reload");

    host.put("app/web.service", careful("2") + "[X-Fleet]\nReadySec=0\n")
        .put("app/web.service.d/new.conf", "[Service]\nEnvironment=V=2\n");
    host.run("rm app/web.service.d/old.conf; fleetctl apply app");
    assert_eq!(host.diary("web"), whole_life("1") + " start-2");
    assert_eq!(host.property("web.service", "Environment"), "V=2");
    assert_eq!(host.property("web.service", "Nice"), "0");
    host.wait_active("side.service");

    host.put("bad.service", "[Service]\nExecStart=/bin/false\n");
    host.fails("fleetctl start bad");
    host.run("fleetctl destroy web side bad");
    for unit in ["web.service", "side.service", "bad.service"] {
        wait_eq("what is left", "", || host.remains_of(unit));
    }
    assert_eq!(host.diary("web"), whole_life("1") + " " + &whole_life("2"));
    assert_eq!(reloads(), 1);
}

fn a_rollout_after_a_boot_makes_at_most_one_reload(lab: &Lab) {
    let host = awake_host(lab);
    let web =
        |version| format!("{SLEEPER}Environment=V={version}\n[X-Fleet]\nInstances=6\nReadySec=0\n");
    host.put("app/web@.service", web(1))
        .run("fleetctl apply app");
    host.reboot().wait_for("fleetctl health");
    let reloads = host.count_reloads();

    host.put("app/web@.service", web(2))
        .run("fleetctl apply app");

    assert_eq!(
        host.out("systemctl show -P Environment 'web@*' | grep -c V=2"),
        "6"
    );
    assert!(reloads() <= 1, "{} reloads", reloads());
}

fn a_unit_that_systemd_keeps_in_memory_gets_its_new_version(lab: &Lab) {
    let host = awake_host(lab);
    host.put(
        "/run/systemd/system/own.service",
        format!("[Unit]\nAfter=web.service\n{SLEEPER}"),
    )
    .put("web.service", careful("1"));
    host.run("fleetctl start web; systemctl start own");

    host.put("web.service", careful("2"))
        .run("fleetctl start --replace web");
    assert_eq!(host.diary("web"), whole_life("1") + " start-2");

    host.run("fleetctl destroy web");
    host.wait_property("web.service", "LoadState", "not-found");
}

fn units_stay_through_an_isolate_and_return_from_rescue_mode(lab: &Lab) {
    let host = awake_host(lab);
    // The real one would want a console.
    host.put(
        "/etc/systemd/system/calm.target",
        "[Unit]\nRequires=sysinit.target\nAllowIsolate=yes\n",
    )
    .put("web.service", careful("1"));
    host.run("fleetctl start web; systemctl daemon-reload");

    host.run("systemctl isolate multi-user.target");
    assert_eq!(host.diary("web"), "start-1");

    host.run("systemctl isolate calm.target");
    host.wait_inactive("web.service");
    host.wait_inactive("fleet-isolate.service");
    host.run("systemctl mask --runtime --no-reload fleet.service; systemctl default");
    wait_eq("its lives", whole_life("1") + " start-1", || {
        host.diary("web")
    });
}

/// The bus lets systemd watch 512 clients, and it watches one for each pending job.
fn a_burst_of_slow_units_keeps_systemd_on_the_bus(lab: &Lab) {
    let host = awake_host(lab);
    let slow = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c '{0}'\nExecStop=/bin/sh -c '{0}'\n",
        super::WHILE_HELD
    );
    // They run no process, but their jobs wait for the slow one's.
    host.put("slow.service", &slow)
        .put("many@.target", "[Unit]\nAfter=slow.service\n");
    host.hold("slow");
    host.run("fleetctl start --no-block slow");
    host.wait_property("slow.service", "ActiveState", "activating");

    host.run("fleetctl start --no-block $(seq -f many@%g.target 600)");
    wait_eq("the jobs", "600", || {
        host.out("systemctl list-jobs --no-legend | grep -c many@")
    });
    host.release("slow");
    wait_eq("the units", 600, || host.active_units("many@*").len());

    // Stops go in the opposite order, so these wait for a unit that comes after them.
    let after_all = host.out("seq -f many@%g.target 600 | xargs");
    host.put(
        "/run/systemd/system/last.service",
        format!("{slow}[Unit]\nAfter={after_all}\n"),
    );
    host.run("systemctl start last");
    host.hold("last");
    host.run("systemctl stop --no-block last");
    host.run("fleetctl destroy --no-block $(seq -f many@%g.target 600)");
    wait_eq("the jobs", "600", || {
        host.out("systemctl list-jobs --no-legend | grep -c many@")
    });
    host.release("last");
    wait_eq("the units", 0, || host.active_units("many@*").len());

    let complaints = "journalctl --sync; journalctl -o cat | grep -e 'match rules' -e 'API bus'";
    assert_eq!(host.out(complaints), "");
}
