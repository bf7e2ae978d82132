//! Drains, rebalances and changes of metadata. The API stores the wish, and the engine makes the
//! moves.

use super::access::Caller;
use super::body::Body;
use super::decode::{self, Patch};
use super::reply::{self, Failure, Response, Result};
use super::view::{ReadView, View, at, keys_under, under};
use super::{Api, follow, machines};
use crate::schema::{self, Key, OVERRIDES};
use crate::store::Txn;
use crate::{batch, engine};
use fleet_model::moves::{Follow, Forecast, Origin, Rebalance, Rebalancing, SetMetadata};
use fleet_model::{MachineId, Overrides, api, limits};
use fleet_planner::place;
use hyper::StatusCode;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    ListDrained,
    Drain,
    Undrain,
    PreviewRebalance,
    Rebalance,
    PreviewMetadata,
    SetMetadata,
    Follow,
}

impl Task {
    pub fn only_reads(self) -> bool {
        matches!(
            self,
            Self::ListDrained | Self::PreviewRebalance | Self::PreviewMetadata | Self::Follow
        )
    }
}

pub async fn answer(
    api: &Arc<Api>,
    caller: Arc<Caller>,
    task: Task,
    body: Body,
) -> Result<Response> {
    let job: fn(&Api, &Caller, &[u8]) -> Result<Response> = match task {
        Task::Follow => return follow::begin(api, body).await,
        Task::ListDrained => |api, _, _| drained(api),
        Task::Drain => |api, caller, body| drain(api, caller, decode::machines(body)?, true),
        Task::Undrain => |api, caller, body| drain(api, caller, decode::machines(body)?, false),
        Task::PreviewRebalance => |api, _, _| Ok(reply::json(&rebalancing(api)?)),
        Task::Rebalance => |api, caller, _| rebalance(api, caller),
        Task::PreviewMetadata => {
            |api, _, body| Ok(reply::json(&forecast(api, &decode::metadata(body)?)?))
        }
        Task::SetMetadata => |api, caller, body| set_metadata(api, caller, decode::metadata(body)?),
    };
    api.work(move |api| job(api, &caller, &body)).await
}

fn drained(api: &Api) -> Result<Response> {
    let view = View::read(&*api.shared.store, [under(OVERRIDES)])?;
    let mut machines = Vec::new();
    for key in view.keys(OVERRIDES) {
        if let (Some(Overrides { drained: true, .. }), Key::Overrides(id)) = (view.get(&key)?, key)
        {
            machines.push(id);
        }
    }
    Ok(reply::json(&api::Machines { machines }))
}

fn drain(api: &Api, caller: &Caller, ids: BTreeSet<MachineId>, drained: bool) -> Result<Response> {
    if ids.is_empty() {
        return Err(Failure::bad("name at least one machine in \"machines\""));
    }
    let key = |id: &MachineId| Key::Overrides(id.clone());
    let ranges = |id| {
        [
            at(key(id)),
            at(Key::Machine(id.clone())),
            keys_under(schema::node_prefix(id)),
        ]
    };
    let units = batch::write(
        &*api.shared.store,
        ids.iter().flat_map(ranges).collect(),
        |listing| {
            let (view, mut txn, mut units) = (View::from(listing), Txn::default(), Vec::new());
            for id in &ids {
                require_known(&view, id)?;
                for key in view.keys(&schema::node_prefix(id)) {
                    if let Key::Assignment(from, name) = key {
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
    let verb = if drained { "drain" } else { "undrain" };
    for id in &ids {
        caller.asked(format!("{verb} machine {id}")).send();
    }
    let machines = ids.into_iter().collect();
    Ok(match drained {
        true => reply::json(&Follow { machines, units }),
        false => reply::empty(StatusCode::NO_CONTENT),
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

/// The rebalance that is under way, or else the one that would begin now.
fn rebalancing(api: &Api) -> Result<Rebalancing> {
    let view = View::read(&*api.shared.store, [at(Key::Rebalance)])?;
    if let Some(running) = running(&view)? {
        return Ok(running);
    }
    let (transfers, partial) = place::rebalance(engine::preview(&api.shared)?, limits::TRANSFERS);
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

fn rebalance(api: &Api, caller: &Caller) -> Result<Response> {
    let wanted = rebalancing(api)?;
    if wanted.running || wanted.transfers.is_empty() {
        return Ok(reply::json(&wanted));
    }
    let stored = batch::write(&*api.shared.store, vec![at(Key::Rebalance)], |listing| {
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
    Ok(reply::json(&stored))
}

fn forecast(api: &Api, SetMetadata { machine, metadata }: &SetMetadata) -> Result<Forecast> {
    let key = Key::Overrides(machine.clone());
    let ranges = [
        at(key.clone()),
        at(Key::Machine(machine.clone())),
        at(Key::Receipt(machine.clone())),
    ];
    let view = View::read(&*api.shared.store, ranges)?;
    require_known(&view, machine)?;
    let mut overrides: Overrides = view.get(&key)?.unwrap_or_default();
    overrides.metadata.extend(metadata.clone());
    let cluster = engine::preview(&api.shared)?;
    let shifts = place::forecast(cluster, |cluster| cluster.set_overrides(machine, overrides));
    Ok(Forecast { shifts })
}

fn set_metadata(api: &Api, caller: &Caller, request: SetMetadata) -> Result<Response> {
    let forecast = forecast(api, &request)?;
    let patch = |(key, value)| Patch {
        machine: request.machine.clone(),
        key,
        value,
    };
    let patches: Vec<Patch> = request.metadata.into_iter().map(patch).collect();
    machines::patch(api, caller, &patches)?;
    Ok(reply::json(&forecast))
}
