//! A unit that stays: its stops and starts, each acted on once.

use super::files::Files;
use super::observed::{JobKind, Ledger, Origin, Reached, Run};
use super::unit::{Case, Next, not_loaded, shadow};
use super::{assets, dependents, finish, once, ports, refresh, triggers};
use crate::Time;
use fleet_generator::Entry;
use fleet_model::readiness::ActiveState;
use fleet_model::{Assignment, Progress, Reason, State, Step, UnitName};
use std::collections::BTreeMap;
use std::time::Duration;

/// The start job of a plain daemon ends before its program has run at all. The start counts once
/// the unit has been quiet for this long and all its threads wait for something.
const PROBATION: Duration = Duration::from_millis(10);
/// A service that stays busy is looked at less and less often, by this much each time.
const PROBATION_STEP: Duration = Duration::from_millis(25);
/// A service that never waits is simply busy.
const LONGEST_PROBATION: Duration = Duration::from_secs(2);

pub(super) fn launched(assignment: &Assignment) -> bool {
    assignment.unit.desired == State::Launched
}

pub(super) fn owes_stop(assignment: &Assignment, ledger: &Ledger) -> bool {
    ledger.stop != assignment.unit.stop || (!launched(assignment) && ledger.start != 0)
}

pub(super) fn next(case: &Case, assignment: &Assignment, files: &Files, ledger: &Ledger) -> Next {
    // Stops come before the snapshot, so that they work on a full disk.
    // New counters would make the node forget that the fence took the unit down.
    let next = taken_down(case, ledger)
        .or_else(|| adopt(case, assignment, ledger))
        .or_else(|| call_off(ledger))
        .or_else(|| finish::defer_next_run(case, ledger))
        .or_else(|| triggers::resume(case, ledger))
        .or_else(|| triggers::defer(case, ledger))
        .or_else(|| stop(case, assignment, ledger))
        .or_else(|| dependents::note_turned_away(case, files, ledger))
        .or_else(|| set_hold(case, ledger))
        .or_else(|| load(case, files, ledger))
        .or_else(|| refresh::note(case, files, ledger))
        .or_else(|| dependents::bring_back(case, assignment, ledger))
        .or_else(|| dependents::end_trial(case, files, ledger))
        .or_else(|| note_cycling(case, ledger));
    let next = next.unwrap_or_else(|| match launched(assignment) {
        true => once::start(case, assignment, files, ledger)
            .unwrap_or_else(|| start(case, assignment, files, ledger)),
        false => Next::Rest(Progress::Settled, None),
    });
    match next {
        Next::Rest(Progress::Settled, None) => refresh::next(case, files, ledger).unwrap_or(next),
        next => next,
    }
}

/// Whether the unit must not start yet. What runs already is left to `Restart=`.
pub(super) fn holds_start(case: &Case) -> bool {
    case.local.wanted().is_some_and(|(it, _)| it.start_held) && !case.seen.is_busy()
}

fn set_hold(case: &Case, ledger: &Ledger) -> Option<Next> {
    let start_held = holds_start(case);
    (ledger.start_held != start_held).then(|| {
        Next::record(Ledger {
            start_held,
            ..ledger.clone()
        })
    })
}

/// The move or the update that waited for a job is no longer asked for.
fn call_off(ledger: &Ledger) -> Option<Next> {
    ledger.waits_since.map(|_| {
        Next::record(Ledger {
            waits_since: None,
            timed: false,
            cut: false,
            ..ledger.clone()
        })
    })
}

fn note_cycling(case: &Case, ledger: &Ledger) -> Option<Next> {
    let cycling_since = case.local.memo.restarts.cycling_since;
    (ledger.run == Run::Rest && ledger.cycling_since != cycling_since).then(|| {
        Next::record(Ledger {
            cycling_since,
            ..ledger.clone()
        })
    })
}

/// Takes an accepted store's counters as already acted on.
fn adopt(case: &Case, assignment: &Assignment, ledger: &Ledger) -> Option<Next> {
    let start = if ledger.start == 0 {
        0
    } else {
        assignment.unit.start
    };
    let differs = (ledger.start, ledger.stop) != (start, assignment.unit.stop);
    (case.node.adopting && differs).then(|| {
        Next::record(Ledger {
            start,
            stop: assignment.unit.stop,
            ..ledger.clone()
        })
    })
}

/// Notes that the unit is about to go down for a reason that is the agent's to undo.
pub(super) fn taken_down(case: &Case, ledger: &Ledger) -> Option<Next> {
    let started = matches!(
        ledger.run,
        Run::Rest | Run::Owed { .. } | Run::Starting { .. } | Run::Failed { .. }
    );
    if ledger.start == 0 || !started {
        return None;
    }
    // In this very round, since a start of any fenced unit wipes out that the fence has tripped.
    let memo = &case.local.memo;
    if memo.fenced_out && !(matches!(ledger.run, Run::Owed { .. }) && memo.unsent) {
        return Some(Next::record(ledger.with(Run::Fenced)));
    }
    if let Some(by) = triggers::fell_with(case) {
        return Some(Next::record(ledger.with(Run::Displaced {
            by: by.clone(),
            until_started: false,
        })));
    }
    let by = case.links.falls_with(case.name)?;
    let removal = case.node.units.get(by)?.ledger.as_ref()?.closed;
    let stays = !case.seen.is_going_down() || case.seen.has_job(JobKind::Start);
    (case.seen.is_busy() && stays).then(|| {
        Next::record(ledger.with(Run::Displaced {
            by: by.clone(),
            until_started: !removal,
        }))
    })
}

/// Notes that a start has failed at the gate of a unit that it requires. Once that gate is open
/// again, nothing shows this.
pub(super) fn met_a_gate(case: &Case, ledger: &Ledger) -> Option<Next> {
    let (Run::Starting { since }, Some(held)) = (&ledger.run, &case.local.held) else {
        return None;
    };
    if case.seen.is_busy() || !requirement_is_going_down(case, held) {
        return None;
    }
    match case.local.memo.history {
        None => Some(Next::History(case.links.required_by(held))),
        Some(past) => (past.ran_at < Some(*since))
            .then(|| Next::record(ledger.with(Run::Owed { since: case.now }))),
    }
}

/// The gate of that unit fails a start of this one, and leaves no failed unit behind.
fn requirement_is_going_down(case: &Case, files: &Files) -> bool {
    let required = case.links.required_by(files);
    required.iter().any(|it| case.links.is_going_down(it))
}

/// With no word from the store: has the generator write the files that the agent could not.
pub(super) fn load_unasked(case: &Case) -> Option<Next> {
    let memo = &case.local.memo;
    let is_missing = case.source.origin == Origin::Nobody && memo.written;
    (is_missing && !memo.reloaded).then_some(Next::Reload)
}

/// With no word from the store: starts a unit that a boot would start, if an earlier agent died
/// before it did. The store may be reachable only through that unit.
pub(super) fn start_unasked(case: &Case, ledger: &Ledger) -> Option<Next> {
    let held = case.local.held.as_deref().filter(|it| it.entry.boot)?;
    let is_loaded = ledger.extras == Some(held.extras) && case.source.origin == Origin::Ours;
    // A start that met the gate would pass for one that was skipped, and not be made again.
    let is_held = ledger.start_held || held.entry.start_held;
    if case.local.aside || !is_loaded || ledger.stop != held.entry.stop || is_held {
        return None;
    }
    let next = match ledger.run {
        Run::Rest if ledger.start == 0 && !case.seen.is_busy() => Next::record(Ledger {
            start: held.entry.start,
            ..ledger.with(Run::Owed { since: case.now })
        }),
        Run::Owed { since } => owed_start(case, held, ledger, since),
        _ => return None,
    };
    case.await_word(Step::Starting).or(Some(next))
}

fn stop(case: &Case, assignment: &Assignment, ledger: &Ledger) -> Option<Next> {
    let makes_way = ledger.run != Run::Stopping && triggers::is_in_the_way(case);
    if (owes_stop(assignment, ledger) || makes_way) && case.runs_hidden().is_none() {
        let answer = case.dependents();
        if answer.is_none() && case.seen.is_busy() && case.local.is_ours() {
            return Some(Next::AskDependents);
        }
        return Some(Next::record(Ledger {
            start: 0,
            stop: assignment.unit.stop,
            took_down: dependents::taken_down(case, ledger),
            // Another of its sockets would start it again at once.
            deferring: ledger.deferring || makes_way,
            cut: false,
            on_trial: ledger.on_trial && makes_way,
            ..ledger.with(Run::Stopping)
        }));
    }
    if ledger.run != Run::Stopping {
        return None;
    }
    let asked = case.local.memo.job.is_some();
    // The failure of a service that a trigger will run again stays news, unless this stop
    // caused it.
    let still_counts = !asked && case.seen.has_failed() && case.links.is_triggered(case.name);
    let over = Next::record(Ledger {
        stopped_at: match still_counts {
            true => ledger.stopped_at.or(Some(Time::ZERO)),
            false => Some(case.now),
        },
        // What needs a unit that was told to stop must not pull it in again.
        took_down: match launched(assignment) || ledger.deferring {
            true => ledger.took_down.clone(),
            false => BTreeMap::new(),
        },
        ..ledger.with(Run::Rest)
    });
    Some(if shadow(case.source).is_some() || !case.seen.is_busy() {
        over
    } else if case.seen.has_job(JobKind::Stop) || (asked && case.seen.is_going_down()) {
        Next::working(Step::Stopping)
    } else if asked {
        // Something has started it again, as it may any loaded unit.
        over
    } else {
        Next::Stop(None)
    })
}

/// Brings the snapshot, the gate and systemd's copy up to date.
fn load(case: &Case, files: &Files, ledger: &Ledger) -> Option<Next> {
    let memo = &case.local.memo;
    // At rest both are the same files, and this is asked of every unit in every round.
    let is_saved = |held: &Files| std::ptr::eq(held, files) || held.entry == files.entry;
    let held = case.local.held.as_deref();
    if files.lacks_conversion() {
        return assets::fetch(case, files);
    }
    if !held.is_some_and(|it| is_saved(it) || starts_before_saving(it, files, ledger)) {
        // A change is taken back, but a reload may already have given it to systemd.
        if ledger.extras == Some(files.extras) && held.is_some_and(|it| it.extras != files.extras) {
            return Some(Next::record(Ledger {
                extras: None,
                ..ledger.clone()
            }));
        }
        // A job with `RunOnce=` gets a changed secret within one version.
        let fetch = held.filter(|it| it.assets != files.assets);
        let fetch = fetch.and_then(|_| assets::fetch(case, files));
        return fetch.or_else(|| Some(Next::Save(Some(files.entry.clone()))));
    }
    if case.node.confirmed && !ledger.confirmed {
        return Some(Next::record(Ledger {
            confirmed: true,
            extras: ledger
                .extras
                .filter(|_| !files.entry.changes_when_confirmed()),
            ..ledger.clone()
        }));
    }
    let changed = ledger.extras != Some(files.extras);
    let unseen = case.source.outdated || case.source.origin == Origin::Nobody;
    if (changed || unseen) && !memo.reloaded {
        return Some(Next::Reload);
    }
    if changed {
        return Some(Next::record(Ledger {
            text: files.text,
            extras: Some(files.extras),
            ..ledger.clone()
        }));
    }
    let loaded = case.source.origin == Origin::Ours && case.seen.is_loaded();
    let fault = || shadow(case.source).unwrap_or_else(|| not_loaded(case.seen, case.source));
    (!loaded).then(|| Next::blocked(fault()))
}

/// The end of a hold is saved after the start, so that a full disk does not keep the unit down.
fn starts_before_saving(held: &Files, files: &Files, ledger: &Ledger) -> bool {
    let is_owed = ledger.start != files.entry.start
        || matches!(ledger.run, Run::Owed { .. } | Run::Starting { .. });
    let released = || Entry {
        start_held: false,
        ..held.entry.clone()
    };
    is_owed && held.entry.start_held && released() == files.entry
}

fn start(case: &Case, assignment: &Assignment, files: &Files, ledger: &Ledger) -> Next {
    let become_ = |run| Next::record(ledger.with(run));
    let owed = Run::Owed { since: case.now };
    if ledger.start_held {
        return Next::working(Step::Loading);
    }
    // systemd would queue the start behind the stop, before the gate could shut.
    if assignment.start_held && case.seen.is_going_down() {
        return Next::working(Step::Stopping);
    }
    if ledger.start != assignment.unit.start {
        // Starting an active unit would run its finished dependencies again.
        let run = match ledger.run {
            _ if !case.seen.is_up() => owed,
            // It has yet to pass its probation.
            Run::Starting { since } => Run::Starting { since },
            _ => Run::Rest,
        };
        return Next::record(Ledger {
            start: assignment.unit.start,
            ..ledger.with(run)
        });
    }
    match &ledger.run {
        Run::Owed { since } => owed_start(case, files, ledger, *since),
        Run::Starting { since } => starting(case, files, ledger, *since),
        Run::Failed { .. } if case.seen.is_up() || has_run_since(case, files) => become_(Run::Rest),
        // systemd fails a trigger whose unit is missing, as it starts or as it fires.
        Run::Failed { .. } if case.local.memo.its_unit_arrived => become_(owed),
        Run::Rest if case.local.memo.its_unit_arrived && case.seen.has_failed() => become_(owed),
        Run::Failed { result } => Next::blocked(match failure(case) {
            Some(reason) => reason,
            None if result == "canceled" => Reason::StartCancelled,
            None => Reason::Failed {
                detail: format!("its start job ended with the result {result}"),
                restarting: case.seen.is_busy(),
            },
        }),
        Run::Displaced { .. } | Run::Fenced if case.seen.is_going_down() => {
            Next::working(Step::Stopping)
        }
        Run::Displaced { by, .. } if case.links.is_going_down(by) => Next::working(Step::Stopping),
        Run::Fenced if !case.local.seen_is_current => Next::working(Step::Stopping),
        Run::Displaced { .. } | Run::Fenced if case.seen.is_up() => become_(Run::Rest),
        Run::Displaced { by, until_started } if is_back(case, by, *until_started) => become_(owed),
        Run::Displaced { by, .. } if outlives(case, files, by) => become_(owed),
        Run::Displaced { by, .. } => Next::blocked(Reason::StoppedWith {
            dependency: by.clone(),
        }),
        Run::Fenced if case.node.confirmed => become_(owed),
        Run::Fenced => Next::blocked(Reason::Fenced),
        Run::Rest if ledger.skipped && case.seen.is_up() => become_(Run::Rest),
        Run::Rest | Run::Stopping => match failure(case) {
            Some(reason) => Next::blocked(reason),
            None => Next::Rest(Progress::Settled, None),
        },
    }
}

fn owed_start(case: &Case, files: &Files, ledger: &Ledger, since: Time) -> Next {
    let memo = &case.local.memo;
    let under_way = Next::record(ledger.with(Run::Starting { since }));
    if memo.job.is_some() || (case.seen.is_up() && !ledger.stays_up) {
        return under_way;
    }
    if !memo.unsent {
        // The agent died, or lost systemd, around the moment of asking.
        match memo.history {
            _ if case.seen.has_job(JobKind::Start) => return under_way,
            None => return Next::History(case.links.required_by(files)),
            Some(history) if history.ran_at >= Some(since) => return under_way,
            Some(_) => {}
        }
    }
    if let Some(next) = hindrance(case, files) {
        return next;
    }
    if ledger.deferring || triggers::awaits_trigger(case) {
        Next::working(Step::Loading)
    } else if !case.seen.is_up() && triggers::awaits_its_unit(case) {
        Next::AwaitItsUnit
    } else {
        Next::Start {
            reset: !memo.written && case.local.trouble.is_none() || case.seen.has_failed(),
        }
    }
}

/// What the store, or another unit of the machine, must do before this one may start.
pub(super) fn hindrance(case: &Case, files: &Files) -> Option<Next> {
    if files.needs_confirming() && !case.node.confirmed {
        return Some(Next::blocked(Reason::Unconfirmed));
    }
    // Someone may have removed them since the last start.
    if let Some(next) = assets::fetch(case, files) {
        return Some(next);
    }
    let mut needed = files.peers.iter().chain(&files.wiring.requires);
    if let Some(member) = needed.clone().find(|name| case.node.unread.contains(*name)) {
        let what = member.to_string();
        return Some(Next::blocked(Reason::SetAside { what }));
    }
    let waits_for = match case.has_word() {
        true => case.links.start_waits_for(case.name),
        // No unit is on its way then, but for one whose update is being finished.
        false => needed
            .find(|it| case.links.is_going_down(it))
            .map(|it| (it, false)),
    };
    match waits_for {
        Some((member, true)) => Some(Next::blocked(Reason::MemberNotLoaded {
            member: member.clone(),
        })),
        Some((_, false)) => Some(Next::working(Step::Loading)),
        None if case.local.exchanged && case.links.is_making_room() => {
            Some(Next::working(Step::Loading))
        }
        None => ports::await_release(case, files),
    }
}

pub(super) fn starting(case: &Case, files: &Files, ledger: &Ledger, since: Time) -> Next {
    let memo = &case.local.memo;
    let become_ = |run| Next::record(ledger.with(run));
    let again = Run::Owed { since: case.now };
    let ended = |reached| {
        Next::record(Ledger {
            skipped: case.seen.is_inactive() && files.nature.was_skipped(reached),
            ..ledger.with(Run::Rest)
        })
    };
    // The lease unit is a dependency too, and may have recovered since it failed the job.
    let fenced = case
        .local
        .wanted()
        .is_some_and(|(assignment, _)| assignment.fenced);
    match memo.job_result.as_deref() {
        None if case.seen.has_job(JobKind::Start) => Next::working(Step::Starting),
        // The job ended unseen. Only a unit that cannot have run is started again.
        None if case.seen.is_inactive() => match memo.history {
            None => Next::History(case.links.required_by(files)),
            Some(past)
                if past.ran_at < Some(since)
                    && (past.dependency_failed
                        || fenced
                        || requirement_is_going_down(case, files)) =>
            {
                become_(again)
            }
            Some(past) => ended(past.reached),
        },
        // What was seen before the job ended says nothing of how it went.
        _ if !case.local.seen_is_current && case.seen.job.is_some() => {
            Next::working(Step::Starting)
        }
        Some("dependency" | "assert") => become_(again),
        // Its program has ended, and how will show when systemd has cleaned up after it.
        None | Some("done" | "skipped")
            if files.wiring.is_daemon && case.seen.state == ActiveState::Deactivating =>
        {
            Next::working(Step::Starting)
        }
        None | Some("done" | "skipped") => {
            let limit = since.max(memo.job_ended_at) + LONGEST_PROBATION;
            let over = memo.proven || case.now >= limit;
            let pause = PROBATION + PROBATION_STEP * memo.probes;
            let due = (memo.quiet_since + pause).min(limit);
            if !files.wiring.is_daemon
                || case.seen.failure.is_some()
                || !case.seen.is_busy()
                || over
            {
                ended(Some(memo.reached))
            } else if case.now < due {
                Next::Rest(Progress::Working(Step::Starting), Some(due))
            } else {
                Next::Probe
            }
        }
        Some(result) => become_(Run::Failed {
            result: result.to_owned(),
        }),
    }
}

/// A job whose start failed has been run again, by a trigger or an admin, and that went well.
fn has_run_since(case: &Case, files: &Files) -> bool {
    files.nature.ends_with_its_job
        && case.local.memo.reached != Reached::Nothing
        && !case.seen.is_busy()
        && !case.seen.has_failed()
}

fn failure(case: &Case) -> Option<Reason> {
    case.seen.failure.clone().map(|detail| Reason::Failed {
        detail,
        restarting: !case.seen.has_failed(),
    })
}

fn is_back(case: &Case, name: &UnitName, until_started: bool) -> bool {
    case.node.units.get(name).is_some_and(|other| {
        let up = other.seen.as_ref().is_some_and(|seen| seen.is_up());
        let wanted = other.wanted();
        wanted.is_some_and(|(assignment, _)| !until_started || launched(assignment) || up)
    })
}

/// Whether the unit that took this one down has left, and this one does not need it, as a part does
/// not need its target. Without a mount, a service would find an empty directory.
fn outlives(case: &Case, files: &Files, name: &UnitName) -> bool {
    let has_left = !case.node.units.get(name).is_some_and(|it| it.is_here());
    let holds_data = ["mount", "automount", "swap", "device"].contains(&name.kind());
    has_left && !holds_data && !case.links.required_by(files).contains(name)
}
