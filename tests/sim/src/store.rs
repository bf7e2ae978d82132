//! The store's records in the checker's terms, decoded from what was really written.

use crate::catalog::recipe;
use crate::world::M;
use fleet_model::moves::Rebalance;
use fleet_model::once::Runs;
use fleet_model::serving::Endpoint;
use fleet_model::{Assignment, Hold, MachineId, Plan, Rollout, Status, Unit, UnitName};
use fleet_protocol::record::Record;
use fleet_protocol::{schema, seat};
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

pub type Revision = u64;
pub type Lease = u64;

/// Every directory has this name, so one rollout takes another over.
pub const DIRECTORY: &str = "app";
const READABLE: &str = "agents write what they can read";
pub const ZONES: [&str; 2] = ["a", "b"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Cluster,
    /// One of the two keys that can name the leader.
    Leader(String),
    Unit(UnitName),
    Plan(UnitName),
    Presence(M),
    Zone(M),
    /// 1 if the machine is drained.
    Drain(M),
    Rebalance,
    Rollout,
    /// A batch is committed, and not yet wholly applied.
    Commit,
    Assignment(M, UnitName),
    Status(M, UnitName),
    Endpoint(M, UnitName),
    Runs(UnitName),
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
    Rollout(Box<Rollout>),
    Assignment(Assignment),
    Status(Status),
    Endpoint(Endpoint),
    Runs(Runs),
    Hold(Hold),
}

/// `None` deletes the key.
pub type Write = (Key, Option<Value>);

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

    pub fn number(&self, key: &Key) -> u64 {
        match self.get(key) {
            Some(Value::Number(number) | Value::Leased { lease: number, .. }) => *number,
            _ => 0,
        }
    }

    /// 0 if nobody leads.
    pub fn leaders_lease(&self) -> Lease {
        let [open, reserved] =
            [seat::OPEN, seat::RESERVED].map(|it| self.number(&Key::Leader(it.into())));
        open.max(reserved)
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
            (Key::Assignment(m, name), (_, Value::Assignment(it))) => Some((*m, name, it)),
            _ => None,
        })
    }

    pub fn runs(&self, name: &UnitName) -> Option<&Runs> {
        match self.get(&Key::Runs(name.clone()))? {
            Value::Runs(runs) => Some(runs),
            _ => None,
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = (M, &UnitName, &Endpoint)> {
        self.entries.iter().filter_map(|entry| match entry {
            (Key::Endpoint(m, name), (_, Value::Endpoint(it))) => Some((*m, name, it)),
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
}

pub fn id(m: M) -> MachineId {
    format!("m{m}").parse().expect("this is a valid id")
}

pub fn address(m: M) -> IpAddr {
    [10, 0, 0, m as u8 + 1].into()
}

pub fn number(id: &MachineId) -> M {
    id.as_str()[1..]
        .parse()
        .expect("no agent invents a machine")
}

impl Records {
    /// What a write to the real key means for these records. Some keys mean nothing to the checker.
    pub fn meaning(&self, key: &str, value: Option<&[u8]>, lease: Option<Lease>) -> Vec<Write> {
        let leased = |leaving| Value::Leased {
            lease: lease.unwrap_or(0),
            leaving,
        };
        let record = Record::read(key, value).expect(READABLE);
        vec![match record {
            Record::Unit(name, it) => (Key::Unit(name), it.map(Value::Unit)),
            Record::Plan(name, it) => (Key::Plan(name), it.map(Value::Plan)),
            Record::Assignment(id, name, it) => (
                Key::Assignment(number(&id), name),
                it.map(Value::Assignment),
            ),
            Record::Status(name, id, it) => (Key::Status(number(&id), name), it.map(Value::Status)),
            Record::Machine(id, it) => {
                (Key::Presence(number(&id)), it.map(|it| leased(it.leaving)))
            }
            Record::Receipt(id, it) => (
                Key::Receipt(number(&id)),
                it.map(|it| Value::Number(it.number)),
            ),
            Record::Hold(id, it) => (Key::Hold(number(&id)), it.map(Value::Hold)),
            Record::Rollout(name, it) if name == DIRECTORY => {
                (Key::Rollout, it.map(|it| Value::Rollout(it.into())))
            }
            Record::Rebalance(it) => (Key::Rebalance, it.map(Value::Rebalance)),
            Record::Open(id, is) => (Key::Open(number(&id)), is.then_some(Value::Number(1))),
            Record::Commit(_, is) => (Key::Commit, is.then_some(Value::Number(1))),
            Record::Overrides(id, it) => {
                let (m, it) = (number(&id), it.unwrap_or_default());
                let zone = it.metadata.get("zone").and_then(Option::as_deref);
                let zone = ZONES.into_iter().find(|known| Some(*known) == zone);
                let both = [
                    (Key::Zone(m), zone.map(Value::Zone)),
                    (Key::Drain(m), Some(Value::Number(it.drained.into()))),
                ];
                return both
                    .into_iter()
                    .filter(|(key, new)| self.get(key) != new.as_ref())
                    .collect();
            }
            Record::Endpoint(name, id, _) => (
                Key::Endpoint(number(&id), name),
                value.map(|it| Value::Endpoint(schema::decode(key, it).expect(READABLE))),
            ),
            _ if key.starts_with(schema::RUNS) => (
                Key::Runs(key[schema::RUNS.len()..].parse().expect(READABLE)),
                value.map(|it| Value::Runs(schema::decode(key, it).expect(READABLE))),
            ),
            _ if key.starts_with(seat::OPEN) => (
                Key::Leader(key.into()),
                seat::holder(value).map(|_| leased(false)),
            ),
            _ if key == "meta" => (
                Key::Cluster,
                value.map(|_| {
                    Value::Number(BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
                }),
            ),
            _ => return Vec::new(),
        }]
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        match self.get(&Key::Rollout)? {
            Value::Rollout(rollout) => Some(rollout),
            _ => None,
        }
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
                start_held,
                ..
            }) => {
                write!(
                    f,
                    "{} movable {movable} fenced {fenced} held {start_held} {withdrawn:?}",
                    unit(record)
                )
            }
            Self::Status(status) => write!(
                f,
                "{} {} {:?} {:?} serial {}",
                status.current, status.active, status.progress, status.readiness, status.serial
            ),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Runs(runs) => runs.attempts.fmt(f),
            Self::Hold(hold) => hold.fmt(f),
        }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {}", self.revision)
    }
}
