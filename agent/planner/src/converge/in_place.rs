//! An update that needs no stop.

use super::change::Update;
use super::files::Files;
use super::keep::launched;
use super::observed::{Ledger, Origin, Run};
use super::unit::{Case, Next};
use fleet_model::{Assignment, UnitOption};

/// Takes the new version as the one that runs, if a reload is all that it needs.
pub(super) fn update(
    case: &Case,
    assignment: &Assignment,
    new: &Files,
    ledger: &Ledger,
) -> Option<Next> {
    let old = case.local.held.as_ref()?;
    let needs_no_stop = match new.nature.row().update {
        Update::InPlace => true,
        Update::RestartIfChanged => {
            case.source.origin == Origin::Ours
                && case.seen.is_up()
                && read_at_start(old) == read_at_start(new)
        }
        Update::Restart | Update::RestartAfterItsRun => false,
    };
    if !needs_no_stop {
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

/// The options that only a start applies.
fn read_at_start(files: &Files) -> Vec<UnitOption> {
    let counts = |it: &&UnitOption| match &*it.section {
        "Unit" => it.name.starts_with("Condition") || it.name.starts_with("Assert"),
        section => section != "Install" && !section.starts_with("X-"),
    };
    let file = files.own_file();
    file.options().iter().filter(counts).cloned().collect()
}
