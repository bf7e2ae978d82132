//! Drains, rebalances and changes of metadata. The API stores the wish, and the engine makes the
//! moves.

use super::context::{Api, Call};
use super::decode::{self, Patch};
use super::local_data::{self, Mover};
use super::set_aside::SetAside;
use super::view::{ReadView, View, at, keys_under, under};
use super::{asked, machines};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{self, Key, OVERRIDES};
use crate::store::Txn;
use fleet_model::moves::{
    Follow, Forecast, Origin, PlannedMove, Rebalance, Rebalancing, SetMetadata, Shift,
};
use fleet_model::{MachineId, Overrides, api, limits};
use fleet_planner::place;
use fleet_planner::verdict::Moves;
use hyper::StatusCode;
use std::collections::BTreeSet;

pub fn drained(api: &Api, _: Call) -> Result<Response> {
    let view = View::read(&*api.shared.store, [under(OVERRIDES)])?;
    let (mut machines, mut set_aside) = (Vec::new(), SetAside::default());
    for key in view.keys(OVERRIDES) {
        let overrides: Option<Overrides> = set_aside.get(&view, &key);
        if let (Some(Overrides { drained: true, .. }), Key::Overrides(id)) = (overrides, key) {
            machines.push(id);
        }
    }
    Ok(set_aside.warn(reply::json(&api::Machines { machines })))
}

pub fn drain(api: &Api, call: Call) -> Result<Response> {
    let follow = set_drained(api, &call.caller, decode::machines(&call.body)?, true)?;
    let (store, answer) = (&*api.shared.store, reply::json(&follow));
    Ok(local_data::warn(
        store,
        answer,
        Mover::Maintenance,
        follow.units,
    ))
}

pub fn preview_drain(api: &Api, call: Call) -> Result<Response> {
    let ids = some(decode::machines(&call.body)?)?;
    let drained = changed_overrides(api, &ids, |overrides| overrides.drained = true)?;
    let forecast = place::forecast_drain(crate::preview::cluster(&api.shared)?, &drained);
    Ok(with_shifts(api, &forecast, Mover::Maintenance))
}

fn some(ids: BTreeSet<MachineId>) -> Result<BTreeSet<MachineId>> {
    match ids.is_empty() {
        true => Err(Failure::bad("name at least one machine in \"machines\"")),
        false => Ok(ids),
    }
}

pub fn undrain(api: &Api, call: Call) -> Result<Response> {
    set_drained(api, &call.caller, decode::machines(&call.body)?, false)?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

/// Returns the machines, with the units that a drain is to move off them.
fn set_drained(
    api: &Api,
    caller: &Caller,
    ids: BTreeSet<MachineId>,
    drained: bool,
) -> Result<Follow> {
    let ids = some(ids)?;
    let key = |id: &MachineId| Key::Overrides(id.clone());
    let ranges = |id| {
        [
            at(key(id)),
            at(Key::Machine(id.clone())),
            match drained {
                true => under(schema::node_prefix(id)),
                false => keys_under(schema::node_prefix(id)),
            },
        ]
    };
    let verb = if drained { "drain" } else { "undrain" };
    let what = format!(
        "{verb} machine {}",
        asked::list(ids.iter().map(MachineId::short))
    );
    let units = asked::write(
        &*api.shared.store,
        &|| ids.iter().flat_map(ranges).collect(),
        &|_| asked::note(&caller.name(), &what, []),
        |listing| {
            let (view, mut txn, mut units) = (View::from(listing), Txn::default(), Vec::new());
            for id in &ids {
                require_known(&view, id)?;
                for key in view.keys(&schema::node_prefix(id)) {
                    if let Key::Assignment(from, name) = key.clone()
                        && drained
                        && Moves::concern(view.get(&key).ok().flatten().as_ref())
                    {
                        units.push(Origin { name, from });
                    }
                }
                let before: Overrides = view.get(&key(id))?.unwrap_or_default();
                if before.drained != drained {
                    let after = Overrides { drained, ..before };
                    txn.guards.push(view.unchanged(&key(id)));
                    txn.ops.push(match after == Overrides::default() {
                        true => key(id).delete(),
                        false => key(id).put(&after),
                    });
                }
            }
            Ok::<_, Failure>((txn, units))
        },
    )?;
    for id in &ids {
        caller.asked(format!("{verb} machine {id}")).send();
    }
    let machines = ids.into_iter().collect();
    Ok(Follow {
        machines,
        units,
        ..Follow::default()
    })
}

/// A mistyped id would otherwise pass for a machine with nothing on it.
fn require_known(view: &View, id: &MachineId) -> Result<()> {
    let known = view.is_present(id)
        || view.has(&Key::Overrides(id.clone()))
        || view.raw_keys(&schema::node_prefix(id)).next().is_some();
    known.then_some(()).ok_or_else(|| {
        Failure::not_found(format!(
            "the cluster has no machine {id}; `fleetctl list-machines --full` shows the ids"
        ))
    })
}

pub fn preview_rebalance(api: &Api, _: Call) -> Result<Response> {
    Ok(with_moves(api, &rebalancing(api)?))
}

fn with_moves(api: &Api, plan: &Rebalancing) -> Response {
    let origin = |PlannedMove { name, from, .. }| Origin { name, from };
    let copies = plan.transfers.iter().cloned().map(origin);
    local_data::warn(
        &*api.shared.store,
        reply::json(plan),
        Mover::Maintenance,
        copies,
    )
}

fn with_shifts(api: &Api, forecast: &Forecast, mover: Mover) -> Response {
    // A global unit that leaves a machine goes to no other.
    let moves = |it: &&Shift| !it.to.is_empty() || it.pending.is_some();
    let origin = |it: &Shift| {
        let (name, from) = (it.name.clone(), it.from.first()?.clone());
        Some(Origin { name, from })
    };
    let copies = forecast.shifts.iter().filter(moves).filter_map(origin);
    local_data::warn(&*api.shared.store, reply::json(forecast), mover, copies)
}

/// The rebalance that is under way, or else the one that would begin now.
fn rebalancing(api: &Api) -> Result<Rebalancing> {
    let view = View::read(&*api.shared.store, [at(Key::Rebalance)])?;
    if let Some(running) = running(&view)? {
        return Ok(running);
    }
    let (transfers, partial) =
        place::rebalance(crate::preview::cluster(&api.shared)?, limits::MOVES);
    Ok(Rebalancing {
        transfers,
        running: false,
        partial,
    })
}

fn running(view: &View) -> Result<Option<Rebalancing>> {
    let stored = view.get(&Key::Rebalance)?;
    Ok(stored.map(|Rebalance { transfers }| Rebalancing {
        transfers,
        running: true,
        partial: false,
    }))
}

pub fn rebalance(api: &Api, Call { caller, .. }: Call) -> Result<Response> {
    let wanted = rebalancing(api)?;
    if wanted.running || wanted.transfers.is_empty() {
        return Ok(with_moves(api, &wanted));
    }
    let (ranges, note) = (
        || vec![at(Key::Rebalance)],
        |_: &_| asked::note(&caller.name(), "rebalance", []),
    );
    let stored = asked::write(&*api.shared.store, &ranges, &note, |listing| {
        let view = View::from(listing);
        if let Some(other) = running(&view)? {
            return Ok::<_, Failure>((Txn::default(), other));
        }
        let transfers = wanted.transfers.clone();
        let txn = Txn {
            guards: vec![view.unchanged(&Key::Rebalance)],
            ops: vec![Key::Rebalance.put(&Rebalance { transfers })],
        };
        Ok((txn, wanted.clone()))
    })?;
    caller
        .asked(format!(
            "rebalance, moving {} units",
            stored.transfers.len()
        ))
        .send();
    Ok(with_moves(api, &stored))
}

pub fn preview_metadata(api: &Api, call: Call) -> Result<Response> {
    let forecast = metadata_forecast(api, &decode::metadata(&call.body)?)?;
    Ok(with_shifts(api, &forecast, Mover::Metadata))
}

fn metadata_forecast(api: &Api, request: &SetMetadata) -> Result<Forecast> {
    let changed = changed_overrides(api, &[request.machine.clone()].into(), |overrides| {
        overrides.metadata.extend(request.metadata.clone());
    })?;
    let shifts = place::forecast(crate::preview::cluster(&api.shared)?, |cluster| {
        for (id, overrides) in changed {
            cluster.set_overrides(&id, overrides);
        }
    });
    let stays = Vec::new();
    Ok(Forecast { shifts, stays })
}

/// The overrides that these machines would have. Nothing is stored.
fn changed_overrides(
    api: &Api,
    ids: &BTreeSet<MachineId>,
    change: impl Fn(&mut Overrides),
) -> Result<Vec<(MachineId, Overrides)>> {
    let keys =
        |id: &MachineId| [Key::Overrides, Key::Machine, Key::Receipt].map(|it| it(id.clone()));
    let view = View::read(&*api.shared.store, ids.iter().flat_map(keys).map(at))?;
    let mut changed = Vec::new();
    for id in ids {
        require_known(&view, id)?;
        let mut overrides: Overrides = view.get(&Key::Overrides(id.clone()))?.unwrap_or_default();
        change(&mut overrides);
        changed.push((id.clone(), overrides));
    }
    Ok(changed)
}

pub fn set_metadata(api: &Api, call: Call) -> Result<Response> {
    let request = decode::metadata(&call.body)?;
    // The assignments go once the change is stored.
    let answer = with_shifts(api, &metadata_forecast(api, &request)?, Mover::Metadata);
    let patch = |(key, value)| Patch {
        machine: request.machine.clone(),
        key,
        value,
    };
    let patches: Vec<Patch> = request.metadata.into_iter().map(patch).collect();
    machines::store_patches(api, &call.caller, &patches)?;
    Ok(answer)
}
