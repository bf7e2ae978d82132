//! Rollouts, and which version each copy is to have while one lasts.
//!
//! The units' records get the new version at once. A copy keeps its old one until its plan has an
//! [`Update`] for it, which lasts until the copy is ready again.

use super::units::{Spec, no_rules};
use super::{Condition, Event, State, template_or_self};
use fleet_model::deploy::{Rolling, Rollout, Stage};
use fleet_model::moves::Update;
use fleet_model::{MachineId, Plan, Rules, Unit, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Debug, Default)]
pub(super) struct Rollouts {
    /// Those that are not over.
    active: BTreeMap<String, Rollout>,
    /// Those whose records cannot be read.
    unreadable: BTreeSet<String>,
    /// The units that name each rollout, over or not.
    members: HashMap<String, BTreeSet<UnitName>>,
    /// For the units of a rollout that is set aside or may wait, the version that they last
    /// had. A move or a failover must not spread the new one.
    kept: HashMap<UnitName, Spec>,
    /// Those of them whose version is that of an assignment, and no guess.
    had: BTreeSet<UnitName>,
}

impl State {
    pub fn set_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        // What else the record says is only for those who follow it.
        let terms = |it: &Rollout| {
            let pace = (it.is_stalled(), it.canaries.len(), it.restart);
            (it.since, it.stage, pace)
        };
        let before = self.rollouts.active.remove(name).as_ref().map(terms);
        let active = rollout.filter(|rollout| !rollout.stage.is_over());
        let after = active.as_ref().map(terms);
        if before.map(|it| (it.0, it.1)) != after.map(|it| (it.0, it.1)) {
            self.stop_timing(name);
        }
        let changed = before != after;
        let active = active.map(|rollout| (name.to_owned(), rollout));
        self.rollouts.active.extend(active);
        self.rollout_changed(name, changed);
    }

    pub fn set_rollout_aside(&mut self, name: &str, aside: bool) {
        let changed = match aside {
            true => self.rollouts.unreadable.insert(name.to_owned()),
            false => self.rollouts.unreadable.remove(name),
        };
        self.rollout_changed(name, changed);
    }

    fn rollout_changed(&mut self, name: &str, for_members: bool) {
        self.events.push(Event::Rollout(name.to_owned()));
        let members = self.rollouts.members.get(name).filter(|_| for_members);
        for member in members.cloned().unwrap_or_default() {
            self.keep_version(&member);
            self.renew_booking(&member);
            self.review_machines_of(&member);
            self.events.push(Event::Named(member));
        }
    }

    pub(super) fn index_rollout(
        &mut self,
        name: &UnitName,
        old: Option<&Unit>,
        new: Option<&Unit>,
    ) {
        let members = &mut self.rollouts.members;
        let rollout = |unit: Option<&Unit>| Some(unit?.book.rolling.as_ref()?.rollout.clone());
        if let Some(old) = rollout(old) {
            let set = members.get_mut(&old);
            if set.is_some_and(|set| set.remove(name) && set.is_empty()) {
                members.remove(&old);
            }
            self.events.push(Event::Rollout(old));
        }
        if let Some(new) = rollout(new) {
            members.entry(new.clone()).or_default().insert(name.clone());
            self.events.push(Event::Rollout(new));
        }
    }

    pub fn is_rolling(&self) -> bool {
        let mut names = self.rollouts.active.keys();
        names.any(|name| self.rollout(name).is_some())
    }

    /// The rollout, unless it is over or set aside.
    pub fn rollout(&self, name: &str) -> Option<&Rollout> {
        let rollout = self.rollouts.active.get(name);
        rollout.filter(|_| !self.is_rollout_aside(name))
    }

    fn is_rollout_aside(&self, name: &str) -> bool {
        let rollout = self.rollouts.active.get(name);
        self.rollouts.unreadable.contains(name)
            || rollout.is_some_and(|rollout| matches!(rollout.stage, Stage::Other(_)))
    }

    /// The units whose last write was made for the rollout, or may have been.
    pub fn rollout_members(&self, name: &str, rollout: &Rollout) -> Vec<UnitName> {
        let named = self.rollouts.members.get(name).into_iter().flatten();
        let is_in = |member: &&UnitName| {
            let spec = self.unit(member);
            spec.is_some_and(|spec| spec.unit.is_in(name, rollout))
        };
        let is_recent = |it: &&UnitName| self.plan(it).is_some_and(|it| it.serial >= rollout.since);
        let unread = self.never_read().filter(is_recent);
        named.filter(is_in).chain(unread).cloned().collect()
    }

    /// The rollout that has the unit in hand, and the unit's part in it.
    pub fn rollout_of(&self, name: &UnitName) -> Option<(&Rollout, &Rolling)> {
        let unit = &self.wanted(name)?.unit;
        let part = unit.book.rolling.as_deref()?;
        let rollout = self.rollout(&part.rollout)?;
        unit.is_in(&part.rollout, rollout)
            .then_some((rollout, part))
    }

    /// Whether a failure of the unit's version would still bring the one before it back.
    pub fn may_go_back(&self, name: &UnitName) -> bool {
        let rollout = self.rollout_of(name).filter(|(it, _)| !it.restart);
        let stage = rollout.map(|(rollout, _)| rollout.stage);
        matches!(stage, Some(Stage::Rolling | Stage::Failed))
    }

    /// Whether a copy that has failed will get the version before its own, with no one's help.
    pub fn is_about_to_go_back(&self, id: &MachineId, name: &UnitName) -> bool {
        let paced = (self.rollout_of(name)).filter(|(it, part)| part.paced && !it.is_stalled());
        paced.is_some_and(|(rollout, _)| match self.is_outdated(id, name) {
            true => rollout.stage == Stage::GoingBack,
            false => self.may_go_back(name) && self.has_new_version(name),
        })
    }

    /// Whether a copy in the unit's budget waits for its turn, and has something to lose by it.
    pub fn would_spread(&self, name: &UnitName) -> bool {
        let template = template_or_self(self.lead(name));
        let instances = self.instances(&template);
        let mut members = instances.flat_map(|lead| self.with_sidekicks(lead));
        members.any(|member| {
            self.live_copies(member).any(|(id, _, _)| {
                self.is_held_back(id, member)
                    && !matches!(self.condition(id, self.lead(member)), Condition::Failed(_))
            })
        })
    }

    /// Whether the record of a rollout that goes back names this copy as one that has failed, and
    /// other copies could still fail the same way. It tells so even if the copy's plan is lost.
    pub fn stops_going_back(&self, id: &MachineId, name: &UnitName) -> bool {
        let rollout = self.rollout_of(name).map(|(rollout, _)| rollout);
        let names_it = |rollout: &Rollout| {
            let blamed = rollout.failure.iter().map(|it| &it.copy);
            let mut named = blamed.chain(rollout.blocked.iter().map(|it| &it.copy));
            named.any(|it| it.unit == *name && it.machine.as_ref() == Some(id))
        };
        rollout.is_some_and(|it| it.stage == Stage::GoingBack && names_it(it))
            && self.would_spread(name)
    }

    /// The unit's part in the rollout that its last write was made for, over or not.
    pub fn part(&self, name: &UnitName) -> Option<&Rolling> {
        let unit = &self.wanted(name)?.unit;
        let part = unit.book.rolling.as_deref();
        part.filter(|part| part.serial == unit.serial)
    }

    pub fn is_in_rollout_aside(&self, name: &UnitName) -> bool {
        let part = self.part(name);
        part.is_some_and(|it| self.is_rollout_aside(&it.rollout))
    }

    /// Notes the version that the unit is to fail over with, if that is not its record's.
    pub(super) fn keep_version(&mut self, name: &UnitName) {
        let any = !self.rollouts.active.is_empty() || !self.rollouts.unreadable.is_empty();
        // The new version may have to wait for `promote`, or for a migration.
        let may_wait = |it: &Rollout| {
            let is_ordered = self
                .unit(name)
                .is_some_and(|it| !it.rules.start.after.is_empty());
            it.stage == Stage::Rolling && (!it.canaries.is_empty() || (is_ordered && !it.restart))
        };
        let may_wait = || self.rollout_of(name).is_some_and(|(it, _)| may_wait(it));
        if !(any && (self.is_in_rollout_aside(name) || may_wait())) {
            self.rollouts.kept.remove(name);
            self.rollouts.had.remove(name);
            return;
        }
        // Which copy of a global unit is a canary is chance.
        let is_telling = self.is_in_rollout_aside(name) || !self.is_global(name);
        let had = self
            .copies(name)
            .next()
            .filter(|_| is_telling)
            .map(|(_, _, copy)| {
                let mut unit = copy.assignment.unit.clone();
                // A withdrawal gives the old version the new one's serial.
                if let Some(new) = self.unit(name).filter(|new| needs_turn(&unit, &new.unit)) {
                    unit.serial = unit.serial.min(new.unit.serial.saturating_sub(1));
                }
                let (rules, relations) = (copy.rules.clone(), copy.relations.clone());
                Spec {
                    unit,
                    rules,
                    relations,
                }
            });
        let is_guessed = had.is_none() && !(is_telling && self.rollouts.had.contains(name));
        if is_guessed {
            self.rollouts.had.remove(name);
            match self.previous_version(name) {
                Some(previous) => self.rollouts.kept.insert(name.clone(), previous),
                None => self.rollouts.kept.remove(name),
            };
        } else if let Some(had) = had {
            self.rollouts.had.insert(name.clone());
            self.rollouts.kept.insert(name.clone(), had);
        }
    }

    /// A new leader would not know what a unit had that has been left without a machine, so this
    /// one must not go by it either.
    pub(super) fn review_kept_version(&mut self, name: &UnitName) {
        let is_settled = |it: &Plan| it.pending.is_some() || it.only_companion;
        if self.rollouts.had.contains(name)
            && self.copies(name).next().is_none()
            && self.plan(name).is_none_or(is_settled)
            && !self.is_in_rollout_aside(name)
        {
            self.rollouts.had.remove(name);
            self.keep_version(name);
            self.events.push(Event::Named(name.clone()));
        }
    }

    /// With no assignment left to tell, the version from before the rollout is the safe guess.
    fn previous_version(&self, name: &UnitName) -> Option<Spec> {
        let new = &self.unit(name)?.unit;
        let previous = new.book.rolling.as_ref()?.previous.as_ref()?;
        let unit = Unit {
            text: previous.content.text.clone(),
            extras: previous.content.extras.clone().into(),
            // A status of this version must not pass for one of the new version.
            serial: new.serial.saturating_sub(1),
            start: previous.start,
            stop: previous.stop,
            ..new.for_machine()
        };
        Some(Spec::read(name, unit))
    }

    /// Whether the copy has the new version of a rollout that keeps it from other copies for now.
    pub fn has_had_its_turn(&self, id: &MachineId, name: &UnitName) -> bool {
        self.rollouts.kept.contains_key(name)
            && self.rollout_of(name).is_some_and(|(_, part)| part.paced)
            && self.has_content(id, name)
    }

    /// The version that the unit would get on a new machine.
    pub fn to_place(&self, name: &UnitName) -> Option<&Spec> {
        self.kept(name).or_else(|| self.unit(name))
    }

    /// A unit whose turn has come goes by the new version, unless that was the turn of an earlier
    /// version and others are the canaries of this one.
    fn kept(&self, name: &UnitName) -> Option<&Spec> {
        let is_surplus = |it: &Update| self.has_canaries_ahead(&it.machine, name);
        let waits = || self.updates(name).iter().all(is_surplus) || self.is_in_rollout_aside(name);
        self.rollouts.kept.get(name).filter(|_| waits())
    }

    /// The rules that the unit goes by. While it waits for its turn, they are its old ones.
    pub fn rules(&self, name: &UnitName) -> &Arc<Rules> {
        let Some(spec) = self.unit(name) else {
            return no_rules();
        };
        if spec.unit.book.rolling.is_none() {
            return &spec.rules;
        }
        match self.live_copies(name).next() {
            Some((id, _, copy)) if self.is_held_back(id, name) => &copy.rules,
            _ => &self.kept(name).unwrap_or(spec).rules,
        }
    }

    /// Whether this copy keeps the version that it has, until its turn comes.
    pub fn is_held_back(&self, id: &MachineId, name: &UnitName) -> bool {
        let Some(part) = self.part(name) else {
            return false;
        };
        if self.is_rollout_aside(&part.rollout) {
            return self.is_outdated(id, name);
        }
        let waits = self.rollout_of(name).is_some() && self.is_outdated(id, name);
        // Only its machine can say that the copy is still down from an earlier turn.
        let has_turn = || {
            self.update_of(id, name).is_some()
                && !self.update_is_delayed(id, name)
                && (self.machine(id)).is_some_and(|it| it.is_current() && !it.is_frozen())
        };
        (waits && !has_turn()) || self.was_passed_over(id, name)
    }

    /// Whether the copy has still to get the version of a rollout that is over, as one on a lost
    /// machine has. It takes its turn when the machine is back.
    pub fn was_passed_over(&self, id: &MachineId, name: &UnitName) -> bool {
        let differs = || {
            let both = self.assignment(id, name).zip(self.unit(name));
            both.is_some_and(|(old, new)| {
                old.withdrawn.is_none() && !old.unit.has_content_of(&new.unit)
            })
        };
        self.part(name)
            .is_some_and(|part| !self.is_rollout_aside(&part.rollout))
            && self.rollout_of(name).is_none()
            && self.update_of(id, name).is_none()
            && differs()
    }

    /// Whether the copy has another version than the unit's record, or owes it a restart.
    pub fn is_outdated(&self, id: &MachineId, name: &UnitName) -> bool {
        let old = self.assignment(id, name);
        let both = old.filter(|it| it.withdrawn.is_none()).zip(self.unit(name));
        both.is_some_and(|(old, new)| needs_turn(&old.unit, &new.unit))
    }

    pub fn updates(&self, name: &UnitName) -> &[Update] {
        self.move_state(name).map_or(&[], |state| &state.updates)
    }

    /// The update that this copy is in the middle of. That of a unit which is not global follows
    /// it to another machine.
    pub fn update_of(&self, id: &MachineId, name: &UnitName) -> Option<&Update> {
        let mut updates = self.updates(name).iter();
        updates.find(|update| update.machine == *id || !self.is_global(name))
    }
}

fn needs_turn(old: &Unit, new: &Unit) -> bool {
    !old.has_content_of(new) || old.stop != new.stop
}
