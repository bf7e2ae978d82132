//! Stores, lists and removes the values.

use super::ring::{self, Ring};
use super::{cipher, keys, read};
use crate::batch;
use crate::http::reply::{Failure, Result};
use crate::inbox::wall_clock;
use crate::schema::{MACHINES, UNITS, encode};
use crate::shared::Shared;
use crate::store::{self, Op, Range, Store, Txn};
use fleet_model::secret::api::{ListedSecret, Secrets};
use fleet_model::secret::records::{Current, FORMAT, Value};
use fleet_model::secret::{Generation, SecretName};
use fleet_model::{Unit, UnitName, limits};
use fleet_planner::change::secrets::users;
use fleet_protocol::secrets::{self, ALL, KEY, NAMES, RECOVERY, VALUES, get, name_key, value_key};
use fleet_protocol::view::{View, keys_under, under};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What a secret has become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Same,
    New,
    /// An earlier value that is still kept. The units that have it are not restarted.
    Back,
}

/// `note` is stored along with a change.
pub fn set(
    shared: &Arc<Shared>,
    name: &SecretName,
    plain: &[u8],
    by: &str,
    note: &Op,
) -> Result<Set> {
    let own = keys::obtain(shared)?;
    let (key, prefix) = (name_key(name), secrets::values_prefix(name));
    let mut ranges = keys::own_ranges(&shared.id);
    ranges.extend([keys_under(NAMES), under(&prefix)]);
    // After the keys, so that its value is the one that stays.
    ranges.push(Range::Key(key.clone()));
    batch::write(&*shared.store, ranges, |listing| {
        let view = View::from(listing);
        let (mut ring, old) = (Ring::of(&view)?, get::<Current>(&view, &key)?);
        if old.is_none() && view.raw_keys(NAMES).count() >= limits::SECRETS {
            return Err(Failure::conflict(format!(
                "the cluster has {} secrets, which is the limit; remove one",
                limits::SECRETS
            )));
        }
        let (keys, now) = (ring.open(&own), wall_clock());
        let generation_of = |at: &String| at.strip_prefix(&prefix)?.parse::<Generation>().ok();
        let mut kept = ring.values.iter().rev();
        let same = kept.find(|(_, it)| ring::decrypt(&keys, it).is_some_and(|it| it == plain));
        let (set, generation) = match same.and_then(|(at, _)| generation_of(at)) {
            Some(same) if old.as_ref().is_some_and(|it| it.generation == same) => {
                return Ok((Txn::default(), Set::Same));
            }
            Some(same) => (Set::Back, same),
            None => {
                let last = ring.values.keys().filter_map(generation_of).max();
                let time = now.as_millis().try_into().unwrap_or(0);
                (
                    Set::New,
                    last.map_or(time, |it| it.saturating_add(1).max(time)),
                )
            }
        };
        let value = ring.current().and_then(|key| {
            Some(Value {
                format: FORMAT,
                key: key.into(),
                encrypted: cipher::encrypt(key, plain)?,
                unknown: Default::default(),
            })
        });
        let value =
            value.ok_or_else(|| Failure::unavailable("the key has just changed; try again"))?;
        ring.values.insert(value_key(name, generation), value);
        let current = Current {
            format: FORMAT,
            generation,
            set_at: now.as_secs(),
            set_by: by.into(),
            unknown: old.map(|it| it.unknown).unwrap_or_default(),
        };
        let mut txn = ring.write_over(&view)?;
        txn.ops
            .extend([Op::Put(key.clone(), encode(&current)), note.clone()]);
        Ok((txn, set))
    })
}

/// Deletes these records, unless a value or a key has changed since `view`.
fn deletion(view: &View, keys: impl Iterator<Item = String>) -> Txn {
    let mut ops = Vec::from_iter(keys.map(Op::Delete));
    let key = view.raw(KEY).filter(|_| !ops.is_empty());
    ops.extend(key.map(|it| Op::Put(KEY.into(), it.into())));
    let guards = vec![view.unchanged_at(KEY.into())];
    Txn { guards, ops }
}

pub fn remove(store: &dyn Store, name: &SecretName) -> Result<()> {
    let (key, prefix) = (name_key(name), secrets::values_prefix(name));
    let mut ranges = secrets::use_ranges();
    ranges.extend([
        Range::Key(KEY.into()),
        Range::Key(key.clone()),
        keys_under(&prefix),
    ]);
    batch::write(store, ranges, |listing| {
        let view = View::from(listing);
        if view.raw(&key).is_none() {
            return Err(Failure::not_found(format!(
                "no secret is named {name}; see `fleetctl secret list`"
            )));
        }
        let in_use = secrets::in_use(&view)?;
        if let Some((_, unit)) = in_use.iter().find(|((it, _), _)| it == name) {
            return Err(Failure::conflict(format!(
                "{unit} uses the secret {name}, or may go back to a version that does; first change \
                 or destroy the units that `fleetctl secret list` shows, and let their rollouts end"
            )));
        }
        let values = view.raw_keys(&prefix).map(String::from);
        Ok((deletion(&view, values.chain([key.clone()])), ()))
    })
}

/// The values that are not current. One whose secret's record cannot be read is not among them.
fn old(view: &View) -> impl Iterator<Item = (SecretName, Generation)> {
    view.raw_keys(VALUES).filter_map(|key| {
        let (name, generation) = key.strip_prefix(VALUES)?.split_once('/')?;
        let (name, generation) = (name.parse().ok()?, generation.parse().ok()?);
        let current = get::<Current>(view, &name_key(&name)).ok()??;
        (current.generation != generation).then_some((name, generation))
    })
}

/// Deletes the generations that nothing refers to, and says whether old ones are left.
pub(super) fn collect(store: &dyn Store) -> store::Result<bool> {
    let mut ranges = vec![Range::Key(KEY.into()), under(NAMES), keys_under(VALUES)];
    if old(&read(store, ranges.clone())?).next().is_none() {
        return Ok(false);
    }
    ranges.extend(secrets::use_ranges());
    batch::write(store, ranges, |listing| {
        let view = View::from(listing);
        let in_use = secrets::in_use(&view)?;
        let (kept, unused): (Vec<_>, Vec<_>) = old(&view).partition(|it| in_use.contains_key(it));
        let unused = unused.iter().map(|(name, it)| value_key(name, *it));
        Ok((deletion(&view, unused), !kept.is_empty()))
    })
}

/// Also returns the keys of the records that it had to do without.
pub fn list(store: &dyn Store) -> Result<(Secrets, Vec<String>)> {
    let view = read(store, vec![under(ALL), under(UNITS), keys_under(MACHINES)])?;
    let (ring, mut unreadable) = (Ring::of(&view)?, Vec::new());
    let units = view.raw_keys(UNITS).filter_map(|key| {
        let unit = serde_json::from_slice(view.raw(key)?).map_err(|_| unreadable.push(key.into()));
        let unit: Unit = unit.ok()?;
        let name: UnitName = key.strip_prefix(UNITS)?.parse().ok()?;
        (!unit.secrets(&name).is_empty()).then_some((name, unit))
    });
    let units = BTreeMap::from_iter(units);
    let mut users = users(&units);
    for name in view
        .raw_keys(NAMES)
        .filter_map(|it| it.strip_prefix(NAMES)?.parse().ok())
    {
        users.entry(name).or_default();
    }
    let present = keys::present(&view).filter(|id| !ring.has_lost_its_key(id));
    let present = present.filter_map(|id| ring.holders.get(&secrets::holder_key(&id)));
    let at_hand = BTreeSet::from_iter(present.flat_map(|it| it.keys.keys()));
    let listed = |(name, users): (SecretName, Vec<UnitName>)| {
        let current = get::<Current>(&view, &name_key(&name));
        let current = current.map_err(|_| unreadable.push(name_key(&name))).ok()?;
        let generation = current.as_ref().map(|it| it.generation);
        let value = generation.map(|it| ring.values.get(&value_key(&name, it)));
        let pin = |unit: &UnitName| units.get(unit)?.extras.secrets.get(&name).copied();
        Some(ListedSecret {
            generation,
            set_at: current.as_ref().map(|it| it.set_at),
            set_by: current.map(|it| it.set_by),
            locked: value.is_some_and(|it| it.is_none_or(|it| !at_hand.contains(&it.key))),
            behind: users
                .iter()
                .filter(|it| pin(it) != generation)
                .cloned()
                .collect(),
            units: users,
            name,
        })
    };
    let secrets = users.into_iter().filter_map(listed).collect();
    let recovery = ring
        .holders
        .keys()
        .filter_map(|it| it.strip_prefix(RECOVERY));
    let recovery = recovery.map(String::from).collect();
    Ok((Secrets { secrets, recovery }, unreadable))
}
