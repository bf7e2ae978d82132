//! A rollout ends, or says truly what it waits for. It ends well only if the version works, and
//! goes back only if it does not.

use super::budget::is_rolled;
use super::{Picture, Promise, Verdict};
use crate::catalog::{Port, Program, Recipe, family, recipe};
use crate::history::Writer;
use crate::store::{Key, Revision, Value, Write, number};
use crate::world::M;
use fleet_model::deploy::{Blocked, Failure, Rolling, Stage};
use fleet_model::{Assignment, Reason, State, Unit, UnitName};

impl Picture {
    /// Called before the write is applied.
    pub(super) fn rolled(&self, writer: Writer, write: &Write) -> Verdict {
        let (Writer::Engine { seen, .. }, (Key::Rollout, Some(Value::Rollout(new)))) =
            (writer, write)
        else {
            return Ok(());
        };
        let was_rolling = self
            .store
            .rollout()
            .is_some_and(|old| old.stage == Stage::Rolling);
        match (new.stage, &new.failure) {
            (Stage::Done, _) => self.ended_well(seen),
            (Stage::RolledBack, _) => self.went_back(seen),
            (Stage::Failed, Some(failure)) if was_rolling => self.blamed(failure),
            _ => Ok(()),
        }
    }

    /// The copies that the rollout has in hand, on machines that the engine knew to be at work.
    fn rolled_copies(&self, seen: Revision) -> impl Iterator<Item = (&Unit, &Assignment)> {
        self.store.assignments().filter_map(move |(m, name, copy)| {
            let is_known = |key| self.store.written(&key) <= seen;
            let at_work = self.store.get(&Key::Presence(m)).is_some()
                && self.store.hold(m).is_none()
                && [Key::Presence(m), Key::Unit(name.clone())]
                    .into_iter()
                    .all(is_known);
            // With its record unreadable from the start, nothing tells that it is in the rollout.
            let is_planned = |unit: &&Unit| {
                let since = unit.book.rolling.as_ref().map(|it| it.since);
                self.plan(name).map(|plan| plan.serial) >= since
            };
            let unit = self
                .paced(name)
                .filter(is_planned)
                .filter(|_| at_work && copy.withdrawn.is_none());
            Some((unit?, copy))
        })
    }

    fn ended_well(&self, seen: Revision) -> Verdict {
        let since = self.store.rollout().map_or(0, |it| it.since);
        let wrong = self.rolled_copies(seen).find(|(unit, copy)| {
            let text = recipe(&unit.text);
            // A rollback runs no job.
            let crashes = text.traits.program.always_fails() && !self.has_succeeded(text);
            unit.text != copy.unit.text || (crashes && unit.stop >= since)
        });
        self.require(wrong.is_none(), Promise::Rollouts, || {
            format!("a rollout is done, with {wrong:?}")
        })
    }

    fn went_back(&self, seen: Revision) -> Verdict {
        let wrong = self.rolled_copies(seen).find(|(unit, copy)| {
            let part = unit.book.rolling.as_ref();
            unit.text != copy.unit.text || part.is_some_and(|it| it.previous.is_some())
        });
        self.require(wrong.is_none(), Promise::Rollouts, || {
            format!("a rollout has gone back, but for {wrong:?}")
        })
    }

    /// Whether the unit has failed with a version that others of its family have yet to get.
    pub(super) fn holds_others_back(&self, name: &UnitName) -> bool {
        let waits = |(_, other, copy): (_, &UnitName, &Assignment)| {
            let unit = self.wanted(other).filter(|unit| is_rolled(unit));
            family(name).any(|it| it.name == *other)
                && unit
                    .is_some_and(|unit| unit.text != copy.unit.text || unit.stop != copy.unit.stop)
        };
        let crashes = |it: &Recipe| {
            let unit = self.wanted(&it.name);
            it.traits.program.always_fails() && unit.is_some_and(|unit| unit.text == it.text)
        };
        family(name).any(crashes) && self.store.assignments().any(waits)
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
        let has_fixed_port =
            |it: &Unit| matches!(recipe(&it.text).traits.port, Some(Port::Fixed(_)));
        let finds_it_taken = matches!(failure.reason, Reason::NoEligibleMachine { .. })
            && self.wanted(name).is_some_and(has_fixed_port);
        self.require(
            finds_it_taken || peer.into_iter().chain([name]).any(may_fail),
            Promise::Rollouts,
            || format!("a sound version is blamed for {failure:?}"),
        )
    }

    /// The unit, if it is launched and a rollout that is under way has it in hand.
    pub(super) fn paced(&self, name: &UnitName) -> Option<&Unit> {
        let unit = self.store.unit(name)?;
        (self.part_in_rollout(unit)?.paced && unit.desired == State::Launched).then_some(unit)
    }

    /// The unit's part in the rollout that is under way, if its last write was made for that.
    pub(super) fn part_in_rollout<'a>(&self, unit: &'a Unit) -> Option<&'a Rolling> {
        let open = self.store.rollout().filter(|it| !it.stage.is_over())?;
        let part = unit.book.rolling.as_deref();
        part.filter(|it| is_rolled(unit) && it.since == open.since)
    }

    /// Whether a copy may still have its old version at rest: its machine is down, or an instance
    /// that went before it has failed or has no machine.
    pub(super) fn awaits_turn(&self, m: M, name: &UnitName) -> bool {
        let is_stranded = |other: &UnitName| {
            self.plan(other).is_some_and(|it| it.moving().is_some()) && !self.runs_well(other)
        };
        self.wanted(name).is_some_and(is_rolled)
            && (!self.hosts[m].is_up
                || self.holds_others_back(name)
                || self.is_paused(name)
                || self.has_lost_its_canary(name)
                || self.update_is_held(name)
                || family(name).any(|it| is_stranded(&it.name) || self.finds_no_port(&it.name)))
    }

    /// Whether the unit's new version has a fixed port that no machine can give it.
    fn finds_no_port(&self, name: &UnitName) -> bool {
        let text = self
            .wanted(name)
            .filter(|it| is_rolled(it))
            .map(|it| recipe(&it.text));
        text.is_some_and(|it| it.traits.port.is_some() && self.suits_none(it))
    }

    pub(super) fn rollouts_settled(&self) -> Verdict {
        let open = self
            .store
            .rollout()
            .filter(|record| !record.stage.is_over());
        let blocked = open.and_then(|record| record.blocked.as_ref());
        let has_reason =
            blocked.is_some_and(
                |Blocked { copy, .. }| match copy.machine.as_ref().map(number) {
                    Some(m) => {
                        !self.hosts[m].is_up
                            || !self.is_well(m, &copy.unit)
                            || self.holds_others_back(&copy.unit)
                            || self.update_is_held(&copy.unit)
                            || self.finds_no_port(&copy.unit)
                    }
                    None => !self.runs_well(&copy.unit),
                },
            );
        let is_paused = open.is_some_and(|it| it.paused.iter().any(|it| self.is_paused(it)));
        self.require(
            open.is_none() || has_reason || is_paused,
            Promise::Rollouts,
            || format!("{open:?} never ends"),
        )
    }
}
