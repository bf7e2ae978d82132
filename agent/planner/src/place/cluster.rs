//! The engine's picture of units and assignments, and what each change to it may affect.

use super::health::Health;
use super::host::{Host, Resident};
use super::ranking::Ranking;
use super::roll::Rollouts;
use super::traffic::Traffic;
use super::{Decision, Edit, Settings};
use crate::Time;
use fleet_model::{
    Assignment, Cause, Hold, MachineId, Peer, Plan, Reason, Rule, Rules, State, Unit, UnitName,
};
use foldhash::{HashMap, HashMapExt};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

// Hash maps are only looked into, never walked where the order could show.
#[derive(Debug)]
pub struct Cluster {
    pub(super) settings: Settings,
    pub(super) units: HashMap<UnitName, Spec>,
    pub(super) globals: BTreeSet<UnitName>,
    pub(super) aside: BTreeSet<UnitName>,
    /// The units that have `Replaces=`.
    pub(super) replacers: BTreeSet<UnitName>,
    /// For each name, the units that have it in `MachineOf=`.
    pub(super) followers: HashMap<UnitName, BTreeSet<UnitName>>,
    plans: HashMap<UnitName, Plan>,

    pub(super) hosts: BTreeMap<MachineId, Host>,
    /// Machines that are not present.
    pub(super) absent: BTreeSet<MachineId>,
    /// Present machines, the least loaded first.
    pub(super) by_load: BTreeSet<(usize, MachineId)>,
    /// The one that was used last comes last.
    pub(super) rankings: Vec<Ranking>,
    pub(super) traffic: Traffic,
    /// For each unit, the machines that have an assignment for it, sorted.
    homes: HashMap<UnitName, Vec<MachineId>>,
    /// For each template, how many live instances each machine has.
    pub(super) instances: HashMap<UnitName, HashMap<MachineId, usize>>,

    /// For each unit, the machines on hold that have it.
    pub(super) on_hold: HashMap<UnitName, BTreeSet<MachineId>>,
    pub(super) accepted: BTreeSet<MachineId>,
    /// The holds that the last pass released, as the store still has them.
    pub(super) releasing: BTreeMap<MachineId, Hold>,
    pub(super) settling: Settling,

    /// The time of the pass in hand, or of the last.
    pub(super) now: Time,
    pub(super) health: HashMap<(UnitName, MachineId), Health>,
    /// Statuses that have come since the last pass.
    pub(super) untimed: Vec<(UnitName, MachineId)>,
    pub(super) rollouts: Rollouts,

    pub(super) dirty: BTreeSet<UnitName>,
    pub(super) waiting: Waiting,
    journal: HashMap<UnitName, Before>,
}

#[derive(Debug)]
pub(super) struct Spec {
    pub unit: Unit,
    pub rules: Arc<Rules>,
}

/// After a restore, nothing is placed until every machine has had time to say what it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settling {
    No,
    Begins,
    Until(Time),
}

/// Units that are not where they should be, by what could change that.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    pub for_machines: BTreeSet<UnitName>,
    pub for_room: BTreeSet<UnitName>,
    pub for_company: BTreeSet<UnitName>,
    pub news: News,
}

/// What has happened since the waiting units were last looked at.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct News {
    pub machines_changed: bool,
    pub room_made: bool,
    pub company_came: bool,
}

/// A unit's records as they were when this pass first touched them.
#[derive(Debug)]
pub(super) struct Before {
    order: usize,
    plan: Option<Plan>,
    /// Sorted. Most units have one, and a tree would make room for eleven.
    assignments: Vec<(MachineId, Option<Assignment>)>,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            units: HashMap::new(),
            globals: BTreeSet::new(),
            aside: BTreeSet::new(),
            replacers: BTreeSet::new(),
            followers: HashMap::new(),
            plans: HashMap::new(),
            hosts: BTreeMap::new(),
            absent: BTreeSet::new(),
            by_load: BTreeSet::new(),
            rankings: Vec::new(),
            traffic: Traffic::default(),
            homes: HashMap::new(),
            instances: HashMap::new(),
            on_hold: HashMap::new(),
            accepted: BTreeSet::new(),
            releasing: BTreeMap::new(),
            settling: Settling::No,
            now: Time::ZERO,
            health: HashMap::new(),
            untimed: Vec::new(),
            rollouts: Rollouts::default(),
            dirty: BTreeSet::new(),
            waiting: Waiting::default(),
            journal: HashMap::new(),
        }
    }

    pub fn set_unit(&mut self, name: &UnitName, unit: Option<Unit>) {
        // Its old group may fall apart, and its new one be formed.
        self.dirty.insert(name.clone());
        self.dirty
            .extend(self.followers.get(name).into_iter().flatten().cloned());
        let old = self.units.remove(name);
        self.rollouts
            .index(name, old.as_ref().map(|old| &old.unit), unit.as_ref());
        for peer in old.iter().flat_map(|old| literal_peers(&old.rules)) {
            self.dirty.insert(peer.clone());
            let emptied = self
                .followers
                .get_mut(peer)
                .is_some_and(|set| set.remove(name) && set.is_empty());
            if emptied {
                self.followers.remove(peer);
            }
        }
        self.globals.remove(name);
        self.replacers.remove(name);
        self.waiting.news.company_came = true;
        let Some(unit) = unit else { return };
        let rules = match old.filter(|old| old.unit.has_content_of(&unit)) {
            Some(old) => old.rules,
            None => rules_of(name, &unit),
        };
        for peer in literal_peers(&rules) {
            self.followers
                .entry(peer.clone())
                .or_default()
                .insert(name.clone());
        }
        if rules.global && unit.desired != State::Inactive {
            self.globals.insert(name.clone());
        }
        if !rules.replaces.is_empty() {
            self.replacers.insert(name.clone());
        }
        self.units.insert(name.clone(), Spec { unit, rules });
        self.rebook(name);
    }

    pub fn set_plan(&mut self, name: &UnitName, plan: Option<Plan>) {
        if self.plans.get(name) != plan.as_ref() {
            self.dirty.insert(name.clone());
            self.replace_plan(name, plan);
        }
    }

    pub fn set_assignment(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        mut assignment: Option<Assignment>,
    ) {
        if let (Some(new), Some(old)) = (&mut assignment, self.assignment(id, name)) {
            new.unknown = old.unknown.clone();
        }
        if self.assignment(id, name) != assignment.as_ref() {
            self.dirty.insert(name.clone());
            self.replace_assignment(id, name, assignment);
        }
    }

    /// Takes back a decision that was not stored, and with it every release of its pass.
    pub fn revert(&mut self, decision: &Decision) {
        for (id, hold) in std::mem::take(&mut self.releasing) {
            self.set_hold(&id, Some(hold));
        }
        self.dirty.insert(decision.name.clone());
        self.set_plan(&decision.name, decision.plan.before.clone());
        for (id, edit) in &decision.assignments {
            self.set_assignment(id, &decision.name, edit.before.clone());
        }
    }

    /// How many units wait for a machine, or for a better one.
    pub fn pending(&self) -> usize {
        self.waiting.for_machines.len()
    }

    pub fn plan(&self, name: &UnitName) -> Option<&Plan> {
        self.plans.get(name)
    }

    /// The unit, if it should be on some machine. Of templates, only that of a socket with
    /// `Accept=yes` ever is.
    pub(super) fn wanted(&self, name: &UnitName) -> Option<&Spec> {
        let spec = self.units.get(name)?;
        (spec.unit.desired != State::Inactive).then_some(spec)
    }

    pub(super) fn assignment(&self, id: &MachineId, name: &UnitName) -> Option<&Assignment> {
        Some(&self.hosts.get(id)?.units.get(name)?.assignment)
    }

    pub(super) fn homes(
        &self,
        name: &UnitName,
    ) -> impl Iterator<Item = (&MachineId, &Host, &Assignment)> {
        self.homes
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(move |id| {
                let host = self.hosts.get(id)?;
                Some((id, host, &host.units.get(name)?.assignment))
            })
    }

    /// The machine that the unit is assigned to, and not withdrawn from.
    pub(super) fn home(&self, name: &UnitName) -> Option<&MachineId> {
        let mut live = self
            .homes(name)
            .filter(|(_, _, assignment)| assignment.withdrawn.is_none());
        live.next().map(|(id, _, _)| id)
    }

    /// Decides an assignment.
    pub(super) fn assign(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        assignment: Option<Assignment>,
    ) {
        if self.assignment(id, name) != assignment.as_ref() && !self.aside.contains(name) {
            let old = self.replace_assignment(id, name, assignment);
            let touched = &mut self.before(name).assignments;
            if let Err(at) = touched.binary_search_by(|(other, _)| other.cmp(id)) {
                touched.reserve_exact(usize::from(touched.is_empty()));
                touched.insert(at, (id.clone(), old));
            }
        }
    }

    pub(super) fn withdraw(&mut self, id: &MachineId, name: &UnitName, cause: Cause) {
        let Some(old) = self
            .assignment(id, name)
            .filter(|old| old.withdrawn.is_none())
        else {
            return;
        };
        let mut tombstone = old.clone();
        tombstone.withdrawn = Some(cause);
        // The machine's status then answers the write that asked for the removal.
        if let Some(spec) = self.units.get(name) {
            tombstone.unit.serial = spec.unit.serial;
        }
        self.assign(id, name, Some(tombstone));
    }

    /// Drops the tombstones of machines that will never confirm them.
    pub(super) fn drop_unconfirmed(&mut self, name: &UnitName) {
        let dead = self
            .homes(name)
            .filter(|(_, host, old)| old.withdrawn.is_some() && host.has_lost(old));
        for id in dead.map(|(id, _, _)| id.clone()).collect::<Vec<_>>() {
            self.assign(&id, name, None);
        }
    }

    /// Writes the unit's plan from its assignments, and notes what it waits for.
    pub(super) fn conclude(&mut self, name: &UnitName, pending: Option<Reason>) {
        let mut plan = Plan {
            serial: self.units.get(name).map_or(0, |spec| spec.unit.serial),
            pending,
            travel: self.travel_of(name),
            unknown: self
                .plan(name)
                .map(|old| old.unknown.clone())
                .unwrap_or_default(),
            ..Plan::default()
        };
        for (id, _, assignment) in self.homes(name) {
            match assignment.withdrawn {
                None => plan.machines.push(id.clone()),
                Some(_) => plan.leaving.push(id.clone()),
            }
        }
        plan.machines.shrink_to_fit();
        let stuck = match plan.stays() {
            Some(fleet_model::moves::Stay::Nowhere { reason }) => Some(reason),
            _ => None,
        };
        self.waiting.note(name, plan.pending.as_ref().or(stuck));
        // A global peer is in no group, so its followers are not settled along with it.
        if let Some(Reason::AwaitingStop { unit, .. }) = &plan.pending
            && unit != name
            && self.globals.contains(unit)
        {
            self.waiting.for_room.insert(name.clone());
            self.waiting.for_company.insert(name.clone());
        }
        let plan = (self.wanted(name).is_some() || !plan.leaving.is_empty()).then_some(plan);
        if self.plans.get(name) != plan.as_ref() {
            self.before(name);
            self.replace_plan(name, plan);
        }
    }

    /// Marks the waiting units that may now go ahead, and says whether there is work.
    pub(super) fn wake_waiting(&mut self) -> bool {
        let waiting = &mut self.waiting;
        if std::mem::take(&mut waiting.news.machines_changed) {
            self.dirty
                .extend(waiting.for_machines.iter().chain(&self.globals).cloned());
        }
        if std::mem::take(&mut waiting.news.room_made) {
            self.dirty.extend(waiting.for_room.iter().cloned());
        }
        if std::mem::take(&mut waiting.news.company_came) {
            self.dirty.extend(waiting.for_company.iter().cloned());
        }
        !self.dirty.is_empty()
    }

    pub(super) fn take_decisions(&mut self) -> Vec<Decision> {
        let mut journal: Vec<(UnitName, Before)> =
            std::mem::take(&mut self.journal).into_iter().collect();
        journal.sort_by_cached_key(|(_, before)| before.order);
        let mut decisions = Vec::with_capacity(journal.len());
        for (name, before) in journal {
            let mut assignments = Vec::with_capacity(before.assignments.len());
            let edits = before.assignments.into_iter().map(|(id, before)| {
                let after = self.assignment(&id, &name).cloned();
                (id, Edit { before, after })
            });
            assignments.extend(edits.filter(|(_, edit)| edit.before != edit.after));
            assignments.sort_by_key(|(_, edit)| edit.after.is_some());
            let plan = Edit {
                before: before.plan,
                after: self.plans.get(&name).cloned(),
            };
            if plan.before != plan.after || !assignments.is_empty() {
                decisions.push(Decision {
                    name,
                    plan,
                    assignments,
                });
            }
        }
        decisions
    }

    pub(super) fn before(&mut self, name: &UnitName) -> &mut Before {
        let order = self.journal.len();
        self.journal.entry(name.clone()).or_insert_with(|| Before {
            order,
            plan: self.plans.get(name).cloned(),
            assignments: Vec::new(),
        })
    }

    pub(super) fn replace_plan(&mut self, name: &UnitName, plan: Option<Plan>) {
        let travel = plan.as_ref().and_then(|plan| plan.travel.clone());
        let old = match plan {
            Some(plan) => self.plans.insert(name.clone(), plan),
            None => self.plans.remove(name),
        };
        self.index_travel(name, old.and_then(|old| old.travel), travel);
    }

    /// The one place where an assignment changes, so that every index follows.
    fn replace_assignment(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        new: Option<Assignment>,
    ) -> Option<Assignment> {
        let new = new.map(|mut assignment| {
            let rules = match self
                .units
                .get(name)
                .filter(|spec| spec.unit.has_content_of(&assignment.unit))
            {
                Some(spec) => {
                    assignment.unit.text = spec.unit.text.clone();
                    assignment.unit.extras = spec.unit.extras.clone();
                    spec.rules.clone()
                }
                None => rules_of(name, &assignment.unit),
            };
            Resident { assignment, rules }
        });
        let host = self.host(id);
        let (old_load, old) = (host.load, host.remove(name));
        let (assigned, live) = (new.is_some(), new.as_ref().is_some_and(Resident::is_live));
        let was_live = old.as_ref().is_some_and(Resident::is_live);
        let same_rules = old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(a, b)| a.rules == b.rules);
        let reserves = new
            .as_ref()
            .is_some_and(|new| !new.rules.demands.reserve.is_zero());
        let mut affected: Vec<UnitName> = Vec::new();
        if let Some(new) = new {
            if live && !new.rules.replaces.is_empty() && !(was_live && same_rules) {
                affected.extend(
                    host.units
                        .keys()
                        .filter(|other| new.rules.replaces(other))
                        .cloned(),
                );
            }
            host.insert(name, new);
        }
        if was_live && !live {
            let follows =
                |resident: &Resident| resident.rules.peers.iter().any(|peer| peer.matches(name));
            let followers = host.units.iter().filter(|(_, resident)| follows(resident));
            affected.extend(followers.map(|(other, _)| other.clone()));
        }
        let load = host.load;
        self.dirty.extend(affected);
        self.waiting.news.room_made |= old.is_some() && !(same_rules && live == was_live);
        // Units that do not fit say by how much, and an arrival changes that too.
        self.waiting.news.room_made |= reserves && old.is_none();
        self.rerank(id);
        self.waiting.news.company_came |= live && !was_live;
        self.index_home(id, name, assigned);
        if live != was_live {
            self.index_load(id, name, old_load, load);
        }
        old.map(|old| old.assignment)
    }

    fn index_home(&mut self, id: &MachineId, name: &UnitName, assigned: bool) {
        let homes = self.homes.entry(name.clone()).or_default();
        match (homes.binary_search(id), assigned) {
            (Err(at), true) => homes.insert(at, id.clone()),
            (Ok(at), false) => drop(homes.remove(at)),
            _ => {}
        }
        if homes.is_empty() {
            self.homes.remove(name);
        }
    }
}

impl Waiting {
    fn note(&mut self, name: &UnitName, reason: Option<&Reason>) {
        let excluded = match reason {
            Some(Reason::NoEligibleMachine { excluded }) => &excluded[..],
            _ => &[],
        };
        let any = |test: fn(&Rule) -> bool| excluded.iter().any(|exclusion| test(&exclusion.rule));
        let room = any(Rule::is_crowding);
        let company = any(|rule| matches!(rule, Rule::Peer { .. }))
            || matches!(
                reason,
                Some(Reason::PeerAbsent { .. } | Reason::PeerPending { .. })
            );
        for (set, waits) in [
            (&mut self.for_machines, reason.is_some()),
            (&mut self.for_room, room),
            (&mut self.for_company, company),
        ] {
            match waits {
                true => set.insert(name.clone()),
                false => set.remove(name),
            };
        }
    }
}

/// The many units without rules share one copy.
fn rules_of(name: &UnitName, unit: &Unit) -> Arc<Rules> {
    static NONE: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);
    match Rules::of(name, &unit.file()) {
        rules if rules == **NONE => NONE.clone(),
        rules => Arc::new(rules),
    }
}

pub(super) fn literal_peers(rules: &Rules) -> impl Iterator<Item = &UnitName> {
    rules.peers.iter().filter_map(|peer| match peer {
        Peer::Unit(name) => Some(name),
        Peer::Matching(_) => None,
    })
}
