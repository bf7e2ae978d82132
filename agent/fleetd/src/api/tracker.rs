//! Keeps the facts about some goals in step with the store, and says which verdicts have changed.

use super::view::{self, at, under};
use crate::schema::{self, Key};
use crate::store::{Change, Listing, Range, Revision};
use fleet_model::api::{Goal, Update, Verdict};
use fleet_model::{
    Assignment, Hold, HoldStage, Machine, MachineId, Overrides, Plan, Reason, Rollout, Unit,
    UnitName,
};
use fleet_planner::Time;
use fleet_planner::verdict::{Cluster, Facts, Timer, Unanswered, Wanted, verdict};
use fleet_protocol::seat;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub struct Tracker {
    /// Those that have no final verdict yet.
    units: BTreeMap<UnitName, Tracked>,
    /// Those whose facts have changed since their last verdict.
    touched: BTreeSet<UnitName>,
    /// Read only once a unit names them, so that a wait costs the same in any cluster.
    machines: BTreeMap<MachineId, Known>,
    unread: BTreeSet<MachineId>,
    cluster: Cluster,
    /// When the units and the leader were read.
    revision: Revision,
    has_leader: bool,
    timer: Timer,
}

struct Tracked {
    goal: Goal,
    facts: Facts,
    said: Option<Verdict>,
}

#[derive(Default)]
struct Known {
    /// When it was read.
    revision: Revision,
    machine: Option<Machine>,
    overrides: Overrides,
}

impl Tracker {
    /// Of several goals for one unit, the last counts.
    pub fn new(goals: Vec<Goal>, agent_ttl: Duration) -> Self {
        let unread = goals.iter().flat_map(|goal| &goal.from).cloned().collect();
        let tracked = |goal: Goal| {
            let facts = Facts {
                seen: goal.from.iter().cloned().collect(),
                ..Facts::default()
            };
            let (name, said) = (goal.name.clone(), None);
            (name, Tracked { goal, facts, said })
        };
        let units: BTreeMap<UnitName, Tracked> = goals.into_iter().map(tracked).collect();
        Self {
            touched: units.keys().cloned().collect(),
            units,
            machines: BTreeMap::new(),
            unread,
            cluster: Cluster::default(),
            revision: 0,
            has_leader: false,
            timer: Timer::new(agent_ttl),
        }
    }

    pub fn names(&self) -> BTreeSet<UnitName> {
        self.units.keys().cloned().collect()
    }

    pub fn is_done(&self) -> bool {
        self.units.is_empty()
    }

    /// What to read for [`Tracker::load_units`].
    pub fn unit_ranges(&self) -> Vec<Range> {
        let ranges = |name: &UnitName| {
            [
                at(Key::Unit(name.clone())),
                at(Key::Plan(name.clone())),
                under(schema::status_prefix(name)),
            ]
        };
        let units = self.units.keys().flat_map(ranges);
        units.chain([seat::range()]).collect()
    }

    pub fn load_units(&mut self, listing: Listing) {
        self.revision = listing.revision;
        self.load(listing);
    }

    /// What to read for [`Tracker::load_machines`], before the next verdicts. Often nothing.
    pub fn machine_ranges(&self) -> Vec<Range> {
        let keys =
            |id: &MachineId| [Key::Machine, Key::Overrides, Key::Hold].map(|k| k(id.clone()));
        self.unread.iter().flat_map(keys).map(at).collect()
    }

    pub fn load_machines(&mut self, listing: Listing) {
        for id in std::mem::take(&mut self.unread) {
            self.machines.entry(id).or_default().revision = listing.revision;
        }
        self.load(listing);
    }

    /// What to read for [`Tracker::load_assignments`]: those of the copies about which nobody has
    /// said anything. Assignments are large, and so are not watched. A rollout may be what holds
    /// them back.
    pub fn assignment_ranges(&self) -> Vec<Range> {
        let is_unanswered = |unit: &Tracked| match &unit.said {
            Some(Verdict::Waiting { step: None, why }) => {
                (why.iter()).all(|why| matches!(why.reason, Reason::Unreadable { .. }))
            }
            _ => false,
        };
        let unanswered = self.units.iter().filter(|(_, unit)| is_unanswered(unit));
        let keys = unanswered.flat_map(|(name, unit)| {
            let ids = unit.facts.seen.iter();
            let assignments = ids.map(|id| Key::Assignment(id.clone(), name.clone()));
            assignments.chain(unit.facts.rollout.clone().map(Key::Rollout))
        });
        let keys: BTreeSet<String> = keys.map(|key| key.to_string()).collect();
        keys.into_iter().map(Range::Key).collect()
    }

    pub fn load_assignments(&mut self, listing: Listing) {
        self.cluster.stalled.clear();
        for (name, unit) in &mut self.units {
            unit.facts.behind.clear();
            let unreadable = &mut unit.facts.unreadable;
            unreadable.retain(|key, _| !key.starts_with(schema::NODES));
            self.touched.insert(name.clone());
        }
        self.load(listing);
    }

    fn load(&mut self, listing: Listing) {
        for entry in listing.entries {
            if let Some(key) = Key::parse(&entry.key) {
                self.set(&key, Some(&entry.value));
            }
        }
    }

    /// Takes a change from the watch, unless a read has already shown it.
    pub fn apply(&mut self, change: &Change) {
        let Some(key) = Key::parse(&change.key) else {
            return;
        };
        let read_at = match &key {
            Key::Machine(id) | Key::Overrides(id) | Key::Hold(id) => {
                self.machines.get(id).map(|known| known.revision)
            }
            _ => Some(self.revision),
        };
        if read_at.is_some_and(|read_at| change.revision > read_at) {
            self.set(&key, change.value.as_deref());
        }
    }

    fn set(&mut self, key: &Key, value: Option<&[u8]>) {
        match key {
            Key::Leader => self.has_leader = seat::holder(value).is_some(),
            Key::Unit(name) | Key::Plan(name) => self.set_of_unit(name, None, key, value),
            Key::Status(name, id) | Key::Assignment(id, name) => {
                self.set_of_unit(name, Some(id), key, value);
            }
            Key::Machine(id) | Key::Overrides(id) | Key::Hold(id) => {
                self.set_of_machine(id, key, value);
            }
            Key::Rollout(name) => {
                let rollout = Record::new(value).decode::<Rollout>();
                let needs_help = rollout.is_none_or(|it| it.is_stalled());
                self.cluster
                    .stalled
                    .extend(needs_help.then(|| name.clone()));
            }
            _ => {}
        }
    }

    fn set_of_unit(
        &mut self,
        name: &UnitName,
        on: Option<&MachineId>,
        key: &Key,
        value: Option<&[u8]>,
    ) {
        let Some(Tracked { goal, facts, .. }) = self.units.get_mut(name) else {
            return;
        };
        self.touched.insert(name.clone());
        let mut record = Record::new(value);
        match key {
            Key::Status(_, id) => match record.decode() {
                Some(status) => drop(facts.statuses.insert(id.clone(), status)),
                None => drop(facts.statuses.remove(id)),
            },
            Key::Assignment(id, _) => {
                let assignment = record.decode::<Assignment>();
                let older = assignment.filter(|it| it.unit.serial < goal.serial);
                facts.behind.extend(older.map(|_| id.clone()));
            }
            Key::Plan(_) => {
                facts.set_plan(record.decode::<Plan>());
                let unknown = facts
                    .machines()
                    .filter(|id| !self.machines.contains_key(id));
                self.unread.extend(unknown.cloned());
            }
            _ => {
                let unit = record.decode::<Unit>();
                facts.unit = unit.as_ref().map(|unit| Wanted::of(name, unit));
                facts.stop = unit.as_ref().map_or(0, |unit| unit.stop);
                let part = unit.as_ref().and_then(|unit| unit.book.rolling.as_ref());
                facts.rollout = part.map(|part| part.rollout.clone());
            }
        }
        record.note(&mut facts.unreadable, key, on.cloned());
    }

    fn set_of_machine(&mut self, id: &MachineId, key: &Key, value: Option<&[u8]>) {
        let Some(known) = self.machines.get_mut(id) else {
            return;
        };
        let (cluster, mut record) = (&mut self.cluster, Record::new(value));
        match key {
            // The key alone shows that the machine is present.
            Key::Machine(_) => known.machine = value.map(|_| record.decode().unwrap_or_default()),
            Key::Overrides(_) => known.overrides = record.decode().unwrap_or_default(),
            _ => {
                match record.decode().map(|hold: Hold| hold.stage) {
                    Some(HoldStage::Held | HoldStage::Other(_)) => cluster.held.insert(id.clone()),
                    _ => cluster.held.remove(id),
                };
            }
        }
        record.note(&mut cluster.unreadable, key, id.clone());
        cluster.obstacles.set_machine(id, known.machine.as_ref());
        match &known.machine {
            Some(machine) => {
                let shown = view::machine(id, machine, &known.overrides);
                cluster.present.insert(id.clone(), shown)
            }
            None => cluster.present.remove(id),
        };
        let there = (self.units.iter()).filter(|(_, it)| it.facts.machines().any(|on| on == id));
        self.touched.extend(there.map(|(name, _)| name.clone()));
    }

    pub fn set_store_full(&mut self, full: Option<String>) {
        if self.cluster.obstacles.store_full != full {
            self.cluster.obstacles.store_full = full;
            self.touched = self.names();
        }
    }

    /// The verdicts that differ from the last ones given.
    pub fn updates(&mut self, now: Time) -> Vec<Update> {
        let has_unreadable = !self.cluster.unreadable.is_empty()
            || (self.units.values()).any(|unit| !unit.facts.unreadable.is_empty());
        let obstacles = &mut self.cluster.obstacles;
        if (self.timer).tick(obstacles, self.has_leader, has_unreadable, now) {
            self.touched = self.names();
        }
        let judge = |name: UnitName| {
            let unit = self.units.get(&name)?;
            Some((name, verdict(&unit.goal, &unit.facts, &self.cluster)))
        };
        let touched = std::mem::take(&mut self.touched).into_iter();
        let fresh = BTreeMap::from_iter(touched.filter_map(judge));
        let unanswered = self.unanswered(&fresh);
        let mut updates = Vec::new();
        for (name, mut verdict) in fresh {
            let Some(unit) = self.units.get_mut(&name) else {
                continue;
            };
            if let Some(for_now) = unanswered.overrules(&unit.goal, &verdict) {
                self.touched.insert(name.clone());
                verdict = for_now;
            }
            match verdict {
                _ if unit.said.as_ref() == Some(&verdict) => continue,
                Verdict::Waiting { .. } => unit.said = Some(verdict.clone()),
                _ => drop(self.units.remove(&name)),
            }
            updates.push(Update { name, verdict });
        }
        updates
    }

    /// Walks every open goal, so it is skipped unless one is blocked.
    fn unanswered(&self, fresh: &BTreeMap<UnitName, Verdict>) -> Unanswered {
        if !(fresh.values()).any(|it| matches!(it, Verdict::Blocked { .. })) {
            return Unanswered::default();
        }
        Unanswered::among(self.units.iter().filter_map(|(name, unit)| {
            let verdict = fresh.get(name).or(unit.said.as_ref())?;
            Some((&unit.goal, &unit.facts, verdict))
        }))
    }
}

/// A value from the store, which remembers whether it could be read.
struct Record<'a> {
    value: Option<&'a [u8]>,
    is_unreadable: bool,
}

impl<'a> Record<'a> {
    fn new(value: Option<&'a [u8]>) -> Self {
        let is_unreadable = false;
        Self {
            value,
            is_unreadable,
        }
    }

    fn decode<T: DeserializeOwned>(&mut self) -> Option<T> {
        let decoded = serde_json::from_slice(self.value?);
        self.is_unreadable = decoded.is_err();
        decoded.ok()
    }

    fn note<T>(self, unreadable: &mut BTreeMap<String, T>, key: &Key, about: T) {
        match self.is_unreadable {
            true => unreadable.insert(key.to_string(), about),
            false => unreadable.remove(&key.to_string()),
        };
    }
}
