//! Members that die, freeze, lose their peers or lose their answers.

use crate::relay::Relay;
use crate::server::{Member, connect, free_address, settings};
use crate::*;
use fleetd::store::{Etcd, EtcdSettings};

/// For tests that must sit through a timeout.
fn impatient(endpoints: &[&str]) -> Etcd {
    connect(EtcdSettings {
        timeout: Duration::from_secs(2),
        ..settings(endpoints)
    })
}

#[test]
fn with_etcd_down_errors_name_each_endpoint_and_the_cause() {
    let [a, b] = [(); 2].map(|()| format!("http://{}", free_address()));
    let store = connect(settings(&[&a, &b]));
    assert_fails!(store.read(&[]), Unavailable, "etcd at", &a, &b, "refused");
    assert_fails!(try_write(&store, [put("a", "")]), Unavailable, &a, &b);
    assert_fails!(store.watch("", Box::new(drop)), Unavailable, &a, &b);
    assert_fails!(store.grant(FOREVER), Unavailable, &a, &b);
}

#[test]
fn a_restart_ends_watches_and_a_write_meanwhile_surely_fails() {
    let mut member = Member::alone(&[]);
    let store = member.store();
    let lease = store.grant(FOREVER).unwrap();
    let watcher = Watcher::on(&store, "");
    member.kill();
    assert_eq!(watcher.next(), Notice::Gap);
    assert_fails!(try_write(&store, [put("a", "")]), Unavailable, &member.url);

    member.start_again();
    write(&store, [put("b", "1")]);
    assert_eq!(show(&everything(&store)), "b=1");
    assert_eq!(store.renew(lease), Ok(()));
    assert!(watcher.notices.try_recv().is_err());
}

#[test]
fn work_goes_on_when_the_leader_in_use_is_killed() {
    let [mut leader, b, c] = Member::three();
    let others = [&b, &c].map(|member| Relay::to(member).closed());
    let store = connect(settings(&[&leader.url, &others[0].url, &others[1].url]));
    let lease = store.grant(FOREVER).unwrap();
    write(&store, [put("before", "1")]);
    let watcher = Watcher::on(&store, "");
    others.iter().for_each(Relay::open);

    leader.kill();
    assert_eq!(watcher.next(), Notice::Gap);
    write(&store, [put("after", "2")]);
    assert_eq!(show(&everything(&store)), "after=2 before=1");
    assert_eq!(store.renew(lease), Ok(()));
}

#[test]
fn a_frozen_member_is_left_behind() {
    let [leader, follower, _third] = Member::three();
    let other = Relay::to(&leader).closed();
    let store = impatient(&[&follower.url, &other.url]);
    let lease = store.grant(FOREVER).unwrap();
    let watcher = Watcher::on(&store, "");
    other.open();

    follower.freeze();
    assert_eq!(store.renew(lease), Ok(()));
    assert_eq!(watcher.next(), Notice::Gap);
    // Its port still accepts connections, and that must not cost a newcomer its first write.
    write(&impatient(&[&follower.url, &leader.url]), [put("a", "1")]);
    assert_eq!(show(&everything(&store)), "a=1");
}

#[test]
fn a_member_without_its_peers_ends_watches_and_serves_nothing_stale() {
    let [mut a, mut b, lonely] = Member::three();
    let watcher_store = lonely.store();
    let watcher = Watcher::on(&watcher_store, "");
    a.kill();
    b.kill();
    assert_eq!(watcher.next(), Notice::Gap);
    let store = connect(EtcdSettings {
        timeout: Duration::from_secs(1),
        ..settings(&[&lonely.url])
    });
    assert_fails!(store.read(&[]), Unavailable, &lonely.url, "no leader");
}

#[test]
fn an_idle_watch_notices_a_frozen_member() {
    let member = Member::alone(&[]);
    let store = impatient(&[&member.url]);
    let watcher = Watcher::on(&store, "");
    member.freeze();
    assert_eq!(watcher.next(), Notice::Gap);
}

#[test]
fn a_write_whose_answer_is_lost_is_not_sent_again() {
    let member = Member::alone(&[]);
    let [first, second] = [Relay::to(&member), Relay::to(&member).closed()];
    let store = impatient(&[&first.url, &second.url]);
    let before = store.read(&[]).unwrap().revision;
    second.open();

    first.hold_answers_after(0);
    let result = try_write(&store, [put("a", "1")]);
    assert_fails!(result, UnknownOutcome, &first.url, "no answer");
    assert_eq!(get(&store, "a").unwrap().revision, before + 1);
}
