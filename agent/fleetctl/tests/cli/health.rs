use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

/// As an agent of release 2.0.0 answers.
fn well() -> Value {
    json!({
        "healthy": true, "store": "etcd", "engine": {"id": A}, "machines": 1,
        "units": 0, "launched": 0, "active": 0, "rollouts": [], "problems": [],
    })
}

#[test]
fn a_note_is_shown_and_fails_nothing() {
    let older = Agent::new([("/health", Json(well()))]).run("health");
    assert!(!older.says(0, &[]).out.contains("Note"));

    let mut noted = well();
    noted["notes"] = json!(["etcd 3.5.1 can crash"]);
    let ran = Agent::new([("/health", Json(noted))]).run("health");
    let shown = &ran.says(0, &[]).out;
    assert!(shown.contains("all is well") && shown.contains("Note: etcd 3.5.1 can crash"));
}

#[test]
fn a_problem_of_a_newer_release_is_shown_and_fails() {
    let mut unwell = well();
    unwell["healthy"] = json!(false);
    unwell["problems"] = json!([{"kind": "newer", "message": "the cause", "advice": "the cure"}]);
    let ran = Agent::new([("/health", Json(unwell))]).run("health");
    assert!(
        ran.says(1, &[])
            .out
            .contains("* the cause\n  What to do: the cure")
    );
}
