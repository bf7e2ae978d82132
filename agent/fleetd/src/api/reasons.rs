//! `GET /reasons`: every unit that is not where it should be, and every machine on hold.

use super::context::{Api, Call};
use super::read::warn_if_full;
use super::set_aside::SetAside;
use super::view::{ReadView, View, at, keys_under, under};
use crate::http::reply::{self, Response, Result};
use crate::schema::{Key, MACHINES, NODES, PLANS, STATUS, UNITS};
use crate::store::Store;
use fleet_model::api::{Explained, MachineHold, Reasons, UnitReason};
use fleet_model::{Hold, MachineId, Plan, Reason, Status, Unit, UnitName};
use fleet_planner::health::{awaits_engine, wants_copy};
use fleet_protocol::seat;

pub fn list(api: &Api, _: Call) -> Result<Response> {
    let mut set_aside = SetAside::default();
    match stored(&*api.shared.store, &mut set_aside) {
        Err(why) if why.is_store_unreachable() => Ok(reply::stale(&local(api), &why)),
        reasons => Ok(warn_if_full(api, set_aside.warn(reply::json(&reasons?)))),
    }
}

/// What this machine knows by itself, such as that its units are fenced. Holds need the store.
fn local(api: &Api) -> Reasons {
    let blocked = |(name, status): (&UnitName, &Status)| {
        Some(UnitReason {
            name: name.clone(),
            why: Explained::new(name, status.reason()?.clone(), Some(api.shared.id.clone())),
        })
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

fn stored(store: &dyn Store, set_aside: &mut SetAside) -> Result<Reasons> {
    let lists = [under(PLANS), under(STATUS), seat::range()];
    let keys = [MACHINES, NODES].map(keys_under);
    let mut view = View::read(store, lists.into_iter().chain(keys))?;
    if !seat::is_taken(&view) {
        view.add(store, [under(UNITS)])?;
    }
    let units = units(&view, set_aside);
    let holds = holds(store, &view, set_aside)?;
    Ok(Reasons { units, holds })
}

/// `view` holds the units themselves only if there is no leader.
fn units(view: &View, set_aside: &mut SetAside) -> Vec<UnitReason> {
    let mut reasons = Vec::new();
    for key in [UNITS, PLANS, STATUS].iter().flat_map(|p| view.keys(p)) {
        let (name, reason, machine) = match &key {
            Key::Unit(name) => {
                let plan: Option<Plan> = set_aside.get(view, &Key::Plan(name.clone()));
                let unit: Option<Unit> = set_aside.get(view, &key);
                let unplanned = unit.is_some_and(|unit| awaits_engine(&unit, plan.as_ref()));
                (name, unplanned.then_some(Reason::NoEngine), None)
            }
            Key::Plan(name) => (
                name,
                set_aside
                    .get(view, &key)
                    .and_then(|plan: Plan| plan.pending),
                None,
            ),
            Key::Status(name, id) if view.is_present(id) => {
                let status: Option<Status> = set_aside.get(view, &key);
                let reason = status.and_then(|status| status.reason().cloned());
                (name, reason, Some(id.clone()))
            }
            _ => continue,
        };
        reasons.extend(reason.map(|reason| UnitReason {
            name: name.clone(),
            why: Explained::new(name, reason, machine),
        }));
    }
    reasons.sort_by(|a, b| a.name.cmp(&b.name));
    reasons
}

fn holds(store: &dyn Store, all: &View, set_aside: &mut SetAside) -> Result<Vec<MachineHold>> {
    let held = all.keys(NODES).filter(|key| matches!(key, Key::Hold(_)));
    let records = View::read(store, held.map(at))?;
    let mut holds = Vec::new();
    for key in records.keys(NODES) {
        if let (Key::Hold(id), Some(hold)) = (&key, set_aside.get::<Hold>(&records, &key)) {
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

/// The units that a machine on hold would stop if the store were accepted.
pub fn unwanted(
    store: &dyn Store,
    all: &View,
    id: &MachineId,
    hold: &Hold,
) -> Result<Vec<UnitName>> {
    let key = |name: &UnitName| Key::Unit(name.clone());
    let units = View::read(store, hold.units.iter().map(|name| at(key(name))))?;
    let is_unwanted = |name: &UnitName| {
        let plan = all.get(&Key::Plan(name.clone())).unwrap_or_default();
        match units.get(&key(name)) {
            Ok(Some(unit)) => !wants_copy(name, &unit, &plan.unwrap_or_default(), id),
            Ok(None) => true,
            // Nothing is decided about a unit that cannot be read, so its copy stays.
            Err(_) => false,
        }
    };
    Ok(hold
        .units
        .iter()
        .filter(|name| is_unwanted(name))
        .cloned()
        .collect())
}
