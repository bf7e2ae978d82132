//! Global units: one assignment on every machine that suits them.

use super::Pass;
use crate::place::agenda::Topic;
use fleet_model::moves::Stay;
use fleet_model::{Assignment, Cause, Failover, MachineId, Reason, UnitName};
use std::sync::Arc;

impl Pass<'_> {
    pub(super) fn settle_global(&mut self, name: &UnitName) {
        self.review_turns(std::slice::from_ref(name));
        let Some((spec, newcomer)) = self.state.unit(name).zip(self.state.to_place(name)) else {
            return;
        };
        // A version that was meant for one machine is not spread to all.
        let newcomer = if newcomer.rules.global {
            newcomer
        } else {
            spec
        };
        let (rules, newcomers_rules) = (spec.rules.clone(), newcomer.rules.clone());
        let [wanted, for_newcomers] = [spec, newcomer].map(|it| Assignment {
            unit: it.unit.for_machine(),
            movable: false,
            fenced: it.rules.failover == Failover::Fenced && !self.state.is_alone(),
            withdrawn: None,
            last_run: None,
            start_held: false,
            next_artifact: None,
            unknown: Default::default(),
        });
        let (mut crowded, mut stopping_on) = (false, None);
        let ids: Vec<MachineId> = self.state.machines().map(|(id, _)| id.clone()).collect();
        for id in ids {
            let Some(machine) = self.state.machine(&id) else {
                continue;
            };
            let (objection, assignment) = match machine.copy(name) {
                // An absent machine keeps its copy, which must still be running when it returns.
                Some(_)
                    if self.state.is_alone() && !machine.is_present() && !machine.is_aside() =>
                {
                    self.assign(&id, name, None);
                    continue;
                }
                Some(_) if self.state.is_held_back(&id, name) || machine.defers(name, &rules) => {
                    continue;
                }
                Some(copy) if copy.is_live() => {
                    let objection = machine
                        .objection(&id, name, &rules, &[])
                        .filter(|rule| machine.can_judge() && !rule.is_stopping_neighbour());
                    (objection, &wanted)
                }
                Some(_) => {
                    match machine.refusal(&id, name, &rules, &[]) {
                        Some(rule) => crowded |= rule.is_crowding(),
                        None => drop(stopping_on.get_or_insert(id)),
                    }
                    continue;
                }
                None => {
                    let refusal = |rules| machine.refusal(&id, name, rules, &[]);
                    let differs = !Arc::ptr_eq(&rules, &newcomers_rules);
                    let of_newcomer = || differs.then(|| refusal(&newcomers_rules)).flatten();
                    (refusal(&rules).or_else(of_newcomer), &for_newcomers)
                }
            };
            match objection {
                None => self.assign(&id, name, Some(assignment.clone())),
                Some(rule) => {
                    crowded |= rule.is_crowding();
                    self.displace(&id, name, Cause::Ineligible { rule });
                }
            }
        }
        self.tend_tombstones(name);
        if crowded {
            self.awaited.extend(Topic::of_rules(&newcomers_rules));
        }
        self.conclude_global(name, stopping_on, crowded);
    }

    /// With `crowded`, other units keep it off some machine.
    fn conclude_global(&mut self, name: &UnitName, stopping_on: Option<MachineId>, crowded: bool) {
        let Some(rules) = self.state.unit(name).map(|spec| spec.rules.clone()) else {
            return;
        };
        let should_leave = self.state.planned_move(name).is_some()
            || self.state.copies(name).any(|(_, it, _)| it.is_drained());
        self.amend(name, |state| {
            (state.moving, state.failures) = (None, None);
            state.stays = should_leave.then_some(Stay::Global);
        });
        let unit = name.clone();
        let held = self.review_starts(name);
        let pending = match stopping_on {
            Some(machine) => Some(Reason::AwaitingStop { unit, machine }),
            None if self.state.home(name).is_some() => held,
            None => Some(self.state.exclusions(name, &rules)),
        };
        let waits = self.conclude(name, pending);
        self.review_updates(name);
        self.review_falls(name);
        let mut topics = std::mem::take(&mut self.awaited);
        topics.extend(waits.then_some(Topic::Machines));
        if waits || crowded {
            topics.extend(Topic::of_rules(&rules));
        }
        self.agenda.wait(name, topics);
    }
}
