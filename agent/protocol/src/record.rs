//! Reads a value as the record that its key calls for.

use crate::schema::{Key, Receipt, decode};
use crate::store;
use fleet_model::moves::Rebalance;
use fleet_model::reboot::Reboot;
use fleet_model::{
    Assignment, Hold, Machine, MachineId, Overrides, Parting, Plan, Rollout, Status, Unit, UnitName,
};
use serde::de::DeserializeOwned;

/// A record that placement depends on. `None` and `false` stand for one that does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "each is taken apart as soon as it is read"
)]
pub enum Record {
    Unit(UnitName, Option<Unit>),
    Assignment(MachineId, UnitName, Option<Assignment>),
    Plan(UnitName, Option<Plan>),
    Status(UnitName, MachineId, Option<Status>),
    Parting(UnitName, Option<Parting>),
    Endpoint(UnitName, MachineId, bool),
    Machine(MachineId, Option<Machine>),
    Overrides(MachineId, Option<Overrides>),
    Receipt(MachineId, Option<Receipt>),
    Hold(MachineId, Option<Hold>),
    Rollout(String, Option<Rollout>),
    Rebalance(Option<Rebalance>),
    Reboot(Option<Box<Reboot>>),
    Open(MachineId, bool),
    Commit(String, bool),
    /// Any other key.
    Other,
}

impl Record {
    /// The error names the key, and says what to do.
    pub fn read(key: &str, value: Option<&[u8]>) -> store::Result<Self> {
        fn read<T: DeserializeOwned>(key: &str, value: Option<&[u8]>) -> store::Result<Option<T>> {
            value.map(|value| decode(key, value)).transpose()
        }
        Ok(match Key::parse(key) {
            Some(Key::Unit(name)) => Self::Unit(name, read(key, value)?),
            Some(Key::Assignment(id, name)) => Self::Assignment(id, name, read(key, value)?),
            Some(Key::Plan(name)) => Self::Plan(name, read(key, value)?),
            Some(Key::Status(name, id)) => Self::Status(name, id, read(key, value)?),
            Some(Key::Parting(name)) => Self::Parting(name, read(key, value)?),
            Some(Key::Machine(id)) => Self::Machine(id, read(key, value)?),
            Some(Key::Overrides(id)) => Self::Overrides(id, read(key, value)?),
            Some(Key::Receipt(id)) => Self::Receipt(id, read(key, value)?),
            Some(Key::Hold(id)) => Self::Hold(id, read(key, value)?),
            Some(Key::Rollout(name)) => Self::Rollout(name, read(key, value)?),
            Some(Key::Rebalance) => Self::Rebalance(read(key, value)?),
            Some(Key::Endpoint(name, id)) => Self::Endpoint(name, id, value.is_some()),
            Some(Key::Reboot) => Self::Reboot(read::<Reboot>(key, value)?.map(Box::new)),
            Some(Key::Open(id)) => Self::Open(id, value.is_some()),
            Some(Key::Commit(batch)) => Self::Commit(batch, value.is_some()),
            _ => Self::Other,
        })
    }
}
