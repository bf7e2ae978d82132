//! Releases: what makes one, what the store keeps, their verdicts, and going back.

mod back;
mod history;
mod kept;
mod verdicts;

use super::rig::*;
use crate::schema::Key;
use fleet_model::deploy::{Rollout, Stage};
use fleet_model::{Progress, UnitName};
use serde_json::{Value, json};

fn service(version: u32, rules: &str) -> Value {
    json!({"text": format!("[Service]\nExecStart=/bin/v{version}\n\n[X-Fleet]\nReadySec=1\n{rules}")})
}

fn new_rig() -> Rig {
    let rig = Rig::new();
    let presence = fleet_model::Machine {
        features: fleet_model::feature::ALL
            .iter()
            .map(|it| it.to_string())
            .collect(),
        ..Default::default()
    };
    rig.write([Key::Machine(id("m1")).put(&presence)]);
    rig
}

fn apply(rig: &Rig, units: Value) -> Value {
    (rig.ask("POST /apply", json!({"name": "app", "units": units}))).ok()
}

fn prune(rig: &Rig, units: Value) -> Value {
    let body = json!({"name": "app", "units": units, "prune": true});
    rig.ask("POST /apply", body).ok()
}

fn go_back(rig: &Rig, to: Option<u32>) -> Answer {
    rig.ask("POST /rollback-release", json!({"name": "app", "to": to}))
}

fn units(rig: &Rig) -> String {
    let keys = rig.keys("units/").join(" ");
    keys.replace("units/", "").replace(".service", "")
}

/// Does what the engine and the machine do when all goes well.
fn finish(rig: &Rig) {
    let name = |key: &String| key.split('/').nth(1).unwrap().parse::<UnitName>().unwrap();
    let wanted = Vec::from_iter(rig.keys("units/").iter().map(name));
    let plans = Vec::from_iter(rig.keys("plans/").iter().map(name));
    let gone = plans.into_iter().filter(|it| !wanted.contains(it));
    rig.write(gone.map(|it| Key::Plan(it).delete()));
    for unit in wanted.iter().filter(|it| !it.is_template()) {
        rig.run(unit.as_str(), "m1", Progress::Settled);
    }
    if !rig.keys("rollouts/app").is_empty() {
        edit_rollout(rig, |it| it.stage = Stage::Done);
    }
}

fn edit_rollout(rig: &Rig, edit: impl FnOnce(&mut Rollout)) {
    let mut rollout: Rollout = serde_json::from_value(rig.get("/rollouts/app")).unwrap();
    rollout.unknown = Default::default();
    edit(&mut rollout);
    rig.write([Key::Rollout("app".into()).put(&rollout)]);
}

/// Oldest first, each as `NUMBER:VERDICT`.
fn verdicts(rig: &Rig) -> String {
    let listing = rig.get("/releases/app");
    let all = listing["releases"].as_array().unwrap().iter().rev();
    let words = |it: &Value| format!("{}:{}", it["number"], it["verdict"].as_str().unwrap());
    Vec::from_iter(all.map(words)).join(" ")
}

fn runs(rig: &Rig, unit: &str, version: u32) -> bool {
    let line = format!("/bin/v{version}\n");
    rig.unit(unit).text.as_str().contains(&line)
}
