//! The machines of an import. A hold keeps each one's units from starting anywhere else: it is
//! `Held` before they are stored, and `Accepted` after. An interrupted import leaves it `Held`,
//! for the next one to finish.

use super::context::Api;
use super::machines::OVERRIDES_LIMIT;
use super::reasons;
use super::view::{ReadView, View, at, keys_under};
use crate::batch;
use crate::http::access::Caller;
use crate::http::reply::{Failure, Result};
use crate::schema::{self, Key, UNITS};
use crate::store::{Outcome, Store, Txn};
use fleet_model::backup::{Drain, Machine, Placement, Reserved};
use fleet_model::{Hold, HoldCause, HoldStage, MachineId, Overrides, UnitName, run};
use std::collections::{BTreeMap, BTreeSet};

/// What the store shows of a machine.
struct Standing {
    present: bool,
    /// It has followed this store before.
    known: bool,
    hold: Option<Hold>,
}

/// What becomes of the machine's `new` units, and the hold that this takes.
fn decide(lost: bool, new: &BTreeSet<UnitName>, now: Standing) -> (Placement, Option<Hold>) {
    let mut units = new.clone();
    match now.hold.filter(|hold| hold.stage != HoldStage::Released) {
        Some(hold) if hold.cause != HoldCause::Imported => return (Placement::Reported, None),
        Some(hold) => units.extend(hold.units),
        // A hold on a member that is away would also keep its other units from failing over.
        None if !now.present && (lost || now.known) => return (Placement::Dropped, None),
        None => {}
    }
    let hold = Hold {
        cause: HoldCause::Imported,
        stage: HoldStage::Held,
        units,
        receipt: 0,
        unknown: Default::default(),
    };
    let placement = match now.present {
        true => Placement::Kept,
        false => Placement::Awaited,
    };
    (placement, (!new.is_empty()).then_some(hold))
}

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
             never join; set etcd_servers in fleet.conf, or give --no-placement to run them here",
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

fn reserve(
    store: &dyn Store,
    machine: &Machine,
    new: &BTreeSet<UnitName>,
    dry_run: bool,
) -> Result<Placement> {
    let [key, presence, receipt] =
        [Key::Hold, Key::Machine, Key::Receipt].map(|key| key(machine.id.clone()));
    loop {
        let view = View::read(store, [&key, &presence, &receipt].map(|k| at(k.clone())))?;
        let standing = Standing {
            present: view.has(&presence),
            known: view.has(&receipt),
            hold: view.get(&key)?,
        };
        match decide(machine.lost, new, standing) {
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
        let harmless = match hold.cause {
            HoldCause::Imported => true,
            // No export has a one-off command, so one must not keep an import from ending the hold.
            HoldCause::OtherCluster => reasons::unwanted(store, &view, id, &hold)?
                .iter()
                .all(run::is_run),
            // Its units are in the store already, in versions that an import does not vouch for.
            HoldCause::OlderStore | HoldCause::Other(_) => false,
        };
        if !harmless {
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
    let [key, hold, receipt] =
        [Key::Overrides, Key::Hold, Key::Receipt].map(|key| key(machine.id.clone()));
    let ranges = [&key, &hold, &receipt].map(|key| at(key.clone()));
    batch::write(store, ranges.into(), |listing| {
        let (view, mut txn) = (View::from(listing), Txn::default());
        let before: Overrides = view.get(&key)?.unwrap_or_default();
        let mut metadata = machine.metadata.clone();
        metadata.extend(before.metadata.clone());
        let differs = |(name, value)| (metadata.get(name) != Some(value)).then_some(name);
        let kept = machine.metadata.iter().filter_map(differs).cloned();
        let kept: Vec<String> = kept.collect();
        let distrusts = |it: Hold| it.stage == HoldStage::Held && it.cause != HoldCause::Imported;
        let follows = view.has(&receipt) && !view.get(&hold)?.is_some_and(distrusts);
        let drain = (machine.drained && !before.drained).then_some(match follows {
            true => Drain::Skipped,
            false => Drain::Applied,
        });
        let drained = before.drained || drain == Some(Drain::Applied);
        let after = Overrides {
            metadata,
            drained,
            ..before.clone()
        };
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
