//! `/apply`, `/scale` and `/rollback`: reads what the planner needs, and stores what it decides.

use super::change;
use super::context::Api;
use super::view::{ReadView, View, at, keys_under, under};
use super::{deploy_report, groups, history};
use crate::batch;
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{Key, PLANS, UNITS};
use crate::store::{Range, Txn};
use fleet_model::deploy::{Apply, Rollback, Scale, Stage};
use fleet_model::{Content, Rules, Unit, UnitName, limits};
use fleet_planner::deploy::{self, Ask};
use fleet_protocol::edit::{changes, stored, units_in};
use std::collections::{BTreeMap, BTreeSet};

/// Bytes of records that one request may come to, once its templates are expanded.
const EXPANDED: usize = limits::REQUEST_BODY;
/// What a record takes besides its content.
const RECORD: usize = 512;

struct Request {
    ask: Ask,
    /// The units to read, each template with its instances.
    names: BTreeSet<UnitName>,
    rollout: String,
    dry_run: bool,
    /// For the log.
    what: String,
}

pub fn apply(api: &Api, caller: &Caller, apply: Apply) -> Result<Response> {
    let Apply {
        name: owner,
        units,
        prune,
        dry_run,
    } = apply;
    if !(1..=200).contains(&owner.len()) || owner.contains(|c: char| c == '/' || c.is_control()) {
        return Err(Failure::bad(format!(
            "{owner:?} cannot name a directory of units; choose a name with --name"
        )));
    }
    let mut sources = BTreeMap::new();
    for (name, content) in units {
        let content = content
            .checked(&name)
            .map_err(|why| Failure::bad(format!("{name}: {why}")))?;
        sources.insert(name, content);
    }
    // A sidekick may have as many instances as the largest count.
    let counts = sources
        .iter()
        .filter_map(|(name, content)| Rules::of(name, &content.file()).update.instances);
    let most = counts.max().unwrap_or(0);
    check_size(
        sources
            .iter()
            .map(|(name, content)| (content, if name.is_template() { most } else { 0 })),
    )?;
    let mut names: BTreeSet<UnitName> = sources.keys().cloned().collect();
    if prune {
        let all = units_in(&View::read(&*api.shared.store, [under(UNITS)])?)?;
        names.extend(
            all.into_iter()
                .filter(|(_, unit)| unit.book.owner.as_ref() == Some(&owner))
                .map(|(name, _)| name),
        );
    }
    let (what, rollout) = (format!("apply {owner}"), owner.clone());
    run(
        api,
        caller,
        &Request {
            ask: Ask::Apply {
                owner,
                sources,
                prune,
            },
            names,
            rollout,
            dry_run,
            what,
        },
    )
}

pub fn scale(
    api: &Api,
    caller: &Caller,
    Scale {
        template,
        count,
        dry_run,
    }: Scale,
) -> Result<Response> {
    if !template.is_template() {
        let like = format!("{}@.{}", template.prefix(), template.kind());
        return Err(Failure::bad(format!(
            "{template} is not a template; scale one such as {like}"
        )));
    }
    if count > limits::INSTANCES {
        return Err(Failure::bad(format!(
            "{count} exceeds the limit of {} instances",
            limits::INSTANCES
        )));
    }
    let store = &*api.shared.store;
    let all = View::read(store, [keys_under(UNITS)])?;
    let templates = all
        .keys(UNITS)
        .filter(|key| matches!(key, Key::Unit(name) if name.is_template()));
    let templates = units_in(&View::read(store, templates.map(at))?)?;
    let unit = templates
        .get(&template)
        .ok_or_else(|| history::no_such_unit(&template))?;
    let names = deploy::family(&templates, &template);
    let contents: Vec<Content> = names
        .iter()
        .filter_map(|name| templates.get(name))
        .map(Unit::content)
        .collect();
    check_size(contents.iter().map(|content| (content, count)))?;
    let (what, rollout) = (
        format!("scale {template} to {count}"),
        rollout_of(&template, unit),
    );
    run(
        api,
        caller,
        &Request {
            ask: Ask::Scale { template, count },
            names,
            rollout,
            dry_run,
            what,
        },
    )
}

pub fn rollback(
    api: &Api,
    caller: &Caller,
    Rollback {
        unit,
        version,
        dry_run,
    }: Rollback,
) -> Result<Response> {
    let versions = history::Versions::read(&*api.shared.store, &unit)?;
    if versions.name != unit {
        let template = &versions.name;
        return Err(Failure::conflict(format!(
            "{unit} takes its versions from {template}; roll that back"
        )));
    }
    let (version, content) = versions.pick(version)?;
    let (what, rollout) = (
        format!("roll {unit} back to version {version}"),
        rollout_of(&unit, &versions.unit),
    );
    let names = BTreeSet::from([unit.clone()]);
    run(
        api,
        caller,
        &Request {
            ask: Ask::Rollback { unit, content },
            names,
            rollout,
            dry_run,
            what,
        },
    )
}

fn rollout_of(name: &UnitName, unit: &Unit) -> String {
    unit.book.owner.clone().unwrap_or_else(|| name.to_string())
}

fn check_size<'a>(contents: impl Iterator<Item = (&'a Content, u32)>) -> Result<()> {
    let bytes = contents.map(|(content, instances)| {
        (RECORD + content.text.as_str().len() + content.extras.size()) * (1 + instances as usize)
    });
    match bytes.sum::<usize>() > EXPANDED {
        true => Err(Failure::bad(format!(
            "with their instances these units exceed the limit of {} MiB; use fewer instances, or several directories",
            EXPANDED >> 20
        ))),
        false => Ok(()),
    }
}

fn run(api: &Api, caller: &Caller, request: &Request) -> Result<Response> {
    let store = &*api.shared.store;
    let key = Key::Rollout(request.rollout.clone());
    let ranges = request
        .names
        .iter()
        .flat_map(ranges_of)
        .chain([at(key.clone())]);
    let (mut report, mut units) = batch::write(store, ranges.collect(), |listing| {
        let view = View::from(listing);
        let stored = stored(&view, &request.rollout)?;
        let deployment = deploy::deploy(&stored, &request.ask).map_err(Failure::conflict)?;
        // A template also goes to the instances that it already has.
        let written = deployment
            .units
            .values()
            .flatten()
            .filter(|unit| unit.serial == stored.serial);
        let contents: Vec<Content> = written.map(Unit::content).collect();
        check_size(contents.iter().map(|content| (content, 0)))?;
        let changed = changes(&view, deployment.units.clone(), false)?;
        groups::check(store, &changed)?;
        let report = deploy_report::report(&stored, &deployment, &changed, request.dry_run);
        let mut txn = change::transaction(&view, changed);
        txn.guards.push(view.unchanged(&key));
        if let Some(rollout) = deployment
            .rollout
            .as_ref()
            .filter(|new| Some(*new) != stored.rollout.as_ref())
        {
            txn.ops.push(key.put(rollout));
        } else if stored.rollout.is_some()
            && !deployment.units.is_empty()
            && deployment.units.values().all(Option::is_none)
        {
            txn.ops.push(key.delete());
        } else if matches!(request.ask, Ask::Apply { .. })
            && deployment.rollout.is_none()
            && (stored.rollout.as_ref()).is_some_and(|old| old.stage == Stage::RolledBack)
        {
            // The files no longer ask for what failed, so `health` has nothing to report.
            txn.ops.push(key.delete());
        }
        let txn = if request.dry_run { Txn::default() } else { txn };
        Ok::<_, Failure>((txn, (report, deployment.units)))
    })?;
    if request.dry_run {
        units.retain(|name, _| report.changes.iter().any(|change| change.name == *name));
        deploy_report::foresee(&api.shared, units, &mut report)?;
    } else if !report.changes.is_empty() {
        caller
            .asked(format!(
                "{}, which changes {} units",
                request.what,
                report.changes.len()
            ))
            .send();
    }
    Ok(reply::json(&report))
}

fn ranges_of(name: &UnitName) -> [Range; 2] {
    match name.is_template() {
        true => [UNITS, PLANS].map(|prefix| under(format!("{prefix}{}@", name.prefix()))),
        false => [Key::Unit(name.clone()), Key::Plan(name.clone())].map(at),
    }
}
