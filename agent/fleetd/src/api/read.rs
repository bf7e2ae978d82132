//! The routes that read units and their states.

use super::Api;
use super::paging::Page;
use super::reply::{self, Failure, Response, Result};
use super::route::Query;
use super::view::{ReadView, View, at, keys_under, under};
use crate::schema::{self, Key, MACHINES, PLANS, STATUS, UNITS};
use crate::store::Store;
use fleet_model::api::{self, Found, StatePage, UnitPage, UnitState};
use fleet_model::{MachineId, Plan, Rules, State, Status, Unit, UnitName};
use std::collections::BTreeSet;

pub fn no_such_unit() -> Failure {
    Failure::not_found("unit does not exist")
}

pub fn unit(api: &Api, name: &str, old_client: bool) -> Result<Response> {
    let name: UnitName = name.parse().map_err(|_| no_such_unit())?;
    let mut unit = named(&*api.shared.store, &[name])?
        .pop()
        .ok_or_else(no_such_unit)?;
    if old_client && api.restarts.note_get(&unit.name) {
        unit.current_state = unit.current_state.and(Some(State::Launched));
    }
    Ok(reply::json(&unit))
}

pub fn lookup(api: &Api, names: Vec<UnitName>) -> Result<Response> {
    let units = named(&*api.shared.store, &names)?;
    Ok(reply::json(&Found { units }))
}

pub fn units(api: &Api, query: &Query) -> Result<Response> {
    let store = &*api.shared.store;
    let page = Page::of(query, api.shared.config().token_limit)?;
    let (mut units, next_page_token) = if page == Page::All {
        let ranges = [UNITS, PLANS, STATUS].map(under);
        let view = View::read(store, ranges.into_iter().chain([keys_under(MACHINES)]))?;
        (shown(&view, names(&view))?, None)
    } else {
        let (names, token) = page.cut(names(&View::read(store, [keys_under(UNITS)])?));
        (named(store, &names)?, token)
    };
    for unit in &mut units {
        // In fleet 1.0 a global unit had no current state on its own, and `inactive` in a list.
        unit.current_state.get_or_insert(State::Inactive);
    }
    Ok(reply::json(&UnitPage {
        next_page_token,
        units,
    }))
}

fn names(view: &View) -> impl Iterator<Item = UnitName> {
    view.keys(UNITS).filter_map(|key| match key {
        Key::Unit(name) => Some(name),
        _ => None,
    })
}

/// Those of `names` that exist, at a cost that does not depend on the size of the cluster.
fn named(store: &dyn Store, names: &[UnitName]) -> Result<Vec<api::Unit>> {
    let keys = |name: &UnitName| [Key::Unit(name.clone()), Key::Plan(name.clone())];
    let mut view = View::read(store, names.iter().flat_map(keys).map(at))?;
    let (mut statuses, mut machines) = (Vec::new(), BTreeSet::new());
    for name in names {
        let plan = view.get(&Key::Plan(name.clone()))?;
        if let Some(id) = plan.as_ref().and_then(reporter) {
            statuses.push(Key::Status(name.clone(), id.clone()));
            machines.insert(id.clone());
        }
    }
    let machines = machines.into_iter().map(Key::Machine);
    view.add(store, statuses.into_iter().chain(machines).map(at))?;
    shown(&view, names.iter().cloned())
}

/// The machine whose status gives the current state of a unit that is not global.
fn reporter(plan: &Plan) -> Option<&MachineId> {
    plan.machines.first().or(plan.leaving.first())
}

fn shown(view: &View, names: impl Iterator<Item = UnitName>) -> Result<Vec<api::Unit>> {
    let mut units = Vec::new();
    for name in names {
        let Some(unit) = view.get::<Unit>(&Key::Unit(name.clone()))? else {
            continue;
        };
        let plan: Plan = view.get(&Key::Plan(name.clone()))?.unwrap_or_default();
        let status = match reporter(&plan).filter(|id| view.is_present(id)) {
            Some(id) => view.get(&Key::Status(name.clone(), id.clone()))?,
            None => None,
        };
        let file = unit.text.file();
        let placed = !Rules::of(&name, &file).global;
        units.push(api::Unit {
            current_state: placed.then(|| current_state(&unit, status)),
            desired_state: unit.desired,
            machine_id: plan.machines.first().filter(|_| placed).cloned(),
            name,
            options: file.options().to_vec(),
        });
    }
    Ok(units)
}

/// A status from before both the last start and the last stop is about an earlier life of the
/// unit. One without a hash has no entry in `/state`, which old clients need to exist.
fn current_state(unit: &Unit, status: Option<Status>) -> State {
    let born = unit.start.min(unit.stop);
    let status = status.filter(|status| status.serial >= born && status.hash.is_some());
    status.map_or(State::Inactive, |status| status.current)
}

pub fn states(api: &Api, query: &Query) -> Result<Response> {
    let page = Page::of(query, api.shared.config().token_limit)?;
    let (mut states, stale) = match query.unit.as_deref().map(str::parse) {
        Some(Err(_)) => (Vec::new(), None),
        Some(Ok(name)) => reported(api, Some(&name))?,
        None => reported(api, None)?,
    };
    if let Some(id) = &query.machine {
        states.retain(|state| state.machine_id.as_str() == id);
    }
    let (states, next_page_token) = page.cut(states);
    let page = StatePage {
        next_page_token,
        states,
    };
    Ok(stale.map_or_else(|| reply::json(&page), |why| reply::stale(&page, &why)))
}

pub fn state(api: &Api, name: &str) -> Result<Response> {
    let missing = || Failure::not_found("unit state does not exist");
    let (states, stale) = reported(api, Some(&name.parse().map_err(|_| missing())?))?;
    match (states.first(), stale) {
        (Some(state), None) => Ok(reply::json(state)),
        (Some(state), Some(why)) => Ok(reply::stale(state, &why)),
        (None, None) => Err(missing()),
        // Another machine may well have it.
        (None, Some(why)) => Err(why),
    }
}

/// The states of one unit or of all. If the store is out of reach, this machine's, and why.
fn reported(api: &Api, only: Option<&UnitName>) -> Result<(Vec<UnitState>, Option<Failure>)> {
    match stored_states(&*api.shared.store, only) {
        Err(why) if why.is_store_unreachable() => {
            let local = api.shared.local();
            let states = (local.units.iter())
                .filter(|(name, _)| only.is_none_or(|only| only == *name))
                .filter_map(|(name, status)| unit_state(name, &api.shared.id, status.clone()));
            Ok((states.collect(), Some(why)))
        }
        states => Ok((states?, None)),
    }
}

fn stored_states(store: &dyn Store, only: Option<&UnitName>) -> Result<Vec<UnitState>> {
    let view = match only {
        None => View::read(store, [under(STATUS), keys_under(MACHINES)])?,
        Some(name) => {
            let mut view = View::read(store, [under(schema::status_prefix(name))])?;
            let machines = view.keys(STATUS).filter_map(|key| match key {
                Key::Status(_, id) => Some(at(Key::Machine(id))),
                _ => None,
            });
            let machines: Vec<_> = machines.collect();
            view.add(store, machines)?;
            view
        }
    };
    let mut states = Vec::new();
    for key in view.keys(STATUS) {
        if let Key::Status(name, id) = &key
            && view.is_present(id)
        {
            states.extend(view.get(&key)?.and_then(|s| unit_state(name, id, s)));
        }
    }
    // Keys are in another order where one name begins with another.
    states.sort_by(|a, b| (&a.name, &a.machine_id).cmp(&(&b.name, &b.machine_id)));
    Ok(states)
}

fn unit_state(name: &UnitName, id: &MachineId, status: Status) -> Option<UnitState> {
    Some(UnitState {
        hash: status.hash?,
        machine_id: id.clone(),
        name: name.clone(),
        systemd_active_state: status.active,
        systemd_load_state: status.load,
        systemd_sub_state: status.sub,
    })
}
