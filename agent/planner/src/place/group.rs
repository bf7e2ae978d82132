//! `MachineOf` groups, which are placed and moved whole. A unit with no peers is a group of one.

use super::cluster::{Cluster, Settling, literal_peers};
use fleet_model::{
    Assignment, Cause, Failover, MachineId, Peer, Reason, Rule, Rules, UnitName, limits,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) struct Group {
    /// The members that could be placed, each peer before its followers.
    pub order: Vec<UnitName>,
    /// The members that wait whatever machines there are.
    pub hopeless: BTreeMap<UnitName, Reason>,
    pub movable: bool,
    fenced: bool,
}

impl Cluster {
    /// Decides everything about the unit's group, and returns its members.
    pub(super) fn settle(&mut self, name: &UnitName) -> BTreeSet<UnitName> {
        if self.aside.contains(name) {
            return BTreeSet::new();
        }
        if self.globals.contains(name) {
            self.settle_global(name);
            return BTreeSet::new();
        }
        if self.wanted(name).is_none() {
            let cause = match self.units.contains_key(name) {
                true => Cause::Unloaded,
                false => Cause::Destroyed,
            };
            for id in self.all_homes(name) {
                self.withdraw(&id, name, cause.clone());
            }
            self.drop_unconfirmed(name);
            self.conclude(name, None);
            return BTreeSet::new();
        }
        let members = self.members(name);
        if self.is_tied_to_aside(&members) {
            return members;
        }
        let group = self.group(&members);
        for name in group.order.iter().chain(group.hopeless.keys()) {
            self.drop_contradicted(name);
            self.review(name, &group);
        }
        let chased = self.make_way(&group);
        for name in &members {
            self.drop_unconfirmed(name);
        }
        let stays = self.migrate(&group);
        let mut reasons = self.rehome(&group);
        if let Some(stays) = stays {
            self.oversee(&group, stays, &reasons);
        }
        reasons.extend(group.hopeless);
        for name in &members {
            let reason = reasons.remove(name).or_else(|| self.standstill(name));
            self.conclude(name, reason);
        }
        if let Some(name) = chased {
            self.waiting.for_machines.insert(name.clone());
            self.waiting.for_room.insert(name);
        }
        members
    }

    fn all_homes(&self, name: &UnitName) -> Vec<MachineId> {
        self.homes(name).map(|(id, _, _)| id.clone()).collect()
    }

    /// A unit that waits for its turn in a rollout still goes by its old rules.
    pub(super) fn rules(&self, name: &UnitName) -> Arc<Rules> {
        if (self.is_rolling() || !self.rollouts.aside.is_empty())
            && let Some(id) = self.home(name).filter(|id| self.held_back(id, name))
            && let Some(resident) = self.hosts.get(id).and_then(|host| host.units.get(name))
        {
            return resident.rules.clone();
        }
        self.units
            .get(name)
            .map(|spec| spec.rules.clone())
            .unwrap_or_default()
    }

    /// A global peer, like a glob, only narrows the choice of machines.
    fn is_member(&self, name: &UnitName) -> bool {
        self.wanted(name).is_some_and(|spec| !spec.rules.global) && !self.aside.contains(name)
    }

    pub(super) fn members(&self, first: &UnitName) -> BTreeSet<UnitName> {
        let mut members = BTreeSet::from([first.clone()]);
        let mut unvisited = vec![first];
        while let Some(name) = unvisited.pop() {
            let peers = self
                .units
                .get(name)
                .into_iter()
                .flat_map(|spec| literal_peers(&spec.rules));
            for other in peers.chain(self.followers.get(name).into_iter().flatten()) {
                if self.is_member(other) && members.insert(other.clone()) {
                    unvisited.push(other);
                }
            }
        }
        members
    }

    fn group(&self, members: &BTreeSet<UnitName>) -> Group {
        let any = |failover| {
            members
                .iter()
                .any(|name| self.rules(name).failover == failover)
        };
        let pinned = members
            .iter()
            .any(|name| self.rules(name).machine_id.is_some());
        let mut group = Group {
            order: Vec::new(),
            hopeless: BTreeMap::new(),
            movable: !self.settings.alone && !pinned && !any(Failover::No),
            fenced: !self.settings.alone && any(Failover::Fenced),
        };
        let mut open: Vec<&UnitName> = members.iter().collect();
        loop {
            let before = open.len();
            open.retain(|name| {
                let rules = self.rules(name);
                if let Some(reason) = literal_peers(&rules).find_map(|peer| self.lack(peer, &group))
                {
                    group.hopeless.insert((*name).clone(), reason);
                } else if literal_peers(&rules)
                    .all(|peer| !members.contains(peer) || group.order.contains(peer))
                {
                    group.order.push((*name).clone());
                } else {
                    return true;
                }
                false
            });
            if open.len() == before {
                break;
            }
        }
        group.hopeless.extend(
            open.into_iter()
                .map(|name| (name.clone(), Reason::PeerCycle)),
        );
        group
    }

    fn lack(&self, peer: &UnitName, group: &Group) -> Option<Reason> {
        if !self.units.contains_key(peer) {
            Some(Reason::PeerAbsent {
                peer: peer.to_string(),
            })
        } else if self.wanted(peer).is_none() {
            Some(Reason::PeerInactive { peer: peer.clone() })
        } else {
            let pending = group.hopeless.contains_key(peer);
            pending.then(|| Reason::PeerPending { peer: peer.clone() })
        }
    }

    pub(super) fn order_for(&self, name: &UnitName, group: &Group) -> Option<Assignment> {
        Some(Assignment {
            unit: self.units.get(name)?.unit.for_machine(),
            movable: group.movable,
            fenced: group.fenced,
            withdrawn: None,
            unknown: Default::default(),
        })
    }

    /// A placed unit stays put for as long as its machine is eligible.
    fn review(&mut self, name: &UnitName, group: &Group) {
        let rules = self.rules(name);
        let mut kept = false;
        let homes = self.all_homes(name);
        let several = homes.len() > 1;
        for id in homes {
            let Some((host, old)) = self.hosts.get(&id).zip(self.assignment(&id, name)) else {
                continue;
            };
            if old.withdrawn.is_some() {
                continue;
            }
            let was_global = host.units.get(name).is_some_and(|old| old.rules.global);
            let objection = match group.hopeless.contains_key(name) {
                true => rules.peers.first().map(|peer| Rule::Peer {
                    peer: peer.to_string(),
                }),
                false if host.can_judge() => host.objection(&id, name, &rules, &[]),
                false if host.is_on_hold() || host.aside => None,
                false => host.objection_while_away(&id, &rules),
            };
            match objection.filter(|rule| !matches!(rule, Rule::ConflictStopping { .. })) {
                Some(rule) => self.withdraw(&id, name, Cause::Ineligible { rule }),
                None if self.held_back(&id, name) => {}
                // The one copy of a unit that was global until now starts once all have stopped.
                None if kept || (several && was_global) => {
                    self.withdraw(&id, name, Cause::Replaced)
                }
                None => {
                    // An absent machine goes by the terms that it last saw.
                    let unheard = host.presence.is_none().then_some((old.movable, old.fenced));
                    let order = self.order_for(name, group).map(|mut order| {
                        if host.defers(name, &rules) {
                            order.unit = old.unit.clone();
                        }
                        if let Some((movable, fenced)) = unheard {
                            order.movable &= movable;
                            order.fenced |= fenced;
                        }
                        order
                    });
                    self.assign(&id, name, order);
                    kept = true;
                }
            }
        }
    }

    /// Moves the group away from a unit that `Replaces=` one of its members. Returns that member
    /// if there is nowhere to go yet.
    fn make_way(&mut self, group: &Group) -> Option<UnitName> {
        let (name, unit) = group.order.iter().find_map(|name| {
            let host = self
                .hosts
                .get(self.home(name)?)
                .filter(|host| host.can_judge())?;
            let replacer = host.replacer(name, &self.rules(name))?;
            (!group.order.contains(replacer)).then(|| (name.clone(), replacer.clone()))
        })?;
        let placed = group.order.iter().filter(|name| self.home(name).is_some());
        let placed: Vec<UnitName> = placed.cloned().collect();
        // The whole group is what will be placed, and it must not come straight back.
        if self.bar_to_moving(&group.order).is_some()
            || !self.fits_together(&group.order)
            || self.choose(&group.order, true).is_none()
        {
            return Some(name);
        }
        for name in &placed {
            for id in self.all_homes(name) {
                self.withdraw(&id, name, Cause::ReplacedBy { unit: unit.clone() });
            }
        }
        None
    }

    /// Places the members that have no machine or a lost one, and says why some still have none.
    fn rehome(&mut self, group: &Group) -> BTreeMap<UnitName, Reason> {
        let placed = |cluster: &Self| {
            let homes = group.order.iter().filter_map(|name| cluster.home(name));
            homes.count()
        };
        let (placed_before, news_before) = (placed(self), self.waiting.news);
        let mut dirty_before = std::mem::take(&mut self.dirty);
        let stranded = self.lift_from_lost(group);
        let reasons = self.place_homeless(group);
        for (_, name, old) in &stranded {
            if let Some(id) = self.home(name).filter(|_| self.is_frozen(name)).cloned() {
                self.assign(&id, name, Some(old.clone()));
            }
        }
        // With nowhere else to go, a group stays assigned: its machine may only be cut off.
        if stranded
            .iter()
            .all(|(_, name, _)| self.home(name).is_none())
        {
            for (id, name, assignment) in stranded {
                self.assign(&id, &name, Some(assignment));
            }
            // An attempt that changed nothing must wake nobody, or the pass would never end.
            if placed(self) == placed_before {
                self.dirty.clear();
                self.waiting.news = news_before;
            }
        }
        dirty_before.extend(std::mem::take(&mut self.dirty));
        self.dirty = dirty_before;
        reasons
    }

    /// Takes the group off a lost machine, and returns what it took.
    fn lift_from_lost(&mut self, group: &Group) -> Vec<(MachineId, UnitName, Assignment)> {
        let mut stranded = Vec::new();
        for name in &group.order {
            for (id, host, old) in self
                .homes(name)
                .filter(|(_, _, old)| old.withdrawn.is_none())
            {
                if host.has_lost(old) && (old.movable || self.settings.alone) {
                    stranded.push((id.clone(), name.clone(), old.clone()));
                } else if host.presence.is_none() {
                    return Vec::new();
                }
            }
        }
        for (id, name, _) in &stranded {
            self.assign(id, name, None);
        }
        stranded
    }

    /// Places the members that have no machine, and says why some still have none.
    fn place_homeless(&mut self, group: &Group) -> BTreeMap<UnitName, Reason> {
        let homeless = group.order.iter().filter(|name| self.home(name).is_none());
        let mut homeless: Vec<UnitName> = homeless.cloned().collect();
        let anchor = group.order.iter().find_map(|name| self.home(name)).cloned();
        let barred = homeless
            .iter()
            .filter_map(|name| Some((name.clone(), self.bar(name, group)?)));
        let mut reasons: BTreeMap<UnitName, Reason> = barred.collect();
        if let (None, Some(reason)) = (&anchor, reasons.values().next()) {
            return homeless
                .into_iter()
                .map(|name| (name, reason.clone()))
                .collect();
        }
        homeless.retain(|name| !reasons.contains_key(name));
        let whole = match anchor {
            None if homeless.len() > 1 && self.fits_together(&homeless) => {
                self.choose(&homeless, false)
            }
            _ => None,
        };
        for name in homeless {
            match whole
                .clone()
                .map_or_else(|| self.place_alone(&name, group), Ok)
            {
                Ok(id) => self.assign(&id, &name, self.order_for(&name, group)),
                Err(reason) => drop(reasons.insert(name, reason)),
            }
        }
        reasons
    }

    /// What keeps a unit from being placed anywhere for now.
    pub(super) fn bar(&self, name: &UnitName, group: &Group) -> Option<Reason> {
        let size = group.order.len();
        if let Some(machine) = self.on_hold.get(name).and_then(BTreeSet::first) {
            Some(Reason::MachineOnHold {
                machine: machine.clone(),
            })
        } else if let Some((machine, host, _)) = self.homes(name).next() {
            let (unit, machine) = (name.clone(), machine.clone());
            Some(match host.is_on_hold() {
                true => Reason::MachineOnHold { machine },
                false => Reason::AwaitingStop { unit, machine },
            })
        } else if self.settling != Settling::No {
            Some(Reason::StoreSettling)
        } else {
            (size > limits::GROUP).then_some(Reason::GroupTooLarge { size })
        }
    }

    /// What would keep these units from being placed again, if they left their machine.
    pub(super) fn bar_to_moving(&self, names: &[UnitName]) -> Option<Reason> {
        let holder = names
            .iter()
            .find_map(|name| self.on_hold.get(name)?.first());
        let held = holder
            .cloned()
            .map(|machine| Reason::MachineOnHold { machine });
        held.or((self.settling != Settling::No).then_some(Reason::StoreSettling))
    }

    pub(super) fn fits_together(&self, names: &[UnitName]) -> bool {
        names.iter().all(|name| {
            let rules = self.rules(name);
            names
                .iter()
                .all(|other| other == name || !rules.conflicts_with(other))
        })
    }

    fn place_alone(&mut self, name: &UnitName, group: &Group) -> Result<MachineId, Reason> {
        let rules = self.rules(name);
        if let Some(peer) = literal_peers(&rules).find(|peer| self.home(peer).is_none()) {
            // A peer that is about to be placed is no cause for alarm.
            let passing = self.bar(peer, group).filter(Reason::is_transient);
            return Err(passing.unwrap_or_else(|| Reason::PeerPending { peer: peer.clone() }));
        }
        let alone = std::slice::from_ref(name);
        let mut beside_group = group.order.iter().filter_map(|member| self.home(member));
        let beside_group = beside_group
            .find(|id| self.suits(id, alone).is_some())
            .cloned();
        beside_group
            .or_else(|| self.choose(alone, false))
            .ok_or_else(|| {
                let mut globs = rules
                    .peers
                    .iter()
                    .filter(|peer| matches!(peer, Peer::Matching(_)));
                match globs.find(|glob| {
                    !self
                        .units
                        .keys()
                        .any(|other| other != name && glob.matches(other))
                }) {
                    Some(glob) => Reason::PeerAbsent {
                        peer: glob.to_string(),
                    },
                    None => self.exclusions(name, &rules),
                }
            })
    }

    /// Why a unit that has a machine is going nowhere on it.
    fn standstill(&self, name: &UnitName) -> Option<Reason> {
        let (id, host, assignment) = self
            .homes(name)
            .find(|(_, _, old)| old.withdrawn.is_none())?;
        let machine = id.clone();
        match &host.presence {
            _ if host.is_on_hold() => Some(Reason::MachineOnHold { machine }),
            Some(_) => None,
            None if host.has_lost(assignment) && !assignment.movable => {
                Some(Reason::MachineAway { machine })
            }
            None => Some(Reason::MachineSilent { machine }),
        }
    }
}
