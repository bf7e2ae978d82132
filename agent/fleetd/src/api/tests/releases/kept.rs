//! Which requests make a release, and what the store keeps of it.

use super::*;
use crate::shared::lock;
use crate::store::{self, Limits, Op};

#[test]
fn only_an_apply_that_changes_something_is_a_release() {
    let rig = new_rig();
    rig.ask("GET /releases/app", "")
        .fails(404, "makes the first");
    let files = json!({"web@.service": service(1, "Instances=2")});
    let body = json!({"name": "app", "units": files, "message": "first\nof all"});
    let mut dry = body.clone();
    dry["dryRun"] = true.into();
    assert_eq!(rig.ask("POST /apply", dry).ok()["release"], Value::Null);
    assert_eq!(rig.ask("POST /apply", body).ok()["release"]["isNew"], true);
    finish(&rig);

    let before = rig.revision();
    assert_eq!(apply(&rig, files.clone())["release"]["isNew"], false);
    assert_eq!(rig.revision(), before);
    let scale = json!({"template": "web@.service", "count": 3});
    rig.ask("POST /scale", scale).ok();
    let listing = rig.get("/releases/app");
    assert_eq!(listing["changedSince"], json!(["web@.service"]));
    assert_eq!(listing["releases"][0]["message"], "first\nof all");
    assert_eq!(verdicts(&rig), "1:done");

    assert_eq!(apply(&rig, files.clone())["release"]["number"], 2);
    let long = json!({"name": "app", "units": files, "message": "x".repeat(4097)});
    rig.ask("POST /apply", long).fails(400, "shorten it");
    for other in ["ap", "app%2Fweb@.service%2F1"] {
        (rig.ask(&format!("GET /releases/{other}"), "")).fails(404, "such as \"app\"");
    }
}

#[test]
fn ten_are_kept_with_each_content_once() {
    let rig = new_rig();
    let files =
        |version| json!({"db.service": service(0, ""), "web.service": service(version, "")});
    let mut first = files(1);
    first["old.service"] = service(1, "");
    apply(&rig, first);
    (2..=12).for_each(|version| drop(prune(&rig, files(version))));

    let kept = |unit: &str| rig.keys(&format!("releases/app/{unit}.service/")).len();
    assert_eq!(["db", "web", "old"].map(kept), [1, 10, 0]);
    go_back(&rig, Some(2)).fails(404, "no release 2");
    go_back(&rig, Some(3)).ok();
    assert!(runs(&rig, "web.service", 3) && runs(&rig, "db.service", 0));

    prune(&rig, json!({}));
    assert_eq!(rig.keys("releases/"), [""; 0]);
}

#[test]
fn a_directory_larger_than_a_record_is_stored_whole_or_not_at_all() {
    let rig = new_rig();
    let limits = Limits {
        ops: 128,
        bytes: 16 << 10,
    };
    *lock(&rig.store.limits) = limits;
    let files = |version: u32| {
        let text = format!("[X-Data]\nV{version}={}\n", "x".repeat(2_000));
        Value::from_iter((0..64).map(|it| (format!("u{it}.service"), json!({"text": text}))))
    };
    apply(&rig, files(1));

    *lock(&rig.store.before_commit) = Some(Box::new(|_, txn| {
        let commits = |op: &Op| matches!(op, Op::Put(key, _) if key.starts_with("commits/"));
        match txn.ops.iter().any(commits) {
            true => Err(store::Error::Unavailable("etcd is down".into())),
            false => Ok(()),
        }
    }));
    (rig.ask("POST /apply", json!({"name": "app", "units": files(2)}))).is(503);
    assert_eq!(rig.keys("releases/").len(), 65);

    *lock(&rig.store.before_commit) = None;
    prune(&rig, json!({"a.service": service(1, "")}));
    go_back(&rig, Some(1)).ok();
    assert_eq!(rig.keys("units/").len(), 64);
}

#[test]
fn a_full_store_still_takes_a_prune() {
    let rig = new_rig();
    apply(
        &rig,
        json!({"a.service": service(1, ""), "b.service": service(1, "")}),
    );
    *lock(&rig.store.before_commit) = Some(Box::new(|_, txn| {
        match txn.ops.iter().all(|op| matches!(op, Op::Delete(_))) {
            true => Ok(()),
            false => Err(store::Error::Full("etcd is full".into())),
        }
    }));
    let change = json!({"name": "app", "units": {"a.service": service(2, "")}});
    rig.ask("POST /apply", change).fails(507, "full");
    prune(&rig, json!({"a.service": service(1, "")}));
    assert_eq!(units(&rig), "a");
}

#[test]
fn a_record_that_cannot_be_read_is_named_and_never_taken_for_absent() {
    let rig = new_rig();
    let files = |version| json!({"a@.service": service(1, ""), "b.service": service(version, "")});
    apply(&rig, files(1));
    let damaged = "releases/app/a@.service/1";
    rig.write([Op::Put(damaged.into(), b"{".into())]);
    apply(&rig, files(2));
    go_back(&rig, Some(1)).fails(503, damaged);
    go_back(&rig, Some(2)).ok();

    rig.write([Key::Releases("app".into()).put(&json!({"format": 2}))]);
    let body = json!({"name": "app", "units": files(3)});
    rig.ask("POST /apply", &body).fails(503, "the format 2");
    let scale = json!({"template": "a@.service", "count": 1});
    rig.ask("POST /scale", scale).ok();
    rig.write([Key::Releases("app".into()).delete()]);
    assert_eq!(rig.ask("POST /apply", body).ok()["release"]["number"], 3);
}
