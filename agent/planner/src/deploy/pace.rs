//! What sets a rollout's pace besides the budget: its canaries, `promote`, and `restart --rolling`.

use super::{Deployment, Stored};
use fleet_model::deploy::{Rolling, Rollout, Stage};
use fleet_model::{Rules, State, Unit, UnitName};
use std::collections::BTreeMap;

fn running(stored: &Stored) -> Option<&Rollout> {
    stored.rollout.as_ref().filter(|it| !it.stage.is_over())
}

/// The record of the rollout that a write of these units begins or joins.
pub(super) fn rollout(
    stored: &Stored,
    goes_back: bool,
    units: &BTreeMap<UnitName, Option<Unit>>,
) -> Rollout {
    let before = running(stored);
    let mut rollout = Rollout::new(before.map_or(stored.serial, |it| it.since), stored.serial);
    if let Some(before) = before {
        rollout.canaries = before.canaries.clone();
        rollout.returning = before.returning.clone();
        rollout.restart = before.restart;
    }
    for (name, unit) in units {
        let is_paced = |it: &&Unit| it.book.rolling.as_ref().is_some_and(|part| part.paced);
        let written = unit.as_ref().filter(|it| it.serial == stored.serial);
        let Some((unit, old)) = written.filter(is_paced).zip(stored.units.get(name)) else {
            continue;
        };
        let template = name.template().unwrap_or_else(|| name.clone());
        let is_new = unit.version() != old.version();
        rollout.restart &= !is_new;
        let returns = is_new && (goes_back || is_as_before(old, unit));
        // A change to `Canary=` alone moves a pause, but brings none back after `promote`.
        let may_pause = rollout.canaries.remove(&template).is_some() || is_new;
        let canary = Rules::of(name, &unit.file()).update.canary;
        if may_pause && !returns && canary > 0 {
            rollout.canaries.insert(template.clone(), canary);
        }
        match returns {
            true => drop(rollout.returning.insert(template)),
            false if is_new => drop(rollout.returning.remove(&template)),
            false => {}
        }
    }
    rollout
}

/// Whether the `new` version is the one from before the rollout.
fn is_as_before(old: &Unit, new: &Unit) -> bool {
    let previous = (new.book.rolling.as_ref()).and_then(|it| it.previous.as_ref());
    match old.process_version() == new.process_version() {
        true => previous.is_some_and(|it| it.content.version() == new.version()),
        // It gets its old counters back.
        false => new.stop < new.serial,
    }
}

/// Whether the unit's stored version has yet to be promoted, or may still wait for a migration. If it
/// is replaced now, no `rollback` may take it for one that has served.
pub fn is_unproven(stored: &Stored, name: &UnitName, unit: &Unit) -> bool {
    let template = name.template().unwrap_or_else(|| name.clone());
    running(stored).is_some_and(|rollout| {
        let is_ordered = || {
            let start = &Rules::of(name, &unit.file()).start;
            start.once || !start.after.is_empty()
        };
        rollout.stage == Stage::Rolling
            && unit.is_in(&stored.rollout_name, rollout)
            && unit
                .book
                .rolling
                .as_ref()
                .is_some_and(|it| it.previous.is_some())
            && !rollout.returning.contains(&template)
            && (rollout.canaries.contains_key(&template) || is_ordered())
    })
}

pub(super) fn promote(stored: &Stored, name: &UnitName) -> Result<Deployment, String> {
    let rolling = running(stored).filter(|it| it.stage == Stage::Rolling);
    let Some(mut rollout) = rolling.filter(|it| it.canaries.contains_key(name)).cloned() else {
        let next = match rolling.and_then(|it| it.canaries.keys().next()) {
            Some(other) => format!("`fleetctl promote {other}` lets its directory's rollout go on"),
            None => "`fleetctl health` lists the rollouts".into(),
        };
        return Err(format!(
            "no rollout of {name} waits at its canaries; {next}"
        ));
    };
    rollout.canaries.remove(name);
    rollout.paused.clear();
    Ok(Deployment {
        rollout: Some(rollout),
        ..Deployment::default()
    })
}

/// Each copy owes a restart at once, and the rollout passes that on to one after another.
pub(super) fn restart(stored: &Stored, name: &UnitName) -> Result<Deployment, String> {
    let before = running(stored);
    if before.is_some_and(|it| !it.restart) {
        return Err(format!(
            "the rollout of {} is under way; wait for its end, or promote it or roll it back",
            stored.rollout_name
        ));
    }
    let rollout = Rollout {
        restart: true,
        ..Rollout::new(before.map_or(stored.serial, |it| it.since), stored.serial)
    };
    let owner = stored.units.get(name).and_then(|it| it.book.owner.as_ref());
    let mut units = BTreeMap::new();
    for (other, unit) in &stored.units {
        let is_named = other == name || other.template().as_ref() == Some(name);
        if !is_named || unit.desired != State::Launched || !stored.placed.contains(other) {
            continue;
        }
        if let Some(theirs) = unit.book.owner.as_ref().filter(|it| Some(*it) != owner) {
            return Err(format!(
                "{other} belongs to the directory {theirs:?}, and {name} does not; restart the \
                 instances by name"
            ));
        }
        let mut unit = unit.restarted(stored.serial);
        unit.book.rolling = Some(Box::new(Rolling {
            rollout: stored.rollout_name.clone(),
            since: rollout.since,
            serial: stored.serial,
            paced: true,
            previous: None,
            previous_apart: false,
            unknown: Default::default(),
        }));
        units.insert(other.clone(), Some(unit));
    }
    if units.is_empty() {
        return Err(format!(
            "no copy of {name} is launched on a machine; use `fleetctl start`"
        ));
    }
    Ok(Deployment {
        units,
        rollout: Some(rollout),
        ..Deployment::default()
    })
}
