//! Transactions, in etcd's terms.

use super::fault::{Fault, Kind};
use super::link::{Link, Patience};
use super::read::read;
use super::revision_of;
use crate::store::{Guard, Op, Outcome, Range, Revision, Txn};
use etcd_client::{Compare, CompareOp::Equal, GetOptions, PutOptions, TxnOp};

pub async fn commit(link: &Link, prefix: &str, txn: &Txn) -> Result<Outcome, Fault> {
    match send(link, prefix, txn).await {
        // The write that crosses the quota may be applied and still be answered with this error.
        Err(full) if full.kind == Kind::Full => match may_be_applied(link, prefix, txn).await {
            Ok(false) => Err(full),
            _ => Err(Fault::new(Kind::Broken, full.cause)),
        },
        outcome => outcome,
    }
}

/// Whether the store has all the values of `txn`.
async fn may_be_applied(link: &Link, prefix: &str, txn: &Txn) -> Result<bool, Fault> {
    let puts = txn.ops.iter().filter_map(|op| match op {
        Op::Put(key, value) | Op::PutLeased(key, value, _) => Some((key, value)),
        Op::Delete(_) => None,
    });
    let keys: Vec<_> = (puts.clone().map(|(key, _)| Range::Key(key.clone()))).collect();
    let stored = read(link, prefix, &keys).await?.entries;
    Ok(puts.eq(stored.iter().map(|entry| (&entry.key, &entry.value))))
}

async fn send(link: &Link, prefix: &str, txn: &Txn) -> Result<Outcome, Fault> {
    let answer = link
        .ask(Patience::WRITE, |mut client| async move {
            Ok(client.txn(translate(prefix, link.base, txn)).await?)
        })
        .await?;
    if answer.succeeded() {
        revision_of(answer.header()).map(|revision| Outcome::Committed(revision + link.base))
    } else {
        Ok(Outcome::Conflict)
    }
}

fn translate(prefix: &str, base: Revision, txn: &Txn) -> etcd_client::Txn {
    let full = |key: &str| format!("{prefix}{key}");
    let compare = |guard: &Guard| match guard {
        Guard::WrittenAt(key, 0) => Compare::mod_revision(full(key), Equal, 0),
        // A revision of the store before this one matches no key.
        Guard::WrittenAt(key, at) => {
            let at = at.checked_sub(base).filter(|at| *at > 0);
            Compare::mod_revision(full(key), Equal, at.map_or(-1, u64::cast_signed))
        }
        Guard::Holds(key, value) => Compare::value(full(key), Equal, value.clone()),
        Guard::Leased(key, lease) => Compare::lease(full(key), Equal, lease.0),
    };
    let operation = |op: &Op| match op {
        Op::Put(key, value) => TxnOp::put(full(key), value.clone(), None),
        Op::PutLeased(key, value, lease) => {
            let options = PutOptions::new().with_lease(lease.0);
            TxnOp::put(full(key), value.clone(), Some(options))
        }
        Op::Delete(key) => TxnOp::delete(full(key), None),
    };
    let mut operations: Vec<_> = txn.ops.iter().map(operation).collect();
    if operations.is_empty() {
        // Without this read, a member that lags would judge the guards by its own old copy.
        // It only counts, since etcd 3.5.0 to 3.5.6 can crash if one that fetches is cancelled.
        let count = GetOptions::new().with_count_only();
        operations.push(TxnOp::get(prefix, Some(count)));
    }
    etcd_client::Txn::new()
        .when(txn.guards.iter().map(compare).collect::<Vec<_>>())
        .and_then(operations)
}
