//! `RunOnce=`: a job starts only after the store has its claim on the version.
//!
//! | The ledger's attempt | Means |
//! |---|---|
//! | claimed | The report asks the member to store it. |
//! | claimed, and `may_run` | The store has it. The gate is open, and the job starts like any other. |
//! | an outcome | This version has had its run, here or elsewhere. |

use super::files::Files;
use super::keep::{self, launched, owes_stop};
use super::observed::{Ledger, Reached, Run};
use super::unit::{Case, Next};
use fleet_model::once::{Attempt, Outcome};
use fleet_model::readiness::ActiveState;
use fleet_model::{Assignment, Progress, Reason, Serial, Step};

/// Takes an attempt to its end, whatever is to become of the unit afterwards.
pub(super) fn follow(case: &Case, ledger: &Ledger) -> Option<Next> {
    let attempt = ledger.attempt.as_deref()?;
    let runs = case.node.runs.get(case.name);
    let is_claimed = runs.and_then(|it| it.outcome_of(attempt)) == Some(&Outcome::Claimed);
    let wait = || Some(Next::working(Step::Starting));
    if attempt.outcome != Outcome::Claimed {
        // An accepted store has other counters, and they ask for no further run.
        let start = case.local.wanted().map(|(it, _)| it.unit.start);
        let is_adopted = case.node.adopting && is_claimed;
        if let Some(start) = start.filter(|it| is_adopted && *it != attempt.start) {
            return Some(Next::record(answering(ledger, attempt, start)));
        }
        // Only the ledger has the outcome so far, and the next version gets a new one.
        return wait().filter(|_| is_claimed);
    }
    let wanted = case.local.wanted().filter(|(it, files)| {
        files.version == attempt.version && launched(it) && it.unit.stop == ledger.stop
    });
    let is_owed = match ledger.may_run {
        true => matches!(ledger.run, Run::Owed { .. }),
        false => is_claimed,
    };
    let is_under_way = ledger.may_run
        && matches!(ledger.run, Run::Starting { .. })
        && case.local.seen_is_current
        && is_running(case);
    // This run answers a request that comes before it is seen to end. The store must hear that
    // before it begins, or another machine would answer the request too.
    if let Some((assignment, _)) = wanted.filter(|_| is_owed || is_under_way) {
        let start = assignment.unit.start;
        if attempt.start != start {
            return Some(Next::record(Ledger {
                // The run stays owed since the first request, for which it may have been made.
                start: if ledger.may_run { start } else { ledger.start },
                ..answering(ledger, attempt, start)
            }));
        }
        let stored = runs.and_then(|it| it.of(attempt.version));
        if is_owed && is_claimed && stored.is_some_and(|it| it.start != start) {
            return wait();
        }
    }
    match wanted {
        _ if ledger.may_run => in_flight(case, ledger, attempt, wanted.is_some()),
        None if !case.has_word() => None,
        Some((assignment, _)) if is_claimed => Some(Next::record(Ledger {
            may_run: true,
            start: assignment.unit.start,
            ..ledger.with(Run::Owed { since: case.now })
        })),
        Some((assignment, _)) if assignment.unit.start == attempt.start => {
            // The store may refuse the claim, for a run that it has learned of since.
            let is_refused = runs.is_some_and(|it| {
                it.of(attempt.version)
                    .is_some_and(|it| is_final(it, assignment))
            });
            match is_refused {
                true => Some(end(ledger, attempt, Outcome::NotRun)),
                false => wait(),
            }
        }
        _ => Some(end(ledger, attempt, Outcome::NotRun)),
    }
}

/// The ledger whose attempt answers this request to start.
fn answering(ledger: &Ledger, attempt: &Attempt, start: Serial) -> Ledger {
    let attempt = Attempt {
        start,
        ..attempt.clone()
    };
    Ledger {
        attempt: Some(attempt.into()),
        ..ledger.clone()
    }
}

fn in_flight(case: &Case, ledger: &Ledger, attempt: &Attempt, is_wanted: bool) -> Option<Next> {
    let (seen, memo) = (case.seen, &case.local.memo);
    let is_running = is_running(case) || !case.local.seen_is_current;
    let outcome = match &ledger.run {
        _ if ledger.closed => stopped(),
        Run::Owed { .. } if is_wanted || !case.has_word() => return None,
        Run::Owed { .. } if memo.unsent => Outcome::NotRun,
        Run::Owed { since } if memo.job.is_some() || seen.is_busy() => {
            return Some(Next::record(ledger.with(Run::Starting { since: *since })));
        }
        Run::Owed { .. } | Run::Fenced => Outcome::Unknown,
        Run::Starting { since } => {
            let next = keep::starting(case, case.local.held.as_ref()?, ledger, *since);
            return Some(next).filter(|it| !matches!(it, Next::Rest(..)));
        }
        Run::Stopping | Run::Displaced { .. } => stopped(),
        Run::Rest | Run::Failed { .. } if is_running => return None,
        Run::Failed { result } => Outcome::Failed {
            detail: (seen.failure.clone())
                .unwrap_or_else(|| format!("its start job ended with the result {result}")),
        },
        // An unmet condition has used up nothing.
        Run::Rest if ledger.skipped => Outcome::NotRun,
        Run::Rest => by_systemd(case),
    };
    Some(end(ledger, attempt, outcome))
}

fn is_running(case: &Case) -> bool {
    case.seen.job.is_some() || (case.seen.is_busy() && case.seen.state != ActiveState::Active)
}

fn by_systemd(case: &Case) -> Outcome {
    let failure = case.seen.failure.clone();
    failure.map_or(Outcome::Done, |detail| Outcome::Failed { detail })
}

fn stopped() -> Outcome {
    let detail = "it was stopped before its end".into();
    Outcome::Failed { detail }
}

fn end(ledger: &Ledger, attempt: &Attempt, outcome: Outcome) -> Next {
    let run = match ledger.run {
        Run::Stopping => Run::Stopping,
        _ => Run::Rest,
    };
    let attempt = Attempt {
        start: attempt.start.max(ledger.start),
        outcome,
        ..attempt.clone()
    };
    Next::record(Ledger {
        attempt: Some(attempt.into()),
        may_run: false,
        skipped: ledger.skipped && ledger.may_run,
        ..ledger.with(run)
    })
}

/// Whether the attempt stands, so that this assignment calls for no other.
fn is_final(attempt: &Attempt, assignment: &Assignment) -> bool {
    match attempt.outcome {
        Outcome::NotRun => false,
        Outcome::Done | Outcome::Other(_) => true,
        _ => attempt.start == assignment.unit.start,
    }
}

/// Whether the ledger knows more than the store, which is behind, or has forgotten a run in a restore.
fn is_ahead(
    own: &Attempt,
    stored: Option<&Attempt>,
    assignment: &Assignment,
    adopting: bool,
) -> bool {
    let is_current = own.start == assignment.unit.start;
    let is_done = own.outcome == Outcome::Done;
    // A success outlasts a new request, unless that may be a namesake's, which comes with a new stop.
    let stands = (is_current && own.outcome != Outcome::NotRun)
        || (is_done && assignment.unit.stop <= own.start);
    match stored {
        // What the ledger knows must outlast a record that cannot be read.
        Some(stored) if stored.is_assumed() => stands,
        _ if own.is_assumed() => false,
        Some(stored) if stored.token == own.token => stored.outcome != Outcome::Done,
        Some(stored) if matches!(stored.outcome, Outcome::Done | Outcome::Other(_)) => false,
        // A restore may have brought an earlier attempt back, with or without its outcome.
        Some(stored) => {
            (stored.start < own.start && stands) || (is_done && (is_current || adopting))
        }
        // With no record and a new request, the unit was destroyed and made again.
        None => is_current || adopting,
    }
}

/// What takes the place of the start, unless the job may run.
pub(super) fn start(
    case: &Case,
    assignment: &Assignment,
    files: &Files,
    ledger: &Ledger,
) -> Option<Next> {
    if !files.nature.runs_once || owes_stop(assignment, ledger) {
        return None;
    }
    let start = assignment.unit.start;
    if ledger.may_run {
        // A second start job would join the run only if that is not over by then.
        let has_begun = !matches!(ledger.run, Run::Owed { .. });
        return (has_begun && ledger.start != start).then(|| Next::working(Step::Starting));
    }
    let stored = case
        .node
        .runs
        .get(case.name)
        .and_then(|it| it.of(files.version));
    let stands = |it: &&Attempt| match it.outcome {
        Outcome::NotRun => false,
        _ => is_final(it, assignment) || case.node.adopting,
    };
    let own = ledger.attempt.as_deref();
    let own = own.filter(|it| is_ahead(it, stored, assignment, case.node.adopting));
    let is_skipped =
        |it: &&Attempt| ledger.skipped && (it.version, it.start) == (files.version, start);
    let skipped = ledger.attempt.as_deref().filter(is_skipped);
    let has_run =
        case.seen.has_failed() || !files.nature.was_skipped(Some(case.local.memo.reached));
    if skipped.is_some() && !(has_run && case.local.seen_is_current) {
        return Some(Next::Rest(Progress::Settled, None));
    }
    let waived = assignment.unit.is_start_waived().then_some(Attempt {
        version: files.version,
        start,
        token: Attempt::UNCLAIMED,
        machine: None,
        outcome: Outcome::Done,
    });
    let past = (waived.as_ref().or(skipped)).or(own.or(stored).filter(stands));
    let Some(past) = past else {
        return Some(claim(case, assignment, files, ledger));
    };
    let was_triggered = case.local.memo.reached != Reached::Nothing || case.seen.has_failed();
    let outcome = match &past.outcome {
        Outcome::Done | Outcome::Other(_) => past.outcome.clone(),
        _ if is_running(case) => return Some(Next::working(Step::Starting)),
        // The claim is not this boot's.
        Outcome::Claimed => Outcome::Unknown,
        _ if was_triggered && case.local.seen_is_current => by_systemd(case),
        outcome => outcome.clone(),
    };
    let past = Attempt {
        start,
        outcome,
        ..past.clone()
    };
    if ledger.attempt.as_deref() != Some(&past)
        || (ledger.start, &ledger.run) != (start, &Run::Rest)
    {
        return Some(Next::record(Ledger {
            start,
            attempt: Some(past.into()),
            ..ledger.with(Run::Rest)
        }));
    }
    let (machine, outcome) = (past.machine, past.outcome);
    Some(match outcome {
        Outcome::Done => Next::Rest(Progress::Settled, None),
        Outcome::Failed { detail } => Next::blocked(Reason::RunFailed { detail }),
        _ => Next::blocked(Reason::RunUnknown { machine }),
    })
}

/// Claims the version as late as can be, since a claim that is lost with its machine needs a person.
fn claim(case: &Case, assignment: &Assignment, files: &Files, ledger: &Ledger) -> Next {
    if assignment.start_held {
        return Next::working(Step::Loading);
    }
    keep::hindrance(case, files).unwrap_or_else(|| {
        let attempt = Attempt {
            version: files.version,
            start: assignment.unit.start,
            token: case.now.as_nanos().try_into().unwrap_or_default(),
            machine: None,
            outcome: Outcome::Claimed,
        };
        Next::record(Ledger {
            attempt: Some(attempt.into()),
            ..ledger.clone()
        })
    })
}
