//! The agent as a service: what it tells systemd, and how little its comings and goings matter.

use super::{Machine, ONCE, SLEEPER, WHILE_HELD, awake_host, end_trace, host_with, trace_agent};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};
use serde_json::{Value, json};
use std::time::Instant;

scenarios![
    #[main]
    it_reports_to_systemd_and_the_journal,
    the_watchdog_replaces_a_hung_agent,
    it_polls_nothing,
    #[main]
    it_outlives_a_reexec_and_a_bus_restart,
    #[main]
    it_exits_when_idle_and_wakes_with_nothing_lost,
    #[main]
    its_restarts_restart_nothing,
    without_the_bus_a_command_says_so,
    interleaved_sections_have_one_hash,
];

const AGENT: &str = "fleet.service";

#[track_caller]
fn wait_status(host: &Host, words: &str) {
    host.wait_for(format!(
        "systemctl show -p StatusText {AGENT} | grep -F '{words}'"
    ));
}

fn it_reports_to_systemd_and_the_journal(lab: &Lab) {
    let host = host_with(lab, "");
    host.put("web@.service", SLEEPER)
        .run("fleetctl start web@1 web@2");
    assert_eq!(
        host.out("stat -c '%a %U:%G' /run/fleet.sock"),
        "660 root:fleet"
    );
    assert_eq!(host.property(AGENT, "Type"), "notify");
    wait_status(&host, "embedded store");
    wait_status(&host, "2 units");
    host.run("fleetctl destroy web@2");
    wait_status(&host, "1 unit");

    let entries = host.run("journalctl --sync; journalctl -o json FLEET_UNIT=web@2.service");
    let entries = entries.stdout.lines().map(serde_json::from_str);
    let entries: Vec<Value> = entries.collect::<Result<_, _>>().unwrap();
    let of_kind = |id: &str| {
        let id = format!("8f3b1c5e72a94d0c9e61b7a4d2f05c{id}");
        entries
            .iter()
            .filter(move |entry| entry["MESSAGE_ID"] == *id)
    };
    let callers: Vec<_> = of_kind("03")
        .map(|entry| entry["FLEET_CALLER"].to_string())
        .collect();
    assert!(
        callers.len() == 2 && callers.iter().all(|who| who.contains("uid 0")),
        "{callers:?}"
    );
    assert!(of_kind("05").any(|entry| entry["MESSAGE"].to_string().contains("destroyed")));
    host.run("journalctl -u web@2.service").says("fleetd[");
    assert_eq!(host.out("journalctl -q -p warning -u fleet.service"), "");

    host.run("rm /etc/fleet/fleet.conf; systemctl restart fleet.service");
    wait_status(&host, "embedded store");
    let pid = host.agent_pid();
    host.run(format!(
        "grep -E 'NoNewPrivs|Seccomp:' /proc/{pid}/status | xargs"
    ))
    .says("NoNewPrivs: 1 Seccomp: 2");
    host.fails(format!("touch /proc/{pid}/root/etc/probe"))
        .says("Read-only");
}

fn the_watchdog_replaces_a_hung_agent(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", SLEEPER).run("fleetctl start web");
    let run = host.invocation_id("web.service");
    assert_eq!(host.property(AGENT, "WatchdogUSec"), "30s");
    host.put(
        "/etc/systemd/system/fleet.service.d/quick.conf",
        "[Service]\nWatchdogSec=5\nWatchdogSignal=KILL\n",
    );
    host.run("systemctl daemon-reload; systemctl restart fleet.service");
    let pid = host.agent_pid();
    holds_for(secs(6), "an idle agent keeps the watchdog quiet", || {
        host.property(AGENT, "MainPID") == pid
    });

    host.run("systemctl kill --signal=STOP fleet.service");

    wait_until("the watchdog acts", || {
        host.journal(AGENT).contains("Watchdog timeout")
    });
    host.wait_for("fleetctl list-units | grep running");
    assert_eq!(host.invocation_id("web.service"), run);
}

fn it_polls_nothing(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", SLEEPER).run("fleetctl start web");
    let strace = trace_agent(&host, "-s 200 -e trace=/^send,%file,fsync,fdatasync");
    let work = || {
        let trace = host.read("trace");
        let calls = trace
            .lines()
            .filter(|call| call.contains('(') && !call.contains("WATCHDOG=1"));
        calls.count()
    };

    // The end of the start may still be in the trace.
    let (mut calls, mut since) = (work(), Instant::now());
    wait_until("it has asked and written nothing for 5 s", || {
        if work() != calls {
            (calls, since) = (work(), Instant::now());
        }
        since.elapsed() > secs(5)
    });

    host.run("systemctl kill --signal=KILL web.service");
    wait_until("a signal from systemd rouses it", || work() > calls);
    end_trace(&host, strace);
    host.wait_listed("web.service", "active", "failed");
}

fn it_outlives_a_reexec_and_a_bus_restart(lab: &Lab) {
    let host = awake_host(lab);
    host.put(
        "web@.service",
        format!("{SLEEPER}ExecStartPre=/bin/sh -c '{WHILE_HELD}'\n"),
    );
    host.run("fleetctl start web@steady");
    let (agent, steady) = (host.agent_pid(), host.invocation_id("web@steady.service"));

    for (stem, upheaval) in [
        ("web@reexec", "systemctl daemon-reexec"),
        ("web@bus", "systemctl restart dbus.service"),
    ] {
        let unit = format!("{stem}.service");
        host.hold(stem);
        let start = host.spawn(format!("fleetctl start {unit}"));
        host.wait_property(&unit, "SubState", "start-pre");

        host.run(upheaval);
        host.release(stem);

        start.wait().succeeded();
        host.run(format!("systemctl kill --signal=KILL {unit}"));
        host.wait_listed(&unit, "active", "failed");
        host.run(format!("fleetctl destroy {unit}"));
        assert_eq!(host.remains_of(&unit), "");
    }
    assert_eq!(host.agent_pid(), agent);
    assert_eq!(host.invocation_id("web@steady.service"), steady);
}

fn without_the_bus_a_command_says_so(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", SLEEPER);
    host.run("systemctl mask --runtime --now dbus.socket dbus.service");

    host.fails("fleetctl start web")
        .says("systemd did not answer");

    host.run("systemctl unmask --runtime dbus.socket dbus.service; systemctl start dbus");
    host.wait_active("web.service");
}

fn it_exits_when_idle_and_wakes_with_nothing_lost(lab: &Lab) {
    let host = host_with(lab, "idle_timeout=2s\n");
    host.put("web@.service", SLEEPER).put("once.service", ONCE);
    host.put(
        "slow.service",
        format!("{SLEEPER}ExecStop=/bin/sh -c '{WHILE_HELD}'\n"),
    );
    host.put(
        "side.service",
        format!("{SLEEPER}[X-Fleet]\nMachineOf=web@3.service\n"),
    );
    host.run("fleetctl start web@1 web@2 once slow; fleetctl start --no-block side");
    let tables = "fleetctl list-unit-files; fleetctl list-units; fleetctl list-machines";
    let (before, run) = (host.run(tables).stdout, host.invocation_id("web@1.service"));

    host.wait_inactive(AGENT);
    assert_eq!(host.property(AGENT, "Result"), "success");
    assert_eq!(host.run(tables).stdout, before);

    // The very first answer must tell what happened while it was away.
    host.wait_inactive(AGENT);
    host.run("systemctl kill --signal=KILL web@2.service");
    host.wait_property("web@2.service", "ActiveState", "failed");
    assert_eq!(host.listed("web@2.service", "active"), "failed");

    host.hold("slow");
    host.run("fleetctl destroy --no-block slow");
    holds_for(secs(4), "a job keeps it awake", || host.is_active(AGENT));
    host.release("slow");
    host.wait_inactive(AGENT);
    assert_eq!(host.remains_of("slow.service"), "");

    host.run("fleetctl load --no-block web@3");
    host.wait_active("side.service");
    assert_eq!(host.invocation_id("web@1.service"), run);
    assert_eq!(host.diary("once"), "ran");
}

fn its_restarts_restart_nothing(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", SLEEPER).put("once.service", ONCE);
    host.put("failing.service", format!("{ONCE}ExecStart=/bin/false\n"));
    host.run("fleetctl start web once");
    host.fails("fleetctl start failing");
    let pid = host.property("web.service", "MainPID");

    host.run("systemctl restart fleet.service");
    host.kill_agent();
    host.install_fleet();

    host.wait_listed("web.service", "sub", "running");
    holds_for(secs(2), "nothing runs again", || {
        host.property("web.service", "MainPID") == pid
            && [host.diary("once"), host.diary("failing")] == ["ran", "ran"]
    });

    host.run("fleetctl start web; fleetctl start --replace web");
    assert_eq!(host.property("web.service", "MainPID"), pid);
    host.run("fleetctl restart web");
    assert!(![&*pid, "0"].contains(&&*host.property("web.service", "MainPID")));
    assert!(!host.exists(&format!("/proc/{pid}")));
}

fn interleaved_sections_have_one_hash(lab: &Lab) {
    let host = awake_host(lab);
    let options = [
        ("Service", "Environment", "A=1"),
        ("Unit", "Description", "Interleaved"),
        ("X-Fleet", "Conflicts", "other.service"),
        ("Service", "ExecStart", "/bin/sleep infinity"),
        ("Unit", "After", "network.target"),
    ]
    .map(|(section, name, value)| json!({"section": section, "name": name, "value": value}));
    let unit = json!({"desiredState": "launched", "options": options}).to_string();
    assert_eq!(host.api("PUT", "/units/web.service", &unit).0, 201);
    host.wait_active("web.service");
    let run = host.invocation_id("web.service");
    let hash = host.run("fleetctl cat web | sha1sum | cut -c -40").text();

    for _ in 0..3 {
        host.kill_agent();
        assert_eq!(host.api("PUT", "/units/web.service", &unit).0, 204);
        host.wait_listed("web.service", "hash", &hash);
        wait_eq("the stored hash", &*hash, || {
            host.out("fleetctl list-unit-files --no-legend --full --fields=hash")
        });
    }
    let file = host.property("web.service", "FragmentPath");
    host.run(format!("sha1sum {file}")).says(&hash);
    holds_for(secs(1), "it is not restarted", || {
        host.invocation_id("web.service") == run
    });
}
