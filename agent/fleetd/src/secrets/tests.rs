//! The records of secrets, with real keys and no store.

use super::cipher::{self, Identity};
use super::own_key::OwnKey;
use super::ring::{self, Ring};
use super::transfer;
use crate::schema::encode;
use crate::store::{Entry, Listing, Op, Txn};
use fleet_model::MachineId;
use fleet_model::backup::{Backup, Outcome};
use fleet_model::secret::records::{Exported, FORMAT, Holder, Value};
use fleet_protocol::secrets::{ask_key, holder_key, recovery_key};
use fleet_protocol::view::View;
use std::collections::BTreeMap;

/// Every later release must open it; never edit it.
const FORMAT_3: &str = include_str!("export-3.json");
/// Its recovery key.
const RECOVERY: &str = "AGE-SECRET-KEY-1TVSR2WCD8NJMWPZ6SK9RPLRRYEX4SX3J4Y2KNKLECNVD07D4L7TSZ42MCM";

#[derive(Default)]
struct Records(BTreeMap<String, Vec<u8>>);

impl Records {
    fn view(&self) -> View {
        let entry = |(key, value): (&String, &Vec<u8>)| Entry {
            key: key.clone(),
            value: value.clone(),
            revision: 1,
            lease: None,
        };
        let entries = self.0.iter().map(entry).collect();
        View::from(Listing {
            revision: 1,
            entries,
        })
    }

    fn ring(&self) -> Ring {
        Ring::of(&self.view()).unwrap()
    }

    /// Returns how many records it wrote.
    fn commit(&mut self, txn: Txn) -> usize {
        for op in txn.ops.iter().cloned() {
            match op {
                Op::Put(key, value) | Op::PutLeased(key, value, _) => self.0.insert(key, value),
                Op::Delete(key) => self.0.remove(&key),
            };
        }
        txn.ops.len()
    }

    fn change(&mut self, change: impl FnOnce(&mut Ring)) -> usize {
        let mut ring = self.ring();
        change(&mut ring);
        self.commit(ring.write_over(&self.view()).unwrap())
    }

    /// The values that this private key gives.
    fn opened_by(&self, identity: &Identity) -> Vec<String> {
        let ring = self.ring();
        let keys = ring.open(identity);
        let plain = ring
            .values
            .values()
            .filter_map(|it| ring::decrypt(&keys, it));
        plain.map(|it| String::from_utf8(it).unwrap()).collect()
    }
}

fn id(name: &str) -> MachineId {
    name.parse().unwrap()
}

/// A store with the value `own`, and the keys of the machines `m0` and so on that hold it.
fn cluster<const N: usize>() -> (Records, [Identity; N]) {
    let (mut records, own) = (
        Records::default(),
        std::array::from_fn(|_| Identity::generate()),
    );
    records.change(|ring| {
        let key = ring.replace_key(|_| true);
        for (number, own) in own.iter().enumerate() {
            ring.give(
                &holder_key(&id(&format!("m{number}"))),
                &Identity::recipient(own),
                &key,
            );
        }
        let value = Value {
            format: FORMAT,
            key: key.recipient(),
            encrypted: cipher::encrypt(&key.recipient(), b"own").unwrap(),
            unknown: Default::default(),
        };
        ring.values.insert("secrets/values/own/1".into(), value);
    });
    (records, own)
}

fn export() -> Exported {
    serde_json::from_str::<Backup>(FORMAT_3)
        .unwrap()
        .secrets
        .unwrap()
}

fn recovery() -> Identity {
    Identity::all_in(RECOVERY.as_bytes()).remove(0)
}

#[test]
fn a_new_machine_costs_three_writes_however_many_there_are() {
    let ((mut records, own), new) = (cluster::<8>(), Identity::generate());
    (records.0).insert(ask_key(&id("new")), encode(&Holder::new(new.recipient())));
    assert_eq!(records.opened_by(&new), [""; 0]);
    let (_, key) = records.ring().open(&own[0]).pop_first().unwrap();
    assert_eq!(records.change(|ring| drop(ring.answer(&key))), 3);
    assert_eq!(records.opened_by(&new), ["own"]);
    assert_eq!(records.change(|ring| drop(ring.answer(&key))), 0);
}

#[test]
fn a_new_key_reaches_absent_holders_and_the_old_one_opens_nothing() {
    let ((mut records, [here, absent, foreign]), recovery) = (cluster(), recovery());
    let old = records.ring().open(&here);
    records.change(|ring| {
        let at = recovery_key(&recovery.recipient());
        ring.give(&at, &recovery.recipient(), old.values().next().unwrap());
        ring.replace_key(|it| *it != id("m2"));
        ring.bring_over(&old);
    });
    for holder in [&here, &absent, &recovery] {
        assert_eq!(records.opened_by(holder), ["own"]);
    }
    assert!(records.ring().open(&foreign).is_empty());
    assert!(
        records
            .ring()
            .values
            .values()
            .all(|it| ring::decrypt(&old, it).is_none())
    );
}

#[test]
fn an_old_key_is_kept_for_a_record_that_cannot_be_read() {
    let (mut records, [own]) = cluster();
    let sound = records.0.insert("secrets/values/own/1".into(), b"{".into());
    let old = records.ring().open(&own);
    records.change(|ring| {
        ring.replace_key(|_| true);
        ring.bring_over(&old);
    });
    records
        .0
        .insert("secrets/values/own/1".into(), sound.unwrap());
    assert_eq!(records.opened_by(&own), ["own"]);
}

#[test]
fn an_export_of_format_3_opens_whole() {
    let mut records = Records::default();
    records.commit(transfer::merge(&records.view(), &export()).unwrap().0);
    assert_eq!(records.opened_by(&recovery()), ["one"]);
    assert_eq!(
        transfer::export(&records.view(), &mut Vec::new()),
        Some(export())
    );
    let (again, outcomes) = transfer::merge(&records.view(), &export()).unwrap();
    assert!(again.ops.is_empty() && outcomes.values().eq([&Outcome::Same]));
}

#[test]
fn an_import_gives_its_holders_no_key_of_the_cluster() {
    let (mut records, [own]) = cluster();
    records.commit(transfer::merge(&records.view(), &export()).unwrap().0);
    let mut keys = records.ring().open(&own);
    keys.extend(records.ring().open(&recovery()));
    records.change(|ring| {
        ring.replace_key(|_| true);
        ring.bring_over(&keys);
    });
    assert_eq!(records.opened_by(&own), ["own", "one"]);
    assert_eq!(records.ring().holders.len(), 1);
}

#[test]
fn a_recipient_that_age_would_panic_at_is_none() {
    let zero = bech32::encode::<bech32::Bech32>(bech32::Hrp::parse("age").unwrap(), &[0; 32]);
    assert_eq!(cipher::encrypt(&zero.unwrap(), b"x"), None);
    assert_eq!(cipher::recipient(RECOVERY), None);
}

#[test]
fn the_file_of_a_machines_key_opens_unless_it_is_newer() {
    let decode = |file: &str| OwnKey::decode(file.as_bytes(), "key.json".into());
    let key = decode(r#"{"format":1,"recipient":"age1x","credential":"eA=="}"#);
    assert_eq!(key.unwrap().recipient, "age1x");
    assert!(decode(r#"{"format":2}"#).is_err_and(|it| it.contains("newer format 2")));
}

#[test]
fn a_machine_that_is_forgotten_keeps_only_a_key_that_nobody_else_has() {
    let (mut records, own) = cluster::<2>();
    for machine in ["m0", "m1"] {
        records.change(|ring| ring.take_keys(&holder_key(&id(machine))));
    }
    assert_eq!(records.opened_by(&own[0]), [""; 0]);
    assert_eq!(records.opened_by(&own[1]), ["own"]);
}

#[test]
fn a_machine_that_has_lost_its_own_key_is_no_holder() {
    let (mut records, _) = cluster::<2>();
    let ask = Holder::new(Identity::generate().recipient());
    records.0.insert(ask_key(&id("m0")), encode(&ask));
    let ring = records.ring();
    let holders = Vec::from_iter(ring.machines_with(ring.current().unwrap()));
    assert_eq!(holders, [id("m1")]);
}
