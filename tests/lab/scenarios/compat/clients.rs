//! Clients that were written for fleet 1.0, against this agent.

use std::process::Command;

use fleet_lab::{Host, Lab, peer, pypi, scenarios, secs, wait_eq};

use super::{SLEEPER, add_python, add_socket, placed, rows};

scenarios![
    the_clients_on_pypi_work,
    #[peer]
    the_old_fleetctl_changes_every_state,
    #[peer]
    both_fleetctls_print_the_same_tables,
];

fn the_clients_on_pypi_work(lab: &Lab) {
    add_python(lab);
    let host = lab.add_host("a", &lab.image().with_fleet());
    add_socket(&host, "fleet-tcp", "ListenStream=127.0.0.1:49153");
    // Small pages, so that the clients have tokens to follow.
    let settings = "api_allow_unauthenticated=true\ntoken_limit=2\n";
    host.put("/etc/fleet/fleet.conf", settings).boot();
    let mut tar = Command::new("tar");
    let packed = tar.arg("-cC").arg(pypi()).arg(".").output();
    host.put("clients.tar", packed.expect("tar runs").stdout)
        .put("checks.py", include_str!("pypi/checks.py"))
        .put("with_fleet.py", include_str!("pypi/with_fleet.py"))
        .put("with_fleetpy.py", include_str!("pypi/with_fleetpy.py"))
        .put("sleeper.service", SLEEPER)
        .run("mkdir clients; tar -xf clients.tar -C clients");

    for script in ["with_fleet.py", "with_fleetpy.py"] {
        host.run_within(secs(180), format!("PYTHONPATH=clients python3 {script}"));
    }
}

/// Installs fleet 1.0's fleetctl as `oldctl`.
#[track_caller]
fn add_old_fleetctl(host: &Host) {
    host.upload(peer().join("fleetctl"), "/usr/local/bin/oldctl");
    host.run("oldctl version").says("1.0");
}

fn the_old_fleetctl_changes_every_state(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |_| "agent_ttl=30s".into());
    let [a, b] = cluster.hosts();
    add_old_fleetctl(a);
    let (unit, text) = ("web@1.service", placed("MachineMetadata=name=b"));
    let on_b = format!("on {}.../{}", &b.machine_id()[..8], b.ip());
    a.put("web@.service", &text);

    a.run("oldctl submit web@ web@1")
        .says("Unit web@1.service inactive");
    assert_eq!(a.run("oldctl cat web@1").stdout, text);
    a.run("oldctl load web@1").says(&format!("loaded {on_b}"));
    assert!(b.is_loaded(unit) && !b.is_active(unit));
    a.run("oldctl start web@1")
        .says(&format!("launched {on_b}"));
    assert!(b.is_active(unit));

    for _ in 0..3 {
        let old = b.property(unit, "MainPID");
        a.run("oldctl restart web@1");
        b.wait_for(format!("! kill -0 {old} && systemctl is-active {unit}"));
        assert_ne!(b.property(unit, "MainPID"), old);
    }

    let new = text.replace("infinity", "1000000");
    a.put(unit, new).run("oldctl start --replace web@1");
    let pid = b.property(unit, "MainPID");
    b.wait_for(format!("grep -q 1000000 /proc/{pid}/cmdline"));

    a.run("oldctl stop web@1").says("Successfully stopped");
    b.wait_inactive(unit);
    a.run("oldctl restart web@1");
    b.wait_active(unit);
    a.run("oldctl unload web@1").says("Successfully unloaded");
    b.wait_property(unit, "LoadState", "not-found");

    a.put("all.service", placed("Global=true"))
        .run("oldctl start all web@2");
    for (command, hosts) in [("cat", 2), ("stop", 0), ("start", 2), ("destroy", 0)] {
        a.run(format!("oldctl {command} all"));
        wait_eq(command, hosts, || cluster.running("all.service").len());
    }
    a.run("oldctl destroy web@ web@1 web@2")
        .says("Destroyed web@2.service");
    b.wait_property("web@2.service", "LoadState", "not-found");
    assert_eq!(rows(a, "list-unit-files", "unit"), [""; 0]);
}

fn both_fleetctls_print_the_same_tables(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |host| match host.name() {
        "a" => "agent_ttl=30s\nmetadata=zone=west,disk=ssd".into(),
        _ => "agent_ttl=30s\nmetadata=".into(),
    });
    let [a, _] = cluster.hosts();
    add_old_fleetctl(a);
    let described = format!("[Unit]\nDescription=Größe <&>\n{SLEEPER}");
    a.put("web@.service", SLEEPER)
        .put("a-name-that-widens-its-column.service", described)
        .put("all.service", placed("Global=true"))
        .put(
            "broken.service",
            "[Service]\nType=oneshot\nExecStart=/bin/false\n",
        )
        .put("pending.service", placed("MachineMetadata=zone=none"))
        .run(
            "fleetctl submit web@ web@idle
             fleetctl load $(seq -f web@%g 31 110)
             fleetctl start all a-name-* $(seq -f web@%g 30)",
        );
    a.fails("fleetctl start broken pending");

    for (arguments, lines) in [
        ("list-machines", 3),
        ("list-machines --full --no-legend", 2),
        ("list-units", 115),
        (
            "list-units --full --fields=hash,unit,load,machine,unit",
            115,
        ),
        ("list-unit-files", 117),
        (
            "list-unit-files --full --no-legend --fields=unit,global,hash,target",
            116,
        ),
        ("list-unit-files --fields=unit,desc", 117),
        ("cat a-name-*", 5),
    ] {
        let [old, new] =
            ["oldctl", "fleetctl"].map(|ctl| a.run(format!("{ctl} {arguments}")).stdout);
        assert_eq!(new, old, "{arguments}");
        assert_eq!(new.lines().count(), lines, "{arguments}:\n{new}");
    }
}
