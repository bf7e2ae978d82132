//! Where a unit is, what each machine makes of it, and how it fares.

use super::overview::conditions;
use super::reasons::{awaits_engine, is_global};
use super::records::Records;
use super::units::after_failed_run;
use crate::place::Verdict;
use fleet_model::api::{Explained, UnitReason};
use fleet_model::deploy::Stage;
use fleet_model::overview::Condition;
use fleet_model::readiness::Readiness;
use fleet_model::why::{Candidate, Copy, Event, EventKind, Exit, Explanation};
use fleet_model::{Assignment, MachineId, Plan, Progress, Reason, State, Status, Step, UnitName};
use std::collections::BTreeSet;

const EVENTS_SHOWN: usize = 5;

/// `None` if there is no such unit, and no copy of it is left. A template's explanation covers its
/// instances. `verdicts` are the machines' on this unit.
pub fn explain(records: &Records, name: &UnitName, verdicts: Vec<Verdict>) -> Option<Explanation> {
    let covered = covered(records, name);
    // Instances can be started from a template that is only a local file.
    let unit = records.units.get(name);
    let plans = (covered.iter()).filter_map(|unit| Some((*unit, records.plans.get(*unit)?)));
    let copies = plans.flat_map(|(unit, plan)| {
        let machines = plan
            .machines
            .iter()
            .chain(&plan.leaving)
            .chain(&plan.companions);
        let conditions = conditions(records, unit);
        machines.map(move |id| {
            let condition = conditions.get(id).copied().unwrap_or(Condition::Unknown);
            copy(records, unit, plan, id, condition)
        })
    });
    (!covered.is_empty()).then(|| Explanation {
        name: name.clone(),
        desired_state: unit.map(|unit| unit.desired).unwrap_or_default(),
        destroyed: unit.is_none() && !name.is_template(),
        global: unit.is_some_and(|unit| is_global(name, unit)),
        pending: covered
            .iter()
            .filter_map(|unit| pending(records, unit))
            .collect(),
        copies: copies.collect(),
        machines: verdicts
            .into_iter()
            .map(|it| candidate(records, it))
            .collect(),
        events: recent(records, name),
    })
}

/// A destroyed unit keeps its plan until its last copy has stopped.
fn covered<'a>(records: &'a Records, name: &UnitName) -> BTreeSet<&'a UnitName> {
    let known = records.units.keys().chain(records.plans.keys());
    let is_instance =
        |unit: &UnitName| name.is_template() && unit.template().as_ref() == Some(name);
    known
        .filter(|unit| *unit == name || is_instance(unit))
        .collect()
}

fn pending(records: &Records, name: &UnitName) -> Option<UnitReason> {
    let plan = records.plans.get(name);
    let is_unplanned = (records.units.get(name)).is_some_and(|unit| awaits_engine(unit, plan));
    let reason = match is_unplanned && records.leader.is_none() {
        true => Reason::NoEngine,
        false => plan?.pending.clone()?,
    };
    Some(UnitReason {
        name: name.clone(),
        why: Explained::new(name, reason, None),
    })
}

fn copy(
    records: &Records,
    name: &UnitName,
    plan: &Plan,
    id: &MachineId,
    condition: Condition,
) -> Copy {
    let (assignment, status) = (records.assignment(name, id), records.status(name, id));
    let readiness = match status.zip(assignment).filter(|_| records.is_current(id)) {
        Some((status, assignment)) => status.readiness(records.assigned(name, assignment)),
        None => Readiness::Unknown,
    };
    let (step, reason) = match (status.map(|status| &status.progress), &readiness) {
        // An older client cannot read a step that a newer machine has published.
        (Some(Progress::Working(Step::Other(_))), _) => (None, None),
        (Some(Progress::Working(step)), _) => (Some(*step), status.and_then(Status::reason)),
        (Some(Progress::Blocked(reason)), _) | (_, Readiness::Unhealthy(reason)) => {
            (None, Some(reason))
        }
        _ => (None, None),
    };
    let explained = |reason: &Reason| {
        let mut why = Explained::new(name, reason.clone(), Some(id.clone()));
        let is_launched = assignment.is_none_or(|it| it.unit.desired == State::Launched);
        if matches!(reason, Reason::Failed { .. }) && !is_launched {
            why.advice = after_failed_run(name);
        }
        why
    };
    let should_leave = plan.machines.contains(id) && records.is_drained(id);
    Copy {
        unit: name.clone(),
        machine: records.named(id),
        present: records.is_present(id),
        leaving: assignment.and_then(|it| Some(it.withdrawn.as_ref()?.to_string())),
        stays: plan.stays().filter(|_| should_leave).cloned(),
        turn: assignment.and_then(|it| awaited_turn(records, name, it)),
        readiness: Some(condition.to_string()),
        active_state: status.iter().map(|status| &*status.active).collect(),
        sub_state: status.iter().map(|status| &*status.sub).collect(),
        step,
        why: reason.map(explained),
        exit: match reason {
            Some(Reason::Failed { detail, .. }) => Exit::of(detail),
            _ => None,
        },
        restarts: status.map_or(0, |status| status.restarts),
    }
}

fn awaited_turn(records: &Records, name: &UnitName, assignment: &Assignment) -> Option<String> {
    let unit = records.units.get(name)?;
    let part = unit.book.rolling.as_ref()?;
    let rollout = records.rollouts.get(&part.rollout)?;
    let waits = rollout.stage == Stage::Rolling
        && unit.is_in(&part.rollout, rollout)
        && assignment.withdrawn.is_none()
        && assignment.unit.version() != unit.version();
    let template = name.template().unwrap_or_else(|| name.clone());
    waits.then(|| match &rollout.awaiting_unit {
        _ if rollout.paused.contains(&template) => format!("`fleetctl promote {template}`"),
        _ if !rollout.fetching.is_empty() => "the machines to fetch its code".to_owned(),
        Some(other) if other.template().as_ref().unwrap_or(other) != &template => {
            format!("its turn in the rollout of {}, after {other}", part.rollout)
        }
        _ => format!("its turn in the rollout of {}", part.rollout),
    })
}

fn candidate(records: &Records, verdict: Verdict) -> Candidate {
    Candidate {
        machine: records.named(&verdict.machine),
        units: verdict.load,
        message: match &verdict.excluded_by {
            Some(rule) => format!("excluded by {rule}"),
            None if verdict.has_it => "has it".into(),
            None => "eligible".into(),
        },
        excluded_by: verdict.excluded_by,
    }
}

/// The last few, and the last arrival even if it is older, since that says why it is there.
fn recent(records: &Records, name: &UnitName) -> Vec<Event> {
    let own: Vec<&Event> = records.history().filter(|it| it.concerns(name)).collect();
    let arrival = own
        .iter()
        .rposition(|event| matches!(event.kind, EventKind::Placed | EventKind::Moved));
    let shown = |at: &usize| at + EVENTS_SHOWN >= own.len() || Some(*at) == arrival;
    let numbered = own.iter().enumerate().filter(|(at, _)| shown(at));
    numbered.map(|(_, event)| (*event).clone()).collect()
}
