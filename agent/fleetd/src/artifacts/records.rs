//! Reads and changes the store's records of artifacts.

use crate::inbox::wall_clock;
use crate::schema::{ARTIFACTS, Key, MACHINES, artifact_key, decode, encode, format_of};
use crate::shared::Shared;
use crate::store::{Entry, Error, Guard, Op, Outcome, Range, Result, Store, Txn};
use fleet_model::artifact::{ArtifactRecord, Sha256};
use fleet_model::{Machine, feature};
use fleet_planner::artifacts::Holdings;

/// `None` for a record that this release cannot read.
pub fn readable(entry: &Entry) -> Option<ArtifactRecord> {
    record(entry).ok()
}

fn record(Entry { key, value, .. }: &Entry) -> Result<ArtifactRecord> {
    match format_of(value) {
        Some(format) if format > ArtifactRecord::FORMAT => Err(Error::Refused(format!(
            "the store's record {key} has the newer format {format}; upgrade fleet-node"
        ))),
        _ => decode(key, value),
    }
}

pub fn sha256_of(key: &str) -> Option<Sha256> {
    key.strip_prefix(ARTIFACTS)?.parse().ok()
}

/// The machines that are present, and the records of these artifacts.
pub fn of(shared: &Shared, artifacts: impl IntoIterator<Item = Sha256>) -> Result<Holdings> {
    let keys = artifacts.into_iter().map(|it| Range::Key(artifact_key(it)));
    let ranges = Vec::from_iter(keys.chain([Range::Prefix(MACHINES.into())]));
    Ok(holdings(shared, &shared.store.read(&ranges)?.entries))
}

pub fn holdings(shared: &Shared, entries: &[Entry]) -> Holdings {
    let mut holdings = Holdings {
        own: shared.id.clone(),
        records: Default::default(),
        aside: Default::default(),
        machines: Default::default(),
        is_alone: shared.config().etcd.is_none(),
    };
    for entry in entries {
        if let Some(sha256) = sha256_of(&entry.key) {
            match readable(entry) {
                Some(record) => drop(holdings.records.insert(sha256, record)),
                None => drop(holdings.aside.insert(sha256)),
            }
        } else if let Some(Key::Machine(id)) = Key::parse(&entry.key) {
            // An older release is given no unit that has an artifact.
            let machine = decode::<Machine>(&entry.key, &entry.value).ok();
            let machine = machine.filter(|it| it.features.contains(feature::ASSETS));
            holdings.machines.extend(machine.map(|it| (id, it)));
        }
    }
    holdings
}

/// Stores what `change` makes of the record, unless that is `None`.
pub fn update(
    store: &dyn Store,
    sha256: Sha256,
    change: &dyn Fn(Option<ArtifactRecord>) -> Option<ArtifactRecord>,
) -> Result<()> {
    let key = artifact_key(sha256);
    loop {
        let entry = store.read(&[Range::Key(key.clone())])?.entries.pop();
        let old = entry.as_ref().map(record).transpose()?;
        let Some(new) = change(old.clone()).filter(|new| Some(new) != old.as_ref()) else {
            return Ok(());
        };
        let txn = Txn {
            guards: vec![Guard::WrittenAt(
                key.clone(),
                entry.map_or(0, |it| it.revision),
            )],
            ops: vec![Op::Put(key.clone(), encode(&new))],
        };
        if store.commit(&txn)? != Outcome::Conflict {
            return Ok(());
        }
    }
}

/// Keeps the artifact from being collected until a unit has it. One with no record gets one.
pub fn claim(store: &dyn Store, sha256: Sha256, is_download: bool) -> Result<()> {
    update(store, sha256, &|old| {
        let old = old.unwrap_or_else(|| ArtifactRecord::new(is_download));
        Some(ArtifactRecord {
            claimed_at: Some(wall_clock().as_secs()),
            // The same archive may be shipped too, and must then have holders.
            is_download: is_download && old.is_download,
            ..old
        })
    })
}

/// Once a unit has the artifact. A failure only keeps it for longer.
pub fn end_claim(store: &dyn Store, sha256: Sha256) {
    let claimed_at = None;
    let _ = update(store, sha256, &|old| {
        Some(ArtifactRecord { claimed_at, ..old? })
    });
}

/// Makes this machine a holder of what is on its disk.
pub fn hold(shared: &Shared, sha256: Sha256) -> Result<()> {
    let size = super::layout().archive(sha256).metadata().ok();
    update(&*shared.store, sha256, &|old| {
        let mut new = old?;
        new.size = size.as_ref().map_or(new.size, |it| it.len());
        new.holders.insert(shared.id.clone());
        Some(new)
    })
}
