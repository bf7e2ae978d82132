//! What a deployment changes, for its client. File contents never go into it.

use super::difference::{differing, texts};
use super::{Deployment, Stored};
use crate::change::Changes;
use crate::converge::change::Kind;
use crate::place::{self, Cluster};
use fleet_model::api::{Explained, Goal, Receipt};
use fleet_model::deploy::{Action, Change, Deployed};
use fleet_model::readiness::Role;
use fleet_model::{
    Assignment, Extras, Machine, MachineId, State, Unit, UnitName, Warning, feature,
};
use std::collections::{BTreeMap, BTreeSet};

/// The rule under which a unit that changes in place is restarted after all.
const OLDER_MACHINE: &str = "older-machine";

/// With `diff`, it has the texts that differ.
pub fn report(stored: &Stored, deployment: &Deployment, changed: &Changes, diff: bool) -> Deployed {
    let mut report = Deployed {
        rollout: deployment
            .rollout
            .as_ref()
            .map(|_| stored.rollout_name.clone()),
        asked: deployment.rollout.as_ref().map(|rollout| rollout.asked),
        canaries: (deployment.rollout.iter())
            .flat_map(|rollout| rollout.canaries.clone())
            .collect(),
        spared: deployment.spared.clone(),
        warnings: deployment.warnings.clone(),
        ..Deployed::default()
    };
    for (name, unit) in changed {
        let (before, after) = (stored.units.get(name), unit.after.as_ref());
        if let Some(action) = action(name, before, after, stored.placed.contains(name)) {
            let own_file = after.is_some_and(|after| !after.book.derived);
            report.changes.push(Change {
                name: name.clone(),
                action,
                state: after.map(|after| after.desired),
                texts: if diff && own_file {
                    let [before, after] = [before, after].map(|it| it.map(Unit::content));
                    texts(name, before.as_ref(), after.as_ref())
                } else {
                    Vec::new()
                },
                files: if own_file {
                    files(before, after)
                } else {
                    Vec::new()
                },
                machines: Vec::new(),
                pending: None,
            });
        }
        let paced = after
            .zip(deployment.rollout.as_ref())
            .is_some_and(|(unit, rollout)| {
                unit.is_in(&stored.rollout_name, rollout)
                    && unit
                        .book
                        .rolling
                        .as_ref()
                        .is_some_and(|rolling| rolling.paced)
            });
        report.receipts.push(Receipt {
            goal: Goal {
                name: name.clone(),
                serial: after.map_or(stored.serial, |after| after.serial),
                state: after.map(|after| after.desired),
                from: unit.machines(),
                stop: false,
            },
            previous: before.map(|before| before.desired),
            created: unit.with_new_content().is_some() && !paced,
            global: unit.ties.global,
            was_running: false,
        });
    }
    report
}

fn action(
    name: &UnitName,
    before: Option<&Unit>,
    after: Option<&Unit>,
    is_placed: bool,
) -> Option<Action> {
    let (before, after) = match (before, after) {
        (None, None) => return None,
        (None, Some(_)) => return Some(Action::Create),
        (Some(_), None) => return Some(Action::Destroy),
        (Some(before), Some(after)) => (before, after),
    };
    let is_new = before.version() != after.version();
    match after.desired {
        _ if is_placed && is_new && needs_stop(name, before, after) => Some(Action::Restart),
        State::Launched if is_placed && !is_new && after.stop > before.stop => {
            Some(Action::Restart)
        }
        State::Launched if before.desired != State::Launched => Some(Action::Start),
        State::Loaded if before.desired != State::Loaded => Some(Action::Load),
        _ => (before != after).then_some(Action::Update),
    }
}

fn needs_stop(name: &UnitName, before: &Unit, after: &Unit) -> bool {
    // A job and any other service both stop.
    let update = Kind::of(name, Role::Lasting).row().update;
    before.process_version() != after.process_version()
        && update.needs_stop(|| [before.file(), after.file()])
}

/// The copies that get a new version without a stop.
pub fn copies_changing_in_place(changed: &Changes) -> Vec<(MachineId, UnitName)> {
    let mut copies = Vec::new();
    for (name, unit) in changed {
        if let (Some(before), Some(after)) = (&unit.before, unit.with_new_content())
            && after.version() != before.version()
            && !needs_stop(name, before, after)
        {
            let ids = unit.plan.machines.iter().chain(&unit.plan.companions);
            copies.extend(ids.map(|id| (id.clone(), name.clone())));
        }
    }
    copies
}

/// Says "restart" for those of the `copies` whose machine still stops a unit for any new version.
pub fn add_older_machines_restarts(
    report: &mut Deployed,
    copies: &[(MachineId, UnitName)],
    presence: impl Fn(&MachineId) -> Option<Machine>,
) {
    for change in &mut report.changes {
        let mut own = copies.iter().filter(|(_, name)| *name == change.name);
        let is_older = |it: Machine| !it.features.contains(feature::COMPANIONS);
        if let Some((id, name)) = own.find(|(id, _)| presence(id).is_some_and(is_older)) {
            change.action = Action::Restart;
            let message = format!(
                "machine {} runs an older release, which stops it for a change, and with it the \
                 units that depend on it; an upgraded machine stops nothing",
                id.short()
            );
            let warning = Warning::new(name.clone(), OLDER_MACHINE, &message);
            Warning::gather(&mut report.warnings, [warning]);
        }
    }
}

/// The copies that get their old counters back. A rollout under way may not have reached them.
pub fn copies_going_back(changed: &Changes) -> Vec<(MachineId, UnitName)> {
    let mut copies = Vec::new();
    for (name, unit) in changed {
        if let (Some(before), Some(after)) = (&unit.before, unit.with_new_content())
            && after.stop < after.serial
            && after.version() != before.version()
        {
            copies.extend(unit.machines().into_iter().map(|id| (id, name.clone())));
        }
    }
    copies
}

/// Takes "restart" back for the units whose every copy already runs what it is about to be given.
pub fn drop_needless_restarts(
    report: &mut Deployed,
    changed: &Changes,
    assigned: impl Fn(&MachineId, &UnitName) -> Option<Assignment>,
) {
    let run = |unit: &Unit| (unit.version(), unit.start, unit.stop);
    let runs_on = |name: &UnitName| {
        let unit = changed.get(name)?;
        let (after, machines) = (unit.after.as_ref()?, unit.machines());
        let is_same = |it: Assignment| it.withdrawn.is_none() && run(&it.unit) == run(after);
        let has_it = |id| assigned(id, name).is_some_and(is_same);
        Some(!machines.is_empty() && machines.iter().all(has_it))
    };
    for change in &mut report.changes {
        if change.action == Action::Restart && runs_on(&change.name) == Some(true) {
            change.action = Action::Update;
        }
    }
}

/// The names of the files, settings and artifacts that differ.
fn files(before: Option<&Unit>, after: Option<&Unit>) -> Vec<String> {
    let none = Extras::default();
    let extras = [before, after].map(|unit| unit.map_or(&none, |it| &it.extras));
    let names = differing(extras.map(|it| &it.files))
        .chain(differing(extras.map(|it| &it.configs)))
        .chain(differing(extras.map(|it| &it.artifacts)));
    let [old, new] = extras.map(|it| &it.secrets);
    let secrets = new
        .iter()
        .filter(|(name, it)| old.get(*name).is_some_and(|old| old != *it));
    let secrets = secrets.map(|(name, _)| format!("secret {name}"));
    Vec::from_iter(BTreeSet::from_iter(names).into_iter().chain(secrets))
}

/// Fills in where each changed unit would go. `cluster` is a copy that may be spoiled.
pub fn foresee(
    mut cluster: Cluster,
    mut units: BTreeMap<UnitName, Option<Unit>>,
    report: &mut Deployed,
) {
    for Change { name, .. } in &report.changes {
        let unit = units.remove(name).flatten();
        cluster.set_unit(name, unit.as_ref().map(Unit::for_machine));
    }
    place::foresee(&mut cluster);
    for change in &mut report.changes {
        let plan = cluster.plan(&change.name).cloned().unwrap_or_default();
        change.machines = [plan.machines, plan.companions].concat();
        change.pending = plan
            .pending
            .map(|reason| Explained::new(&change.name, reason, None));
    }
}
