//! A rollout ends, or says truly what it waits for. It ends well only if the version works, and
//! goes back only if it does not.

use super::budget::is_rolled;
use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, family, recipe};
use crate::store::{Key, Value, Write};
use crate::world::M;
use fleet_model::deploy::{Failure, Stage};
use fleet_model::{Progress, State, Unit, UnitName};

impl Picture {
    /// Called before the write is applied.
    pub(super) fn rolled(&self, write: &Write) -> Verdict {
        let (Key::Rollout, Some(Value::Rollout(new))) = write else {
            return Ok(());
        };
        let was_rolling = self
            .store
            .rollout()
            .is_some_and(|old| old.stage == Stage::Rolling);
        match (new.stage, &new.failure) {
            (Stage::Done, _) => self.ended_well(),
            (Stage::Failed, Some(failure)) if was_rolling => self.blamed(failure),
            _ => Ok(()),
        }
    }

    fn ended_well(&self) -> Verdict {
        let crasher = self.store.assignments().find(|(m, name, assignment)| {
            let serial = assignment.unit.serial;
            let status = self.store.status(*m, name).filter(|it| it.serial == serial);
            self.paced(name)
                .is_some_and(|unit| unit.serial == serial && unit.stop == serial)
                && self.store.get(&Key::Presence(*m)).is_some()
                && self.store.hold(*m).is_none()
                && assignment.withdrawn.is_none()
                && status.is_some_and(|status| matches!(status.progress, Progress::Blocked(_)))
                && recipe(&assignment.unit.text).traits.program == Program::Crasher
        });
        self.require(crasher.is_none(), Promise::Rollouts, || {
            format!("a rollout is done, with {crasher:?}")
        })
    }

    /// A sidekick answers for its peer too, which it may have taken down.
    fn blamed(&self, failure: &Failure) -> Verdict {
        let name = &failure.copy.unit;
        let peer = family(name).find_map(|it| it.traits.peer.as_ref().filter(|_| it.name == *name));
        let may_fail = |name: &UnitName| {
            let copies = self.store.assignments().filter(|it| it.1 == name);
            let versions = copies.map(|it| &it.2.unit).chain(self.store.unit(name));
            let mut programs = versions.map(|unit| recipe(&unit.text).traits.program);
            programs.any(|program| program != Program::Daemon) || self.wanted(name).is_none()
        };
        self.require(
            peer.into_iter().chain([name]).any(may_fail),
            Promise::Rollouts,
            || format!("a sound version is blamed for {failure:?}"),
        )
    }

    /// The unit, if it is launched and a rollout that is under way has it in hand.
    fn paced(&self, name: &UnitName) -> Option<&Unit> {
        let (unit, record) = (self.store.unit(name)?, self.store.rollout()?);
        let part = unit.book.rolling.as_ref()?;
        let current = is_rolled(unit) && part.since == record.since && !record.stage.is_over();
        (current && part.paced && unit.desired == State::Launched).then_some(unit)
    }

    /// Whether a copy may still have its old version at rest: its machine is down, or an instance
    /// that moved before it has no machine.
    pub(super) fn awaits_turn(&self, m: M, name: &UnitName) -> bool {
        let is_stranded = |other: &UnitName| {
            self.plan(other).is_some_and(|it| it.moving().is_some()) && !self.runs_well(other)
        };
        self.wanted(name).is_some_and(is_rolled)
            && (!self.hosts[m].is_up || family(name).any(|it| is_stranded(&it.name)))
    }

    pub(super) fn rollouts_settled(&self) -> Verdict {
        let open = self
            .store
            .rollout()
            .filter(|record| !record.stage.is_over());
        let blocked = open.and_then(|record| record.blocked.as_ref());
        let has_reason = blocked.is_some_and(|blocked| !self.runs_well(&blocked.copy.unit));
        self.require(open.is_none() || has_reason, Promise::Rollouts, || {
            format!("{open:?} never ends")
        })
    }
}
