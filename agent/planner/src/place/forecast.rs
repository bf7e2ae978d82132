//! What a change would do to placement, found by making it on a copy of the cluster.

use super::{Cluster, foresee};
use fleet_model::api::Explained;
use fleet_model::moves::Shift;
use fleet_model::{MachineId, Plan, UnitName};
use std::collections::BTreeMap;

/// The units whose machines differ once `change` has had all of its effects.
pub fn forecast(mut cluster: Cluster, change: impl FnOnce(&mut Cluster)) -> Vec<Shift> {
    foresee(&mut cluster);
    let placed = |name: &UnitName| Some((name.clone(), cluster.plan(name)?.machines.clone()));
    let before: BTreeMap<_, _> = cluster.units.keys().filter_map(placed).collect();
    change(&mut cluster);
    foresee(&mut cluster);
    let shift = |(name, before): (UnitName, Vec<MachineId>)| {
        let Plan {
            machines, pending, ..
        } = cluster.plan(&name).filter(|plan| plan.machines != before)?;
        let pending = pending.clone().filter(|_| machines.is_empty());
        Some(Shift {
            from: difference(&before, machines),
            to: difference(machines, &before),
            pending: pending.map(|reason| Explained::new(&name, reason, None)),
            name,
        })
    };
    before.into_iter().filter_map(shift).collect()
}

fn difference(these: &[MachineId], sorted: &[MachineId]) -> Vec<MachineId> {
    let lacks = |id: &&MachineId| sorted.binary_search(id).is_err();
    these.iter().filter(lacks).cloned().collect()
}
