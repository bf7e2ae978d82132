//! What holds a rollout's turn back before the budget is asked: `Canary=`, `StartAfter=`, and
//! connections that the new version would leave with nowhere to go.

use super::survey::Standing;
use crate::place::agenda::Topic;
use crate::place::budget::{Change, Instance, instance_of};
use crate::place::state::{Condition, Delay, State, template_or_self};
use fleet_model::deploy::{Blocked, Copy, Rollout, Stage};
use fleet_model::serving::Target;
use fleet_model::{Reason, Rules, UnitName};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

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
    /// For such a template, a canary that has not served, and needs help.
    untried: BTreeMap<UnitName, Blocked>,
    /// A template's instances mostly name the same units.
    delays: BTreeMap<UnitName, Option<Delay>>,
    /// For a template that drops a port, a unit that uses it, and its line.
    users: BTreeMap<UnitName, (UnitName, String)>,
}

/// Whether the instance has the new version, or may have. It may owe a restart all the same.
pub(super) fn has_version(state: &State, standing: &Standing) -> bool {
    let may_have_it = |Blocked { copy, .. }: &Blocked| {
        state.is_aside(&copy.unit)
            || (copy.machine.iter()).all(|id| state.has_content(id, &copy.unit))
    };
    standing.changing.is_some()
        || (!standing.waits
            && standing.misfit.is_none()
            && standing.blocked.iter().all(may_have_it)
            && (standing.outdated.iter()).all(|(name, id)| state.has_content(id, name)))
}

/// The instances that have had their turn, and that the survey leaves out for their machines' sake.
fn unheard_canaries(
    state: &State,
    members: &[UnitName],
    surveyed: &[(Instance, Standing)],
) -> BTreeSet<Instance> {
    let mut all = BTreeSet::new();
    let is_paced = |name: &&UnitName| state.part(name).is_some_and(|it| it.paced);
    for name in members.iter().filter(is_paced) {
        let copies = state.live_copies(name).map(|(id, _, _)| id);
        let updated = copies.filter(|id| state.has_content(id, name));
        all.extend(updated.map(|id| instance_of(state, name, Some(id))));
    }
    for (instance, _) in surveyed {
        all.remove(instance);
    }
    all
}

/// Why a canary that has not served will not do so without someone's help.
fn untried(state: &State, (lead, only_on): &Instance) -> Option<Blocked> {
    let id = only_on.as_ref().or(state.home(lead))?;
    let is_lost = state.machine(id)?.is_lost();
    let is_untried = |it: &&UnitName| state.part(it).is_some() && !state.was_ready(id, it);
    let mut members = state.with_sidekicks(lead).into_iter().filter(is_untried);
    members.find_map(|name| {
        let (unit, machine) = (name.clone(), id.clone());
        let reason = match state.condition(id, name) {
            _ if is_lost => Reason::MachineAway { machine },
            Condition::Failed(reason) | Condition::Stranded(reason) => reason,
            _ => return None,
        };
        let machine = Some(id.clone());
        Some(Blocked::new(Copy { unit, machine }, reason))
    })
}

impl<'a> Gates<'a> {
    pub fn new(
        state: &State,
        name: &'a str,
        rollout: &Rollout,
        members: &[UnitName],
        instances: &[(Instance, Standing)],
    ) -> Self {
        let mut gates = Self {
            name,
            left: rollout.canaries.clone(),
            untried: BTreeMap::new(),
            delays: BTreeMap::new(),
            users: BTreeMap::new(),
        };
        if rollout.stage != Stage::Rolling {
            gates.left.clear();
        }
        if gates.left.is_empty() {
            return gates;
        }
        let updated = instances.iter().filter(|it| has_version(state, &it.1));
        let unheard = unheard_canaries(state, members, instances);
        for instance in updated.map(|it| &it.0).chain(&unheard) {
            gates.count(state, instance);
            if let Some(blocked) = untried(state, instance) {
                // A pause shows that the canary has served, whatever it said last.
                let templates = gates.templates(state, instance).into_iter();
                let templates = templates.filter(|it| rollout.canaries.get(it) != Some(&0));
                (gates.untried).extend(templates.map(|it| (it, blocked.clone())));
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
        // A turn that brought the copy nothing would end at once, and be given again without end.
        let is_surplus = |(name, id): &&(UnitName, _)| {
            !state.is_returning(name) && state.has_canaries_ahead(id, name)
        };
        let surplus = || {
            Some(template_or_self(
                &standing.outdated.iter().find(is_surplus)?.0,
            ))
        };
        let paused = (spent.filter(|_| !has_version(state, standing))).or_else(surplus);
        // A pause would invite a promotion of a version that has not run.
        let gate = paused.map(|template| match self.untried.get(&template) {
            Some(blocked) => Gate::Blocked(blocked.clone()),
            None => Gate::Paused(template),
        });
        gate.or_else(|| self.prerequisites(state, &standing.outdated))
    }

    /// A version that drops a port waits until nothing sends connections there.
    fn port_in_use(
        &mut self,
        state: &State,
        name: &UnitName,
        old: &Rules,
        new: &Rules,
        blocked: impl Fn(Reason) -> Gate,
    ) -> Option<Gate> {
        let find = || {
            state
                .user_of_dropped_port(name, old, new)
                .map(|(user, line)| (user.clone(), line))
        };
        let known = self.users.entry(template_or_self(name));
        let (unit, setting) = match known {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(find()?).clone(),
        };
        let mut targets = state
            .unit(&unit)
            .into_iter()
            .flat_map(|it| it.rules.serving.targets());
        let is_lacking = |it: &Target| it.covers(name) && !new.serving.has_port(it.port.as_deref());
        Some(match targets.any(|(_, it)| is_lacking(&it)) {
            true => blocked(Reason::NoSuchPort { setting }),
            false => Gate::Awaits {
                unit,
                goes_on: true,
            },
        })
    }

    /// The units whose changes could open a gate, besides those that the rollout's units name.
    pub fn awaited(&self) -> impl Iterator<Item = Topic> {
        self.users
            .values()
            .map(|(user, _)| Topic::Template(template_or_self(user)))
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
            let old = state
                .live_copies(name)
                .find(|it| it.0 == id)
                .map(|it| &it.2.rules);
            if let Some(gate) =
                old.and_then(|old| self.port_in_use(state, name, old, rules, blocked))
            {
                return Some(gate);
            }
            // A forwarder keeps its old target until the new one serves.
            let is_new =
                |it: &&Target| old.is_some_and(|old| old.serving.forward_to.as_ref() != Some(it));
            let follows = |it: &UnitName| {
                state
                    .unit(it)
                    .is_some_and(|it| it.rules.start.after.contains(name))
            };
            let target = rules
                .serving
                .forward_to
                .iter()
                .filter(is_new)
                .map(|it| &it.unit);
            for other in rules
                .start
                .after
                .iter()
                .chain(target.filter(|it| !follows(it)))
            {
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
