//! The units that are wanted, and how they are tied to each other.

use super::relations::Relations;
use super::{Event, State};
use fleet_model::{Glob, Peer, Rules, RulesVersion, State as Desired, Unit, UnitName, limits};
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::{Arc, LazyLock};

#[derive(Debug, Default)]
pub(super) struct Units {
    specs: HashMap<UnitName, Spec>,
    /// The same names in order, to find a template's instances and a glob's matches.
    names: BTreeSet<UnitName>,
    globals: BTreeSet<UnitName>,
    /// How many units have keys that need the feature `serving`.
    serving: usize,
    /// The units that have `Replaces=`.
    replacers: BTreeSet<UnitName>,
    /// For each name, the units that have it in `MachineOf=`.
    followers: HashMap<UnitName, BTreeSet<UnitName>>,
    /// For each name, the global units that trigger it.
    global_triggers: HashMap<UnitName, BTreeSet<UnitName>>,
}

/// A version of a unit, with its rules read.
#[derive(Debug)]
pub struct Spec {
    pub unit: Unit,
    pub rules: Arc<Rules>,
    pub relations: Arc<Relations>,
}

impl Spec {
    /// The many units without rules share one copy of them, and so with relations.
    pub(super) fn read(name: &UnitName, unit: Unit) -> Self {
        static UNRELATED: LazyLock<Arc<Relations>> = LazyLock::new(Arc::default);
        let file = unit.file();
        Self {
            rules: shared(Rules::of(name, &file), no_rules()),
            relations: shared(Relations::of(name, &file), &UNRELATED),
            unit,
        }
    }

    /// The same content under another record.
    fn with_unit(&self, unit: Unit) -> Self {
        Self {
            unit,
            rules: self.rules.clone(),
            relations: self.relations.clone(),
        }
    }

    fn global_trigger_of(&self) -> Option<&UnitName> {
        self.relations
            .triggers
            .as_ref()
            .filter(|_| self.rules.global)
    }
}

fn shared<T: PartialEq>(value: T, usual: &Arc<T>) -> Arc<T> {
    match value == **usual {
        true => usual.clone(),
        false => Arc::new(value),
    }
}

impl State {
    pub fn set_unit(&mut self, name: &UnitName, unit: Option<Unit>) {
        let old = self.units.remove(name);
        let serves = |unit: Option<&Unit>| {
            usize::from(unit.is_some_and(|it| it.extras.rules >= RulesVersion::SERVING))
        };
        self.units.serving += serves(unit.as_ref());
        self.units.serving -= serves(old.as_ref().map(|old| &old.unit));
        self.index_rollout(name, old.as_ref().map(|old| &old.unit), unit.as_ref());
        match unit {
            Some(unit) => {
                let mut spec = match old.as_ref().filter(|old| old.unit.has_content_of(&unit)) {
                    Some(old) => old.with_unit(unit),
                    None => Spec::read(name, unit),
                };
                // The instances of a template mostly have the same relations.
                let before = self.units.names.range::<UnitName, _>(..name).next_back();
                let sibling = before.and_then(|other| self.unit(other));
                if let Some(sibling) = sibling.filter(|it| it.relations == spec.relations) {
                    spec.relations = sibling.relations.clone();
                }
                if old.is_none() {
                    self.units.names.insert(name.clone());
                }
                self.units.insert(name, spec);
            }
            None => drop(self.units.names.remove(name)),
        }
        self.keep_version(name);
        self.renew_booking(name);
        self.index_aside(name);
        self.index_companion_record(name, old.as_ref());
        self.index_parting(name);
        self.events.push(Event::Unit {
            name: name.clone(),
            former: old.map(|old| old.rules),
        });
    }

    pub fn unit(&self, name: &UnitName) -> Option<&Spec> {
        self.units.specs.get(name)
    }

    /// The unit, if it should be on some machine. Of templates, only a handler or that of a socket
    /// with `Accept=yes` ever is.
    pub fn wanted(&self, name: &UnitName) -> Option<&Spec> {
        self.unit(name)
            .filter(|spec| spec.unit.desired != Desired::Inactive)
    }

    pub fn needs_serving(&self) -> bool {
        self.units.serving > 0
    }

    pub fn names(&self) -> impl Iterator<Item = &UnitName> {
        self.units.names.iter()
    }

    /// The global units that are wanted.
    pub fn globals(&self) -> &BTreeSet<UnitName> {
        &self.units.globals
    }

    pub fn is_global(&self, name: &UnitName) -> bool {
        self.units.globals.contains(name)
    }

    pub fn followers(&self, name: &UnitName) -> impl Iterator<Item = &UnitName> + use<'_> {
        self.units.followers.get(name).into_iter().flatten()
    }

    /// The units for which [`template_or_self`] gives `template`.
    pub fn instances<'a>(&'a self, template: &'a UnitName) -> impl Iterator<Item = &'a UnitName> {
        let prefix = template.is_template().then(|| template.stem());
        let instances = prefix.into_iter().flat_map(|it| self.names_from(it));
        let instances = instances.filter(move |name| name.kind() == template.kind());
        instances.chain(prefix.is_none().then_some(template))
    }

    /// The units that the glob matches, whether or not they are wanted.
    pub fn matching<'a>(&'a self, glob: &'a Glob) -> impl Iterator<Item = &'a UnitName> {
        self.names_from(literal_prefix(glob))
            .filter(|name| glob.matches(name.as_str()))
    }

    fn names_from<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a UnitName> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let names = self.units.names.range::<str, _>(from);
        names.take_while(move |name| name.as_str().starts_with(prefix))
    }

    /// Whether another wanted unit names one of these in `Replaces=`.
    pub(super) fn is_named_in_replaces(&self, names: &[UnitName]) -> bool {
        let others = self.units.replacers.iter();
        others
            .filter(|other| !names.contains(other))
            .filter_map(|other| self.wanted(other))
            .any(|spec| names.iter().any(|name| spec.rules.replaces(name)))
    }

    /// The unit's `MachineOf=` group, sorted. A global peer, like a glob, only narrows the choice
    /// of machines, and is no member.
    pub fn members(&self, first: &UnitName) -> Vec<UnitName> {
        let mut members = vec![first.clone()];
        let (mut next, mut unvisited) = (Some(first), Vec::new());
        while let Some(name) = next {
            for other in self.peers(name).chain(self.followers(name)) {
                if let Err(at) = members.binary_search(other)
                    && self.wanted(other).is_some_and(|spec| !spec.rules.global)
                    && !self.is_aside(other)
                {
                    members.insert(at, other.clone());
                    unvisited.push(other);
                }
            }
            next = unvisited.pop();
        }
        members
    }

    /// The units that its record names in `MachineOf=`.
    pub fn peers(&self, name: &UnitName) -> impl Iterator<Item = &UnitName> + use<'_> {
        let spec = self.unit(name);
        spec.into_iter().flat_map(|spec| literal_peers(&spec.rules))
    }

    /// The unit, the peer that it is a sidekick of, that one's, and so on. A sidekick has its
    /// peer's instance name. A trigger that shares its machines with its unit counts as one.
    pub fn leads<'a>(&'a self, name: &'a UnitName) -> impl Iterator<Item = &'a UnitName> {
        let next = |name: &&'a UnitName| {
            let spec = self.unit(name)?;
            let peer = literal_peers(&spec.rules).find(|peer| {
                (peer.instance() == name.instance()
                    || spec.relations.triggers.as_ref() == Some(peer))
                    && self.wanted(peer).is_some_and(|spec| !spec.rules.global)
            });
            peer.or_else(|| spec.global_trigger_of().filter(|it| self.is_global(it)))
        };
        std::iter::successors(Some(name), next).take(limits::GROUP)
    }

    /// The last of [`State::leads`].
    pub fn lead<'a>(&'a self, name: &'a UnitName) -> &'a UnitName {
        self.leads(name).last().unwrap_or(name)
    }

    /// The unit, its wanted sidekicks, and theirs.
    pub fn with_sidekicks<'a>(&'a self, name: &'a UnitName) -> Vec<&'a UnitName> {
        let (mut all, mut done) = (vec![name], 0);
        while let Some(&lead) = all.get(done) {
            let triggers = self.units.global_triggers.get(lead).into_iter().flatten();
            for follower in self.followers(lead).chain(triggers) {
                if self.leads(follower).nth(1) == Some(lead)
                    && self.wanted(follower).is_some()
                    && !all.contains(&follower)
                {
                    all.push(follower);
                }
            }
            done += 1;
        }
        all
    }
}

impl Units {
    fn insert(&mut self, name: &UnitName, spec: Spec) {
        for peer in literal_peers(&spec.rules) {
            let followers = self.followers.entry(peer.clone()).or_default();
            followers.insert(name.clone());
        }
        if spec.rules.global && spec.unit.desired != Desired::Inactive {
            self.globals.insert(name.clone());
        }
        if let Some(triggered) = spec.global_trigger_of() {
            let triggers = self.global_triggers.entry(triggered.clone()).or_default();
            triggers.insert(name.clone());
        }
        if !spec.rules.replaces.is_empty() {
            self.replacers.insert(name.clone());
        }
        self.specs.insert(name.clone(), spec);
    }

    fn remove(&mut self, name: &UnitName) -> Option<Spec> {
        let spec = self.specs.remove(name)?;
        for peer in literal_peers(&spec.rules) {
            let followers = self.followers.get_mut(peer);
            if followers.is_some_and(|set| set.remove(name) && set.is_empty()) {
                self.followers.remove(peer);
            }
        }
        if let Some(triggered) = spec.global_trigger_of() {
            let triggers = self.global_triggers.get_mut(triggered);
            if triggers.is_some_and(|set| set.remove(name) && set.is_empty()) {
                self.global_triggers.remove(triggered);
            }
        }
        self.globals.remove(name);
        self.replacers.remove(name);
        Some(spec)
    }
}

pub(super) fn no_rules() -> &'static Arc<Rules> {
    static NONE: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);
    &NONE
}

pub fn literal_peers(rules: &Rules) -> impl Iterator<Item = &UnitName> {
    rules.peers.iter().filter_map(|peer| match peer {
        Peer::Unit(name) => Some(name),
        Peer::Matching(_) => None,
    })
}

/// The text that every match of the glob begins with.
pub fn literal_prefix(glob: &Glob) -> &str {
    let mut parts = glob.as_str().split(['*', '?', '[', '\\']);
    parts.next().unwrap_or_default()
}

/// What a unit shares its budget with. One that is no instance stands for itself.
pub fn template_or_self(name: &UnitName) -> UnitName {
    name.template().unwrap_or_else(|| name.clone())
}
