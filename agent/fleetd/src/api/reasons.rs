//! `GET /reasons`: every unit that is not where it should be, and every machine on hold.

use super::Api;
use super::reply::{self, Response, Result};
use super::view::{ReadView, View, at, keys_under, under};
use crate::schema::{Key, MACHINES, NODES, PLANS, STATUS, UNITS};
use crate::store::Store;
use fleet_model::api::{Explained, MachineHold, Reasons, UnitReason};
use fleet_model::{Hold, MachineId, Plan, Progress, Reason, State, Status, Unit, UnitName};

pub fn list(api: &Api) -> Result<Response> {
    match stored(&*api.shared.store) {
        Err(why) if why.is_store_unreachable() => Ok(reply::stale(&local(api), &why)),
        reasons => Ok(reply::json(&reasons?)),
    }
}

/// What this machine knows by itself, such as that its units are fenced. Holds need the store.
fn local(api: &Api) -> Reasons {
    let blocked = |(name, status): (&UnitName, &Status)| match &status.progress {
        Progress::Blocked(reason) => Some(UnitReason {
            name: name.clone(),
            why: Explained::new(name, reason.clone(), Some(api.shared.id.clone())),
        }),
        _ => None,
    };
    Reasons {
        units: api
            .shared
            .local()
            .units
            .iter()
            .filter_map(blocked)
            .collect(),
        holds: Vec::new(),
    }
}

fn stored(store: &dyn Store) -> Result<Reasons> {
    let lists = [under(PLANS), under(STATUS), at(Key::Leader)];
    let keys = [MACHINES, NODES].map(keys_under);
    let mut view = View::read(store, lists.into_iter().chain(keys))?;
    if !view.has(&Key::Leader) {
        view.add(store, [under(UNITS)])?;
    }
    let units = units(&view)?;
    let holds = holds(store, &view)?;
    Ok(Reasons { units, holds })
}

/// `view` holds the units themselves only if there is no leader.
fn units(view: &View) -> Result<Vec<UnitReason>> {
    let mut reasons = Vec::new();
    for key in [UNITS, PLANS, STATUS].iter().flat_map(|p| view.keys(p)) {
        let (name, reason, machine) = match &key {
            Key::Unit(name) => {
                let unplanned = awaits_engine(view, name)?;
                (name, unplanned.then_some(Reason::NoEngine), None)
            }
            Key::Plan(name) => (name, view.get(&key)?.and_then(|p: Plan| p.pending), None),
            Key::Status(name, id) if view.is_present(id) => {
                match view.get(&key)?.map(|status: Status| status.progress) {
                    Some(Progress::Blocked(reason)) => (name, Some(reason), Some(id.clone())),
                    _ => continue,
                }
            }
            _ => continue,
        };
        reasons.extend(reason.map(|reason| UnitReason {
            name: name.clone(),
            why: Explained::new(name, reason, machine),
        }));
    }
    reasons.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(reasons)
}

pub fn awaits_engine(view: &View, name: &UnitName) -> Result<bool> {
    let unit: Option<Unit> = view.get(&Key::Unit(name.clone()))?;
    let plan: Option<Plan> = view.get(&Key::Plan(name.clone()))?;
    Ok(unit.is_some_and(|unit| match plan {
        Some(plan) => plan.serial < unit.serial,
        None => unit.desired != State::Inactive,
    }))
}

fn holds(store: &dyn Store, all: &View) -> Result<Vec<MachineHold>> {
    let held = all.keys(NODES).filter(|key| matches!(key, Key::Hold(_)));
    let records = View::read(store, held.map(at))?;
    let mut holds = Vec::new();
    for key in records.keys(NODES) {
        if let (Key::Hold(id), Some(hold)) = (&key, records.get::<Hold>(&key)?) {
            holds.push(MachineHold {
                machine: id.clone(),
                present: all.is_present(id),
                unwanted: unwanted(store, all, id, &hold)?,
                hold,
            });
        }
    }
    Ok(holds)
}

pub fn unwanted(
    store: &dyn Store,
    all: &View,
    id: &MachineId,
    hold: &Hold,
) -> Result<Vec<UnitName>> {
    let key = |name: &UnitName| Key::Unit(name.clone());
    let units = View::read(store, hold.units.iter().map(|name| at(key(name))))?;
    let mut unwanted = Vec::new();
    for name in &hold.units {
        let plan: Plan = all.get(&Key::Plan(name.clone()))?.unwrap_or_default();
        let elsewhere = !plan.machines.is_empty() && !plan.machines.contains(id);
        let wanted = units.get(&key(name))?.is_some_and(|unit: Unit| {
            unit.desired != State::Inactive && (!elsewhere || super::change::is_global(name, &unit))
        });
        if !wanted {
            unwanted.push(name.clone());
        }
    }
    Ok(unwanted)
}
