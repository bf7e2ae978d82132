//! The store's keys for secrets, and which generations are still of use.
//!
//! All of these records are written through [`batch::write`](crate::batch::write), since a new
//! cluster key may not fit in one transaction.

use crate::schema::{self, Key, NODES, PREVIOUS, ROLLOUTS, UNITS, node_prefix};
use crate::store::{self, Error, Range};
use crate::view::{View, under};
use crate::{edit, previous};
use fleet_model::secret::records::FORMAT;
use fleet_model::secret::{Generation, SecretName};
use fleet_model::{Assignment, Extras, MachineId, Rollout, UnitName};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

pub const ALL: &str = "secrets/";
pub const KEY: &str = "secrets/key";
pub const NAMES: &str = "secrets/names/";
pub const VALUES: &str = "secrets/values/";
pub const HOLDERS: &str = "secrets/machines/";
pub const RECOVERY: &str = "secrets/recovery/";
pub const ASKS: &str = "secrets/asks/";

pub fn name_key(name: &SecretName) -> String {
    format!("{NAMES}{name}")
}

pub fn values_prefix(name: &SecretName) -> String {
    format!("{VALUES}{name}/")
}

pub fn value_key(name: &SecretName, generation: Generation) -> String {
    format!("{VALUES}{name}/{generation}")
}

pub fn holder_key(id: &MachineId) -> String {
    format!("{HOLDERS}{id}")
}

pub fn recovery_key(recipient: &str) -> String {
    format!("{RECOVERY}{recipient}")
}

pub fn ask_key(id: &MachineId) -> String {
    format!("{ASKS}{id}")
}

/// It is under the prefix that the machine watches anyway.
pub fn call_key(id: &MachineId) -> String {
    format!("{}secrets", node_prefix(id))
}

/// The record at one of these keys.
pub fn get<T: DeserializeOwned>(view: &View, key: &str) -> store::Result<Option<T>> {
    let read = |value| match schema::format_of(value) {
        Some(format) if format > FORMAT => Err(Error::Refused(format!(
            "the store's record {key} has the newer format {format}; upgrade fleet-node on this \
             machine"
        ))),
        _ => schema::decode(key, value),
    };
    view.raw(key).map(read).transpose()
}

/// What [`in_use`] needs.
pub fn use_ranges() -> Vec<Range> {
    [UNITS, PREVIOUS, ROLLOUTS, NODES].map(under).into()
}

/// The generations that a unit has, may go back to, or is still assigned with, and one such unit
/// for each. It fails if a record that may name one cannot be read.
pub fn in_use(view: &View) -> store::Result<BTreeMap<(SecretName, Generation), UnitName>> {
    let mut used = BTreeMap::new();
    let mut add = |unit: &UnitName, extras: &Extras| {
        used.extend((extras.secrets.clone().into_iter()).map(|pin| (pin, unit.clone())));
    };
    let mut units = edit::units_in(view)?;
    previous::join(view, &mut units)?;
    for (name, unit) in &units {
        add(name, &unit.extras);
        if let Some(part) = &unit.book.rolling
            && let Some(previous) = &part.previous
            && let Some(rollout) = view.get::<Rollout>(&Key::Rollout(part.rollout.clone()))?
            && !rollout.stage.is_over()
            && unit.is_in(&part.rollout, &rollout)
        {
            add(name, &previous.content.extras);
        }
    }
    for key in view.keys(NODES) {
        if let Key::Assignment(_, name) = &key
            && let Some(assignment) = view.get::<Assignment>(&key)?
            && assignment.withdrawn.is_none()
        {
            add(name, &assignment.unit.extras);
        }
    }
    Ok(used)
}
