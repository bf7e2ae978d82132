//! Questions about units, and what the answers mean.

use super::bus::{Bus, SERVICE_UNIT, UNIT, answered, pipeline, unit_path};
use super::failure::failure;
use super::steady::{self, Namesakes, Steady};
use super::{Result, check, stamp, template};
use crate::fleet1;
use fleet_generator::LATE_DIR;
use fleet_model::UnitName;
use fleet_model::readiness::{ActiveState, LoadState, SubState};
use fleet_planner::Time;
use fleet_planner::converge::{
    DROP_IN, History, Inquiry, Job, JobKind, Origin, Reached, Seen, Source,
};
use std::path::Path;
use zbus::ObjectPath;

/// Keeps each reply small.
const NAMES_AT_ONCE: usize = 200;

/// Name, description, load, active and sub state, followed unit, path, job id, type and path.
type Row<'a> = (
    &'a str,
    &'a str,
    String,
    String,
    String,
    &'a str,
    ObjectPath<'a>,
    u32,
    &'a str,
    ObjectPath<'a>,
);

pub async fn inspect(
    bus: &Bus,
    inquiries: &[Inquiry],
    legacy: &Path,
    steady: &mut Steady,
) -> Result<Vec<(Seen, Option<Source>)>> {
    let names: Vec<UnitName> = inquiries
        .iter()
        .map(|inquiry| template::loadable(&inquiry.name))
        .collect();
    let names: Vec<&str> = names.iter().map(UnitName::as_str).collect();
    // Read first, so that no answer is older than the run that it is kept for.
    let runs = Vec::from_iter(inquiries.iter().map(|it| steady::run_of(&it.name)));
    let rows = inquiries.iter().zip(&runs).zip(list(bus, &names).await?);
    let asks_source = inquiries
        .iter()
        .any(|it| it.source && (it.outdated || steady.has(&it.name)));
    let namesakes = asks_source.then(|| {
        let asked = inquiries.iter().filter(|it| it.source);
        Namesakes::of(&Vec::from_iter(asked.map(|it| it.name.clone())))
    });
    let (known, namesakes) = (&*steady, namesakes.as_ref());
    let details = pipeline(rows.map(|((inquiry, run), seen)| async move {
        match (seen.as_ref()).and_then(|seen| known.recall(inquiry, *run, seen, namesakes)) {
            Some(answer) => Ok(answer),
            None => {
                detail(
                    bus,
                    inquiry,
                    seen,
                    legacy,
                    namesakes.filter(|_| inquiry.source && inquiry.outdated),
                )
                .await
            }
        }
    }));
    let mut answers = details.await.into_iter().collect::<Result<Vec<_>>>()?;
    check::add(bus, inquiries, &mut answers).await?;
    for ((inquiry, run), (seen, source)) in inquiries.iter().zip(runs).zip(&answers) {
        steady.note(inquiry, run, seen, source.as_ref());
    }
    Ok(answers)
}

/// The source of a unit whose files were just added, where it follows without asking. For each
/// question about an inactive unit, systemd loads and drops it, and announces all its neighbours.
///
/// Files are added only for a name that had none, and a service cannot be loaded without one. So
/// a service that is loaded now has just been read, and from our file unless another has come.
fn evident_source(name: &UnitName, seen: &Seen, namesakes: &Namesakes) -> Option<Source> {
    let evident = name.kind() == "service"
        && !name.is_template()
        && seen.is_loaded()
        && !seen.is_busy()
        && namesakes.leave_ours(name);
    evident.then(|| Source {
        origin: Origin::Ours,
        outdated: false,
        error: String::new(),
    })
}

pub fn has_gates(name: &UnitName) -> bool {
    Path::new(LATE_DIR)
        .join(format!("{name}.d"))
        .join(DROP_IN)
        .exists()
}

/// One item for each name; `None` where systemd does not take the name.
pub async fn list(bus: &Bus, names: &[&str]) -> Result<Vec<Option<Seen>>> {
    let mut all = Vec::new();
    for chunk in names.chunks(NAMES_AT_ONCE) {
        // An alias is listed under its unit's name, and a bad name is left out or fails the call.
        let rows = list_once(bus, chunk).await?;
        if rows.len() == chunk.len() {
            all.extend(rows.into_iter().map(Some));
            continue;
        }
        for name in chunk {
            all.push(list_once(bus, &[name]).await?.pop());
        }
    }
    Ok(all)
}

async fn list_once(bus: &Bus, names: &[&str]) -> Result<Vec<Seen>> {
    let Some(reply) = answered(bus.manager("ListUnitsByNames", &(names,)).await)? else {
        return Ok(Vec::new());
    };
    Ok(rows(&reply)?.into_iter().map(|(_, seen)| seen).collect())
}

/// The units in the reply to one of the `ListUnits` calls.
pub fn rows(reply: &zbus::Message) -> Result<Vec<(String, Seen)>> {
    let body = reply.body();
    let rows: Vec<Row> = body.deserialize()?;
    let seen = rows
        .into_iter()
        .map(|(name, _, load, active, sub, _, _, id, job, _)| {
            let kind = match job {
                "start" | "restart" => JobKind::Start,
                "stop" => JobKind::Stop,
                _ => JobKind::Other,
            };
            let seen = Seen {
                load_state: LoadState::of(&load),
                state: ActiveState::of(&active),
                awaits_restart: SubState::of(&sub) == SubState::AwaitsRestart,
                load,
                active,
                sub,
                job: (id != 0).then_some(Job { id, kind }),
                ..Seen::default()
            };
            (name.to_owned(), seen)
        });
    Ok(seen.collect())
}

async fn detail(
    bus: &Bus,
    inquiry: &Inquiry,
    seen: Option<Seen>,
    legacy: &Path,
    namesakes: Option<&Namesakes>,
) -> Result<(Seen, Option<Source>)> {
    let Some(mut seen) = seen else {
        let (load, active, sub) = ("error".into(), "inactive".into(), "dead".into());
        let error = "this systemd has no units with such a name or type".into();
        let source = Source {
            origin: Origin::Invalid,
            outdated: false,
            error,
        };
        return Ok((
            Seen {
                load_state: LoadState::Error,
                load,
                active,
                sub,
                ..Seen::default()
            },
            Some(source),
        ));
    };
    if inquiry.name.is_template() {
        // In this order, an instance that begins in between is seen by one of the two.
        seen.starts_an_instance = template::has_queued_start(bus, &inquiry.name).await?;
        template::sum_up(&mut seen, &template::running(bus, &inquiry.name).await?);
        seen.up_since = Some(Time::ZERO);
    } else {
        add_past(bus, inquiry, &mut seen).await?;
    }
    let source = match namesakes.and_then(|it| evident_source(&inquiry.name, &seen, it)) {
        None if inquiry.source => Some(source(bus, inquiry, &seen, legacy).await?),
        evident => evident,
    };
    Ok((seen, source))
}

/// Adds how the unit has fared. A unit that is at rest or changing costs no call.
async fn add_past(bus: &Bus, inquiry: &Inquiry, seen: &mut Seen) -> Result<()> {
    let (name, path) = (&inquiry.name, unit_path(inquiry.name.as_str()));
    if seen.has_failed() || seen.awaits_restart {
        let words = answered(failure(bus, name).await)?.flatten();
        seen.failure = words.or_else(|| seen.has_failed().then(|| "failed".into()));
        seen.ended_at = timestamp(bus, &path, "StateChange").await?;
    }
    if name.kind() == "timer" {
        seen.last_run = stamp::last_run(name);
    }
    if inquiry.brief {
        return Ok(());
    }
    if name.kind() == "service" && (seen.is_busy() || seen.has_failed()) {
        seen.restarts = answered(bus.get(&path, SERVICE_UNIT, "NRestarts").await)?.unwrap_or(0);
    }
    if seen.state == ActiveState::Active {
        // A unit that was active before systemd looked, such as a mount, may have no timestamp.
        seen.up_since = timestamp(bus, &path, "ActiveEnter")
            .await?
            .or(Some(Time::ZERO));
    } else if seen.awaits_restart && seen.failure.is_none() {
        seen.up_since = timestamp(bus, &path, "ActiveEnter").await?;
    }
    Ok(())
}

/// When the unit last did that, unless it never has or systemd has forgotten.
pub async fn timestamp(bus: &Bus, path: &str, event: &str) -> Result<Option<Time>> {
    let property = format!("{event}TimestampMonotonic");
    let micros: Option<u64> = answered(bus.get(path, UNIT, &property).await)?;
    Ok(micros.filter(|at| *at != 0).map(Time::from_micros))
}

async fn source(bus: &Bus, inquiry: &Inquiry, seen: &Seen, legacy: &Path) -> Result<Source> {
    let name = &inquiry.name;
    let mut source = Source {
        origin: Origin::Nobody,
        outdated: false,
        error: String::new(),
    };
    if seen.load_state == LoadState::NotFound {
        source.error = "systemd finds no file for it, even after a reload".into();
        return Ok(source);
    }
    let path = unit_path(template::loadable(name).as_str());
    let fragment: String =
        answered(bus.get(&path, UNIT, "FragmentPath").await)?.unwrap_or_default();
    let late = Path::new(LATE_DIR);
    // Other generators write to the late directory too. The longest names have no drop-ins.
    let gated = || name.as_str().len() + 2 > UnitName::MAX_LEN || has_gates(name);
    source.origin =
        if Path::new(&fragment) == late.join(name) && (gated() || !late.join(name).exists()) {
            Origin::Ours
        } else if let Some(hash) = fleet1::linked_hash(legacy, name) {
            Origin::Legacy(hash)
        } else if !fragment.is_empty() {
            Origin::Foreign(fragment)
        } else if seen.load_state == LoadState::Masked {
            Origin::Foreign("a mask".into())
        } else {
            Origin::Nobody
        };
    if !seen.is_loaded() {
        let error: Option<(String, String)> = answered(bus.get(&path, UNIT, "LoadError").await)?;
        source.error = error.unwrap_or_default().1;
    }
    if inquiry.outdated {
        source.outdated = answered(bus.get(&path, UNIT, "NeedDaemonReload").await)?.unwrap_or(true);
    }
    Ok(source)
}

/// Whether the unit's last start did.
pub async fn failed_an_assert(bus: &Bus, path: &str) -> Result<bool> {
    Ok(timestamp(bus, path, "Assert").await?.is_some()
        && answered(bus.get(path, UNIT, "AssertResult").await)? == Some(false))
}

pub async fn history(bus: &Bus, name: &UnitName, requires: &[UnitName]) -> Result<History> {
    let path = unit_path(name.as_str());
    let checked = timestamp(bus, &path, "Condition").await?;
    let began = timestamp(bus, &path, "InactiveExit").await?;
    let refused = failed_an_assert(bus, &path).await?;
    // A start with an unmet condition is done without the unit ever leaving `inactive`.
    let ran_at = checked.max(began).filter(|_| !refused);
    let reached = match ran_at {
        None => None,
        Some(_) if began < checked => Some(Reached::Nothing),
        Some(_) if timestamp(bus, &path, "ActiveEnter").await? < began => Some(Reached::Activating),
        Some(_) => Some(Reached::Active),
    };
    let requires: Vec<&str> = requires.iter().map(UnitName::as_str).collect();
    let broken = |seen: &Seen| seen.has_failed() || !seen.is_loaded();
    Ok(History {
        ran_at,
        dependency_failed: refused || list(bus, &requires).await?.iter().flatten().any(broken),
        reached,
    })
}
