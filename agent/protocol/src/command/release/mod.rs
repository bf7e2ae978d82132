//! The releases of a directory: listing them, going back to one, and what there is to wait for.

mod archive;
mod starts;
mod write;

pub(super) use archive::ranges;
pub(super) use write::record;

use super::{Context, Result, ranges_with_instances, readable_units};
use crate::schema::{Key, RELEASES, UNITS};
use crate::store::{Range, Txn};
use crate::view::{View, at, keys_under, under};
use archive::Archive;
use fleet_model::release::{Conclude, Goals, Listing, Rollback};
use fleet_model::{Rollout, Unit, UnitName};
use fleet_planner::change::{Changes, Refusal};
use fleet_planner::deploy::Request;
use fleet_planner::deploy::release::{self, Back};
use std::collections::{BTreeMap, BTreeSet};

/// Directories that a refusal offers in place of a name that has no releases.
const OFFERED: usize = 8;

/// What [`conclude`] reads.
pub fn release_ranges(name: &str) -> Vec<Range> {
    let rollout = at(Key::Rollout(name.to_owned()));
    ranges(name).into_iter().chain([rollout]).collect()
}

/// Deletes the releases of each directory whose last units these changes destroy. Its files and
/// artifacts would otherwise stay for ever.
pub(super) fn forget_emptied(context: Context, changes: &Changes) -> Result<Txn> {
    let is_destroyed = |name: &UnitName| changes.get(name).is_some_and(|it| it.after.is_none());
    let destroyed = changes.values().filter(|it| it.after.is_none());
    let owners = destroyed.filter_map(|it| it.before.as_ref()?.book.owner.as_ref());
    let mut txn = Txn::default();
    for owner in BTreeSet::from_iter(owners.filter(|it| !it.contains('/'))) {
        let view = context.read(ranges(owner))?;
        // Records that cannot be read must not keep a unit from being destroyed.
        let Ok(archive) = Archive::open(&view, owner) else {
            continue;
        };
        let units = context.read(archive.known().iter().flat_map(ranges_with_instances))?;
        let stays = |(name, unit): &(UnitName, Unit)| {
            unit.book.owner.as_ref() == Some(owner) && !is_destroyed(name)
        };
        match readable_units(&units).find(stays) {
            // Another request may be destroying that one, and counting on these.
            Some((name, _)) => txn.guards.push(units.unchanged(&Key::Unit(name))),
            None => {
                txn.guards
                    .push(view.unchanged(&Key::Releases(owner.clone())));
                txn.ops.extend(archive.deletion(&view));
            }
        }
    }
    Ok(txn)
}

/// The directory's releases, each with its present verdict.
fn judged(context: Context, name: &str) -> Result<Archive> {
    // A name with a slash would reach into another directory's records.
    let view = context.read(
        release_ranges(name)
            .into_iter()
            .filter(|_| !name.contains('/')),
    )?;
    let mut archive = Archive::open(&view, name)?;
    if archive.list.releases.is_empty() {
        return Err(no_releases(context, name)?.into());
    }
    let rollout = view.get(&Key::Rollout(name.to_owned()))?;
    archive.list = archive.judged(context, rollout.as_ref())?;
    Ok(archive)
}

fn no_releases(context: Context, name: &str) -> Result<Refusal> {
    let all = context.read([keys_under(RELEASES)])?;
    let others = all.keys(RELEASES).filter_map(|key| match key {
        Key::Releases(name) => Some(format!("{name:?}")),
        _ => None,
    });
    let next = match Vec::from_iter(others.take(OFFERED)).join(", ") {
        none if none.is_empty() => "`fleetctl apply` makes the first".to_owned(),
        others => format!("give the name that it was applied under, such as {others}"),
    };
    Ok(Refusal::NotFound(format!(
        "the directory {name:?} has no releases; {next}"
    )))
}

pub fn releases(context: Context, name: &str) -> Result<Listing> {
    let archive = judged(context, name)?;
    let current = archive.list.current().map(|it| it.number);
    let (sources, _) = archive.readable_sources(context, current.unwrap_or(0))?;
    let units = context.read(sources.keys().cloned().map(Key::Unit).map(at))?;
    Ok(Listing {
        name: name.to_owned(),
        current,
        changed_since: release::changed_since(&sources, &readable_units(&units).collect()),
        releases: archive.list.releases.into_iter().rev().collect(),
    })
}

pub fn rollback_release(context: Context, rollback: Rollback) -> Result<Request> {
    let archive = judged(context, &rollback.name)?;
    let (owner, known) = (&rollback.name, archive.known());
    let all = context.read([under(UNITS)])?;
    let bears = |(name, unit): &(UnitName, Unit)| {
        unit.book.owner.as_ref() == Some(owner) || known.contains(name)
    };
    let units = BTreeMap::from_iter(readable_units(&all).filter(bears));
    drop(all);
    let load = |number| -> Result<Back> {
        Ok(Back {
            owner: owner.clone(),
            number,
            sources: archive.sources(context, number)?,
            known: known.clone(),
        })
    };
    let back = release::pick(owner, &archive.list, rollback.to, &units, load)?;
    Ok(Request::rollback_release(rollback, back, units)?)
}

/// Stores the verdicts that are final by now.
pub fn conclude(context: Context, view: &View, asked: &Conclude) -> Result<Txn> {
    let archive = Archive::open(view, &asked.name)?;
    let rollout: Option<Rollout> = view.get(&Key::Rollout(asked.name.clone()))?;
    let mut list = archive.list.clone();
    release::judge(&mut list, rollout.as_ref(), |latest| {
        let is_own = |unit: &UnitName| {
            let mut names = unit.template().into_iter().chain([unit.clone()]);
            names.any(|it| archive.numbers.contains_key(&it))
        };
        let seen = asked.failure.as_ref();
        let seen = seen.filter(|it| latest.number == asked.number && is_own(&it.copy.unit));
        match release::conclude(seen, starts::now_ms(context)) {
            Some(failed) => Ok(failed),
            None => starts::of(context, &archive, latest),
        }
    })?;
    release::close(&mut list, rollout.map(|it| it.asked), false);
    let key = Key::Releases(asked.name.clone());
    Ok(Txn {
        guards: vec![view.unchanged(&key)],
        ops: Vec::from_iter((list != archive.list).then(|| key.put(&list))),
    })
}

pub fn release_goals(context: Context, name: &str, number: Option<u32>) -> Result<Goals> {
    let archive = judged(context, name)?;
    let latest = archive.list.releases.last();
    let found = number.map_or(latest, |it| archive.list.get(it));
    let found = found.ok_or_else(|| {
        let number = number.unwrap_or_default();
        Refusal::NotFound(format!(
            "{name} has no release {number}; see `fleetctl releases {name}`"
        ))
    })?;
    let mut goals = Goals {
        release: Some(found.clone()),
        ..Goals::default()
    };
    if !found.verdict.is_final() {
        goals.rollouts = BTreeMap::from_iter(found.asked.map(|it| (name.to_owned(), it)));
        if Some(found) == latest {
            let (_, units) = starts::read(context, &archive, found)?;
            goals.receipts = release::goals(&units, Some(found));
        }
    }
    Ok(goals)
}

pub fn unit_goals(context: Context, names: &BTreeSet<UnitName>) -> Result<Goals> {
    let view = context.read(names.iter().flat_map(ranges_with_instances))?;
    for name in names {
        let unit = view.get::<Unit>(&Key::Unit(name.clone()))?;
        unit.ok_or_else(|| Refusal::no_such_unit(name))?;
    }
    let is_named = |(name, _): &(UnitName, Unit)| {
        names.contains(name) || name.template().is_some_and(|it| names.contains(&it))
    };
    let units = BTreeMap::from_iter(readable_units(&view).filter(is_named));
    let parts = units.values().filter_map(|it| it.book.rolling.as_ref());
    let parts = BTreeSet::from_iter(parts.map(|it| it.rollout.clone()));
    let records = context.read(parts.iter().cloned().map(Key::Rollout).map(at))?;
    let mut rollouts = BTreeMap::new();
    for name in parts {
        let rollout: Option<Rollout> = records.get(&Key::Rollout(name.clone()))?;
        let rollout =
            rollout.filter(|it| units.values().any(|unit| release::awaits(unit, &name, it)));
        rollouts.extend(rollout.map(|it| (name, it.asked)));
    }
    Ok(Goals {
        release: None,
        rollouts,
        receipts: release::goals(&units, None),
    })
}
