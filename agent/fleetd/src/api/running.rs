//! Which units run, by each machine's last report. One that is absent may only be cut off.

use super::view::{ReadView, View, under};
use crate::schema::{self, Key, STATUS};
use crate::store::{self, Store};
use fleet_model::api::Verb;
use fleet_model::{MachineId, Progress, Reason, State, Status, UnitName, Warning};
use fleet_planner::change::{Ask, Edit};
use std::collections::{BTreeMap, BTreeSet};

pub fn by_machine(
    store: &dyn Store,
    names: BTreeSet<&UnitName>,
) -> store::Result<BTreeMap<MachineId, BTreeSet<UnitName>>> {
    let mut running: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (name, id, status) in statuses(store, names)? {
        if status.is_running() {
            running.entry(id).or_default().insert(name);
        }
    }
    Ok(running)
}

/// Those of the units that the edits are about to `stop`.
pub fn before_stop(store: &dyn Store, edits: &[Edit]) -> store::Result<BTreeSet<UnitName>> {
    let stops = edits.iter().filter(|it| it.ask == Ask::Verb(Verb::Stop));
    let running = by_machine(store, stops.map(|it| &it.name).collect())?;
    Ok(running.into_values().flatten().collect())
}

/// The units that the edits take off their machines.
pub fn leaving(edits: &[Edit]) -> BTreeSet<&UnitName> {
    let leaves = |edit: &&Edit| {
        use {State::Inactive, Verb::Destroy, Verb::Unload};
        matches!(
            edit.ask,
            Ask::Verb(Unload | Destroy) | Ask::Put(Some(Inactive))
        )
    };
    edits.iter().filter(leaves).map(|it| &it.name).collect()
}

/// A warning for each copy of these units that would be taken away without a stop.
pub fn hidden(store: &dyn Store, leaving: BTreeSet<&UnitName>) -> store::Result<Vec<Warning>> {
    let warning = |(name, id, status): (UnitName, MachineId, Status)| {
        let Progress::Blocked(Reason::Shadowed { by }) = status.progress else {
            return None;
        };
        let id = id.short();
        let message = format!(
            "{by} on machine {id} hides it, so fleet does not stop it; if it still runs there, use \
             `systemctl stop`"
        );
        Some(Warning::new(name, "hidden", &message))
    };
    let leaving = statuses(store, leaving)?;
    Ok(leaving.into_iter().filter_map(warning).collect())
}

fn statuses(
    store: &dyn Store,
    names: BTreeSet<&UnitName>,
) -> store::Result<Vec<(UnitName, MachineId, Status)>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let ranges = names.into_iter().map(schema::status_prefix).map(under);
    let view = View::read(store, ranges)?;
    let status = |key| match (view.get::<Status>(&key), key) {
        (Ok(Some(status)), Key::Status(name, id)) => Some((name, id, status)),
        _ => None,
    };
    Ok(view.keys(STATUS).filter_map(status).collect())
}
