//! The agent is killed at each step of an add, a replace and a remove, and each still finishes.

use super::{Machine, ONCE, awake_host, careful, trace_agent, whole_life};
use fleet_lab::{Host, Job, Lab, Signal, scenarios, wait_eq, wait_until};

scenarios![
    #[main]
    killed_at_each_rename_and_unlink,
    killed_at_each_sync,
    killed_at_each_message,
    #[main]
    a_oneshot_runs_once_wherever_the_agent_is_killed,
];

fn killed_at_each_rename_and_unlink(lab: &Lab) {
    kill_at_each(lab, &["/^rename", "/^unlink"]);
}

fn killed_at_each_sync(lab: &Lab) {
    kill_at_each(lab, &["fsync", "fdatasync"]);
}

fn killed_at_each_message(lab: &Lab) {
    kill_at_each(lab, &["/^send"]);
}

/// systemd forgets such a unit as soon as it ends, which is long before the agent is back.
fn a_oneshot_runs_once_wherever_the_agent_is_killed(lab: &Lab) {
    let host = awake_host(lab);
    host.put("once@.service", ONCE);
    let spared = (1..).find(|&nth| {
        let strace = kill_at(&host, "/^rename", nth);
        host.run(format!("fleetctl start once@{nth}"));
        assert_eq!(host.diary(&format!("once@{nth}")), "ran", "once@{nth}");
        !was_killed(&host, strace)
    });
    assert!(spared > Some(1), "the agent was never killed");
}

/// Has the agent killed when one of its threads makes this system call for the `nth` time.
fn kill_at(host: &Host, call: &str, nth: u32) -> Job {
    trace_agent(
        host,
        &format!("-e trace={call} -e inject={call}:signal=KILL:when={nth}"),
    )
}

fn was_killed(host: &Host, mut strace: Job) -> bool {
    // Asked to detach just as the agent is killed, strace would wait for ever.
    strace.signal(Signal::SIGKILL);
    strace.wait();
    host.read("trace").contains("killed by SIGKILL")
}

/// Takes a new unit through its life for N = 1, 2, ..., killing the agent at the Nth call of each
/// change, until no change makes that many calls.
fn kill_at_each(lab: &Lab, calls: &[&str]) {
    let host = awake_host(lab);
    host.put(
        "/etc/systemd/system/fleet.service.d/quick.conf",
        "[Service]\nRestartSec=0\n",
    );
    host.put("bystander.service", careful("1"));
    host.run("systemctl daemon-reload; fleetctl start bystander");

    for call in calls {
        let spared = (1..).find(|&nth| !live(&host, call, nth));
        assert!(spared > Some(1), "the agent never called {call}");
    }
    assert_eq!(host.diary("bystander"), "start-1");
}

/// Returns whether the agent was killed at all.
fn live(host: &Host, call: &str, nth: u32) -> bool {
    let stem = format!("at-{}-{nth}", call.trim_start_matches(['/', '^']));
    let unit = format!("{stem}.service");
    let (old, new) = (whole_life("old"), whole_life("new"));
    let mut killed = false;
    for (command, text, diary) in [
        ("start", careful("old"), "start-old".to_owned()),
        (
            "start --replace",
            careful("new"),
            format!("{old} start-new"),
        ),
        ("destroy", String::new(), format!("{old} {new}")),
    ] {
        host.put(&unit, &text);
        let strace = kill_at(host, call, nth);

        // A request that the agent died on may be lost. One that was stored is never repeated.
        wait_until("the change is stored", || {
            host.try_run(format!("fleetctl {command} --no-block {unit}"))
                .ok()
                || {
                    host.agent_pid();
                    host.out(format!("fleetctl cat {unit}")) == text.trim()
                }
        });
        wait_eq(&format!("{command} of {unit}"), &*diary, || {
            host.diary(&stem)
        });
        if text.is_empty() {
            wait_eq(&format!("the end of {unit}"), "", || host.remains_of(&unit));
            host.wait_for(format!(
                "rows=$(fleetctl list-units) && ! echo $rows | grep {unit}"
            ));
        } else {
            host.wait_for(format!("fleetctl list-units | grep '{unit}.*running'"));
        }

        killed |= was_killed(host, strace);
        assert_eq!(host.diary(&stem), diary, "{command} of {unit}");
    }
    killed
}
