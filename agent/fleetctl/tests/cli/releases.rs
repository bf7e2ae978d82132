//! `releases`, and `--timeout` and `-o json` of the commands that block.

use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

fn document(ran: &Ran) -> Value {
    serde_json::from_str(&ran.out).unwrap_or_else(|error| panic!("{error}: {ran:?}"))
}

fn receipts() -> Value {
    json!([{"name": "a.service", "serial": 7, "state": "launched", "created": true, "global": false}])
}

#[test]
fn a_message_stays_text() {
    let release = json!({
        "number": 1, "storedAt": 0, "verdict": "newer", "serial": 7,
        "message": "a\u{1b}[2J\u{9b}\tb\nthe body",
    });
    let listing = json!({"name": "app", "current": 1, "changedSince": [], "releases": [release]});
    let agent = Agent::new([("/releases/app", Json(listing))]);
    let table = agent.run("releases app").out;
    assert!(
        table.ends_with("a\\u{1b}[2J\\u{9b}\\tb\n") && table.contains("newer"),
        "{table}"
    );
    assert!(!(agent.run("releases app -o json").out).contains(['\u{1b}', '\u{9b}']));
}

#[test]
fn a_timeout_ends_a_wait_whose_agent_is_silent() {
    let deployed = json!({
        "changes": [], "receipts": [], "rollout": "app", "asked": 7,
        "release": {"number": 4, "isNew": true, "isOpen": true},
    });
    let agent = Agent::new([
        ("/apply", Json(deployed)),
        ("/rollouts/app", Silence),
        ("/goals", Silence),
    ]);
    agent.file("a.service", SERVICE);
    let ran = agent.run("apply . --name app --timeout 0.2 -o json");
    ran.says(1, &["Timed out after 200ms", "wait --release app"]);
    let printed = document(&ran);
    assert_eq!(
        (&printed["verdict"], &printed["release"]),
        (&json!("timed-out"), &json!(4))
    );
    agent
        .run("wait --release app --timeout 0.2")
        .says(1, &["Timed out"]);

    let stored = document(&agent.run("apply . --name app --no-block -o json"));
    let keys = Vec::from_iter(stored.as_object().unwrap().keys());
    assert_eq!(keys, ["asked", "changes", "receipts", "rollout", "spared"]);
}

#[test]
fn every_end_has_one_document() {
    let blocked = json!({"name": "a.service", "verdict": "blocked", "why": why(json!({"kind": "start-cancelled"}))});
    let agent = Agent::new([
        found(&[unit("a.service", "inactive")]),
        ("/batch", Json(json!({"receipts": receipts()}))),
        ("/wait", Stream(vec![blocked.clone()])),
        machines(),
        ("/drain", Error(403, "no")),
    ]);
    let ran = agent.run("start a -o json");
    let printed = document(ran.says(1, &["Unit a.service inactive", "the cause"]));
    assert_eq!(
        (&printed["verdict"], &printed["units"]),
        (&json!("failed"), &json!([blocked]))
    );
    let stored = agent.run("start a -o json --no-block");
    assert_eq!(document(stored.says(0, &[]))["verdict"], "stored");
    let refused = agent.run("drain one -o json");
    assert_eq!(document(refused.says(1, &["403"]))["verdict"], "error");
}

#[test]
fn options_that_contradict_each_other_are_refused() {
    let agent = Agent::new([]);
    for words in [
        "apply d --check --no-block",
        "apply d --dry-run --timeout 1",
        "start a --no-block --timeout 1",
        "drain a --timeout soon",
        "rollback",
        "rollback a --release b",
        "rollback a --message b",
        "wait",
        "wait a --number 1",
    ] {
        agent.run(words).says(2, &[]);
    }
    assert!(agent.routes().is_empty());
}

#[test]
fn an_older_agent_is_named_as_the_cause() {
    let old = Error(404, "no resource at /fleet/v1/goals");
    let deployed = json!({"changes": [{"name": "a.service", "action": "create"}], "receipts": []});
    let agent = Agent::new([("/goals", old), ("/apply", Json(deployed))]);
    agent.run("wait --release app").says(1, &["too old"]);
    agent.file("a.service", SERVICE);
    (agent.run("apply . --name app -m hello")).says(0, &["no release was recorded"]);
}
