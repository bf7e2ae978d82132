//! `StartAfter=` and `Canary=`. A prerequisite counts as ready when the store says so, and another
//! check holds those verdicts to what systemd did.

use super::budget::is_rolled;
use super::{Picture, Promise, Verdict};
use crate::catalog::{Recipe, covers, family, recipe};
use crate::history::{Fact, Local, Writer};
use crate::store::{Key, Revision, Value};
use crate::world::M;
use fleet_model::deploy::Stage;
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, Reason, Serial, State, Unit, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// For each name, the last revision at which something held of it. `MAX` means that it still does.
type Until = BTreeMap<UnitName, Revision>;

#[derive(Default)]
pub(super) struct Order {
    /// The units with either key, each with its prerequisite. All editions have the same.
    waiting: BTreeMap<UnitName, Option<UnitName>>,
    ready: Until,
    /// It was ready, and no copy was waiting for its turn in a rollout.
    rolled_out: Until,
    /// The revision from which the engine decided on each copy's last start.
    asked: BTreeMap<(M, UnitName), Revision>,
    /// The starts that need wait no longer.
    cleared: BTreeMap<(M, UnitName), BTreeSet<Serial>>,
    /// The instances that the engine has updated since an operator last wrote the rollout.
    updated: BTreeSet<UnitName>,
    /// The templates that have paused since then, with a canary that had served.
    paused: BTreeSet<UnitName>,
    /// The revision of that write.
    commanded_at: Revision,
    /// The units that were getting an earlier version again.
    returning: Until,
    /// The editions that have passed their checks, and the store's revision when they last did.
    served: BTreeMap<(UnitName, usize), Revision>,
    last_assigned: BTreeMap<UnitName, &'static Recipe>,
}

fn held_since(until: &Until, name: &UnitName, revision: Revision) -> bool {
    until.get(name).is_some_and(|last| *last >= revision)
}

fn note(until: &mut Until, holding: BTreeSet<&UnitName>, now: Revision) {
    for (name, last) in until.iter_mut().filter(|it| *it.1 == Revision::MAX) {
        *last = if holding.contains(name) {
            *last
        } else {
            now.saturating_sub(1)
        };
    }
    until.extend(holding.into_iter().map(|it| (it.clone(), Revision::MAX)));
}

impl Picture {
    /// Called before the fact is applied.
    pub(super) fn keeps_order(&mut self, fact: &Fact) -> Verdict {
        match fact {
            Fact::Wrote(writer, revision, writes) => {
                for write in writes {
                    match (writer, write) {
                        (
                            Writer::Engine { seen, .. },
                            (Key::Assignment(m, name), Some(Value::Assignment(new))),
                        ) if new.withdrawn.is_none() => self.ordered(*m, name, new, *seen)?,
                        (Writer::Client, (Key::Rollout, _)) => {
                            self.order.updated.clear();
                            self.order.paused.clear();
                            self.order.commanded_at = *revision;
                        }
                        (_, (Key::Rollout, Some(Value::Rollout(new)))) => {
                            let paused = new.paused.iter().filter(|it| self.is_paused(it));
                            self.order.paused.extend(Vec::from_iter(paused.cloned()));
                        }
                        (_, (Key::Unit(name), Some(Value::Unit(unit)))) => {
                            let traits = &recipe(&unit.text).traits;
                            if traits.after.is_some() || traits.canary {
                                self.order
                                    .waiting
                                    .insert(name.clone(), traits.after.clone());
                            }
                        }
                        _ => {}
                    }
                }
            }
            Fact::On(m, Local::Checked(name, true)) => {
                let edition = self.copy(*m, name).map(|it| it.recipe.edition);
                (self.order.served)
                    .extend(edition.map(|it| ((name.clone(), it), self.store.revision)));
            }
            Fact::On(m, Local::Saved(name, None)) => {
                self.order.cleared.remove(&(*m, name.clone()));
            }
            Fact::On(m, Local::Began(text)) if text.traits.after.is_some() => {
                return self.may_begin(*m, text);
            }
            Fact::Rewound(records) => {
                let order = &mut self.order;
                order.updated.clear();
                let paused = records.rollout().map(|it| &it.paused);
                (order.paused).retain(|it| paused.is_some_and(|all| all.contains(it)));
                order.commanded_at = order.commanded_at.min(records.revision);
                // What had been let go by the time of the backup is so again.
                for (m, name, copy) in records.assignments().filter(|it| !it.2.start_held) {
                    let cleared = order.cleared.entry((m, name.clone())).or_default();
                    cleared.insert(copy.unit.start);
                }
                // The engine may go on from what it knew, until it hears of the restore.
                let all = [
                    &mut order.ready,
                    &mut order.rolled_out,
                    &mut order.returning,
                ];
                let all = all.into_iter().flat_map(|it| it.values_mut());
                (all.chain(order.asked.values_mut()))
                    .for_each(|it| *it = records.revision.min(*it));
            }
            _ => {}
        }
        Ok(())
    }

    fn ordered(&mut self, m: M, name: &UnitName, new: &Assignment, seen: Revision) -> Verdict {
        let text = recipe(&new.unit.text);
        let old = (self.store.assignment(m, name)).filter(|it| it.withdrawn.is_none());
        let is_new_start = old.is_none_or(|old| old.unit.start != new.unit.start);
        let is_new_version = self.paced(name).is_some_and(|it| it.text == new.unit.text)
            && self.store.written(&Key::Unit(name.clone())) <= seen
            && !held_since(&self.order.returning, name, seen);
        // A restored store may have had a copy there that the machine does not.
        let is_there = self.store.hold(m).is_none_or(|it| it.units.contains(name));
        let is_turn =
            is_new_version && is_there && old.is_some_and(|old| old.unit.text != new.unit.text);
        if text.traits.canary {
            self.order.last_assigned.insert(name.clone(), text);
        }
        if is_new_start && text.traits.after.is_some() {
            self.order.asked.insert((m, name.clone()), seen);
        }
        // Its job may have failed, and that the old job is done again says nothing.
        let is_condemned = old.is_some_and(|old| old.start_held && !new.start_held)
            && self.paced(name).is_some_and(|it| it.text != new.unit.text)
            && self.is_returning(name)
            && self
                .store
                .rollout()
                .is_some_and(|it| new.unit.start >= it.since)
            && self.store.written(&Key::Unit(name.clone())) <= seen
            && !self.runs(m, name);
        self.require(!is_condemned, Promise::Order, || {
            format!("{text:?} is let go on m{m} after it was taken back")
        })?;
        if let Some(other) = text.traits.after.as_ref().filter(|_| is_turn) {
            let is_due = held_since(&self.order.rolled_out, other, seen);
            self.require(is_due, Promise::Order, || {
                format!("{name} is updated on m{m} before {other}")
            })?;
        }
        let is_back = is_new_version && old.is_none() && self.order.updated.contains(name);
        if (is_turn || is_back) && text.traits.canary && self.order.commanded_at <= seen {
            self.order.updated.insert(name.clone());
            let all = self.order.updated.iter();
            let updated = Vec::from_iter(all.filter(|it| *it == name || self.is_canary(it)));
            let is_due = updated.len() == 1 || !self.awaits_promotion(name);
            self.require(is_due, Promise::Order, || {
                format!("{updated:?} are updated before a promotion")
            })?;
        }
        Ok(())
    }

    /// Whether an instance that was updated has the version still. One that an operator has
    /// stopped or replaced is out of the rollout.
    fn is_canary(&self, name: &UnitName) -> bool {
        self.paced(name).is_some() && self.copies_of(name).any(|it| !self.is_outdated(name, it.2))
    }

    fn may_begin(&self, m: M, text: &Recipe) -> Verdict {
        let name = &text.name;
        let cleared = self.order.cleared.get(&(m, name.clone()));
        let counters = self.find(m, name).and_then(|it| it.counters);
        let is_boot = self.hosts[m].booted_at == self.now;
        // A boot waits for nothing, but makes no first start.
        let may = (cleared.zip(counters)).is_some_and(|(all, it)| is_boot || all.contains(&it.0));
        self.require(may, Promise::Order, || {
            format!("{text:?} starts on m{m} before its prerequisite was ready")
        })
    }

    /// Called after the fact is applied.
    pub(super) fn note_prerequisites(&mut self, fact: &Fact) {
        let now = match fact {
            Fact::Wrote(_, revision, writes) if !writes.is_empty() => *revision,
            Fact::Rewound(_) | Fact::On(_, Local::Saved(..)) => self.store.revision,
            _ => return,
        };
        if self.order.waiting.is_empty() {
            return;
        }
        let mut order = std::mem::take(&mut self.order);
        let named = order.waiting.values().flatten();
        let ready = BTreeSet::from_iter(named.filter(|it| self.is_met(it)));
        let rolled_out = ready.iter().copied().filter(|it| !self.is_rolling_out(it));
        note(&mut order.rolled_out, rolled_out.collect(), now);
        note(&mut order.ready, ready, now);
        let returning = order.waiting.keys().filter(|it| self.is_returning(it));
        note(&mut order.returning, returning.collect(), now);
        for (m, name, copy) in self.store.assignments() {
            let Some(Some(other)) = order.waiting.get(name) else {
                continue;
            };
            let key = (m, name.clone());
            let asked = order.asked.get(&key).copied().unwrap_or_default();
            // A copy that is ready has started, and going back waits for nothing.
            if held_since(&order.ready, other, asked)
                || self.is_called_ready(m, name)
                || self.predates_release_of(other, copy)
                || held_since(&order.returning, name, asked)
            {
                order
                    .cleared
                    .entry(key)
                    .or_default()
                    .insert(copy.unit.start);
            }
        }
        self.order = order;
    }

    /// A start from before a release needs only an earlier run of the job.
    fn predates_release_of(&self, job: &UnitName, copy: &Assignment) -> bool {
        let part = self.wanted(job).and_then(|it| self.part_in_rollout(it));
        let since = part.map(|it| it.since);
        let has_run = |it: &Recipe| it.name == *job && it.traits.once && self.has_succeeded(it);
        Some(copy.unit.start) < since && family(job).any(has_run)
    }

    fn is_returning(&self, name: &UnitName) -> bool {
        self.store.rollout().is_some_and(|it| {
            !it.stage.is_over()
                && (it.failure.is_some() || it.returning.iter().any(|it| covers(it, name)))
        })
    }

    fn is_called_ready(&self, m: M, name: &UnitName) -> bool {
        let both = self
            .store
            .assignment(m, name)
            .zip(self.store.status(m, name));
        both.is_some_and(|(copy, status)| {
            copy.withdrawn.is_none()
                && status.serial == copy.unit.serial
                && matches!(status.readiness, Some(Readiness::Ready | Readiness::Done))
        })
    }

    fn copies_of<'a>(
        &'a self,
        target: &'a UnitName,
    ) -> impl Iterator<Item = (M, &'a UnitName, &'a Assignment)> {
        let all = self.store.assignments();
        all.filter(|(_, name, it)| it.withdrawn.is_none() && covers(target, name))
    }

    fn is_outdated(&self, name: &UnitName, copy: &Assignment) -> bool {
        (self.store.unit(name)).is_none_or(|it| it.text != copy.unit.text)
    }

    /// Of a job with `RunOnce=` only the wanted version counts, wherever it ran.
    fn is_met(&self, prerequisite: &UnitName) -> bool {
        self.copies_of(prerequisite).any(|(m, name, copy)| {
            self.is_called_ready(m, name)
                && match recipe(&copy.unit.text).traits.once {
                    true => !self.is_outdated(name, copy),
                    false => self.store.get(&Key::Presence(m)).is_some(),
                }
        })
    }

    fn is_rolling_out(&self, prerequisite: &UnitName) -> bool {
        self.copies_of(prerequisite).any(|(m, name, copy)| {
            self.paced(name).is_some()
                && self.store.get(&Key::Presence(m)).is_some()
                && self.is_outdated(name, copy)
        })
    }

    pub(super) fn is_held(&self, m: M, name: &UnitName) -> bool {
        (self.store.assignment(m, name)).is_some_and(|it| it.start_held)
    }

    fn lacks_target(&self, text: &Recipe) -> bool {
        text.traits.target.as_ref().is_some_and(|target| {
            let mut all = family(&text.name).filter(|it| covers(target, &it.name));
            !all.any(|it| {
                let unit = self.store.unit(&it.name);
                it.traits.port.is_some() && unit.is_some_and(|unit| unit.text == it.text)
            })
        })
    }

    pub(super) fn lacks_prerequisite(&self, text: &Recipe) -> bool {
        self.lacks_target(text) || (text.traits.after.as_ref()).is_some_and(|it| !self.is_met(it))
    }

    /// Whether a launched unit names one that does not exist, or lacks the port. It is then
    /// pending even if it runs.
    pub(super) fn names_nothing(&self, name: &UnitName) -> bool {
        let wanted = self.wanted(name).filter(|it| it.desired == State::Launched);
        wanted.map(|it| recipe(&it.text)).is_some_and(|text| {
            let exists = |other: &UnitName| {
                let mut all = family(&text.name).filter(|it| covers(other, &it.name));
                all.any(|it| self.store.unit(&it.name).is_some())
            };
            self.lacks_target(text) || !text.traits.after.iter().all(exists)
        })
    }

    /// Whether a unit that has a machine is rightly pending at rest.
    pub(super) fn truly_waits(&self, name: &UnitName, reason: &Reason) -> bool {
        let held = self.copies_of(name).filter(|it| it.2.start_held);
        let mut held = held.map(|it| recipe(&it.2.unit.text));
        !reason.is_transient()
            && (held.any(|it| self.lacks_prerequisite(it)) || self.names_nothing(name))
    }

    /// Whether the unit's new version has a prerequisite that is not ready, or not rolled out.
    pub(super) fn update_is_held(&self, name: &UnitName) -> bool {
        let unit = self.wanted(name).filter(|it| is_rolled(it));
        let is_behind = |(m, name, copy): (M, &UnitName, &Assignment)| {
            let unit = self
                .wanted(name)
                .filter(|it| self.part_in_rollout(it).is_some());
            let awaits_turn = |it: &Unit| (&it.text, it.stop) != (&copy.unit.text, copy.unit.stop);
            (self.paced(name).is_some() && copy.start_held)
                || (self.hosts[m].is_up && unit.is_some_and(awaits_turn))
        };
        let is_unfinished = |it| self.copies_of(it).any(is_behind);
        unit.map(|it| recipe(&it.text)).is_some_and(|text| {
            self.lacks_prerequisite(text) || text.traits.after.as_ref().is_some_and(is_unfinished)
        })
    }

    /// Whether an open rollout has a version for the copy that waits for a prerequisite or a promotion.
    pub(super) fn further_version_waits(&self, name: &UnitName, copy: &Assignment) -> bool {
        let differs = |it: &Unit| (&it.text, it.stop) != (&copy.unit.text, copy.unit.stop);
        self.paced(name).is_some_and(differs)
            && (self.update_is_held(name) || self.awaits_promotion(name))
    }

    fn awaits_promotion(&self, name: &UnitName) -> bool {
        let rollout = self.store.rollout().filter(|it| it.stage == Stage::Rolling);
        rollout.is_some_and(|it| it.canaries.keys().any(|it| covers(it, name)))
    }

    /// Whether the rollout waits for a promotion, and a machine that is down has its canary.
    pub(super) fn has_lost_its_canary(&self, name: &UnitName) -> bool {
        let template = name.template().unwrap_or_else(|| name.clone());
        let mut copies = self.copies_of(&template);
        self.awaits_promotion(name)
            && copies.any(|(m, it, copy)| {
                !self.hosts[m].is_up && self.paced(it).is_some() && !self.is_outdated(it, copy)
            })
    }

    /// Before a promotion, an instance without a machine is placed with a version that it has had.
    pub(super) fn versions_to_place(&self, name: &UnitName) -> Vec<&'static Recipe> {
        let part = self
            .wanted(name)
            .filter(|it| is_rolled(it) && self.awaits_promotion(name));
        let previous = part.and_then(|it| it.book.rolling.as_ref()?.previous.as_ref());
        let last = previous.and(self.order.last_assigned.get(name).copied());
        Vec::from_iter(
            previous
                .map(|it| recipe(&it.content.text))
                .into_iter()
                .chain(last),
        )
    }

    /// Whether the template, or that of the instance, has had a canary that served, and no
    /// promotion. A canary that fails over gets its old version again, and one that an operator
    /// replaces makes room for no other.
    pub(super) fn is_paused(&self, name: &UnitName) -> bool {
        let template = name.template().unwrap_or_else(|| name.clone());
        let is_canary = |((name, edition), at): (&(UnitName, usize), &Revision)| {
            let is_recent = self.store.rollout().is_some_and(|it| *at >= it.asked);
            let instances = family(name)
                .filter(|it| it.name == *name || (is_recent && covers(&template, &it.name)));
            let mut wanted = instances.filter_map(|it| self.store.unit(&it.name));
            covers(&template, name) && wanted.any(|it| recipe(&it.text).edition == *edition)
        };
        self.awaits_promotion(name)
            && (self.order.paused.contains(&template) || self.order.served.iter().any(is_canary))
    }
}
