//! A running job finishes before it is moved or replaced, up to `FinishSec=`.

use super::{AT_ONCE, NEVER, apply_on, notes, wait_notes};
use fleet_lab::{Host, Job, Lab, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_drain_waits_for_a_running_job_and_says_so,
    an_update_waits_for_a_running_job_and_a_stop_does_not,
    a_stop_ends_the_wait_of_a_move,
    a_drain_waits_for_the_handler_of_a_job,
    a_drain_waits_for_a_handler_whose_start_is_queued,
    a_handler_outlasts_its_last_user_until_it_is_destroyed,
    a_changed_socket_waits_for_a_job_that_needs_its_service,
    an_update_waits_for_a_job_that_its_start_would_stop,
    an_apply_lets_a_job_go_on_that_was_started_by_hand,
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
fn says_that_it_waits(command: &Job) {
    wait_until("the command says what it waits for", || {
        (command.stderr()).contains("waits for a running job to finish")
    });
}

#[track_caller]
fn all_say_that_it_waits(host: &Host, command: &mut Job) {
    says_that_it_waits(command);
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

fn a_stop_ends_the_wait_of_a_move(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/job.service", job(1, "")).put("d/job.timer", NEVER);
    for (command, timer_moves) in [
        ("stop job.service", true),
        ("unload job.timer job.service", false),
        ("destroy job.timer job.service", false),
    ] {
        apply_on(a, "b");
        begin_run(a);
        let mut drain = b.spawn("fleetctl drain a");
        all_say_that_it_waits(b, &mut drain);

        b.run(format!("fleetctl {command}"));
        assert!(!a.is_loaded("job.service"), "after {command}");
        let said = drain.wait().succeeded().stderr;
        assert!(!said.contains("cut short"), "{said}");
        assert_eq!(b.is_active("job.timer"), timer_moves, "after {command}");
        b.run("fleetctl undrain a; fleetctl health");
    }
    assert_eq!(notes(a), ["begin 1"; 3]);
}

fn a_drain_waits_for_the_handler_of_a_job(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let handler = job(2, "").replace("/root/go", "/root/go-on");
    a.put(
        "d/job.service",
        job(1, "[Unit]\nOnSuccess=upload@%N.service"),
    )
    .put("d/upload@.service", handler)
    .put("d/job.timer", NEVER);
    apply_on(a, "b");
    begin_run(a);
    let mut drain = b.spawn("fleetctl drain a");
    all_say_that_it_waits(b, &mut drain);

    a.put("/root/go", "");
    wait_notes(a, ["begin 1", "end 1", "begin 2"]);
    holds_for(secs(2), "the drain waits", || drain.is_running());
    a.put("/root/go-on", "");
    drain.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1", "begin 2", "end 2"]);
}

fn a_drain_waits_for_a_handler_whose_start_is_queued(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put(
        "d/job.service",
        job(1, "[Unit]\nOnSuccess=upload@%N.service"),
    )
    .put("d/upload@.service", job(2, "[Unit]\nAfter=slow.service"))
    .put("d/job.timer", NEVER);
    apply_on(a, "b");
    a.run("systemd-run --no-block -u slow -p Type=oneshot sleep infinity");
    begin_run(a);
    let mut drain = b.spawn("fleetctl drain a");
    all_say_that_it_waits(b, &mut drain);

    a.put("/root/go", "");
    wait_notes(a, ["begin 1", "end 1"]);
    holds_for(secs(2), "the drain waits", || drain.is_running());
    a.run("systemctl stop slow");
    drain.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1", "begin 2", "end 2"]);
}

fn a_handler_outlasts_its_last_user_until_it_is_destroyed(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let user = "[Unit]\nOnFailure=job.service\n[Service]\nExecStart=/bin/sleep infinity\n";
    a.put("d/job.service", job(1, ""))
        .put("d/web.service", format!("{user}[X-Fleet]\nReadySec=0\n"));
    apply_on(a, "b");
    begin_run(a);

    b.run("fleetctl drain a").says("web.service moved");
    holds_for(secs(2), "the handler runs", || {
        a.property("job.service", "ActiveState") == "activating"
    });
    b.run("fleetctl destroy job.service");
    assert!(!a.is_loaded("job.service"));
    assert_eq!(notes(a), ["begin 1"]);
}

fn a_changed_socket_waits_for_a_job_that_needs_its_service(lab: &Lab) {
    let a = &lab.host("a");
    let socket = |port| format!("[Socket]\nListenStream=127.0.0.1:{port}\n");
    let db = "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n";
    let needs = "MachineOf=db.service\n[Unit]\nRequires=db.service\nAfter=db.service";
    a.put("d/db.socket", socket(7000))
        .put("d/db.service", db)
        .put("d/job.service", job(1, needs))
        .put("d/job.timer", NEVER)
        .run("fleetctl apply d");
    begin_run(a);

    let apply = a.put("d/db.socket", socket(7001)).spawn("fleetctl apply d");
    says_that_it_waits(&apply);
    assert!(a.is_active("db.socket"));
    a.put("/root/go", "");
    apply.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1"]);
    a.run("ss -Hltn").says("127.0.0.1:7001");
}

fn an_update_waits_for_a_job_that_its_start_would_stop(lab: &Lab) {
    let a = &lab.host("a");
    let db = |time| format!("[Service]\nExecStart=/bin/sleep {time}\n[X-Fleet]\nReadySec=0\n");
    let cold = "[Unit]\nConflicts=db.service\nAfter=db.service\nOnSuccess=db.service";
    a.put("d/db.service", db(1001))
        .put("d/job.service", job(1, cold))
        .put("d/job.timer", NEVER)
        .run("fleetctl apply d");
    begin_run(a);

    let apply = a.put("d/db.service", db(1002)).spawn("fleetctl apply d");
    says_that_it_waits(&apply);
    a.put("/root/go", "");
    apply.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1"]);
    a.run("pgrep -fx '/bin/sleep 1002'");

    let web = |time| db(time) + "[Unit]\nWants=db.service\n";
    a.put("d/web.service", web(2001))
        .run("fleetctl apply d; rm go");
    begin_run(a);
    let apply = a.put("d/web.service", web(2002)).spawn("fleetctl apply d");
    says_that_it_waits(&apply);
    a.put("/root/go", "");
    apply.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1", "begin 1", "end 1"]);
}

fn an_apply_lets_a_job_go_on_that_was_started_by_hand(lab: &Lab) {
    let a = &lab.host("a");
    let state =
        || a.out("fleetctl list-unit-files --no-legend --fields=unit,dstate | grep service");
    a.put("d/job.service", job(1, "")).put("d/job.timer", NEVER);
    a.run("fleetctl apply d; fleetctl start --no-block job.service");
    wait_notes(a, ["begin 1"]);
    a.run("fleetctl apply d");
    assert!(state().ends_with("loaded"));
    assert_eq!(a.property("job.service", "ActiveState"), "activating");

    a.run("fleetctl start --no-block job.service");
    let apply = a.put("d/job.service", job(2, "")).spawn("fleetctl apply d");
    says_that_it_waits(&apply);
    a.put("/root/go", "");
    apply.wait().succeeded();
    assert_eq!(notes(a), ["begin 1", "end 1"]);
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
