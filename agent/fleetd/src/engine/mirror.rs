//! The leader's copy of the store.

use crate::log::{self, Topic};
use crate::schema::{self, Key, Receipt, decode};
use crate::shared::Shared;
use crate::store::{self, Change, Range, Revision};
use fleet_model::{Hold, MachineId, Status, UnitName};
use fleet_planner::place::{Cluster, Settings};
use serde::de::DeserializeOwned;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

pub struct Mirror {
    pub cluster: Cluster,
    pub teller: super::chronicle::Teller,
    /// The latest change that has been applied.
    pub revision: Revision,
    /// When each unit's record was last written.
    pub units: HashMap<UnitName, Revision>,
    /// When each rollout's record was last written.
    pub rollouts: HashMap<String, Revision>,
    /// When the record of the rebalance was last written.
    pub rebalance: Revision,
    pub present: HashSet<MachineId>,
    pub holds: HashMap<MachineId, (Hold, Revision)>,
    /// Machines that are told to wait, because their assignments are half written.
    pub open: BTreeSet<MachineId>,
    /// Batches that are committed, and not yet wholly applied.
    pub commits: BTreeSet<String>,
    /// Keys that cannot be read, with their units. Nothing is decided about those.
    pub unreadable: HashMap<String, UnitName>,
}

impl Mirror {
    /// The whole store at one revision, and the lease that the leader held then.
    pub fn load(shared: &Shared) -> store::Result<(Self, Option<store::Lease>)> {
        use schema::{COMMITS, MACHINES, NODES, OVERRIDES, PLANS, ROLLOUTS, STATUS, UNITS};
        // Units before assignments, so that the two share their texts.
        let prefixes = [
            MACHINES, OVERRIDES, UNITS, NODES, PLANS, STATUS, ROLLOUTS, COMMITS,
        ];
        let mut ranges = Vec::from(prefixes.map(|prefix| Range::Prefix(prefix.to_owned())));
        ranges.push(Range::Key(Key::Rebalance.to_string()));
        ranges.push(Range::Key(Key::Leader.to_string()));
        let mut listing = shared.store.read(&ranges)?;
        let leader = listing
            .entries
            .pop_if(|entry| Key::parse(&entry.key) == Some(Key::Leader));
        let config = shared.config();
        let mut mirror = Self::new(Settings {
            alone: config.etcd.is_none(),
            agent_ttl: config.agent_ttl,
            fence_grace: config.fence_grace,
        });
        for store::Entry {
            key,
            value,
            revision,
            ..
        } in listing.entries
        {
            mirror.apply(&Change {
                key,
                value: Some(value),
                revision,
            })?;
        }
        mirror.revision = listing.revision;
        Ok((mirror, leader.and_then(|leader| leader.lease)))
    }

    pub fn new(settings: Settings) -> Self {
        Self {
            cluster: Cluster::new(settings),
            teller: Default::default(),
            revision: 0,
            units: HashMap::new(),
            rollouts: HashMap::new(),
            rebalance: 0,
            present: HashSet::new(),
            holds: HashMap::new(),
            open: BTreeSet::new(),
            commits: BTreeSet::new(),
            unreadable: HashMap::new(),
        }
    }

    /// Fails on a machine's record that cannot be read: placing without it could double units.
    pub fn apply(&mut self, change: &Change) -> store::Result<()> {
        self.revision = self.revision.max(change.revision);
        self.teller.observe(change);
        let exists = change.value.is_some();
        match Key::parse(&change.key) {
            Some(Key::Unit(name)) => {
                match exists {
                    true => self.units.insert(name.clone(), change.revision),
                    false => self.units.remove(&name),
                };
                if let Some(unit) = self.read_of(&name, change)? {
                    self.cluster.set_unit(&name, unit);
                }
            }
            Some(Key::Assignment(id, name)) => {
                if let Some(assignment) = self.read_of(&name, change)? {
                    self.cluster.set_assignment(&id, &name, assignment);
                }
            }
            // A plan follows from the rest, so a damaged one is simply written again.
            Some(Key::Plan(name)) => self
                .cluster
                .set_plan(&name, read(change).unwrap_or(Some(Default::default()))),
            Some(Key::Machine(id)) => {
                self.cluster.set_machine(&id, read(change)?);
                match exists {
                    true => self.present.insert(id),
                    false => self.present.remove(&id),
                };
            }
            Some(Key::Overrides(id)) => self
                .cluster
                .set_overrides(&id, read(change)?.unwrap_or_default()),
            Some(Key::Receipt(id)) => {
                let receipt: Receipt = read(change)?.unwrap_or_default();
                self.cluster
                    .set_fence_grace(&id, Duration::from_millis(receipt.fence_grace_ms));
            }
            Some(Key::Hold(id)) => {
                let hold: Option<Hold> = read(change)?;
                self.cluster.set_hold(&id, hold.clone());
                match hold {
                    Some(hold) => self.holds.insert(id, (hold, change.revision)),
                    None => self.holds.remove(&id),
                };
            }
            Some(Key::Status(name, id)) => {
                let status: Option<Status> = read(change).unwrap_or(None);
                self.cluster.set_status(&id, &name, status.as_ref());
            }
            Some(Key::Rollout(name)) => {
                self.cluster.set_rollout(&name, read(change)?);
                match exists {
                    true => self.rollouts.insert(name, change.revision),
                    false => self.rollouts.remove(&name),
                };
            }
            // One that cannot be read counts as one with no moves, and so is deleted.
            Some(Key::Rebalance) => {
                self.cluster
                    .set_rebalance(read(change).unwrap_or(Some(Default::default())));
                self.rebalance = change.revision;
            }
            Some(Key::Open(id)) => set(&mut self.open, id, exists),
            Some(Key::Commit(batch)) => set(&mut self.commits, batch, exists),
            _ => {}
        }
        Ok(())
    }

    /// A unit's record, or `None` if it cannot be read. Once it can, only a fresh copy of the
    /// store shows what was left undecided.
    fn read_of<T: DeserializeOwned>(
        &mut self,
        name: &UnitName,
        change: &Change,
    ) -> store::Result<Option<Option<T>>> {
        match read(change) {
            Ok(_) if self.unreadable.contains_key(&change.key) => Err(store::Error::Unavailable(
                format!("the record {} was mended", change.key),
            )),
            Ok(record) => Ok(Some(record)),
            Err(error) => {
                log::error(
                    Topic::Placement,
                    format_args!("leaving {name} as it is: {error}"),
                )
                .unit(name)
                .send();
                self.unreadable.insert(change.key.clone(), name.clone());
                Ok(None)
            }
        }
    }
}

fn read<T: DeserializeOwned>(change: &Change) -> store::Result<Option<T>> {
    change
        .value
        .as_ref()
        .map(|value| decode(&change.key, value))
        .transpose()
}

fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, member: bool) {
    match member {
        true => set.insert(item),
        false => set.remove(&item),
    };
}
