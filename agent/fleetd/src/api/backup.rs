//! `GET /export` and `POST /import`. An import only adds: what the store has is never changed.

use super::change::{self, Changed};
use super::context::Api;
use super::reserve;
use super::view::{ReadView, View, at, keys_under, under};
use crate::batch;
use crate::http::access::Caller;
use crate::http::json;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{Key, MACHINES, NODES, OVERRIDES, PLANS, UNITS};
use crate::store::Txn;
use fleet_model::backup::{self, Backup, Import, Imported, Outcome};
use fleet_model::deploy::DeployMetadata;
use fleet_model::{Extras, Hold, MachineId, Overrides, Plan, Serial, Unit, UnitName, run};
use hyper::StatusCode;
use std::collections::{BTreeMap, BTreeSet};

/// In the journal, whose rate limit would drop some if each had an entry.
const UNITS_PER_ENTRY: usize = 100;

// These three are all that an export and an import know of a unit's record. Its history and its
// part in a rollout are left out.

fn exported(name: UnitName, unit: Unit) -> backup::Unit {
    backup::Unit {
        name,
        desired_state: unit.desired,
        text: unit.text,
        extras: Extras::clone(&unit.extras),
        owner: unit.book.owner.clone(),
        count: unit.book.count,
        derived: unit.book.derived,
        triggered: unit.book.triggered,
    }
}

fn imported(unit: backup::Unit, serial: Serial) -> Unit {
    Unit {
        extras: unit.extras.into(),
        book: DeployMetadata {
            owner: unit.owner,
            count: unit.count,
            derived: unit.derived,
            triggered: unit.triggered,
            ..DeployMetadata::default()
        }
        .into(),
        ..Unit::new(unit.text, unit.desired_state, serial)
    }
}

fn outcome(unit: &backup::Unit, stored: Option<Unit>) -> Outcome {
    match stored.map(|stored| exported(unit.name.clone(), stored)) {
        None => Outcome::Created,
        Some(stored) if stored == *unit => Outcome::Same,
        Some(stored) if stored.text != unit.text || stored.extras != unit.extras => {
            Outcome::OtherText
        }
        Some(_) => Outcome::OtherState,
    }
}

pub fn export(api: &Api, caller: &Caller) -> Result<Response> {
    let store = &*api.shared.store;
    let mut ranges = Vec::from([UNITS, PLANS, OVERRIDES].map(under));
    ranges.extend([MACHINES, NODES].map(keys_under));
    // A write of nothing, because it waits out a large batch that a plain read would see half of.
    let view = batch::write(store, ranges, |listing| {
        Ok::<_, Failure>((Txn::default(), View::from(listing)))
    })?;
    let holds = view.keys(NODES).filter(|key| matches!(key, Key::Hold(_)));
    let backup = backup_of(&view, &View::read(store, holds.map(at))?)?;
    drop(view);
    let count = backup.units.len();
    caller.asked(format!("export {count} units")).send();
    let mut body = serde_json::to_vec_pretty(&backup)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    body.push(b'\n');
    Ok(reply::bytes(StatusCode::OK, reply::JSON, body.into()))
}

fn backup_of(view: &View, holds: &View) -> Result<Backup> {
    let mut units = Vec::new();
    let mut homes: BTreeMap<UnitName, Vec<MachineId>> = BTreeMap::new();
    for key in view.keys(UNITS) {
        // An import would run a one-off command again.
        if let (Key::Unit(name), Some(unit)) = (&key, view.get(&key)?)
            && !run::is_run(name)
        {
            let plan: Plan = view.get(&Key::Plan(name.clone()))?.unwrap_or_default();
            homes.insert(name.clone(), plan.machines);
            units.push(exported(name.clone(), unit));
        }
    }
    let mut machines = BTreeMap::new();
    let mut describe = |id: &MachineId, add: &mut dyn FnMut(&mut backup::Machine)| {
        let new = || backup::Machine::new(id.clone());
        add(machines.entry(id.clone()).or_insert_with(new));
    };
    for key in view.keys(MACHINES).chain(view.keys(OVERRIDES)) {
        if let Key::Machine(id) | Key::Overrides(id) = &key {
            let overrides: Overrides = view.get(&Key::Overrides(id.clone()))?.unwrap_or_default();
            describe(id, &mut |it| {
                (it.metadata, it.drained) = (overrides.metadata.clone(), overrides.drained);
            });
        }
    }
    // A unit that waits for a machine on hold has no plan that says so.
    for key in holds.keys(NODES) {
        if let (Key::Hold(id), Some(hold)) = (&key, holds.get::<Hold>(&key)?) {
            let waits = |name: &&UnitName| homes.get(*name).is_some_and(Vec::is_empty);
            let waiting = hold.units.iter().filter(waits);
            describe(id, &mut |it| it.units.extend(waiting.clone().cloned()));
        }
    }
    for (name, ids) in &homes {
        for id in ids {
            describe(id, &mut |it| it.units.extend([name.clone()]));
        }
    }
    Ok(Backup {
        kind: backup::KIND.into(),
        format: backup::FORMAT,
        units,
        machines: machines.into_values().collect(),
    })
}

pub fn import(api: &Api, caller: &Caller, body: &[u8]) -> Result<Response> {
    let import: Import = json::decode(body, usize::MAX)?;
    if import.units.len().max(import.machines.len()) > json::ITEMS {
        return Err(Failure::bad(format!(
            "the import exceeds the limit of {} units or machines; send it in parts",
            json::ITEMS
        )));
    }
    let mut names = BTreeSet::new();
    for unit in &import.units {
        let refusal = |why| Failure::bad(format!("{}: {why}", unit.name));
        unit.check().map_err(refusal)?;
        if !names.insert(&unit.name) {
            return Err(refusal("it is in the import twice".into()));
        }
    }
    let mut answer = Imported {
        machines: reserve::machines(api, caller, &import.machines, import.dry_run)?,
        units: units(api, caller, &import.units, import.dry_run)?,
        held: Vec::new(),
    };
    for id in import.release.into_iter().filter(|_| !import.dry_run) {
        if !reserve::release(api, caller, &id)? {
            answer.held.push(id);
        }
    }
    Ok(reply::json(&answer))
}

/// The size of a group is not checked: fleet 1.0 had no limit, and the engine leaves a group that
/// is too large where it runs.
fn units(
    api: &Api,
    caller: &Caller,
    units: &[backup::Unit],
    dry_run: bool,
) -> Result<BTreeMap<UnitName, Outcome>> {
    let keys = |unit: &backup::Unit| [Key::Unit, Key::Plan].map(|key| key(unit.name.clone()));
    let ranges = units.iter().flat_map(keys).map(at).collect();
    let outcomes = batch::write(&*api.shared.store, ranges, |listing| {
        let view = View::from(listing);
        let (mut outcomes, mut new) = (BTreeMap::new(), BTreeMap::new());
        for unit in units {
            let name = &unit.name;
            let outcome = outcome(unit, view.get(&Key::Unit(name.clone()))?);
            if outcome == Outcome::Created && !dry_run {
                let plan: Plan = view.get(&Key::Plan(name.clone()))?.unwrap_or_default();
                let record = imported(unit.clone(), view.revision.max(plan.serial) + 1);
                new.insert(name.clone(), Changed::to(&view, name, Some(record), false)?);
            }
            outcomes.insert(name.clone(), outcome);
        }
        Ok::<_, Failure>((change::transaction(&view, new), outcomes))
    })?;
    let created = |unit: &&backup::Unit| outcomes.get(&unit.name) == Some(&Outcome::Created);
    let describe = |unit: &backup::Unit| format!("{} {}", unit.name, unit.text.hash().short());
    let created: Vec<String> = units.iter().filter(created).map(describe).collect();
    for some in created.chunks(UNITS_PER_ENTRY).filter(|_| !dry_run) {
        caller.asked(format!("import {}", some.join(", "))).send();
    }
    Ok(outcomes)
}
