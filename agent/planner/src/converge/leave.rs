//! Removing or replacing a unit. Its old text stays until the last stop command has run.

use super::keep::launched;
use super::node::Task;
use super::observed::{JobKind, Ledger, Run};
use super::unit::{Case, Next, shadow};
use fleet_generator::Entry;
use fleet_model::{Cause, Step};

pub(super) fn next(case: &Case, ledger: &Ledger) -> Next {
    let held = case.local.held.as_ref();
    let marked = held.is_some_and(|held| held.entry.stopping);
    if !ledger.closed {
        // A full disk must not keep a unit running that may already run elsewhere. A replacement
        // waits, though: its new version could not be saved either.
        let replaced = case.local.wanted().is_some_and(|(it, _)| launched(it));
        let unmarked = case.local.failed_at(Task::Save) && !replaced;
        return match held {
            Some(held) if !marked && !unmarked => Next::Save(Some(Entry {
                stopping: true,
                ..held.entry.clone()
            })),
            _ => Next::record(Ledger {
                closed: true,
                ..ledger.with(Run::Rest)
            }),
        };
    }
    // A unit that hides ours is the machine's, and is never touched.
    let ours = shadow(case.source).is_none();
    if ours && case.seen.is_busy() {
        return match case.seen.has_job(JobKind::Stop) {
            true => Next::working(Step::Stopping),
            false => Next::Stop(Some(cause(case))),
        };
    }
    let wanted = case.local.wanted().map(|(_, files)| files.version);
    if marked || (case.has_word() && held.is_some_and(|held| Some(held.version) != wanted)) {
        return match case.local.wanted() {
            Some((_, files)) => Next::Save(Some(files.entry.clone())),
            None if case.has_word() => Next::Save(None),
            None => Next::working(Step::Removing),
        };
    }
    if !case.local.memo.reloaded {
        Next::Reload
    } else if ours && case.seen.has_failed() && !case.local.memo.reset {
        Next::ResetFailed
    } else {
        Next::Record(held.map(|held| case.fresh_ledger(held)))
    }
}

fn cause(case: &Case) -> Cause {
    match &case.local.assignment {
        Some((assignment, _)) => assignment.withdrawn.clone().unwrap_or(Cause::Replaced),
        None if case.node.adopting => Cause::NotInStore,
        // An orderly removal always comes as a withdrawn assignment.
        None if case.has_word() => Cause::MachineLost,
        None => Cause::Unknown,
    }
}
