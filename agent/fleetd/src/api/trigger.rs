//! `POST /trigger`: finds a job's machines, and asks each to run it. Nothing is stored.

use super::context::{Api, Call};
use super::view::{ReadView, View, at, keys_under};
use super::{ask as asking, decode, rights};
use crate::ask::{self, Question};
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{self, Key};
use crate::shared::Shared;
use crate::store::Store;
use fleet_model::once::Runs;
use fleet_model::trigger::{Attempt, Request, Run, Start, Triggered};
use fleet_model::{Assignment, MachineId, Plan, Unit, UnitName};
use fleet_planner::trigger::{self, Copy, Target};
use std::sync::Arc;

pub async fn begin(api: Arc<Api>, Call { caller, body, .. }: Call) -> Result<Response> {
    let found = api.work(move |api| find(&*api.shared.store, &decode::naming(&body)?));
    let (unit, targets) = found.await?;
    rights::unit(&caller, &unit)?;
    let shared = api.shared.clone();
    let work = move || {
        caller.asked(format!("trigger {unit}")).unit(&unit).send();
        let starts = start_all(&shared, &unit, &targets);
        if let [Err(failure)] = &starts[..] {
            return Err(failure.clone());
        }
        let attempt = |(target, start): (Target, Result<Run>)| Attempt {
            machine: target.machine,
            start: start.map_or_else(|failure| Start::Error(failure.message), Start::Run),
        };
        let copies = targets.into_iter().zip(starts).map(attempt).collect();
        Ok(reply::json(&Triggered { unit, copies }))
    };
    asking::on_thread(&api, Box::new(work)).await
}

fn find(store: &dyn Store, request: &Request) -> Result<(UnitName, Vec<Target>)> {
    let key = Key::Unit(request.unit.clone());
    let named: Option<Unit> = View::read(store, [at(key.clone())])?.get(&key)?;
    let name = trigger::service(&request.unit, named.as_ref())?;

    let (unit, plan) = (Key::Unit(name.clone()), Key::Plan(name.clone()));
    let runs = Key::Runs(name.clone());
    let view = View::read(store, [&unit, &plan, &runs].map(|it| at(it.clone())))?;
    let unit: Option<Unit> = view.get(&unit)?;
    // A record of runs that cannot be read is one of the things that a person triggers it for.
    let runs: Option<Runs> = view.get(&runs).unwrap_or_default();
    let plan: Plan = view.get(&plan)?.unwrap_or_default();
    let ids = trigger::machines(&name, unit.as_ref(), &plan, request.machine.as_ref())?;

    let keys = |id: &MachineId| {
        [
            Key::Machine(id.clone()),
            Key::Assignment(id.clone(), name.clone()),
        ]
    };
    let view = View::read(store, ids.iter().flat_map(keys).map(at))?;
    let mut copies = Vec::new();
    for machine in ids {
        let [presence, assignment] = keys(&machine);
        let assignment: Option<Assignment> = view.get(&assignment)?;
        let timers = match &assignment {
            Some(it) if !trigger::is_oneshot(&name, &it.unit) => timers_on(store, &machine)?,
            _ => Vec::new(),
        };
        copies.push(Copy {
            presence: view.get(&presence)?,
            machine,
            assignment,
            timers,
        });
    }
    if let (Some(unit), Some(runs), false) = (&unit, &runs, request.force) {
        trigger::check_version(&name, unit, runs, &copies)?;
    }
    let targets = trigger::targets(&name, copies)?;
    Ok((name, targets))
}

fn timers_on(store: &dyn Store, id: &MachineId) -> Result<Vec<(UnitName, Unit)>> {
    let prefix = schema::node_prefix(id);
    let all = View::read(store, [keys_under(&prefix)])?;
    let is_timer = |key: &Key| matches!(key, Key::Assignment(_, name) if name.kind() == "timer");
    let view = View::read(store, all.keys(&prefix).filter(is_timer).map(at))?;
    let timer = |key| match (view.get::<Assignment>(&key), key) {
        (Ok(Some(assignment)), Key::Assignment(_, name)) => Some((name, assignment.unit)),
        _ => None,
    };
    Ok(view.keys(&prefix).filter_map(timer).collect())
}

/// Side by side, so that a silent machine delays no other.
fn start_all(shared: &Shared, unit: &UnitName, targets: &[Target]) -> Vec<Result<Run>> {
    std::thread::scope(|scope| {
        let spawn = |target| {
            let thread = std::thread::Builder::new().name("ask".into());
            thread.spawn_scoped(scope, move || start(shared, unit, target))
        };
        let threads: Vec<_> = targets.iter().map(spawn).collect();
        let no_thread = || Err(Failure::unavailable("cannot start a thread; try again"));
        let ended = threads.into_iter().map(|it| it.ok()?.join().ok());
        ended.map(|it| it.unwrap_or_else(no_thread)).collect()
    })
}

fn start(shared: &Shared, unit: &UnitName, target: &Target) -> Result<Run> {
    let question = Question::Trigger(ask::TriggerStart {
        unit: unit.clone(),
        machine: target.machine.id.clone(),
        serial: target.serial.clone().map_err(Failure::conflict)?,
    });
    let answer = ask::ask(shared, &question).map_err(|error| {
        let is_unanswered = matches!(error, ask::Error::Silent(_) | ask::Error::Store(_));
        let mut failure = Failure::from(error);
        if is_unanswered {
            failure.message += &format!(". The job may have begun: see `fleetctl journal {unit}`");
        }
        failure
    })?;
    serde_json::from_value(answer).map_err(|error| {
        let machine = &target.machine;
        Failure::unavailable(format!("cannot read the answer of {machine}: {error}"))
    })
}
