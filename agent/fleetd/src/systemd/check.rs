//! Reads what a service's check says. The check is a unit, and its verdict is that unit's status text.

use super::Result;
use super::bus::{Bus, SERVICE_UNIT, answered, pipeline, unit_path};
use super::inspect::list;
use fleet_generator::helper;
use fleet_helper::verdict::{State, Verdict};
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{Check, CheckState, Inquiry, Seen, Source};

/// Fills in [`Seen::check`] where it is asked for.
pub async fn add(
    bus: &Bus,
    inquiries: &[Inquiry],
    answers: &mut [(Seen, Option<Source>)],
) -> Result<()> {
    let asked = (inquiries.iter().zip(answers))
        .filter(|(inquiry, (seen, _))| inquiry.check && seen.state == ActiveState::Active)
        .filter_map(|(inquiry, (seen, _))| Some((helper::of(&inquiry.name)?, seen)));
    let (names, owners): (Vec<UnitName>, Vec<&mut Seen>) = asked.unzip();
    let states = list(bus, &Vec::from_iter(names.iter().map(UnitName::as_str))).await?;
    let ask = async |name: &UnitName| {
        let path = unit_path(name.as_str());
        answered(bus.get::<String>(&path, SERVICE_UNIT, "StatusText").await)
    };
    let texts = pipeline(names.iter().map(ask)).await;
    for (((name, owner), own), text) in names.iter().zip(owners).zip(states).zip(texts) {
        let check = read(
            name,
            owner,
            &own.unwrap_or_default(),
            &text?.unwrap_or_default(),
        );
        owner.check = Some(check.into());
    }
    Ok(())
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
