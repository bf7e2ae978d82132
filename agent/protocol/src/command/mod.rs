//! The commands that write units, from what was read to the transaction and the answer.
//!
//! Each has a function that says what to read, and one that decides. A caller passes the two to
//! [`batch::write`](crate::batch::write), and does nothing else.

mod deploy;
mod release;
mod secrets;

pub(crate) use deploy::ranges_with_instances;
pub use deploy::{
    Planned, apply, deploy, deploy_by, deploy_ranges, promote, restart, rollback, scale, versions,
};
pub use release::{
    conclude, release_goals, release_ranges, releases, rollback_release, unit_goals,
};
pub use secrets::{all_units, renew_secret};

use crate::schema::{Key, MACHINES, PEERS, PLANS, UNITS};
use crate::store::{self, Limits, Range, Txn};
use crate::view::{View, at, keys_under, under};
use crate::{edit, previous};
use fleet_model::api::Accepted;
use fleet_model::backup::{self, Outcome};
use fleet_model::{KeyTable, Unit, UnitName};
use fleet_planner::change::{
    self, Changes, Edit, Need, Records, Refusal, Ties, groups, import, order,
};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] store::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

/// What a command needs besides its own read.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Reads what a decision turns out to need. The transaction is not conditional on it.
    pub read: &'a dyn Fn(Vec<Range>) -> store::Result<View>,
    pub limits: Limits,
    /// Dates new versions.
    pub since_epoch: Duration,
    pub keys: KeyTable<'a>,
}

pub fn change_ranges(edits: &[Edit]) -> Vec<Range> {
    let names: BTreeSet<&UnitName> = edits.iter().map(|edit| &edit.name).collect();
    let created = edits.iter().filter(|edit| edit.text.is_some());
    let templates: BTreeSet<UnitName> = created.filter_map(|edit| edit.name.template()).collect();
    let templates = templates.into_iter().map(Key::Unit).map(at);
    let named = names.into_iter().flat_map(unit_ranges);
    named.chain(templates).collect()
}

/// `PUT`, `DELETE` and `/batch`: submit, load, start, restart, stop, unload and destroy.
pub fn change(context: Context, view: &View, edits: &[Edit]) -> Result<(Txn, Accepted)> {
    change_by(context, view, edits, None)
}

/// The same, and each new version says who stored it.
pub fn change_by(
    context: Context,
    view: &View,
    edits: &[Edit],
    by: Option<&str>,
) -> Result<(Txn, Accepted)> {
    let mut records = records(view)?;
    // Read only now, so that a template that cannot be read holds up none of its instances.
    let templates = change::templates_to_read(edits, &records.units).into_iter();
    let templates = context.read(templates.map(Key::Unit).map(at))?;
    records.units.extend(edit::units_in(&templates)?);
    let mut decision = change::decide(&records, edits)?;
    let pinned = context.pin(&mut decision.units)?;
    groups::check(&context, &decision.units)?;
    order::check(&context, &decision.units)?;
    let forgotten = release::forget_emptied(context, &decision.units)?;
    let mut txn = context.transaction(view, decision.units, by)?;
    txn.guards
        .extend(pinned.into_iter().chain(forgotten.guards));
    txn.ops.extend(forgotten.ops);
    let (receipts, warnings) = (decision.receipts, decision.warnings);
    Ok((txn, Accepted { receipts, warnings }))
}

pub fn import_ranges(units: &[backup::Unit]) -> Vec<Range> {
    let names = units.iter().map(|unit| &unit.name);
    names.flat_map(unit_ranges).collect()
}

/// For units that have passed [`import::check`]. The size of a group is not checked: fleet 1.0 had
/// no limit, and the engine leaves a group that is too large where it runs.
pub fn import(
    context: Context,
    view: &View,
    units: &[backup::Unit],
) -> Result<(Txn, BTreeMap<UnitName, Outcome>)> {
    let (outcomes, mut new) = import::units(&records(view)?, units);
    let pinned = context.pin(&mut new)?;
    let runs_of = |unit: &backup::Unit| {
        let record = new.get(&unit.name)?.after.as_ref()?;
        let runs = import::imported_runs(&unit.runs, record);
        (!unit.runs.is_empty()).then(|| Key::Runs(unit.name.clone()).put(&runs))
    };
    let runs: Vec<_> = units.iter().filter_map(runs_of).collect();
    let mut txn = context.transaction(view, new, None)?;
    txn.ops.extend(runs);
    txn.guards.extend(pinned);
    Ok((txn, outcomes))
}

fn unit_ranges(name: &UnitName) -> [Range; 2] {
    [Key::Unit, Key::Plan].map(|key| at(key(name.clone())))
}

fn records(view: &View) -> store::Result<Records> {
    let mut plans = BTreeMap::new();
    for key in view.keys(PLANS) {
        if let (Some(plan), Key::Plan(name)) = (view.get(&key)?, key) {
            plans.insert(name, plan);
        }
    }
    Ok(Records {
        revision: view.revision,
        units: edit::units_in(view)?,
        plans,
    })
}

/// For a search among many units, which one unreadable record must not stop.
fn readable_units(view: &View) -> impl Iterator<Item = (UnitName, Unit)> {
    view.keys(UNITS)
        .filter_map(|key| match (view.get(&key), key) {
            (Ok(Some(unit)), Key::Unit(name)) => Some((name, unit)),
            _ => None,
        })
}

impl Context<'_> {
    fn read(&self, ranges: impl IntoIterator<Item = Range>) -> store::Result<View> {
        match Vec::from_iter(ranges) {
            none if none.is_empty() => Ok(View::default()),
            ranges => (self.read)(ranges),
        }
    }

    /// Every command ends here, so none stores what the store or a machine cannot take.
    fn transaction(&self, view: &View, mut changes: Changes, by: Option<&str>) -> Result<Txn> {
        let mut needs = change::needs(self.keys, &changes);
        let apart = previous::make_fit(&mut changes, self.limits, &mut needs)?;
        self.check_features(&needs)?;
        let mut txn = edit::transaction_by(view, changes, self.since_epoch, by);
        txn.ops.extend(apart);
        Ok(txn)
    }

    fn check_features(&self, needs: &[Need]) -> Result<()> {
        let present = self.read(needs.first().map(|_| under(MACHINES)))?;
        let mut machines = BTreeMap::new();
        for key in present.keys(MACHINES) {
            if let (Some(machine), Key::Machine(id)) = (present.get(&key)?, key) {
                machines.insert(id, machine);
            }
        }
        Ok(change::check_features(needs, &machines)?)
    }
}

impl groups::Links for Context<'_> {
    type Error = Error;

    fn ties(&self, names: &[&UnitName]) -> Result<BTreeMap<UnitName, Ties>> {
        let view = self.read(names.iter().map(|&name| at(Key::Unit(name.clone()))))?;
        let ties = |(name, unit): (UnitName, Unit)| (name.clone(), Ties::of(&name, &unit.file()));
        Ok(readable_units(&view).map(ties).collect())
    }

    fn followers(&self, names: &[UnitName]) -> Result<Vec<UnitName>> {
        let ranges = names.iter().map(|name| format!("{PEERS}{name}/"));
        let view = self.read(ranges.map(keys_under))?;
        let followers = view.keys(PEERS).filter_map(|key| match key {
            Key::Peer { follower, .. } => Some(follower),
            _ => None,
        });
        Ok(followers.collect())
    }
}
