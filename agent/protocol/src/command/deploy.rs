//! The commands that may begin a rollout. Each first becomes a [`Request`], and then they go one way.

use super::{Context, Result, readable_units, release, unit_ranges};
use crate::schema::{HISTORY, Key, PLANS, RUNS, UNITS};
use crate::store::{Op, Range, Txn};
use crate::view::{View, at, keys_under, under};
use crate::{edit, previous};
use fleet_model::deploy::{Apply, Deployed, Named, Rollback, Scale};
use fleet_model::{Unit, UnitName, feature};
use fleet_planner::change::{Need, Refusal, groups, order};
use fleet_planner::deploy::{self as planner, Request, RolloutEdit, Versions};
use std::collections::{BTreeMap, BTreeSet};

pub fn apply(context: Context, apply: Apply) -> Result<Request> {
    let prune = apply.prune;
    let mut request = Request::apply(apply)?;
    let all = context.read(prune.then(|| under(UNITS)))?;
    request.add_owned(readable_units(&all));
    Ok(request)
}

pub fn scale(context: Context, scale: Scale) -> Result<Request> {
    let all = context.read([keys_under(UNITS)])?;
    let is_template = |key: &Key| matches!(key, Key::Unit(name) if name.is_template());
    let templates = context.read(all.keys(UNITS).filter(is_template).map(at))?;
    // If the one that is asked for cannot be read, that is the answer.
    templates.get::<Unit>(&Key::Unit(scale.template.clone()))?;
    let templates = readable_units(&templates).collect();
    Ok(Request::scale(scale, &templates)?)
}

pub fn rollback(context: Context, rollback: Rollback) -> Result<Request> {
    let (versions, unreadable) = versions(context, &rollback.unit)?;
    let picked = versions.pick(rollback.version).ok();
    let may_be_meant = |version: u32| match rollback.version {
        Some(asked) => version == asked,
        None => picked.as_ref().is_none_or(|(picked, _)| version > *picked),
    };
    let is_in_the_way = |key: &&Key| matches!(key, Key::Past(_, it) if may_be_meant(*it));
    if let Some(key) = unreadable.iter().find(is_in_the_way) {
        return Err(Refusal::Conflict(format!(
            "the store's record {key} cannot be read, and may be the version to go back to; \
             restore or delete that key, or choose another version with --to"
        ))
        .into());
    }
    Ok(Request::rollback(rollback, &versions)?)
}

pub fn promote(context: Context, named: Named) -> Result<Request> {
    let stored = record(context, &named.unit)?;
    Ok(Request::promote(named, stored.as_ref()))
}

pub fn restart(context: Context, named: Named) -> Result<Request> {
    // An older leader would take a failure for a bad version, and restart the rest going back.
    context.check_features(&[Need {
        feature: feature::SERVING,
        unit: named.unit.clone(),
        cause: "a rolling restart".into(),
    }])?;
    let stored = record(context, &named.unit)?;
    Ok(Request::restart(named, stored.as_ref()))
}

fn record(context: Context, name: &UnitName) -> Result<Option<Unit>> {
    let key = Key::Unit(name.clone());
    Ok(context.read([at(key.clone())])?.get(&key)?)
}

/// The versions of the unit, or of the template that it takes its content from. Also returns the
/// keys of those that cannot be read, and are left out.
pub fn versions(context: Context, name: &UnitName) -> Result<(Versions, Vec<Key>)> {
    let key = Key::Unit(name.clone());
    let view = context.read([at(key.clone()), under(format!("{HISTORY}{name}/"))])?;
    let unit: Unit = view.get(&key)?.ok_or_else(|| Refusal::no_such_unit(name))?;
    if let Some(template) = name.template().filter(|_| unit.book.derived) {
        return versions(context, &template);
    }
    let (mut past, mut unreadable) = (BTreeMap::new(), Vec::new());
    for key in view.keys(HISTORY) {
        match (view.get(&key), key) {
            (Ok(Some(record)), Key::Past(_, version)) => drop(past.insert(version, record)),
            (_, key) => unreadable.push(key),
        }
    }
    let name = name.clone();
    Ok((Versions { name, unit, past }, unreadable))
}

pub(crate) fn ranges_with_instances(name: &UnitName) -> [Range; 2] {
    match name.is_template() {
        true => [UNITS, PLANS].map(|prefix| under(format!("{prefix}{}@", name.prefix()))),
        false => unit_ranges(name),
    }
}

pub fn deploy_ranges(request: &Request) -> Vec<Range> {
    let units = request.names.iter().flat_map(ranges_with_instances);
    let rollout = at(Key::Rollout(request.rollout.clone()));
    let releases = release::ranges(&request.rollout);
    units.chain(releases).chain([rollout]).collect()
}

/// What a request does, or in a dry run would do.
pub struct Planned {
    pub report: Deployed,
    /// Every unit that it covers; `None` if it is destroyed.
    pub units: BTreeMap<UnitName, Option<Unit>>,
    /// The units of the releases that it deletes.
    pub forgotten: BTreeSet<UnitName>,
}

/// A dry run's transaction is empty.
pub fn deploy(context: Context, view: &View, request: &Request) -> Result<(Txn, Planned)> {
    deploy_by(context, view, request, None)
}

/// The same, and each new version says who stored it.
pub fn deploy_by(
    context: Context,
    view: &View,
    request: &Request,
    by: Option<&str>,
) -> Result<(Txn, Planned)> {
    let mut stored = edit::stored(view, &request.rollout)?;
    let large = stored.units.iter().filter(|(_, it)| previous::is_apart(it));
    let apart = context.read(large.map(|(name, _)| at(Key::Previous(name.clone()))))?;
    previous::join(&apart, &mut stored.units)?;
    let (mut deployment, mut rollout) = request.decide(&stored)?;
    // Only the decision shows which secrets matter.
    let units = deployment.units.iter();
    let named = units.filter_map(|(name, unit)| Some(unit.as_ref()?.secrets(name)));
    let (current, pinned) = context.generations(&named.flatten().collect())?;
    if !current.is_empty() {
        stored.secrets = current;
        (deployment, rollout) = request.decide(&stored)?;
    }
    let mut changes = edit::changes(view, deployment.units.clone(), false)?;
    for (name, changed) in &mut changes {
        let before = stored.units.get(name);
        changed.failed = before.is_some_and(|it| planner::is_unproven(&stored, name, it));
    }
    groups::check(&context, &changes)?;
    order::check(&context, &changes)?;
    let mut report = planner::report(&stored, &deployment, &changes, request.dry_run);
    let in_place = planner::copies_changing_in_place(&changes);
    let ids = BTreeSet::from_iter(in_place.iter().map(|(id, _)| id.clone()));
    let presences = context.read(ids.into_iter().map(|id| at(Key::Machine(id))))?;
    planner::add_older_machines_restarts(&mut report, &in_place, |id| {
        presences.get(&Key::Machine(id.clone())).ok().flatten()
    });
    let copies = planner::copies_going_back(&changes).into_iter();
    let assignments = context.read(copies.map(|(id, name)| at(Key::Assignment(id, name))))?;
    planner::drop_needless_restarts(&mut report, &changes, |id, name| {
        let key = Key::Assignment(id.clone(), name.clone());
        assignments.get(&key).ok().flatten()
    });
    let mut txn = context.transaction(view, changes, by)?;
    // Going back undoes no migration, so a job that a later release brings again has had its run.
    if request.release.back.is_some() {
        (txn.ops).retain(|op| !matches!(op, Op::Delete(key) if key.starts_with(RUNS)));
    }
    let key = Key::Rollout(request.rollout.clone());
    txn.guards.push(view.unchanged(&key));
    txn.guards.extend(pinned);
    txn.ops.extend(match rollout {
        RolloutEdit::Keep => None,
        RolloutEdit::Put(rollout) => Some(key.put(&rollout)),
        RolloutEdit::Delete => Some(key.delete()),
    });
    let mut planned = Planned {
        report,
        units: deployment.units,
        forgotten: BTreeSet::new(),
    };
    release::record(
        context,
        view,
        (request, by),
        &stored,
        (&mut txn, &mut planned),
    )?;
    let txn = if request.dry_run { Txn::default() } else { txn };
    Ok((txn, planned))
}
