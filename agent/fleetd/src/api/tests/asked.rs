//! The note of who asked, which the leader makes an event of.

use super::rig::*;
use crate::schema::{ASKED, Key};
use crate::shared::lock;
use crate::store::{self, Op, Range, Store};
use fleet_model::asked::Asked;
use serde_json::json;

fn note(rig: &Rig) -> Asked {
    let listing = rig.store.read(&[Range::Key(ASKED.into())]).unwrap();
    serde_json::from_slice(&listing.entries[0].value).unwrap()
}

#[test]
fn a_change_is_noted_in_its_own_commit_and_no_change_writes_nothing() {
    let rig = Rig::new();
    rig.put("a.service", "launched", SLEEP).is(201);
    let before = rig.revision();
    rig.put("a.service", "launched", SLEEP).is(204);
    assert_eq!(rig.revision(), before);

    rig.change("stop", "a.service", &[]);
    assert_eq!(rig.revision(), before + 1);
    let Asked {
        by, what, units, ..
    } = note(&rig);
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap();
    assert_eq!(by, format!("user:{}", user.unwrap().name));
    assert_eq!((&*what, units), ("stop a.service", vec![name("a.service")]));

    let many = Vec::from_iter((0..50).map(|n| change("submit", &format!("u{n}.service"), SLEEP)));
    rig.ask("POST /batch", json!({"changes": many})).is(200);
    assert!(note(&rig).what.ends_with(" and 46 more"));
    assert_eq!(note(&rig).units.len(), 16);

    rig.join("m1");
    rig.ask("POST /drain", json!({"machines": ["m1"]})).is(200);
    assert_eq!(note(&rig).what, "drain machine m1");
}

#[test]
fn the_note_keeps_no_destroy_from_a_full_store() {
    let rig = Rig::new();
    rig.put("a.service", "", SLEEP).is(201);
    *lock(&rig.store.before_commit) = Some(Box::new(|_, txn| {
        match txn.ops.iter().all(|op| matches!(op, Op::Delete(_))) {
            true => Ok(()),
            false => Err(store::Error::Full("etcd is full".into())),
        }
    }));
    rig.put("b.service", "", SLEEP).is(507);
    rig.ask("DELETE /units/a.service", "").is(204);
}

#[test]
fn a_version_that_an_older_release_stored_is_not_put_down_to_the_last_author() {
    let rig = Rig::new();
    rig.put("a.service", "", SLEEP).is(201);
    let by = || rig.get("/history/a.service")["versions"][0]["storedBy"].take();
    assert!(by().is_string());
    let mut unit = rig.unit("a.service");
    unit.book.earlier += 1;
    rig.write([Key::Unit(name("a.service")).put(&unit)]);
    assert!(by().is_null());
}
