//! What `Store` promises. Each case runs once on each store.

use crate::server::Member;
use crate::*;
use fleetd::store::{Embedded, Error, Guard, Lease};
use std::thread;

macro_rules! on_both {
    ($($case:ident,)*) => {$(
        mod $case {
            use super::*;

            #[test]
            fn embedded() {
                let dir = tempfile::tempdir().unwrap();
                $case(&Embedded::open(&dir.path().join("store.redb")).unwrap());
            }

            #[test]
            fn etcd() {
                $case(&Member::alone(&[]).store());
            }
        }
    )*};
}

on_both! {
    ranges_come_in_the_order_asked,
    revisions_count_commits_that_change_something,
    every_guard_must_hold,
    a_key_twice_is_refused,
    a_transaction_at_the_limits_fits,
    racing_writers_lose_no_update,
    a_watch_reports_whole_commits_in_order,
    keys_go_with_their_lease,
    a_key_follows_its_last_write,
    a_lease_lasts_only_while_renewed,
}

fn leased(key: &str, value: &str, lease: Lease) -> Op {
    Op::PutLeased(key.into(), value.into(), lease)
}

fn change(key: &str, value: Option<&str>, revision: Revision) -> Change {
    Change {
        key: key.into(),
        value: value.map(Into::into),
        revision,
    }
}

fn ranges_come_in_the_order_asked(store: &dyn Store) {
    assert_eq!(everything(store), []);
    let lease = store.grant(FOREVER).unwrap();
    let keys = ["b/é", "b/3", "b/1", "b", "b0", "a"];
    write(store, keys.map(|key| put(key, "v")));
    let revision = write(store, [leased("b/2", "w", lease), put("empty", "")]);

    let ranges = [
        Range::Prefix("b/".into()),
        Range::Key("absent".into()),
        Range::Key("b".into()),
        Range::KeysUnder("b/".into()),
        Range::Key("empty".into()),
        Range::Key("a".into()),
    ];
    let listing = store.read(&ranges).unwrap();
    assert_eq!(
        show(&listing.entries),
        "b/1=v b/2=w b/3=v b/é=v b=v b/1= b/2= b/3= b/é= empty= a=v"
    );
    assert_eq!(listing.revision, revision);
    assert_eq!(store.read(&[]).unwrap().revision, revision);
}

fn revisions_count_commits_that_change_something(store: &dyn Store) {
    let empty = store.read(&[]).unwrap().revision;
    let first = write(store, [put("a", [0, 255]), put("b", "")]);
    let second = write(store, [put("b", "")]);
    assert!(0 < empty && empty < first && first < second);
    assert_eq!(get(store, "a").unwrap().value, [0, 255]);
    assert_eq!(get(store, "a").unwrap().revision, first);
    assert_eq!(get(store, "b").unwrap().revision, second);

    assert_eq!(write(store, []), second);
    assert_eq!(write(store, [delete("absent")]), second);
    assert!(write(store, [delete("a")]) > second);
    assert_eq!(get(store, "a"), None);
}

fn every_guard_must_hold(store: &dyn Store) {
    let [lease, other] = [(); 2].map(|()| store.grant(FOREVER).unwrap());
    let at = write(store, [put("plain", "1"), leased("held", "2", lease)]);
    let true_ones = vec![
        Guard::WrittenAt("plain".into(), at),
        Guard::WrittenAt("held".into(), at),
        Guard::WrittenAt("absent".into(), 0),
        Guard::Holds("plain".into(), "1".into()),
        Guard::Holds("held".into(), "2".into()),
        Guard::Leased("held".into(), lease),
    ];
    let false_ones = [
        Guard::WrittenAt("plain".into(), 0),
        Guard::WrittenAt("held".into(), at + 1),
        Guard::WrittenAt("absent".into(), at),
        Guard::Holds("plain".into(), "2".into()),
        Guard::Holds("absent".into(), Vec::new()),
        Guard::Leased("held".into(), other),
        Guard::Leased("plain".into(), lease),
        Guard::Leased("absent".into(), lease),
    ];
    let commit = |guards| {
        let ops = vec![put("new", "3"), delete("plain")];
        store.commit(&Txn { guards, ops }).unwrap()
    };
    for guard in false_ones {
        let guards = [true_ones.clone(), vec![guard.clone()]].concat();
        assert_eq!(commit(guards), Outcome::Conflict, "{guard:?}");
    }
    assert_eq!(show(&everything(store)), "held=2 plain=1");
    assert_eq!(commit(true_ones), Outcome::Committed(at + 1));
    assert_eq!(show(&everything(store)), "held=2 new=3");
}

fn a_key_twice_is_refused(store: &dyn Store) {
    let result = try_write(store, [put("a", "1"), delete("a")]);
    assert_fails!(result, Refused, &store.describe());
    assert_eq!(everything(store), []);
}

fn a_transaction_at_the_limits_fits(store: &dyn Store) {
    let limits = store.limits();
    let (count, bytes) = (limits.ops.min(2000), limits.bytes.min(4 << 20));
    let keys = (0..count).map(|n| format!("{n:0300}"));
    let txn = Txn {
        guards: keys.clone().map(|k| Guard::WrittenAt(k, 0)).collect(),
        ops: keys
            .map(|k| put(&k, vec![7; bytes / count - 300]))
            .collect(),
    };
    assert!(matches!(store.commit(&txn), Ok(Outcome::Committed(_))));
    assert_eq!(everything(store).len(), count);
}

fn racing_writers_lose_no_update(store: &dyn Store) {
    write(store, [put("n", [0])]);
    let increment = || {
        let seen = get(store, "n").unwrap();
        let txn = Txn {
            guards: vec![Guard::WrittenAt("n".into(), seen.revision)],
            ops: vec![put("n", [seen.value[0] + 1])],
        };
        store.commit(&txn).unwrap() != Outcome::Conflict
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| while !increment() {}));
        }
    });
    assert_eq!(get(store, "n").unwrap().value, [40]);
}

fn a_watch_reports_whole_commits_in_order(store: &dyn Store) {
    let watcher = Watcher::on(store, "w/");
    let first = write(store, [put("w/a", "1"), put("x", "1"), put("w/b", "")]);
    let expected = [
        change("w/a", Some("1"), first),
        change("w/b", Some(""), first),
    ];
    assert_eq!(watcher.next(), Notice::Changes(expected.into()));

    write(store, [put("w", "outside"), delete("w/absent")]);
    let second = write(store, [delete("w/a")]);
    let third = write(store, [put("w/b", "2")]);
    let expected = [change("w/a", None, second), change("w/b", Some("2"), third)];
    assert_eq!(watcher.through(third), expected);

    drop(watcher.watch);
    let after = watcher.notices.recv_timeout(FOREVER);
    assert_eq!(after, Err(mpsc::RecvTimeoutError::Disconnected));
}

fn keys_go_with_their_lease(store: &dyn Store) {
    let [lease, other] = [(); 2].map(|()| store.grant(FOREVER).unwrap());
    let watcher = Watcher::on(store, "");
    let at = write(store, [leased("a", "1", lease), leased("b", "2", other)]);
    assert_eq!(get(store, "a").unwrap().lease, Some(lease));
    watcher.through(at);
    for lease in [lease, other, lease, lease] {
        assert_eq!(store.renew(lease), Ok(()));
    }

    store.revoke(lease).unwrap();
    assert_eq!(watcher.through(at + 1), [change("a", None, at + 1)]);
    assert_eq!(store.revoke(lease), Ok(()));
    assert_eq!(store.renew(lease), Err(Error::LeaseEnded));
    assert_eq!(store.renew(other), Ok(()));
    let late = try_write(store, [put("c", "3"), leased("a", "1", lease)]);
    assert_eq!(late, Err(Error::LeaseEnded));
    assert_eq!(show(&everything(store)), "b=2");
}

fn a_key_follows_its_last_write(store: &dyn Store) {
    let [old, new] = [(); 2].map(|()| store.grant(FOREVER).unwrap());
    write(store, [put("a", "1"), leased("b", "1", old)]);
    write(store, [leased("c", "1", old)]);
    write(store, [leased("a", "2", old), put("b", "2")]);
    write(store, [leased("c", "2", new)]);
    assert_eq!(show(&everything(store)), "a=2 b=2 c=2");
    store.revoke(old).unwrap();
    assert_eq!(show(&everything(store)), "b=2 c=2");
    assert_eq!(get(store, "b").unwrap().lease, None);
}

fn a_lease_lasts_only_while_renewed(store: &dyn Store) {
    let [kept, dropped] = [(); 2].map(|()| store.grant(Duration::from_secs(4)).unwrap());
    let watcher = Watcher::on(store, "dropped");
    let both = [leased("kept", "", kept), leased("dropped", "", dropped)];
    let at = write(store, both);
    until("the lease that nobody renews ends", || {
        store.renew(kept).unwrap();
        get(store, "dropped").is_none()
    });
    assert_eq!(show(&everything(store)), "kept=");
    assert_eq!(watcher.through(at + 1)[1], change("dropped", None, at + 1));
    assert_eq!(store.renew(dropped), Err(Error::LeaseEnded));
}
