//! What a planned stop takes down with it, and how such a copy is doing until it is ready again.

use super::{Condition, Event, MachineState, State, template_or_self};
use fleet_model::moves::{Fall, MoveState};
use fleet_model::{MachineId, Reason, UnitName, Wiring};
use std::collections::BTreeSet;

/// Why a copy is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Update,
    Move,
}

impl State {
    /// The other copies that go down if these are stopped.
    pub fn falls_of(&self, change: &[(UnitName, MachineId)], stop: Stop) -> Vec<(UnitName, Fall)> {
        let mut falls = Vec::new();
        for (root, id) in change {
            for name in self.dependents(id, root, stop) {
                let copy = self.machine(id).and_then(|it| it.copy(name));
                if copy.is_some_and(|copy| copy.is_live())
                    && !change.iter().any(|it| (&it.0, &it.1) == (name, id))
                    && !self.is_aside(name)
                    && self.may_run(id, name)
                    && !matches!(self.condition(id, name), Condition::Failed(_))
                {
                    let fall = Fall {
                        machine: id.clone(),
                        with: root.clone(),
                        unknown: Default::default(),
                    };
                    falls.push((name.clone(), fall));
                }
            }
        }
        falls
    }

    /// The units that systemd stops with this one. A chain may pass through one that is not fleet's.
    pub fn dependents<'a>(
        &'a self,
        id: &MachineId,
        root: &'a UnitName,
        stop: Stop,
    ) -> BTreeSet<&'a UnitName> {
        let mut all = BTreeSet::new();
        let Some(machine) = self.machine(id) else {
            return all;
        };
        let is_gentle = machine.knows_companions();
        let mut open = machine.stopping_with(root, true);
        if open.is_empty() || !self.may_run(id, root) {
            return all;
        }
        if stop == Stop::Update && self.is_replaced_on(id, machine, root) {
            if !self.owes_stop(id, root) || (is_gentle && Wiring::changes_in_place(root)) {
                return all;
            }
            open = machine.stopping_with(root, !is_gentle);
        } else if self.stays_for_users(id, root) {
            return all;
        }
        while let Some(name) = open.pop() {
            if name != root && all.insert(name) {
                open.extend(machine.stopping_with(name, true));
            }
        }
        all
    }

    /// Whether the new version stays on the machine. Otherwise its update is a move.
    fn is_replaced_on(&self, id: &MachineId, machine: &MachineState, name: &UnitName) -> bool {
        let spec = self.unit(name);
        spec.is_some_and(|spec| machine.may_suit(id, name, &spec.rules, &[]))
    }

    fn owes_stop(&self, id: &MachineId, name: &UnitName) -> bool {
        let both = self.assignment(id, name).zip(self.unit(name));
        both.is_some_and(|(old, new)| old.unit.stop != new.unit.stop)
    }

    /// A machine asks systemd for no stop of a unit that is known to be at rest.
    fn may_run(&self, id: &MachineId, name: &UnitName) -> bool {
        let condition = self.condition(id, name);
        let is_known = condition.is_good() || matches!(condition, Condition::Failed(_));
        !is_known || self.runs(id, name)
    }

    fn runs(&self, id: &MachineId, name: &UnitName) -> bool {
        self.last_report(id, name).is_some_and(|it| it.is_running)
    }

    pub fn falls(&self, name: &UnitName) -> &[Fall] {
        self.move_state(name).map_or(&[], |state| &state.falls)
    }

    /// The copies that a change of this unit has taken down.
    pub fn fallen_with<'a>(
        &'a self,
        root: &'a UnitName,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Fall)> {
        let names = self.fallen.get(root).into_iter().flatten();
        let names = names.filter(|name| !self.is_aside(name));
        let falls = names.flat_map(|name| self.falls(name).iter().map(move |fall| (name, fall)));
        falls.filter(move |(_, fall)| fall.with == *root)
    }

    /// Why the copy still counts as down. `None` once it does not.
    pub fn fall_condition(&self, name: &UnitName, fall: &Fall) -> Option<Condition> {
        let (id, root) = (&fall.machine, &fall.with);
        let machine = self.machine(id)?;
        machine.copy(name).filter(|copy| copy.is_live())?;
        let own = match self.condition(id, name) {
            Condition::Stranded(_) if machine.is_lost() => self.while_it_may_reboot(id)?,
            // Its machine is about to start it again.
            Condition::Failed(Reason::StoppedWith { dependency }) if self.runs(id, &dependency) => {
                self.starting(id, name)
            }
            own => own,
        };
        // Until the stop is over, the copy may say that it is ready and have yet to go down.
        match self.unfinished_change(id, root) {
            Some(stranded @ Condition::Stranded(_)) => return Some(stranded),
            Some(Condition::Failed(_)) if !self.may_go_back(root) => {}
            Some(cause) => return Some(Condition::Starting(cause.changes_at())),
            None => {}
        }
        // A failure keeps the change from the other instances, for as long as that goes on.
        let goes_on = self.rollout_of(root).is_some() || self.moving(root).is_some();
        match own {
            Condition::Failed(_) => goes_on.then_some(own),
            _ => (!own.is_good()).then_some(own),
        }
    }

    /// The templates of the other units on which [`State::fall_condition`] depends.
    pub fn fall_causes(&self, name: &UnitName, fall: &Fall) -> impl Iterator<Item = UnitName> {
        let dependency = match self.condition(&fall.machine, name) {
            Condition::Failed(Reason::StoppedWith { dependency }) => Some(dependency),
            _ => None,
        };
        let causes = [&fall.with, self.lead(&fall.with)].map(template_or_self);
        (causes.into_iter()).chain(dependency.as_ref().map(template_or_self))
    }

    /// How the unit's update on this machine, or its stop for a move, is going.
    pub(super) fn unfinished_change(&self, id: &MachineId, name: &UnitName) -> Option<Condition> {
        if !self.machine(id)?.copy(name)?.is_live() {
            return Some(self.unplaced_condition(name, None));
        }
        if self.is_aside(name) {
            return None;
        }
        let condition = self.update_condition(name, self.update_of(id, name)?)?;
        match condition.is_good() {
            true => self
                .is_outdated(id, name)
                .then_some(Condition::Starting(None)),
            false => Some(condition),
        }
    }

    /// Follows a change to the unit's plan.
    pub(super) fn index_falls(&mut self, name: &UnitName, old: Option<&MoveState>) {
        let (old, new) = (old.map_or(&[][..], |it| &it.falls), self.falls(name));
        if old == new {
            return;
        }
        let new: Vec<UnitName> = new.iter().map(|fall| fall.with.clone()).collect();
        for Fall { with, .. } in old {
            let names = self.fallen.get_mut(with);
            if names.is_some_and(|set| set.remove(name) && set.is_empty()) {
                self.fallen.remove(with);
            }
        }
        for with in new {
            self.events.push(Event::Progress(with.clone()));
            self.fallen.entry(with).or_default().insert(name.clone());
        }
    }
}
