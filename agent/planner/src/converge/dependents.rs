//! What the agent's own stop takes down, and bringing that back.
//!
//! systemd is asked just before the stop, since only it knows the implicit dependencies and the
//! machine's own units. The answer goes into the ledger of the unit that stops. A launched fleet
//! unit among them then notes [`Run::Displaced`], and comes back by itself. This module starts the
//! others.

use super::files::Files;
use super::keep::launched;
use super::observed::{Fallen, Ledger, Run};
use super::unit::{Case, Next};
use fleet_model::readiness::Role;
use fleet_model::{Assignment, Progress, UnitName};
use std::collections::BTreeMap;

/// The ledger's list, with what a stop would take down now.
pub(super) fn taken_down(case: &Case, ledger: &Ledger) -> BTreeMap<UnitName, Fallen> {
    let mut all = ledger.took_down.clone();
    let answer = case.dependents().filter(|_| case.seen.is_busy());
    let stays = |name: &&UnitName| {
        !case
            .node
            .units
            .get(*name)
            .is_some_and(|it| it.is_withdrawn())
    };
    for name in answer.iter().flat_map(|it| &it.running).filter(stays) {
        all.entry(name.clone())
            .or_insert_with(|| why_it_runs(case, name));
    }
    all
}

fn why_it_runs(case: &Case, name: &UnitName) -> Fallen {
    let units = &case.node.units;
    // A connection's service, or a handler, cannot take up where it left off.
    let of_template = || name.template().is_some_and(|it| units.contains_key(&it));
    match units.get(name).map(|local| local.ledger.as_ref()) {
        Some(Some(its)) if its.start == 0 && its.run == Run::Rest && !its.closed => {
            Fallen::PulledIn { stop: its.stop }
        }
        None if !of_template() => Fallen::Foreign,
        _ => Fallen::Launched,
    }
}

/// Whether the unit runs only because something pulled it in, and is meant to go on. A socket would
/// start it again, but the new version must be judged before then. A timer might never do so.
pub(super) fn is_pulled_in(case: &Case, ledger: &Ledger) -> bool {
    let (seen, Some(nature)) = (case.seen, case.local.nature()) else {
        return false;
    };
    let is_triggered = || case.links.is_triggered(case.name);
    let was_stopped = case
        .local
        .held
        .iter()
        .any(|it| it.entry.stop > it.entry.start);
    // A daemon that has crashed for good is what a new version is meant to mend.
    let has_crashed =
        seen.has_failed() && !nature.may_run_to_an_end && !was_stopped && is_triggered();
    let should_run = ledger.on_trial || has_crashed || (seen.is_busy() && !seen.is_going_down());
    let is_job = match nature.role {
        // One that stays active for its trigger holds something up, such as a tunnel.
        Role::Job => nature.ends_with_its_job || !is_triggered(),
        _ => case.links.is_timed(case.name),
    };
    let mut triggers = case.links.triggers_of(case.name).iter();
    should_run
        && !is_job
        && ledger.start == 0
        && !case.name.is_template()
        && triggers.all(|it| it.kind() != "automount")
}

/// The trial is over when the first run has lasted, or has ended well. It outlasts a failure,
/// also a dependency's, so that the next version is started too.
pub(super) fn end_trial(case: &Case, files: &Files, ledger: &Ledger) -> Option<Next> {
    let has_begun = !ledger.took_down.contains_key(case.name) && case.local.seen_is_current;
    let up_since = case.seen.up_since.filter(|_| case.seen.is_up());
    let has_lasted = up_since.is_some_and(|since| since + files.nature.ready_time <= case.now);
    let has_ended = !case.seen.is_busy() && !case.seen.has_failed();
    if !(ledger.on_trial && has_begun && (has_lasted || has_ended)) {
        return None;
    }
    Some(match &case.local.trouble {
        _ if !has_lasted && case.local.memo.history.is_none() => {
            Next::History(case.links.required_by(files))
        }
        // Like a launched unit, it is tried again until its dependency has been mended.
        Some(it) if !has_lasted && case.local.lacked_a_dependency() => match case.now < it.until {
            true => Next::Rest(Progress::Blocked(it.reason.clone()), Some(it.until)),
            false => Next::BringBack(vec![case.name.clone()]),
        },
        _ => Next::record(Ledger {
            on_trial: false,
            ..ledger.clone()
        }),
    })
}

/// A unit of the machine's own that requires this one fails at boot while the gate is shut. It is
/// then brought back as if it had fallen with this one.
pub(super) fn note_turned_away(case: &Case, files: &Files, ledger: &Ledger) -> Option<Next> {
    let memo = &case.local.memo;
    if memo.gate_opened && files.needs_confirming() && !case.name.is_template() {
        return Some(Next::AskTurnedAway);
    }
    (!memo.turned_away.is_empty()).then(|| {
        let mut ledger = ledger.clone();
        let names = memo.turned_away.iter().cloned();
        (ledger.took_down).extend(names.map(|name| (name, Fallen::Foreign)));
        Next::record(ledger)
    })
}

/// Starts what fell with the unit, once the unit is back.
pub(super) fn bring_back(case: &Case, assignment: &Assignment, ledger: &Ledger) -> Option<Next> {
    if ledger.took_down.is_empty() || ledger.deferring || ledger.run != Run::Rest {
        return None;
    }
    let has_run = case.local.nature().is_some_and(|it| it.role == Role::Job)
        && !case.seen.is_busy()
        && !case.seen.has_failed();
    let is_back =
        ledger.start == assignment.unit.start && (case.seen.is_up() || has_run || ledger.skipped);
    if launched(assignment) && !is_back {
        return None;
    }
    let fallen = ledger.took_down.iter();
    let names = fallen.filter(|(name, why)| needs_a_start(case, name, **why));
    let names = Vec::from_iter(names.map(|(name, _)| name.clone()));
    if names.is_empty() || case.local.memo.brought_back {
        return Some(Next::record(Ledger {
            took_down: BTreeMap::new(),
            ..ledger.clone()
        }));
    }
    let is_changing = |it| case.links.start_waits_for(it).is_some();
    (!names.iter().any(is_changing)).then(|| Next::BringBack(names.clone()))
}

fn needs_a_start(case: &Case, name: &UnitName, why: Fallen) -> bool {
    let local = case.node.units.get(name);
    let is_stuck = || {
        case.links
            .start_waits_for(name)
            .is_some_and(|(_, stuck)| stuck)
    };
    match (why, local.and_then(|local| local.wanted())) {
        (Fallen::Foreign, _) => local.is_none(),
        (Fallen::PulledIn { stop }, Some((it, _))) => {
            !launched(it) && !it.unit.is_stopped_since(stop) && !is_stuck()
        }
        _ => false,
    }
}
