//! A soft reboot keeps `/run`, and is a boot all the same. Debian 12 has none.

use super::{Machine, ONCE, SLEEPER};
use fleet_lab::{Host, Image, Lab, Suite, holds_for, scenarios, secs, wait_eq};

scenarios![
    #[long]
    each_soft_reboot_starts_the_launched_units_once,
    #[long]
    a_soft_reboot_shuts_the_gates_with_no_agent,
    the_clean_up_before_a_soft_reboot_runs_at_no_other_time,
];

fn trixie() -> Image {
    Image::debian(Suite::Trixie).with_fleet()
}

#[track_caller]
fn soft_reboot(host: &Host) {
    let count = "systemctl show --value -p SoftRebootsCount";
    let next = host.out(count).parse::<u32>().expect("a count") + 1;
    host.try_run("systemctl soft-reboot");
    wait_eq("the soft reboots", next.to_string(), || host.out(count));
    host.wait_booted();
}

fn each_soft_reboot_starts_the_launched_units_once(lab: &Lab) {
    let cluster = lab.cluster_of(&trixie(), &lab.etcd(), 1, |_| "agent_ttl=10m".into());
    let [a] = cluster.hosts();
    let (pinned, fenced) = ("[X-Fleet]\nFailover=no\n", "[X-Fleet]\nFailover=fenced\n");
    let fails_once = "ExecStartPre=/bin/sh -c 'test -e /root/tried || ! touch /root/tried'\n";
    a.put("movable.service", SLEEPER)
        .put("pinned.service", format!("{SLEEPER}{pinned}"))
        .put("fenced.service", format!("{SLEEPER}{fenced}"))
        .put("failed.service", format!("{SLEEPER}{fails_once}"))
        .put("door.socket", "[Socket]\nListenStream=8080\n")
        .put("door.service", SLEEPER)
        .put("once.service", ONCE)
        .run("fleetctl load door.service; fleetctl start movable pinned fenced door.socket once");
    a.fails("fleetctl start failed");

    for runs in ["ran ran", "ran ran ran"] {
        soft_reboot(a);

        for unit in ["movable", "pinned", "fenced", "failed", "door.socket"] {
            a.wait_active(unit);
        }
        wait_eq("the oneshot's runs", runs, || a.diary("once"));
        a.run("systemctl daemon-reexec; systemctl daemon-reload; systemctl restart fleet");
        holds_for(secs(2), "that is no boot", || a.diary("once") == runs);
    }
    a.wait_for("fleetctl health");
}

fn a_soft_reboot_shuts_the_gates_with_no_agent(lab: &Lab) {
    let cluster = lab.cluster_of(&trixie(), &lab.etcd(), 1, |_| "agent_ttl=10m".into());
    let [a] = cluster.hosts();
    let with = |failover| format!("{SLEEPER}[X-Fleet]\nFailover={failover}\n");
    a.put("pinned.service", with("no"))
        .put("movable.service", with("yes"))
        .put("fenced.service", with("fenced"))
        .run("fleetctl start pinned movable fenced");
    // The agent hands nothing over, so its gates and the lease are as it left them.
    a.run("systemctl mask fleet.service; systemctl stop fleet.socket fleet.service");

    for _ in 0..2 {
        soft_reboot(a);

        a.wait_active("pinned.service");
        for unit in ["movable", "fenced", "fleet-lease"] {
            assert!(a.is_loaded(unit) && !a.is_active(unit), "{unit}");
            a.fails(format!("systemctl start {unit}"));
        }
    }

    a.unmask_agent();
    a.wait_active("movable.service");
    a.wait_active("fenced.service");
}

fn the_clean_up_before_a_soft_reboot_runs_at_no_other_time(lab: &Lab) {
    let host = lab.host("a");
    host.put("once.service", ONCE).run("fleetctl start once");

    host.fails("systemctl start fleet-soft-reboot")
        .says("may be requested by dependency only");
    assert!(host.exists("/run/fleet/ledger/once.service"));

    // What `systemctl soft-reboot` pulls in, on a systemd that lacks it.
    host.put("/run/systemd/system/soft-reboot.target", "[Unit]\n")
        .run("systemctl stop fleet.socket fleet.service; systemctl start soft-reboot.target");
    wait_eq("what is left", "", || host.out("ls -A /run/fleet"));
}
