//! When each timer last ran, on any machine.

use super::{Event, State};
use fleet_model::{MachineId, Parting, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};

/// A timer that fires changes only this, and makes nothing due (P8).
#[derive(Debug, Default)]
pub(super) struct LastRuns {
    /// From statuses, which a lost machine leaves behind.
    reported: HashMap<UnitName, BTreeMap<MachineId, u64>>,
    partings: HashMap<UnitName, Parting>,
    /// The partings whose units have no record.
    orphans: BTreeSet<UnitName>,
}

impl State {
    pub fn set_parting(&mut self, name: &UnitName, parting: Option<Parting>) {
        match parting {
            Some(parting) => self.last_runs.partings.insert(name.clone(), parting),
            None => self.last_runs.partings.remove(name),
        };
        self.index_parting(name);
        self.events.push(Event::Progress(name.clone()));
    }

    pub(super) fn index_parting(&mut self, name: &UnitName) {
        match self.parting(name).is_some() && self.unit(name).is_none() {
            true => self.last_runs.orphans.insert(name.clone()),
            false => self.last_runs.orphans.remove(name),
        };
    }

    pub(super) fn set_last_run(&mut self, id: &MachineId, name: &UnitName, at: Option<u64>) {
        let all = &mut self.last_runs.reported;
        if let Some(at) = at {
            all.entry(name.clone()).or_default().insert(id.clone(), at);
        } else if all
            .get_mut(name)
            .is_some_and(|own| own.remove(id).is_some() && own.is_empty())
        {
            all.remove(name);
        }
    }

    pub fn parting(&self, name: &UnitName) -> Option<&Parting> {
        self.last_runs.partings.get(name)
    }

    /// What the unit takes to a new machine. A global timer takes nothing.
    pub fn last_run(&self, name: &UnitName) -> Option<u64> {
        let reported = self.last_runs.reported.get(name);
        let reported = reported.and_then(|own| own.values().max().copied());
        let left = self.parting(name).and_then(|parting| parting.last_run);
        reported.max(left).filter(|_| !self.is_global(name))
    }

    /// The units that are destroyed, and have left a parting.
    pub fn orphaned_partings(&self) -> impl Iterator<Item = &UnitName> {
        let orphans = self.last_runs.orphans.iter();
        orphans.filter(|name| !self.is_aside(name))
    }
}
