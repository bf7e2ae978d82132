//! The writes that pass the cluster key on, or replace it.

use super::cipher::{self, Identity};
use super::own_key::OwnKey;
use super::read;
use super::ring::{Keys, Ring};
use crate::batch;
use crate::http::reply::{Failure, Result};
use crate::log::{self, Topic};
use crate::schema::{Key, MACHINES, NODES, encode};
use crate::shared::Shared;
use crate::store::{self, Op, Range, Store};
use fleet_model::MachineId;
use fleet_model::secret::records::{Call, FORMAT};
use fleet_protocol::secrets::{
    ALL, ASKS, HOLDERS, KEY, RECOVERY, VALUES, ask_key, call_key, holder_key, recovery_key,
};
use fleet_protocol::view::{View, keys_under, under};
use std::cell::RefCell;
use std::time::{Duration, Instant};

/// How long a request waits for another machine to pass the key on.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);
/// How many machines are told to replace a key, in case one of them dies first.
const TOLD: usize = 3;

pub(super) fn call(id: &MachineId) -> Op {
    Op::Put(call_key(id), encode(&Call { format: FORMAT }))
}

pub(super) fn present(view: &View) -> impl Iterator<Item = MachineId> {
    view.keys(MACHINES).filter_map(|key| match key {
        Key::Machine(id) => Some(id),
        _ => None,
    })
}

/// The other machines that are present and hold this key.
pub(super) fn others_with(shared: &Shared, key: &str) -> store::Result<Vec<MachineId>> {
    let view = read(
        &*shared.store,
        vec![under(HOLDERS), under(ASKS), keys_under(MACHINES)],
    )?;
    let is_other = |id: &MachineId| *id != shared.id && view.is_present(id);
    Ok(Ring::of(&view)?
        .machines_with(key)
        .filter(is_other)
        .collect())
}

/// The cluster key's record, and this machine's.
pub(super) fn own_ranges(id: &MachineId) -> Vec<Range> {
    vec![Range::Key(KEY.into()), Range::Key(holder_key(id))]
}

fn own_identity(shared: &Shared) -> Result<Identity> {
    let opened = OwnKey::of(&shared.id).and_then(|it| it.open());
    opened.map_err(Failure::conflict)
}

/// Returns the machine's own key, once that opens a cluster key which is fit for use. If no machine
/// that is present has one, it makes one.
pub(super) fn obtain(shared: &std::sync::Arc<Shared>) -> Result<Identity> {
    let (own, began) = (own_identity(shared)?, Instant::now());
    loop {
        let ring = Ring::of(&read(&*shared.store, own_ranges(&shared.id))?)?;
        let keys = ring.open(&own);
        let giver = match &ring.key {
            Some(key) if !keys.contains_key(&key.recipient) => {
                others_with(shared, &key.recipient)?.pop()
            }
            Some(key) if !key.retired => return Ok(own),
            _ => None,
        };
        match giver {
            None => renew(shared, &own, |now, _| Ok(now.key == ring.key))?,
            Some(id) if began.elapsed() > PATIENCE => {
                return Err(Failure::unavailable(format!(
                    "this machine has yet to get the key of the cluster's secrets from machine {}; \
                     try again, or see `journalctl -u fleet` there",
                    id.short()
                )));
            }
            Some(_) => {
                super::keeper::wake(shared);
                std::thread::sleep(PAUSE);
            }
        }
    }
}

/// Brings all values that this machine can open under the current key. `prepare` may change the
/// records, and add to the keys at hand. It says whether a new key is to be made first.
pub(super) fn renew(
    shared: &Shared,
    own: &Identity,
    prepare: impl Fn(&mut Ring, &mut Keys) -> Result<bool>,
) -> Result<()> {
    let ranges = vec![under(ALL), keys_under(MACHINES), keys_under(NODES)];
    let is_new = batch::write(&*shared.store, ranges, |listing| {
        let view = View::from(listing);
        let mut ring = Ring::of(&view)?;
        let mut keys = ring.open(own);
        let (is_new, mut called) = (prepare(&mut ring, &mut keys)?, Vec::new());
        if is_new {
            // An import brings the holders of another store along.
            let belongs =
                |id: &MachineId| view.is_present(id) || view.has(&Key::Receipt(id.clone()));
            let key = ring.replace_key(belongs);
            ring.give(&holder_key(&shared.id), &own.recipient(), &key);
            called = ring.answer(&key);
            ring.key
                .iter_mut()
                .for_each(|it| it.keeper = Some(shared.id.clone()));
        }
        ring.bring_over(&keys);
        let mut txn = ring.write_over(&view)?;
        if is_new {
            // Each of these lacks the key, or may open what this machine cannot.
            let has_work = |id: &MachineId| {
                let holder = ring.holders.get(&holder_key(id));
                holder.is_none_or(|it| !ring.has_current(it) || it.keys.len() > 1)
            };
            called.extend(present(&view).filter(has_work));
            called.sort();
            called.dedup();
            txn.ops.extend(called.iter().map(call));
        }
        Ok::<_, Failure>((txn, is_new))
    })?;
    if is_new {
        log::info(Topic::Store, "made a new key for the cluster's secrets").send();
    }
    Ok(())
}

/// Gives the current key to the machines that have asked for it.
pub(super) fn answer(shared: &Shared, own: &Identity) -> store::Result<()> {
    let store = &*shared.store;
    let asked = read(store, vec![keys_under(ASKS)])?;
    let ids = asked
        .raw_keys(ASKS)
        .filter_map(|it| it.strip_prefix(ASKS)?.parse().ok());
    let records = ids.flat_map(|id| [ask_key(&id), holder_key(&id)]);
    let ranges = own_ranges(&shared.id)
        .into_iter()
        .chain(records.map(Range::Key));
    batch::write(store, ranges.collect(), |listing| {
        let view = View::from(listing);
        let mut ring = Ring::of(&view)?;
        let key = ring.current().and_then(|it| ring.open(own).remove(it));
        let answered = key.map(|it| ring.answer(&it)).unwrap_or_default();
        if let Some(key) = ring.key.as_mut().filter(|_| !answered.is_empty()) {
            key.keeper = Some(shared.id.clone());
        }
        let mut txn = ring.write_over(&view)?;
        txn.ops.extend(answered.iter().map(call));
        Ok((txn, ()))
    })
}

/// Takes the keys from a machine that is gone, and has another replace the current one. The caller
/// may be the very machine that leaves, and so must not make the new key itself.
pub fn retire(store: &dyn Store, id: &MachineId) -> store::Result<()> {
    let ranges = vec![
        Range::Key(KEY.into()),
        Range::Key(ask_key(id)),
        under(HOLDERS),
        under(RECOVERY),
        under(VALUES),
        keys_under(MACHINES),
    ];
    batch::write(store, ranges, |listing| {
        let view = View::from(listing);
        let mut ring = Ring::of(&view)?;
        ring.take_keys(&holder_key(id));
        ring.asks.clear();
        ring.key.iter_mut().for_each(|it| it.retired = true);
        let mut txn = ring.write_over(&view)?;
        let holders = ring
            .current()
            .into_iter()
            .flat_map(|it| ring.machines_with(it));
        let told = holders.filter(|it| view.is_present(it)).take(TOLD);
        txn.ops.extend(told.map(|it| call(&it)));
        Ok((txn, ()))
    })
}

fn recipient(text: &str) -> Result<String> {
    // What was given is not repeated, since it may be the private key.
    cipher::recipient(text.trim()).ok_or_else(|| {
        Failure::bad("that is no age recipient of the kind X25519; give the line age1… that `age-keygen -y FILE` prints")
    })
}

/// Returns the recipient as it is stored.
pub fn add_recovery(shared: &std::sync::Arc<Shared>, text: &str) -> Result<String> {
    let recipient = recipient(text)?;
    renew(shared, &obtain(shared)?, |ring, keys| {
        let key = ring.current().and_then(|it| keys.get(it));
        let key = key.ok_or_else(|| Failure::unavailable("the key has just changed; try again"))?;
        ring.give(&recovery_key(&recipient), &recipient, key);
        Ok(false)
    })?;
    Ok(recipient)
}

/// The same. It makes a new key.
pub fn remove_recovery(shared: &std::sync::Arc<Shared>, text: &str) -> Result<String> {
    let recipient = recipient(text)?;
    let key = recovery_key(&recipient);
    if (read(&*shared.store, vec![Range::Key(key.clone())])?.raw(&key)).is_none() {
        return Err(Failure::not_found(format!(
            "{recipient} is no recovery recipient; see `fleetctl secret list`"
        )));
    }
    renew(shared, &obtain(shared)?, |ring, keys| {
        if ring.values.values().any(|it| !keys.contains_key(&it.key)) {
            return Err(Failure::conflict(
                "some secrets are locked, and it may be the last way to open them; first run \
                 `fleetctl secret recover`, or set or remove those",
            ));
        }
        Ok(ring.holders.remove(&key).is_some())
    })?;
    Ok(recipient)
}

/// Brings all that a recovery key opens under a new key, which this store's machines get.
pub fn recover(shared: &std::sync::Arc<Shared>, file: &[u8]) -> Result<()> {
    let identities = Identity::all_in(file);
    if identities.is_empty() {
        return Err(Failure::bad(
            "the file has no line AGE-SECRET-KEY-1…; give the one that `age-keygen` wrote, decrypted \
             if it has a passphrase",
        ));
    }
    let used = RefCell::new(Vec::new());
    renew(shared, &own_identity(shared)?, |ring, keys| {
        let opens = |it: &&Identity| ring.holders.contains_key(&recovery_key(&it.recipient()));
        used.replace(
            identities
                .iter()
                .filter(opens)
                .map(Identity::recipient)
                .collect(),
        );
        let opened = Keys::from_iter(identities.iter().flat_map(|it| ring.open(it)));
        if opened.is_empty() {
            return Err(Failure::conflict(
                "that key opens nothing here; first restore or import, and use the key of a \
                 recipient that `fleetctl secret list` shows",
            ));
        }
        keys.extend(opened);
        Ok(true)
    })?;
    // It lacks the new key if this store had one of its own before the import.
    (used.take().iter()).try_for_each(|it| add_recovery(shared, it).map(drop))
}
