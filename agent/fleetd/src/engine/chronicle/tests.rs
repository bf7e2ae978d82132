use super::*;
use crate::store::{Change, Embedded};
use fleet_model::why::EventKind::{self, *};
use serde_json::{Value, json};

const HOUR: u64 = 3_600_000;

fn put(teller: &mut Teller, key: &str, record: Value) {
    let (key, value) = (key.to_owned(), Some(encode(&record)));
    teller.observe(&Change {
        key,
        value,
        revision: 1,
    });
}

fn crash(teller: &mut Teller, unit: &str, restarts: u64, restarting: bool) {
    let reason = json!({"kind": "failed", "detail": "exit-code", "restarting": restarting});
    let status = json!({"serial": 1, "current": "launched", "load": "", "active": "", "sub": "",
        "progress": {"blocked": reason}, "restarts": restarts});
    put(teller, &format!("status/{unit}.service/m1"), status);
}

fn telling() -> Teller {
    let mut teller = Teller::default();
    teller.resume(&[], false, 0);
    teller
}

fn kinds(events: &[Event]) -> Vec<EventKind> {
    events.iter().map(|event| event.kind).collect()
}

#[test]
fn a_day_of_crashes_is_a_handful_of_events_and_giving_up_is_one_more() {
    let mut teller = telling();
    for minute in 0..24 * 60 {
        teller.set_time(minute * 60_000);
        crash(&mut teller, "a", minute, true);
    }
    assert_eq!(kinds(&teller.take()), [Crashed; 8]);
    crash(&mut teller, "a", 9999, false);
    assert_eq!(kinds(&teller.take()), [Failed]);
}

#[test]
fn a_new_leader_tells_what_was_missed_and_repeats_nothing() {
    let mut first = telling();
    put(&mut first, "machines/m1", json!({"hostname": "one"}));
    put(&mut first, "machines/m2", json!({"hostname": "two"}));
    crash(&mut first, "told", 0, false);
    let history = first.take();

    let mut second = Teller::default();
    put(&mut second, "machines/m1", json!({"hostname": "one"}));
    crash(&mut second, "told", 0, false);
    crash(&mut second, "missed", 0, false);
    second.resume(&history, false, 100 * HOUR);
    let told: Vec<String> = second
        .take()
        .into_iter()
        .map(|event| event.message)
        .collect();
    assert_eq!(
        told,
        ["machine two (m2) left", "missed.service failed on one (m1)"]
    );
}

#[test]
fn a_rollout_is_told_once_for_each_stage() {
    let mut teller = telling();
    for stage in ["rolling", "rolling", "failed", "going-back", "rolled-back"] {
        put(
            &mut teller,
            "rollouts/site",
            json!({"since": 4, "stage": stage}),
        );
    }
    assert_eq!(
        kinds(&teller.take()),
        [RolloutBegan, RolloutFailed, RolledBack]
    );
}

#[test]
fn the_history_is_bounded_and_its_ids_go_on_under_a_new_leader() {
    let dir = tempfile::tempdir().unwrap();
    let store = Embedded::open(&dir.path().join("store")).unwrap();
    let leading = Guard::WrittenAt("leader".into(), 0);
    for round in 0..7 {
        let mut teller = telling();
        (0..300).for_each(|n| crash(&mut teller, &format!("u{round}-{n}"), 0, false));
        Chronicle::open(&store)
            .unwrap()
            .0
            .write(&store, &leading, teller.take());
    }
    let events = history(&store).unwrap();
    let ids: Vec<u64> = events.iter().map(|event| event.id).collect();
    assert_eq!(ids, Vec::from_iter(3 * 201 + 1..=7 * 201));
    assert_eq!(
        events.last().unwrap().message,
        "100 more events are left out"
    );
}
