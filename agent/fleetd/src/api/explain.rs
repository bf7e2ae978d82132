//! `GET /explain/NAME`: where a unit is, what each machine makes of it, and how it fares.

use super::context::{Api, Call};
use super::read::{no_such_unit, warn_if_full};
use super::set_aside::{SetAside, unreadable};
use super::watched::Snapshot;
use crate::http::reply::{self, Response, Result};
use crate::schema::Key;
use fleet_model::UnitName;
use fleet_planner::health;
use std::sync::Arc;
use std::time::Instant;

pub async fn unit(api: Arc<Api>, call: Call) -> Result<Response> {
    let name: UnitName = call.name.parse().map_err(|_| no_such_unit())?;
    let job =
        move |api: &Api, snapshot: &Snapshot| Ok(warn_if_full(api, explain(snapshot, &name)?));
    api.view(Instant::now(), job).await
}

fn explain(snapshot: &Snapshot, name: &UnitName) -> Result<Response> {
    let records = &snapshot.records;
    let own_key = Key::Unit(name.clone()).to_string();
    if let Some(record) = records.unreadable.get(&own_key) {
        return Err(unreadable(&own_key, &record.error));
    }
    let verdicts = match name.is_template() {
        true => Vec::new(),
        false => snapshot.mirror.cluster.verdicts(name),
    };
    let explanation = health::explain(records, name, verdicts).ok_or_else(no_such_unit)?;
    // Any of them may bear on where the unit is, or on where it could go.
    let set_aside = SetAside::from_iter(records.unreadable.keys().cloned());
    Ok(set_aside.warn(reply::json(&explanation)))
}
