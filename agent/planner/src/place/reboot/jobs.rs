//! The jobs that run on a machine, and that no drain has moved.

use crate::place::state::{Condition, MachineState, State};
use fleet_model::readiness::{Role, remains_after_exit};
use fleet_model::{MachineId, Reason, State as Desired, Unit, UnitFile, UnitName, Wiring};
use std::time::Duration;

/// Each with its `FinishSec=`.
pub fn running<'a>(state: &'a State, id: &MachineId) -> Vec<(&'a UnitName, Duration)> {
    let Some(machine) = state.machine(id) else {
        return Vec::new();
    };
    let mut jobs = Vec::new();
    for (name, copy) in machine.copies().chain(machine.companions()) {
        if state.last_report(id, name).is_some_and(|it| it.is_running)
            && is_in_a_run(
                name,
                &copy.assignment.unit,
                &state.condition(id, name),
                machine,
            )
        {
            jobs.push((name, copy.rules.update.finish));
        }
    }
    jobs
}

/// Of a copy that systemd has up, or on its way up or down.
fn is_in_a_run(name: &UnitName, unit: &Unit, condition: &Condition, on: &MachineState) -> bool {
    let file = unit.file();
    match (Role::of(name, &file), condition) {
        (
            _,
            Condition::Failed(Reason::Failed {
                restarting: true, ..
            }),
        ) => false,
        (Role::Job, Condition::Ready) => !remains_after_exit(&file),
        (Role::Job, _) => true,
        (Role::Lasting, _) => {
            unit.desired != Desired::Launched && may_run_to_an_end(&file) && is_timed(name, on)
        }
        (Role::Trigger, _) => false,
    }
}

fn may_run_to_an_end(file: &UnitFile) -> bool {
    let last = |key| file.values("Service", key).last().unwrap_or_default();
    matches!(last("Type"), "" | "simple" | "exec" | "idle")
        && last("Restart") != "always"
        && !remains_after_exit(file)
}

fn is_timed(name: &UnitName, machine: &MachineState) -> bool {
    let mut timers = machine.copies().filter(|(it, _)| it.kind() == "timer");
    timers.any(|(timer, copy)| {
        Wiring::of(timer, &copy.assignment.unit.file())
            .triggers
            .as_ref()
            == Some(name)
    })
}
