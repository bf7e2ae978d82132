//! An update that needs no stop.

use super::change::Update;
use super::files::Files;
use super::keep::launched;
use super::observed::{Ledger, Origin, Reloading, Run};
use super::readiness::is_unwell;
use super::unit::{Case, Next};
use fleet_model::Assignment;

/// Takes the new version as the one that runs, if a reload is all that it needs.
pub(super) fn update(
    case: &Case,
    assignment: &Assignment,
    new: &Files,
    ledger: &Ledger,
) -> Option<Next> {
    let old = case.local.held.as_ref()?;
    let is_up = case.source.origin == Origin::Ours && case.seen.is_up();
    // One that is unwell gets a fresh start, or its last verdict would condemn the new settings.
    if is_up
        && old.process_version == new.process_version
        && !is_unwell(case.local, case.node, case.now)
    {
        let has = match ledger.reloading {
            Some(Reloading::Owed { has }) => has,
            _ => ledger.version,
        };
        return Some(Next::record(Ledger {
            version: new.version,
            reloading: Some(Reloading::Owed { has }),
            ..ledger.clone()
        }));
    }
    let update = new.nature.row().update;
    let may_stay = is_up || update == Update::InPlace;
    if !may_stay || update.needs_stop(|| [old.own_file(), new.own_file()]) {
        return None;
    }
    let unit = &assignment.unit;
    let mut next = Ledger {
        version: new.version,
        extras: None,
        ..ledger.clone()
    };
    // A new version raises both counters. A stop that came after it is still owed.
    if unit.stop <= unit.start {
        next.stop = unit.stop;
    }
    // The start pulls in what the new version wants.
    if launched(assignment) && ledger.run != Run::Stopping {
        next = Ledger {
            start: unit.start,
            stays_up: true,
            ..next.with(Run::Owed { since: case.now })
        };
    }
    Some(Next::record(next))
}
