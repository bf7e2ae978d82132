//! Each command is killed at each of its steps, and run again.

use super::{assert_no_trace, machines, runs, start};
use fleet_lab::{Host, Lab, scenarios};

scenarios![
    #[long]
    init_and_leave_go_on_after_a_kill_at_any_step,
    #[long]
    join_and_leave_go_on_after_a_kill_at_any_step,
    #[long]
    restore_goes_on_after_a_kill_at_any_step,
    #[long]
    a_join_that_was_cut_short_can_be_undone,
];

/// A step is a file that is put in place, or a program that is run.
const STEPS: [&str; 2] = ["rename", "wait4"];

/// Kills the command at its first step, then at its second, and so on, until it gets through. After
/// each kill `again` must finish the job, and `undo` then prepares the next.
#[track_caller]
fn kill_at_each_step(host: &Host, command: impl Fn() -> String, check: impl Fn(), undo: impl Fn()) {
    for call in STEPS {
        for step in 1.. {
            let command = command();
            let killer = format!(
                "strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={step}"
            );
            let first = host.try_run(format!("{killer} {command}"));
            println!("{call} {step}: {command}");
            if !first.ok() {
                assert!(!first.stderr.contains("fleetd:"), "{first}");
                host.run(&command);
            }
            check();
            undo();
            if first.ok() {
                assert!(step > 1, "it was never killed");
                break;
            }
        }
    }
}

fn init_and_leave_go_on_after_a_kill_at_any_step(lab: &Lab) {
    let [a] = machines(lab);
    start(&a, "app", "");
    let before = runs(&[&a], "app*");
    let runs_on = |store: &str| {
        a.wait_for("fleetctl health").says(store).says("1 stored");
        assert_eq!(runs(&[&a], "app*"), before);
    };
    let (init, leave) = ("fleetd init", "fleetd leave --force");
    kill_at_each_step(
        &a,
        || init.into(),
        || runs_on("etcd at"),
        || drop(a.run(leave)),
    );
    a.run(init);
    kill_at_each_step(
        &a,
        || leave.into(),
        || runs_on("embedded store"),
        || drop(a.run(init)),
    );
}

fn join_and_leave_go_on_after_a_kill_at_any_step(lab: &Lab) {
    let [a, b] = machines(lab);
    a.run("fleetd init");
    let join = || {
        start(&b, "app", "");
        b.put("run", b.invocation_id("app.service"));
        a.join_line("")
    };
    let has_joined = || {
        a.wait_for("fleetctl health")
            .says("Machines: 2 present")
            .says("1 stored");
        assert_eq!(b.invocation_id("app.service"), b.read("run"));
    };
    let has_left = || {
        assert_no_trace(&b);
        assert!(a.is_active("app.service") && !b.is_active("app.service"));
        assert!(
            !a.run("fleetctl health")
                .says("Machines: 1 present")
                .stdout
                .contains(b.ip())
        );
        a.run("fleetctl destroy app.service");
    };
    kill_at_each_step(&b, join, has_joined, || {
        b.run("fleetd leave");
        has_left();
    });
    let leave = || {
        b.run(join());
        "fleetd leave".to_owned()
    };
    kill_at_each_step(&b, leave, has_left, || {});
}

fn restore_goes_on_after_a_kill_at_any_step(lab: &Lab) {
    let [a] = machines(lab);
    a.run("fleetd init");
    start(&a, "app", "");
    let before = runs(&[&a], "app*");
    a.run("fleetd backup saved; systemctl stop fleet-etcd");
    let is_back = || {
        a.wait_for("fleetctl accept-store --all | grep 'stays: app.service'");
        a.wait_for("fleetctl health");
        assert_eq!(runs(&[&a], "app*"), before);
    };
    let lose_the_store = || drop(a.run("systemctl stop fleet-etcd; rm -r /var/lib/fleet-etcd"));
    kill_at_each_step(
        &a,
        || "fleetd restore saved".into(),
        is_back,
        lose_the_store,
    );
}

fn a_join_that_was_cut_short_can_be_undone(lab: &Lab) {
    let [a, b] = machines(lab);
    a.run("fleetd init");
    start(&b, "app", "");
    let before = runs(&[&b], "app*");
    b.run("mv /usr/bin/fleetctl /usr/bin/real");
    let no_import = "#!/bin/sh\n[ \"$1\" != import ] && exec /usr/bin/real \"$@\"\n";
    b.put_executable("/usr/bin/fleetctl", no_import);
    b.fails(a.join_line("")).says("not all carried over");
    b.run("mv /usr/bin/real /usr/bin/fleetctl; fleetd leave --force");
    b.wait_for("fleetctl health").says("1 active");
    assert_no_trace(&b);
    assert_eq!(runs(&[&b], "app*"), before);
    a.run("fleetctl health").says("0 stored");
}
