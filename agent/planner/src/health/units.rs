//! Whether every wanted unit is ready, and every unwanted one is gone.

use super::problem::Finding;
use super::reasons::{awaits_engine, is_global, prevents_stop};
use super::records::Records;
use fleet_model::deploy::{Blocked, Rollout, Stage};
use fleet_model::moves::Stay;
use fleet_model::readiness::Readiness;
use fleet_model::why::{Exit, Problem, ProblemKind as Kind};
use fleet_model::{
    Assignment, Cause, MachineId, Naming, Plan, Progress, Reason, State, Status, Unit, UnitName,
    by_short_id,
};
use std::collections::BTreeSet;

pub fn problems(records: &Records) -> Vec<Problem> {
    // Such a unit has a problem already, and the rest of its records would mislead.
    let unreadable = records.unreadable.values();
    let set_aside: BTreeSet<&UnitName> = unreadable.filter_map(|it| it.unit.as_ref()).collect();

    let rollouts = records.rollouts.iter();
    let mut problems: Vec<Problem> = rollouts
        .filter_map(|(name, rollout)| of_rollout(records, name, rollout))
        .collect();
    for (name, unit) in &records.units {
        if !set_aside.contains(name) {
            problems.extend(of_placement(records, name, unit));
        }
    }
    for ((name, id), assignment) in &records.assignments {
        // An absent or held machine is a problem of its own, and says nothing of its copies.
        if records.is_present(id) && !records.is_on_hold(id) && !set_aside.contains(name) {
            let finding = of_copy(records, name, id, assignment);
            problems.extend(finding.map(|it| it.of_unit(records, name, Some(id))));
        }
    }
    problems
}

/// Whether the unit is up on all of its present machines, and has one.
pub fn is_active(records: &Records, name: &UnitName) -> bool {
    let machines = records
        .plans
        .get(name)
        .into_iter()
        .flat_map(|plan| match plan.only_companion {
            true => &plan.companions,
            false => &plan.machines,
        });
    let mut present = machines.filter(|id| records.is_present(id)).peekable();
    let is_up = |id| records.status(name, id).is_some_and(Status::is_up);
    present.peek().is_some() && present.all(is_up)
}

fn of_rollout(records: &Records, name: &str, rollout: &Rollout) -> Option<Problem> {
    if let Stage::Other(stage) = rollout.stage {
        let what = format!("rollout {name} is in a stage that this release does not know, {stage}");
        let advice = format!(
            "upgrade fleet-node here if a newer release wrote it; otherwise delete the record \
             rollouts/{name}"
        );
        return Some(Finding::new(Kind::Unknown, what, advice).of_cluster());
    }
    if let Some(Blocked { copy, reason, .. }) = &rollout.blocked {
        let what = format!("rollout {name} waits for {}: {reason}", copy.unit);
        return Some(Problem {
            unit: Some(copy.unit.clone()),
            machine: copy.machine.as_ref().map(|id| records.named(id)),
            ..Finding::new(Kind::Rollout, what, reason.advice(&copy.unit)).of_cluster()
        });
    }
    let failure = rollout.failure.as_ref()?;
    let unit = &failure.copy.unit;
    let what = format!("rollout {name} failed at {unit}: {}", failure.reason);
    let advice = format!("see `fleetctl journal {unit}`, correct the files and apply them again");
    // A unit that is gone leaves nothing to correct.
    records.units.contains_key(unit).then(|| Problem {
        unit: Some(unit.clone()),
        machine: failure.copy.machine.as_ref().map(|id| records.named(id)),
        ..Finding::new(Kind::Rollout, what, advice).of_cluster()
    })
}

/// What the engine has not done for a unit, or cannot do.
fn of_placement(records: &Records, name: &UnitName, unit: &Unit) -> Vec<Problem> {
    let plan = records.plans.get(name);
    let wait = of_wait(records, name, unit, plan, &by_short_id);
    let mut problems = Vec::from_iter(wait.map(|it| it.of_unit(records, name, None)));
    if let Some(plan) = plan
        && let Some(stay) = plan.stays().filter(|stay| stay.is_stuck())
    {
        for id in plan.machines.iter().filter(|id| records.is_present(id)) {
            let finding = of_stuck_move(stay, id, records.is_drained(id));
            problems.extend(finding.map(|it| it.of_unit(records, name, Some(id))));
        }
    }
    problems
}

/// Why the unit waits for a machine, or for its start.
pub fn of_wait(
    records: &Records,
    name: &UnitName,
    unit: &Unit,
    plan: Option<&Plan>,
    called: Naming,
) -> Option<Finding> {
    if let Some(reason) = plan.and_then(|plan| plan.pending.as_ref()) {
        let kind = match reason {
            Reason::AwaitingUnit { .. } => Kind::Starting,
            _ => Kind::Pending,
        };
        let is_told = is_wait_for_job(records, reason);
        return (!is_told).then(|| Finding::new(kind, reason.naming(called), reason.advice(name)));
    }
    let advice = "ask again; if it lasts, see `journalctl -u fleet` on the engine's machine";
    (records.leader.is_some() && is_unanswered(records, name, unit, plan))
        .then(|| Finding::new(Kind::Starting, "the engine has yet to place it", advice))
}

/// The copy that waits is a problem of its own, which says more.
fn is_wait_for_job(records: &Records, reason: &Reason) -> bool {
    let Reason::AwaitingStop { unit, machine } = reason else {
        return false;
    };
    records.assignment(unit, machine).is_some()
        && (records.status(unit, machine)).is_some_and(Status::awaits_job)
}

fn of_stuck_move(stay: &Stay, from: &MachineId, is_drained: bool) -> Option<Finding> {
    let (what, advice) = match stay {
        _ if is_drained => ("the drain is stuck", stay.advice(from)),
        Stay::Paused { unit } | Stay::Behind { unit, .. } => (
            "its move is stuck",
            format!("see `fleetctl explain {unit}`, and repair or stop that unit"),
        ),
        // It would move for its failures, which are a problem of their own.
        _ => return None,
    };
    Some(Finding::new(Kind::Drain, format!("{what}: {stay}"), advice))
}

/// One decision may span transactions, so the plan alone does not show that it is stored.
fn is_unanswered(records: &Records, name: &UnitName, unit: &Unit, plan: Option<&Plan>) -> bool {
    let is_unassigned = |plan: &Plan| match &plan.machines[..] {
        [] => !plan.only_companion && !is_global(name, unit),
        machines => machines
            .iter()
            .any(|id| records.assignment(name, id).is_none()),
    };
    unit.desired != State::Inactive
        && !name.is_template()
        && (awaits_engine(unit, plan) || plan.is_some_and(is_unassigned))
}

pub fn of_copy(
    records: &Records,
    name: &UnitName,
    id: &MachineId,
    assignment: &Assignment,
) -> Option<Finding> {
    let status = records.status(name, id);
    let leaves = match records.units.get(name) {
        _ if assignment.withdrawn.is_some() => assignment.withdrawn.as_ref(),
        None => Some(&Cause::Destroyed),
        Some(_) if name.is_template() && assignment.is_companion() => None,
        Some(unit) => (unit.desired == State::Inactive).then_some(&Cause::Unloaded),
    };
    if let Some(cause) = leaves {
        return Some(of_leaving_copy(name, cause, status));
    }
    let is_pending = records
        .plans
        .get(name)
        .is_some_and(|it| it.pending.is_some());
    match status.filter(|status| status.serial >= assignment.unit.serial) {
        // Its plan says what it waits for.
        Some(it) if assignment.start_held && is_pending && it.reason().is_none() => None,
        Some(status) => of_status(name, records.assigned(name, assignment), status)
            .or_else(|| of_postponed_start(records, name, assignment)),
        None => Some(Finding::new(
            Kind::Starting,
            "its machine has yet to report on it",
            "ask again; if it lasts, see `journalctl -u fleet` on that machine",
        )),
    }
}

/// A copy that was stopped is as its assignment says, until a rollout gives it its turn.
fn of_postponed_start(
    records: &Records,
    name: &UnitName,
    assignment: &Assignment,
) -> Option<Finding> {
    let unit = records.units.get(name)?;
    let is_postponed = unit.desired == State::Launched
        && assignment.unit.desired != State::Launched
        && !assignment.is_companion()
        && !awaits_engine(unit, records.plans.get(name));
    is_postponed.then(|| {
        Finding::new(
            Kind::Starting,
            "it starts when it has its turn in a rollout",
            format!("wait, or see `fleetctl explain {name}`"),
        )
    })
}

fn of_leaving_copy(name: &UnitName, cause: &Cause, status: Option<&Status>) -> Finding {
    match status.and_then(prevents_stop) {
        Some(reason) => Finding::new(
            Kind::Failed,
            format!("{cause}, but {reason}"),
            reason.advice(name),
        ),
        _ if status.is_some_and(Status::awaits_job) => {
            awaiting_job(name, format!("{cause}, and {}", Reason::AwaitingJob))
        }
        _ => still_stopping(name, format!("{cause}, and it is still stopping")),
    }
}

fn awaiting_job(name: &UnitName, what: String) -> Finding {
    Finding::new(Kind::Stopping, what, Reason::AwaitingJob.advice(name))
}

fn still_stopping(name: &UnitName, what: String) -> Finding {
    let advice = format!(
        "wait, or see `fleetctl explain {name}`; if the stop hangs, end it with `systemctl kill \
         -s KILL {name}` on that machine"
    );
    Finding::new(Kind::Stopping, what, advice)
}

/// For a unit that something else starts. A `start` would launch it, and each boot and move then
/// run it.
pub fn after_failed_run(name: &UnitName) -> String {
    format!("see `fleetctl journal {name}`")
}

fn of_status(name: &UnitName, unit: &Unit, status: &Status) -> Option<Finding> {
    let failed = |reason: &Reason| Some(Finding::new(Kind::Failed, reason, reason.advice(name)));
    let is_launched = unit.desired == State::Launched;
    let is_at_work = matches!(status.progress, Progress::Working(_));
    let not_running = || {
        let advice = format!("see `fleetctl explain {name}`; `fleetctl start {name}` starts it");
        Some(Finding::new(
            Kind::Stopped,
            "it is launched, but not running",
            advice,
        ))
    };
    // Even a copy that still serves may be kept from what was last asked of it.
    if let Progress::Blocked(reason) = &status.progress {
        return failed(reason);
    }
    if status.awaits_job() {
        return Some(awaiting_job(name, Reason::AwaitingJob.to_string()));
    }
    match status.readiness(unit) {
        Readiness::Starting if status.waits_for.is_some() => {
            let reason = status.reason()?;
            Some(Finding::new(Kind::Starting, reason, reason.advice(name)))
        }
        Readiness::Ready | Readiness::Done | Readiness::Skipped => None,
        Readiness::Unhealthy(Reason::Failed {
            detail,
            restarting: false,
        }) if !is_launched => {
            // A machine of release 2.0.0 does not say how.
            let what = match Exit::of(&detail) {
                Some(_) => format!("its last run failed ({detail})"),
                None => "its last run failed".into(),
            };
            Some(Finding::new(Kind::Failed, what, after_failed_run(name)))
        }
        // A failure would have blocked it, so it has exited cleanly or was stopped by hand.
        Readiness::Unhealthy(Reason::Failed {
            restarting: false, ..
        }) => not_running(),
        Readiness::Unhealthy(reason) => failed(&reason),
        Readiness::Stopped if is_launched => not_running(),
        Readiness::Stopped => None,
        // What a timer or a socket starts comes and goes as it likes.
        Readiness::Starting | Readiness::Leaving if !is_launched && !is_at_work => None,
        Readiness::Starting => Some(Finding::new(
            Kind::Starting,
            match is_at_work {
                true => "it is still starting",
                false => "it is still starting: it has yet to stay up for its ReadySec=",
            },
            format!("wait, or see `fleetctl explain {name}`"),
        )),
        Readiness::Leaving => Some(still_stopping(name, "it is still stopping".into())),
        Readiness::Unknown | Readiness::Other(_) => Some(Finding::new(
            Kind::Unknown,
            "its machine cannot say whether it is ready",
            "see `journalctl -u fleet` on that machine",
        )),
    }
}
