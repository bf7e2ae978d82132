//! What the store says of etcd's members and its alarm.

use crate::server::{Member, connect, free_address, settings};
use crate::*;
use fleetd::store::{EtcdSettings, StoreHealth};

/// The name and the trouble of each member that has one.
fn troubles(health: &StoreHealth) -> Vec<String> {
    let members = health.members.iter();
    let each = members.filter_map(|it| Some(format!("{}: {}", it.name, it.trouble.as_ref()?)));
    each.collect()
}

#[test]
fn members_that_only_etcd_lists_are_asked_too() {
    let [leader, mut dead, frozen] = Member::three();
    let store = leader.store();
    let watcher = Watcher::on(&store, "");
    let health = store.health();
    assert_eq!((health.members.len(), troubles(&health).len()), (3, 0));
    assert_eq!((health.full, health.unknown), (None, Vec::new()));

    dead.kill();
    let [trouble] = troubles(&store.health()).try_into().unwrap();
    assert!(trouble.contains(&dead.url) && trouble.contains("refused"));
    assert!(watcher.notices.try_recv().is_err());

    dead.start_again();
    frozen.freeze();
    let impatient = connect(EtcdSettings {
        timeout: Duration::from_secs(2),
        ..settings(&[&frozen.url, &leader.url])
    });
    let health = impatient.health();
    let [trouble] = troubles(&health).try_into().unwrap();
    assert!(trouble.contains(&frozen.url) && trouble.contains("no answer"));
    assert_eq!(health.members.len(), 3);
}

#[test]
fn an_endpoint_that_is_no_member_is_named() {
    let [ours, theirs] = [(); 2].map(|()| Member::alone(&[]));
    let nobody = format!("http://{}", free_address());
    let [trouble] = troubles(&connect(settings(&[&ours.url, &nobody])).health())
        .try_into()
        .unwrap();
    assert!(trouble.contains(&nobody), "{trouble}");
    let [trouble] = troubles(&connect(settings(&[&ours.url, &theirs.url])).health())
        .try_into()
        .unwrap();
    assert!(trouble.contains("not a member of the same etcd"));

    let health = connect(settings(&[&nobody])).health();
    assert_eq!((troubles(&health).len(), health.unknown.len()), (1, 1));
}

#[test]
fn a_user_without_the_root_role_learns_that_etcd_is_full() {
    let member = Member::alone(&["--quota-backend-bytes=1000000", "--bcrypt-cost=4"]);
    etcd_access::enable_passwords(&member);
    let store = etcd_access::as_user(&member, "sesame", "/fleet");
    let lease = store.grant(FOREVER).unwrap();
    let before = store.read(&[]).unwrap().revision;
    assert_eq!(
        (store.health().full, store.check_writable()),
        (None, Ok(()))
    );

    assert_fails!(
        try_write(&store, [put("a", vec![0; 1_100_000])]),
        Full,
        "full"
    );

    let health = store.health();
    assert_eq!((health.members.len(), troubles(&health).len()), (1, 0));
    assert!(health.full.unwrap().contains("defrag --cluster"));
    assert_fails!(store.check_writable(), Full, "etcd is full", "alarm disarm");
    assert_fails!(store.grant(FOREVER), Full, "etcd is full");
    assert_eq!(store.renew(lease), Ok(()));
    assert_eq!(store.read(&[]).unwrap().revision, before);
}

#[test]
fn a_user_who_may_only_read_learns_that_writes_are_refused() {
    let member = Member::alone(&["--bcrypt-cost=4"]);
    etcd_access::enable_passwords(&member);
    let reader = etcd_access::as_user(&member, "sesame", "/public");
    let refusal = reader.health().refusal.unwrap();
    assert!(refusal.contains("needs a role"), "{refusal}");
    let store = etcd_access::as_user(&member, "sesame", "/fleet");
    assert_eq!(store.health().refusal, None);
}
