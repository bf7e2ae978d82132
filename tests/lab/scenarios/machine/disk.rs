//! What was acknowledged is on the disk, and a full disk loses none of it.

use super::{Machine, SLEEPER, awake_host, careful, end_trace, trace_agent, whole_life};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    an_acknowledged_write_survives_a_power_cut,
    #[main]
    syncs_come_before_acknowledgements,
    #[main]
    a_full_disk_loses_nothing,
    new_work_waits_for_room_for_the_snapshot,
];

const DESIRED: &str = "fleetctl list-unit-files --no-legend --fields=unit,dstate | xargs";

fn an_acknowledged_write_survives_a_power_cut(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web@.service", SLEEPER)
        .run("fleetctl start web@old");

    // The agent is frozen at once, so that it gets little further than its answer.
    host.run(
        "agent=$(systemctl show --value -p MainPID fleet.service)
         fleetctl destroy --no-block web@old
         fleetctl start --no-block web@new
         kill -STOP $agent",
    );
    host.power_cut().boot();

    host.wait_active("web@new.service");
    fleet_lab::wait_eq("the old unit's end", "", || {
        host.remains_of("web@old.service")
    });
    assert_eq!(host.out(DESIRED), "web@new.service launched");
}

/// Asserts that the trace has a line for each step, in order, and that nothing like the last step
/// comes any earlier. A step is the pieces of text that its line contains.
#[track_caller]
fn assert_order(trace: &str, steps: &[&[&str]]) {
    let is = |line: &str, step: &[&str]| step.iter().all(|piece| line.contains(piece));
    let (last, earlier) = steps.split_last().expect("there are steps");
    let end = trace.lines().position(|line| is(line, last));
    let brief: Vec<_> = trace.lines().map(|line| format!("{line:.160}")).collect();
    let brief = brief.join("\n");
    let mut lines = trace
        .lines()
        .take(end.unwrap_or_else(|| panic!("no {last:?} in\n{brief}")));
    for step in earlier {
        assert!(
            lines.any(|line| is(line, step)),
            "no {step:?} before {last:?} in\n{brief}"
        );
    }
}

fn syncs_come_before_acknowledgements(lab: &Lab) {
    let host = awake_host(lab);
    host.put("probe@.service", SLEEPER);
    for verb in ["load", "start"] {
        let unit = format!("probe@{verb}.service");
        // -z prints a call when it has succeeded. Slow syncs let whatever does not wait for them
        // overtake them.
        let strace = trace_agent(
            &host,
            "-z -y -s 16384 -e trace=fsync,fdatasync,/^rename,/write,/^send \
             -e inject=fsync,fdatasync:delay_enter=100ms",
        );
        host.run(format!("fleetctl {verb} {unit}"));
        let trace = end_trace(&host, strace);

        assert_order(
            &trace,
            &[
                &["write", "/store.redb>", &unit],
                &["sync(", "/store.redb>"],
                &["<socket:", "receipts"],
            ],
        );
        let snapshot: [&[&str]; 4] = [
            &["write(", "/snapshot/.fleet.tmp>", &unit],
            &["sync(", "/snapshot/.fleet.tmp>"],
            &["rename", "/snapshot/units\""],
            &["sync(", "/snapshot>"],
        ];
        let synced_before =
            |step: &[&str]| assert_order(&trace, &[&snapshot[..], &[step]].concat());
        synced_before(&["<socket:", "reached"]);
        if verb == "start" {
            synced_before(&["<socket:", "StartUnit"]);
        }
    }
}

fn a_full_disk_loses_nothing(lab: &Lab) {
    const STATE: &str = "/var/lib/fleet";
    let host = awake_host(lab);
    host.put("web.service", careful("1"))
        .run("fleetctl start web");
    host.run("systemctl stop fleet.service");
    host.small_disk(STATE, 16);
    host.run("fleetctl list-units");
    host.fill_disk(STATE);

    // The store has some room of its own, so writes go on for a while.
    host.put(
        "big@.service",
        format!("{SLEEPER}Environment=A={}\n", "x".repeat(200_000)),
    );
    host.fails(
        "for n in $(seq 100); do fleetctl submit big@$n || exit; echo big@$n.service >>acked; done",
    )
    .says("full");
    let acknowledged = host.out("echo web.service | cat - acked | sort");
    let stored = "fleetctl list-unit-files --no-legend --fields=unit | sort";
    assert_eq!(host.run(stored).text(), acknowledged);

    host.kill_agent();
    assert_eq!(host.run(stored).text(), acknowledged);
    host.run("systemctl daemon-reload");
    assert!(host.is_loaded("web.service"));
    assert_eq!(host.diary("web"), "start-1");

    host.free_disk(STATE);
    host.run("fleetctl submit big@last; fleetctl destroy web");
    assert_eq!(host.diary("web"), whole_life("1"));
}

fn new_work_waits_for_room_for_the_snapshot(lab: &Lab) {
    const FOLDER: &str = "/var/lib/fleet/snapshot";
    let host = awake_host(lab);
    host.put("old.service", careful("1"))
        .put("new.service", SLEEPER);
    host.run("fleetctl start old; systemctl stop fleet.service");
    host.small_disk(FOLDER, 1);
    host.fill_disk(FOLDER);

    host.fails("fleetctl start new")
        .says("No space left")
        .says("make room");
    assert!(!host.is_loaded("new.service"));
    host.run("systemctl daemon-reload");
    assert!(host.is_loaded("old.service"));
    host.try_run("fleetctl stop old");
    assert_eq!(host.diary("old"), whole_life("1"));

    host.free_disk(FOLDER);
    host.wait_active("new.service");
    assert_eq!(host.out(DESIRED), "new.service launched old.service loaded");
}
