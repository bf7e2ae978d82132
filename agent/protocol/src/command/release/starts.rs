//! Looks once at whether the units of the latest release have started.

use super::archive::Archive;
use crate::command::{Context, Result, ranges_with_instances, readable_units};
use crate::schema::{self, Key, MACHINES, STATUS};
use crate::view::{View, keys_under, under};
use fleet_model::release::Release;
use fleet_model::{State, Unit, UnitName, api};
use fleet_planner::deploy::release::{self, Starts};
use fleet_planner::verdict::{Cluster, Facts, Unanswered, Wanted, verdict};
use std::collections::BTreeMap;

pub fn now_ms(context: Context) -> u64 {
    context.since_epoch.as_millis().try_into().unwrap_or(0)
}

/// The units that the release's files stand for, and a view with their plans.
pub fn read(
    context: Context,
    archive: &Archive,
    release: &Release,
) -> Result<(View, BTreeMap<UnitName, Unit>)> {
    let files = archive.files(context, release.number)?;
    let names = files.iter().chain(&release.destroyed);
    let view = context.read(names.flat_map(ranges_with_instances))?;
    let is_covered = |(name, unit): &(UnitName, Unit)| {
        let follows = || name.template().is_some_and(|it| files.contains(&it));
        unit.book
            .owner
            .as_ref()
            .is_none_or(|it| *it == archive.name)
            && (files.contains(name) || (unit.book.derived && follows()))
    };
    let units = readable_units(&view).filter(is_covered).collect();
    Ok((view, units))
}

pub fn of(context: Context, archive: &Archive, release: &Release) -> Result<Starts> {
    let (plans, units) = read(context, archive, release)?;
    let mut goals = release::goals(&units, Some(release));
    goals.retain(|it| match it.goal.state {
        Some(state) => state != State::Inactive,
        // A namesake is not this release's.
        None => !plans.has(&Key::Unit(it.goal.name.clone())),
    });
    let statuses = goals.iter().map(|it| schema::status_prefix(&it.goal.name));
    let view = context.read(statuses.map(under).chain([keys_under(MACHINES)]))?;
    let mut facts = BTreeMap::<UnitName, Facts>::new();
    for key in view.keys(STATUS) {
        if let (Ok(Some(status)), Key::Status(name, id)) = (view.get(&key), key) {
            facts.entry(name).or_default().statuses.insert(id, status);
        }
    }
    let cluster = cluster(&view);
    let verdicts = goals.into_iter().map(|api::Receipt { goal, .. }| {
        let mut facts = facts.remove(&goal.name).unwrap_or_default();
        facts.unit = units.get(&goal.name).map(|it| Wanted::of(&goal.name, it));
        facts.set_plan(plans.get(&Key::Plan(goal.name.clone())).ok().flatten());
        let verdict = verdict(&goal, &facts, &cluster);
        (goal, facts, verdict)
    });
    let verdicts = Vec::from_iter(verdicts);
    let unanswered = Unanswered::among(verdicts.iter().map(|it| (&it.0, &it.1, &it.2)));
    let verdicts = verdicts.into_iter().map(|(goal, _, verdict)| {
        let verdict = unanswered.overrules(&goal, &verdict).unwrap_or(verdict);
        (goal.name, verdict)
    });
    let has_rolled = |name: &UnitName| {
        (units.get(name)).is_some_and(|unit| release::is_paced(unit, release.serial))
    };
    Ok(Starts::of(verdicts, has_rolled, now_ms(context)))
}

/// Of the machines it matters only which are present.
fn cluster(view: &View) -> Cluster {
    let mut cluster = Cluster::default();
    for key in view.keys(MACHINES) {
        if let Key::Machine(id) = key {
            let machine = api::Machine {
                id: id.clone(),
                metadata: Default::default(),
                primary_ip: String::new(),
                hostname: String::new(),
            };
            cluster.present.insert(id, machine);
        }
    }
    cluster
}
