//! Planned moves have a cause, and a drain leaves behind only what cannot go.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, capacity, family, recipe};
use crate::history::Writer;
use crate::store::{Key, Revision, Value, Write};
use crate::world::M;
use fleet_model::moves::{Stay, is_own_failure};
use fleet_model::{Assignment, Cause, Plan, Progress, Reason, UnitName};

/// The unit, and all that `MachineOf=` ties to it.
fn group(name: &UnitName) -> impl Iterator<Item = &UnitName> {
    let lead = |unit: &'static Recipe| unit.traits.peer.as_ref().unwrap_or(&unit.name);
    let own = family(name).find(|it| it.name == *name).map(lead);
    family(name)
        .filter(move |it| Some(lead(it)) == own)
        .map(|it| &it.name)
}

impl Picture {
    /// Called before the write is applied.
    pub(super) fn moved(&self, writer: Writer, write: &Write) -> Verdict {
        match (writer, write) {
            (
                Writer::Engine { seen, .. },
                (Key::Assignment(m, name), Some(Value::Assignment(assignment))),
            ) => self.has_cause(*m, name, assignment, seen),
            _ => Ok(()),
        }
    }

    pub(super) fn runs_well(&self, name: &UnitName) -> bool {
        (0..self.hosts.len()).any(|m| self.hosts[m].is_up && self.is_well(m, name))
    }

    pub(super) fn is_well(&self, m: M, name: &UnitName) -> bool {
        self.store
            .status(m, name)
            .is_some_and(|status| status.progress == Progress::Settled)
    }

    pub(super) fn is_drained(&self, m: M) -> bool {
        self.store.number(&Key::Drain(m)) == 1
    }

    fn has_cause(&self, m: M, name: &UnitName, assignment: &Assignment, seen: Revision) -> Verdict {
        let is_same_move = |old: &&Assignment| old.withdrawn == assignment.withdrawn;
        let old = self.store.assignment(m, name).filter(is_same_move);
        // Such a write begins no move, and only a stop is a cause for it.
        if let Some(old) = old.filter(|old| old.withdrawn.is_some() && *old != assignment) {
            return self.require(assignment.unit.stop > old.unit.stop, Promise::Moves, || {
                format!("the tombstone of {name} on m{m} changes without a stop")
            });
        }
        let known = self.store.written(&Key::Drain(m)) <= seen;
        let (drained, text) = (self.is_drained(m), recipe(&assignment.unit.text));
        let caused = match &assignment.withdrawn {
            None => {
                // An update may cross the machine's handing the unit over. It then does so again.
                let crossed = self
                    .find(m, name)
                    .is_some_and(|it| it.handed_over_at > seen);
                let new = self.store.assignment(m, name).is_none()
                    && self.store.hold(m).is_none()
                    && !crossed;
                return self.require(!(new && known && drained), Promise::Moves, || {
                    format!("{name} is placed on the drained m{m}")
                });
            }
            Some(Cause::Drained) => drained || !known,
            Some(Cause::Rebalanced) => self.store.get(&Key::Rebalance).is_some(),
            Some(Cause::KeptFailing { .. }) => {
                text.traits.patience.is_some() && text.traits.program != Program::Daemon
            }
            Some(_) => return Ok(()),
        };
        self.require(caused && assignment.movable, Promise::Moves, || {
            format!(
                "{text:?} must not leave m{m} for {:?}",
                assignment.withdrawn
            )
        })
    }

    /// Whether the machine has the unit, or would take it as far as drains and capacity go.
    pub(super) fn admits(&self, m: M, unit: &Recipe) -> bool {
        let fits =
            unit.traits.reserve == 0 || self.reserved(m) + unit.traits.reserve <= capacity(m);
        self.is_live(m, &unit.name) || (fits && !self.is_drained(m))
    }

    fn reserved(&self, m: M) -> u64 {
        let here = self.store.assignments().filter(|(at, ..)| *at == m);
        here.map(|(_, _, assignment)| recipe(&assignment.unit.text).traits.reserve)
            .sum()
    }

    pub(super) fn plan(&self, name: &UnitName) -> Option<&Plan> {
        match self.store.get(&Key::Plan(name.clone()))? {
            Value::Plan(plan) => Some(plan),
            _ => None,
        }
    }

    pub(super) fn moves_settled(&self) -> Verdict {
        for (m, name, assignment) in self
            .store
            .assignments()
            .filter(|(m, ..)| self.hosts[*m].is_up)
        {
            let (text, plan) = (recipe(&assignment.unit.text), self.plan(name));
            let troubled = |name| {
                family(name).any(|it| self.wanted(&it.name).is_some() && !self.runs_well(&it.name))
            };
            let moving = plan.and_then(Plan::moving);
            self.require(
                moving.is_none_or(|it| it.failed.is_some() && troubled(name)),
                Promise::Moves,
                || format!("{name} is still moving: {moving:?}"),
            )?;
            let updates = plan
                .and_then(|plan| plan.travel.as_ref())
                .map(|it| &it.updates);
            let is_over = updates.is_none_or(Vec::is_empty)
                || self.holds_others_back(name)
                || (!self.is_well(m, name) && self.further_version_waits(name, assignment))
                || (assignment.start_held && self.lacks_prerequisite(text))
                || (text.traits.once && self.is_in_doubt(text));
            self.require(is_over, Promise::Rollouts, || {
                format!("{name} is still being updated: {updates:?}")
            })?;
            // A machine on hold keeps what it has, whether or not that fits.
            self.require(
                self.reserved(m) <= capacity(m) || self.hosts[m].was_held,
                Promise::Moves,
                || format!("m{m} is overbooked"),
            )?;
            let grouped = group(name).any(|other| other != name);
            // A move in mid-rollout may bring the new version.
            let wanted = self.paced(name).map_or(text, |it| recipe(&it.text));
            let suits = |other| self.suits(other, text) && self.suits(other, wanted);
            let elsewhere = (0..self.hosts.len()).any(|other| other != m && suits(other));
            let has_failed = |unit| {
                let mut up = (0..self.hosts.len()).filter(|m| self.hosts[*m].is_up);
                up.any(|m| self.is_live(m, unit) && !self.answers(m, unit))
            };
            let stays = plan.and_then(Plan::stays);
            let true_to_life = match stays {
                None => !self.is_drained(m),
                Some(Stay::Global) => text.traits.global,
                Some(Stay::Pinned { .. }) => !assignment.movable,
                Some(Stay::Paused { unit }) => !self.runs_well(unit) && has_failed(unit),
                Some(Stay::Behind { unit, reason }) => group(unit).any(|it| {
                    self.wanted(it).is_some()
                        && !self.runs_well(it)
                        && has_failed(it) == is_own_failure(reason)
                }),
                Some(Stay::Nowhere {
                    reason:
                        Reason::UnitNotReady { .. }
                        | Reason::NoSuchUnit { .. }
                        | Reason::NoSuchPort { .. },
                }) => self.lacks_prerequisite(text),
                Some(Stay::Nowhere { .. }) if self.is_drained(m) => grouped || !elsewhere,
                Some(Stay::Nowhere { .. } | Stay::Exhausted) => text.traits.patience.is_some(),
                Some(_) => false,
            };
            self.require(true_to_life, Promise::Moves, || {
                format!("{text:?} stays on m{m} with {stays:?}")
            })?;
        }
        let left_over = self.store.get(&Key::Rebalance).is_some();
        self.require(!left_over, Promise::Moves, || {
            "the rebalance never ends".into()
        })
    }
}
