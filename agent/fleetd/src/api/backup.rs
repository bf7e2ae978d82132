//! `GET /export` and `POST /import`. An import only adds: what the store has is never changed.

use super::artifacts::Claims;
use super::context::Api;
use super::set_aside::SetAside;
use super::view::{ReadView, View, at, keys_under, under};
use super::{asked, change, reserve};
use crate::batch;
use crate::http::access::Caller;
use crate::http::json;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{Key, MACHINES, NODES, OVERRIDES, PLANS, RUNS, UNITS};
use crate::secrets::transfer;
use crate::store::{Store, Txn};
use fleet_model::backup::{self, Backup, Import, Imported, Outcome};
use fleet_model::once::Runs;
use fleet_model::secret::SecretName;
use fleet_model::{Hold, MachineId, Overrides, Plan, UnitName, run};
use fleet_planner::change::import;
use fleet_protocol::{command, secrets};
use hyper::StatusCode;
use std::collections::BTreeMap;

/// In the journal, whose rate limit would drop some if each had an entry.
const UNITS_PER_ENTRY: usize = 100;

/// An export, and what it lacks.
struct Export {
    backup: Backup,
    set_aside: SetAside,
    /// Says which record has more than the export does.
    newer: Option<String>,
}

pub fn export(api: &Api, caller: &Caller, partial: bool) -> Result<Response> {
    let Export {
        backup,
        set_aside,
        newer,
    } = read(&*api.shared.store, partial)?;
    let count = backup.units.len();
    caller.asked(format!("export {count} units")).send();
    let mut body = serde_json::to_vec_pretty(&backup)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    body.push(b'\n');
    let mut response = set_aside.warn(reply::bytes(StatusCode::OK, reply::JSON, body.into()));
    newer.inspect(|why| reply::warn(&mut response, why));
    Ok(response)
}

/// The export of a store that no agent serves.
pub fn whole(store: &dyn Store) -> Result<Backup, String> {
    let export = read(store, false).map_err(|failure| failure.message)?;
    Ok(export.backup)
}

/// An export that lacks a record must not pass for a backup, so it takes `partial` to get one.
fn read(store: &dyn Store, partial: bool) -> Result<Export> {
    let mut ranges = Vec::from([UNITS, PLANS, RUNS, OVERRIDES, secrets::ALL].map(under));
    ranges.extend([MACHINES, NODES].map(keys_under));
    // A write of nothing, because it waits out a large batch that a plain read would see half of.
    let view = batch::write(store, ranges, |listing| {
        Ok::<_, Failure>((Txn::default(), View::from(listing)))
    })?;
    let holds = view.keys(NODES).filter(|key| matches!(key, Key::Hold(_)));
    let (holds, mut unreadable) = (View::read(store, holds.map(at))?, Vec::new());
    let secrets = transfer::export(&view, &mut unreadable);
    let mut set_aside = SetAside::from_iter(unreadable);
    let mut newer = None;
    let backup = backup_of(&view, &holds, &mut set_aside, &mut newer).with_secrets(secrets);
    drop(view);
    let newer = newer.map(|key| {
        format!(
            "a newer release has added to the record {key}, and this one cannot export that; \
             export on a machine that is upgraded"
        )
    });
    if let Some(why) = newer.clone().filter(|_| !partial) {
        return Err(Failure::conflict(why));
    }
    if let Some(failure) = set_aside.failure().filter(|_| !partial) {
        return Err(failure);
    }
    Ok(Export {
        backup,
        set_aside,
        newer,
    })
}

/// Leaves in `newer` a record that has more than the export does.
fn backup_of(
    view: &View,
    holds: &View,
    set_aside: &mut SetAside,
    newer: &mut Option<Key>,
) -> Backup {
    let mut units = Vec::new();
    let mut homes: BTreeMap<UnitName, Vec<MachineId>> = BTreeMap::new();
    for key in view.keys(UNITS) {
        // An import would run a one-off command again.
        if let (Key::Unit(name), Some(unit)) = (&key, set_aside.get(view, &key))
            && !run::is_run(name)
        {
            let plan: Plan = set_aside
                .get(view, &Key::Plan(name.clone()))
                .unwrap_or_default();
            homes.insert(name.clone(), plan.machines);
            let runs: Runs = set_aside
                .get(view, &Key::Runs(name.clone()))
                .unwrap_or_default();
            if !runs.unknown.is_empty() {
                *newer = Some(Key::Runs(name.clone()));
            }
            units.push(backup::Unit {
                runs: import::exported_runs(runs),
                ..import::exported(name.clone(), &unit)
            });
            if !(unit.unknown.is_empty() && unit.book.unknown.is_empty()) {
                *newer = Some(key);
            }
        }
    }
    let mut machines = BTreeMap::new();
    let mut describe = |id: &MachineId, add: &mut dyn FnMut(&mut backup::Machine)| {
        let new = || backup::Machine::new(id.clone());
        add(machines.entry(id.clone()).or_insert_with(new));
    };
    for key in view.keys(MACHINES).chain(view.keys(OVERRIDES)) {
        if let Key::Machine(id) | Key::Overrides(id) = &key {
            let overrides: Overrides = set_aside
                .get(view, &Key::Overrides(id.clone()))
                .unwrap_or_default();
            describe(id, &mut |it| {
                (it.metadata, it.drained) = (overrides.metadata.clone(), overrides.drained);
            });
            if !overrides.unknown.is_empty() {
                *newer = Some(Key::Overrides(id.clone()));
            }
        }
    }
    // A unit that waits for a machine on hold has no plan that says so.
    for key in holds.keys(NODES) {
        if let (Key::Hold(id), Some(hold)) = (&key, set_aside.get::<Hold>(holds, &key)) {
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
    Backup::new(units, machines.into_values().collect())
}

pub fn import(api: &Api, caller: &Caller, body: &[u8]) -> Result<Response> {
    let import: Import = json::decode(body, usize::MAX)?;
    if import.units.len().max(import.machines.len()) > json::ITEMS {
        return Err(Failure::bad(format!(
            "the import exceeds the limit of {} units or machines; send it in parts",
            json::ITEMS
        )));
    }
    let warnings = import::check(&import.units)?;
    let mut answer = Imported {
        secrets: import_secrets(api, caller, &import)?,
        machines: reserve::machines(api, caller, &import.machines, import.dry_run)?,
        units: units(api, caller, &import.units, import.dry_run)?,
        held: Vec::new(),
        warnings,
    };
    for id in import.release.into_iter().filter(|_| !import.dry_run) {
        if !reserve::release(api, caller, &id)? {
            answer.held.push(id);
        }
    }
    Ok(reply::json(&answer))
}

fn import_secrets(
    api: &Api,
    caller: &Caller,
    import: &Import,
) -> Result<BTreeMap<SecretName, Outcome>> {
    let Some(secrets) = &import.secrets else {
        return Ok(BTreeMap::new());
    };
    let outcomes = transfer::import(&*api.shared.store, secrets, import.dry_run)?;
    let created = outcomes.iter().filter(|(_, it)| **it == Outcome::Created);
    let created = Vec::from_iter(created.map(|(name, _)| name));
    if !import.dry_run && !created.is_empty() {
        let what = format!("import the secrets {}", asked::list(created.iter()));
        asked::tell(&*api.shared.store, caller, &what);
        // Units that the store had already may be waiting for them.
        for name in created {
            super::secrets::roll_out_all(&*api.shared.store, caller, name, false)?;
        }
    }
    Ok(outcomes)
}

fn units(
    api: &Api,
    caller: &Caller,
    units: &[backup::Unit],
    dry_run: bool,
) -> Result<BTreeMap<UnitName, Outcome>> {
    let claims = Claims::of_import(&api.shared, if dry_run { &[] } else { units })?;
    let ranges = command::import_ranges(units);
    let outcomes = change::commit(&*api.shared.store, ranges, |context, view| {
        let (txn, outcomes) = command::import(context, view, units)?;
        Ok((if dry_run { Txn::default() } else { txn }, outcomes))
    })?;
    claims.end(&api.shared);
    let created = |unit: &&backup::Unit| outcomes.get(&unit.name) == Some(&Outcome::Created);
    let describe = |unit: &backup::Unit| format!("{} {}", unit.name, unit.text.hash().short());
    let created: Vec<String> = units.iter().filter(created).map(describe).collect();
    for some in created.chunks(UNITS_PER_ENTRY).filter(|_| !dry_run) {
        caller.asked(format!("import {}", some.join(", "))).send();
    }
    if !dry_run && !created.is_empty() {
        let what = format!("import {}", asked::list(created.iter()));
        asked::store_note(&*api.shared.store, caller, &what);
    }
    Ok(outcomes)
}
