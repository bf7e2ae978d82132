//! Large reads, compaction, the quota and the key prefix.

use crate::relay::Relay;
use crate::server::{Member, connect, settings};
use crate::*;
use fleetd::store::EtcdSettings;
use std::thread;

#[test]
fn many_keys_and_many_ranges_are_read_whole() {
    let member = Member::alone(&[]);
    let store = member.store();
    let keys: Vec<_> = (0..4500).map(|n| format!("k/{n:04}")).collect();
    for batch in keys.chunks(128) {
        write(&store, Vec::from_iter(batch.iter().map(|k| put(k, "v"))));
    }
    let singles = keys.iter().rev().take(300);
    let mut ranges = vec![Range::KeysUnder("k/".into())];
    ranges.extend(singles.clone().cloned().map(Range::Key));
    let entries = store.read(&ranges).unwrap().entries;
    assert!(
        entries
            .iter()
            .map(|e| &e.key)
            .eq(keys.iter().chain(singles))
    );
}

#[test]
fn a_large_read_is_of_one_revision_through_writes_and_compaction() {
    let member = Member::alone(&[]);
    let direct = member.store();
    for n in 0..12 {
        write(&direct, [put(&format!("m/{n:02}"), vec![n; 1 << 20])]);
    }
    for compact in [false, true] {
        let before = write(&direct, [put("a", "old"), put("z", "old")]);
        let relay = Relay::to(&member);
        let store = connect(settings(&[&relay.url]));
        // Too much for the pages that are turned down, so the hold falls in one that is read.
        relay.hold_answers_after(9 << 20);
        let (listing, after) = thread::scope(|scope| {
            let reader = scope.spawn(|| store.read(&[Range::Prefix(String::new())]));
            relay.wait_until_holding();
            let after = write(&direct, [put("a", "new"), put("z", "new")]);
            if compact {
                member.compact(after);
            }
            relay.open();
            (reader.join().unwrap().unwrap(), after)
        });

        let [a, large @ .., z] = &listing.entries[..] else {
            panic!("keys are missing");
        };
        assert!(large.iter().map(|e| e.value[0]).eq(0..12));
        assert_eq!(listing.revision, if compact { after } else { before });
        assert_eq!([a.revision, z.revision], [listing.revision; 2]);
    }
}

#[test]
fn a_watch_that_falls_behind_a_compaction_gets_a_gap() {
    let member = Member::alone(&["--max-request-bytes=8000000"]);
    let (direct, relay) = (member.store(), Relay::to(&member));
    let store = connect(settings(&[&relay.url]));
    let watcher = Watcher::on(&store, "");
    let mut seen = store.read(&[]).unwrap().revision;

    // More than the connection and etcd's queue for one watch can hold. Only the first value is
    // large, so that the queue empties at once: while it is full, etcd 3.4.23 may drop its word of
    // the compaction, and the changes with it.
    relay.hold_answers_after(0);
    let large = std::iter::once(vec![0; 5_500_000]);
    let values = large.chain((0..200).map(|_| Vec::new()));
    let revisions: Vec<_> = values.map(|v| write(&direct, [put("k", v)])).collect();
    let last = *revisions.last().unwrap();
    member.compact(last);
    relay.open();

    while let Notice::Changes(changes) = watcher.next() {
        for change in changes {
            seen += 1;
            assert_eq!(change.revision, seen);
        }
        assert!(seen < last, "the watch never fell behind");
    }
}

#[test]
fn past_the_quota_writes_fail_and_reads_and_deletes_work() {
    let member = Member::alone(&["--quota-backend-bytes=1000000"]);
    let store = member.store();
    write(&store, [put("a", "1"), put("b", "2")]);
    let result = try_write(&store, [put("large", vec![0; 1_100_000])]);
    assert_fails!(result, Full, &member.url, "alarm disarm");
    write(&store, [delete("a")]);
    assert_eq!(show(&everything(&store)), "b=2");
}

#[test]
fn a_transaction_past_the_limits_is_refused() {
    let member = Member::alone(&[]);
    let store = member.store();
    let many = Vec::from_iter((0..=store.limits().ops).map(|n| put(&format!("{n}"), "")));
    assert_fails!(try_write(&store, many), Refused, "too many operations");
    for size in [1_700_000, 3_000_000] {
        assert_fails!(
            try_write(&store, [put("a", vec![0; size])]),
            Refused,
            "large"
        );
    }
}

#[test]
fn clusters_under_similar_prefixes_stay_apart() {
    let member = Member::alone(&[]);
    let [ours, ours_with_slash, theirs] = ["/fleet", "/fleet/", "/fleet2"].map(|prefix| {
        connect(EtcdSettings {
            prefix: prefix.into(),
            ..settings(&[&member.url])
        })
    });
    write(&ours, [put("a", "ours")]);
    write(&theirs, [put("a", "theirs")]);
    assert_eq!(show(&everything(&ours)), "a=ours");
    assert_eq!(show(&everything(&ours_with_slash)), "a=ours");
}
