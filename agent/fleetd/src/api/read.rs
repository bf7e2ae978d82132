//! The routes that read units and their states.

use super::context::{Api, Call};
use super::decode;
use super::paging::Page;
use super::set_aside::SetAside;
use super::view::{ReadView, View, at, keys_under, under};
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{self, Key, MACHINES, PLANS, STATUS, UNITS};
use crate::store::Store;
use fleet_model::api::{self, Found, StatePage, UnitPage, UnitState};
use fleet_model::{MachineId, Plan, Rules, State, Status, Unit, UnitName};
use std::collections::BTreeSet;

pub fn no_such_unit() -> Failure {
    Failure::not_found("unit does not exist")
}

pub fn unit(api: &Api, call: Call) -> Result<Response> {
    let name: UnitName = call.name.parse().map_err(|_| no_such_unit())?;
    let (mut units, set_aside) = asked_for(&*api.shared.store, &[name])?;
    let mut unit = units.pop().ok_or_else(no_such_unit)?;
    if call.from_fleet1 && api.restarts.note_get(&unit.name) {
        unit.current_state = unit.current_state.and(Some(State::Launched));
    }
    Ok(set_aside.warn(reply::json(&unit)))
}

pub fn lookup(api: &Api, call: Call) -> Result<Response> {
    let (units, set_aside) = asked_for(&*api.shared.store, &decode::lookup(&call.body)?)?;
    Ok(set_aside.warn(reply::json(&Found { units })))
}

pub fn units(api: &Api, call: Call) -> Result<Response> {
    let (store, mut set_aside) = (&*api.shared.store, SetAside::default());
    let page = Page::of(&call.query, api.shared.config().token_limit)?;
    let (mut units, next_page_token) = if page == Page::All {
        let ranges = [UNITS, PLANS, STATUS].map(under);
        let view = View::read(store, ranges.into_iter().chain([keys_under(MACHINES)]))?;
        (shown(&view, names(&view), &mut set_aside), None)
    } else {
        let (names, token) = page.cut(names(&View::read(store, [keys_under(UNITS)])?));
        let view = read_named(store, &names)?;
        (shown(&view, names.into_iter(), &mut set_aside), token)
    };
    for unit in &mut units {
        // In fleet 1.0 a global unit had no current state on its own, and `inactive` in a list.
        unit.current_state.get_or_insert(State::Inactive);
    }
    let page = UnitPage {
        next_page_token,
        units,
    };
    Ok(warn_if_full(api, set_aside.warn(reply::json(&page))))
}

/// The machines cannot publish what happens to their units while the store is full.
pub fn warn_if_full(api: &Api, mut response: Response) -> Response {
    if let Some(full) = api.store_full() {
        reply::warn(
            &mut response,
            &format!("these states may be out of date: {full}"),
        );
    }
    response
}

/// Those of `names` that exist. One that cannot be read is an error, or it would pass for absent.
fn asked_for(store: &dyn Store, names: &[UnitName]) -> Result<(Vec<api::Unit>, SetAside)> {
    let (view, mut set_aside) = (read_named(store, names)?, SetAside::default());
    let units = shown(&view, names.iter().cloned(), &mut set_aside);
    if !set_aside.is_empty() {
        for name in names {
            view.get::<Unit>(&Key::Unit(name.clone()))?;
        }
    }
    Ok((units, set_aside))
}

fn names(view: &View) -> impl Iterator<Item = UnitName> {
    view.keys(UNITS).filter_map(|key| match key {
        Key::Unit(name) => Some(name),
        _ => None,
    })
}

/// All that [`shown`] needs, at a cost that does not depend on the size of the cluster.
fn read_named(store: &dyn Store, names: &[UnitName]) -> Result<View> {
    let keys = |name: &UnitName| [Key::Unit(name.clone()), Key::Plan(name.clone())];
    let mut view = View::read(store, names.iter().flat_map(keys).map(at))?;
    let (mut statuses, mut machines) = (Vec::new(), BTreeSet::new());
    for name in names {
        let plan = view.get(&Key::Plan(name.clone())).unwrap_or_default();
        if let Some(id) = plan.as_ref().and_then(reporter) {
            statuses.push(Key::Status(name.clone(), id.clone()));
            machines.insert(id.clone());
        }
    }
    let machines = machines.into_iter().map(Key::Machine);
    view.add(store, statuses.into_iter().chain(machines).map(at))?;
    Ok(view)
}

/// The machine whose status gives the current state of a unit that is not global.
fn reporter(plan: &Plan) -> Option<&MachineId> {
    shown_machine(plan).or(plan.leaving.first())
}

/// Old clients know one machine for a unit, so any will do for one that is only a companion.
fn shown_machine(plan: &Plan) -> Option<&MachineId> {
    let companion = plan.companions.first().filter(|_| plan.only_companion);
    plan.machines.first().or(companion)
}

fn shown(
    view: &View,
    names: impl Iterator<Item = UnitName>,
    set_aside: &mut SetAside,
) -> Vec<api::Unit> {
    let mut units = Vec::new();
    for name in names {
        let Some(unit) = set_aside.get::<Unit>(view, &Key::Unit(name.clone())) else {
            continue;
        };
        let plan: Plan = set_aside
            .get(view, &Key::Plan(name.clone()))
            .unwrap_or_default();
        let status = match reporter(&plan).filter(|id| view.is_present(id)) {
            Some(id) => set_aside.get(view, &Key::Status(name.clone(), id.clone())),
            None => None,
        };
        let file = unit.text.file();
        let placed = !Rules::of(&name, &file).global;
        units.push(api::Unit {
            current_state: placed.then(|| current_state(&unit, status)),
            desired_state: unit.desired,
            machine_id: shown_machine(&plan).filter(|_| placed).cloned(),
            name,
            options: file.options().to_vec(),
        });
    }
    units
}

/// A status from before both the last start and the last stop is about an earlier life of the
/// unit. One without a hash has no entry in `/state`, which old clients need to exist.
fn current_state(unit: &Unit, status: Option<Status>) -> State {
    let born = unit.start.min(unit.stop);
    let status = status.filter(|status| status.serial >= born && status.hash.is_some());
    status.map_or(State::Inactive, |status| status.current)
}

pub fn states(api: &Api, Call { query, .. }: Call) -> Result<Response> {
    let page = Page::of(&query, api.shared.config().token_limit)?;
    let (mut states, source) = match query.get("unitName").as_deref().map(str::parse) {
        Some(Err(_)) => (Vec::new(), Source::Store(SetAside::default())),
        Some(Ok(name)) => reported(api, Some(&name))?,
        None => reported(api, None)?,
    };
    if let Some(id) = query.get("machineID") {
        states.retain(|state| state.machine_id.as_str() == id);
    }
    let (states, next_page_token) = page.cut(states);
    let page = StatePage {
        next_page_token,
        states,
    };
    Ok(match source {
        Source::Store(set_aside) => warn_if_full(api, set_aside.warn(reply::json(&page))),
        Source::ThisMachine(why) => reply::stale(&page, &why),
    })
}

pub fn state(api: &Api, call: Call) -> Result<Response> {
    let missing = || Failure::not_found("unit state does not exist");
    let (states, source) = reported(api, Some(&call.name.parse().map_err(|_| missing())?))?;
    match (states.first(), source) {
        (Some(state), Source::Store(set_aside)) => {
            Ok(warn_if_full(api, set_aside.warn(reply::json(state))))
        }
        (Some(state), Source::ThisMachine(why)) => Ok(reply::stale(state, &why)),
        (None, Source::Store(set_aside)) => Err(set_aside.failure().unwrap_or_else(missing)),
        // Another machine may well have it.
        (None, Source::ThisMachine(why)) => Err(why),
    }
}

/// Where states come from.
enum Source {
    Store(SetAside),
    /// The store is out of reach, for this reason.
    ThisMachine(Failure),
}

/// The states of one unit or of all.
fn reported(api: &Api, only: Option<&UnitName>) -> Result<(Vec<UnitState>, Source)> {
    match stored_states(&*api.shared.store, only) {
        Err(why) if why.is_store_unreachable() => {
            let local = api.shared.local();
            let states = (local.units.iter())
                .filter(|(name, _)| only.is_none_or(|only| only == *name))
                .filter_map(|(name, status)| unit_state(name, &api.shared.id, status.clone()));
            Ok((states.collect(), Source::ThisMachine(why)))
        }
        stored => stored,
    }
}

fn stored_states(store: &dyn Store, only: Option<&UnitName>) -> Result<(Vec<UnitState>, Source)> {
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
    let (mut states, mut set_aside) = (Vec::new(), SetAside::default());
    for key in view.keys(STATUS) {
        if let Key::Status(name, id) = &key
            && view.is_present(id)
        {
            states.extend(
                set_aside
                    .get(&view, &key)
                    .and_then(|it| unit_state(name, id, it)),
            );
        }
    }
    // Keys are in another order where one name begins with another.
    states.sort_by(|a, b| (&a.name, &a.machine_id).cmp(&(&b.name, &b.machine_id)));
    Ok((states, Source::Store(set_aside)))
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
