//! An assignment renders to a set of units: the user's, and the helpers that it asks for.
//!
//! Each helper becomes a unit of its own here, with its owner's counters and in its owner's group.
//! So it is written, gated, stopped and removed by the same steps, and only the report, which
//! speaks of assignments, has to tell the two apart.

use super::node::Node;
use super::report::Report;
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, Progress, Status, Step, Unit, UnitName, UnitText};
use std::collections::BTreeSet;

/// The names and texts of the helpers that an assignment asks for.
pub type Helpers = fn(&UnitName, &Assignment) -> Vec<(UnitName, UnitText)>;

/// What a helper is asked to do: all that its owner is.
pub(super) fn assignment(text: UnitText, owner: &Assignment) -> Assignment {
    let extras = Default::default();
    Assignment {
        unit: Unit {
            text,
            extras,
            ..owner.unit.clone()
        },
        last_run: None,
        ..owner.clone()
    }
}

/// Makes the report speak of each set as its owner: no further along than any of its units, and
/// not released while one is left.
pub(super) fn fold(report: &mut Report, node: &Node) {
    let owned = (node.units.iter()).filter_map(|(name, local)| Some((name, local.owner()?)));
    let mut gone = BTreeSet::new();
    for (name, owner) in owned {
        report.released.remove(name);
        report.parting.remove(name);
        let Some(helper) = report.units.remove(name) else {
            continue;
        };
        if report.released.remove(owner) || !report.units.contains_key(owner) {
            gone.insert(owner);
            let last = report.parting.remove(owner).unwrap_or(helper);
            let status = Status {
                progress: Progress::Working(Step::Removing),
                readiness: Some(Readiness::Leaving),
                ..last
            };
            report.units.insert(owner.clone(), status);
        } else if let Some(status) = report.units.get_mut(owner)
            && !gone.contains(owner)
        {
            if status.progress == Progress::Settled {
                status.progress = helper.progress;
            }
            let is_well = |it: &Option<Readiness>| {
                use Readiness::{Done, Ready, Skipped, Stopped};
                matches!(it, Some(Ready | Done | Skipped | Stopped))
            };
            if is_well(&status.readiness) && !is_well(&helper.readiness) {
                status.readiness = helper.readiness;
            }
        }
    }
}
