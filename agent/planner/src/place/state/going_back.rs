//! The time limit that makes going back end, whatever the versions do.
//!
//! A new version may take as long to start as its `TimeoutStartSec=` allows. But the old version
//! has nothing left to prove, and the operator is waiting to hear that the rollout is over.

use super::{Condition, State};
use crate::Time;
use fleet_model::deploy::Stage;
use fleet_model::{MachineId, Reason, Serial, UnitName};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long going back waits for a copy to stop, and then beyond `ReadySec=` for it to be ready.
const PATIENCE: Duration = Duration::from_secs(30);

/// Since when this leader has seen each copy in its phase. A new leader starts the clocks again.
#[derive(Debug, Default)]
pub(super) struct Clocks(HashMap<(UnitName, MachineId), Clock>);

#[derive(Debug)]
struct Clock {
    rollout: String,
    phase: Phase,
    since: Time,
}

/// A copy that keeps restarting stays in one phase.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Phase {
    serial: Serial,
    is_stopping: bool,
}

impl State {
    /// Starts the clocks of a rollout that is going back. A sidekick waits for its lead too, and
    /// any unit for the copies that fell with it. Their time begins once its own change is over.
    pub fn time_going_back(&mut self, rollout: &str, members: &[UnitName]) {
        let names = members.iter().flat_map(|name| [name, self.lead(name)]);
        let copies = names.flat_map(|name| {
            let ids = self.live_copies(name).map(|(id, _, _)| id);
            ids.map(move |id| (name.clone(), id.clone()))
        });
        let mut copies: BTreeMap<_, _> = copies.map(|key| (key, true)).collect();
        let mut fallen = BTreeMap::new();
        for (name, fall) in members.iter().flat_map(|name| self.fallen_with(name)) {
            let cause = self.unfinished_change(&fall.machine, &fall.with);
            let is_over = matches!(cause, None | Some(Condition::Failed(_)));
            let key = (name.clone(), fall.machine.clone());
            if !copies.contains_key(&key) {
                *fallen.entry(key).or_insert(true) &= is_over;
            }
        }
        copies.append(&mut fallen);
        for (key, counts) in copies {
            let Some(phase) = self.phase(&key.1, &key.0).filter(|_| counts) else {
                self.going_back.0.remove(&key);
                continue;
            };
            let clocks = &mut self.going_back.0;
            if clocks.get(&key).is_none_or(|clock| clock.phase != phase) {
                let (rollout, since) = (rollout.to_owned(), self.now);
                let clock = Clock {
                    rollout,
                    phase,
                    since,
                };
                clocks.insert(key, clock);
            }
        }
    }

    pub(super) fn stop_timing(&mut self, rollout: &str) {
        self.going_back.0.retain(|_, it| it.rollout != rollout);
    }

    /// `None` while no time counts against the copy: its machine has not answered, its turn has
    /// not come, its start is held, or `FinishSec=` limits the wait. One that is steady gets all of its time again, if
    /// something takes it down later.
    fn phase(&self, id: &MachineId, name: &UnitName) -> Option<Phase> {
        let report = self.report(id, name).filter(|it| !it.is_steady())?;
        let waits =
            report.awaits_job || (self.assignment(id, name)?.start_held && !report.is_stopping);
        let counts = self.machine(id)?.is_current() && !waits && !self.is_outdated(id, name);
        counts.then_some(Phase {
            serial: self.assignment(id, name)?.unit.serial,
            is_stopping: report.is_stopping,
        })
    }

    /// The condition of a copy that its machine is at work on.
    pub(super) fn starting(&self, id: &MachineId, name: &UnitName) -> Condition {
        let clock = self.going_back.0.get(&(name.clone(), id.clone()));
        let goes_back = (self.rollout_of(name)).is_some_and(|it| it.0.stage == Stage::GoingBack);
        let phase = (goes_back || clock.is_some()).then(|| self.phase(id, name));
        let Some(phase) = phase.flatten() else {
            return Condition::Starting(None);
        };
        let clock = clock.filter(|clock| clock.phase == phase);
        let rules = self.rules(name);
        let limit = match phase.is_stopping {
            true if rules.serving.ports.is_empty() => PATIENCE,
            true => PATIENCE + rules.serving.linger,
            false => PATIENCE + rules.update.ready,
        };
        let deadline = clock.map_or(self.now, |clock| clock.since) + limit;
        if self.now < deadline {
            Condition::Starting(Some(deadline))
        } else if phase.is_stopping {
            let (unit, machine) = (name.clone(), id.clone());
            Condition::Stranded(Reason::AwaitingStop { unit, machine })
        } else {
            Condition::Failed(Reason::Failed {
                detail: format!("it was not ready within {} s", limit.as_secs()),
                restarting: false,
            })
        }
    }
}
