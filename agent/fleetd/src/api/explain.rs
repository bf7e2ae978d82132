//! `GET /explain/NAME`: where a unit is, what each machine makes of it, and how it fares.

use super::Api;
use super::read::no_such_unit;
use super::reasons::awaits_engine;
use super::reply::{self, Response, Result};
use super::view::{ReadView, View, at, under};
use crate::engine::{self, chronicle};
use crate::schema::{Key, MACHINES, OVERRIDES, PLANS, STATUS, UNITS};
use fleet_model::api::{Explained, UnitReason};
use fleet_model::why::{Candidate, Copy, Event, EventKind, Exit, Explanation, Host};
use fleet_model::{Assignment, Machine, MachineId, Plan, Progress, Reason, Status, Unit, UnitName};
use fleet_planner::place::Verdict;

const EVENTS_SHOWN: usize = 5;

/// Names machines, the absent ones by what the history remembers.
pub struct Hosts<'a> {
    pub view: &'a View,
    pub history: &'a [Event],
}

impl Hosts<'_> {
    pub fn of(&self, id: &MachineId) -> Host {
        let present = self.view.get::<Machine>(&Key::Machine(id.clone()));
        let hostname = present
            .ok()
            .flatten()
            .map(|machine| machine.hostname)
            .or_else(|| {
                let mut past = self
                    .history
                    .iter()
                    .rev()
                    .filter_map(|event| event.machine.as_ref());
                Some(past.find(|host| host.id == *id)?.hostname.clone())
            });
        Host {
            id: id.clone(),
            hostname: hostname.unwrap_or_default(),
        }
    }
}

pub fn unit(api: &Api, name: &str) -> Result<Response> {
    let store = &*api.shared.store;
    let name: UnitName = name.parse().map_err(|_| no_such_unit())?;
    let start = match name.is_template() {
        true => format!("{}@", name.prefix()),
        false => name.to_string(),
    };
    let own = [UNITS, PLANS, STATUS].map(|prefix| under(format!("{prefix}{start}")));
    let mut view = View::read(
        store,
        own.into_iter()
            .chain([under(MACHINES), under(OVERRIDES), at(Key::Leader)]),
    )?;
    let covered = view.keys(UNITS).filter_map(|key| match key {
        Key::Unit(unit) if unit == name || unit.template().as_ref() == Some(&name) => Some(unit),
        _ => None,
    });
    let covered: Vec<UnitName> = covered.collect();
    // Instances can be started from a template that is only a local file.
    let unit: Option<Unit> = view.get(&Key::Unit(name.clone()))?;
    if covered.is_empty() {
        return Err(no_such_unit());
    }

    let (mut pending, mut places, mut withdrawn) = (Vec::new(), Vec::new(), Vec::new());
    for unit in &covered {
        let plan: Plan = view.get(&Key::Plan(unit.clone()))?.unwrap_or_default();
        let unplanned = !view.has(&Key::Leader) && awaits_engine(&view, unit)?;
        pending.extend(
            unplanned
                .then_some(Reason::NoEngine)
                .or(plan.pending)
                .map(|reason| UnitReason {
                    name: unit.clone(),
                    why: Explained::new(unit, reason, None),
                }),
        );
        withdrawn.extend(
            plan.leaving
                .iter()
                .map(|id| at(Key::Assignment(id.clone(), unit.clone()))),
        );
        places.extend(
            plan.machines
                .into_iter()
                .chain(plan.leaving)
                .map(|id| (unit, id)),
        );
    }
    view.add(store, withdrawn)?;

    let history = chronicle::history(store)?;
    let hosts = Hosts {
        view: &view,
        history: &history,
    };
    let verdicts = match name.is_template() {
        true => Vec::new(),
        false => engine::preview(&api.shared)?.verdicts(&name),
    };
    Ok(reply::json(&Explanation {
        desired_state: unit.as_ref().map(|unit| unit.desired).unwrap_or_default(),
        global: unit.is_some_and(|unit| super::change::is_global(&name, &unit)),
        pending,
        copies: places
            .iter()
            .map(|(unit, id)| copy(&hosts, unit, id))
            .collect::<Result<_>>()?,
        machines: verdicts
            .into_iter()
            .map(|verdict| candidate(&hosts, verdict))
            .collect(),
        events: recent(&history, &name),
        name,
    }))
}

fn copy(hosts: &Hosts, unit: &UnitName, id: &MachineId) -> Result<Copy> {
    let (view, present) = (hosts.view, hosts.view.is_present(id));
    let order: Option<Assignment> = view.get(&Key::Assignment(id.clone(), unit.clone()))?;
    let status: Option<Status> = view.get(&Key::Status(unit.clone(), id.clone()))?;
    let status = status.filter(|_| present);
    let (step, reason) = match status.as_ref().map(|status| &status.progress) {
        Some(Progress::Working(step)) => (Some(*step), None),
        Some(Progress::Blocked(reason)) => (None, Some(reason)),
        _ => (None, None),
    };
    let plan: Plan = view.get(&Key::Plan(unit.clone()))?.unwrap_or_default();
    let should_leave = plan.machines.contains(id) && view.is_drained(id)?;
    Ok(Copy {
        unit: unit.clone(),
        machine: hosts.of(id),
        present,
        leaving: order.and_then(|order| Some(order.withdrawn?.to_string())),
        stays: plan.stays().filter(|_| should_leave).cloned(),
        active_state: status.iter().map(|status| &*status.active).collect(),
        sub_state: status.iter().map(|status| &*status.sub).collect(),
        step,
        why: reason.map(|reason| Explained::new(unit, reason.clone(), Some(id.clone()))),
        exit: match reason {
            Some(Reason::Failed { detail, .. }) => Exit::of(detail),
            _ => None,
        },
        restarts: status.as_ref().map_or(0, |status| status.restarts),
    })
}

fn candidate(hosts: &Hosts, verdict: Verdict) -> Candidate {
    Candidate {
        machine: hosts.of(&verdict.machine),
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
fn recent(history: &[Event], name: &UnitName) -> Vec<Event> {
    let own: Vec<&Event> = history
        .iter()
        .filter(|event| event.concerns(name))
        .collect();
    let arrival = own
        .iter()
        .rposition(|event| matches!(event.kind, EventKind::Placed | EventKind::Moved));
    let shown = |at: &usize| at + EVENTS_SHOWN >= own.len() || Some(*at) == arrival;
    let numbered = own.iter().enumerate().filter(|(at, _)| shown(at));
    numbered.map(|(_, event)| (*event).clone()).collect()
}
