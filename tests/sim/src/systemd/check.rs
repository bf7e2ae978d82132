//! The unit that checks a service. It runs while the service is active, and stops before it.

use super::{Manager, Phase, Service};
use crate::agent;
use crate::catalog::{Program, READY_TIMEOUT};
use crate::history::Local;
use crate::world::{CALM, Ms};
use fleet_model::UnitName;
use fleet_planner::converge::{Check, CheckState, Event, JobKind};

/// How long `fleet-helper` waits for the agent to unlist a copy that is to stop.
const UNLISTING_LIMIT: Ms = 5_000;
/// How long it then gives the forwarders to hear of that.
const SPREAD: Ms = 500;
const PAUSE: Ms = 50;

#[derive(Clone, Copy)]
pub(super) struct CheckUnit {
    state: CheckState,
    has_passed: bool,
    /// Tells the timers of this state from those of earlier ones.
    stint: u64,
}

impl Service {
    pub(super) fn verdict(&self) -> Check {
        let state = match self.check {
            Some(check) => check.state,
            // A forwarder never exits in the model.
            None if self.file.is_some_and(|it| it.recipe.is_socket()) => CheckState::Passing,
            None if self.job.is_some() => CheckState::Leaving,
            None => CheckState::Waiting,
        };
        let (failures, answer) = (0, String::new());
        Check {
            state,
            failures,
            answer,
        }
    }
}

impl Manager<'_> {
    /// `Upholds=`.
    pub(super) fn uphold_check(&mut self, name: &UnitName) {
        let unit = self.unit(name);
        let is_up = unit.phase == Phase::Active && !unit.has_job(JobKind::Stop);
        let Some(file) = unit.file.filter(|it| it.has_check && is_up) else {
            return;
        };
        self.set_check(name, CheckState::Waiting);
        match file.recipe.traits.program {
            Program::Hung => self.check_later(name, READY_TIMEOUT, |manager, name| {
                manager.set_check(name, CheckState::Failing)
            }),
            // Some copies pass only after `ReadySec=`.
            _ => {
                let slowest = [100, 100, 100, 7_000][self.0.rng.usize(..4)];
                let delay = self.0.rng.u64(1..slowest);
                self.check_later(name, delay, |manager, name| manager.probe(name, true));
            }
        }
    }

    fn probe(&mut self, name: &UnitName, passes: bool) {
        let state = match passes {
            true => CheckState::Passing,
            false => CheckState::Failing,
        };
        self.set_check(name, state);
        let program = self.unit(name).file.map(|it| it.recipe.traits.program);
        if program == Some(Program::Flapper) && (self.0.now < CALM || !passes) {
            let delay = self.0.rng.u64(1..12_000);
            self.check_later(name, delay, move |it, name| it.probe(name, !passes));
        }
    }

    /// Runs the check's stop job, and says whether that has changed anything.
    pub(super) fn stop_check(&mut self, name: &UnitName) -> bool {
        let check = self.unit(name).check;
        let Some(check) = check.filter(|it| it.state != CheckState::Leaving) else {
            return false;
        };
        self.set_check(name, CheckState::Leaving);
        match check.has_passed {
            true => self.await_unlisting(name, self.0.now + UNLISTING_LIMIT),
            false => self.kill_check(name),
        }
        true
    }

    fn await_unlisting(&mut self, name: &UnitName, limit: Ms) {
        match self.0.machines[self.1].listed.contains(name) && self.0.now < limit {
            true => self.check_later(name, PAUSE, move |it, name| it.await_unlisting(name, limit)),
            false => self.check_later(name, SPREAD, |it, name| it.kill_check(name)),
        }
    }

    pub fn kill_check(&mut self, name: &UnitName) {
        if self.unit(name).check.take().is_some() {
            agent::signal(self.0, self.1, name, Event::CheckChanged);
            self.uphold_check(name);
        }
    }

    fn set_check(&mut self, name: &UnitName, state: CheckState) {
        let (stint, passes) = (self.0.unique(), state == CheckState::Passing);
        let check = &mut self.unit(name).check;
        *check = Some(CheckUnit {
            state,
            has_passed: passes || check.is_some_and(|it| it.has_passed),
            stint,
        });
        if state != CheckState::Leaving {
            self.0.note_on(self.1, Local::Checked(name.clone(), passes));
        }
        agent::signal(self.0, self.1, name, Event::CheckChanged);
    }

    fn check_later(
        &mut self,
        name: &UnitName,
        delay: Ms,
        action: impl FnOnce(&mut Manager, &UnitName) + 'static,
    ) {
        let stint = |manager: &mut Manager, name: &UnitName| Some(manager.unit(name).check?.stint);
        let (m, name, then) = (self.1, name.clone(), stint(self, name));
        self.0.after(delay, move |world| {
            let mut manager = Manager(world, m);
            if stint(&mut manager, &name) == then {
                action(&mut manager, &name);
                manager.dispatch();
            }
        });
    }
}
