//! Questions about how units depend on each other, whoever they belong to.

use super::Result;
use super::bus::{Bus, UNIT, answered, pipeline, unit_path};
use super::inspect::list;
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{Dependents, JobKind, Seen, deferrer_of};
use std::collections::BTreeSet;

/// The dependencies along which systemd passes a stop on.
const STOPS: [&str; 5] = [
    "RequiredBy",
    "RequisiteOf",
    "BoundBy",
    "ConsistsOf",
    "PropagatesStopTo",
];
const AGENT: &str = "fleet.service";

pub async fn dependents(bus: &Bus, name: &UnitName) -> Result<Dependents> {
    // A template exists only to be started by something else.
    if name.is_template() {
        return Ok(Dependents {
            triggered: true,
            ..Dependents::default()
        });
    }
    let mut all = reach(bus, name, &STOPS).await?;
    let triggered = !related(bus, &all, &["TriggeredBy"]).await?.is_empty();
    all.retain(|other| other != name);
    Ok(Dependents {
        running: select(bus, &all, |it| it.is_busy() && !it.is_going_down()).await?,
        triggered,
        all,
    })
}

/// The unit and its dependents, as far as they have not begun to stop, with the farthest first.
pub async fn still_running(bus: &Bus, name: &UnitName) -> Result<Vec<String>> {
    let all = reach(bus, name, &STOPS).await?;
    let runs = |it: &Seen| it.state.is_running() && it.state != ActiveState::Deactivating;
    let running = select(bus, &all, runs).await?;
    Ok(running.iter().rev().map(UnitName::to_string).collect())
}

/// The units whose starts wait for the update of this one.
pub async fn deferred(bus: &Bus, name: &UnitName) -> Result<Vec<UnitName>> {
    let deferrer = Vec::from_iter(deferrer_of(name).parse());
    let ordered = related(bus, &deferrer, &["Before"]).await?;
    let waits = |it: &Seen| it.job.is_some_and(|job| job.kind == JobKind::Start);
    select(bus, &ordered, waits).await
}

pub async fn ordered_before_agent(bus: &Bus) -> Result<BTreeSet<UnitName>> {
    match AGENT.parse() {
        Ok(agent) => reach(bus, &agent, &["After"])
            .await
            .map(BTreeSet::from_iter),
        Err(_) => Ok(BTreeSet::new()),
    }
}

async fn select(bus: &Bus, names: &[UnitName], test: fn(&Seen) -> bool) -> Result<Vec<UnitName>> {
    let states = list(bus, &Vec::from_iter(names.iter().map(UnitName::as_str))).await?;
    let chosen = (names.iter().zip(states)).filter(|(_, seen)| seen.as_ref().is_some_and(test));
    Ok(chosen.map(|(name, _)| name.clone()).collect())
}

/// The unit, and all that these properties lead to from it, with the nearest first.
async fn reach(bus: &Bus, from: &UnitName, properties: &[&str]) -> Result<Vec<UnitName>> {
    let (mut all, mut known) = (Vec::new(), BTreeSet::from([from.clone()]));
    let mut new = vec![from.clone()];
    while !new.is_empty() {
        let next = related(bus, &new, properties).await?;
        all.append(&mut new);
        // A machine may have thousands of devices, and they depend on nothing.
        let is_new = |name: &UnitName| name.kind() != "device" && known.insert(name.clone());
        new.extend(next.into_iter().filter(is_new));
    }
    Ok(all)
}

/// One question at a time: the caller asks about many units at once, and the bus limits calls.
async fn related(bus: &Bus, names: &[UnitName], properties: &[&str]) -> Result<Vec<UnitName>> {
    let mut related = Vec::new();
    for name in names {
        let path = unit_path(name.as_str());
        for property in properties {
            let units: Option<Vec<String>> = answered(bus.get(&path, UNIT, property).await)?;
            related.extend(units.iter().flatten().filter_map(|it| it.parse().ok()));
        }
    }
    Ok(related)
}

/// Whether systemd has each unit in its memory. Any other question would load it.
pub async fn has_in_memory(bus: &Bus, names: &[&UnitName]) -> Result<Vec<bool>> {
    let ask = |name: &&UnitName| {
        let name = name.to_string();
        async move {
            match bus.manager("GetUnit", &name).await {
                Err(refusal) if refusal.is("NoSuchUnit") => Ok(false),
                other => answered(other).map(|_| true),
            }
        }
    };
    pipeline(names.iter().map(ask)).await.into_iter().collect()
}
