//! The generator alone brings the units back, from as much of the snapshot as it can read.

use super::{Machine, ONCE, SLEEPER, SNAPSHOT, UNIT_DIRECTORY, careful, whole_life};
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    a_boot_needs_no_agent,
    #[main]
    a_bad_snapshot_costs_only_what_is_damaged,
    a_snapshot_deleted_under_a_running_unit_is_rebuilt,
    a_reboot_stops_and_starts_each_unit_once,
];

fn a_boot_needs_no_agent(lab: &Lab) {
    let host = lab.host("a");
    let installed = |target: &str| format!("{SLEEPER}[Install]\nWantedBy={target}\n");
    host.put("web.service", installed("multi-user.target"))
        .put("idle.service", installed("multi-user.target"))
        .put(
            "helper.service",
            installed("web.service") + "Alias=aide.service\n",
        )
        .put(
            "tick.timer",
            "[Timer]\nOnActiveSec=100ms\nAccuracySec=1ms\n",
        )
        .put("tick.service", ONCE)
        .put("once.service", ONCE);
    for stem in ["stopped", "submitted", "destroyed"] {
        host.put(&format!("{stem}.service"), SLEEPER);
    }
    host.run(
        "fleetctl submit submitted
         fleetctl load idle helper tick.service
         fleetctl start web tick.timer once stopped destroyed
         fleetctl stop stopped
         fleetctl destroy destroyed",
    );
    assert!(host.is_active("helper.service"));
    wait_eq("the timer's first run", "ran", || host.diary("tick"));

    host.boot_without_agent("");

    host.wait_active("web.service");
    host.wait_active("helper.service");
    assert_eq!(host.property("aide.service", "Id"), "helper.service");
    for stem in ["tick", "once"] {
        wait_eq(stem, "ran ran", || host.diary(stem));
    }
    for unit in ["idle.service", "stopped.service"] {
        assert!(host.is_loaded(unit) && !host.is_active(unit), "{unit}");
    }
    assert!(!host.is_loaded("submitted.service") && !host.is_loaded("destroyed.service"));
    let verify = format!("cd {UNIT_DIRECTORY}; systemd-analyze verify --man=no *.service *.timer");
    assert_eq!(host.run(verify + " 2>&1").text(), "");

    let run = host.invocation_id("web.service");
    host.unmask_agent();
    host.wait_listed("web.service", "sub", "running");
    holds_for(secs(2), "the agent repeats nothing", || {
        host.invocation_id("web.service") == run && host.diary("once") == "ran ran"
    });
}

fn a_bad_snapshot_costs_only_what_is_damaged(lab: &Lab) {
    const UNITS: [&str; 3] = ["web@1.service", "web@2.service", "web@3.service"];
    // gzip's trailer starts with the CRC-32 that the header line needs.
    let newer = format!(
        "header='fleet-snapshot 99 3'
         crc=$(printf %s \"$header\" | gzip | tail -c 8 | od -An -N4 -tx4 --endian=little)
         sed -i \"1c ${{crc# }} $header\" {SNAPSHOT}"
    );
    let host = lab.host("a");
    host.put("web@.service", SLEEPER)
        .run("fleetctl start web@1 web@2 web@3");
    let intact = host.read(SNAPSHOT);

    for (damage, survivors, complaint) in [
        (
            format!("truncate -s -20 {SNAPSHOT}"),
            &UNITS[..2],
            Some("2 of 3"),
        ),
        (
            format!("sed -i 2s/sleep/sheep/ {SNAPSHOT}"),
            &UNITS[1..],
            Some("at line 2"),
        ),
        (newer, &[], Some("newer format 99")),
        (format!("rm {SNAPSHOT}"), &[], None),
    ] {
        let logged = host.kmsg().len();
        host.boot_without_agent(&damage);

        wait_eq("the intact units", survivors, || host.active_units("web@*"));
        let loaded: Vec<_> = UNITS
            .into_iter()
            .filter(|unit| host.is_loaded(unit))
            .collect();
        assert_eq!(loaded, survivors, "after {damage}");
        let log = host.kmsg().split_off(logged);
        let lines: Vec<_> = log
            .lines()
            .filter(|line| line.contains("fleet-generator"))
            .collect();
        match complaint {
            Some(text) => assert!(matches!(lines[..], [line] if line.contains(text)), "{log}"),
            None => assert_eq!(lines, [""; 0]),
        }

        let runs = || {
            survivors
                .iter()
                .map(|unit| host.invocation_id(unit))
                .collect::<Vec<_>>()
        };
        let before = runs();
        if complaint == Some("newer format 99") {
            // A later release's record is not this one's to overwrite.
            let newer = host.read(SNAPSHOT);
            host.fails("systemctl unmask fleet.service && systemctl start fleet.service");
            host.run("systemctl show -p StatusText fleet.service")
                .says("newer format 99");
            assert_eq!(host.read(SNAPSHOT), newer);
            host.run(format!("rm {SNAPSHOT}"));
        }
        host.unmask_agent();
        wait_eq("all the units", UNITS, || host.active_units("web@*"));
        wait_eq("the rebuilt snapshot", &*intact, || host.read(SNAPSHOT));
        assert_eq!(runs(), before);
    }
}

fn a_snapshot_deleted_under_a_running_unit_is_rebuilt(lab: &Lab) {
    let host = super::awake_host(lab);
    host.put("web.service", careful("1"))
        .run("fleetctl start web");

    host.run(format!("rm {SNAPSHOT}; systemctl daemon-reload"));

    wait_until("the snapshot is back", || host.exists(SNAPSHOT));
    host.wait_property("web.service", "LoadState", "loaded");
    host.run("journalctl --sync; journalctl -q -u fleet.service -p warning")
        .says("snapshot");
    host.run("fleetctl destroy web");
    assert_eq!(host.diary("web"), whole_life("1"));
}

fn a_reboot_stops_and_starts_each_unit_once(lab: &Lab) {
    let host = lab.host("a");
    host.put("web.service", careful("1"))
        .put("once.service", ONCE);
    host.run("fleetctl start web once");

    host.reboot();

    host.wait_listed("web.service", "sub", "running");
    wait_eq("the second run", "ran ran", || host.diary("once"));
    holds_for(secs(2), "nothing runs again", || {
        host.diary("web") == whole_life("1") + " start-1" && host.diary("once") == "ran ran"
    });
    assert_eq!(host.out("systemctl --failed --no-legend"), "");
}
