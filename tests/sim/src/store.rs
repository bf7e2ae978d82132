//! The store: records with revisions, leases, guarded transactions and a log for watchers.

use crate::catalog::recipe;
use crate::world::{M, Ms, TTL};
use fleet_model::moves::Rebalance;
use fleet_model::{Assignment, Hold, Plan, Status, Unit, UnitName};
use std::collections::BTreeMap;
use std::fmt;

pub type Revision = u64;
pub type Lease = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Cluster,
    Leader,
    Unit(UnitName),
    Plan(UnitName),
    Presence(M),
    Zone(M),
    /// 1 if the machine is drained.
    Drain(M),
    Rebalance,
    Rollout,
    Assignment(M, UnitName),
    Status(M, UnitName),
    Open(M),
    Hold(M),
    Receipt(M),
}

#[derive(Clone, PartialEq)]
pub enum Value {
    Number(u64),
    Leased { lease: Lease, leaving: bool },
    Unit(Unit),
    Plan(Plan),
    Zone(&'static str),
    Rebalance(Rebalance),
    Rollout(fleet_model::Rollout),
    Assignment(Assignment),
    Status(Status),
    Hold(Hold),
}

/// `None` deletes the key.
pub type Write = (Key, Option<Value>);

#[derive(Default)]
pub struct Txn {
    /// Each key was last written at this revision; 0 if it does not exist.
    pub guards: Vec<(Key, Revision)>,
    pub writes: Vec<Write>,
}

/// All that a backup holds.
#[derive(Clone, Default)]
pub struct Records {
    pub revision: Revision,
    pub entries: BTreeMap<Key, (Revision, Value)>,
}

impl Records {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.entries.get(key).map(|(_, value)| value)
    }

    pub fn written(&self, key: &Key) -> Revision {
        self.entries.get(key).map_or(0, |(revision, _)| *revision)
    }

    /// A guard that the key is still as it is here.
    pub fn unchanged(&self, key: Key) -> (Key, Revision) {
        let revision = self.written(&key);
        (key, revision)
    }

    pub fn number(&self, key: &Key) -> u64 {
        match self.get(key) {
            Some(Value::Number(number) | Value::Leased { lease: number, .. }) => *number,
            _ => 0,
        }
    }

    pub fn unit(&self, name: &UnitName) -> Option<&Unit> {
        match self.get(&Key::Unit(name.clone()))? {
            Value::Unit(unit) => Some(unit),
            _ => None,
        }
    }

    pub fn hold(&self, m: M) -> Option<&Hold> {
        match self.get(&Key::Hold(m))? {
            Value::Hold(hold) => Some(hold),
            _ => None,
        }
    }

    pub fn status(&self, m: M, name: &UnitName) -> Option<&Status> {
        match self.get(&Key::Status(m, name.clone()))? {
            Value::Status(status) => Some(status),
            _ => None,
        }
    }

    pub fn assignment(&self, m: M, name: &UnitName) -> Option<&Assignment> {
        match self.get(&Key::Assignment(m, name.clone()))? {
            Value::Assignment(assignment) => Some(assignment),
            _ => None,
        }
    }

    pub fn assignments(&self) -> impl Iterator<Item = (M, &UnitName, &Assignment)> {
        self.entries.iter().filter_map(|entry| match entry {
            (Key::Assignment(m, name), (_, Value::Assignment(order))) => Some((*m, name, order)),
            _ => None,
        })
    }

    pub fn apply(&mut self, revision: Revision, (key, value): Write) {
        self.revision = revision;
        match value {
            Some(value) => self.entries.insert(key, (revision, value)),
            None => self.entries.remove(&key),
        };
    }

    /// What one machine reads.
    pub fn part_of(&self, m: M) -> Self {
        let own = self
            .entries
            .iter()
            .filter(|(key, _)| **key == Key::Cluster || key.machine() == Some(m));
        Self {
            revision: self.revision,
            entries: own
                .map(|(key, entry)| (key.clone(), entry.clone()))
                .collect(),
        }
    }
}

impl Key {
    pub fn machine(&self) -> Option<M> {
        match self {
            Self::Presence(m) | Self::Open(m) | Self::Hold(m) | Self::Receipt(m) => Some(*m),
            Self::Assignment(m, _) | Self::Status(m, _) => Some(*m),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Store {
    pub records: Records,
    /// Every write since the store was last replaced.
    pub log: Vec<(Revision, Write)>,
    /// When each lease ends.
    pub leases: BTreeMap<Lease, Ms>,
    pub down_until: Ms,
    /// Rises when the data is replaced, which breaks every watch.
    pub epoch: u64,
}

impl Store {
    pub fn allows(&self, txn: &Txn) -> bool {
        txn.guards
            .iter()
            .all(|(key, revision)| self.records.written(key) == *revision)
    }

    pub fn renew(&mut self, lease: Lease, now: Ms) -> bool {
        self.leases
            .get_mut(&lease)
            .map(|end| *end = now + TTL)
            .is_some()
    }

    /// Ends a lease, and returns the deletions that follow.
    pub fn revoke(&mut self, ended: Lease) -> Vec<Write> {
        self.leases.remove(&ended);
        let leased = self.records.entries.iter().filter(
            |(_, (_, value))| matches!(value, Value::Leased { lease, .. } if *lease == ended),
        );
        leased.map(|(key, _)| (key.clone(), None)).collect()
    }

    /// Like etcd, a restored store gives each lease of the backup a whole TTL.
    pub fn replace(&mut self, records: Records) {
        let leases = records
            .entries
            .values()
            .filter_map(|(_, value)| match value {
                Value::Leased { lease, .. } => Some((*lease, self.down_until + TTL)),
                _ => None,
            });
        self.leases = leases.collect();
        self.records = records;
        self.log.clear();
        self.epoch += 1;
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = |unit: &Unit| {
            let Unit {
                text,
                desired,
                serial,
                start,
                stop,
                ..
            } = unit;
            format!(
                "{:?} {desired} serial {serial} start {start} stop {stop}",
                recipe(text)
            )
        };
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Leased { lease, leaving } => write!(f, "lease {lease}, leaving {leaving}"),
            Self::Unit(record) => f.write_str(&unit(record)),
            Self::Plan(plan) => write!(f, "{:?} {:?}", plan.pending, plan.travel),
            Self::Rebalance(rebalance) => rebalance.fmt(f),
            Self::Rollout(rollout) => rollout.fmt(f),
            Self::Zone(zone) => f.write_str(zone),
            Self::Assignment(Assignment {
                unit: record,
                movable,
                fenced,
                withdrawn,
                ..
            }) => {
                write!(
                    f,
                    "{} movable {movable} fenced {fenced} {withdrawn:?}",
                    unit(record)
                )
            }
            Self::Status(status) => write!(
                f,
                "{} {} {:?}",
                status.current, status.active, status.progress
            ),
            Self::Hold(hold) => hold.fmt(f),
        }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {}", self.revision)
    }
}
