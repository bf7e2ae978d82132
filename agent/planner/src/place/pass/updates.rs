//! The record of one copy's update, from its turn in a rollout until it is ready again.

use super::Pass;
use crate::place::agenda::Topic;
use crate::place::budget::{Change, Instance, instance_of};
use crate::place::state::{Condition, Stop, template_or_self};
use fleet_model::moves::Update;
use fleet_model::{Cause, MachineId, UnitName};
use std::collections::BTreeMap;

impl Pass<'_> {
    /// Gives the copies their turn. They get the new version when their units are next settled.
    pub(super) fn begin_updates(&mut self, change: &Change) {
        self.charge_budget(change, Stop::Update);
        self.admitted.extend(change.iter().cloned());
        for (name, id) in change {
            if self.state.update_of(id, name).is_some() {
                continue;
            }
            // A lead that had failed already says nothing about its sidekick's new version.
            let lead = self.state.lead(name);
            let lead_failed = matches!(self.state.condition(id, lead), Condition::Failed(_));
            let update = Update {
                with_lead: lead != name && !lead_failed,
                was_done: self.state.has_had_its_run(name),
                ..Update::new(id.clone())
            };
            self.amend(name, |state| state.updates.push(update));
            self.agenda.wake(self.state, name);
        }
    }

    /// Settles which copies of these units have their turn, before they get a version.
    pub(super) fn review_turns(&mut self, names: &[UnitName]) {
        names.iter().for_each(|name| self.end_turns_of_ready(name));
        self.catch_up(names);
    }

    /// A copy gets a further version at once only while it is known to be down from the last one.
    fn end_turns_of_ready(&mut self, name: &UnitName) {
        let is_delayed = |it: &Update| self.state.update_is_delayed(&it.machine, name);
        if self.state.updates(name).iter().any(is_delayed) {
            let rules = self.state.unit(name).map(|it| &it.rules);
            let topics = rules.map(|it| self.state.prerequisite_topics(it));
            self.awaited.extend(topics.into_iter().flatten());
            self.awaited.push(Topic::Template(template_or_self(name)));
        }
        let is_over = |update: &&Update| {
            let condition = self.state.update_condition(name, update);
            let is_unknown = |condition: &Condition| {
                let id = &update.machine;
                matches!(condition, Condition::Away(_))
                    && self.state.is_outdated(id, name)
                    && self.state.machine(id).is_some_and(|it| it.is_current())
            };
            (condition.is_some_and(|it| it.is_good() || is_unknown(&it))
                || self.state.forfeits_turn(&update.machine, name))
                && !self
                    .admitted
                    .contains(&(name.clone(), update.machine.clone()))
        };
        let over: Vec<Update> = self
            .state
            .updates(name)
            .iter()
            .filter(is_over)
            .cloned()
            .collect();
        if !over.is_empty() {
            self.amend(name, |state| state.updates.retain(|it| !over.contains(it)));
        }
    }

    /// Gives a turn to copies that their rollout passed over.
    fn catch_up(&mut self, names: &[UnitName]) {
        let mut changes: BTreeMap<Instance, Vec<_>> = BTreeMap::new();
        for name in names.iter().filter(|it| self.state.part(it).is_some()) {
            for (id, machine, _) in self.state.live_copies(name) {
                if machine.can_act() && self.state.was_passed_over(id, name) {
                    let change = changes.entry(instance_of(self.state, name, Some(id)));
                    change.or_default().push((name.clone(), id.clone()));
                }
            }
        }
        for change in changes.values() {
            match self.check_budget(change, Stop::Update) {
                Ok(()) => self.begin_updates(change),
                Err(refusal) => self.awaited.extend(refusal.topics),
            }
        }
    }

    /// Withdraws a copy that its machine does not suit. If that is the doing of a version that is
    /// being rolled out, the version has failed unless another machine takes the unit.
    pub(super) fn displace(&mut self, id: &MachineId, name: &UnitName, cause: Cause) {
        let update = self.state.update_of(id, name).cloned();
        if let Some(update) = update.filter(|_| self.state.is_outdated(id, name)) {
            self.amend(name, |state| {
                let own = state.updates.iter_mut().filter(|it| **it == update);
                own.for_each(|it| it.displaced = true);
            });
        }
        self.withdraw(id, name, cause);
    }

    /// Ends the unit's updates that are over, and notes what the others wait for.
    pub(super) fn review_updates(&mut self, name: &UnitName) {
        let state = &*self.state;
        if state.updates(name).is_empty() {
            return;
        }
        let may_go_back = state.may_go_back(name) || state.is_in_rollout_aside(name);
        // A version that an operator has put in by hand is not the one that the others wait for.
        let would_spread = || state.part(name).is_some() && state.would_spread(name);
        let home = state.home(name).filter(|_| !state.is_global(name));
        let mut updates = Vec::new();
        for update in state.updates(name) {
            let condition = match state.update_condition(name, update) {
                _ if state.forfeits_turn(&update.machine, name) => continue,
                // A failure counts until the copy has gone back. With no version left to try, it
                // still keeps the one that failed from the instances that serve.
                Some(Condition::Failed(_)) if !may_go_back && !would_spread() => continue,
                Some(condition) if !condition.is_good() => condition,
                _ => continue,
            };
            // Its lead, a machine that it has left and the other instances make it due
            // through its template.
            let template = Topic::Template(template_or_self(state.lead(name)));
            let is_tied = update.with_lead
                || state.home(name).is_none()
                || matches!(condition, Condition::Failed(_));
            // Whether a closed machine would suit it can change while its plan stays the same.
            if update.displaced {
                self.agenda.wake_rollouts_for(&template);
            }
            self.awaited.extend(is_tied.then_some(template));
            self.awaited.extend(condition.changes_at().map(Topic::Time));
            let mut update = update.clone();
            if let Some(id) = home {
                (update.machine, update.displaced) = (id.clone(), false);
            }
            updates.push(update);
        }
        self.amend(name, |state| state.updates = updates);
    }
}
