//! Takes the reboot one stage further, or notes why it waits.

use super::waits::{Halt, Turn};
use super::{Timer, jobs};
use crate::place::Cluster;
use fleet_model::UnitName;
use fleet_model::reboot::{End, Reboot, Stage};

/// What the leader is to store, in one transaction.
#[derive(Debug)]
pub struct Next {
    pub reboot: Reboot,
    /// What the drain of the machine that was in hand becomes, if it changes.
    pub drained: Option<bool>,
    /// Jobs that have had their `FinishSec=`, and that the reboot stops.
    pub cut: Vec<UnitName>,
}

/// To be called after [`place`](crate::place()), and now and then while a reboot is under way.
pub fn advance(cluster: &Cluster, timer: &mut Timer) -> Option<Next> {
    let state = cluster.state();
    // Until all that is due is decided, the plans may not show the drain.
    let old = (state.reboot()).filter(|it| it.is_understood() && !cluster.has_work())?;
    let target = old.target()?;
    timer.tick(old, state.now());
    let jobs = match old.stage {
        Stage::AwaitingCommand | Stage::AwaitingReboot => jobs::running(state, &target.machine.id),
        _ => Vec::new(),
    };
    let jobs_for = timer.jobs_for(!jobs.is_empty());
    let turn = Turn {
        state,
        reboot: old,
        target,
        jobs,
        jobs_for,
    };
    let mut next = Next {
        reboot: Reboot {
            reason: String::new(),
            job: None,
            ..old.clone()
        },
        drained: None,
        cut: Vec::new(),
    };
    // A machine that is told to reboot may do so at any moment, and no other must go with it.
    let may_go_down = old.stage == Stage::Rebooting && turn.is_in_old_boot();
    match turn.next_stage() {
        _ if old.cancel && !may_go_down => next.cancel(&turn),
        Ok(stage) => next.enter(stage, &turn),
        Err(halt) => next.halt(halt, timer),
    }
    (next.reboot != *old).then_some(next)
}

impl Next {
    fn enter(&mut self, stage: Stage, turn: &Turn) {
        let reboot = &mut self.reboot;
        if matches!(stage, Stage::Command | Stage::Rebooting) && !reboot.takes_copies_down() {
            reboot.excused = turn.failing();
        }
        match stage {
            Stage::Draining if !turn.state.is_drained(&turn.target.machine.id) => {
                self.set_drained(true);
            }
            Stage::Rebooting => {
                self.cut = Vec::from_iter(turn.jobs.iter().map(|it| it.0.clone()));
                reboot.excused.extend(self.cut.iter().cloned());
            }
            Stage::Queued => {
                self.undrain();
                self.reboot.excused.clear();
                self.reboot.done += 1;
                self.reboot.end = self.reboot.target().is_none().then_some(End::Done);
            }
            _ => {}
        }
        (self.reboot.stage, self.reboot.answer) = (stage, None);
        self.reboot.detail.clear();
    }

    fn halt(&mut self, halt: Halt, timer: &mut Timer) {
        let reboot = &mut self.reboot;
        match halt {
            Halt::Fail(why) => (reboot.reason, reboot.end) = (why, Some(End::Failed)),
            Halt::Job(name) => {
                reboot.reason = format!("the job of {name} to end, or its FinishSec= to run out");
                reboot.job = Some(name);
            }
            Halt::Wait(what, left) => {
                reboot.reason = what;
                if timer.stalled_for(left) >= reboot.timeout() {
                    let (seconds, what) = (reboot.timeout_sec, &reboot.reason);
                    reboot.reason = format!("waited {seconds} s in vain for {what}");
                    reboot.end = Some(End::Failed);
                }
            }
        }
    }

    /// A machine that may be in mid-upgrade, or not yet well again, stays drained. So does one
    /// whose record may not be readable, since it could not be rewritten.
    fn cancel(&mut self, turn: &Turn) {
        let machine = turn.state.machine(&turn.target.machine.id);
        let is_aside = machine.is_some_and(|it| it.is_aside());
        if !self.reboot.takes_copies_down() && self.reboot.stage != Stage::Queued && !is_aside {
            self.undrain();
        }
        self.reboot.end = Some(End::Cancelled);
    }

    fn undrain(&mut self) {
        if self.reboot.target().is_some_and(|it| it.undrain) {
            self.set_drained(false);
        }
    }

    fn set_drained(&mut self, drained: bool) {
        if let Some(target) = self.reboot.machines.get_mut(self.reboot.done) {
            (target.undrain, self.drained) = (drained, Some(drained));
        }
    }
}
