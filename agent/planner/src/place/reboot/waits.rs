//! What the machine in hand waits for, and what makes the reboot fail.

use crate::place::agenda::Topic;
use crate::place::budget::DisruptionBudget;
use crate::place::state::{Condition, MachineState, State};
use fleet_model::moves::{Motive, Origin, Stage as MoveStage};
use fleet_model::reboot::{Answer, Reboot, Stage, Target};
use fleet_model::{MachineId, UnitName, run};
use std::time::Duration;

/// Why a stage is not over.
pub enum Halt {
    /// For these words, and for so many units.
    Wait(String, usize),
    /// `FinishSec=` bounds this wait, and the reboot's timeout does not.
    Job(UnitName),
    Fail(String),
}

fn wait<T>(what: impl Into<String>) -> Result<T, Halt> {
    Err(Halt::Wait(what.into(), usize::MAX))
}

fn fail<T>(why: impl Into<String>) -> Result<T, Halt> {
    Err(Halt::Fail(why.into()))
}

/// One machine's turn.
pub struct Turn<'a> {
    pub state: &'a State,
    pub reboot: &'a Reboot,
    pub target: &'a Target,
    /// Those that run there, each with its `FinishSec=`, and for how long they have been waited for.
    pub jobs: Vec<(&'a UnitName, Duration)>,
    pub jobs_for: Duration,
}

/// A machine whose hold keeps this one from being rebooted. After a restore, the record may be
/// that of a reboot which has since been finished or cancelled.
pub fn held<'a>(state: &'a State, id: &MachineId) -> Option<&'a MachineId> {
    let mut held = state.machines().filter(|(_, it)| it.is_on_hold());
    let found = held.find(|(other, it)| *other == id || it.is_ahead_of_store());
    found.map(|(id, _)| id)
}

impl<'a> Turn<'a> {
    /// The stage that comes next, if this one is over. After the last it is `Queued`.
    pub fn next_stage(&self) -> Result<Stage, Halt> {
        let Reboot { stage, answer, .. } = *self.reboot;
        if let Some(id) = held(self.state, self.id()) {
            let machine = self.state.named(id);
            return fail(format!(
                "machine {machine} is on hold; see `fleetctl accept-store`"
            ));
        }
        match stage {
            Stage::Rebooting if self.has_booted() => Ok(Stage::Returning),
            _ if answer == Some(Answer::Failed) => fail(&self.reboot.detail),
            Stage::Rebooting if answer == Some(Answer::Needed) => Ok(Stage::AwaitingReboot),
            Stage::Rebooting if self.is_in_old_boot() => wait("it to shut down"),
            Stage::Rebooting => wait("it to come back"),
            Stage::Returning => self.readiness().map(|()| Stage::Queued),
            Stage::Command if self.has_booted() => {
                fail("it booted while the command ran, so the outcome of that is unknown")
            }
            _ if self.has_booted() => fail(
                "it has booted since the request, for another cause or before the store was \
                 restored, and is not rebooted again",
            ),
            Stage::Queued => self.machine().map(|_| Stage::Draining),
            Stage::Command if answer == Some(Answer::Done) => Ok(Stage::AwaitingReboot),
            Stage::Command => wait(format!("the command in {}", self.reboot.command_unit())),
            _ if !self.state.may_be_drained(self.id()) => fail("someone ended its drain"),
            Stage::Draining => self.drain().map(|()| match self.reboot.before {
                Some(_) => Stage::AwaitingCommand,
                None => Stage::AwaitingReboot,
            }),
            Stage::AwaitingCommand => self.clearance().map(|()| Stage::Command),
            Stage::AwaitingReboot => self.clearance().map(|()| Stage::Rebooting),
            Stage::Other(_) => wait("a newer agent"),
        }
    }

    pub fn is_in_old_boot(&self) -> bool {
        self.boot_id() == Some(&self.target.boot_id)
    }

    /// The copies that are neither well nor on their way there.
    pub fn failing(&self) -> Vec<UnitName> {
        let mut names = self.live_copies();
        names.retain(|name| {
            let condition = self.state.condition(self.id(), name);
            matches!(condition, Condition::Failed(_) | Condition::Stranded(_))
        });
        names
    }

    fn id(&self) -> &'a MachineId {
        &self.target.machine.id
    }

    fn boot_id(&self) -> Option<&String> {
        Some(&self.state.machine(self.id())?.presence()?.boot_id)
    }

    fn has_booted(&self) -> bool {
        self.boot_id().is_some() && !self.is_in_old_boot()
    }

    fn live_copies(&self) -> Vec<UnitName> {
        let copies = self.state.machine(self.id()).into_iter();
        let live = copies
            .flat_map(|it| it.copies())
            .filter(|it| it.1.is_live());
        live.map(|(name, _)| name.clone()).collect()
    }

    /// The machine, once it can act and its statuses can be believed.
    fn machine(&self) -> Result<&'a MachineState, Halt> {
        match self.state.machine(self.id()).filter(|it| it.is_present()) {
            None => wait("it to be present"),
            Some(it) if it.can_act() && it.is_current() => Ok(it),
            Some(_) => wait("it to be fit, and to report on its units; see `fleetctl health`"),
        }
    }

    /// Over when all that can move has left, and is ready elsewhere.
    fn drain(&self) -> Result<(), Halt> {
        let (state, id) = (self.state, self.id());
        let copies = self.machine()?.copies();
        let leaving = copies.filter(|(_, it)| it.assignment.movable || !it.is_live());
        let mut names: Vec<&UnitName> = leaving.map(|(name, _)| name).collect();
        names.extend(state.names().filter(|name| {
            let moving = state.moving(name);
            moving.is_some_and(|it| it.from == *id && it.motive == Motive::Drain)
        }));
        let mut left = Vec::new();
        for name in names {
            let origin = Origin {
                name: name.clone(),
                from: id.clone(),
            };
            match MoveStage::of(&origin, state.plan(name)) {
                MoveStage::Stays { why, .. } if why.is_by_design() => {}
                // It serves nobody where it is, so it may as well go down with the machine.
                MoveStage::Stays { .. }
                    if matches!(state.condition(id, name), Condition::Failed(_)) => {}
                MoveStage::Stays { message, .. } => {
                    return fail(format!(
                        "the drain is stuck: {name} cannot leave: {message}"
                    ));
                }
                MoveStage::Failed { why } => {
                    let why = why.message;
                    return fail(format!(
                        "the drain is stuck: {name} left, and is not ready: {why}"
                    ));
                }
                stage if stage.is_transient() && !left.contains(&name) => left.push(name),
                _ => {}
            }
        }
        if let Some(job) = left
            .iter()
            .find(|it| state.awaiting_job(it).next().is_some())
        {
            return Err(Halt::Job((*job).clone()));
        }
        let Some(first) = left.iter().min() else {
            return Ok(());
        };
        let what = format!("{first} to move, and to be ready; see `fleetctl explain {first}`");
        Err(Halt::Wait(what, left.len()))
    }

    /// Over when the machine can go down with no harm to a job, a template or etcd.
    fn clearance(&self) -> Result<(), Halt> {
        self.drain()?;
        if let Some((job, _)) = self.jobs.iter().find(|(_, finish)| self.jobs_for < *finish) {
            return Err(Halt::Job((*job).clone()));
        }
        // It may have a member of etcd that still serves.
        if let Some((other, _)) = self.state.present().find(|it| it.1.is_shutting_down()) {
            return wait(format!("machine {} to shut down", self.state.named(other)));
        }
        self.budget()?;
        match self.reboot.answer {
            Some(Answer::Done) => Ok(()),
            Some(_) => wait(format!("etcd, because {}", self.reboot.detail)),
            None => wait("its agent to say that etcd can do without it"),
        }
    }

    fn budget(&self) -> Result<(), Halt> {
        let copies = self.live_copies().into_iter();
        let change: Vec<_> = copies.map(|name| (name, self.id().clone())).collect();
        let Err(refusal) = DisruptionBudget::default().check(self.state, &change) else {
            return Ok(());
        };
        if let Some(blocked) = refusal.behind {
            let (unit, reason) = (blocked.copy.unit, blocked.reason);
            return fail(format!(
                "{unit} is not ready elsewhere, and UpdateBatch= lets no other copy go down: {reason}"
            ));
        }
        let template = refusal.topics.iter().rev().find_map(|topic| match topic {
            Topic::Template(name) => Some(name.as_str()),
            _ => None,
        });
        wait(format!(
            "the other copies of {} to be ready, since UpdateBatch= lets no more go down",
            template.unwrap_or("its units")
        ))
    }

    /// Over when all that was well before the reboot is ready again.
    fn readiness(&self) -> Result<(), Halt> {
        self.machine()?;
        if self.reboot.answer != Some(Answer::Done) {
            return wait("it to report on its units");
        }
        let mut left = Vec::new();
        for name in self.live_copies() {
            match self.state.condition(self.id(), &name) {
                _ if self.reboot.excused.contains(&name) || run::is_run(&name) => {}
                Condition::Failed(reason) => {
                    return fail(format!(
                        "{name} is not ready after the reboot: {reason}; see `fleetctl explain {name}`"
                    ));
                }
                condition if condition.is_good() => {}
                _ => left.push(name),
            }
        }
        let Some(first) = left.first() else {
            return Ok(());
        };
        let what = format!("{first} to be ready; see `fleetctl explain {first}`");
        Err(Halt::Wait(what, left.len()))
    }
}
