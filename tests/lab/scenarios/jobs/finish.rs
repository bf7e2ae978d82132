//! A running job finishes before it is moved or replaced, up to `FinishSec=`.

use super::{AT_ONCE, NEVER, apply_on, notes, wait_notes};
use fleet_lab::{Host, Job, Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_drain_waits_for_a_running_job_and_says_so,
    an_update_waits_for_a_running_job_and_a_stop_does_not,
    a_job_that_a_move_cuts_short_is_reported,
    a_job_that_an_update_cuts_short_is_reported_once,
];

/// It runs until `/root/go` exists.
fn job(version: u32, rules: &str) -> String {
    format!(
        "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo begin {version} >>/root/notes; \
         until test -e /root/go; do sleep 0.1; done; echo end {version} >>/root/notes'\n\
         [X-Fleet]\n{rules}\n"
    )
}

#[track_caller]
fn begin_run(host: &Host) {
    let before = notes(host).len();
    host.run("systemctl start --no-block job.service");
    wait_until("the job begins", || notes(host).len() > before);
}

#[track_caller]
fn all_say_that_it_waits(host: &Host, command: &mut Job) {
    wait_until("the command says what it waits for", || {
        (command.stderr()).contains("waits for a running job to finish")
    });
    let words = "waits for a running job";
    host.run("fleetctl explain -n 0 job").says(words);
    host.run("fleetctl list-units --fields=unit,reason")
        .says(words);
    let health = host.fails("fleetctl health --no-block").text();
    assert!(health.contains(words), "{health}");
    let alarming = ["stuck", "failed", "kill"];
    assert!(!alarming.iter().any(|it| health.contains(it)), "{health}");
    assert!(command.is_running());
}

#[track_caller]
fn cuts_in_events(host: &Host) -> usize {
    let events = host.out("fleetctl events");
    events.matches("cut short for job.service").count()
}

fn a_drain_waits_for_a_running_job_and_says_so(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/job.service", job(1, "")).put("d/job.timer", NEVER);
    apply_on(a, "b");
    begin_run(a);

    let mut drain = b.spawn("fleetctl drain a");
    all_say_that_it_waits(b, &mut drain);
    a.wait_inactive("job.timer");
    a.run("systemctl restart fleet");
    assert!(!b.is_loaded("job.timer"));

    a.put("/root/go", "");
    let said = drain.wait().succeeded().says("job.timer moved").stderr;
    assert!(!said.contains("cut short"), "{said}");
    assert_eq!(notes(a), ["begin 1", "end 1"]);
    assert!(b.is_active("job.timer"));
    b.run("fleetctl health");
    assert_eq!(cuts_in_events(b), 0);
}

fn an_update_waits_for_a_running_job_and_a_stop_does_not(lab: &Lab) {
    let a = &lab.host("a");
    a.put("d/job.service", job(1, ""))
        .put("d/job.timer", AT_ONCE)
        .run("fleetctl apply d");
    wait_notes(a, ["begin 1"]);

    a.put("d/job.service", job(2, "")).put("d/job.timer", NEVER);
    let mut apply = a.spawn("fleetctl apply d");
    all_say_that_it_waits(a, &mut apply);
    a.put("/root/go", "");
    apply.wait().succeeded().says("Rolled out");
    assert_eq!(notes(a), ["begin 1", "end 1"]);
    assert!(a.is_active("job.timer"));

    a.run("rm /root/go");
    begin_run(a);
    a.run("fleetctl destroy job.timer job.service");
    assert_eq!(notes(a), ["begin 1", "end 1", "begin 2"]);
    assert_eq!(cuts_in_events(a), 0);
}

fn a_job_that_a_move_cuts_short_is_reported(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    // With no time at all, the stop is over before the machine has reported anything.
    a.put("d/job.service", job(1, "FinishSec=0"))
        .put("d/job.timer", NEVER);
    apply_on(a, "b");
    begin_run(a);
    b.run("fleetctl drain a")
        .says("cut short for job.service on");
    assert_eq!(notes(a), ["begin 1"]);
    wait_until("the cut is an event", || cuts_in_events(b) == 1);

    // A later move from the same machine cuts nothing.
    for command in ["undrain a; fleetctl drain b", "undrain b; fleetctl drain a"] {
        let said = b.run(format!("fleetctl {command}")).stderr;
        assert!(!said.contains("cut short"), "{said}");
    }
    assert_eq!(cuts_in_events(b), 1);
}

fn a_job_that_an_update_cuts_short_is_reported_once(lab: &Lab) {
    let a = &lab.host("a");
    let apply = |version, rules| {
        a.put("d/job.service", job(version, rules));
        a.run("fleetctl apply d").stderr
    };
    a.put("d/job.timer", NEVER);
    apply(1, "");
    begin_run(a);
    apply(1, "FinishSec=1");
    assert_eq!(a.property("job.service", "ActiveState"), "activating");

    assert!(apply(2, "FinishSec=1").contains("cut short for job.service"));
    assert_eq!(notes(a), ["begin 1"]);
    for version in [2, 3] {
        let said = apply(version, "FinishSec=1");
        assert!(!said.contains("cut short"), "{said}");
    }
    a.run("systemctl restart fleet; fleetctl health");
    assert_eq!(cuts_in_events(a), 1);

    begin_run(a);
    a.put("job.service", job(4, "FinishSec=1"))
        .run("fleetctl load --replace job.service")
        .says("cut short for job.service");
    wait_until("that cut is an event too", || cuts_in_events(a) == 2);
}
