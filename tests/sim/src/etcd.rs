//! A model of etcd: keys with revisions, leases, guarded transactions and watches.

use crate::history::{Fact, Writer};
use crate::safeguard::Safeguard;
use crate::store::Records;
use crate::watch::{self, Watch};
use crate::world::{Ms, TTL, World};
use fleet_protocol::link::StoreInfo;
use fleet_protocol::schema::STAGED;
use fleet_protocol::store::{
    Change, Entry, Error, Guard, Lease, Limits, Listing, Op, Outcome, Range, Reply, Request,
    Result, Revision, Txn,
};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

pub struct Etcd {
    /// Shared with the clients, whose commands read besides their transactions.
    pub data: Rc<RefCell<Data>>,
    pub records: Records,
    /// When each lease ends, and its TTL.
    pub leases: BTreeMap<i64, (Ms, Ms)>,
    pub watches: Vec<Watch>,
    pub limits: Limits,
    pub down_until: Ms,
    pub full_until: Ms,
    /// Rises when the data is replaced, which ends every connection.
    pub epoch: u64,
    /// Guards of this kind count as true, whatever they say.
    pub without: Option<Safeguard>,
    /// Whose write each staged part is, whoever rolls it forward.
    staged_by: BTreeMap<String, Writer>,
}

#[derive(Clone, Default)]
pub struct Data {
    pub revision: Revision,
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Default)]
pub struct Backup(Data, Records);

impl Data {
    pub fn read(&self, ranges: &[Range]) -> Listing {
        let mut entries = Vec::new();
        for range in ranges {
            match range {
                Range::Key(key) => entries.extend(self.entries.get(key).cloned()),
                Range::Prefix(prefix) => entries.extend(self.under(prefix).cloned()),
                Range::KeysUnder(prefix) => entries.extend(self.under(prefix).map(|entry| Entry {
                    key: entry.key.clone(),
                    value: Vec::new(),
                    ..*entry
                })),
            }
        }
        Listing {
            revision: self.revision,
            entries,
        }
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let from = self
            .entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map(|(_, entry)| entry)
            .take_while(move |entry| entry.key.starts_with(prefix))
    }
}

impl Etcd {
    /// With few `ops` to a transaction, decisions are split and commands are staged.
    pub fn new(ops: usize) -> Self {
        Self {
            data: Rc::default(),
            records: Records::default(),
            leases: BTreeMap::new(),
            watches: Vec::new(),
            limits: Limits {
                ops,
                bytes: 1 << 20,
            },
            down_until: 0,
            full_until: 0,
            epoch: 0,
            without: None,
            staged_by: BTreeMap::new(),
        }
    }

    pub fn info(&self) -> StoreInfo {
        StoreInfo {
            limits: self.limits,
            name: "etcd".into(),
        }
    }

    pub fn backup(&self) -> Backup {
        Backup(self.data.borrow().clone(), self.records.clone())
    }
}

pub fn serve(world: &mut World, writer: Writer, request: Request) -> Result<Reply> {
    let (now, id) = (world.now, world.unique() as i64);
    let etcd = &mut world.etcd;
    match request {
        Request::Grant(_) | Request::CheckWritable if now < etcd.full_until => Err(full()),
        Request::Read(ranges) => Ok(Reply::Listing(etcd.data.borrow().read(&ranges))),
        Request::Commit(txn) => commit(world, writer, txn).map(Reply::Outcome),
        Request::Grant(ttl) => {
            let ttl = ttl.as_millis() as Ms;
            etcd.leases.insert(id, (now + ttl, ttl));
            Ok(Reply::Lease(Lease(id)))
        }
        Request::Renew(lease) => {
            let (end, ttl) = etcd.leases.get_mut(&lease.0).ok_or(Error::LeaseEnded)?;
            *end = now + *ttl;
            Ok(Reply::Done)
        }
        Request::Revoke(lease) => {
            revoke(world, writer, lease);
            Ok(Reply::Done)
        }
        Request::CheckWritable | Request::Pause(_) => Ok(Reply::Done),
    }
}

fn full() -> Error {
    Error::Full("etcd is full".into())
}

fn key_of(op: &Op) -> &str {
    let (Op::Put(key, _) | Op::PutLeased(key, ..) | Op::Delete(key)) = op;
    key
}

pub fn commit(world: &mut World, writer: Writer, txn: Txn) -> Result<Outcome> {
    let etcd = &mut world.etcd;
    let most = txn.ops.len().max(txn.guards.len());
    assert!(most <= etcd.limits.ops, "too large for the store: {txn:?}");
    for (at, op) in txn.ops.iter().enumerate() {
        let repeats = txn.ops[..at]
            .iter()
            .any(|other| key_of(other) == key_of(op));
        assert!(!repeats, "etcd refuses a key in two operations: {txn:?}");
    }
    if world.now < etcd.full_until && !txn.ops.iter().all(|op| matches!(op, Op::Delete(_))) {
        return Err(full());
    }
    let holds = |guard: &Guard| {
        guard.holds_for(etcd.data.borrow().entries.get(guard.key()))
            || etcd
                .without
                .is_some_and(|without| without.is(writer, guard))
    };
    if !txn.guards.iter().all(holds) {
        return Ok(Outcome::Conflict);
    }
    let mut author = writer;
    for op in &txn.ops {
        match op {
            Op::PutLeased(.., lease) if !etcd.leases.contains_key(&lease.0) => {
                return Err(Error::LeaseEnded);
            }
            Op::Put(key, _) if key.starts_with(STAGED) => {
                etcd.staged_by.insert(key.clone(), writer);
            }
            Op::Delete(key) => author = etcd.staged_by.get(key).copied().unwrap_or(author),
            _ => {}
        }
    }
    write(world, author, txn.ops);
    Ok(Outcome::Committed(world.etcd.data.borrow().revision))
}

/// Applies operations, and tells the checker.
pub fn write(world: &mut World, writer: Writer, ops: Vec<Op>) {
    let changes = change(world, ops);
    let Some(revision) = changes.first().map(|(change, _)| change.revision) else {
        return;
    };
    let (records, mut writes) = (&mut world.etcd.records, Vec::new());
    for (change, lease) in &changes {
        let lease = lease.map(|lease| lease.0 as u64);
        writes.extend(records.meaning(&change.key, change.value.as_deref(), lease));
    }
    records.revision = revision;
    writes
        .iter()
        .for_each(|write| records.apply(revision, write.clone()));
    world.note(Fact::Wrote(writer, revision, writes));
}

/// Applies operations as one commit, and tells only the watches.
pub fn change(world: &mut World, ops: Vec<Op>) -> Vec<(Change, Option<Lease>)> {
    let mut data = world.etcd.data.borrow_mut();
    let (revision, mut changes) = (data.revision + 1, Vec::new());
    for op in ops {
        let (key, value, lease) = match op {
            Op::Put(key, value) => (key, value, None),
            Op::PutLeased(key, value, lease) => (key, value, Some(lease)),
            Op::Delete(key) => {
                let deleted = data.entries.remove(&key);
                changes.extend(deleted.map(|_| {
                    (
                        Change {
                            key,
                            value: None,
                            revision,
                        },
                        None,
                    )
                }));
                continue;
            }
        };
        let entry = Entry {
            key,
            value,
            revision,
            lease,
        };
        changes.push((entry.clone().into(), lease));
        data.entries.insert(entry.key.clone(), entry);
    }
    if !changes.is_empty() {
        data.revision = revision;
    }
    drop(data);
    watch::publish(world, changes.iter().map(|(change, _)| change));
    changes
}

pub fn revoke(world: &mut World, writer: Writer, lease: Lease) {
    world.etcd.leases.remove(&lease.0);
    let ops = deletions(world, |entry| entry.lease == Some(lease));
    write(world, writer, ops);
}

fn deletions(world: &World, goes: impl Fn(&Entry) -> bool) -> Vec<Op> {
    let data = world.etcd.data.borrow();
    let gone = data.entries.values().filter(|entry| goes(entry));
    gone.map(|entry| Op::Delete(entry.key.clone())).collect()
}

/// Ends the leases that are due, now and for ever.
pub fn expire_leases(world: &mut World) {
    if world.store_is_up() {
        let leases = world.etcd.leases.iter();
        let due = leases.filter(|(_, (end, _))| *end <= world.now);
        for lease in due.map(|(lease, _)| Lease(*lease)).collect::<Vec<_>>() {
            revoke(world, Writer::Lease, lease);
        }
    }
    world.after(250, expire_leases);
}

/// `etcdctl del --prefix`: connections, watches and leases go on.
pub fn delete_all(world: &mut World) {
    let ops = deletions(world, |_| true);
    change(world, ops);
    let revision = world.etcd.data.borrow().revision;
    world.etcd.records = Records {
        revision,
        ..Records::default()
    };
    world.note(Fact::Rewound(world.etcd.records.clone()));
}

/// Like etcd, a restored store gives each lease of the backup a whole TTL.
pub fn restore(world: &mut World, Backup(data, records): Backup) {
    let etcd = &mut world.etcd;
    let leases = data.entries.values().filter_map(|entry| entry.lease);
    etcd.leases = leases
        .map(|lease| (lease.0, (etcd.down_until + TTL, TTL)))
        .collect();
    etcd.data.replace(data);
    etcd.records = records.clone();
    etcd.epoch += 1;
    watch::break_all(world, |_| true);
    world.note(Fact::Rewound(records));
}
