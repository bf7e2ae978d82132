//! Deletes the records, and the pieces, of artifacts that no unit has and no rollback can reach.

use super::records::{readable, sha256_of};
use crate::inbox::wall_clock;
use crate::schema::{self, ARTIFACTS, PIECES, artifact_key};
use crate::store::{Entry, Guard, Op, Range, Result, Store, Txn};
use fleet_model::artifact::Sha256;
use fleet_planner::artifacts::{claimed_until, mentioned_in};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The prefixes of the records that keep an artifact. The later ones last longer.
const USERS: [&str; 5] = [
    schema::STAGED,
    schema::PREVIOUS,
    schema::UNITS,
    schema::HISTORY,
    schema::RELEASES,
];

/// Remembers one user of each artifact, so that most sweeps need not read all units.
#[derive(Default)]
pub struct Sweeper(BTreeMap<Sha256, String>);

impl Sweeper {
    /// Says how long it is until the next claim runs out.
    pub fn run(&mut self, store: &dyn Store) -> Result<Option<Duration>> {
        let known = BTreeSet::from_iter(self.0.values().cloned());
        let mut found = self.look(store, known.into_iter().map(Range::Key))?;
        if !found.unused.is_empty() {
            found = self.look(store, USERS.map(|it| Range::Prefix(it.into())))?;
        }
        for (key, revision) in found.unused {
            // A claim rewrites the record, and comes before any new use.
            let guards = vec![Guard::WrittenAt(key.clone(), revision)];
            let ops = vec![Op::Delete(key)];
            store.commit(&Txn { guards, ops })?;
        }
        delete_stray_pieces(store)?;
        Ok(found.claim_ends)
    }

    fn look(&mut self, store: &dyn Store, users: impl IntoIterator<Item = Range>) -> Result<Found> {
        let ranges = Vec::from_iter(users.into_iter().chain([Range::Prefix(ARTIFACTS.into())]));
        let entries = store.read(&ranges)?.entries;
        let (records, users): (Vec<Entry>, _) =
            (entries.into_iter()).partition(|it| it.key.starts_with(ARTIFACTS));
        let all = BTreeSet::from_iter(records.iter().filter_map(|it| sha256_of(&it.key)));
        self.0.clear();
        for Entry { key, value, .. } in users {
            let used = mentioned_in(&value).filter(|it| all.contains(it));
            self.0.extend(used.map(|it| (it, key.clone())));
        }
        let (mut found, now) = (Found::default(), wall_clock().as_secs());
        for entry in records {
            let is_unused = sha256_of(&entry.key).is_some_and(|it| !self.0.contains_key(&it));
            match readable(&entry)
                .filter(|_| is_unused)
                .map(|it| claimed_until(&it, now))
            {
                Some(None) => found.unused.push((entry.key, entry.revision)),
                Some(Some(until)) => {
                    let left = Duration::from_secs(until - now);
                    found.claim_ends = Some(found.claim_ends.map_or(left, |it| it.min(left)));
                }
                None => {}
            }
        }
        Ok(found)
    }
}

#[derive(Default)]
struct Found {
    /// The key of each record, and its revision.
    unused: Vec<(String, u64)>,
    claim_ends: Option<Duration>,
}

fn delete_stray_pieces(store: &dyn Store) -> Result<()> {
    let ranges = [ARTIFACTS, PIECES].map(|it| Range::KeysUnder(it.into()));
    let keys = BTreeSet::from_iter(store.read(&ranges)?.entries.into_iter().map(|it| it.key));
    let mut strays: BTreeMap<String, Vec<Op>> = BTreeMap::new();
    for key in &keys {
        let owner = key
            .strip_prefix(PIECES)
            .and_then(|it| it.get(..64)?.parse().ok());
        if let Some(record) = owner.map(artifact_key).filter(|it| !keys.contains(it)) {
            strays
                .entry(record)
                .or_default()
                .push(Op::Delete(key.clone()));
        }
    }
    for (record, ops) in strays {
        for ops in ops.chunks(store.limits().ops) {
            let (guards, ops) = (vec![Guard::WrittenAt(record.clone(), 0)], ops.to_vec());
            store.commit(&Txn { guards, ops })?;
        }
    }
    Ok(())
}
