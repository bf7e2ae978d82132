//! The template of a socket with `Accept=yes`. systemd loads only instances, so the template's
//! file is checked through an unused one, and it runs for as long as any connection's does.

use super::Result;
use super::bus::Bus;
use super::inspect::rows;
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{JobKind, Seen};

const SAMPLE: &str = "fleet-sample";

/// The name to ask systemd about.
pub fn loadable(name: &UnitName) -> UnitName {
    let sample = name.is_template().then(|| name.with_instance(SAMPLE).ok());
    sample.flatten().unwrap_or_else(|| name.clone())
}

/// The template whose state may have changed along with this unit's.
pub fn affected_by(name: &UnitName) -> Option<UnitName> {
    name.template().filter(|_| name.instance() != Some(SAMPLE))
}

/// The instances that are not at rest.
pub async fn running(bus: &Bus, template: &UnitName) -> Result<Vec<(String, Seen)>> {
    let states = ["active", "activating", "deactivating", "reloading"];
    instances(bus, template, &states).await
}

/// Whether the start of an instance is queued, as behind its slice.
pub async fn has_queued_start(bus: &Bus, template: &UnitName) -> Result<bool> {
    let at_rest = instances(bus, template, &["inactive", "failed"]).await?;
    let mut jobs = at_rest.iter().filter_map(|(_, seen)| seen.job);
    Ok(jobs.any(|job| job.kind == JobKind::Start))
}

async fn instances(bus: &Bus, template: &UnitName, states: &[&str]) -> Result<Vec<(String, Seen)>> {
    let pattern = format!("{}@*.{}", template.prefix(), template.kind());
    rows(
        &bus.manager("ListUnitsByPatterns", &(states, &[pattern][..]))
            .await?,
    )
}

/// Makes the sample's state that of the instances: it is stopping once all of them are.
pub fn sum_up(sample: &mut Seen, running: &[(String, Seen)]) {
    if let Some((_, first)) = running.first() {
        (sample.active, sample.sub) = ("active".into(), "running".into());
        sample.state = ActiveState::Active;
        let stopping = running
            .iter()
            .all(|(_, seen)| seen.job.is_some_and(|job| job.kind == JobKind::Stop));
        sample.job = first.job.filter(|_| stopping);
    }
}
