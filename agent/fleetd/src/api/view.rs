//! Reads records from the store into a [`View`].

use crate::store::{self, Range, Store};
use fleet_model::{Machine, MachineId, Overrides, api};
pub use fleet_protocol::view::{View, at, keys_under, under};

pub trait ReadView: Sized {
    fn read(store: &dyn Store, ranges: impl IntoIterator<Item = Range>) -> store::Result<Self>;
    fn add(
        &mut self,
        store: &dyn Store,
        ranges: impl IntoIterator<Item = Range>,
    ) -> store::Result<()>;
}

impl ReadView for View {
    fn read(store: &dyn Store, ranges: impl IntoIterator<Item = Range>) -> store::Result<Self> {
        let ranges: Vec<Range> = ranges.into_iter().collect();
        if ranges.is_empty() {
            return Ok(Self::default());
        }
        store.read(&ranges).map(Self::from)
    }

    fn add(
        &mut self,
        store: &dyn Store,
        ranges: impl IntoIterator<Item = Range>,
    ) -> store::Result<()> {
        self.extend(Self::read(store, ranges)?);
        Ok(())
    }
}

/// A machine as clients see it.
pub fn machine(id: &MachineId, machine: &Machine, overrides: &Overrides) -> api::Machine {
    api::Machine {
        id: id.clone(),
        metadata: overrides.metadata_over(&machine.metadata),
        primary_ip: machine.ip.clone(),
        hostname: machine.hostname.clone(),
    }
}
