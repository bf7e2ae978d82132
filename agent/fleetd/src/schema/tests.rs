//! The sample of format 1, which every release must read whole. Add to it, but change nothing.

use super::*;
use crate::ask::Question;
use crate::store::Op;
use fleet_model::secret::records;
use fleet_model::{Assignment, Hold, Machine, Overrides, Plan, Rollout, Status, Unit};
use fleet_model::{MachineId, cluster};
use fleet_model::{deploy::Past, logs::Logs, moves::Rebalance, why::Event};
use fleet_protocol::batch::decode_part;
use fleet_protocol::{seat, secrets};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::collections::BTreeMap;

fn sample() -> BTreeMap<String, Value> {
    // The second has the keys that release 2.0.0 did not.
    let files = [include_str!("format-1.json"), include_str!("added.json")];
    let records = |file| serde_json::from_str::<BTreeMap<String, Value>>(file).unwrap();
    files.into_iter().flat_map(records).collect()
}

/// Whether `new` says all that `old` does. A later release may add fields.
pub fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

fn whole<T: Serialize + DeserializeOwned>(key: &str, old: &Value) {
    let record: T = decode(key, &encode(old)).unwrap();
    let new = serde_json::to_value(record).unwrap();
    assert!(keeps(&new, old), "{key} was {old}, and is read as {new}");
}

fn staged(key: &str, part: &Value) {
    let ops = decode_part(key, part.as_str().unwrap().as_bytes()).unwrap();
    let [Op::Put(put, unit), Op::Delete(deleted)] = &ops[..] else {
        panic!("{ops:?}");
    };
    assert_eq!([put, deleted], ["units/new.service", "units/side.service"]);
    whole::<Unit>(put, &serde_json::from_slice(unit).unwrap());
}

#[test]
fn every_record_of_format_1_opens_whole() {
    for (key, value) in sample() {
        let parsed = Key::parse(&key);
        let usual = key.replace(seat::RESERVED, seat::OPEN);
        assert!(parsed.iter().all(|parsed| parsed.to_string() == usual));
        let check = match parsed {
            Some(Key::Meta) => whole::<Meta>,
            Some(Key::Leader) => whole::<MachineId>,
            Some(Key::Rebalance) => whole::<Rebalance>,
            Some(Key::Reboot) => whole::<fleet_model::reboot::Reboot>,
            Some(Key::Unit(_)) => whole::<Unit>,
            Some(Key::Past(..)) => whole::<Past>,
            Some(Key::Releases(_)) => whole::<fleet_model::release::Releases>,
            Some(Key::Source(..)) => whole::<fleet_model::release::Source>,
            Some(Key::Rollout(_)) => whole::<Rollout>,
            Some(Key::Plan(_)) => whole::<Plan>,
            Some(Key::Status(..)) => whole::<Status>,
            Some(Key::Parting(_)) => whole::<fleet_model::Parting>,
            Some(Key::Endpoint(..)) => whole::<fleet_model::serving::Endpoint>,
            Some(Key::Runs(_)) => whole::<fleet_model::once::Runs>,
            Some(Key::Machine(_)) => whole::<Machine>,
            Some(Key::Overrides(_)) => whole::<Overrides>,
            Some(Key::Assignment(..)) => whole::<Assignment>,
            Some(Key::Hold(_)) => whole::<Hold>,
            Some(Key::Receipt(_)) => whole::<Receipt>,
            // These hold no JSON.
            Some(Key::Peer { .. } | Key::Commit(_) | Key::Open(_)) => continue,
            None if key == STAGING || key.starts_with(PIECES) => continue,
            None if key.starts_with(ARTIFACTS) => whole::<fleet_model::artifact::ArtifactRecord>,
            None if key.starts_with(ACCESS) => whole::<fleet_model::access::CredentialRecord>,
            None if key == AUTHORITY => whole::<crate::cluster::authority::Sealed>,
            None if key == REVISION_BASE => whole::<u64>,
            None if key == SEATS => whole::<cluster::Seats>,
            None if key.starts_with(ENROLMENTS) => whole::<cluster::Enrolment>,
            None if key.starts_with(REVOKED) => whole::<cluster::Revocation>,
            None if key.starts_with(TOKENS) => whole::<cluster::TokenRecord>,
            None if key == secrets::KEY => whole::<records::ClusterKey>,
            None if key.starts_with(secrets::NAMES) => whole::<records::Current>,
            None if key.starts_with(secrets::VALUES) => whole::<records::Value>,
            None if key.starts_with(secrets::ALL) => whole::<records::Holder>,
            None if key.ends_with("/secrets") => whole::<records::Call>,
            None if key == ASKED => whole::<fleet_model::asked::Asked>,
            None if key.starts_with(STAGED) => staged,
            None if key.starts_with(EVENTS) => whole::<Vec<Event>>,
            None if key.ends_with("/reboot") => whole::<fleet_model::reboot::Stage>,
            None if key.contains("/asks/") => whole::<Question>,
            None if key.contains("/answers/") => whole::<Result<Logs, String>>,
            Some(Key::Previous(_)) => whole::<fleet_model::deploy::Previous>,
            None => panic!("{key} is no longer known"),
        };
        check(&key, &value);
    }
}

#[test]
fn the_sample_has_each_key_that_the_table_lists() {
    let sample = sample();
    let lines = include_str!("../../../protocol/src/schema.rs").lines();
    let rows = lines.filter(|line| line.starts_with("//! | `"));
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    let patterns: Vec<_> = cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    assert!(patterns.contains(&"meta"));
    for pattern in patterns {
        let fits = |key: &String| {
            let mut parts = pattern.rsplit('/').zip(key.rsplit('/'));
            parts.all(|(ours, theirs)| ours == theirs || ours == ours.to_uppercase())
                && key.matches('/').count() >= pattern.matches('/').count()
        };
        assert!(sample.keys().any(fits), "add {pattern} to added.json");
    }
}
