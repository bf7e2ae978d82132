//! Words a problem, by what it is about.

use super::records::Records;
use fleet_model::why::{Problem, ProblemKind};
use fleet_model::{MachineId, UnitName};
use std::fmt::Display;

/// What is wrong, and what to do about it.
#[derive(Clone)]
pub struct Finding {
    pub kind: ProblemKind,
    pub what: String,
    advice: String,
}

impl Finding {
    pub fn new(kind: ProblemKind, what: impl Display, advice: impl Display) -> Self {
        Self {
            kind,
            what: what.to_string(),
            advice: advice.to_string(),
        }
    }

    pub fn of_cluster(self) -> Problem {
        Problem {
            kind: self.kind,
            unit: None,
            machine: None,
            message: self.what,
            advice: self.advice,
        }
    }

    /// `machine NAME WHAT`.
    pub fn of_machine(self, records: &Records, id: &MachineId) -> Problem {
        let machine = records.named(id);
        Problem {
            message: format!("machine {machine} {}", self.what),
            machine: Some(machine),
            ..self.of_cluster()
        }
    }

    /// `UNIT on MACHINE: WHAT`.
    pub fn of_unit(self, records: &Records, name: &UnitName, on: Option<&MachineId>) -> Problem {
        let machine = on.map(|id| records.named(id));
        let on: String = machine.iter().map(|it| format!(" on {it}")).collect();
        Problem {
            message: format!("{name}{on}: {}", self.what),
            unit: Some(name.clone()),
            machine,
            ..self.of_cluster()
        }
    }
}
