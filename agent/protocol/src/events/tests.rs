use super::*;
use crate::store::Change;
use fleet_model::why::EventKind::{self, *};
use serde_json::{Value, json};

const HOUR: u64 = 3_600_000;

fn put(builder: &mut EventBuilder, key: &str, record: Value) {
    let (key, value) = (key.to_owned(), Some(encode(&record)));
    builder.observe(&Change {
        key,
        value,
        revision: 1,
    });
}

fn crash(builder: &mut EventBuilder, unit: &str, restarts: u64, restarting: bool) {
    let reason = json!({"kind": "failed", "detail": "exit-code", "restarting": restarting});
    let status = json!({"serial": 1, "current": "launched", "load": "", "active": "", "sub": "",
        "progress": {"blocked": reason}, "restarts": restarts});
    put(builder, &format!("status/{unit}.service/m1"), status);
}

fn resumed() -> EventBuilder {
    let mut builder = EventBuilder::default();
    builder.resume(&[], false, 0);
    builder
}

fn kinds(events: &[Event]) -> Vec<EventKind> {
    events.iter().map(|event| event.kind).collect()
}

#[test]
fn a_day_of_crashes_is_a_handful_of_events_and_giving_up_is_one_more() {
    let mut builder = resumed();
    for minute in 0..24 * 60 {
        builder.set_time(minute * 60_000);
        crash(&mut builder, "a", minute, true);
    }
    assert_eq!(kinds(&builder.take()), [Crashed; 8]);
    crash(&mut builder, "a", 9999, false);
    assert_eq!(kinds(&builder.take()), [Failed]);
}

#[test]
fn a_new_leader_tells_what_was_missed_and_repeats_nothing() {
    let mut first = resumed();
    put(&mut first, "machines/m1", json!({"hostname": "one"}));
    put(&mut first, "machines/m2", json!({"hostname": "two"}));
    crash(&mut first, "told", 0, false);
    let history = first.take();

    let mut second = EventBuilder::default();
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
    let mut builder = resumed();
    for stage in ["rolling", "rolling", "failed", "going-back", "rolled-back"] {
        put(
            &mut builder,
            "rollouts/site",
            json!({"since": 4, "stage": stage}),
        );
    }
    assert_eq!(
        kinds(&builder.take()),
        [RolloutBegan, RolloutFailed, RolledBack]
    );
}

#[test]
fn a_rolling_restart_tells_of_no_new_version() {
    let mut builder = resumed();
    for stage in ["rolling", "done"] {
        let rollout = json!({"since": 4, "stage": stage, "restart": true});
        put(&mut builder, "rollouts/site", rollout);
    }
    assert_eq!(
        Vec::from_iter(builder.take().into_iter().map(|it| it.cause)),
        [
            "a restart was asked for",
            "every restarted unit became ready"
        ]
    );
}

#[test]
fn a_burst_is_cut_short() {
    let mut builder = resumed();
    (0..300).for_each(|n| crash(&mut builder, &format!("u{n}"), 0, false));
    let events = builder.take();
    assert_eq!(events.len(), 201);
    assert_eq!(events[200].message, "100 more events are left out");
}

/// A status of `job.service` on `m1` that is settled and ready, but for `fields`.
fn says(builder: &mut EventBuilder, fields: Value) {
    let mut status = json!({"serial": 2, "current": "launched", "load": "", "active": "",
        "sub": "", "progress": "settled", "readiness": "ready"});
    let all = status.as_object_mut().unwrap();
    all.extend(fields.as_object().unwrap().clone());
    put(builder, "status/job.service/m1", status);
}

#[test]
fn a_run_that_ends_well_under_restart_always_is_no_crash() {
    let mut builder = EventBuilder::default();
    says(&mut builder, json!({"restarts": 3}));
    builder.resume(&[], false, 0);
    says(&mut builder, json!({"restarts": 4, "readiness": "done"}));
    assert_eq!(kinds(&builder.take()), []);

    let failed = json!({"kind": "failed", "detail": "exit-code", "restarting": true});
    let crashed = json!({"restarts": 5, "readiness": {"unhealthy": failed}});
    says(&mut builder, crashed);
    assert_eq!(kinds(&builder.take()), [Crashed]);
}

#[test]
fn a_cut_is_told_once_whichever_records_show_it() {
    let stopping = || json!({"finish": "cut", "progress": {"working": "stopping"}});
    let parts = |builder: &mut EventBuilder| {
        let parting = json!({"machine": "m1", "serial": 2, "cut": true});
        put(builder, "partings/job.service", parting);
    };
    let [mut updated, mut moved, mut moved_at_once] = [(); 3].map(|()| resumed());
    says(&mut updated, stopping());
    says(&mut updated, json!({"finish": "cut"}));
    says(&mut updated, json!({"finish": "cut", "serial": 3}));
    says(&mut moved, stopping());
    parts(&mut moved);
    parts(&mut moved_at_once);
    for mut builder in [updated, moved, moved_at_once] {
        assert_eq!(kinds(&builder.take()), [JobCut]);
    }
}

#[test]
fn a_new_leader_tells_of_a_cut_that_the_last_one_missed() {
    let told = |history: &[Event], travel: Value| {
        let mut builder = EventBuilder::default();
        put(&mut builder, "plans/job.service", json!({"travel": travel}));
        says(&mut builder, json!({"finish": "cut"}));
        builder.resume(history, false, 0);
        builder.take()
    };
    let updating = || json!({"updates": [{"machine": "m1"}]});
    let history = told(&[], updating());
    assert_eq!(kinds(&history), [JobCut]);
    assert_eq!(told(&history, updating()), []);
    assert_eq!(told(&[], json!({})), []);
}

#[test]
fn a_request_is_told_once_whichever_leader_finds_it() {
    let asked = |at_ms: u64| json!({"by": "user:ann", "what": "stop a.service", "atMs": at_ms, "units": ["a.service"]});
    let found = |at_ms, history: &[Event]| {
        let mut builder = EventBuilder::default();
        put(&mut builder, "asked", asked(at_ms));
        builder.resume(history, false, HOUR);
        builder.take()
    };
    let mut first = resumed();
    put(&mut first, "asked", asked(5));
    put(&mut first, "asked", json!("damaged"));
    let history = first.take();
    assert_eq!(kinds(&history), [Asked]);
    assert_eq!(
        (&*history[0].message, &*history[0].cause),
        ("user:ann asked", "stop a.service")
    );
    assert!(history[0].concerns(&"a.service".parse().unwrap()));

    assert_eq!(found(5, &history), []);
    assert_eq!(kinds(&found(6, &history)), [Asked]);
    let (id, time_ms) = (1000, 7);
    assert_eq!(
        found(
            6,
            &[Event {
                id,
                time_ms,
                ..Event::default()
            }]
        ),
        []
    );
}
