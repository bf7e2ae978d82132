//! Writes of any size that take effect whole or not at all.
//!
//! A write that fits is one transaction. A larger one cannot guard all of its keys, so it takes
//! the `staging` key, whose absence guards every other write made here. It stages its operations
//! in parts, and one small commit record makes them real. Anyone may then roll them forward.

mod part;

#[cfg(test)]
pub(crate) use part::decode as decode_part;

use crate::schema::{COMMITS, STAGED, STAGING};
use crate::store::{self, Entry, Error, Guard, Lease, Listing, Op, Outcome, Range, Store, Txn};
use std::time::{Duration, Instant};

/// How long a writer that dies while staging keeps the others out.
const STAGING_TTL: Duration = Duration::from_secs(10);
/// Long enough to outlast a dead writer's lease.
const PATIENCE: Duration = Duration::from_secs(15);
/// Between looks at `staging`, while another writer holds it.
const PAUSE: Duration = Duration::from_millis(25);

/// Reads `ranges`, asks `decide` for a transaction, and stores it; after a conflict, all over
/// again. The guards of a staged write are not checked, so the keys that it writes must be ones
/// that only this function writes.
pub fn write<T, E: From<Error>>(
    store: &dyn Store,
    mut ranges: Vec<Range>,
    mut decide: impl FnMut(Listing) -> Result<(Txn, T), E>,
) -> Result<T, E> {
    ranges.push(Range::Key(STAGING.into()));
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let mut listing = store.read(&ranges)?;
        if let Some(holder) = listing.entries.pop_if(|entry| entry.key == STAGING) {
            match holder.lease {
                Some(_) => std::thread::sleep(PAUSE),
                None => finish_for(store, &holder)?,
            }
            continue;
        }
        let revision = listing.revision;
        let (mut txn, answer) = decide(listing)?;
        if txn.ops.is_empty() {
            return Ok(answer);
        }
        txn.guards.push(Guard::WrittenAt(STAGING.into(), 0));
        if part::fits(&txn, store.limits()) {
            match store.commit(&txn)? {
                Outcome::Committed(_) => return Ok(answer),
                Outcome::Conflict => continue,
            }
        }
        drop((txn, answer));
        if let Some(stage) = Stage::take(store, revision)? {
            // Only a read made with the others shut out is still true at the commit.
            let mut listing = store.read(&ranges)?;
            listing.entries.pop_if(|entry| entry.key == STAGING);
            let (txn, answer) = decide(listing)?;
            stage.commit(txn.ops)?;
            return Ok(answer);
        }
    }
    Err(Error::Unavailable(format!(
        "other writes kept {} busy for {} s; try again",
        store.describe(),
        PATIENCE.as_secs()
    ))
    .into())
}

/// Rolls a committed batch forward, and removes its records. Any number of callers may do so at
/// once, and a batch that is already finished is no error.
pub fn finish(store: &dyn Store, batch: &str) -> store::Result<()> {
    let record = format!("{COMMITS}{batch}");
    let ranges = [
        Range::KeysUnder(format!("{STAGED}{batch}/")),
        Range::Key(record.clone()),
    ];
    let mut parts = store.read(&ranges)?.entries;
    let Some(commit) = parts.pop_if(|entry| entry.key == record) else {
        return Ok(());
    };
    // A conflict below means that another caller took that step.
    for Entry { key, .. } in parts {
        if let Some(staged) = store.read(&[Range::Key(key)])?.entries.pop() {
            let mut ops = part::decode(&staged.key, &staged.value)?;
            ops.push(Op::Delete(staged.key.clone()));
            let guards = vec![Guard::WrittenAt(staged.key, staged.revision)];
            store.commit(&Txn { guards, ops })?;
        }
    }
    store.commit(&Txn {
        guards: vec![Guard::WrittenAt(record.clone(), commit.revision)],
        ops: vec![Op::Delete(record), Op::Delete(STAGING.into())],
    })?;
    Ok(())
}

/// Finishes the batch that `staging` names. Its unknown outcome is not that of the caller's write.
fn finish_for(store: &dyn Store, holder: &Entry) -> store::Result<()> {
    finish(store, &String::from_utf8_lossy(&holder.value)).map_err(harmless)?;
    // Still there only if someone deleted the commit record by hand.
    let release = Txn {
        guards: vec![Guard::WrittenAt(STAGING.into(), holder.revision)],
        ops: vec![Op::Delete(STAGING.into())],
    };
    store.commit(&release).map(drop).map_err(harmless)
}

/// The error of a step that changes no unit, whether or not it lands.
fn harmless(error: Error) -> Error {
    match error {
        Error::UnknownOutcome(why) => Error::Unavailable(why),
        other => other,
    }
}

/// The sole right to write, until it is dropped or its lease ends.
struct Stage<'a> {
    store: &'a dyn Store,
    lease: Lease,
    renewed: Instant,
    batch: String,
}

impl<'a> Stage<'a> {
    fn take(store: &'a dyn Store, revision: store::Revision) -> store::Result<Option<Self>> {
        let renewed = Instant::now();
        let lease = store.grant(STAGING_TTL).map_err(harmless)?;
        let stage = Self {
            store,
            lease,
            renewed,
            batch: format!("{revision}-{:x}", lease.0),
        };
        let claim = Txn {
            guards: vec![Guard::WrittenAt(STAGING.into(), 0)],
            ops: vec![Op::PutLeased(STAGING.into(), stage.name(), lease)],
        };
        let won = store.commit(&claim).map_err(harmless)? != Outcome::Conflict;
        Ok(won.then_some(stage))
    }

    fn name(&self) -> Vec<u8> {
        self.batch.clone().into_bytes()
    }

    fn commit(mut self, ops: Vec<Op>) -> store::Result<()> {
        if let Err(error) = self.sweep().and_then(|()| self.stage(ops)) {
            if matches!(error, Error::Full(_) | Error::Refused(_)) {
                // The store still answers. If this fails too, the next large write sweeps.
                let _ = self.sweep();
            }
            return Err(harmless(error));
        }
        // Without its lease, `staging` keeps other writers out until the batch is finished.
        self.apply(vec![
            Op::Put(format!("{COMMITS}{}", self.batch), Vec::new()),
            Op::Put(STAGING.into(), self.name()),
        ])?;
        // The write is now durable. If this fails, the engine or the next writer finishes it.
        let _ = finish(self.store, &self.batch);
        Ok(())
    }

    fn stage(&mut self, ops: Vec<Op>) -> store::Result<()> {
        for (number, part) in part::split(ops, self.store.limits()).enumerate() {
            let key = format!("{STAGED}{}/{number:06}", self.batch);
            self.apply(vec![Op::Put(key, part?)])?;
        }
        Ok(())
    }

    /// Deletes every staged part. While we hold `staging`, none belongs to a committed batch.
    fn sweep(&mut self) -> store::Result<()> {
        let left = self.store.read(&[Range::KeysUnder(STAGED.into())])?.entries;
        for some in left.chunks(self.store.limits().ops.max(1)) {
            self.apply(some.iter().map(|e| Op::Delete(e.key.clone())).collect())?;
        }
        Ok(())
    }

    fn apply(&mut self, ops: Vec<Op>) -> store::Result<()> {
        if self.renewed.elapsed() > STAGING_TTL / 3 {
            self.renewed = Instant::now();
            self.store.renew(self.lease).map_err(harmless)?;
        }
        let guards = vec![Guard::Leased(STAGING.into(), self.lease)];
        match self.store.commit(&Txn { guards, ops })? {
            Outcome::Committed(_) => Ok(()),
            Outcome::Conflict => Err(Error::LeaseEnded),
        }
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // If this fails, the lease ends by itself.
        let _ = self.store.revoke(self.lease);
    }
}
