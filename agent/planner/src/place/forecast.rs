//! What a change would do to placement, found by making it on a copy of the cluster.

use super::budget::DisruptionBudget;
use super::{Clock, Cluster};
use fleet_model::api::Explained;
use fleet_model::moves::{Forecast, Origin, Shift, Staying};
use fleet_model::{MachineId, Overrides, Plan, UnitName};

/// Where units would end up: places, lets every machine confirm its stops, and places again.
/// Nothing waits for its turn.
pub fn foresee(cluster: &mut Cluster) {
    /// Each step sets off one more link in a chain of units that follow or evict each other.
    const STEPS: usize = 1000;
    let clock = Clock {
        now: cluster.state().now(),
        contact_since: None,
    };
    for _ in 0..STEPS {
        cluster.pass(clock, DisruptionBudget::unlimited());
        let mut leaving = Vec::new();
        for (id, machine) in cluster.state().machines() {
            let withdrawn = machine.copies().chain(machine.companions());
            let withdrawn = withdrawn.filter(|(_, copy)| !copy.is_live());
            leaving.extend(withdrawn.map(|(name, _)| (id.clone(), name.clone())));
        }
        if leaving.is_empty() && !cluster.has_work() {
            return;
        }
        for (id, name) in leaving {
            cluster.set_assignment(&id, &name, None);
        }
    }
}

/// The units whose machines differ once `change` has had all of its effects.
pub fn forecast(mut cluster: Cluster, change: impl FnOnce(&mut Cluster)) -> Vec<Shift> {
    shifts(&mut cluster, change)
}

/// What would leave these machines with their new overrides, and what would not.
pub fn forecast_drain(mut cluster: Cluster, drained: &[(MachineId, Overrides)]) -> Forecast {
    let shifts = shifts(&mut cluster, |cluster| {
        for (id, overrides) in drained {
            cluster.set_overrides(id, overrides.clone());
        }
    });
    let mut stays = Vec::new();
    for (id, _) in drained {
        let machine = cluster.state().machine(id);
        for (name, _) in machine.into_iter().flat_map(|it| it.copies()) {
            let why = cluster.plan(name).and_then(Plan::stays).cloned();
            let (name, from) = (name.clone(), id.clone());
            stays.extend(why.map(|why| Staying::new(Origin { name, from }, why)));
        }
    }
    stays.sort_by(|one, other| one.origin.cmp(&other.origin));
    Forecast { shifts, stays }
}

fn shifts(cluster: &mut Cluster, change: impl FnOnce(&mut Cluster)) -> Vec<Shift> {
    foresee(cluster);
    let placed = |name: &UnitName| Some((name.clone(), cluster.plan(name)?.machines.clone()));
    let before: Vec<_> = cluster.state().names().filter_map(placed).collect();
    change(cluster);
    foresee(cluster);
    let difference = |(name, before): (UnitName, Vec<MachineId>)| {
        let Plan {
            machines, pending, ..
        } = cluster
            .plan(&name)
            .filter(|plan| plan.machines != before && !plan.only_companion)?;
        let pending = pending.clone().filter(|_| machines.is_empty());
        Some(Shift {
            from: without(&before, machines),
            to: without(machines, &before),
            pending: pending.map(|reason| Explained::new(&name, reason, None)),
            name,
        })
    };
    before.into_iter().filter_map(difference).collect()
}

fn without(these: &[MachineId], sorted: &[MachineId]) -> Vec<MachineId> {
    let lacks = |id: &&MachineId| sorted.binary_search(id).is_err();
    these.iter().filter(lacks).cloned().collect()
}
