//! Small judgements that the lists, the waits and `health` must make alike.

use fleet_model::readiness::Readiness;
use fleet_model::{MachineId, Plan, Progress, Reason, Rules, State, Status, Unit, UnitName};

pub fn is_global(name: &UnitName, unit: &Unit) -> bool {
    Rules::of(name, &unit.file()).global
}

/// Whether the engine has yet to answer the last write to a unit.
pub fn awaits_engine(unit: &Unit, plan: Option<&Plan>) -> bool {
    match plan {
        Some(plan) => plan.serial < unit.serial,
        None => unit.desired != State::Inactive,
    }
}

/// Whether a machine on hold would keep its copy of the unit once the store is accepted.
pub fn wants_copy(name: &UnitName, unit: &Unit, plan: &Plan, on: &MachineId) -> bool {
    let is_elsewhere = !plan.machines.is_empty() && !plan.machines.contains(on);
    // These go wherever their users are, and run nothing by themselves.
    let may_accompany =
        name.is_template() || (name.kind() == "slice" && unit.desired != State::Inactive);
    may_accompany
        || plan.companions.contains(on)
        || (unit.desired != State::Inactive && (!is_elsewhere || is_global(name, unit)))
}

/// Why a withdrawn copy cannot leave its machine, if its status says so.
pub fn prevents_stop(status: &Status) -> Option<&Reason> {
    let Progress::Blocked(reason) = &status.progress else {
        return None;
    };
    let prevents = match reason {
        Reason::StopRefused { .. } | Reason::DiskTrouble { .. } | Reason::SystemdTrouble { .. } => {
            true
        }
        // Only a move waits for a hidden unit, and only while that runs.
        Reason::Shadowed { .. } => status.readiness == Some(Readiness::Leaving),
        _ => false,
    };
    prevents.then_some(reason)
}
