//! Asking systemd for jobs.

use super::bus::{Bus, UNIT, answered, unit_path};
use super::{Fault, Result};
use fleet_model::{Hash, UnitName};
use fleet_planner::converge::{Start, StopMode, deferrer_of};
use zbus::{Message, ObjectPath, OwnedObjectPath, Variant};

/// For each pending job, systemd asks the bus to watch the connection that it came on. The bus
/// allows it 512 such rules, and throws it off for more. They end with the connection, and the
/// jobs go on, so no connection asks for more than this.
pub const JOBS_PER_CONNECTION: usize = 100;

pub async fn start(bus: &Bus, start: &Start) -> Result<u32> {
    if start.reset {
        reset_failed(bus, start.name.as_str()).await?;
    }
    let name = start.name.as_str();
    match queue(bus, "StartUnit", name, "replace").await {
        Err(refusal) if refusal.is("OnlyByDependency") && start.as_dependency => {
            by_dependency(bus, "start", "Wants", name, "replace").await
        }
        other => other,
    }
}

pub async fn stop(bus: &Bus, name: &str, mode: StopMode) -> Result<u32> {
    let mode = match mode {
        StopMode::Plain => "replace",
        StopMode::Irreversible => "replace-irreversibly",
        StopMode::SparingDeferred => "ignore-requirements",
    };
    match queue(bus, "StopUnit", name, mode).await {
        Err(refusal) if refusal.is("OnlyByDependency") => {
            let mode = mode.replace("ignore-requirements", "replace");
            by_dependency(bus, "stop", "Conflicts", name, &mode).await
        }
        other => other,
    }
}

/// `RefuseManualStart=` and `RefuseManualStop=` let a job through that another unit's start needs.
async fn by_dependency(bus: &Bus, verb: &str, key: &str, name: &str, mode: &str) -> Result<u32> {
    let helper = format!("fleet-{verb}-{}.service", Hash::of(name.as_bytes()));
    let more = [
        ("Description", format!("fleet {verb} of {name}").into()),
        (key, vec![name].into()),
    ];
    start_transient(bus, &helper, mode, &["true"], more).await?;
    let job: (u32, OwnedObjectPath) = bus.get(&unit_path(name), UNIT, "Job").await?;
    Ok(job.0)
}

/// systemd refuses this for a unit that it has dropped, which then has nothing to reset.
pub async fn reset_failed(bus: &Bus, name: &str) -> Result<()> {
    answered(bus.manager("ResetFailedUnit", &name).await).map(drop)
}

/// Orders the units after a start job that never ends. A template's drop-in has that order.
pub async fn defer(bus: &Bus, name: &UnitName, others: &[UnitName]) -> Result<()> {
    let deferrer = deferrer_of(name);
    let units = others.iter().chain([name]).filter(|it| !it.is_template());
    let more = [
        ("Description", format!("fleet update of {name}").into()),
        ("Before", Vec::from_iter(units.map(UnitName::as_str)).into()),
        ("Conflicts", vec!["shutdown.target"].into()),
    ];
    match start_transient(bus, &deferrer, "replace", &["sleep", "infinity"], more).await {
        // An earlier agent has made it, or its stop is not over.
        Err(refusal) if refusal.is("UnitExists") => queue(bus, "StartUnit", &deferrer, "replace")
            .await
            .map(drop),
        other => other.map(drop),
    }
}

pub async fn resume(bus: &Bus, name: &UnitName) -> Result<()> {
    answered(queue(bus, "StopUnit", &deferrer_of(name), "replace").await).map(drop)
}

/// Starts a oneshot that depends on nothing, cannot fail, and leaves nothing behind.
async fn start_transient<'a>(
    bus: &Bus,
    name: &str,
    mode: &str,
    command: &[&'a str],
    more: impl IntoIterator<Item = (&'a str, Variant<'a>)>,
) -> Result<u32> {
    let program = command.first().copied().unwrap_or_default();
    let mut properties = vec![
        ("Type", "oneshot".into()),
        ("ExecStart", vec![(program, command.to_vec(), true)].into()),
        ("DefaultDependencies", false.into()),
        ("CollectMode", "inactive-or-failed".into()),
    ];
    properties.extend(more);
    let auxiliary: &[(&str, Vec<(&str, Variant)>)] = &[];
    let body = (name, mode, properties, auxiliary);
    job_id(&bus.manager("StartTransientUnit", &body).await?)
}

/// Answers with the job's id.
pub async fn queue(bus: &Bus, method: &str, name: &str, mode: &str) -> Result<u32> {
    job_id(&bus.manager(method, &(name, mode)).await?)
}

fn job_id(reply: &Message) -> Result<u32> {
    let body = reply.body();
    let path: ObjectPath = body.deserialize()?;
    let id = path
        .as_str()
        .rsplit('/')
        .next()
        .and_then(|id| id.parse().ok());
    id.ok_or_else(|| Fault::Lost(format!("systemd answered with {path}, which is no job")))
}
