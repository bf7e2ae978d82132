//! One machine as the engine sees it, and whether a unit suits it.

use super::companions::User;
use super::relations::Relations;
use super::room::Room;
use super::{Footprint, literal_peers, literal_prefix};
use crate::Time;
use fleet_model::{
    Assignment, Glob, Hold, HoldCause, HoldStage, Machine, MachineId, Metadata, Overrides, Peer,
    Reason, Rule, Rules, Start, UnitName, feature,
};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct MachineState {
    pub(super) presence: Option<Machine>,
    pub(super) overrides: Overrides,
    pub(super) metadata: Metadata,
    pub(super) hold: Option<Hold>,
    /// One of its records cannot be read.
    pub(super) aside: bool,
    pub(super) fence_grace: Duration,
    pub(super) absence: Absence,
    /// When this leader first saw it absent.
    pub(super) absent_since: Option<Time>,
    /// Copies that are not withdrawn, and units that have room booked.
    pub(super) load: usize,
    pub(super) room: Room,
    /// Units whose assignments here cannot be read.
    pub(super) unread: BTreeSet<UnitName>,
    /// Boxed, because half of a tree's slots stay empty.
    copies: BTreeMap<UnitName, Box<Assigned>>,
    /// The copies that are here only for other units. They are not among `copies`.
    companions: BTreeMap<UnitName, Box<Assigned>>,
    /// For each name, the copies that say that they stop with it.
    dependents: BTreeMap<UnitName, BTreeSet<UnitName>>,
    /// How each `Conflicts=` and `Replaces=` glob of a copy begins, sorted by unit.
    objections: Vec<(UnitName, Start)>,
}

/// A copy, with the rules of the version that it has.
#[derive(Debug)]
pub struct Assigned {
    pub assignment: Assignment,
    pub rules: Arc<Rules>,
    pub relations: Arc<Relations>,
}

/// How far the silence of an absent machine has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Absence {
    #[default]
    Silent,
    Lost,
    /// Lost, and its fenced units have been killed by now.
    Fenced,
}

impl Assigned {
    pub fn is_live(&self) -> bool {
        self.assignment.withdrawn.is_none()
    }

    pub fn is_companion(&self) -> bool {
        self.assignment.is_companion()
    }

    pub(super) fn as_user(&self) -> (Arc<Relations>, User) {
        let user = match self.is_companion() {
            true => User::Companion,
            false => User::Ordinary,
        };
        (self.relations.clone(), user)
    }

    pub(super) fn footprint(&self) -> Option<Footprint> {
        (!self.is_companion()).then(|| Footprint {
            rules: self.rules.clone(),
            live: self.is_live(),
        })
    }
}

impl MachineState {
    pub(super) fn replace(
        &mut self,
        name: &UnitName,
        mut new: Option<Assigned>,
    ) -> Option<Assigned> {
        let old = self.copies.remove(name).map(|old| *old);
        if let Some(old) = &old {
            self.room.give_back(old);
            self.objections.retain(|(other, _)| other != name);
            for other in &old.relations.stops_with {
                let dependents = self.dependents.get_mut(other);
                if dependents.is_some_and(|set| set.remove(name) && set.is_empty()) {
                    self.dependents.remove(other);
                }
            }
        }
        let old = old.or_else(|| self.companions.remove(name).map(|old| *old));
        if let Some(new) = new.take_if(|new| new.is_companion()) {
            self.companions.insert(name.clone(), Box::new(new));
        }
        if let Some(new) = new {
            self.room.take(&new);
            for other in &new.relations.stops_with {
                let dependents = self.dependents.entry(other.clone()).or_default();
                dependents.insert(name.clone());
            }
            for glob in new.rules.conflicts.iter().chain(&new.rules.replaces) {
                let objection = (name.clone(), glob.start());
                if let Err(at) = self.objections.binary_search(&objection) {
                    self.objections.insert(at, objection);
                }
            }
            self.copies.insert(name.clone(), Box::new(new));
        }
        old
    }

    pub fn copy(&self, name: &UnitName) -> Option<&Assigned> {
        self.copies.get(name).map(Box::as_ref)
    }

    pub fn copies(&self) -> impl Iterator<Item = (&UnitName, &Assigned)> {
        self.copies.iter().map(unboxed)
    }

    pub fn companion(&self, name: &UnitName) -> Option<&Assigned> {
        self.companions.get(name).map(Box::as_ref)
    }

    pub fn companions(&self) -> impl Iterator<Item = (&UnitName, &Assigned)> {
        self.companions.iter().map(unboxed)
    }

    pub fn any_copy(&self, name: &UnitName) -> Option<&Assigned> {
        self.copy(name).or_else(|| self.companion(name))
    }

    pub fn has_assignments(&self) -> bool {
        !self.copies.is_empty() || !self.companions.is_empty()
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether it is present, and has [`feature::COMPANIONS`].
    pub fn knows_companions(&self) -> bool {
        let presence = self.presence.as_ref();
        presence.is_some_and(|it| it.features.contains(feature::COMPANIONS))
    }

    /// The units that a stop of this one takes down at first hand.
    pub(super) fn stopping_with(&self, name: &UnitName, with_links: bool) -> Vec<&UnitName> {
        let mut all = Vec::from_iter(self.dependents.get(name).into_iter().flatten());
        if let Some(Assigned { relations, .. }) = self.any_copy(name) {
            all.extend(&relations.stops);
            all.extend(relations.required_by.iter().filter(|_| with_links));
        }
        // Every instance has a slice, and few slices ever stop, so they have no index.
        if name.kind() == "slice" {
            let inside = (self.copies()).filter(|(_, it)| it.relations.companions.contains(name));
            all.extend(inside.map(|(other, _)| other));
        }
        all
    }

    pub fn load(&self) -> usize {
        self.load
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    pub fn is_present(&self) -> bool {
        self.presence.is_some()
    }

    pub fn is_aside(&self) -> bool {
        self.aside
    }

    pub fn is_drained(&self) -> bool {
        self.overrides.drained
    }

    pub fn is_shutting_down(&self) -> bool {
        self.presence.as_ref().is_some_and(|it| it.leaving)
    }

    /// Whether its statuses say how its copies are doing now.
    pub fn is_current(&self) -> bool {
        let is_reporting = |it: &Machine| !it.leaving && !it.unreported;
        self.presence.as_ref().is_some_and(is_reporting) && !self.is_ahead_of_store()
    }

    pub fn is_on_hold(&self) -> bool {
        self.hold()
            .is_some_and(|hold| hold.stage != HoldStage::Released)
    }

    /// The store was restored, and what it says of the machine's copies may be out of date.
    pub fn is_ahead_of_store(&self) -> bool {
        self.hold()
            .is_some_and(|hold| hold.cause == HoldCause::OlderStore)
    }

    /// It keeps all that it has, whether or not it is present.
    pub fn is_frozen(&self) -> bool {
        self.aside || self.is_on_hold()
    }

    /// Why it cannot act on assignments, as it says itself.
    pub fn unfit(&self) -> Option<&Reason> {
        self.presence.as_ref()?.unfit.as_ref()
    }

    /// Whether what is known of the machine is good enough to take a unit away from it.
    pub fn can_judge(&self) -> bool {
        self.is_present() && !self.is_frozen()
    }

    /// Whether it would carry out a new assignment for a unit that it has.
    pub fn can_act(&self) -> bool {
        self.can_judge() && !self.is_shutting_down() && self.unfit().is_none()
    }

    /// Why it would not confirm a stop, however long that was waited for. A full disk keeps no
    /// unit from stopping.
    pub fn obstacle(&self, id: &MachineId) -> Option<Reason> {
        let machine = || id.clone();
        match self.unfit() {
            _ if self.aside => Some(Reason::SetAside {
                what: format!("machine {}", id.short()),
            }),
            _ if self.is_on_hold() => Some(Reason::MachineOnHold { machine: machine() }),
            None | Some(Reason::DiskTrouble { .. }) => None,
            Some(_) => Some(Reason::MachineUnfit { machine: machine() }),
        }
    }

    /// Why the machine takes no new units, if it does not.
    pub fn closed(&self) -> Option<Rule> {
        match &self.presence {
            _ if self.aside => Some(Rule::Unreadable),
            None => Some(Rule::Away),
            Some(_) if self.is_on_hold() => Some(Rule::OnHold),
            Some(_) if self.is_drained() => Some(Rule::Drained),
            Some(machine) if machine.leaving => Some(Rule::ShuttingDown),
            Some(machine) => machine.unfit.as_ref().map(|cause| Rule::Unfit {
                cause: cause.to_string(),
            }),
        }
    }

    /// Whether it has been absent for so long that nobody waits for it.
    pub fn is_lost(&self) -> bool {
        !self.is_present() && !self.is_frozen() && self.absence >= Absence::Lost
    }

    /// Whether this assignment may be taken as ended, without the machine's word for it.
    pub fn has_lost(&self, assignment: &Assignment) -> bool {
        self.is_lost() && (!assignment.fenced || self.absence == Absence::Fenced)
    }

    /// Whether the machine is lost, and the copy fails over when its fence has run out.
    pub fn awaits_fence(&self, assignment: &Assignment) -> bool {
        self.is_lost() && assignment.movable && !self.has_lost(assignment)
    }

    /// Why the machine does not take the unit as a newcomer.
    pub fn refusal(
        &self,
        id: &MachineId,
        name: &UnitName,
        rules: &Rules,
        arriving: &[UnitName],
    ) -> Option<Rule> {
        self.closed()
            .filter(|_| !self.takes_despite_drain(name, rules))
            .or_else(|| self.room.booked_conflict(name, rules))
            .or_else(|| self.objection(id, name, rules, arriving))
    }

    /// The first rule that keeps the unit off this machine. Peers among `arriving` count as here.
    pub fn objection(
        &self,
        id: &MachineId,
        name: &UnitName,
        rules: &Rules,
        arriving: &[UnitName],
    ) -> Option<Rule> {
        self.mismatch(id, name, rules)
            .or_else(|| self.clash(name, rules, arriving))
    }

    /// Whether nothing that lasts keeps the unit off this machine, if that takes units at all.
    pub fn may_suit(
        &self,
        id: &MachineId,
        name: &UnitName,
        rules: &Rules,
        arriving: &[UnitName],
    ) -> bool {
        let objection = self.objection(id, name, rules, arriving);
        objection.as_ref().is_none_or(Rule::is_transient)
    }

    /// Whether `MachineID=` allows it. A copy stays where a hostname has put it, since a machine
    /// may be absent or have another name for a while, and the copy's data is there.
    pub fn is_named(&self, id: &MachineId, name: &UnitName, rules: &Rules) -> bool {
        let was_chosen = |copy: &Assigned| copy.rules.machine_id == rules.machine_id;
        rules.names_machine(id)
            || (self.presence.iter()).any(|it| rules.names_host(&it.hostname))
            || (rules.by_hostname && self.copy(name).is_some_and(was_chosen))
    }

    /// The rules that depend on the machine alone, and not on the other units that it holds.
    pub fn mismatch(&self, id: &MachineId, name: &UnitName, rules: &Rules) -> Option<Rule> {
        if !self.is_named(id, name, rules) {
            let wanted = rules.machine_id.clone().unwrap_or_default();
            return Some(Rule::MachineId { wanted });
        }
        let lacks = |feature| (self.presence.iter()).any(|it| !it.features.contains(feature));
        if rules.needs().is_some_and(lacks) {
            return Some(Rule::OlderRelease);
        }
        if rules.assets.quadlet.is_some() && lacks(feature::PODMAN) {
            return Some(Rule::NoPodman);
        }
        let wanted = rules.metadata.unmet(&self.metadata)?.to_owned();
        Some(Rule::Metadata { wanted })
    }

    /// The rules that depend on what the machine holds.
    pub fn clash(&self, name: &UnitName, rules: &Rules, arriving: &[UnitName]) -> Option<Rule> {
        let coming = |peer: &Peer| {
            let mut others = arriving.iter().filter(|other| *other != name);
            others.any(|other| peer.matches(other))
        };
        let mut peers = rules.peers.iter();
        if let Some(peer) = peers.find(|peer| !coming(peer) && !self.has_peer(peer, name)) {
            let peer = peer.to_string();
            return Some(Rule::Peer { peer });
        }
        let mut stopping = None;
        let everyone = (!rules.conflicts.is_empty()).then(|| self.copies());
        let everyone = everyone.into_iter().flatten();
        let shunned = everyone.filter(|(other, _)| rules.conflicts_with(other));
        for (other, copy) in shunned.chain(self.objectors(name, Rules::conflicts_with)) {
            if other != name {
                let with = other.clone();
                if copy.is_live() {
                    return Some(Rule::Conflict { with });
                }
                stopping = Some(Rule::ConflictStopping { with });
            }
        }
        match self.port_clash(name, rules) {
            Some(rule) if !rule.is_transient() => return Some(rule),
            leaving => stopping = stopping.or(leaving),
        }
        let reserve = rules.demands.reserve;
        let tight = !reserve.is_zero() && self.shortage(reserve, Default::default()).is_some();
        let shortage = tight.then(|| self.shortage(reserve, self.held_by(name)));
        shortage.flatten().or(stopping)
    }

    /// The rules that can be judged with no word from the machine. A unit that is pinned elsewhere
    /// would otherwise wait for a machine that it may not use.
    pub fn objection_while_away(
        &self,
        id: &MachineId,
        name: &UnitName,
        rules: &Rules,
    ) -> Option<Rule> {
        if !self.is_named(id, name, rules) {
            return self.mismatch(id, name, rules);
        }
        let withdrawn = |peer: &&UnitName| self.copy(peer).is_some_and(|it| !it.is_live());
        let peer = literal_peers(rules).find(withdrawn)?.to_string();
        Some(Rule::Peer { peer })
    }

    /// A unit here that names this one in `Replaces=`. Two that name each other cancel out.
    pub fn replacer(&self, name: &UnitName, rules: &Rules) -> Option<&UnitName> {
        let mut objectors = self.objectors(name, Rules::replaces);
        let found = objectors.find(|(other, copy)| copy.is_live() && !rules.replaces(other));
        found.map(|(other, _)| other)
    }

    /// Whether the unit's `Replaces=` would evict a unit from here.
    pub fn would_evict(&self, name: &UnitName, rules: &Rules) -> bool {
        !rules.replaces.is_empty()
            && self.copies().any(|(other, copy)| {
                copy.is_live() && rules.replaces(other) && !copy.rules.replaces(name)
            })
    }

    /// The copies of the units that the glob matches.
    pub fn matching<'a>(
        &'a self,
        glob: &'a Glob,
    ) -> impl Iterator<Item = (&'a UnitName, &'a Assigned)> {
        let prefix = literal_prefix(glob);
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let copies = self.copies.range::<str, _>(from).map(unboxed);
        copies
            .take_while(move |(name, _)| name.as_str().starts_with(prefix))
            .filter(|(name, _)| glob.matches(name.as_str()))
    }

    fn has_peer(&self, peer: &Peer, follower: &UnitName) -> bool {
        let read = match peer {
            Peer::Unit(peer) => self.copy(peer).is_some_and(Assigned::is_live),
            Peer::Matching(glob) => self
                .matching(glob)
                .any(|(other, copy)| other != follower && copy.is_live()),
        };
        read || self.unread.iter().any(|other| peer.matches(other))
    }

    /// The copies whose rules object to the unit in this way.
    fn objectors(
        &self,
        name: &UnitName,
        objects: impl Fn(&Rules, &UnitName) -> bool,
    ) -> impl Iterator<Item = (&UnitName, &Assigned)> {
        self.objections
            .iter()
            .filter(|(_, start)| start.may_begin(name.label()))
            .filter_map(|(other, _)| self.copies.get_key_value(other).map(unboxed))
            .filter(move |(_, copy)| objects(&copy.rules, name))
    }
}

fn unboxed<'a, T: AsRef<Assigned>>(
    (name, copy): (&'a UnitName, &'a T),
) -> (&'a UnitName, &'a Assigned) {
    (name, copy.as_ref())
}
