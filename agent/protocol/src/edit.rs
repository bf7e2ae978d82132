//! Turns what the planner decides about units' records into a transaction.

use crate::previous;
use crate::schema::{Key, PLANS, UNITS};
use crate::store::{Op, Result, Txn};
use crate::view::View;
use fleet_model::asked::Author;
use fleet_model::deploy::{Past, VERSIONS_KEPT};
use fleet_model::{Plan, RulesVersion, Unit, UnitName};
use fleet_planner::change::{Changed, Changes};
use fleet_planner::deploy::Stored;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub fn units_in(view: &View) -> Result<BTreeMap<UnitName, Unit>> {
    let mut units = BTreeMap::new();
    for key in view.keys(UNITS) {
        if let (Some(unit), Key::Unit(name)) = (view.get(&key)?, key) {
            units.insert(name, unit);
        }
    }
    Ok(units)
}

pub fn stored(view: &View, rollout: &str) -> Result<Stored> {
    let units = units_in(view)?;
    // After a restore from a backup, serials may be ahead of the store's revision.
    let mut serial = units
        .values()
        .map(|unit| unit.serial)
        .fold(view.revision, u64::max);
    let mut placed = BTreeSet::new();
    for key in view.keys(PLANS) {
        if let (Some(plan), Key::Plan(name)) = (view.get::<Plan>(&key)?, key) {
            serial = serial.max(plan.serial);
            let has_machine = !plan.machines.is_empty() || !plan.companions.is_empty();
            placed.extend((has_machine || plan.moving().is_some()).then_some(name));
        }
    }
    let (rollout_name, rollout) = (
        rollout.to_owned(),
        view.get(&Key::Rollout(rollout.to_owned()))?,
    );
    Ok(Stored {
        secrets: Default::default(),
        units,
        placed,
        rollout_name,
        rollout,
        serial: serial + 1,
    })
}

/// Sets each next record beside the stored one. With `failed`, the versions that they replace are
/// given up because their rollout failed.
pub fn changes(
    view: &View,
    units: impl IntoIterator<Item = (UnitName, Option<Unit>)>,
    failed: bool,
) -> Result<Changes> {
    let mut changes = Changes::new();
    for (name, after) in units {
        let before = view.get(&Key::Unit(name.clone()))?;
        let plan = view.get(&Key::Plan(name.clone()))?.unwrap_or_default();
        let changed = Changed::unchanged(&name, before, plan).to(&name, after);
        changes.insert(name, Changed { failed, ..changed });
    }
    Ok(changes)
}

/// The writes for the units that differ, with the `peers/` index kept in step.
pub fn transaction(view: &View, units: Changes, since_epoch: Duration) -> Txn {
    transaction_by(view, units, since_epoch, None)
}

/// The same, and each new version says who stored it.
pub(crate) fn transaction_by(
    view: &View,
    units: Changes,
    since_epoch: Duration,
    by: Option<&str>,
) -> Txn {
    let mut txn = Txn::default();
    for (name, mut unit) in units {
        let key = Key::Unit(name.clone());
        let (before, after) = (unit.before.as_ref(), unit.after.as_mut());
        txn.ops.extend(keep_history(
            &name,
            before,
            after,
            unit.failed,
            since_epoch,
            by,
        ));
        txn.ops.extend(previous::drop_unused(&name, &unit));
        txn.guards.push(view.unchanged(&key));
        let peers: &[UnitName] = match &unit.after {
            _ if unit.after == unit.before => continue,
            Some(after) => {
                txn.ops.push(key.put(after));
                &unit.ties.peers
            }
            None => {
                txn.ops.push(key.delete());
                let may_have_runs = |it: &Unit| it.extras.rules >= RulesVersion::SERVING;
                if unit.before.as_ref().is_some_and(may_have_runs) {
                    txn.ops.push(Key::Runs(name.clone()).delete());
                }
                &[]
            }
        };
        if unit.before.is_none() {
            // A namesake that came and went since the read may have had this very serial. It
            // matters only if it reached a machine, and then it has left a plan.
            txn.guards.push(view.unchanged(&Key::Plan(name.clone())));
        }
        let link = |peer: &UnitName| {
            let (peer, follower) = (peer.clone(), name.clone());
            Key::Peer { peer, follower }.to_string()
        };
        let old = &unit.tied_before.peers;
        let gone = old.iter().filter(|peer| !peers.contains(peer));
        txn.ops.extend(gone.map(link).map(Op::Delete));
        let new = peers.iter().filter(|peer| !old.contains(peer));
        txn.ops
            .extend(new.map(|peer| Op::Put(link(peer), Vec::new())));
    }
    txn
}

/// Numbers and dates the version in `after`, and returns the writes that keep the history.
fn keep_history(
    name: &UnitName,
    before: Option<&Unit>,
    after: Option<&mut Unit>,
    failed: bool,
    since_epoch: Duration,
    by: Option<&str>,
) -> Vec<Op> {
    let earlier = before.map_or(0, |before| before.book.earlier);
    let oldest = (earlier + 2).saturating_sub(VERSIONS_KEPT).max(1);
    let Some(after) = after else {
        return (oldest..=earlier)
            .map(|version| Key::Past(name.clone(), version).delete())
            .collect();
    };
    after.book.earlier = earlier;
    // Changed secrets must not push the versions out that a rollback is for.
    if before.is_some_and(|before| before.has_files_of(after)) {
        return Vec::new();
    }
    after.book.stored_at = Some(since_epoch.as_secs());
    // An instance that is derived has its template's history.
    let before = before.filter(|_| !after.book.derived);
    after.book.earlier += u32::from(before.is_some());
    after.book.author = by.filter(|_| !after.book.derived).map(|by| {
        Box::new(Author {
            by: by.to_owned(),
            version: after.book.earlier + 1,
            unknown: Default::default(),
        })
    });
    let Some(before) = before else {
        return Vec::new();
    };
    let past = Past {
        content: before.content().unpinned(),
        secrets: before.extras.secrets.clone(),
        stored_at: before.book.stored_at,
        stored_by: before.book.stored_by(),
        failed,
    };
    let forgotten =
        (after.book.earlier >= VERSIONS_KEPT).then(|| Key::Past(name.clone(), oldest).delete());
    [Key::Past(name.clone(), after.book.earlier).put(&past)]
        .into_iter()
        .chain(forgotten)
        .collect()
}
