//! Writes that depend on the store's limits, on the machines' features, and on damaged records.

use super::rig::*;
use crate::api::change::commit;
use crate::schema::Key;
use crate::shared::lock;
use crate::store::{self, Guard, Limits, Op, Revision, Store};
use fleet_model::api::Verb;
use fleet_model::deploy::{Rollout, Stage};
use fleet_model::limits::{EXTRAS, UNIT_TEXT};
use fleet_model::{Content, KEYS, KeyTable, Machine, Progress, UnitText, feature};
use fleet_planner::change::{Ask, Edit, Text};
use fleet_protocol::command::{self, Context};
use serde_json::{Value, json};

/// As the etcd store has them, with the default prefix.
const ETCD: Limits = Limits {
    ops: 128,
    bytes: (1472 << 10) - 256 * 19,
};

fn join(rig: &Rig, machine: &str, features: &[&str]) {
    let presence = Machine {
        hostname: format!("{machine}.example"),
        features: features.iter().map(|it| it.to_string()).collect(),
        ..Machine::default()
    };
    rig.write([Key::Machine(id(machine)).put(&presence)]);
}

/// Fails a test whose commit etcd would refuse.
fn like_etcd() -> Rig {
    let rig = Rig::new();
    *lock(&rig.store.limits) = ETCD;
    *lock(&rig.store.before_commit) = Some(Box::new(|_, txn| {
        let bytes = txn.ops.iter().map(|op| match op {
            Op::Put(key, value) | Op::PutLeased(key, value, _) => key.len() + value.len(),
            Op::Delete(key) => key.len(),
        });
        assert!(bytes.sum::<usize>() <= ETCD.bytes);
        Ok(())
    }));
    join(&rig, "m1", &feature::ALL);
    rig
}

/// A text of `bytes`, of which `controls` take six bytes each in JSON and most others two.
fn filled(version: u32, bytes: usize, controls: usize) -> String {
    let head = format!("[X-Data]\nV{version}={}", "\u{1}".repeat(controls));
    format!("{head}{}\n", "\"".repeat(bytes - head.len() - 1))
}

/// At the limit of both its text and its drop-ins.
fn largest(version: u32, controls: usize) -> Value {
    let drop_in = filled(version, EXTRAS - "a.conf".len(), 0);
    json!({"text": filled(version, UNIT_TEXT, controls), "extras": {"dropIns": {"a.conf": drop_in}}})
}

fn apply(rig: &Rig, unit: &str, content: Value) -> Answer {
    rig.ask(
        "POST /apply",
        json!({"name": "app", "units": {unit: content}}),
    )
}

/// Does what the leader does when the rollout fails.
fn fail_rollout(rig: &Rig, units: &[&str]) {
    fail_rollout_in_term(rig, units, 0).unwrap();
}

/// There is no leader, so only the term 0 is current.
fn fail_rollout_in_term(rig: &Rig, units: &[&str], term: Revision) -> store::Result<()> {
    let mut rollout: Rollout = serde_json::from_value(rig.get("/rollouts/app")).unwrap();
    (rollout.stage, rollout.unknown) = (Stage::Failed, Default::default());
    rig.write([Key::Rollout("app".into()).put(&rollout)]);
    let units = Vec::from_iter(units.iter().map(|unit| name(unit)));
    let leading = Guard::WrittenAt("leader".into(), term);
    crate::drive::run(&*rig.store, async |link| {
        fleet_protocol::go_back::go_back(&link, "app", &units, &leading).await
    })
}

#[track_caller]
fn assert_has(rig: &Rig, unit: &str, content: Value) {
    let content: Content = serde_json::from_value(content).unwrap();
    assert!(rig.unit(unit).content() == content);
}

#[test]
fn the_largest_unit_that_etcd_takes_can_be_updated_and_can_go_back() {
    let (rig, unit) = (like_etcd(), "a.service");
    let plain = serde_json::to_vec(&largest(1, 0)).unwrap().len();
    let most = (ETCD.bytes - 2048 - plain) / 4;
    apply(&rig, unit, largest(1, most + 1)).fails(400, "six bytes");
    apply(&rig, unit, largest(1, most)).ok();
    rig.run(unit, "m1", Progress::Settled);
    let first = rig.unit(unit);

    // The second update takes over the rollout of the first, and a start keeps the unit in it.
    for version in [2, 3] {
        apply(&rig, unit, largest(version, most)).ok();
        assert_has(&rig, unit, largest(version, most));
    }
    let again = apply(&rig, unit, largest(3, most)).ok();
    assert_eq!(again["changes"], json!([]));
    rig.change("start", unit, &[]);
    assert_eq!(rig.keys("previous/"), ["previous/a.service"]);

    fail_rollout(&rig, &[unit]);
    assert_has(&rig, unit, largest(1, most));
    let back = rig.unit(unit);
    assert_eq!((back.start, back.stop), (first.start, first.stop));
    assert_eq!(rig.keys("previous/"), [""; 0]);

    let rollback = json!({"unit": unit, "version": 2});
    rig.ask("POST /rollback", rollback).ok();
    assert_has(&rig, unit, largest(2, most));
    rig.change("destroy", unit, &[]);
    assert_eq!([rig.keys("previous/"), rig.keys("history/")], [[""; 0]; 2]);
}

#[test]
fn a_deposed_leader_takes_no_unit_back_however_large_it_is() {
    for size in [1_000, 200_000] {
        let rig = like_etcd();
        let version = |number| {
            let text = filled(number, size, size - size / 20) + "\n[X-Fleet]\nInstances=2\n";
            json!({"text": text})
        };
        let units = ["a@.service", "a@1.service", "a@2.service"];
        apply(&rig, units[0], version(1)).ok();
        rig.run(units[1], "m1", Progress::Settled);
        apply(&rig, units[0], version(2)).ok();
        assert!(fail_rollout_in_term(&rig, &units, 1).is_err());
        for unit in units {
            assert_has(&rig, unit, version(2));
        }
    }
}

#[test]
fn a_large_template_goes_back_with_its_instances() {
    let rig = like_etcd();
    let version = |number| {
        let text = filled(number, 200_000, 190_000) + "\n[X-Fleet]\nInstances=2\n";
        json!({"text": text})
    };
    let units = ["a@.service", "a@1.service", "a@2.service"];
    apply(&rig, units[0], version(1)).ok();
    rig.run(units[1], "m1", Progress::Settled);
    apply(&rig, units[0], version(2)).ok();
    fail_rollout(&rig, &units);
    for unit in units {
        assert_has(&rig, unit, version(1));
    }
}

#[test]
fn only_what_an_older_agent_could_not_store_needs_all_machines_upgraded() {
    let (rig, unit) = (like_etcd(), "a.service");
    join(&rig, "m2", &[]);
    let with_controls = |version, count| json!({"text": filled(version, UNIT_TEXT, count)});
    apply(&rig, unit, with_controls(1, 40_000)).ok();
    rig.run(unit, "m1", Progress::Settled);
    apply(&rig, unit, with_controls(2, 40_000)).ok();
    assert_eq!(rig.keys("previous/"), [""; 0]);

    let before = rig.revision();
    apply(&rig, unit, with_controls(3, 200_000)).fails(409, "machine m2 (m2.example) lacks");
    assert_eq!(rig.revision(), before);

    // A replacement does not roll out, so it has nothing to go back to.
    let line = format!("X-Data V={}", "\u{1}".repeat(240_000));
    rig.put(unit, "launched", &[&line]).is(201);
    assert_eq!(rig.keys("previous/"), [""; 0]);
}

#[test]
fn a_key_that_needs_a_feature_is_refused_while_a_machine_lacks_it() {
    let rig = Rig::new();
    let mut rows = KEYS.0.to_vec();
    let row = rows.iter_mut().find(|key| key.name == "ReadySec");
    row.unwrap().needs = Some("patience");
    let keys = KeyTable(&rows);
    let store: &dyn Store = &*rig.store;
    let submit = |text: &str| {
        let (name, file) = (name("a.service"), UnitText::stored(text).file());
        let edits = [Edit {
            ask: Ask::Verb(Verb::Submit),
            text: Some(Text::checked(&name, &file).unwrap()),
            name,
        }];
        commit(store, command::change_ranges(&edits), |context, view| {
            command::change(Context { keys, ..context }, view, &edits).map(|(txn, _)| (txn, ()))
        })
    };
    let needy = "[X-Fleet]\nReadySec=9\n";
    let apply = || {
        let body = json!({"name": "app", "units": {"b.service": {"text": needy}}});
        let request = fleet_planner::deploy::Request::apply(serde_json::from_value(body).unwrap())?;
        commit(store, command::deploy_ranges(&request), |context, view| {
            command::deploy(Context { keys, ..context }, view, &request).map(|(txn, _)| (txn, ()))
        })
    };
    let import = || {
        let unit = json!({"name": "c.service", "desiredState": "loaded", "text": needy});
        let units = [serde_json::from_value(unit).unwrap()];
        commit(store, command::import_ranges(&units), |context, view| {
            command::import(Context { keys, ..context }, view, &units).map(|(txn, _)| (txn, ()))
        })
    };
    join(&rig, "m1", &["patience"]);
    join(&rig, "m2", &feature::ALL);
    join(&rig, "m3", &[]);

    for refused in [submit(needy), apply(), import()] {
        let refusal = refused.unwrap_err();
        assert_eq!(refusal.status, 409);
        let words = ".service: ReadySec= needs the feature \"patience\", which machine m2 \
                     (m2.example) lacks; upgrade fleet-node there and on 1 more";
        assert_eq!(&refusal.message[1..], words);
    }
    assert_eq!(rig.keys("units/"), [""; 0]);
    submit("[X-Fleet]\nUpdateBatch=9\n").unwrap();

    join(&rig, "m2", &["patience"]);
    join(&rig, "m3", &["patience"]);
    assert!([submit(needy), apply(), import()].iter().all(Result::is_ok));
}

#[test]
fn an_unreadable_record_stops_only_the_requests_that_name_it() {
    let rig = Rig::new();
    let web = |version| json!({"text": format!("[A]\nV={version}\n[X-Fleet]\nInstances=1\n")});
    for version in 1..=3 {
        apply(&rig, "web@.service", web(version)).ok();
    }
    let damaged = ["units/bad@.service", "history/web@.service/2"];
    rig.write(damaged.map(|key| Op::Put(key.into(), b"{".into())));

    let scale = |template| rig.ask("POST /scale", json!({"template": template, "count": 2}));
    scale("web@.service").ok();
    scale("bad@.service").fails(503, "units/bad@.service");
    let prune = json!({"name": "app", "units": {"web@.service": web(3)}, "prune": true});
    rig.ask("POST /apply", prune).ok();
    let history = rig.ask("GET /history/web@.service", "");
    assert!(history.head.contains(damaged[1]), "{}", history.head);
    let rollback = |to: Option<u32>| {
        rig.ask(
            "POST /rollback",
            json!({"unit": "web@.service", "version": to}),
        )
    };
    rollback(None).fails(409, damaged[1]);
    rollback(Some(2)).fails(409, damaged[1]);
    rollback(Some(1)).ok();
    assert!(rig.unit("web@1.service").text.as_str().contains("V=1"));

    // A client that does not look for the warning would take it for a whole backup.
    rig.ask("GET /export", "").fails(503, damaged[0]);
    let export = rig.ask("GET /export?partial=true", "");
    assert!(export.head.contains(damaged[0]), "{}", export.head);
    assert_eq!(export.ok()["units"].as_array().unwrap().len(), 2);
}

#[test]
fn a_rollout_in_a_newer_releases_stage_is_not_overwritten() {
    let rig = Rig::new();
    let record = json!({"since": 1, "stage": "paused"});
    rig.write([Key::Rollout("app".into()).put(&record)]);
    let before = rig.revision();
    apply(&rig, "a.service", json!({"text": "[A]\nb=c\n"})).fails(409, "\"paused\"");
    assert_eq!(rig.revision(), before);
}
