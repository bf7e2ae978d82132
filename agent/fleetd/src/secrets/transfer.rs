//! Secrets in an export, and in an import. They stay encrypted, so neither needs a key.

use super::ring::Ring;
use super::{cipher, keys, read};
use crate::batch;
use crate::http::reply::{Failure, Result};
use crate::schema::{MACHINES, encode};
use crate::store::{self, Op, Range, Store, Txn};
use fleet_model::backup::Outcome;
use fleet_model::limits;
use fleet_model::secret::records::{Current, Exported, ExportedSecret, FORMAT, Holder};
use fleet_model::secret::{Pins, SecretName};
use fleet_protocol::secrets::{
    ALL, HOLDERS, NAMES, RECOVERY, get, holder_key, name_key, recovery_key, value_key,
};
use fleet_protocol::view::{View, keys_under, under};
use std::collections::{BTreeMap, BTreeSet};

/// `view` has all records of secrets. Those that cannot be read go to `unreadable`.
pub fn export(view: &View, unreadable: &mut Vec<String>) -> Option<Exported> {
    let ring = Ring::of(view).map_err(|_| unreadable.push(fleet_protocol::secrets::KEY.into()));
    let ring = ring.ok()?;
    let holders = view.raw_keys(HOLDERS).chain(view.raw_keys(RECOVERY));
    unreadable.extend((holders.filter(|it| !ring.holders.contains_key(*it))).map(String::from));
    let mut secrets = BTreeMap::new();
    for key in view.raw_keys(NAMES) {
        let secret = || {
            let name = key.strip_prefix(NAMES)?.parse().ok()?;
            let current = get::<Current>(view, key).ok()??;
            let value = ring
                .values
                .get(&value_key(&name, current.generation))?
                .clone();
            Some((name, ExportedSecret { current, value }))
        };
        match secret() {
            Some(secret) => secrets.extend([secret]),
            None => unreadable.push(key.into()),
        }
    }
    let (mut machines, mut recovery) = (BTreeMap::new(), Vec::new());
    for (at, holder) in ring.holders {
        match at.strip_prefix(HOLDERS) {
            Some(id) => machines.extend(id.parse().ok().map(|id| (id, holder))),
            None => recovery.push(holder),
        }
    }
    Some(Exported {
        key: ring.key.filter(|_| !secrets.is_empty())?,
        machines,
        recovery,
        secrets,
    })
}

fn check(from: &Exported) -> Result<()> {
    let holders = || from.machines.values().chain(&from.recovery);
    let secrets = from.secrets.values();
    let formats = secrets
        .clone()
        .flat_map(|it| [it.current.format, it.value.format]);
    let mut formats = formats
        .chain(holders().map(|it| it.format))
        .chain([from.key.format]);
    if let Some(format) = formats.find(|it| *it > FORMAT) {
        return Err(Failure::bad(format!(
            "the secrets have the newer format {format}; upgrade fleet-node"
        )));
    }
    let mut recipients = holders()
        .map(|it| &it.recipient)
        .chain([&from.key.recipient]);
    let mut sizes = secrets.map(|it| it.value.encrypted.bytes().map(|it| it.len()));
    let is_sound = from.secrets.len() <= limits::SECRETS
        && recipients.all(|it| cipher::recipient(it).as_ref() == Some(it))
        && sizes.all(|size| size.is_some_and(|it| it <= 2 * limits::SECRET));
    let damaged = || Failure::bad("the secrets in the export are damaged; try another copy");
    is_sound.then_some(()).ok_or_else(damaged)
}

/// Adds the secrets that the store lacks, with the keys that open them. A store with no cluster key
/// takes the export's. In any other, a machine that holds both brings the values over.
pub(super) fn merge(view: &View, from: &Exported) -> Result<(Txn, BTreeMap<SecretName, Outcome>)> {
    let (mut ring, mut outcomes) = (Ring::of(view)?, BTreeMap::new());
    let (mut ops, mut needed) = (Vec::new(), BTreeSet::new());
    for (name, ExportedSecret { current, value }) in &from.secrets {
        let outcome = match get::<Current>(view, &name_key(name))? {
            Some(stored) if stored.generation == current.generation => Outcome::Same,
            Some(_) => Outcome::OtherText,
            None => {
                ops.push(Op::Put(name_key(name), encode(current)));
                (ring.values).insert(value_key(name, current.generation), value.clone());
                needed.insert(&value.key);
                Outcome::Created
            }
        };
        outcomes.insert(name.clone(), outcome);
    }
    if ops.is_empty() {
        return Ok((Txn::default(), outcomes));
    }
    let is_first = ring.key.is_none();
    if is_first {
        ring.key = Some(from.key.clone());
        needed.insert(&from.key.recipient);
    } else if let Some(current) = ring.current() {
        // The export may be from before a holder was removed.
        needed.retain(|it| *it != current);
    }
    let machines = from.machines.iter().map(|(id, it)| (holder_key(id), it));
    let recovery = from
        .recovery
        .iter()
        .map(|it| (recovery_key(&it.recipient), it));
    for (at, holder) in machines.chain(recovery) {
        for (key, encrypted) in holder.keys.iter().filter(|(key, _)| needed.contains(key)) {
            let new = || Holder::new(holder.recipient.clone());
            let stored = ring.holders.entry(at.clone()).or_insert_with(new);
            if stored.recipient == holder.recipient {
                stored.keys.entry(key.clone()).or_insert(encrypted.clone());
            }
        }
    }
    let mut txn = ring.write_over(view)?;
    let called = keys::present(view).filter(|id| is_first || from.machines.contains_key(id));
    txn.ops.extend(called.map(|id| keys::call(&id)).chain(ops));
    Ok((txn, outcomes))
}

pub fn import(
    store: &dyn Store,
    from: &Exported,
    dry_run: bool,
) -> Result<BTreeMap<SecretName, Outcome>> {
    check(from)?;
    batch::write(store, vec![under(ALL), keys_under(MACHINES)], |listing| {
        let (txn, outcomes) = merge(&View::from(listing), from)?;
        Ok((if dry_run { Txn::default() } else { txn }, outcomes))
    })
}

/// The current generation of each secret in an export.
pub fn generations(from: Option<&Exported>) -> Pins {
    let secrets = from.into_iter().flat_map(|it| &it.secrets);
    (secrets.map(|(name, it)| (name.clone(), it.current.generation))).collect()
}

/// Those of a joining machine's secrets that the store has with another value.
pub fn clashes(store: &dyn Store, own: &Pins) -> store::Result<Vec<String>> {
    let mut clashes = Vec::new();
    if !own.is_empty() {
        let view = read(store, own.keys().map(name_key).map(Range::Key).collect())?;
        for (name, generation) in own {
            let stored = get::<Current>(&view, &name_key(name))?;
            clashes.extend(
                (stored.filter(|it| it.generation != *generation)).map(|_| name.to_string()),
            );
        }
    }
    Ok(clashes)
}
