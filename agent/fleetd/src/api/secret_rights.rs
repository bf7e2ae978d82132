//! Keeps a caller that is limited to some units away from the secrets of the others.

use super::change;
use super::view::View;
use crate::http::access::Caller;
use crate::http::reply::{Failure, Result};
use crate::schema::Key;
use crate::store::{Op, Store, Txn};
use fleet_model::secret::SecretName;
use fleet_model::{Unit, UnitName};
use fleet_planner::change::secrets::{self, Limited};
use fleet_protocol::command;
use std::collections::{BTreeMap, BTreeSet};

fn is_limited(caller: &Caller) -> bool {
    caller.require_all_units(&"").is_err()
}

fn require(
    store: &dyn Store,
    caller: &Caller,
    names: BTreeSet<SecretName>,
    may: fn(&Limited, &SecretName) -> bool,
) -> Result<()> {
    if names.is_empty() || !is_limited(caller) {
        return Ok(());
    }
    let limited = Limited {
        covers: &|unit| caller.require_unit(unit).is_ok(),
        users: &secrets::users(&change::prepare(store, command::all_units)?),
    };
    match names.iter().find(|it| !may(&limited, it)) {
        None => Ok(()),
        Some(name) => Err(Failure::forbidden(format!(
            "{} is limited to some units, and the secret {name} is used by another, or is unused \
             and not named as they are; ask an admin",
            caller.name()
        ))),
    }
}

/// For setting or removing it.
pub fn change(store: &dyn Store, caller: &Caller, name: &SecretName) -> Result<()> {
    require(store, caller, [name.clone()].into(), |it, name| {
        it.may_change(name)
    })
}

/// For the records that a request would store. `view` has those that they replace.
pub fn units(
    store: &dyn Store,
    caller: &Caller,
    view: &View,
    units: &BTreeMap<UnitName, Option<Unit>>,
) -> Result<()> {
    let mut added = BTreeSet::new();
    for (name, unit) in units.iter().filter(|_| is_limited(caller)) {
        let before = view.get::<Unit>(&Key::Unit(name.clone()))?;
        let before = before.map(|it| it.secrets(name)).unwrap_or_default();
        let after = unit.iter().flat_map(|it| it.secrets(name));
        added.extend(after.filter(|it| !before.contains(it)));
    }
    require(store, caller, added, |it, name| it.may_use(name))
}

/// The same for the records in a transaction.
pub fn write(store: &dyn Store, caller: &Caller, view: &View, txn: &Txn) -> Result<()> {
    let record = |op: &Op| match op {
        Op::Put(key, value) => match Key::parse(key)? {
            Key::Unit(name) => Some((name, serde_json::from_slice(value).ok())),
            _ => None,
        },
        _ => None,
    };
    let written = txn.ops.iter().take_while(|_| is_limited(caller));
    units(store, caller, view, &written.filter_map(record).collect())
}
