//! Which generation of a secret each unit gets, and which rollouts a changed secret takes.

use super::expand::Want;
use super::request::rollout_of;
use super::{Ask, Stored};
use fleet_model::secret::SecretName;
use fleet_model::{Unit, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// Gives what a request stores the current generations, whatever its client sent.
pub(super) fn pin(stored: &Stored, ask: &Ask, wants: &mut BTreeMap<UnitName, Option<Want>>) {
    for (name, want) in wants {
        let Some(Want { content, .. }) = want else {
            continue;
        };
        match ask {
            // It leaves the units that stay as they are.
            Ask::Scale { .. } if stored.units.contains_key(name) => {}
            // Also for a changed secret: a certificate and its key each fail without the other.
            _ => content.pin(name, &stored.secrets),
        }
    }
}

/// Those of all `units` that name the secret, by the rollout that changes them.
pub fn users_by_rollout(
    units: &BTreeMap<UnitName, Unit>,
    secret: &SecretName,
) -> BTreeMap<String, BTreeSet<UnitName>> {
    let mut rollouts = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, unit) in units {
        if !unit.secrets(name).contains(secret) {
            continue;
        }
        // Instances that were started by hand take turns too.
        let rollout = match name.template().filter(|_| unit.book.owner.is_none()) {
            Some(template) => rollout_of(&template, units.get(&template).unwrap_or(unit)),
            None => rollout_of(name, unit),
        };
        rollouts.entry(rollout).or_default().insert(name.clone());
    }
    rollouts
}
