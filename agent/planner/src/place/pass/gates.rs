//! What holds a rollout's turn back before the budget is asked: `Canary=`, `StartAfter=`, and a
//! target that the new version lacks.

use super::survey::Standing;
use crate::place::budget::{Change, Instance};
use crate::place::state::{Delay, State, template_or_self};
use fleet_model::deploy::{Blocked, Copy, Rollout, Stage};
use fleet_model::serving::Target;
use fleet_model::{Reason, UnitName};
use std::collections::BTreeMap;

pub(super) enum Gate {
    /// This template has had its canaries.
    Paused(UnitName),
    /// It waits for this unit. With `goes_on`, that is on its way; otherwise it is part of the
    /// same rollout, and speaks for itself.
    Awaits {
        unit: UnitName,
        goes_on: bool,
    },
    Blocked(Blocked),
    /// The job that it starts after has failed, and so has the release.
    Failed(Copy, Reason),
}

pub(super) struct Gates<'a> {
    name: &'a str,
    /// For each template with canaries, how many more instances may have their turn.
    left: BTreeMap<UnitName, u32>,
    /// A template's instances mostly name the same units.
    delays: BTreeMap<UnitName, Option<Delay>>,
}

impl<'a> Gates<'a> {
    pub fn new(
        state: &State,
        name: &'a str,
        rollout: &Rollout,
        instances: &[(Instance, Standing)],
    ) -> Self {
        let mut gates = Self {
            name,
            left: rollout.canaries.clone(),
            delays: BTreeMap::new(),
        };
        if rollout.stage != Stage::Rolling {
            gates.left.clear();
        }
        for (instance, standing) in instances {
            if standing.changing.is_some() || standing.is_done() {
                gates.count(state, instance);
            }
        }
        gates
    }

    /// Notes that the instance has had its turn.
    pub fn count(&mut self, state: &State, instance: &Instance) {
        for template in self.templates(state, instance) {
            self.left
                .entry(template)
                .and_modify(|it| *it = it.saturating_sub(1));
        }
    }

    /// Those of the instance and its sidekicks that have canaries.
    fn templates(&self, state: &State, (lead, _): &Instance) -> Vec<UnitName> {
        if self.left.is_empty() {
            return Vec::new();
        }
        let all = state.with_sidekicks(lead).into_iter().map(template_or_self);
        all.filter(|it| self.left.contains_key(it)).collect()
    }

    /// `None` if the change may ask the budget.
    pub fn check(
        &mut self,
        state: &State,
        instance: &Instance,
        standing: &Standing,
    ) -> Option<Gate> {
        let mut templates = self.templates(state, instance).into_iter();
        let spent = templates.find(|it| self.left.get(it) == Some(&0));
        let paused = spent.filter(|_| standing.changing.is_none());
        (paused.map(Gate::Paused)).or_else(|| self.prerequisites(state, &standing.outdated))
    }

    fn prerequisites(&mut self, state: &State, change: &Change) -> Option<Gate> {
        for (name, id) in change.iter().filter(|(it, _)| !state.is_returning(it)) {
            let rules = &state.unit(name)?.rules;
            let blocked = |reason| {
                let (unit, machine) = (name.clone(), Some(id.clone()));
                Gate::Blocked(Blocked::new(Copy { unit, machine }, reason))
            };
            if let Some(reason) = state.missing_target(rules) {
                return Some(blocked(reason));
            }
            for other in &rules.start.after {
                // Within one change, it is the held start that keeps the order.
                let target = Target::default_port(other.clone());
                if change.iter().any(|(it, _)| target.covers(it)) {
                    continue;
                }
                let delay = self.delays.entry(other.clone());
                let awaits = |goes_on| {
                    let unit = other.clone();
                    Gate::Awaits { unit, goes_on }
                };
                return Some(
                    match delay.or_insert_with(|| state.delay_by(other)).clone() {
                        None => continue,
                        Some(Delay::Rollout(rollout)) if rollout == self.name => awaits(false),
                        Some(Delay::Rollout(rollout)) => match state.rollout(&rollout) {
                            Some(it) if it.is_stalled() => {
                                blocked(Reason::RolloutStalled { rollout })
                            }
                            _ => awaits(true),
                        },
                        Some(Delay::Unready(reason)) if reason.is_transient() => awaits(true),
                        Some(Delay::Unready(reason)) => blocked(reason),
                        Some(Delay::Failed(copy, reason)) => Gate::Failed(copy, reason),
                    },
                );
            }
        }
        None
    }
}
