//! The copies that a planned stop takes down with it. They count against the budget like the copy
//! that is stopped, and have a [`Fall`] in their plans until they are ready again.

use super::Pass;
use crate::place::agenda::Topic;
use crate::place::budget::{Change, Refusal};
use crate::place::state::{Stop, template_or_self};
use fleet_model::moves::{Fall, Stay};
use fleet_model::{MachineId, UnitName};
use std::collections::{BTreeMap, BTreeSet};

impl Pass<'_> {
    /// Whether the budget has room for the change, and for all that falls with it.
    pub(super) fn check_budget(&mut self, change: &Change, stop: Stop) -> Result<(), Refusal> {
        self.budget.check(self.state, change)?;
        let falls = self.state.falls_of(change, stop);
        if falls.is_empty() {
            return Ok(());
        }
        let checked = self.budget.check(self.state, &with_falls(change, &falls));
        checked.map_err(|mut refusal| {
            refusal.topics.extend(self.fall_topics(change, stop));
            refusal
        })
    }

    /// What could change which copies fall with the change, or their budgets. A dependent that is
    /// down already counts too, since a chain may lead through it.
    pub(super) fn fall_topics(&self, change: &Change, stop: Stop) -> Vec<Topic> {
        let state = &*self.state;
        let dependents = (change.iter()).flat_map(|(root, id)| state.dependents(id, root, stop));
        let leads = dependents.flat_map(|name| state.leads(name));
        leads.map(template_or_self).map(Topic::Template).collect()
    }

    pub(super) fn charge_budget(&mut self, change: &Change, stop: Stop) {
        let falls = self.state.falls_of(change, stop);
        self.budget.charge(self.state, &with_falls(change, &falls));
        for (name, fall) in falls {
            self.amend(&name, |state| {
                let is_same = |it: &Fall| (&it.machine, &it.with) == (&fall.machine, &fall.with);
                if !state.falls.iter().any(is_same) {
                    state.falls.push(fall);
                }
            });
            self.agenda.wake(self.state, &name);
        }
    }

    /// Ends the unit's falls that are over, and notes what the others wait for.
    pub(super) fn review_falls(&mut self, name: &UnitName) {
        let mut falls = self.state.falls(name).to_vec();
        if falls.is_empty() {
            return;
        }
        falls.retain(|fall| {
            let Some(condition) = self.state.fall_condition(name, fall) else {
                return false;
            };
            let causes = self.state.fall_causes(name, fall);
            self.awaited.extend(causes.map(Topic::Template));
            self.awaited.extend(condition.changes_at().map(Topic::Time));
            true
        });
        self.amend(name, |state| state.falls = falls);
    }

    /// Whether a move off a drained machine should let instances go first, which would otherwise
    /// fall with it in greater numbers than their batch.
    ///
    /// It waits only for one whose own move takes no other instance down. That one waits for
    /// nobody in this way, so there is no circle.
    pub(super) fn lets_dependents_go_first(&self, change: &Change, from: &MachineId) -> bool {
        let state = &*self.state;
        let falling = |change: &Change| {
            let mut templates: BTreeMap<UnitName, BTreeSet<UnitName>> = BTreeMap::new();
            for (name, _) in state.falls_of(change, Stop::Move) {
                let lead = state.lead(&name);
                if let Some(template) = lead.template() {
                    templates.entry(template).or_default().insert(lead.clone());
                }
            }
            templates
        };
        let will_leave = |lead: &UnitName| {
            let stays = state.plan(lead).and_then(|plan| plan.stays());
            let group = state.members(lead).into_iter();
            let group: Vec<_> = group.map(|name| (name, from.clone())).collect();
            let assignment = state.assignment(from, lead);
            assignment.is_some_and(|it| it.movable && it.withdrawn.is_none())
                && stays.is_none_or(|stay| *stay == Stay::Queued)
                && !group.iter().any(|member| change.contains(member))
                && falling(&group).is_empty()
        };
        falling(change).values().any(|leads| {
            let is_over = |lead| leads.len() > state.rules(lead).update.batch;
            leads.iter().any(|lead| is_over(lead) && will_leave(lead))
        })
    }
}

fn with_falls(change: &Change, falls: &[(UnitName, Fall)]) -> Vec<(UnitName, MachineId)> {
    let falling = falls.iter();
    let falling = falling.map(|(name, fall)| (name.clone(), fall.machine.clone()));
    change.iter().cloned().chain(falling).collect()
}
