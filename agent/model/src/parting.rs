//! What outlasts a copy: a status is deleted with its assignment, and two facts in it are needed
//! afterwards.

use crate::{Assignment, Cause, MachineId, Rules, Serial, Status, UnitName};
use serde::{Deserialize, Serialize};

/// How a unit last left a machine. Whoever deletes an assignment replaces or deletes this record
/// in the same transaction, so no change of leader and no slow watch can lose it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parting {
    pub machine: MachineId,
    /// The [`crate::Unit::serial`] of the assignment.
    pub serial: Serial,
    /// A timer's [`Status::last_run`], for its next machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_run: Option<u64>,
    /// The machine stopped a running job, because `FinishSec=` had run out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

impl Parting {
    /// What is left of a copy with this final status, if anything is. `known` is a last run that
    /// was reported before.
    pub fn of(
        name: &UnitName,
        machine: &MachineId,
        assignment: &Assignment,
        status: Option<&Status>,
        known: Option<u64>,
    ) -> Option<Self> {
        let reported = status.and_then(|status| status.last_run);
        let last_run = reported.max(known).max(assignment.last_run);
        // Each machine has runs of its own.
        let last_run = last_run.filter(|_| !Rules::of(name, &assignment.unit.file()).global);
        let cut = status.is_some_and(Status::was_cut);
        let is_destroyed = assignment.withdrawn == Some(Cause::Destroyed);
        ((cut || last_run.is_some()) && !is_destroyed).then(|| Self {
            machine: machine.clone(),
            serial: assignment.unit.serial,
            last_run,
            cut,
        })
    }
}
