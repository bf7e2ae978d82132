//! Records as a newer release may write them come back whole from a rewrite.

use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, Hold, Overrides, Plan, Rollout, State, Status, Unit};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn rewritten<T: Serialize + DeserializeOwned>(record: &Value) -> Value {
    let read: T = serde_json::from_str(&record.to_string()).unwrap();
    serde_json::to_value(read).unwrap()
}

fn unit() -> Value {
    json!({
        "text": "[Service]\nExecStart=/bin/true\n", "desired": "launched",
        "serial": 9, "start": 7, "stop": 8, "ports": [80],
        "extras": {"volumes": {"db": 3}},
        "book": {"release": 4, "rolling": {
            "rollout": "site", "since": 6, "serial": 9, "paced": true, "canary": true,
            "previous": {"content": {"text": "", "extras": {"volumes": {}}},
                "start": 3, "stop": 2, "release": 3}}}
    })
}

#[test]
fn unknown_fields_and_values_survive_a_rewrite() {
    let reason = json!({"kind": "check-failed", "status": 500});
    let assignment = json!({"unit": unit(), "movable": true, "fenced": false, "port": 8080,
        "withdrawn": {"kind": "ineligible", "rule": {"kind": "port-taken", "port": 80}}});
    let plan = json!({"serial": 9, "pending": reason, "after": ["db.service"], "travel": {
        "linger": 30, "stays": {"kind": "finishing", "until": 5},
        "moving": {"motive": "reboot", "from": "a1", "failed": reason, "step": 2}}});
    let rollout = json!({"since": 6, "asked": 6, "stage": "paused", "total": 2, "done": 1,
        "current": [], "canary": 1,
        "failure": {"unit": "a.service", "machine": null, "reason": reason, "atMs": 1, "log": "x"}});
    let hold =
        json!({"cause": "restored", "stage": "checking", "units": [], "receipt": 4, "by": 1});
    let overrides = json!({"metadata": {}, "rebooting": true});

    assert_eq!(rewritten::<Unit>(&unit()), unit());
    assert_eq!(rewritten::<Assignment>(&assignment), assignment);
    assert_eq!(rewritten::<Plan>(&plan), plan);
    assert_eq!(rewritten::<Rollout>(&rollout), rollout);
    assert_eq!(rewritten::<Hold>(&hold), hold);
    assert_eq!(rewritten::<Overrides>(&overrides), overrides);
}

#[test]
fn a_stop_keeps_them_and_a_machine_gets_them() {
    let read: Unit = serde_json::from_value(unit()).unwrap();
    let stopped = read.set(&read.text, State::Loaded, 10).for_machine();
    let stored = serde_json::to_value(stopped).unwrap();
    assert_eq!(stored["ports"], unit()["ports"]);
    assert_eq!(stored["extras"], unit()["extras"]);
}

#[test]
fn an_unknown_readiness_is_no_verdict() {
    let status = json!({"serial": 9, "hash": null, "current": "launched", "load": "loaded",
        "active": "failed", "sub": "failed", "progress": {"checking": 2}, "readiness": "warming"});
    let status: Status = serde_json::from_value(status).unwrap();
    let unit = serde_json::from_value(unit()).unwrap();
    assert_eq!(status.readiness(&unit), Readiness::Unknown);
}
