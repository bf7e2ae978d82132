//! A load or start that cannot succeed says why at once, and goes ahead when it can.

use super::{Machine, ONCE, SLEEPER, WHILE_HELD, awake_host};
use fleet_lab::{Host, Lab, Output, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_blocked_unit_says_why_and_goes_ahead_later,
    a_blocked_unit_can_be_cancelled,
    #[main]
    start_tells_how_it_went,
    start_waits_for_slow_units_and_shows_it,
];

/// The stem of a unit that cannot start, what it adds to a good text, and the cause to be named.
const BLOCKED: [(&str, &str, &str); 5] = [
    ("picky", "[X-Fleet]\nMachineMetadata=disk=ssd\n", "disk=ssd"),
    (
        "follower",
        "[X-Fleet]\nMachineOf=peer.service\n",
        "peer.service",
    ),
    (
        "globber",
        "[X-Fleet]\nMachineOf=shard@*.service\n",
        "shard@*.service",
    ),
    ("refused", "ExecStart=/bin/true\n", "bad-setting"),
    (
        "global",
        "[Unit]\nRequires=base.service\n[X-Fleet]\nGlobal=true\n",
        "base.service",
    ),
];

/// Runs a command that must fail within the five seconds that are promised.
#[track_caller]
fn gives_up(host: &Host, command: &str) -> Output {
    host.spawn(command).wait_within(secs(5)).failed()
}

fn host_with_blocked_units(lab: &Lab) -> Host {
    let host = awake_host(lab);
    for unit in ["peer", "shard@", "base", "bystander"] {
        host.put(&format!("{unit}.service"), SLEEPER);
    }
    host.run("fleetctl submit base");
    for (stem, extra, _) in BLOCKED {
        host.put(&format!("{stem}.service"), format!("{SLEEPER}{extra}"));
    }
    host
}

fn remove_the_causes(host: &Host) {
    host.run(
        "echo metadata=disk=ssd >>/etc/fleet/fleet.conf
         systemctl reload fleet.service
         fleetctl load peer shard@1 base
         mkdir /etc/systemd/system/refused.service.d
         printf '[Service]\\nExecStart=\\nExecStart=/bin/sleep infinity\\n' \
             >/etc/systemd/system/refused.service.d/mend.conf
         systemctl daemon-reload",
    );
}

fn a_blocked_unit_says_why_and_goes_ahead_later(lab: &Lab) {
    let host = host_with_blocked_units(lab);
    for verb in ["load", "start"] {
        gives_up(&host, &format!("fleetctl {verb} shard@.service"))
            .says("template")
            .says("instance");
        // What a unit requires matters only to its start.
        let blocked = BLOCKED
            .iter()
            .filter(|(stem, ..)| (verb, *stem) != ("load", "global"));
        for (stem, _, cause) in blocked {
            gives_up(&host, &format!("fleetctl {verb} {stem}"))
                .says(cause)
                .says("It stays pending")
                .says("What to do: ");
        }
    }
    assert_eq!(
        host.out("fleetctl list-unit-files --fields=unit,dstate,state | grep shard | xargs"),
        "shard@.service inactive inactive"
    );

    gives_up(&host, "fleetctl start picky refused bystander global");
    assert!(host.is_active("bystander.service"));
    for (stem, _, cause) in BLOCKED {
        let unit = format!("{stem}.service");
        assert!(!host.is_active(&unit), "{unit} runs");
        let reason = host.listed(&unit, "reason");
        assert!(reason.contains(cause), "{unit} has the reason {reason:?}");
    }

    remove_the_causes(&host);
    for (stem, ..) in BLOCKED {
        host.wait_active(&format!("{stem}.service"));
        host.wait_listed(&format!("{stem}.service"), "reason", "-");
    }
}

fn a_blocked_unit_can_be_cancelled(lab: &Lab) {
    let host = host_with_blocked_units(lab);
    let stems = BLOCKED.map(|(stem, ..)| stem).join(" ");
    let units = BLOCKED.map(|(stem, ..)| format!("{stem}.service"));

    host.fails(format!("fleetctl start {stems}"));
    host.run(format!("fleetctl destroy {stems}"));
    for unit in &units {
        assert_eq!(host.remains_of(unit), "");
    }
    assert_eq!(
        host.out("fleetctl list-unit-files --no-legend --fields=unit"),
        "base.service"
    );

    host.fails(format!("fleetctl start {stems}"));
    host.run(format!("fleetctl stop {stems}"));
    remove_the_causes(&host);
    for unit in &units {
        host.wait_property(unit, "LoadState", "loaded");
    }
    holds_for(secs(2), "no stopped unit starts", || {
        units.iter().all(|unit| !host.is_active(unit))
    });
}

fn start_tells_how_it_went(lab: &Lab) {
    let host = awake_host(lab);
    host.put("once.service", ONCE);
    host.run("fleetctl start once").says("launched on");
    assert_eq!(host.diary("once"), "ran");
    host.run("fleetctl start once");
    assert_eq!(host.diary("once"), "ran ran");

    for (stem, settings, reason) in [
        (
            "failing",
            "Type=oneshot\nExecStart=/bin/sh -c 'exit 7'",
            "status 7",
        ),
        ("missing", "ExecStart=/no/such/program", "203"),
        (
            "mute",
            "Type=notify\nTimeoutStartSec=200ms\nExecStart=/bin/sleep infinity",
            "timeout",
        ),
    ] {
        let unit = format!("{stem}.service");
        host.put(&unit, format!("[Service]\n{settings}\n"));
        host.fails(format!("fleetctl start {unit}")).says(reason);
        host.wait_listed(&unit, "active", "failed");
        host.run(format!("fleetctl destroy {unit}"));
        assert_eq!(host.remains_of(&unit), "");
    }
}

fn start_waits_for_slow_units_and_shows_it(lab: &Lab) {
    let host = awake_host(lab);
    let slow = format!("{SLEEPER}ExecStartPre=/bin/sh -c '{WHILE_HELD}'\n");
    host.put("slow@.service", &slow)
        .put("quick.service", SLEEPER);
    host.put("global.service", slow + "[X-Fleet]\nGlobal=true\n");
    for stem in ["slow@1", "slow@2", "slow@3", "global"] {
        host.hold(stem);
    }

    let mut piped = host.spawn("fleetctl start slow@1");
    let mut global = host.spawn("fleetctl start global");
    let terminal = host.spawn("TERM=xterm script -qec 'fleetctl start slow@2' /dev/null");
    host.fails("fleetctl start --block-attempts=1 slow@3");
    host.run("fleetctl start quick");
    wait_until("the pipe has a note", || {
        let note = "Still waiting for unit slow@1.service: starting";
        piped.stderr().contains(note)
    });
    wait_until("the terminal has a live line", || {
        terminal.stdout().contains("slow@2.service: starting")
    });
    assert!(piped.is_running() && global.is_running());

    host.run("rm /run/*.hold");
    global.wait().succeeded();
    assert!(host.is_active("global.service"));
    let piped = piped.wait().succeeded();
    assert!(!piped.to_string().contains('\x1b'), "{piped}");
    terminal.wait().succeeded().says("\x1b[");
    host.wait_active("slow@3.service");
}
