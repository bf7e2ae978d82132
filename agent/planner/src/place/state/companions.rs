//! Companions: the slices and handlers that are loaded wherever their users are.
//!
//! A companion copy is kept apart from the ordinary ones. It is in no group, takes no room, is
//! nobody's peer and conflicts with nothing, so it has no bearing on where anything else goes.

use super::machine::Assigned;
use super::relations::Relations;
use super::units::Spec;
use super::{Event, MachineState, State, literal_prefix};
use fleet_model::{Glob, MachineId, Peer, State as Desired, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

#[derive(Debug, Default)]
pub(super) struct Companions {
    /// For each name, how many wanted units have it as a companion.
    named: BTreeMap<UnitName, usize>,
    /// The same for the copies on each machine, withdrawn ones included.
    users: HashMap<UnitName, BTreeMap<(MachineId, User), usize>>,
    /// For each unit, the machines that have a companion copy.
    machines: HashMap<UnitName, BTreeSet<MachineId>>,
    /// The globs in the `MachineOf=` of wanted units.
    followed: BTreeMap<Glob, usize>,
    /// The units that pass [`is_passive`].
    passive: BTreeSet<UnitName>,
    /// How many present machines know no companions.
    older_machines: usize,
}

/// Companions that use each other are counted apart, or their last other user would leave unseen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum User {
    Ordinary,
    Companion,
}

impl State {
    /// The unit's companion copies in order of machine, the withdrawn ones too.
    pub fn companion_copies<'a>(
        &'a self,
        name: &'a UnitName,
    ) -> impl Iterator<Item = (&'a MachineId, &'a MachineState, &'a Assigned)> {
        let ids = self.companions.machines.get(name).into_iter().flatten();
        ids.filter_map(move |id| {
            let machine = self.machine(id)?;
            Some((id, machine, machine.companion(name)?))
        })
    }

    /// Whether any unit or copy has this one as a companion.
    pub fn is_used(&self, name: &UnitName) -> bool {
        self.companions.named.contains_key(name) || self.companions.users.contains_key(name)
    }

    pub fn is_used_on(&self, id: &MachineId, name: &UnitName) -> bool {
        let users = self.companions.users.get(name);
        let of_machine = (id.clone(), User::Ordinary)..=(id.clone(), User::Companion);
        users.is_some_and(|users| users.range(of_machine).next().is_some())
    }

    /// Whether the unit goes to the machines of its users. A template needs only to be submitted.
    ///
    /// A leader of an older release would withdraw all copies but one, and any machine may come to
    /// lead. So a unit gets its first companion copy only once no such machine is present.
    pub fn may_accompany(&self, name: &UnitName) -> bool {
        let is_offered = |spec: &Spec| spec.unit.desired != Desired::Inactive || name.is_template();
        self.unit(name).is_some_and(is_offered)
            && (self.companions.older_machines == 0 || self.companions.machines.contains_key(name))
    }

    /// Whether a machine on hold that has the unit can be taken to have it as a companion.
    pub fn may_be_shared(&self, name: &UnitName) -> bool {
        let is_unplaced = self.wanted(name).is_none() || self.is_only_companion(name);
        is_unplaced && self.is_used(name) && self.may_accompany(name)
    }

    /// Whether a slice that is taken off the machine stays there for its users.
    pub fn stays_for_users(&self, id: &MachineId, name: &UnitName) -> bool {
        name.kind() == "slice" && self.is_used_on(id, name) && self.may_accompany(name)
    }

    /// The companion copies that the machine's units need, and those that these need in turn.
    pub fn companions_needed(&self, machine: &MachineState) -> BTreeSet<UnitName> {
        let copies = machine.copies();
        let mut open = Vec::from_iter(copies.flat_map(|(_, copy)| &copy.relations.companions));
        let mut needed = BTreeSet::new();
        while let Some(named) = open.pop() {
            let mut stored = [named.clone()].into_iter().chain(named.template());
            if let Some(name) = stored.find(|name| self.may_accompany(name))
                && let Some(spec) = self.to_place(&name)
                && machine.copy(&name).is_none()
                && needed.insert(name)
            {
                open.extend(&spec.relations.companions);
            }
        }
        needed
    }

    /// Whether the unit is a companion, and nothing else asks for it to have a machine.
    pub fn is_only_companion(&self, name: &UnitName) -> bool {
        let mut globs = self.companions.followed.keys();
        self.companions.passive.contains(name)
            && self.is_used(name)
            && self.may_accompany(name)
            && self.followers(name).all(|it| self.wanted(it).is_none())
            && self.aside_relative(name).is_none()
            && !globs.any(|glob| glob.matches(name.as_str()))
    }

    /// Whether a unit that is only a companion still keeps the machine that it got before. That may
    /// have users which fleet does not know of, or followers that wait for their new version.
    pub fn keeps_home(&self, name: &UnitName) -> bool {
        self.live_copies(name).any(|(id, machine, _)| {
            let mut peers = machine.copies().flat_map(|(_, copy)| &copy.rules.peers);
            match machine.can_judge() {
                true if machine.is_drained() || self.is_used_on(id, name) => {
                    peers.any(|peer| peer.matches(name))
                }
                _ => !machine.is_lost(),
            }
        })
    }

    /// Follows a change to the unit's record.
    pub(super) fn index_companion_record(&mut self, name: &UnitName, old: Option<&Spec>) {
        let ties = |spec: Option<&Spec>| {
            let spec = spec.filter(|spec| spec.unit.desired != Desired::Inactive)?;
            Some((spec.rules.clone(), spec.relations.clone()))
        };
        let (old, new) = (ties(old), ties(self.unit(name)));
        match self.wanted(name).is_some_and(|spec| is_passive(name, spec)) {
            true => self.companions.passive.insert(name.clone()),
            false => self.companions.passive.remove(name),
        };
        // Up before down, so that what stays the same never passes through zero.
        for (ties, up) in [(new, true), (old, false)] {
            let Some((rules, relations)) = ties else {
                continue;
            };
            for other in relations.companion_names() {
                if step(&mut self.companions.named, &other, up) {
                    self.name_if_passive(other);
                }
            }
            for peer in &rules.peers {
                if let Peer::Matching(glob) = peer
                    && step(&mut self.companions.followed, glob, up)
                {
                    self.name_matches(glob);
                }
            }
        }
        self.review_machines_of(name);
    }

    /// Counts a copy among the users of its companions, or no longer.
    pub(super) fn index_user(
        &mut self,
        id: &MachineId,
        (relations, user): &(Arc<Relations>, User),
        up: bool,
    ) {
        for name in relations.companion_names() {
            let users = self.companions.users.entry(name.clone()).or_default();
            let crossed = step(users, &(id.clone(), *user), up);
            if users.is_empty() {
                self.companions.users.remove(&name);
            }
            if crossed && self.knows(&name) {
                self.events.push(Event::Companions(id.clone()));
                self.name_if_passive(name);
            }
        }
    }

    /// Follows a change to the unit's companion copy on the machine.
    pub(super) fn index_companion_copy(&mut self, id: &MachineId, name: &UnitName, exists: bool) {
        let had_any = self.companions.machines.contains_key(name);
        let ids = self.companions.machines.entry(name.clone()).or_default();
        let changed = match exists {
            true => ids.insert(id.clone()),
            false => ids.remove(id),
        };
        let has_any = !ids.is_empty();
        if !has_any {
            self.companions.machines.remove(name);
        }
        if had_any != has_any && self.companions.older_machines > 0 {
            self.review_machines_of(name);
        }
        self.events.push(Event::Companions(id.clone()));
        self.events
            .extend(changed.then(|| Event::Named(name.clone())));
    }

    /// Follows a machine that knows no companions, as it comes or goes.
    pub(super) fn count_older_machine(&mut self, up: bool) {
        let count = &mut self.companions.older_machines;
        *count = if up { *count + 1 } else { *count - 1 };
        if *count == usize::from(up) {
            let passive = self.companions.passive.iter();
            let units = passive.filter(|name| self.is_used(name)).cloned();
            let machines = self.machines().map(|(id, _)| Event::Companions(id.clone()));
            let events: Vec<Event> = units.map(Event::Named).chain(machines).collect();
            self.events.extend(events);
        }
    }

    /// Makes the machines due that have the unit as a companion, or should.
    pub(super) fn review_machines_of(&mut self, name: &UnitName) {
        let users = self.companions.users.get(name).into_iter();
        let having = self.companions.machines.get(name).into_iter().flatten();
        let ids = users
            .flat_map(BTreeMap::keys)
            .map(|(id, _)| id)
            .chain(having);
        self.events.extend(ids.cloned().map(Event::Companions));
    }

    fn name_if_passive(&mut self, name: UnitName) {
        if self.companions.passive.contains(&name) {
            self.events.push(Event::Named(name));
        }
    }

    fn name_matches(&mut self, glob: &Glob) {
        let prefix = literal_prefix(glob);
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let near = self.companions.passive.range::<str, _>(from);
        let near = near.take_while(|name| name.as_str().starts_with(prefix));
        let matches = near.filter(|name| self.is_used(name) && glob.matches(name.as_str()));
        let events: Vec<Event> = matches.cloned().map(Event::Named).collect();
        self.events.extend(events);
    }
}

/// Whether the unit starts no program by itself, and does not say where it must be.
fn is_passive(name: &UnitName, Spec { unit, rules, .. }: &Spec) -> bool {
    (name.kind() == "slice" || unit.desired == Desired::Loaded) && rules.allow_any_machine()
}

/// Counts one up or down, and says whether the key came or went.
fn step<K: Ord + Clone>(counts: &mut BTreeMap<K, usize>, key: &K, up: bool) -> bool {
    let count = counts.entry(key.clone()).or_default();
    *count = if up { *count + 1 } else { *count - 1 };
    let crossed = *count == usize::from(up);
    if *count == 0 {
        counts.remove(key);
    }
    crossed
}
