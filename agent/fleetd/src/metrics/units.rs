//! This machine's units: the agent's verdict on each, and what systemd counts.

use super::jobs::{Jobs, Successes};
use super::page::Page;
use super::{forwarders, names};
use crate::ask::readings;
use crate::shared::Statuses;
use crate::systemd::bus::{Bus, SERVICE_UNIT, answered, pipeline, unit_path};
use crate::systemd::{self, usage};
use fleet_generator::snapshot;
use fleet_model::overview::Condition;
use fleet_model::readiness::ActiveState;
use fleet_model::{Status, UnitName};
use fleet_planner::health::condition;
use std::path::Path;
use tokio::sync::OwnedMutexGuard;

fn copies(units: &Statuses) -> impl Iterator<Item = (&UnitName, &Status)> {
    units.iter().filter(|(name, _)| !name.is_template())
}

/// It asks nobody.
pub fn readiness(units: &Statuses, page: &mut Page) {
    for (name, status) in copies(units) {
        let readiness =
            (status.readiness.as_ref()).map_or(Condition::Unknown, |it| condition(it, status));
        let is_ready = matches!(
            readiness,
            Condition::Ready | Condition::Done | Condition::Skipped
        );
        page.flag(names::READY, &[("unit", name)], is_ready);
        page.flag(
            names::READINESS,
            &[("unit", name), ("readiness", &readiness)],
            true,
        );
    }
}

/// Hands over each part as it has it, so that a source that hangs costs only its own. Returns
/// whether all answered. It blocks, and gives up its `turn` before it reads the journal.
pub fn read(
    units: &Statuses,
    successes: &Successes,
    turn: OwnedMutexGuard<()>,
    deliver: &dyn Fn(Page),
) -> bool {
    if units.is_empty() {
        successes.clear();
        return true;
    }
    let mut entries = snapshot::load(Path::new("/")).entries;
    entries.retain(|it| units.contains_key(&it.name) && !it.name.is_template());
    let (jobs, forwarders) = (Jobs::of(&entries, units), forwarders::of(entries));
    let answers = readings::read(async |bus| {
        deliver(restarts(bus, units).await?);
        deliver(resources(bus, units).await?);
        let timed = jobs.ask_systemd(bus).await?;
        Ok((timed, forwarders::processes(bus, &forwarders).await?))
    });
    let Ok((timed, processes)) = answers else {
        return false;
    };
    deliver(jobs.page(&timed));
    // The journal may be slow, and so may a forwarder.
    for (socket, pid) in forwarders.iter().zip(processes) {
        deliver(forwarders::page(socket, pid));
    }
    let unsure = successes.update(&jobs, &timed);
    deliver(successes.page(|name| !unsure.contains(&name)));
    drop(turn);
    let is_read = successes.search(&jobs, &unsure);
    deliver(successes.page(|name| unsure.contains(&name)));
    is_read
}

/// From systemd itself. The agent's own count may lag, and a counter that steps back would pass
/// for one that began anew.
async fn restarts(bus: &Bus, units: &Statuses) -> systemd::Result<Page> {
    let services = || copies(units).filter(|(name, _)| name.kind() == "service");
    let read = async |(name, status): (&UnitName, &Status)| {
        // To answer, systemd would load a service that is at rest.
        if status.restarts == 0 && status.state().is_none_or(|it| it == ActiveState::Inactive) {
            return Ok(Some(0));
        }
        let path = unit_path(name.as_str());
        answered(bus.get::<u32>(&path, SERVICE_UNIT, "NRestarts").await)
    };
    let mut page = Page::default();
    for ((name, _), count) in services().zip(pipeline(services().map(read)).await) {
        page.count(names::RESTARTS, &[("unit", name)], count?.map(u64::from));
    }
    Ok(page)
}

async fn resources(bus: &Bus, units: &Statuses) -> systemd::Result<Page> {
    let running = copies(units).filter(|(_, status)| status.is_running());
    let running = Vec::from_iter(running.map(|(name, _)| name.clone()));
    let mut page = Page::default();
    for (name, usage) in &usage::of_units(bus, &running).await? {
        if let Some(nanoseconds) = usage.cpu_ns {
            page.add(names::CPU, &[("unit", name)], nanoseconds as f64 / 1e9);
        }
        page.count(names::MEMORY, &[("unit", name)], usage.memory);
        page.count(names::TASKS, &[("unit", name)], usage.tasks);
    }
    Ok(page)
}
