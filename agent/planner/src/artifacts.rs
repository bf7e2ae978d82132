//! Which machines keep an artifact's archive, and when it is collected.
//!
//! Each machine decides for what is on its own disk. An archive's first present holder finds it a
//! second one, and the first present holder of all deletes the records that nothing refers to.

use fleet_model::artifact::{Artifact, ArtifactRecord, Sha256};
use fleet_model::{Hash, Machine, MachineId, limits};
use std::collections::{BTreeMap, BTreeSet};

/// So that the loss of one machine loses no artifact.
pub const COPIES: usize = 2;
/// Seconds for which an artifact is kept that was sent, but that no unit has come to use.
const CLAIM_LASTS: u64 = 3600;

/// The cluster, as one machine has read it.
pub struct Holdings {
    pub own: MachineId,
    pub records: BTreeMap<Sha256, ArtifactRecord>,
    /// Those whose records cannot be read. They are left as they are.
    pub aside: BTreeSet<Sha256>,
    /// Those that are present.
    pub machines: BTreeMap<MachineId, Machine>,
    /// The store is this machine's own, so no other needs anything.
    pub is_alone: bool,
}

/// What is on the machine's disk.
#[derive(Default)]
pub struct Stock {
    pub archives: BTreeSet<Sha256>,
    /// By the names of their folders.
    pub trees: BTreeMap<String, Sha256>,
    /// Those of the versions that the machine has, or is to get.
    pub needed: BTreeSet<Artifact>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Add this machine to the holders.
    Hold(Sha256),
    /// Take these machines from the holders.
    Release(Sha256, BTreeSet<MachineId>),
    /// Get it a further holder, or put it in the store.
    Copy(Sha256),
    RemoveArchive(Sha256),
    RemoveTree(String),
}

impl Holdings {
    pub fn present_holders<'a>(
        &'a self,
        record: &'a ArtifactRecord,
    ) -> impl Iterator<Item = &'a MachineId> {
        (record.holders.iter()).filter(|id| self.machines.contains_key(*id))
    }

    /// A machine that can neither serve an archive nor fetch one from another, if there is one.
    pub fn machine_without_tls(&self) -> Option<(&MachineId, &Machine)> {
        let mut machines = self.machines.iter().filter(|_| !self.is_alone);
        machines.find(|(_, it)| it.serves_artifacts.is_none())
    }

    /// Refuses an archive that could not reach every machine.
    pub fn check_size(&self, size: u64) -> Result<(), String> {
        match self.machine_without_tls() {
            _ if size > limits::ARCHIVE => Err(format!(
                "it exceeds the limit of {} GiB",
                limits::ARTIFACT >> 30
            )),
            Some((id, machine)) if size > limits::ARCHIVE_IN_STORE => Err(format!(
                "it has {} MiB, and etcd carries at most {} MiB. Use Artifact=URL, or turn TLS on \
                 so that machines fetch from one another: machine {} ({}) has no API on TCP with \
                 api_cafile, api_certfile and api_keyfile",
                size.div_ceil(1 << 20),
                limits::ARTIFACT_IN_STORE >> 20,
                id.short(),
                machine.hostname
            )),
            _ => Ok(()),
        }
    }

    /// Whether every machine can get it, even after one has been lost.
    pub fn is_safe(&self, record: &ArtifactRecord) -> bool {
        let holders = self.present_holders(record).count();
        let is_held = holders >= COPIES.min(self.machines.len()).max(1);
        record.pieces > 0 || record.is_download || (is_held && self.machine_without_tls().is_none())
    }

    /// The other machines that serve archives: the holders first, and then the fit ones, in an order
    /// that spreads archives evenly.
    pub fn others(&self, sha256: Sha256) -> Vec<(&MachineId, &Machine)> {
        let holds = |id| (self.records.get(&sha256)).is_some_and(|it| it.holders.contains(id));
        let serves =
            |(id, it): &(&MachineId, &Machine)| **id != self.own && it.serves_artifacts.is_some();
        let mut others = Vec::from_iter(self.machines.iter().filter(serves));
        others.sort_by_cached_key(|(id, it)| {
            let lot = Hash::of(format!("{sha256}{id}").as_bytes());
            (!holds(*id), it.unfit.is_some() || it.leaving, lot)
        });
        others
    }

    /// Whether it is this machine that deletes the records which nothing refers to.
    pub fn sweeps(&self) -> bool {
        let holders = (self.records.values()).flat_map(|it| self.present_holders(it));
        holders.min() == Some(&self.own)
    }

    /// The machines whose presence bears on this one's chores. For a holder that is all, and `None`.
    pub fn machines_that_count(&self) -> Option<BTreeSet<MachineId>> {
        let mut ids = BTreeSet::from_iter(self.records.values().flat_map(|it| it.holders.clone()));
        ids.insert(self.own.clone()).then_some(ids)
    }

    /// For each archive that the machine has, a holder whose loss would make it one.
    pub fn stands_in_for<'a>(&'a self, stock: &'a Stock) -> impl Iterator<Item = &'a MachineId> {
        let records = stock.archives.iter().filter_map(|it| self.records.get(it));
        records.filter_map(|it| self.present_holders(it).next())
    }

    /// The holders that are not present.
    pub fn absent_holders(&self) -> BTreeSet<MachineId> {
        let own = (self.records.values()).filter(|it| it.holders.contains(&self.own));
        let holders = own.flat_map(|it| &it.holders);
        (holders
            .filter(|id| !self.machines.contains_key(*id))
            .cloned())
        .collect()
    }

    /// `lost` are the holders that have been absent for a while. What has no record is removed only
    /// if it `is_garbage`: a store that is new to the machine may be about to get one.
    pub fn chores(
        &self,
        stock: &Stock,
        lost: &BTreeSet<MachineId>,
        is_garbage: impl Fn(Sha256) -> bool,
    ) -> Vec<Chore> {
        let mut chores = Vec::new();
        for (&sha256, record) in &self.records {
            let has_it = match record.is_download {
                true => stock.trees.values().any(|it| *it == sha256),
                false => stock.archives.contains(&sha256),
            };
            chores.extend(self.chore_of(sha256, record, has_it, lost));
        }
        let is_forgotten = |it: Sha256| {
            !self.records.contains_key(&it) && !self.aside.contains(&it) && is_garbage(it)
        };
        for &sha256 in &stock.archives {
            let is_spare = (self.records.get(&sha256))
                .is_some_and(|it| !it.holders.contains(&self.own) && self.has_all_holders(it));
            let is_needed = stock.needed.iter().any(|it| it.sha256 == sha256);
            if !is_needed && (is_spare || is_forgotten(sha256)) {
                chores.push(Chore::RemoveArchive(sha256));
            }
        }
        let needed = BTreeSet::from_iter(stock.needed.iter().map(Artifact::tree));
        for (tree, &sha256) in &stock.trees {
            if !needed.contains(tree) && is_forgotten(sha256) {
                chores.push(Chore::RemoveTree(tree.clone()));
            }
        }
        chores
    }

    fn has_all_holders(&self, record: &ArtifactRecord) -> bool {
        self.present_holders(record).count() >= COPIES
    }

    fn chore_of(
        &self,
        sha256: Sha256,
        record: &ArtifactRecord,
        has_it: bool,
        lost: &BTreeSet<MachineId>,
    ) -> Option<Chore> {
        match (record.holders.contains(&self.own), has_it) {
            (false, true) if !self.has_all_holders(record) => return Some(Chore::Hold(sha256)),
            (true, false) => return Some(Chore::Release(sha256, [self.own.clone()].into())),
            _ if self.present_holders(record).next() != Some(&self.own) => return None,
            _ => {}
        }
        let gone = BTreeSet::from_iter(record.holders.intersection(lost).cloned());
        let may_return = self.present_holders(record).count() + gone.len() < record.holders.len();
        if self.has_all_holders(record) && !gone.is_empty() {
            return Some(Chore::Release(sha256, gone));
        }
        let can_copy = self.check_size(record.size).is_ok();
        (!self.is_safe(record) && !may_return && can_copy).then_some(Chore::Copy(sha256))
    }
}

/// Until when a client's claim keeps the artifact, if it still does at `now`.
pub fn claimed_until(record: &ArtifactRecord, now: u64) -> Option<u64> {
    let until = record.claimed_at.map(|at| at.saturating_add(CLAIM_LASTS));
    until.filter(|until| *until > now)
}

/// Each SHA-256 that a stored record spells out. It goes by the bytes, so that it also finds those
/// in a record that cannot be read, or that a newer release wrote.
pub fn mentioned_in(record: &[u8]) -> impl Iterator<Item = Sha256> {
    let runs = record.split(|it| !it.is_ascii_hexdigit());
    (runs.filter(|it| it.len() == 64)).filter_map(|it| str::from_utf8(it).ok()?.parse().ok())
}
