//! Which units run, by each machine's last report. One that is absent may only be cut off.

use super::view::{ReadView, View, under};
use crate::schema::{self, Key, STATUS};
use crate::store::{self, Store};
use fleet_model::api::Verb;
use fleet_model::{MachineId, Status, UnitName};
use fleet_planner::change::{Ask, Edit};
use std::collections::{BTreeMap, BTreeSet};

pub fn by_machine(
    store: &dyn Store,
    names: BTreeSet<&UnitName>,
) -> store::Result<BTreeMap<MachineId, BTreeSet<UnitName>>> {
    let view = View::read(
        store,
        names.into_iter().map(schema::status_prefix).map(under),
    )?;
    let mut running: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for key in view.keys(STATUS) {
        if let (Ok(Some(status)), Key::Status(name, id)) = (view.get::<Status>(&key), key)
            && status.is_running()
        {
            running.entry(id).or_default().insert(name);
        }
    }
    Ok(running)
}

/// Those of the units that the edits are about to `stop`.
pub fn before_stop(store: &dyn Store, edits: &[Edit]) -> store::Result<BTreeSet<UnitName>> {
    let stops = edits.iter().filter(|it| it.ask == Ask::Verb(Verb::Stop));
    let names = BTreeSet::from_iter(stops.map(|it| &it.name));
    if names.is_empty() {
        return Ok(BTreeSet::new());
    }
    Ok(by_machine(store, names)?.into_values().flatten().collect())
}
