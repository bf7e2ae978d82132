//! Keeps the facts about some goals in step with the store, and says which verdicts have changed.

use super::change::is_global;
use super::verdict::{Cluster, Facts, Wanted, verdict};
use super::view::{self, at, under};
use crate::schema::{self, Key};
use crate::store::{self, Change, Listing, Range, Revision};
use fleet_model::api::{Goal, Update, Verdict};
use fleet_model::{Hold, HoldStage, Machine, MachineId, Overrides, Plan, Unit, UnitName};
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Tracker {
    /// Those that have no final verdict yet.
    units: BTreeMap<UnitName, Tracked>,
    /// Those whose facts have changed since their last verdict.
    touched: BTreeSet<UnitName>,
    /// Read only once a unit names them, so that a wait costs the same in any cluster.
    machines: BTreeMap<MachineId, Known>,
    unread: BTreeSet<MachineId>,
    cluster: Cluster,
    /// When the units and the leader were read.
    revision: Revision,
    pub has_leader: bool,
}

struct Tracked {
    goal: Goal,
    facts: Facts,
    said: Option<Verdict>,
}

#[derive(Default)]
struct Known {
    /// When it was read.
    revision: Revision,
    machine: Option<Machine>,
    overrides: Overrides,
}

impl Tracker {
    /// Of several goals for one unit, the last counts.
    pub fn new(goals: Vec<Goal>) -> Self {
        let mut tracker = Self::default();
        for goal in goals {
            let facts = Facts {
                seen: goal.from.iter().cloned().collect(),
                ..Facts::default()
            };
            tracker.unread.extend(goal.from.iter().cloned());
            tracker.touched.insert(goal.name.clone());
            let (name, said) = (goal.name.clone(), None);
            tracker.units.insert(name, Tracked { goal, facts, said });
        }
        tracker
    }

    pub fn names(&self) -> BTreeSet<UnitName> {
        self.units.keys().cloned().collect()
    }

    pub fn is_done(&self) -> bool {
        self.units.is_empty()
    }

    /// What to read for [`Tracker::load_units`].
    pub fn unit_ranges(&self) -> Vec<Range> {
        let ranges = |name: &UnitName| {
            [
                at(Key::Unit(name.clone())),
                at(Key::Plan(name.clone())),
                under(schema::status_prefix(name)),
            ]
        };
        let units = self.units.keys().flat_map(ranges);
        units.chain([at(Key::Leader)]).collect()
    }

    pub fn load_units(&mut self, listing: Listing) -> store::Result<()> {
        self.revision = listing.revision;
        self.load(listing)
    }

    /// What to read for [`Tracker::load_machines`], before the next verdicts. Often nothing.
    pub fn machine_ranges(&self) -> Vec<Range> {
        let keys =
            |id: &MachineId| [Key::Machine, Key::Overrides, Key::Hold].map(|k| k(id.clone()));
        self.unread.iter().flat_map(keys).map(at).collect()
    }

    pub fn load_machines(&mut self, listing: Listing) -> store::Result<()> {
        for id in std::mem::take(&mut self.unread) {
            self.machines.entry(id).or_default().revision = listing.revision;
        }
        self.load(listing)
    }

    fn load(&mut self, listing: Listing) -> store::Result<()> {
        for entry in listing.entries {
            if let Some(key) = Key::parse(&entry.key) {
                self.set(&key, Some(&entry.value))?;
            }
        }
        Ok(())
    }

    /// Takes a change from the watch, unless a read has already shown it.
    pub fn apply(&mut self, change: &Change) -> store::Result<()> {
        let Some(key) = Key::parse(&change.key) else {
            return Ok(());
        };
        let read_at = match &key {
            Key::Machine(id) | Key::Overrides(id) | Key::Hold(id) => {
                self.machines.get(id).map(|known| known.revision)
            }
            _ => Some(self.revision),
        };
        if read_at.is_some_and(|read_at| change.revision > read_at) {
            self.set(&key, change.value.as_deref())?;
        }
        Ok(())
    }

    fn set(&mut self, key: &Key, value: Option<&[u8]>) -> store::Result<()> {
        match key {
            Key::Leader => self.has_leader = value.is_some(),
            Key::Unit(name) | Key::Plan(name) | Key::Status(name, _) => {
                self.set_of_unit(name, key, value)?;
            }
            Key::Machine(id) | Key::Overrides(id) | Key::Hold(id) => {
                self.set_of_machine(id, key, value)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn set_of_unit(
        &mut self,
        name: &UnitName,
        key: &Key,
        value: Option<&[u8]>,
    ) -> store::Result<()> {
        let Some(Tracked { facts, .. }) = self.units.get_mut(name) else {
            return Ok(());
        };
        self.touched.insert(name.clone());
        match key {
            Key::Status(_, id) => match record(key, value)? {
                Some(status) => drop(facts.statuses.insert(id.clone(), status)),
                None => drop(facts.statuses.remove(id)),
            },
            Key::Plan(_) => {
                facts.plan = record::<Plan>(key, value)?;
                let plans = facts.plan.iter();
                for id in plans.flat_map(|plan| plan.machines.iter().chain(&plan.leaving)) {
                    if facts.seen.insert(id.clone()) && !self.machines.contains_key(id) {
                        self.unread.insert(id.clone());
                    }
                }
            }
            _ => {
                facts.unit = record(key, value)?.map(|unit: Unit| Wanted {
                    desired: unit.desired,
                    serial: unit.serial,
                    global: is_global(name, &unit),
                });
            }
        }
        Ok(())
    }

    fn set_of_machine(
        &mut self,
        id: &MachineId,
        key: &Key,
        value: Option<&[u8]>,
    ) -> store::Result<()> {
        let Some(known) = self.machines.get_mut(id) else {
            return Ok(());
        };
        let Cluster { present, held, .. } = &mut self.cluster;
        match key {
            Key::Machine(_) => known.machine = record(key, value)?,
            Key::Overrides(_) => known.overrides = record(key, value)?.unwrap_or_default(),
            _ => match record(key, value)?.map(|hold: Hold| hold.stage) {
                Some(HoldStage::Held) => drop(held.insert(id.clone())),
                _ => drop(held.remove(id)),
            },
        }
        match &known.machine {
            Some(machine) => {
                present.insert(id.clone(), view::machine(id, machine, &known.overrides))
            }
            None => present.remove(id),
        };
        let there = self.units.iter().filter(|(_, u)| u.facts.seen.contains(id));
        self.touched.extend(there.map(|(name, _)| name.clone()));
        Ok(())
    }

    pub fn set_no_engine(&mut self, no_engine: bool) {
        if std::mem::replace(&mut self.cluster.no_engine, no_engine) != no_engine {
            self.touched = self.names();
        }
    }

    /// The verdicts that differ from the last ones given.
    pub fn updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        for name in std::mem::take(&mut self.touched) {
            let Some(unit) = self.units.get_mut(&name) else {
                continue;
            };
            let verdict = verdict(&unit.goal, &unit.facts, &self.cluster);
            match verdict {
                _ if unit.said.as_ref() == Some(&verdict) => continue,
                Verdict::Waiting { .. } => unit.said = Some(verdict.clone()),
                _ => drop(self.units.remove(&name)),
            }
            updates.push(Update { name, verdict });
        }
        updates
    }
}

fn record<T: DeserializeOwned>(key: &Key, value: Option<&[u8]>) -> store::Result<Option<T>> {
    let decode = |value| schema::decode(&key.to_string(), value);
    value.map(decode).transpose()
}
