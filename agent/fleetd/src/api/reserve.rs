//! Stores the holds and overrides of an import's machines, as [`import`] decides them.

use super::context::Api;
use super::machines::OVERRIDES_LIMIT;
use super::reasons;
use super::view::{ReadView, View, at, keys_under};
use crate::batch;
use crate::http::access::Caller;
use crate::http::reply::{Failure, Result};
use crate::schema::{self, Key, UNITS};
use crate::store::{Outcome, Range, Store, Txn};
use fleet_model::backup::{Drain, Machine, Placement, Reserved};
use fleet_model::{Hold, HoldStage, MachineId, Overrides, UnitName};
use fleet_planner::change::import::{self, MachineState, Merged};
use std::collections::{BTreeMap, BTreeSet};

pub fn machines(
    api: &Api,
    caller: &Caller,
    machines: &[Machine],
    dry_run: bool,
) -> Result<BTreeMap<MachineId, Reserved>> {
    let store = &*api.shared.store;
    let stored = View::read(store, machines.first().map(|_| keys_under(UNITS)))?;
    let new = |machine: &Machine| -> BTreeSet<UnitName> {
        let lacks = |name: &&UnitName| !stored.has(&Key::Unit((*name).clone()));
        machine.units.iter().filter(lacks).cloned().collect()
    };
    let elsewhere = |it: &&Machine| it.id != api.shared.id && !it.lost && !new(it).is_empty();
    if let (None, Some(other)) = (&api.shared.config().etcd, machines.iter().find(elsewhere)) {
        return Err(Failure::conflict(format!(
            "the source has units on machine {}, and this agent has no etcd, so that machine can \
             never join; set etcd_servers in fleet.conf, or give --no-placement to run them here, \
             without their data",
            other.id
        )));
    }
    let mut answers = BTreeMap::new();
    for machine in machines {
        let new = new(machine);
        // Before any unit, which the engine would take off a machine that lacks its metadata.
        let (kept_metadata, drain) = add_overrides(store, machine, dry_run)?;
        let placement = reserve(store, machine, &new, dry_run)?;
        let (id, units) = (machine.id.clone(), new.len());
        let reserved = Reserved {
            placement,
            units,
            kept_metadata,
            drain,
        };
        answers.insert(id, reserved);
    }
    if !dry_run && !machines.is_empty() {
        let what = format!(
            "import metadata and placement of {} machines",
            answers.len()
        );
        caller.asked(what).send();
    }
    Ok(answers)
}

fn state_ranges(id: &MachineId) -> [Range; 3] {
    [Key::Hold, Key::Machine, Key::Receipt].map(|key| at(key(id.clone())))
}

fn state(view: &View, id: &MachineId) -> Result<MachineState> {
    Ok(MachineState {
        present: view.is_present(id),
        known: view.has(&Key::Receipt(id.clone())),
        hold: view.get(&Key::Hold(id.clone()))?,
    })
}

fn reserve(
    store: &dyn Store,
    machine: &Machine,
    new: &BTreeSet<UnitName>,
    dry_run: bool,
) -> Result<Placement> {
    let (id, key) = (&machine.id, Key::Hold(machine.id.clone()));
    loop {
        let view = View::read(store, state_ranges(id))?;
        match import::reserve(machine, new, state(&view, id)?) {
            (_, Some(hold)) if !dry_run && !replace(store, &view, &key, &hold)? => {}
            (placement, _) => return Ok(placement),
        }
    }
}

/// Accepts the machine's hold, unless that takes an operator's judgement. Says whether it is free.
pub fn release(api: &Api, caller: &Caller, id: &MachineId) -> Result<bool> {
    let (store, key) = (&*api.shared.store, Key::Hold(id.clone()));
    loop {
        let mut view = View::read(store, [at(key.clone())])?;
        let Some(mut hold) = view.get::<Hold>(&key)? else {
            return Ok(true);
        };
        if hold.stage != HoldStage::Held {
            return Ok(true);
        }
        let plans = hold.units.iter().map(|name| at(Key::Plan(name.clone())));
        view.add(store, plans)?;
        if !import::may_accept(&hold, &reasons::unwanted(store, &view, id, &hold)?) {
            return Ok(false);
        }
        hold.stage = HoldStage::Accepted;
        if replace(store, &view, &key, &hold)? {
            let what = format!("accept the store on {id} (import)");
            caller.asked(what).send();
            return Ok(true);
        }
    }
}

/// Says whether the hold was still as `view` has it.
fn replace(store: &dyn Store, view: &View, key: &Key, hold: &Hold) -> Result<bool> {
    let txn = Txn {
        guards: vec![view.unchanged(key)],
        ops: vec![key.put(hold)],
    };
    Ok(store.commit(&txn)? != Outcome::Conflict)
}

/// Returns the keys that already have another value, and what became of a drain.
fn add_overrides(
    store: &dyn Store,
    machine: &Machine,
    dry_run: bool,
) -> Result<(Vec<String>, Option<Drain>)> {
    if machine.metadata.is_empty() && !machine.drained {
        return Ok((Vec::new(), None));
    }
    let key = Key::Overrides(machine.id.clone());
    let ranges = state_ranges(&machine.id)
        .into_iter()
        .chain([at(key.clone())]);
    batch::write(store, ranges.collect(), |listing| {
        let (view, mut txn) = (View::from(listing), Txn::default());
        let before: Overrides = view.get(&key)?.unwrap_or_default();
        let Merged {
            overrides: after,
            kept,
            drain,
        } = import::overrides(machine, &before, &state(&view, &machine.id)?);
        if schema::encode(&after).len() > OVERRIDES_LIMIT {
            return Err(Failure::bad(format!(
                "the metadata of machine {} would exceed the limit of {} KiB",
                machine.id,
                OVERRIDES_LIMIT >> 10
            )));
        }
        if after != before && !dry_run {
            txn.guards.push(view.unchanged(&key));
            txn.ops.push(key.put(&after));
        }
        Ok((txn, (kept, drain)))
    })
}
