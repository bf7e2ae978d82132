//! P9: at most `UpdateBatch=` instances of a template are down, or not yet ready again, on account
//! of planned changes.
//!
//! Every update, rollback and planned move asks here first. The change then leaves a [`Move`] or
//! an [`Update`] in the unit's plan, which lasts until the copy is ready again, and a [`Fall`] in
//! that of each unit that stops with it. The count is made
//! from those records and from readiness, so a new leader arrives at the same one.
//!
//! [`Fall`]: fleet_model::moves::Fall
//! [`Move`]: fleet_model::moves::Move
//! [`Update`]: fleet_model::moves::Update

use super::agenda::Topic;
use super::state::{Condition, State, template_or_self};
use crate::Time;
use fleet_model::deploy::{Blocked, Copy};
use fleet_model::readiness::Role;
use fleet_model::{MachineId, Reason, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};

/// The copies that one change takes down together.
pub type Change = [(UnitName, MachineId)];

/// What counts as one: a unit with its sidekicks, or a global unit on one machine.
pub type Instance = (UnitName, Option<MachineId>);

/// Each instance with its part of a change.
type Instances = BTreeMap<Instance, Vec<(UnitName, MachineId)>>;

#[derive(Debug, Default)]
pub struct DisruptionBudget {
    /// For each template that was asked about since [`DisruptionBudget::recount`].
    counts: HashMap<UnitName, Count>,
    unlimited: bool,
    looked_at: usize,
}

/// Why a change must wait.
#[derive(Debug, Default)]
pub struct Refusal {
    /// What could end the wait.
    pub topics: Vec<Topic>,
    /// The copy in the way, if waiting for it does not help.
    pub behind: Option<Box<Blocked>>,
}

/// Why an instance is not ready. Of several causes the last one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Unready {
    /// It is starting for a cause of its own: it is new, say, or has failed over.
    Starting,
    /// It may well be down, and is expected back.
    Missing,
    /// A planned change has taken it down.
    Charged,
}

/// The instances of one template that are not ready. One that is down for good, and not through a
/// planned change, is left out: it would hold up every change for ever.
#[derive(Debug, Default)]
struct Count {
    unready: BTreeMap<Instance, Unready>,
    /// How many of them are only starting.
    starting: usize,
    /// Those of them that need someone's help.
    stuck: BTreeMap<Instance, Blocked>,
    /// One that is left out has failed with a version that its rollout is about to take back.
    awaits_going_back: bool,
    /// The templates of the units that some of them have fallen with.
    causes: BTreeSet<UnitName>,
    changes_at: Option<Time>,
}

impl DisruptionBudget {
    /// For a forecast, which asks where units end up and not when.
    pub fn unlimited() -> Self {
        Self {
            unlimited: true,
            ..Self::default()
        }
    }

    pub fn is_unlimited(&self) -> bool {
        self.unlimited
    }

    /// Forgets the counts, and says how many units it took to make them.
    pub fn recount(&mut self) -> usize {
        self.counts.clear();
        std::mem::take(&mut self.looked_at)
    }

    /// Whether the change may begin now. If it then does, [`DisruptionBudget::charge`] it.
    pub fn check(&mut self, state: &State, change: &Change) -> Result<(), Refusal> {
        if self.unlimited {
            return Ok(());
        }
        let mut refusal: Option<Refusal> = None;
        for (template, instances) in by_template(state, change) {
            let count = self.count(state, &template);
            let costs = |(instance, change): &(&Instance, &Vec<_>)| {
                let is_charged = count.unready.get(*instance) == Some(&Unready::Charged);
                (!is_charged || may_serve(state, instance, change))
                    && !is_down(state, instance, change)
            };
            let costly: Vec<_> = instances.iter().filter(costs).collect();
            let Some(((lead, _), _)) = costly.first() else {
                continue;
            };
            let batch = state.unit(lead).map_or(1, |it| it.rules.update.batch);
            // More instances than the batch may have to move or to fall together. They then go alone.
            let fits = |others: usize| others == 0 || others + instances.len() <= batch;
            // Instances that are all starting would otherwise wait for each other.
            let serves = (costly.iter()).any(|(it, change)| {
                !count.unready.contains_key(*it) || may_serve(state, it, change)
            });
            if fits(count.others(&instances, serves)) && !state.is_settling() {
                continue;
            }
            let stuck = count
                .stuck
                .iter()
                .filter(|it| !instances.contains_key(it.0));
            let behind = stuck.clone().next().filter(|_| !fits(stuck.count()));
            let time = count.changes_at.map(Topic::Time);
            let templates = count.causes.iter().cloned().chain([template]);
            // One budget may only call for a wait, while another needs someone's help.
            let Refusal {
                topics,
                behind: first,
            } = refusal.get_or_insert_default();
            topics.extend(templates.map(Topic::Template).chain(time));
            *first = first.take().or(behind.map(|(_, it)| Box::new(it.clone())));
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Whether a move would be made beside an instance that has failed, and is about to be mended.
    /// The turns of going back do not ask this, or two such instances would wait for each other.
    pub fn awaits_going_back(&mut self, state: &State, change: &Change) -> bool {
        !self.unlimited
            && state.is_rolling()
            && (by_template(state, change).keys()).any(|it| self.count(state, it).awaits_going_back)
    }

    pub fn charge(&mut self, state: &State, change: &Change) {
        for (template, instances) in by_template(state, change) {
            let count = self.count(state, &template);
            for instance in instances.into_keys() {
                count.note(instance, Unready::Charged);
            }
        }
    }

    fn count(&mut self, state: &State, template: &UnitName) -> &mut Count {
        self.counts.entry(template.clone()).or_insert_with(|| {
            let mut count = Count::default();
            for name in state.instances(template) {
                for member in state.with_sidekicks(name) {
                    self.looked_at += 1;
                    count.add(state, member);
                    for sidekick in state.aside_sidekicks(member) {
                        count.add_aside(state, sidekick);
                    }
                }
            }
            for name in state.aside_instances(template) {
                count.add_aside(state, name);
            }
            count
        })
    }
}

pub fn instance_of(state: &State, name: &UnitName, id: Option<&MachineId>) -> Instance {
    let machine = id.filter(|_| state.is_global(name));
    (state.lead(name).clone(), machine.cloned())
}

/// The instances that the change takes down, under each template whose budget they count in. A
/// sidekick may take its lead down with it. A unit that has no other instance needs no budget.
fn by_template(state: &State, change: &Change) -> BTreeMap<UnitName, Instances> {
    let mut templates: BTreeMap<UnitName, Instances> = BTreeMap::new();
    for (name, id) in change {
        let has_others = |lead: &&UnitName| lead.instance().is_some() || state.is_global(lead);
        for lead in state.leads(name).filter(has_others) {
            let instances = templates.entry(template_or_self(lead)).or_default();
            instances
                .entry(instance_of(state, name, Some(id)))
                .or_default();
        }
    }
    for (name, id) in change {
        let instance = instance_of(state, name, Some(id));
        for copies in templates
            .values_mut()
            .filter_map(|it| it.get_mut(&instance))
        {
            copies.push((name.clone(), id.clone()));
        }
    }
    templates
}

/// Whether the instance serves nobody as it is, so that the change costs nothing.
pub fn is_down(state: &State, instance: &Instance, change: &Change) -> bool {
    let is_idle = |name: &UnitName, id| match state.condition(id, name) {
        Condition::Failed(_) | Condition::Skipped => true,
        // A socket, a timer or a peer may start it at any moment.
        Condition::Stopped => !state.is_global(name) && state.members(name).len() == 1,
        Condition::Starting(None) => {
            state.start_is_condemned(id, name) && !state.may_serve(id, name)
        }
        _ => false,
    };
    let lead = &instance.0;
    let mut copies = change.iter();
    copies.all(|(name, id)| {
        instance_of(state, name, Some(id)) != *instance
            || matches!(state.condition(id, lead), Condition::Failed(_))
            || (is_idle(name, id) && is_idle(lead, id))
    })
}

/// Whether an instance that counts as not ready may serve all the same: only a sidekick is not
/// ready, or its machine has yet to answer a write that may have changed nothing.
fn may_serve(state: &State, instance: &Instance, change: &Change) -> bool {
    let mut own = change.iter();
    own.any(|(name, id)| {
        instance_of(state, name, Some(id)) == *instance && state.may_serve(id, &instance.0)
    })
}

impl Count {
    fn add(&mut self, state: &State, name: &UnitName) {
        if state.wanted(name).is_none() || state.is_aside(name) {
            return;
        }
        let home = state.home(name);
        if let Some(moving) = state.moving(name) {
            self.put(state, name, home, Unready::Charged, moving.failed.clone());
        }
        for update in state.updates(name) {
            let Some(condition) = state.update_condition(name, update) else {
                continue;
            };
            self.expect_change(&condition);
            let stuck = match condition {
                Condition::Stranded(reason) => Some(reason),
                Condition::Failed(reason)
                    if !state.may_go_back(name) || state.has_failed_before_delay(name, update) =>
                {
                    Some(reason)
                }
                _ => None,
            };
            self.put(state, name, Some(&update.machine), Unready::Charged, stuck);
        }
        for fall in state.falls(name) {
            self.causes.extend(state.fall_causes(name, fall));
            let Some(condition) = state.fall_condition(name, fall) else {
                continue;
            };
            self.expect_change(&condition);
            let stuck = match condition {
                Condition::Stranded(reason) | Condition::Failed(reason) => Some(reason),
                _ => None,
            };
            self.put(state, name, Some(&fall.machine), Unready::Charged, stuck);
        }
        if let Some(id) = state.holder(name)
            && state.machine(id).is_some_and(|it| it.is_ahead_of_store())
        {
            // The store may have forgotten a change that is still under way there.
            let machine = id.clone();
            let stuck = Some(Reason::MachineOnHold { machine });
            self.put(state, name, Some(id), Unready::Missing, stuck);
        }
        if home.is_none() && matches!(state.unit_condition(name), Condition::Away(_)) {
            self.put(state, name, None, Unready::Missing, None);
        }
        for (id, machine, copy) in state.live_copies(name) {
            if state.is_down_for_reboot(id, name) {
                self.put(state, name, Some(id), Unready::Charged, None);
            }
            let condition = state.condition(id, name);
            self.expect_change(&condition);
            let is_updated = || {
                let part = state.rollout_of(name).filter(|(_, part)| part.paced);
                part.is_some() && !state.is_outdated(id, name)
            };
            let is_job = || Role::of(name, &copy.assignment.unit.file()) == Role::Job;
            // A leader of the last release leaves no record of an update, and nor does a plan that
            // could not be read.
            let is_unproven = || is_updated() && !state.was_ready(id, name);
            let unready = match condition {
                Condition::Away(_) => Unready::Missing,
                Condition::Stranded(_) if machine.is_lost() && is_unproven() => {
                    let Some(wait) = state.while_it_may_reboot(id) else {
                        continue;
                    };
                    self.expect_change(&wait);
                    Unready::Missing
                }
                Condition::Stranded(reason) if is_unproven() && state.has_new_version(name) => {
                    self.put(state, name, Some(id), Unready::Missing, Some(reason));
                    continue;
                }
                Condition::Failed(reason) if is_updated() && state.stops_going_back(id, name) => {
                    self.put(state, name, Some(id), Unready::Charged, Some(reason));
                    continue;
                }
                Condition::Failed(_) => {
                    self.awaits_going_back |= state.is_about_to_go_back(id, name);
                    continue;
                }
                Condition::Starting(_) if is_updated() => Unready::Missing,
                // A job is starting for as long as it runs, which may be days.
                Condition::Starting(_) if !is_job() => Unready::Starting,
                _ => continue,
            };
            self.put(state, name, Some(id), unready, None);
        }
    }

    /// Its plan is not rewritten, so a change there ends when the copy says that it is ready.
    fn add_aside(&mut self, state: &State, name: &UnitName) {
        let updated = state.updates(name).iter().map(|it| Some(&it.machine));
        for id in updated.chain(state.moving(name).map(|_| state.home(name))) {
            let condition = id.map_or(Condition::Away(None), |id| state.condition(id, name));
            self.expect_change(&condition);
            let what = name.to_string();
            let stuck = match condition {
                _ if condition.is_good() => continue,
                Condition::Starting(_) => None,
                _ => Some(Reason::SetAside { what }),
            };
            self.put(state, name, id, Unready::Charged, stuck);
        }
    }

    fn put(
        &mut self,
        state: &State,
        name: &UnitName,
        id: Option<&MachineId>,
        unready: Unready,
        stuck: Option<Reason>,
    ) {
        let instance = instance_of(state, name, id);
        if let Some(reason) = stuck {
            let (unit, machine) = (name.clone(), id.cloned());
            let blocked = Blocked::new(Copy { unit, machine }, reason);
            self.stuck.entry(instance.clone()).or_insert(blocked);
        }
        self.note(instance, unready);
    }

    fn note(&mut self, instance: Instance, unready: Unready) {
        let old = self.unready.get(&instance).copied();
        if Some(unready) > old {
            self.starting -= usize::from(old == Some(Unready::Starting));
            self.starting += usize::from(unready == Unready::Starting);
            self.unready.insert(instance, unready);
        }
    }

    fn expect_change(&mut self, condition: &Condition) {
        let times = self.changes_at.into_iter().chain(condition.changes_at());
        self.changes_at = times.min();
    }

    /// How many instances besides `these` are not ready.
    fn others(&self, these: &Instances, with_starting: bool) -> usize {
        let counts = |unready: &&Unready| with_starting || **unready != Unready::Starting;
        let own = these.keys().filter_map(|it| self.unready.get(it));
        let left_out = if with_starting { 0 } else { self.starting };
        self.unready.len() - left_out - own.filter(counts).count()
    }
}
