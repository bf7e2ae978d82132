//! `GET /health`: the cluster in a few numbers, and everything that needs attention.

use super::Api;
use super::explain::Hosts;
use super::reply::{self, Response, Result};
use super::view::{ReadView, View, at, keys_under, under};
use crate::engine::chronicle;
use crate::schema::{Key, MACHINES, NODES, OVERRIDES, PLANS, ROLLOUTS, STATUS, UNITS};
use fleet_model::deploy::Rollout;
use fleet_model::why::{Health, Problem, ProblemKind as Kind};
use fleet_model::{
    Hold, HoldStage, MachineId, Plan, Progress, Reason, State, Status, Unit, UnitName, run,
};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// An agent that has just woken, or whose leader has just left, elects one within this.
const ELECTION: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

pub fn report(api: &Api) -> Result<Response> {
    let (store, began) = (&*api.shared.store, Instant::now());
    while !View::read(store, [at(Key::Leader)])?.has(&Key::Leader) && began.elapsed() < ELECTION {
        std::thread::sleep(PAUSE);
    }
    let lists = [MACHINES, OVERRIDES, UNITS, PLANS, STATUS, ROLLOUTS].map(under);
    let view = View::read(
        store,
        lists
            .into_iter()
            .chain([keys_under(NODES), at(Key::Leader)]),
    )?;
    let holds = View::read(
        store,
        view.keys(NODES)
            .filter(|key| matches!(key, Key::Hold(_)))
            .map(at),
    )?;
    let hosts = Hosts {
        view: &view,
        history: &chronicle::history(store)?,
    };
    Ok(reply::json(&judge(&hosts, &holds, store.describe())?))
}

fn judge(hosts: &Hosts, holds: &View, store: String) -> Result<Health> {
    let view = hosts.view;
    let mut health = Health {
        healthy: false,
        store,
        engine: view.get::<MachineId>(&Key::Leader)?.map(|id| hosts.of(&id)),
        machines: view.keys(MACHINES).count(),
        drained: Vec::new(),
        units: 0,
        launched: 0,
        active: 0,
        rollouts: Vec::new(),
        problems: Vec::new(),
    };
    if health.engine.is_none() {
        health.problems.push(Problem {
            kind: Kind::NoEngine,
            unit: None,
            machine: None,
            message: Reason::NoEngine.to_string(),
            advice: "wait one agent_ttl if the leader has just died; otherwise run fleet on a \
                     machine that does not set disable_engine"
                .into(),
        });
    }
    for key in view.keys(OVERRIDES) {
        if let Key::Overrides(id) = &key
            && view.is_drained(id)?
        {
            health.drained.push(hosts.of(id));
        }
    }
    machines(hosts, holds, &mut health)?;
    rollouts(hosts, &mut health)?;
    for key in view.keys(UNITS) {
        if let (Key::Unit(name), Some(record)) = (&key, view.get(&key)?) {
            unit(hosts, name, &record, &mut health)?;
        }
    }
    health.problems.sort_by_key(|problem| problem.kind);
    health.healthy = health.problems.is_empty();
    Ok(health)
}

fn machines(hosts: &Hosts, holds: &View, health: &mut Health) -> Result<()> {
    let mut absent: BTreeMap<MachineId, usize> = BTreeMap::new();
    let mut add = |kind, id: &MachineId, what: String, advice: String| {
        let host = hosts.of(id);
        let message = format!("machine {host} {what}");
        health.problems.push(Problem {
            kind,
            unit: None,
            machine: Some(host),
            message,
            advice,
        });
    };
    for key in hosts.view.keys(NODES) {
        match &key {
            Key::Assignment(id, _) if !hosts.view.is_present(id) => {
                *absent.entry(id.clone()).or_default() += 1
            }
            Key::Hold(id) => {
                let hold = holds.get::<Hold>(&key)?;
                if let Some(hold) = hold.filter(|hold| hold.stage != HoldStage::Released) {
                    let advice = "`fleetctl accept-store` shows what is at stake".into();
                    add(
                        Kind::Hold,
                        id,
                        format!("is on hold: {}", hold.cause),
                        advice,
                    );
                }
            }
            _ => {}
        }
    }
    for (id, count) in absent {
        let units = if count == 1 { "unit" } else { "units" };
        let advice =
            format!("bring it back, or if it is gone for good run `fleetctl forget-machine {id}`");
        add(
            Kind::Absent,
            &id,
            format!("is absent, and holds {count} {units}"),
            advice,
        );
    }
    Ok(())
}

fn rollouts(hosts: &Hosts, health: &mut Health) -> Result<()> {
    for key in hosts.view.keys(ROLLOUTS) {
        let (Key::Rollout(name), Some(rollout)) = (&key, hosts.view.get::<Rollout>(&key)?) else {
            continue;
        };
        if let Some(failure) = rollout.failure {
            let unit = failure.copy.unit;
            // A unit that is gone leaves nothing to correct.
            if hosts.view.has(&Key::Unit(unit.clone())) {
                health.problems.push(Problem {
                    kind: Kind::Rollout,
                    message: format!("rollout {name} failed at {unit}: {}", failure.reason),
                    advice: format!(
                        "see `fleetctl journal {unit}`, correct the files and apply them again"
                    ),
                    machine: failure.copy.machine.map(|id| hosts.of(&id)),
                    unit: Some(unit),
                });
            }
        } else if !rollout.stage.is_over() {
            health.rollouts.push(format!(
                "{name}: {} of {} updated",
                rollout.done, rollout.total
            ));
        }
    }
    Ok(())
}

fn unit(hosts: &Hosts, name: &UnitName, unit: &Unit, health: &mut Health) -> Result<()> {
    let view = hosts.view;
    let plan: Plan = view.get(&Key::Plan(name.clone()))?.unwrap_or_default();
    let launched = unit.desired == State::Launched;
    health.units += 1;
    health.launched += usize::from(launched);
    let mut add = |kind, id: Option<&MachineId>, why: String, advice| {
        let machine = id.map(|id| hosts.of(id));
        let on: String = machine.iter().map(|host| format!(" on {host}")).collect();
        let (unit, message) = (Some(name.clone()), format!("{name}{on}: {why}"));
        health.problems.push(Problem {
            kind,
            unit,
            machine,
            message,
            advice,
        });
    };
    if let Some(reason) = &plan.pending {
        add(Kind::Pending, None, reason.to_string(), reason.advice(name));
    }
    let (mut copies, mut active) = (0, 0);
    for id in plan.machines.iter().filter(|id| view.is_present(id)) {
        copies += 1;
        if let Some(stay) = plan.stays().filter(|stay| stay.is_stuck())
            && view.is_drained(id)?
        {
            let why = format!("the drain is stuck: {stay}");
            add(Kind::Drain, Some(id), why, stay.advice(id));
        }
        let Some(status) = view.get::<Status>(&Key::Status(name.clone(), id.clone()))? else {
            continue;
        };
        active += usize::from(status.active == "active");
        let explain =
            || format!("see `fleetctl explain {name}`; `fleetctl start {name}` starts it");
        match (&status.progress, status.active.as_str()) {
            (Progress::Blocked(reason), _) => add(
                Kind::Failed,
                Some(id),
                reason.to_string(),
                reason.advice(name),
            ),
            // A service that a timer or a socket starts is only loaded. One that was launched
            // and then stopped may be left as failed, which is no news.
            (Progress::Settled, "failed") if !launched && unit.stop <= unit.start => {
                add(
                    Kind::Failed,
                    Some(id),
                    "its last run failed".into(),
                    format!("see `fleetctl journal {name}`"),
                );
            }
            (Progress::Settled, "inactive")
                if launched && status.serial >= unit.serial && stays_up(name, unit) =>
            {
                add(
                    Kind::Stopped,
                    Some(id),
                    "it is launched, but not running".into(),
                    explain(),
                );
            }
            _ => {}
        }
    }
    health.active += usize::from(launched && copies > 0 && active == copies);
    Ok(())
}

/// Whether being inactive is a fault, and not the end of its work.
fn stays_up(name: &UnitName, unit: &Unit) -> bool {
    let file = unit.file();
    match file.values("Service", "Type").last() {
        _ if name.kind() != "service" => true,
        _ if run::is_run(name) => false,
        Some(kind) => kind != "oneshot",
        None => file.values("Service", "ExecStart").next().is_some(),
    }
}
