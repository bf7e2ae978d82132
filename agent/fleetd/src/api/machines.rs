//! Machines: listing them, overriding their metadata, ending their holds, and forgetting them.

use super::asked;
use super::context::{Api, Call};
use super::decode::{self, Patch};
use super::paging::Page;
use super::set_aside::SetAside;
use super::view::{self, ReadView, View, at, keys_under, under};
use crate::cluster::{self, records};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{self, ENROLMENTS, Key, MACHINES, OVERRIDES, STATUS};
use crate::store::{self, Op, Outcome, Store, Txn};
use fleet_model::api::{self, MachinePage};
use fleet_model::{Hold, HoldStage, MachineId, Overrides};
use fleet_protocol::secrets;
use hyper::StatusCode;
use std::collections::{BTreeMap, BTreeSet};

/// Bytes in one machine's overrides, which the engine keeps in memory.
pub const OVERRIDES_LIMIT: usize = 64 * 1024;

pub fn list(api: &Api, call: Call) -> Result<Response> {
    let page = Page::of(&call.query, api.shared.config().token_limit)?;
    let cut = |all: Vec<api::Machine>| {
        let (machines, next_page_token) = page.cut(all);
        MachinePage {
            machines,
            next_page_token,
        }
    };
    match present(&*api.shared.store) {
        Ok((all, set_aside)) => Ok(set_aside.warn(reply::json(&cut(all)))),
        Err(why) if why.is_store_unreachable() => {
            let local = api.shared.local().machine.clone();
            let this = view::machine(&api.shared.id, &local, &Overrides::default());
            Ok(reply::stale(&cut(vec![this]), &why))
        }
        Err(failure) => Err(failure),
    }
}

fn present(store: &dyn Store) -> Result<(Vec<api::Machine>, SetAside)> {
    let view = View::read(store, [under(MACHINES), under(OVERRIDES)])?;
    let (mut machines, mut set_aside) = (Vec::new(), SetAside::default());
    for key in view.keys(MACHINES) {
        if let Key::Machine(id) = &key {
            // The key alone shows that the machine is present.
            let machine = set_aside.get(&view, &key).unwrap_or_default();
            let overrides = set_aside.get(&view, &Key::Overrides(id.clone()));
            machines.push(view::machine(id, &machine, &overrides.unwrap_or_default()));
        }
    }
    Ok((machines, set_aside))
}

pub fn patch(api: &Api, call: Call) -> Result<Response> {
    store_patches(api, &call.caller, &decode::patch(&call.body)?)?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub fn store_patches(api: &Api, caller: &Caller, patches: &[Patch]) -> Result<()> {
    let mut by_machine: BTreeMap<&MachineId, Vec<&Patch>> = BTreeMap::new();
    for patch in patches {
        by_machine.entry(&patch.machine).or_default().push(patch);
    }
    let key = |id: &MachineId| Key::Overrides(id.clone());
    let ranges = || by_machine.keys().map(|id| at(key(id))).collect();
    let machines = asked::list(by_machine.keys().map(|id| id.short()));
    let what = format!("change the metadata of machine {machines}");
    let note = |(): &()| asked::note(&caller.name(), &what, []);
    asked::write(&*api.shared.store, &ranges, &note, |listing| {
        let (view, mut txn) = (View::from(listing), Txn::default());
        for (id, patches) in &by_machine {
            let before: Overrides = view.get(&key(id))?.unwrap_or_default();
            let mut after = before.clone();
            let pairs = patches.iter().map(|p| (p.key.clone(), p.value.clone()));
            after.metadata.extend(pairs);
            if schema::encode(&after).len() > OVERRIDES_LIMIT {
                return Err(Failure::bad(format!(
                    "the metadata of machine {id} would exceed the limit of {} KiB",
                    OVERRIDES_LIMIT >> 10
                )));
            }
            if after != before {
                txn.guards.push(view.unchanged(&key(id)));
                txn.ops.push(key(id).put(&after));
            }
        }
        Ok((txn, ()))
    })?;
    for (id, patches) in by_machine {
        let keys: Vec<&str> = patches.iter().map(|patch| &*patch.key).collect();
        let what = format!("change metadata {} of machine {id}", keys.join(", "));
        caller.asked(what).send();
    }
    Ok(())
}

pub fn accept(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let (store, ids) = (&*api.shared.store, &decode::machines(&body)?);
    let key = |id: &MachineId| Key::Hold(id.clone());
    let mut view = View::read(store, ids.iter().map(|id| at(key(id))))?;
    if let Some(id) = ids.iter().find(|id| !view.has(&key(id))) {
        return Err(Failure::conflict(format!(
            "machine {id} is not on hold, so there is nothing to accept"
        )));
    }
    for id in ids {
        while let Some(mut hold) = view.get::<Hold>(&key(id))?
            && hold.stage == HoldStage::Held
        {
            hold.stage = HoldStage::Accepted;
            let txn = Txn {
                guards: vec![view.unchanged(&key(id))],
                ops: vec![key(id).put(&hold)],
            };
            if store.commit(&txn)? != Outcome::Conflict {
                asked::tell(store, &caller, &format!("accept the store on {id}"));
                break;
            }
            view = View::read(store, ids.iter().map(|id| at(key(id))))?;
        }
    }
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub fn forget(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let (store, ids) = (&*api.shared.store, &decode::machines(&body)?);
    let view = traces(store, ids)?;
    let is_enrolled = |id| view.raw(&records::enrolment_key(id)).is_some();
    for id in ids {
        if view.is_present(id) {
            return Err(is_present(id, is_enrolled(id)));
        }
        let holds_a_key = view.raw(&secrets::holder_key(id)).is_some();
        if keys_of(&view, id).is_empty() && !is_enrolled(id) && !holds_a_key {
            return Err(Failure::not_found(format!(
                "the store keeps nothing for a machine {id}; give its whole id"
            )));
        }
    }
    for id in ids {
        // First, so that it cannot come back midway.
        if is_enrolled(id) {
            cluster::remove::machine(store, id).map_err(|error| match error.downcast() {
                Ok(error) => <Failure as From<store::Error>>::from(error),
                Err(error) => Failure::conflict(format!("machine {id} is kept: {error:#}")),
            })?;
        }
        if !erase_seen(store, &view, id)? {
            return Err(is_present(id, false));
        }
        asked::tell(store, &caller, &format!("forget machine {id}"));
    }
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn is_present(id: &MachineId, is_enrolled: bool) -> Failure {
    let leave = if is_enrolled {
        "run `fleetd leave` there, or "
    } else {
        ""
    };
    Failure::conflict(format!(
        "machine {id} is present; {leave}stop its agent, and forget it once it has left \
         `fleetctl list-machines`"
    ))
}

fn traces(store: &dyn Store, ids: &BTreeSet<MachineId>) -> store::Result<View> {
    let own = ids.iter().map(|id| keys_under(schema::node_prefix(id)));
    let lists = [MACHINES, OVERRIDES, STATUS, ENROLMENTS, secrets::HOLDERS].map(keys_under);
    View::read(store, own.chain(lists))
}

/// Deletes what the store keeps for an absent machine. `false` if it has become present meanwhile.
pub fn erase(store: &dyn Store, id: &MachineId) -> store::Result<bool> {
    erase_seen(store, &traces(store, &[id.clone()].into())?, id)
}

fn erase_seen(store: &dyn Store, view: &View, id: &MachineId) -> store::Result<bool> {
    // First, since a machine that has left no trace cannot be forgotten again.
    crate::secrets::keys::retire(store, id)?;
    for some in keys_of(view, id).chunks(store.limits().ops.max(1)) {
        let txn = Txn {
            guards: vec![view.unchanged(&Key::Machine(id.clone()))],
            ops: some.iter().cloned().map(Op::Delete).collect(),
        };
        if store.commit(&txn)? == Outcome::Conflict {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The receipt comes first: a machine that returns midway then sees that the store has lost
/// something, and goes on hold.
fn keys_of(view: &View, id: &MachineId) -> Vec<String> {
    let (own, suffix) = (schema::node_prefix(id), format!("/{id}"));
    let elsewhere = view.raw_keys(STATUS).chain(view.raw_keys(OVERRIDES));
    let elsewhere = elsewhere.filter(|key| key.ends_with(&suffix));
    let mut keys: Vec<String> = view
        .raw_keys(&own)
        .chain(elsewhere)
        .map(Into::into)
        .collect();
    let receipt = Key::Receipt(id.clone()).to_string();
    keys.sort_by_key(|key| *key != receipt);
    keys
}
