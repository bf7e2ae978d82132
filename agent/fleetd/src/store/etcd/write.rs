//! Transactions, in etcd's terms.

use super::fault::{Fault, Kind};
use super::link::{Link, Patience};
use super::revision_of;
use crate::store::{Guard, Op, Outcome, Txn};
use etcd_client::{Compare, CompareOp::Equal, PutOptions, TxnOp};

pub async fn commit(link: &Link, prefix: &str, txn: &Txn) -> Result<Outcome, Fault> {
    match send(link, prefix, txn).await {
        // The write that crosses the quota may be applied and still be answered with this error.
        Err(full) if full.kind == Kind::Full => match send(link, prefix, &traces(txn)).await {
            Ok(Outcome::Conflict) => Err(full),
            _ => Err(Fault::new(Kind::Broken, full.cause)),
        },
        outcome => outcome,
    }
}

/// Changes nothing, and conflicts unless the values of `txn` are in the store.
fn traces(txn: &Txn) -> Txn {
    let trace = |op: &Op| match op {
        Op::Put(key, value) | Op::PutLeased(key, value, _) => {
            Some(Guard::Holds(key.clone(), value.clone()))
        }
        Op::Delete(_) => None,
    };
    Txn {
        guards: txn.ops.iter().filter_map(trace).collect(),
        ops: Vec::new(),
    }
}

async fn send(link: &Link, prefix: &str, txn: &Txn) -> Result<Outcome, Fault> {
    let answer = link
        .ask(Patience::WRITE, |mut client| async move {
            Ok(client.txn(translate(prefix, txn)).await?)
        })
        .await?;
    if answer.succeeded() {
        revision_of(answer.header()).map(Outcome::Committed)
    } else {
        Ok(Outcome::Conflict)
    }
}

fn translate(prefix: &str, txn: &Txn) -> etcd_client::Txn {
    let full = |key: &str| format!("{prefix}{key}");
    let compare = |guard: &Guard| match guard {
        Guard::WrittenAt(key, at) => Compare::mod_revision(full(key), Equal, at.cast_signed()),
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
        operations.push(TxnOp::get(prefix, None));
    }
    etcd_client::Txn::new()
        .when(txn.guards.iter().map(compare).collect::<Vec<_>>())
        .and_then(operations)
}
