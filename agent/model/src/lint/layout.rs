//! The units that a directory comes to, and what keeps them on one machine.

use crate::{Content, Failover, Link, Peer, Rules, UnitFile, UnitName, UnitText, Wiring};
use std::collections::{BTreeMap, BTreeSet};

/// Instances that are looked at because a unit names them, since templates can name ever new ones.
const NAMED: usize = 1000;

/// The directory's units, with a few instances in place of each template.
pub struct Layout {
    pub units: BTreeMap<UnitName, Member>,
    groups: Vec<Group>,
}

pub struct Member {
    /// The unit or the template whose file it has.
    pub written: UnitName,
    pub file: UnitFile,
    pub rules: Rules,
    pub wiring: Wiring,
    /// By its own rules, or by those of its trigger or of the unit that it triggers.
    global: bool,
    group: usize,
}

/// Units that `MachineOf=` and triggers tie together.
#[derive(Default)]
struct Group {
    machine_id: Option<String>,
    pinned: bool,
}

impl Layout {
    pub fn of(directory: &BTreeMap<UnitName, Content>) -> Self {
        let samples = directory.keys().flat_map(|name| samples(directory, name));
        let mut open = Vec::from_iter(samples);
        let (mut units, most) = (BTreeMap::new(), open.len() + NAMED);
        let mut visited = 0;
        while let Some(name) = open.get(visited).filter(|_| units.len() < most).cloned() {
            visited += 1;
            if !units.contains_key(&name)
                && let Some(member) = Member::of(directory, &name)
            {
                open.extend(member.peers().chain(&member.wiring.requires).cloned());
                open.extend(member.wiring.stops_with.iter().cloned());
                open.extend(member.stops(&name));
                units.insert(name, member);
            }
        }
        let groups = Vec::new();
        let mut layout = Self { units, groups };
        layout.form_groups();
        layout
    }

    /// Whether a failover, a drain or a rebalance may take it to another machine.
    pub fn is_movable(&self, unit: &Member) -> bool {
        !unit.global && self.groups.get(unit.group).is_some_and(|it| !it.pinned)
    }

    /// Whether `unit` may be on a machine that lacks `other`, a unit of the directory.
    pub fn may_be_apart(&self, unit: &Member, other: &UnitName) -> bool {
        let Some(theirs) = self.units.get(other).filter(|it| !it.global) else {
            return false;
        };
        let machine = |it: &Member| self.groups.get(it.group)?.machine_id.as_ref();
        let together = unit.group == theirs.group
            || (machine(unit).is_some() && machine(unit) == machine(theirs))
            || unit.rules.peers.iter().any(|peer| peer.matches(other));
        unit.global || !together
    }

    fn form_groups(&mut self) {
        let mut ties: Vec<[UnitName; 2]> = Vec::new();
        for (name, unit) in &self.units {
            // A socket with `Accept=yes` triggers a template, and so each of its instances.
            let triggered = unit.wiring.triggers.iter().flat_map(|other| {
                let is_meant =
                    move |(name, it): &(&UnitName, &Member)| *name == other || it.written == *other;
                self.units.iter().filter(is_meant)
            });
            ties.extend(triggered.map(|(other, _)| [name.clone(), other.clone()]));
        }
        let is_global = |name: &UnitName| self.units.get(name).is_some_and(|it| it.rules.global);
        let global = ties.iter().filter(|tie| tie.iter().any(is_global));
        for name in Vec::from_iter(global.flatten()) {
            if let Some(unit) = self.units.get_mut(name) {
                unit.global = true;
            }
        }
        for (name, unit) in &self.units {
            ties.extend(unit.peers().map(|peer| [name.clone(), peer.clone()]));
        }
        // A global unit links nothing.
        let links = |name: &UnitName| self.units.get(name).is_some_and(|it| !it.global);
        let mut tied: BTreeMap<&UnitName, Vec<&UnitName>> = BTreeMap::new();
        for [one, other] in ties.iter().filter(|tie| tie.iter().all(links)) {
            tied.entry(one).or_default().push(other);
            tied.entry(other).or_default().push(one);
        }
        let mut ungrouped = BTreeSet::from_iter(self.units.keys().cloned());
        while let Some(first) = ungrouped.first().cloned() {
            let (mut group, mut open) = (Group::default(), vec![&first]);
            while let Some(name) = open.pop() {
                if ungrouped.remove(name)
                    && let Some(unit) = self.units.get_mut(name)
                {
                    let id = &unit.rules.machine_id;
                    unit.group = self.groups.len();
                    group.pinned |= id.is_some() || unit.rules.failover == Failover::No;
                    group.machine_id = group.machine_id.or_else(|| id.clone());
                    open.extend(tied.get(name).into_iter().flatten());
                }
            }
            self.groups.push(group);
        }
    }
}

impl Member {
    fn of(directory: &BTreeMap<UnitName, Content>, name: &UnitName) -> Option<Self> {
        let (written, file) = match directory.get_key_value(name) {
            _ if name.is_template() => return None,
            Some((written, content)) => (written, content.file()),
            None => {
                let (written, template) = directory.get_key_value(&name.template()?)?;
                let extras = template.extras.for_instance(name.instance()?);
                (written, extras.file_over(&template.text))
            }
        };
        let rules = Rules::of(name, &file);
        Some(Self {
            written: written.clone(),
            wiring: Wiring::of(name, &file),
            global: rules.global,
            group: 0,
            rules,
            file,
        })
    }

    fn peers(&self) -> impl Iterator<Item = &UnitName> {
        self.rules.peers.iter().filter_map(|peer| match peer {
            Peer::Unit(name) => Some(name),
            Peer::Matching(_) => None,
        })
    }

    /// The units that a dependency of `[Unit]` names.
    pub fn named_by(&self, name: &UnitName, key: &str) -> Vec<UnitName> {
        let lines = self.file.values("Unit", key);
        let text: String = lines.map(|it| format!("[Unit]\nWants={it}\n\n")).collect();
        Wiring::of(name, &UnitText::stored(text).file()).wants
    }

    /// The units that its own text makes stop with it.
    pub fn stops(&self, name: &UnitName) -> Vec<UnitName> {
        let requiring = self.wiring.links.iter().filter_map(|link| match link {
            Link::RequiredBy(other) => Some(other.clone()),
            _ => None,
        });
        let told = self.named_by(name, "PropagatesStopTo");
        requiring.chain(told).collect()
    }
}

/// The unit itself, or for a template the instances that stand for all: two, unless there is to be
/// only one, and those with drop-ins of their own.
fn samples(directory: &BTreeMap<UnitName, Content>, name: &UnitName) -> Vec<UnitName> {
    let Some(template) = directory.get(name).filter(|_| name.is_template()) else {
        return vec![name.clone()];
    };
    let second = |name: &UnitName| Member::of(directory, &name.with_instance("2").ok()?);
    let count = second(name).and_then(|it| {
        let leaders = it.peers().filter(|peer| peer.instance() == Some("2"));
        let mut counts = leaders.filter_map(|leader| second(leader)?.rules.update.instances);
        it.rules.update.instances.or_else(|| counts.next())
    });
    let numbers = match count {
        Some(0 | 1) => &["1"][..],
        _ => &["1", "2"],
    };
    let special = template.extras.instance_drop_ins.keys().map(String::as_str);
    let instances = numbers.iter().copied().chain(special);
    instances
        .filter_map(|instance| name.with_instance(instance).ok())
        .collect()
}
