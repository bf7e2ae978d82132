//! Which units run, by each machine's last report. One that is absent may only be cut off.

use super::view::{ReadView, View, under};
use crate::schema::{self, Key, STATUS};
use crate::store::{self, Store};
use fleet_model::api::Verb;
use fleet_model::{MachineId, Progress, Reason, Status, UnitName, Warning};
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
    let running = by_machine(store, asked_to(edits, &[Verb::Stop]))?;
    Ok(running.into_values().flatten().collect())
}

/// A warning for each copy that the edits will take away without a stop.
pub fn hidden(store: &dyn Store, edits: &[Edit]) -> store::Result<Vec<Warning>> {
    let warning = |(name, id, status): (UnitName, MachineId, Status)| {
        let Progress::Blocked(Reason::Shadowed { by }) = status.progress else {
            return None;
        };
        let message = format!(
            "{by} on machine {id} hides it, so fleet does not stop it; if it still runs there, use \
             `systemctl stop`"
        );
        Some(Warning::new(name, "hidden", &message))
    };
    let leaving = statuses(store, asked_to(edits, &[Verb::Unload, Verb::Destroy]))?;
    Ok(leaving.into_iter().filter_map(warning).collect())
}

fn asked_to<'a>(edits: &'a [Edit], verbs: &[Verb]) -> BTreeSet<&'a UnitName> {
    let asked = |edit: &&Edit| verbs.iter().any(|verb| edit.ask == Ask::Verb(*verb));
    edits.iter().filter(asked).map(|it| &it.name).collect()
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
