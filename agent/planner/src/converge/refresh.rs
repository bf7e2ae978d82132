//! A service is reloaded when a list of `Discover=`, or a file of `Config=`, has changed.
//!
//! The lists are on the disk before the node hears of them. The ledger has a digest of those that
//! the service has read, so a change outlasts the agent. A list that has changed never gets an
//! earlier digest again, since the service may have read it at any moment.

use super::files::Files;
use super::node::Task;
use super::observed::{Ledger, Reloading};
use super::unit::{Case, Next};
use fleet_model::{Hash, Step};

/// The lists that the service has yet to read, as one digest.
fn unread_lists(case: &Case, files: &Files, ledger: &Ledger) -> Option<Hash> {
    if files.serving.discover.is_empty() {
        return None;
    }
    let mut all = String::new();
    for name in &files.serving.discover {
        all += &case.node.lists.get(name)?.to_string();
    }
    Some(Hash::of(all.as_bytes())).filter(|digest| ledger.discovered != Some(*digest))
}

/// Tells one reload from the next. New settings go first, and have their version.
fn unread(case: &Case, files: &Files, ledger: &Ledger) -> Option<Hash> {
    match ledger.reloading {
        Some(Reloading::Owed { .. }) => Some(files.version),
        _ => unread_lists(case, files, ledger),
    }
}

/// Notes them as read if a reload has given them to the service, or its next start will.
pub(super) fn note(case: &Case, files: &Files, ledger: &Ledger) -> Option<Next> {
    let digest = unread(case, files, ledger)?;
    let will_read = !case.seen.is_busy() && case.local.seen_is_current;
    let has_read = case.local.memo.refresh.as_deref() == Some(&Refresh::Done(digest));
    // Going back must end even if no reload works, and the service has those settings already.
    let has_them = ledger.reloading == Some(Reloading::Owed { has: files.version })
        && case.local.failed_at(Task::Refresh);
    (will_read || has_read || has_them || !files.nature.can_reload).then(|| {
        let mut next = ledger.clone();
        match ledger.reloading {
            Some(Reloading::Owed { .. }) => {
                next.reloading = has_read.then_some(Reloading::DoneAt(case.now))
            }
            _ => next.discovered = Some(digest),
        }
        Next::record(next)
    })
}

/// For a service that the agent has nothing else to do about.
pub(super) fn next(case: &Case, files: &Files, ledger: &Ledger) -> Option<Next> {
    let digest = unread(case, files, ledger)?;
    // A reload that is under way may have read the last list.
    let is_at_rest = case.seen.is_up() && case.seen.job.is_none() && case.local.seen_is_current;
    match is_at_rest {
        true => Some(Next::Refresh(digest)),
        // A further try is no news.
        false => ledger.owes_reload().then(|| match &case.local.trouble {
            Some(it) if it.task == Task::Refresh => Next::blocked(it.reason.clone()),
            _ => Next::working(Step::Loading),
        }),
    }
}

/// The last reload that the agent asked for, with the digest that it was for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refresh {
    Queued { job: u32, digest: Hash },
    Done(Hash),
}
