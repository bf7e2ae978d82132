//! Writes of any size that take effect whole or not at all.
//!
//! A write that fits is one transaction. A larger one cannot guard all of its keys, so it takes
//! the `staging` key, whose absence guards every other write made here. It stages its operations
//! in parts, and one small commit record makes them real. Anyone may then roll them forward.

mod part;

pub use part::decode as decode_part;

use crate::link::Link;
use crate::schema::{COMMITS, STAGED, STAGING};
use crate::store::{self, Entry, Error, Guard, Lease, Listing, Op, Outcome, Range, Txn};
use fleet_planner::Time;
use std::time::Duration;

/// How long a writer that dies while staging keeps the others out.
const STAGING_TTL: Duration = Duration::from_secs(10);
/// Long enough to outlast a dead writer's lease.
const PATIENCE: Duration = Duration::from_secs(15);
/// Between looks at `staging`, while another writer holds it.
const PAUSE: Duration = Duration::from_millis(25);

/// Reads `ranges`, asks `decide` for a transaction, and stores it; after a conflict, all over
/// again. The guards of a staged write are not checked, so the keys that it writes must be ones
/// that only this function writes.
pub async fn write<T, E: From<Error>>(
    link: &Link,
    ranges: Vec<Range>,
    mut decide: impl FnMut(Listing) -> Result<(Txn, T), E>,
) -> Result<T, E> {
    // The conversation is not generic, so that the agent has its code only once.
    let mut decided = None;
    write_while(link, None, ranges, &mut |listing| {
        decided = None;
        let (txn, answer) = match decide(listing) {
            Ok((txn, answer)) => (txn, Ok(answer)),
            Err(refusal) => (Txn::default(), Err(refusal)),
        };
        decided = Some(answer);
        Ok(txn)
    })
    .await?;
    decided.unwrap_or_else(|| Err(busy(link).into()))
}

/// The same, for a writer whose right to write can end. `condition` guards the one transaction
/// that makes the write real, whatever its size, and the write is given up if it does not hold.
pub async fn write_while(
    link: &Link,
    condition: Option<&Guard>,
    mut ranges: Vec<Range>,
    decide: &mut dyn FnMut(Listing) -> store::Result<Txn>,
) -> store::Result<()> {
    ranges.push(Range::Key(STAGING.into()));
    let deadline = link.now().time + PATIENCE;
    while link.now().time < deadline {
        let mut listing = link.read(ranges.clone()).await?;
        if let Some(holder) = listing.entries.pop_if(|entry| entry.key == STAGING) {
            match holder.lease {
                Some(_) => link.pause(PAUSE).await?,
                None => finish_for(link, &holder).await?,
            }
            continue;
        }
        let revision = listing.revision;
        let mut txn = decide(listing)?;
        if txn.ops.is_empty() {
            return Ok(());
        }
        txn.guards.push(Guard::WrittenAt(STAGING.into(), 0));
        txn.guards.extend(condition.cloned());
        if part::fits(&txn, link.store().limits) {
            match link.commit(txn).await? {
                Outcome::Committed(_) => return Ok(()),
                Outcome::Conflict if holds(link, condition).await? => continue,
                Outcome::Conflict => return Err(Error::LeaseEnded),
            }
        }
        drop(txn);
        let mut stage = Stage::begin(link, revision).await?;
        let staged = stage.write(condition, &ranges, decide).await;
        // If this fails, the lease ends by itself.
        let _ = link.revoke(stage.lease).await;
        if staged? {
            return Ok(());
        }
    }
    Err(busy(link))
}

fn busy(link: &Link) -> Error {
    Error::Unavailable(format!(
        "other writes kept {} busy for {} s; try again",
        link.store().name,
        PATIENCE.as_secs()
    ))
}

async fn holds(link: &Link, condition: Option<&Guard>) -> store::Result<bool> {
    let Some(guard) = condition else {
        return Ok(true);
    };
    let listing = link.read(vec![Range::Key(guard.key().into())]).await?;
    Ok(guard.holds_for(listing.entries.first()))
}

/// Rolls a committed batch forward, and removes its records. Any number of callers may do so at
/// once, and a batch that is already finished is no error.
pub async fn finish(link: &Link, batch: &str) -> store::Result<()> {
    let record = format!("{COMMITS}{batch}");
    let ranges = vec![
        Range::KeysUnder(format!("{STAGED}{batch}/")),
        Range::Key(record.clone()),
    ];
    let mut parts = link.read(ranges).await?.entries;
    let Some(commit) = parts.pop_if(|entry| entry.key == record) else {
        return Ok(());
    };
    // A conflict below means that another caller took that step.
    for Entry { key, .. } in parts {
        if let Some(staged) = link.read(vec![Range::Key(key)]).await?.entries.pop() {
            let mut ops = part::decode(&staged.key, &staged.value)?;
            ops.push(Op::Delete(staged.key.clone()));
            let guards = vec![Guard::WrittenAt(staged.key, staged.revision)];
            link.commit(Txn { guards, ops }).await?;
        }
    }
    link.commit(Txn {
        guards: vec![Guard::WrittenAt(record.clone(), commit.revision)],
        ops: vec![Op::Delete(record), Op::Delete(STAGING.into())],
    })
    .await?;
    Ok(())
}

/// Finishes the batch that `staging` names. Its unknown outcome is not that of the caller's write.
async fn finish_for(link: &Link, holder: &Entry) -> store::Result<()> {
    let batch = String::from_utf8_lossy(&holder.value);
    finish(link, &batch).await.map_err(harmless)?;
    // Still there only if someone deleted the commit record by hand.
    let release = Txn {
        guards: vec![Guard::WrittenAt(STAGING.into(), holder.revision)],
        ops: vec![Op::Delete(STAGING.into())],
    };
    link.commit(release).await.map(drop).map_err(harmless)
}

/// The error of a step that changes no unit, whether or not it lands.
fn harmless(error: Error) -> Error {
    match error {
        Error::UnknownOutcome(why) => Error::Unavailable(why),
        other => other,
    }
}

/// A lease under which to claim the sole right to write.
struct Stage<'a> {
    link: &'a Link,
    lease: Lease,
    renewed: Time,
    batch: String,
}

impl<'a> Stage<'a> {
    async fn begin(link: &'a Link, revision: store::Revision) -> store::Result<Self> {
        let renewed = link.now().time;
        let lease = link.grant(STAGING_TTL).await.map_err(harmless)?;
        Ok(Self {
            link,
            lease,
            renewed,
            batch: format!("{revision}-{:x}", lease.0),
        })
    }

    /// False if another writer was quicker.
    async fn write(
        &mut self,
        condition: Option<&Guard>,
        ranges: &[Range],
        decide: &mut dyn FnMut(Listing) -> store::Result<Txn>,
    ) -> store::Result<bool> {
        let name = self.batch.clone().into_bytes();
        let claim = Txn {
            guards: vec![Guard::WrittenAt(STAGING.into(), 0)],
            ops: vec![Op::PutLeased(STAGING.into(), name.clone(), self.lease)],
        };
        if self.link.commit(claim).await.map_err(harmless)? == Outcome::Conflict {
            return Ok(false);
        }
        // Only a read made with the others shut out is still true at the commit.
        let mut listing = self.link.read(ranges.to_vec()).await?;
        listing.entries.pop_if(|entry| entry.key == STAGING);
        let ops = decide(listing)?.ops;
        if ops.is_empty() {
            return Ok(true);
        }
        if let Err(error) = self.stage(ops).await {
            if matches!(error, Error::Full(_) | Error::Refused(_)) {
                // The store still answers. If this fails too, the next large write sweeps.
                let _ = self.sweep().await;
            }
            return Err(harmless(error));
        }
        // Without its lease, `staging` keeps other writers out until the batch is finished.
        let commit = vec![
            Op::Put(format!("{COMMITS}{}", self.batch), Vec::new()),
            Op::Put(STAGING.into(), name),
        ];
        self.apply(condition, commit).await?;
        // The write is now durable. If this fails, the leader or the next writer finishes it.
        let _ = finish(self.link, &self.batch).await;
        Ok(true)
    }

    async fn stage(&mut self, ops: Vec<Op>) -> store::Result<()> {
        self.sweep().await?;
        for (number, part) in part::split(ops, self.link.store().limits).enumerate() {
            let key = format!("{STAGED}{}/{number:06}", self.batch);
            self.apply(None, vec![Op::Put(key, part?)]).await?;
        }
        Ok(())
    }

    /// Deletes every staged part. While we hold `staging`, none belongs to a committed batch.
    async fn sweep(&mut self) -> store::Result<()> {
        let left = self
            .link
            .read(vec![Range::KeysUnder(STAGED.into())])
            .await?;
        for some in left.entries.chunks(self.link.store().limits.ops.max(1)) {
            let deletes = some.iter().map(|part| Op::Delete(part.key.clone()));
            self.apply(None, deletes.collect()).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, condition: Option<&Guard>, ops: Vec<Op>) -> store::Result<()> {
        if self.link.now().time > self.renewed + STAGING_TTL / 3 {
            self.renewed = self.link.now().time;
            self.link.renew(self.lease).await.map_err(harmless)?;
        }
        let mut guards = vec![Guard::Leased(STAGING.into(), self.lease)];
        guards.extend(condition.cloned());
        match self.link.commit(Txn { guards, ops }).await? {
            Outcome::Committed(_) => Ok(()),
            Outcome::Conflict => Err(Error::LeaseEnded),
        }
    }
}
