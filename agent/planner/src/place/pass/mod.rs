//! One pass: it decides about what is due, in rounds, until its decisions make nothing more due.

mod arrivals;
mod companions;
mod departures;
mod evictions;
mod failures;
mod falls;
mod fetches;
mod gates;
mod global;
mod group;
mod holds;
mod homes;
mod jobs;
mod journal;
mod rollout;
mod starts;
mod survey;
mod updates;

use super::agenda::{Agenda, Topic};
use super::budget::DisruptionBudget;
use super::state::State;
use super::{Clock, Placement, RolloutNews};
use fleet_model::deploy::Rollout;
use fleet_model::{Cause, MachineId, UnitName};
use journal::Journal;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A round looks at each unit at most once, and few passes need more than three. What is due after
/// the last is left for the next pass, so that no chain of units keeps the engine from its store.
const ROUNDS: usize = 64;
const PAUSE_AFTER_LAST_ROUND: Duration = Duration::from_millis(10);

pub struct Pass<'a> {
    state: &'a mut State,
    agenda: &'a mut Agenda,
    budget: DisruptionBudget,
    journal: Journal,
    /// What the group in hand waits for, besides a machine.
    awaited: Vec<Topic>,
    /// The copies whose turn has come in this pass.
    admitted: BTreeSet<(UnitName, MachineId)>,
    /// The rollouts whose records must change.
    records: BTreeMap<String, Rollout>,
    go_back: BTreeMap<String, Vec<UnitName>>,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a mut State, agenda: &'a mut Agenda, budget: DisruptionBudget) -> Self {
        Self {
            state,
            agenda,
            budget,
            journal: Journal::default(),
            awaited: Vec::new(),
            admitted: BTreeSet::new(),
            records: BTreeMap::new(),
            go_back: BTreeMap::new(),
        }
    }

    pub fn run(mut self, clock: Clock) -> Placement {
        let for_machines = self.state.advance(clock);
        let release = self.accept_holds();
        let finished = (0..ROUNDS).any(|_| !self.round());
        // A record that the engine fails to store must be asked for again.
        for name in self.records.keys().chain(self.go_back.keys()) {
            self.agenda.wake_rollout(name.clone());
        }
        let [for_units, for_rollouts] = self.agenda.alarms();
        let for_rest = (!finished).then(|| clock.now + PAUSE_AFTER_LAST_ROUND);
        let times = [for_machines, for_units, for_rollouts, for_rest];
        Placement {
            decisions: self.journal.into_decisions(self.state),
            release,
            rollouts: RolloutNews {
                records: self.records.into_iter().collect(),
                go_back: self.go_back.into_iter().collect(),
                wake_at: for_rollouts,
            },
            rebalanced: finished && self.state.is_rebalanced(),
            forget: self.state.orphaned_partings().cloned().collect(),
            wake_at: times.into_iter().flatten().min(),
        }
    }

    /// Says whether anything was due. A rollout is judged only while all units are settled.
    fn round(&mut self) -> bool {
        self.agenda.gather(self.state);
        if self.agenda.has_due_units() || self.agenda.has_due_companions() {
            let mut due = self.agenda.take_units();
            // Other units may need a global one beside them.
            let globals = due.intersection(self.state.globals());
            for name in globals.cloned().collect::<Vec<_>>() {
                due.remove(&name);
                self.settle(&name);
            }
            while let Some(name) = due.pop_first() {
                for member in self.settle(&name).iter().filter(|it| **it != name) {
                    due.remove(member);
                }
            }
            self.agenda.take_events(self.state);
            for id in self.agenda.take_companions() {
                self.settle_companions(&id);
            }
        } else if self.agenda.has_due_rollouts() {
            for name in self.agenda.take_rollouts() {
                self.roll(name);
            }
        } else {
            return false;
        }
        self.agenda.add_work(self.budget.recount());
        self.agenda.take_events(self.state);
        true
    }

    /// Decides everything about the unit and its group, and returns the group's members.
    fn settle(&mut self, name: &UnitName) -> Vec<UnitName> {
        let mut members = Vec::new();
        match self.state.wanted(name) {
            _ if self.state.is_aside(name) => self.agenda.wait(name, Vec::new()),
            Some(spec) if spec.rules.global => self.settle_global(name),
            Some(_) if self.state.is_only_companion(name) && !self.state.keeps_home(name) => {
                self.settle_only_companion(name)
            }
            Some(_) => members = self.settle_group(name),
            None => self.settle_unwanted(name),
        }
        self.agenda.add_work(members.len().max(1));
        members
    }

    fn settle_unwanted(&mut self, name: &UnitName) {
        let cause = match self.state.unit(name) {
            Some(_) => Cause::Unloaded,
            None => Cause::Destroyed,
        };
        for id in self.machines_of(name) {
            self.withdraw(&id, name, cause.clone());
        }
        self.tend_tombstones(name);
        self.conclude(name, None);
        self.agenda.wait(name, Vec::new());
    }

    fn machines_of(&self, name: &UnitName) -> Vec<MachineId> {
        let copies = self.state.copies(name);
        copies.map(|(id, _, _)| id.clone()).collect()
    }
}
