//! Rollouts. The units' records already have the new version; this decides when each copy gets it,
//! and whether it is any good.
//!
//! All progress is read from the records, so a new leader carries on where the last one stopped.
//! Going back is a rollout too, to the old version.

use super::Pass;
use super::fetches::Fetches;
use super::gates::{Gate, Gates, has_version};
use super::jobs::note_jobs;
use super::survey::{Standing, Survey};
use crate::place::agenda::Topic;
use crate::place::budget::{Change, Instance, is_down};
use crate::place::state::{MachineState, Stop, template_or_self};
use fleet_model::deploy::{Blocked, Copy, Failure, Rollout, Stage};
use fleet_model::{MachineId, Reason, UnitName};
use std::collections::BTreeSet;

/// How many of the copies that are changing a rollout's record names.
pub(super) const NAMED: usize = 8;

impl Pass<'_> {
    /// Gives the next copies their turn, and notes what the rollout's record should say.
    pub(super) fn roll(&mut self, name: String) {
        let Some(old) = self.state.rollout(&name).cloned() else {
            return;
        };
        let members = self.state.rollout_members(&name, &old);
        self.agenda.add_work(members.len());
        // A unit that could not be read when the others went back has still to do so.
        let is_left_behind = |name: &UnitName| {
            let part = self.state.part(name).filter(|_| !self.state.is_aside(name));
            part.is_some_and(|it| it.previous.is_some() || it.previous_apart)
        };
        let must_go_back = match old.stage {
            Stage::GoingBack => members.iter().any(is_left_behind),
            stage => stage == Stage::Failed,
        };
        if must_go_back {
            self.agenda.rollout_waits(&name, Vec::new());
            self.go_back.insert(name, members);
            return;
        }
        if old.stage == Stage::GoingBack {
            self.state.time_going_back(&name, &members);
        }
        let survey = Survey::of(self.state, &old, &members);
        let templates: BTreeSet<_> = members.iter().map(template_or_self).collect();
        let leads = survey.instances.keys().map(|it| template_or_self(&it.0));
        let fallen = members.iter().flat_map(|it| self.state.fallen_with(it));
        let fallen = fallen.map(|(name, _)| template_or_self(name));
        let templates: BTreeSet<_> = leads.chain(fallen).chain(templates).collect();
        self.awaited
            .extend(templates.into_iter().map(Topic::Template));
        self.awaited.extend(survey.changes_at.map(Topic::Time));
        // Other units decide whether a machine suits the new version.
        let versions = members.iter().filter_map(|name| self.state.unit(name));
        let topics = versions.flat_map(|it| {
            let target = it.rules.serving.forward_to.iter();
            let target = target.map(|it| Topic::Template(template_or_self(&it.unit)));
            let others = self.state.prerequisite_topics(&it.rules);
            Topic::of_rules(&it.rules).chain(others).chain(target)
        });
        let topics: BTreeSet<_> = topics.collect();
        self.awaited.extend(topics);
        let mut new = Rollout {
            held: survey.held.as_ref().and_then(held_machine),
            fetching: Vec::new(),
            ..old.clone()
        };
        note_jobs(self.state, &members, &mut new);
        let failure = survey.failure.clone();
        let failure = failure.or_else(|| self.take_turns(&name, &members, survey, &mut new));
        if let Some((copy, reason)) = failure {
            (new.stage, new.blocked, new.awaiting_unit) = (Stage::Failed, None, None);
            new.paused.clear();
            new.failure = Some(Failure {
                copy,
                reason,
                at_ms: 0,
                unknown: Default::default(),
            });
        }
        let topics = std::mem::take(&mut self.awaited);
        self.agenda.rollout_waits(&name, topics);
        match new == old {
            true => self.records.remove(&name),
            false => self.records.insert(name, new),
        };
    }

    /// Returns what has failed before a turn: a fetch, or a job that the rollout was to start after.
    fn take_turns(
        &mut self,
        name: &str,
        members: &[UnitName],
        survey: Survey,
        rollout: &mut Rollout,
    ) -> Option<(Copy, Reason)> {
        let mut instances: Vec<(Instance, Standing)> = survey.instances.into_iter().collect();
        // A new leader's clocks start again, but a wait that was over stays over.
        let has_waited = rollout.blocked.take().is_some();
        (rollout.paused, rollout.awaiting_unit) = (Vec::new(), None);
        rollout.total = instances.len();
        rollout.done = instances.iter().filter(|it| it.1.is_done()).count();
        let changing = instances.iter().filter_map(|it| it.1.changing.clone());
        rollout.current = changing.take(NAMED).collect();
        if rollout.done == rollout.total && survey.held.is_none() && survey.untried.is_empty() {
            rollout.stage = match rollout.stage {
                Stage::Rolling => Stage::Done,
                _ => Stage::RolledBack,
            };
            return None;
        }
        if rollout.stage == Stage::Rolling {
            match self.fetch_ahead(&instances) {
                Fetches::Done => {}
                Fetches::Failed(copy, reason) => return Some((copy, reason)),
                Fetches::Awaited(copies) => {
                    rollout.fetching.extend(copies.into_iter().take(NAMED));
                    return None;
                }
            }
        }
        let mut gates = Gates::new(self.state, name, rollout, members, &instances);
        // What is down anyway goes first, and then the copy that condemned the version. A global
        // unit leaves no machine for good until the version has been tried on the others.
        let blamed = rollout.failure.as_ref().map(|it| &it.copy);
        instances.retain(|(_, standing)| !standing.is_done());
        instances.sort_by_cached_key(
            |(
                instance,
                Standing {
                    outdated, leaves, ..
                },
            )| {
                let is_blamed = |(unit, id): &(_, _)| {
                    blamed.is_some_and(|it| it.unit == *unit && it.machine.as_ref() == Some(id))
                };
                (
                    !is_down(self.state, instance, outdated),
                    !outdated.iter().any(is_blamed),
                    *leaves,
                )
            },
        );
        let (mut goes_on, mut blocked, mut paused) = (false, None, BTreeSet::new());
        for (instance, standing) in instances {
            let obstacle = match &standing.blocked {
                None if standing.misfit.is_some() => continue,
                None if standing.waits || standing.outdated.is_empty() => None,
                None => match gates.check(self.state, &instance, &standing) {
                    None => {
                        let is_counted = has_version(self.state, &standing);
                        let turn = self.take_turn(&standing.outdated);
                        if turn.is_ok() && !is_counted {
                            gates.count(self.state, &instance);
                        }
                        turn.err().flatten().map(|blocked| *blocked)
                    }
                    Some(Gate::Paused(template)) => {
                        paused.insert(template);
                        continue;
                    }
                    Some(Gate::Awaits {
                        unit,
                        goes_on: moves,
                    }) => {
                        rollout.awaiting_unit.get_or_insert(unit);
                        goes_on |= moves || standing.changing.is_some();
                        continue;
                    }
                    Some(Gate::Blocked(blocked)) => Some(blocked),
                    // A restart has no version to blame.
                    Some(Gate::Failed(copy, reason)) if rollout.restart => {
                        Some(Blocked::new(copy, reason))
                    }
                    Some(Gate::Failed(copy, reason)) => return Some((copy, reason)),
                },
                obstacle => obstacle.clone(),
            };
            goes_on |= obstacle.is_none() || standing.changing.is_some();
            blocked = blocked.or(obstacle);
        }
        self.awaited.extend(gates.awaited());
        goes_on |= !has_waited && survey.untried.values().any(|it| it.may_reboot);
        let away = survey.untried.into_values().next().map(|it| it.blocked);
        rollout.blocked = blocked.or(survey.held).or(away).filter(|_| !goes_on);
        if !goes_on && rollout.blocked.is_none() {
            // A canary that is stopped or destroyed from now on makes room for no other.
            rollout
                .canaries
                .extend(paused.iter().map(|it| (it.clone(), 0)));
            rollout.paused = paused.into_iter().collect();
        }
        None
    }

    /// Begins the change if it can. The error has what is in its way, if waiting does not remove that.
    fn take_turn(&mut self, change: &Change) -> Result<(), Option<Box<Blocked>>> {
        if let Some(blocked) = change.iter().find_map(|it| self.needs_closed_machine(it)) {
            return Err(Some(blocked.into()));
        }
        if let Err(refusal) = self.check_budget(change, Stop::Update) {
            self.awaited.extend(refusal.topics);
            return Err(refusal.behind);
        }
        self.begin_updates(change);
        Ok(())
    }

    /// Whether the new version does not suit the copy's machine, and suits only machines that
    /// take nothing for now. It would be stopped, find no machine, and be blamed for that.
    fn needs_closed_machine(&self, (name, home): &(UnitName, MachineId)) -> Option<Blocked> {
        let state = &*self.state;
        let rules = &state.unit(name).filter(|it| !it.rules.global)?.rules;
        let group = state.members(name);
        let suits =
            |(id, machine): &(&MachineId, &MachineState)| machine.may_suit(id, name, rules, &group);
        if suits(&(home, state.machine(home)?)) {
            return None;
        }
        let mut suitable = state.present().filter(suits).peekable();
        suitable.peek()?;
        if suitable.any(|(_, machine)| machine.closed().is_none()) {
            return None;
        }
        let copy = Copy {
            unit: name.clone(),
            machine: Some(home.clone()),
        };
        let reason = state.exclusions_by(|id, machine| machine.refusal(id, name, rules, &group));
        Some(Blocked::new(copy, reason))
    }
}

fn held_machine(held: &Blocked) -> Option<MachineId> {
    match &held.reason {
        Reason::MachineOnHold { machine } => Some(machine.clone()),
        _ => None,
    }
}
