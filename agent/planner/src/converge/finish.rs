//! A planned change lets a running job finish: the unit's own, one that would stop with it or for it, and,
//! in a move, its handlers and any in its group. Each gets its own `FinishSec=`.

use super::change::{Change, End, Kind};
use super::keep::launched;
use super::links::Links;
use super::local::Local;
use super::observed::{JobKind, Ledger};
use super::unit::{Case, Next};
use fleet_model::readiness::{ActiveState, Role};
use fleet_model::{Finish, Progress, Step, UnitName};
use std::time::Duration;

/// The next step of the wait, unless it is over.
pub(super) fn wait(case: &Case, ledger: &Ledger, change: Change) -> Option<Next> {
    let note = |waits_since, cut| {
        Some(Next::record(Ledger {
            waits_since,
            cut,
            timed: case.links.is_timed(case.name),
            ..ledger.clone()
        }))
    };
    let limit_of = |name: &UnitName| limit(name, case.node.units.get(name)?, case.links, change);
    let dependents = case.dependents().into_iter().flat_map(|it| &it.running);
    let making_way = (change == Change::Update).then(|| {
        let starts = case.local.wanted().is_some_and(|(it, _)| launched(it));
        let starts = starts || super::dependents::is_pulled_in(case, ledger);
        let conflicting = starts.then(|| case.links.conflicting_with(case.name));
        let conflicting = conflicting.into_iter().flatten();
        conflicting.chain(case.links.making_way_for(case.name))
    });
    let stopped = dependents.chain(making_way.into_iter().flatten());
    let stopped = stopped.chain([case.name]).filter_map(limit_of).max();
    // A job's own trigger goes first, or the next run might begin. Any other serves meanwhile.
    let triggered = case
        .local
        .files()
        .and_then(|it| it.wiring.triggers.as_ref());
    let triggered = triggered.and_then(|it| case.node.units.get_key_value(it));
    let starts_a_job = triggered.is_some_and(|(name, it)| kind(name, it, case.links) == Kind::Job);
    let in_group = (change == Change::Move && !starts_a_job)
        .then(|| case.links.leaves_with_job(case.name).and_then(limit_of));
    let handlers = (change == Change::Move).then(|| handlers(case));
    let beside = in_group.flatten().max(handlers.flatten());
    match (stopped.max(beside), ledger.waits_since) {
        (None, None) => None,
        (None, Some(_)) => note(None, false),
        (Some(_), None) => note(Some(case.now), false),
        (Some(limit), Some(since)) if case.now < since + limit => Some(Next::Rest(
            Progress::Working(Step::Stopping),
            Some(since + limit),
        )),
        (Some(_), since) if stopped.is_some() && !ledger.cut => note(since, true),
        (Some(_), Some(_)) => None,
    }
}

/// Of a job: how long its move waits for the handlers that run. They are the last part of its run.
pub(super) fn handlers(case: &Case) -> Option<Duration> {
    let held = case.local.held.as_ref()?;
    if held.wiring.handlers.is_empty() || kind(case.name, case.local, case.links) != Kind::Job {
        return None;
    }
    let names = held.wiring.handlers.iter();
    let names = names.flat_map(|name| [Some(name.clone()), name.template()]);
    let here = names.filter_map(|name| case.node.units.get_key_value(&name?));
    let limits = here.filter_map(|(name, local)| limit(name, local, case.links, Change::Move));
    // The job itself may have used up its time.
    Some(limits.max()?.saturating_add(held.nature.finish_time))
}

/// The kind of the version that the machine has.
pub(super) fn kind(name: &UnitName, local: &Local, links: &Links) -> Kind {
    match &local.held {
        _ if links.is_timed(name) => Kind::Job,
        Some(held) => held.nature.row().kind,
        None => Kind::of(name, Role::Lasting),
    }
}

/// Of a job whose trigger could keep it running for ever: has its next run wait for the change
/// that is waiting for this one.
pub(super) fn defer_next_run(case: &Case, ledger: &Ledger) -> Option<Next> {
    let runs = !ledger.deferring && case.seen.state.is_running();
    let changing = case.node.units.get(runs.then(|| holds_up(case))??)?;
    changing.ledger.as_ref()?.waits_since.map(|_| {
        Next::record(Ledger {
            deferring: true,
            ..ledger.clone()
        })
    })
}

/// Of a job with a trigger: a unit that is about to change, and whose stop would take it down.
pub(super) fn holds_up<'a>(case: &Case<'a>) -> Option<&'a UnitName> {
    let Case {
        name, local, links, ..
    } = *case;
    let may_run_again = links.is_triggered(name) && kind(name, local, links) == Kind::Job;
    may_run_again.then(|| links.about_to_fall_with(name))?
}

/// How long the change waits for this unit, if it is a job that is running.
pub(super) fn limit(
    name: &UnitName,
    local: &Local,
    links: &Links,
    change: Change,
) -> Option<Duration> {
    let (seen, held) = (local.seen.as_ref()?, local.held.as_ref()?);
    // An update runs the new version for a start that is still queued. A move would lose it.
    let is_queued =
        change == Change::Move && (seen.has_job(JobKind::Start) || seen.starts_an_instance);
    let is_in_a_run = match seen.state {
        // A oneshot that is active has ended. A template is active while an instance runs.
        ActiveState::Active => seen.is_up() && (name.is_template() || links.is_timed(name)),
        ActiveState::Activating => true,
        _ => is_queued,
    };
    let runs = is_in_a_run && !seen.awaits_restart;
    let deferred = local.ledger.as_ref()?.deferring && !seen.state.is_running();
    // The newest word counts, so that an operator can shorten the wait.
    let newest = local.assignment.as_ref().map_or(held, |(_, files)| files);
    let waits = kind(name, local, links).row().end(change) == End::StopAfterItsRun;
    (waits && runs && !deferred).then_some(newest.nature.finish_time)
}

/// What the unit's status says of all this.
pub(super) fn state(local: &Local) -> Option<Finish> {
    match &local.ledger {
        Some(ledger) if ledger.waits_since.is_some() => Some(Finish::Waiting),
        Some(ledger) => {
            // The cut of an earlier update says nothing of the change that is now under way.
            let is_current = local
                .wanted()
                .is_some_and(|(_, it)| it.version == ledger.version);
            (ledger.cut && (ledger.closed || is_current)).then_some(Finish::Cut)
        }
        None => local.memo.left_cut.then_some(Finish::Cut),
    }
}
