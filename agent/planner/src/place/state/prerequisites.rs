//! What a unit needs of others before it starts: those of `StartAfter=` must be ready, and those of
//! `ForwardTo=` and `Discover=` must exist and have the port.

use super::{Condition, MachineState, State, template_or_self};
use crate::place::agenda::Topic;
use fleet_model::deploy::Copy;
use fleet_model::moves::Update;
use fleet_model::serving::Target;
use fleet_model::{MachineId, Reason, Rules, Serial, UnitName};
use std::collections::BTreeSet;

/// Why a unit of `StartAfter=` holds up an update.
#[derive(Clone)]
pub enum Delay {
    /// It has yet to get its own new version, in the rollout of this name.
    Rollout(String),
    /// Its one run has failed.
    Failed(Copy, Reason),
    Unready(Reason),
}

impl State {
    /// Why a copy with these rules, whose `start` was asked for at that serial, may not start now.
    pub fn unmet_prerequisite(
        &self,
        name: &UnitName,
        rules: &Rules,
        start: Serial,
    ) -> Option<Reason> {
        // What ran before a release began must not stay down for that release's migration.
        let is_later = |job: &UnitName| {
            let rollout = self.rollout_of(job);
            rollout.is_some_and(|(it, _)| start < it.since) && self.has_had_its_run(job)
        };
        let after = rules.start.after.iter().filter(|it| !is_later(it));
        let mut unready = after.filter_map(|other| {
            let reason = (self.why_unready(other)).or_else(|| self.unread_job(other, start))?;
            Some(match self.leads_back(other, name) {
                true => Reason::StartCycle {
                    unit: other.clone(),
                },
                false => reason,
            })
        });
        self.missing_target(rules).or_else(|| {
            // A wait must not hide what needs someone's help.
            let first = unready.next()?;
            let lasting = first
                .is_transient()
                .then(|| unready.find(|it| !it.is_transient()));
            lasting.flatten().or(Some(first))
        })
    }

    /// A job whose record cannot be read may have got a new version together with a later `start`.
    fn unread_job(&self, job: &UnitName, start: Serial) -> Option<Reason> {
        let may_be_outdated = |name: &&UnitName| {
            let mut copies = self.live_copies(name).map(|(_, _, copy)| copy);
            self.is_aside(name)
                && copies.any(|it| it.rules.start.once && it.assignment.unit.serial < start)
        };
        let what = self.records_of(job).find(may_be_outdated)?.to_string();
        Some(Reason::SetAside { what })
    }

    /// Whether it is a job with `RunOnce=` that is done, in this version or the one that it replaces.
    pub fn has_had_its_run(&self, name: &UnitName) -> bool {
        self.unit(name).is_some_and(|it| it.rules.start.once)
            && (self.updates(name).iter().any(|it| it.was_done)
                || self
                    .live_copies(name)
                    .any(|(id, _, _)| self.was_done(id, name)))
    }

    /// A unit that forwards to or discovers a port that the `old` rules of `name` have and the `new`
    /// ones lack, and its line that does. It looks at every unit, but only if a port is dropped.
    pub fn user_of_dropped_port(
        &self,
        name: &UnitName,
        old: &Rules,
        new: &Rules,
    ) -> Option<(&UnitName, String)> {
        let is_dropped =
            |port: Option<&str>| old.serving.has_port(port) && !new.serving.has_port(port);
        if !is_dropped(None)
            && !old
                .serving
                .ports
                .iter()
                .any(|it| !it.name.is_empty() && is_dropped(Some(&it.name)))
        {
            return None;
        }
        self.names().find_map(|user| {
            let mut targets = self
                .live_copies(user)
                .flat_map(|it| it.2.rules.serving.targets());
            let (key, target) =
                targets.find(|(_, it)| it.covers(name) && is_dropped(it.port.as_deref()))?;
            let is_own = template_or_self(user) == template_or_self(name);
            (!is_own).then(|| (user, format!("{key}={target}")))
        })
    }

    /// A unit that the rules name and that does not exist, or lacks the port.
    pub fn missing_target(&self, rules: &Rules) -> Option<Reason> {
        let mut missing = rules.serving.targets();
        let Some((key, target)) = missing.find(|(_, it)| self.with_port(it).is_none()) else {
            let mut after = rules.start.after.iter();
            let name = after.find(|it| self.records_of(it).next().is_none())?;
            let setting = format!("StartAfter={name}");
            return Some(Reason::NoSuchUnit { setting });
        };
        let setting = format!("{key}={target}");
        Some(match self.records_of(&target.unit).next() {
            Some(_) => Reason::NoSuchPort { setting },
            None => Reason::NoSuchUnit { setting },
        })
    }

    /// What could change [`State::missing_target`]. While a target is there, that is one record,
    /// so its copies come and go without waking a forwarder on every machine (P8).
    pub fn target_topics(&self, rules: &Rules) -> Vec<Topic> {
        let topic = |found: Option<&UnitName>, named: &UnitName| match found {
            Some(name) => Topic::Unit(name.clone()),
            None => Topic::Template(template_or_self(named)),
        };
        let targets = rules.serving.targets();
        let targets = targets.map(|(_, it)| topic(self.with_port(&it), &it.unit));
        let after = rules.start.after.iter();
        targets
            .chain(after.map(|it| topic(self.records_of(it).next(), it)))
            .collect()
    }

    /// What could change [`State::unmet_prerequisite`].
    pub fn prerequisite_topics(&self, rules: &Rules) -> Vec<Topic> {
        let others = rules.start.after.iter().map(template_or_self);
        let topics = others.map(Topic::Template);
        topics.chain(self.target_topics(rules)).collect()
    }

    /// The unit's record, or those of a template and its instances.
    fn records_of<'a>(&'a self, name: &'a UnitName) -> impl Iterator<Item = &'a UnitName> {
        (self.instances(name)).filter(|it| self.unit(it).is_some() || self.is_aside(it))
    }

    fn with_port<'a>(&'a self, target: &'a Target) -> Option<&'a UnitName> {
        let has_port = |it: &super::units::Spec| it.rules.serving.has_port(target.port.as_deref());
        (self.records_of(&target.unit)).find(|name| self.unit(name).is_none_or(has_port))
    }

    /// `None` if the unit is ready or done somewhere, or one instance of the template is.
    fn why_unready(&self, name: &UnitName) -> Option<Reason> {
        let (unit, mut is_coming, mut stuck) = (name.clone(), false, None);
        let mut exists = false;
        for other in self.records_of(name) {
            exists = true;
            for (_, condition) in self.conditions(other) {
                match condition {
                    Condition::Ready | Condition::Skipped => return None,
                    Condition::Starting(_) | Condition::Away(_) => is_coming = true,
                    Condition::Stopped => {}
                    Condition::Failed(reason) | Condition::Stranded(reason) => {
                        stuck.get_or_insert(reason);
                    }
                }
            }
        }
        Some(match stuck {
            _ if !exists => Reason::NoSuchUnit {
                setting: format!("StartAfter={name}"),
            },
            _ if is_coming => Reason::AwaitingUnit { unit },
            None => Reason::UnitNotReady {
                unit,
                why: "it is not started".into(),
            },
            // Or a long chain would repeat itself in each of its links.
            Some(Reason::UnitNotReady { unit: next, .. }) => Reason::UnitNotReady {
                unit,
                why: format!("it starts after {next}"),
            },
            Some(reason) => Reason::UnitNotReady {
                unit,
                why: reason.to_string(),
            },
        })
    }

    /// How each copy of the unit is doing, as others that start after it must see it.
    fn conditions<'a>(
        &'a self,
        name: &'a UnitName,
    ) -> impl Iterator<Item = (Option<&'a MachineId>, Condition)> {
        let runs_once = self.unit(name).is_some_and(|it| it.rules.start.once);
        let placed = self.live_copies(name).map(move |(id, machine, _)| {
            let has_yet_to_run = runs_once && self.is_outdated(id, name);
            let condition = match self.condition(id, name) {
                stranded @ Condition::Stranded(_) if has_yet_to_run && !machine.can_act() => {
                    stranded
                }
                // That the last version has run says nothing.
                _ if has_yet_to_run => Condition::Starting(None),
                // What is done stays done, whatever becomes of its machine.
                _ if self.was_done(id, name) => Condition::Ready,
                condition => condition,
            };
            (Some(id), condition)
        });
        let is_homeless = self.wanted(name).is_some() && self.home(name).is_none();
        placed.chain(is_homeless.then(|| (None, self.unit_condition(name))))
    }

    /// Whether `from` waits for the unit in turn. A request that shows such a circle is refused,
    /// but two at once may close one.
    fn leads_back(&self, from: &UnitName, name: &UnitName) -> bool {
        self.follow_holds(from, name).0
    }

    /// What could close or open such a circle, for a unit whose start is held.
    pub fn circle_topics(&self, name: &UnitName, rules: &Rules) -> Vec<Topic> {
        let after = rules.start.after.iter();
        let named = after.flat_map(|it| self.follow_holds(it, name).1);
        Vec::from_iter(named.map(|it| Topic::Template(template_or_self(it))))
    }

    /// Follows the held starts until they lead to `name`. Also returns the units named on the way.
    fn follow_holds<'a>(
        &'a self,
        from: &'a UnitName,
        name: &UnitName,
    ) -> (bool, BTreeSet<&'a UnitName>) {
        let (mut open, mut seen) = (vec![from], BTreeSet::from([from]));
        while let Some(next) = open.pop() {
            for other in self.records_of(next) {
                let held = self
                    .live_copies(other)
                    .filter(|it| it.2.assignment.start_held);
                for (_, _, copy) in held {
                    if other == name {
                        return (true, seen);
                    }
                    let unready = |it: &&UnitName| self.why_unready(it).is_some();
                    let after = copy.rules.start.after.iter();
                    open.extend(after.filter(|it| seen.insert(*it)).filter(unready));
                }
            }
        }
        (false, seen)
    }

    /// Why a unit that starts after this one may not be updated now.
    pub fn delay_by(&self, name: &UnitName) -> Option<Delay> {
        for other in self.records_of(name) {
            let mut copies = self.live_copies(other);
            // One that is between machines may arrive with its old version.
            let is_on_its_way = self.moving(other).is_some_and(|it| it.failed.is_none());
            let is_changing = !self.updates(other).is_empty()
                || (is_on_its_way && self.home(other).is_none())
                || copies.any(|(id, machine, copy)| {
                    (!machine.is_lost() || machine.awaits_fence(&copy.assignment))
                        && self.is_outdated(id, other)
                });
            if let Some((_, part)) = self.rollout_of(other).filter(|_| is_changing) {
                return Some(Delay::Rollout(part.rollout.clone()));
            }
            for (id, condition) in self.conditions(other) {
                if let Condition::Failed(reason @ Reason::RunFailed { .. }) = condition {
                    let (unit, machine) = (other.clone(), id.cloned());
                    return Some(Delay::Failed(Copy { unit, machine }, reason));
                }
            }
        }
        let reason = self.why_unready(name).or_else(|| self.unread_copy(name));
        reason.map(Delay::Unready)
    }

    /// A copy whose record cannot be read may be waiting for its turn in a rollout.
    fn unread_copy(&self, name: &UnitName) -> Option<Reason> {
        let own = self.is_aside(name).then_some(name);
        let mut aside = own.into_iter().chain(self.aside_instances(name));
        let is_placed = |it: &&UnitName| self.plan(it).is_some() || self.home(it).is_some();
        let what = aside.find(is_placed)?.to_string();
        Some(Reason::SetAside { what })
    }

    /// Whether the copy lacks a version that must wait, even if the copy has its turn from an
    /// earlier one.
    pub fn update_is_delayed(&self, id: &MachineId, name: &UnitName) -> bool {
        self.is_outdated(id, name)
            && !self.is_returning(name)
            && (self.awaits_another_unit(id, name) || self.has_canaries_ahead(id, name))
    }

    /// Whether the copy has failed in its update, and a further version is delayed. The failure
    /// counts in the budget, but not against that version.
    pub fn has_failed_before_delay(&self, name: &UnitName, update: &Update) -> bool {
        self.update_is_delayed(&update.machine, name)
            && matches!(
                self.update_condition(name, update),
                Some(Condition::Failed(_))
            )
    }

    /// Within a group, it is the held start that keeps the order.
    fn awaits_another_unit(&self, id: &MachineId, name: &UnitName) -> bool {
        let Some(spec) = self.unit(name).filter(|_| self.rollout_of(name).is_some()) else {
            return false;
        };
        let has_peers = |it| self.unit(it).is_some_and(|it| !it.rules.peers.is_empty());
        let may_be_grouped = |it| {
            it == name || (self.assignment(id, it).is_some() && (has_peers(name) || has_peers(it)))
        };
        let delays = |it| !self.records_of(it).any(may_be_grouped) && self.delay_by(it).is_some();
        self.missing_target(&spec.rules).is_some() || spec.rules.start.after.iter().any(delays)
    }

    /// Whether a copy that is no canary is leaving its machine. The turn that it has from an earlier
    /// version would bring it the new one elsewhere.
    pub fn forfeits_turn(&self, id: &MachineId, name: &UnitName) -> bool {
        let leaves =
            |it: &MachineState| it.is_lost() || it.copy(name).is_some_and(|it| !it.is_live());
        self.machine(id).is_some_and(leaves) && self.has_canaries_ahead(id, name)
    }

    /// Of the copies that have a turn, the first in order become the canaries.
    pub fn has_canaries_ahead(&self, id: &MachineId, name: &UnitName) -> bool {
        let template = template_or_self(name);
        let rollout = self.rollout_of(name).map(|(rollout, _)| rollout);
        let Some(&canaries) = rollout.and_then(|it| it.canaries.get(&template)) else {
            return false;
        };
        let is_paced = |it: &&UnitName| self.rollout_of(it).is_some_and(|(_, part)| part.paced);
        let kin = self.instances(&template).filter(is_paced);
        let copies = kin.flat_map(|it| self.live_copies(it).map(move |(on, _, _)| (it, on)));
        let is_ahead = |&(other, on): &(&UnitName, &MachineId)| {
            self.has_content(on, other)
                || ((other, on) < (name, id) && self.update_of(on, other).is_some())
        };
        !self.has_content(id, name) && copies.filter(is_ahead).count() >= canaries as usize
    }

    /// Whether the copy has the version of the unit's record. It may owe a restart all the same.
    pub fn has_content(&self, id: &MachineId, name: &UnitName) -> bool {
        let both = self.assignment(id, name).zip(self.unit(name));
        both.is_none_or(|(old, new)| old.unit.has_content_of(&new.unit))
    }

    /// Whether the copy's start is held for good. A version that is being taken back must not start
    /// on the strength of the old job.
    pub fn start_is_condemned(&self, id: &MachineId, name: &UnitName) -> bool {
        let both = self.assignment(id, name).zip(self.rollout_of(name));
        both.is_some_and(|(it, (rollout, _))| it.start_held && it.unit.start >= rollout.since)
            && self.is_returning(name)
            && !self.has_content(id, name)
    }

    /// Whether the unit is getting an earlier version again, which waits for nothing.
    pub fn is_returning(&self, name: &UnitName) -> bool {
        self.rollout_of(name).is_some_and(|(rollout, _)| {
            rollout.failure.is_some() || rollout.returning.contains(&template_or_self(name))
        })
    }
}
