use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

/// A receipt for a unit that goes `from` one state `to` another; `-` if it does not exist.
fn receipt(name: &str, from: &str, to: &str) -> Value {
    let state = |state| (state != "-").then_some(state);
    let created = from == "-" && to != "-";
    json!({"name": name, "serial": 7, "state": state(to), "previous": state(from), "created": created, "global": false})
}

fn accepted(receipts: &[Value]) -> (&'static str, Reply) {
    ("/batch", Json(json!({"receipts": receipts})))
}

fn reached(name: &str) -> Value {
    json!({"name": name, "verdict": "reached", "machines": [{"id": A, "primaryIP": "10.0.0.1"}], "unconfirmed": []})
}

fn stream(updates: &[Value]) -> (&'static str, Reply) {
    ("/wait", Stream(updates.to_vec()))
}

fn starting(names: &[&str], waits: &[(&'static str, Reply)]) -> Agent {
    let units = Vec::from_iter(names.iter().map(|name| unit(name, "loaded")));
    let receipts = Vec::from_iter(names.iter().map(|name| receipt(name, "loaded", "launched")));
    Agent::new([&[found(&units), accepted(&receipts)], waits].concat())
}

#[test]
fn a_fresh_start_is_three_requests_and_two_lines() {
    let agent = Agent::new([
        found(&[]),
        accepted(&[receipt("a@1.service", "-", "launched")]),
        stream(&[reached("a@1.service")]),
    ]);
    agent.file("a@.service", "\u{feff}[Service]\r\nExecStart = /bin/true");
    let out = "Unit a@1.service inactive\nUnit a@1.service launched on a1b2c3d4.../10.0.0.1\n";
    agent.run("start a@1 ./a@1.service").is(0, out, "");
    assert_eq!(agent.routes(), ["/lookup", "/batch", "/wait"]);
    assert_eq!(
        agent.bodies("/lookup"),
        [json!({"names": ["a@.service", "a@1.service"]})]
    );
    let change =
        json!({"name": "a@1.service", "verb": "start", "options": unit("a", "")["options"]});
    assert_eq!(agent.bodies("/batch"), [json!({"changes": [change]})]);
}

#[test]
fn the_start_of_a_job_points_to_trigger_on_stderr() {
    for (words, more, points) in [
        ("start --no-block a", "", true),
        ("start --no-block a", "RemainAfterExit=on", false),
        ("load --no-block a", "", false),
    ] {
        let stored = accepted(&[receipt("a.service", "-", "launched")]);
        let agent = Agent::new([found(&[]), stored]);
        let text = format!("[Service]\nType=oneshot\nExecStart=/bin/true\n{more}");
        let ran = agent.file("a.service", text).run(words);
        let pointed = ran.err.contains("`fleetctl trigger a.service`");
        assert_eq!((ran.code, pointed), (0, points), "{words} {more}: {ran:?}");
    }
}

#[test]
fn one_bad_file_means_that_nothing_is_sent() {
    let agent = Agent::new([found(&[])]);
    agent
        .file("a.service", SERVICE)
        .file("b.service", "[Service]\ngarbage\n");
    agent
        .file("c.service", b"\xff\xfe[\0S\0")
        .file("d.service", "");
    std::fs::create_dir(agent.path("e.service")).unwrap();
    for (bad, cause) in [
        ("b", "b.service:2: "),
        ("c", "UTF-16"),
        ("d", "no settings"),
        ("e", "directory"),
        ("f", "unable to find Unit(f.service)"),
    ] {
        agent
            .run(&format!("start a {bad}"))
            .says(1, &["Error creating units: ", cause]);
    }
    assert!(agent.routes().iter().all(|route| route == "/lookup"));
}

#[test]
fn a_launched_unit_is_awaited_in_silence() {
    let agent = Agent::new([
        found(&[unit("a.service", "launched")]),
        accepted(&[receipt("a.service", "launched", "launched")]),
        stream(&[reached("a.service")]),
    ]);
    agent.run("start a").is(0, "", "");
    assert_eq!(agent.bodies("/wait").len(), 1);
    agent
        .run("restart a")
        .is(0, "Unit a.service launched on a1b2c3d4.../10.0.0.1\n", "");
}

#[test]
fn a_global_unit_is_triggered_and_awaited() {
    let mut receipt = receipt("g.service", "inactive", "launched");
    receipt["global"] = true.into();
    let agent = Agent::new([
        found(&[global("g.service")]),
        accepted(&[receipt]),
        stream(&[reached("g.service")]),
    ]);
    agent
        .run("start g")
        .is(0, "Triggered global unit g.service start\n", "");
    assert_eq!(agent.bodies("/wait").len(), 1);
}

#[test]
fn no_block_prints_once_and_does_not_wait() {
    starting(&["a.service"], &[]).run("start a -no-block").is(
        0,
        "Triggered unit a.service start\n",
        "",
    );
}

#[test]
fn a_bare_template_is_submitted_and_fails() {
    let agent = Agent::new([
        found(&[]),
        accepted(&[receipt("a@.service", "-", "inactive")]),
    ]);
    let ran = agent.file("a@.service", SERVICE).run("start a@");
    ran.says(
        1,
        &[
            "Error starting units: cannot activate template \"a@.service\"",
            "fleetctl start a@1.service",
        ],
    );
    assert_eq!(ran.out, "Unit a@.service inactive\n");
    assert_eq!(agent.bodies("/batch")[0]["changes"][0]["verb"], "submit");
}

#[test]
fn a_blocked_unit_fails_the_command_after_the_others_finish() {
    for (reason, pending) in [
        (json!({"kind": "no-machines"}), true),
        (
            json!({"kind": "failed", "detail": "", "restarting": false}),
            false,
        ),
    ] {
        let blocked = json!({"name": "a.service", "verdict": "blocked", "why": why(reason)});
        let ran = starting(
            &["a.service", "b.service"],
            &[stream(&[blocked, reached("b.service")])],
        )
        .run("start a b");
        ran.says(1, &["a.service: the cause", "the cure"]);
        assert_eq!(ran.err.contains("stays pending"), pending);
        assert!(ran.out.starts_with("Unit b.service launched"));
    }
}

#[test]
fn a_broken_stream_is_resumed_with_what_remains() {
    let waits = [
        stream(&[reached("a.service")]),
        ("/wait", HangUp),
        ("/wait", Error(503, "etcd")),
        ("/wait", Silence),
        stream(&[reached("b.service")]),
    ];
    let agent = starting(&["a.service", "b.service"], &waits);
    assert_eq!(
        agent
            .run("start a b --request-timeout=2")
            .says(0, &[])
            .out
            .lines()
            .count(),
        2
    );
    let goal = json!({"name": "b.service", "serial": 7, "state": "launched"});
    assert_eq!(agent.bodies("/wait")[4], json!({"goals": [goal]}));
    assert_eq!(agent.bodies("/batch").len(), 1);
}

#[test]
fn a_slow_unit_gets_one_note_and_block_attempts_end_the_wait() {
    let slow = json!({"name": "a.service", "verdict": "waiting", "step": "starting", "why": null});
    let ran = starting(&["a.service"], &[("/wait", Endless(vec![slow]))])
        .run("start --block-attempts=3 a");
    ran.says(1, &["Error waiting for units: timed out waiting for unit a.service to report state launched\n"]);
    assert_eq!(
        ran.err
            .matches("Still waiting for unit a.service: starting\n")
            .count(),
        1
    );
}

#[test]
fn a_batch_with_no_answer_is_not_sent_again() {
    let agent = Agent::new([found(&[unit("a.service", "launched")]), ("/batch", HangUp)]);
    agent.run("restart a").says(1, &["in full or not at all"]);
    assert_eq!(agent.bodies("/batch").len(), 1);
}

#[test]
fn nothing_is_decided_on_a_stale_answer() {
    let agent = Agent::new([("/lookup", Stale(json!({"units": []})))]);
    agent
        .file("a.service", SERVICE)
        .run("start a")
        .says(1, &["etcd is down", "nothing was changed"]);
    assert_eq!(agent.routes(), ["/lookup"]);
}

#[test]
fn stop_names_what_it_changed_and_warns_of_a_lost_machine() {
    let mut lost = reached("a.service");
    lost["unconfirmed"] = json!([B]);
    let agent = Agent::new([
        found(&[unit("a.service", "launched"), unit("b.service", "loaded")]),
        accepted(&[
            receipt("a.service", "launched", "loaded"),
            receipt("b.service", "loaded", "loaded"),
        ]),
        stream(&[lost, reached("b.service")]),
    ]);
    let ran = agent.run("stop a b a");
    ran.says(
        0,
        &[
            "stop of a.service is unconfirmed",
            "Successfully stopped units [a.service].\n",
        ],
    );
    assert_eq!(ran.out, "Unit a.service loaded on a1b2c3d4.../10.0.0.1\n");
    assert_eq!(
        agent.bodies("/wait")[0]["goals"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn stop_fails_on_a_unit_that_is_only_submitted() {
    let agent = Agent::new([
        found(&[unit("a.service", "inactive")]),
        accepted(&[receipt("a.service", "inactive", "inactive")]),
        stream(&[reached("a.service")]),
    ]);
    agent
        .run("stop a")
        .is(1, "", "Unable to stop unit a.service in state inactive\n");
}

#[test]
fn destroy_waits_also_for_a_name_that_is_gone() {
    let agent = Agent::new([
        found(&[]),
        accepted(&[receipt("a.service", "launched", "-")]),
        accepted(&[receipt("a.service", "-", "-")]),
        stream(&[reached("a.service")]),
    ]);
    agent
        .run("destroy --no-block a")
        .is(0, "Destroyed a.service\n", "");
    assert!(agent.bodies("/wait").is_empty());
    agent
        .run("destroy a")
        .is(0, "", "Units not found in registry\n");
    assert_eq!(agent.bodies("/wait").len(), 1);
}

#[test]
fn what_a_local_file_loses_is_warned_of() {
    let submit = |cluster: &[Value], text: &str| {
        let agent = Agent::new([
            found(cluster),
            accepted(&["a@1.service", "a@2.service"].map(|name| receipt(name, "-", "inactive"))),
        ]);
        std::fs::create_dir(agent.path("a@.service.d")).unwrap();
        agent.file("a@.service.d/x.conf", "[Service]\nNice=1\n");
        agent.file("a@.service", text).run("submit a@1 a@2")
    };
    let ran = submit(
        &[],
        &format!("{SERVICE}[X-fleet]\nGlobal=true\nConflicts=b*\n"),
    );
    ran.says(
        0,
        &[
            "a@.service.d are ignored",
            "fleetctl apply",
            "[X-fleet] has no effect",
        ],
    );
    assert_eq!(ran.err.lines().count(), 2, "{ran:?}");
    let stored = ["a@1.service", "a@2.service"].map(|name| unit(name, "inactive"));
    submit(&stored, SERVICE).is(0, "", "");
}

#[test]
fn a_directory_is_sent_to_apply_unless_a_unit_has_its_name() {
    let agent = Agent::new([
        found(&[]),
        accepted(&[receipt("site.service", "-", "inactive")]),
    ]);
    std::fs::create_dir(agent.path("site")).unwrap();
    for typed in ["site", "site/", "."] {
        agent
            .run(&format!("start {typed}"))
            .says(1, &[&format!("`fleetctl apply {typed}`")]);
    }
    agent.file("site.service", SERVICE).run("submit site").is(
        0,
        "Unit site.service inactive\n",
        "",
    );
}
