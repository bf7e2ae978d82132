//! A machine's duties towards the cluster key. It has a thread only while it has one, and hears of
//! them through the watches that the member and the leader have anyway.

use super::duties::Duties;
use super::keys::{self, call, others_with, own_ranges};
use super::own_key::OwnKey;
use super::ring::Ring;
use super::{read, values};
use crate::batch;
use crate::http::reply::{Failure, Result};
use crate::log::{self, Topic};
use crate::schema::{Key, ROLLOUTS, UNITS, encode};
use crate::shared::{Shared, lock};
use crate::store::{Change, Notice, Op, Range, Txn};
use fleet_model::Rollout;
use fleet_model::secret::records::{ClusterKey, Holder};
use fleet_protocol::secrets::{ASKS, KEY, NAMES, ask_key, call_key};
use fleet_protocol::view::{View, at, keys_under};
use std::sync::Arc;
use std::time::Duration;

/// Before the second try. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After so many, a holder finds the stored request when its agent next starts.
const CALLS: usize = 8;
/// Lets the changes of one command pass, so that they cost one collection.
const COLLECT_AFTER: Duration = Duration::from_millis(500);

/// The machine has joined a store, which may have got secrets while it was away. In one that has
/// none, this read is all that they cost.
pub fn joined(shared: &Arc<Shared>) {
    let found = shared.store.read(&[Range::Key(KEY.into())]);
    if !found.is_ok_and(|it| it.entries.is_empty()) {
        lock(&shared.secrets.duties).may_have_old = true;
        wake(shared);
    }
}

/// Takes a key under the machine's own prefix.
pub fn notice(shared: &Arc<Shared>, key: &str) {
    if key == call_key(&shared.id) {
        wake(shared);
    }
}

pub(super) fn wake(shared: &Arc<Shared>) {
    owe(shared, |duties| duties.tend = true);
}

/// Takes what the leader sees, and does not block.
pub fn notice_as_leader(shared: &Arc<Shared>, notice: &Notice) {
    let Notice::Changes(changes) = notice else {
        return;
    };
    let is_set = changes.iter().any(|it| it.key.starts_with(NAMES));
    if is_set || (lock(&shared.secrets.duties).may_have_old && changes.iter().any(may_free_one)) {
        owe(shared, |it| (it.collect, it.may_have_old) = (true, true));
    }
}

fn may_free_one(Change { key, value, .. }: &Change) -> bool {
    match value {
        _ if key.starts_with(UNITS) => true,
        Some(value) if key.starts_with(ROLLOUTS) => {
            serde_json::from_slice::<Rollout>(value).is_ok_and(|it| it.stage.is_over())
        }
        Some(_) => false,
        None => matches!(Key::parse(key), Some(Key::Assignment(..) | Key::Rollout(_))),
    }
}

fn owe(shared: &Arc<Shared>, add: impl FnOnce(&mut Duties)) {
    let mut duties = lock(&shared.secrets.duties);
    add(&mut duties);
    shared.secrets.woken.notify_one();
    if !duties.has_thread {
        let (shared, busy) = (shared.clone(), shared.activity.begin());
        let spawned = crate::thread::spawn("secrets", move || {
            work(&shared);
            drop(busy);
        });
        duties.has_thread = spawned.is_ok();
    }
}

fn work(shared: &Arc<Shared>) {
    let (keeper, mut tries) = (&shared.secrets, 0);
    loop {
        let mut duties = lock(&keeper.duties);
        if tries > 0 {
            let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << (tries - 1).min(8)));
            let is_idle = |it: &mut Duties| !it.tend && !it.collect;
            drop(keeper.woken.wait_timeout_while(duties, pause, is_idle));
            duties = lock(&keeper.duties);
        }
        let (must_tend, must_collect) = (std::mem::take(&mut duties.tend), duties.collect);
        duties.has_thread = must_tend || must_collect || tries > 0;
        if !duties.has_thread {
            return;
        }
        drop(duties);
        if must_tend || tries > 0 {
            let is_done = tend(shared, tries).unwrap_or_else(|failure| complain(&failure, tries));
            tries = if is_done { 0 } else { tries + 1 };
        }
        if must_collect {
            collect(shared);
        }
    }
}

/// Says whether to give up. What is wrong with the machine's own key takes a person.
fn complain(failure: &Failure, tries: usize) -> bool {
    let message = format_args!(
        "cannot look after the key of the secrets: {}",
        failure.message
    );
    match tries == 0 && !failure.is_store_unreachable() {
        true => log::warning(Topic::Store, message).send(),
        false => log::debug(Topic::Store, message),
    }
    failure.cause.is_none()
}

/// After a failure, the next change tries again.
fn collect(shared: &Shared) {
    std::thread::sleep(COLLECT_AFTER);
    lock(&shared.secrets.duties).collect = false;
    match values::collect(&*shared.store) {
        Ok(has_old) => {
            let mut duties = lock(&shared.secrets.duties);
            duties.may_have_old = has_old || duties.collect;
        }
        Err(error) => log::debug(Topic::Store, format_args!("old secrets are kept: {error}")),
    }
}

/// Says whether nothing is left to wait for.
fn tend(shared: &Shared, tries: usize) -> Result<bool> {
    let mut ranges = own_ranges(&shared.id);
    ranges.push(keys_under(ASKS));
    let view = read(&*shared.store, ranges)?;
    let ring = Ring::of(&view)?;
    let Some(key) = &ring.key else {
        return Ok(true);
    };
    let own = OwnKey::of(&shared.id).map_err(Failure::conflict)?;
    let holder = ring.holder(&shared.id, &own.recipient);
    let Some(holder) = holder.filter(|it| ring.has_current(it)) else {
        return ask(shared, key, own.recipient, tries);
    };
    let open = || own.open().map_err(Failure::conflict);
    if key.retired || holder.keys.len() > 1 {
        keys::renew(shared, &open()?, |ring, keys| {
            let key = ring.key.as_ref();
            Ok(key.is_some_and(|it| it.retired && keys.contains_key(&it.recipient)))
        })?;
    }
    if view.raw_keys(ASKS).next().is_some() {
        keys::answer(shared, &open()?)?;
    }
    Ok(true)
}

/// The request is stored first, so a holder that is absent now finds it when it returns.
fn ask(shared: &Shared, key: &ClusterKey, recipient: String, tries: usize) -> Result<bool> {
    let (store, own) = (&*shared.store, ask_key(&shared.id));
    let request = encode(&Holder::new(recipient));
    batch::write(store, vec![Range::Key(own.clone())], |listing| {
        let mut txn = Txn::default();
        if View::from(listing).raw(&own) != Some(&request) {
            txn.ops.push(Op::Put(own.clone(), request.clone()));
        }
        Ok::<_, Failure>((txn, ()))
    })?;
    let mut givers = Vec::from_iter(
        key.keeper
            .clone()
            .filter(|it| tries == 0 && *it != shared.id),
    );
    let presences = givers.iter().map(|id| at(Key::Machine(id.clone())));
    if store.read(&Vec::from_iter(presences))?.entries.is_empty() {
        givers = others_with(shared, &key.recipient)?;
    }
    let Some(giver) = givers.iter().cycle().nth(tries).filter(|_| tries < CALLS) else {
        return Ok(true);
    };
    let (guards, ops) = (Vec::new(), vec![call(giver)]);
    store.commit(&Txn { guards, ops })?;
    Ok(false)
}
