//! Reads what a service's check says, and how a socket's forwarder fares. Each is a unit, and a
//! check's verdict is its status text.

use super::Result;
use super::bus::{Bus, SERVICE_UNIT, answered, pipeline, unit_path};
use super::inspect::{list, timestamp};
use fleet_generator::helper;
use fleet_helper::verdict::{State, Verdict};
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{Check, CheckState, Inquiry, JobKind, Seen, Source};

/// Fills in [`Seen::check`] where it is asked for.
pub async fn add(
    bus: &Bus,
    inquiries: &[Inquiry],
    answers: &mut [(Seen, Option<Source>)],
) -> Result<()> {
    let asked = (inquiries.iter().zip(answers))
        .filter(|(inquiry, (seen, _))| inquiry.check && seen.state == ActiveState::Active)
        .filter_map(|(inquiry, (seen, _))| {
            Some(((helper::of(&inquiry.name)?, inquiry.name.kind()), seen))
        });
    let (helpers, owners): (Vec<(UnitName, &str)>, Vec<&mut Seen>) = asked.unzip();
    let states = list(bus, &Vec::from_iter(helpers.iter().map(|it| it.0.as_str()))).await?;
    let rows = helpers.iter().zip(owners).zip(states);
    let asks = rows.map(|(((name, kind), owner), own)| async move {
        let (path, own) = (unit_path(name.as_str()), own.unwrap_or_default());
        let check = if *kind == "socket" {
            Check {
                state: forwarder(bus, &path, &own).await?,
                failures: 0,
                answer: String::new(),
            }
        } else {
            let text: Option<String> = answered(bus.get(&path, SERVICE_UNIT, "StatusText").await)?;
            read(name, owner, &own, &text.unwrap_or_default())
        };
        owner.check = Some(check.into());
        Ok(())
    });
    pipeline(asks).await.into_iter().collect()
}

/// One that is at rest is sound: the next connection starts it.
async fn forwarder(bus: &Bus, path: &str, own: &Seen) -> Result<CheckState> {
    if !own.is_loaded() || own.has_failed() || own.awaits_restart {
        return Ok(CheckState::ForwarderExited { up_since: None });
    }
    // A stop that was asked for leaves the count as it is, until the next start.
    if !own.is_busy() || own.job.is_some_and(|job| job.kind == JobKind::Stop) {
        return Ok(CheckState::Passing);
    }
    let restarts: Option<u32> = answered(bus.get(path, SERVICE_UNIT, "NRestarts").await)?;
    if restarts.unwrap_or(0) == 0 {
        return Ok(CheckState::Passing);
    }
    let up_since = match own.state {
        ActiveState::Inactive => None,
        _ => timestamp(bus, path, "InactiveExit").await?,
    };
    Ok(CheckState::ForwarderExited { up_since })
}

/// `own` is the state of the check's unit. Its text may be from an earlier run.
fn read(name: &UnitName, owner: &Seen, own: &Seen, text: &str) -> Check {
    let verdict = text.parse::<Verdict>().ok();
    let failures = verdict.as_ref().map_or(0, |it| it.failures);
    let (state, answer) = match (own.state, verdict) {
        (ActiveState::Active, Some(Verdict { state, answer, .. })) => match state {
            State::Waiting => (CheckState::Waiting, answer),
            State::Passing => (CheckState::Passing, answer),
            State::Failing => (CheckState::Failing, answer),
            State::Leaving => (CheckState::Leaving, answer),
        },
        _ if !own.is_loaded() || own.has_failed() || own.awaits_restart => {
            let answer = format!("{name} cannot run; see `journalctl -u {name}` on the machine");
            (CheckState::Failing, answer)
        }
        (ActiveState::Deactivating, _) => (CheckState::Leaving, String::new()),
        (ActiveState::Inactive, _) if owner.job.is_some() => (CheckState::Leaving, String::new()),
        _ => (CheckState::Waiting, String::new()),
    };
    Check {
        state,
        failures,
        answer,
    }
}
