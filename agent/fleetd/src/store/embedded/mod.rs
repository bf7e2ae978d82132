//! The store of a machine on its own: durable keys in one redb file, leased keys in memory.

mod disk;
mod leases;
mod overlay;
mod space;

use super::{
    Change, Entry, Error, Guard, Lease, Limits, Listing, Notice, Op, Outcome, Range, Result,
    Revision, Sink, Store, StoreHealth, Txn, Watch,
};
use disk::{Disk, WriteFailure};
use leases::Leases;
use space::Space;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

/// Far more than one API request can hold, so that each is one transaction.
const LIMITS: Limits = Limits {
    ops: 1 << 24,
    bytes: 1 << 30,
};

pub struct Embedded {
    state: Arc<Mutex<State>>,
    name: String,
}

/// A key is either on `disk` or in `leases`, never in both.
struct State {
    disk: Disk,
    leases: Leases,
    space: Space,
    /// Ahead of the file's by the commits that touched only leased keys.
    revision: Revision,
    watchers: BTreeMap<u64, (String, Sink)>,
    next_watcher: u64,
}

impl Embedded {
    /// Opens the store for this process alone. The file is not written, or even created, before
    /// the first commit that changes a durable key.
    pub fn open(path: &Path) -> Result<Self> {
        let mut disk = Disk::open(path)?;
        let name = disk.name();
        let state = State {
            revision: disk.revision()?,
            disk,
            leases: Leases::new(),
            space: Space::beside(path),
            watchers: BTreeMap::new(),
            next_watcher: 0,
        };
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            name,
        })
    }

    /// Every call comes through here, so none sees a lease that is overdue.
    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        for lease in state.leases.overdue(Instant::now()) {
            state.end(lease);
        }
        state
    }
}

impl Store for Embedded {
    fn read(&self, ranges: &[Range]) -> Result<Listing> {
        let mut state = self.current();
        let mut entries = Vec::new();
        for (range, mut found) in ranges.iter().zip(state.disk.read(ranges)?) {
            found.extend(state.leases.read(range));
            found.sort_by(|a, b| a.key.cmp(&b.key));
            entries.append(&mut found);
        }
        Ok(Listing {
            revision: state.revision,
            entries,
        })
    }

    fn commit(&self, txn: &Txn) -> Result<Outcome> {
        let mut keys = BTreeSet::new();
        if let Some(key) = txn.ops.iter().map(key_of).find(|key| !keys.insert(*key)) {
            return Err(Error::Refused(format!(
                "{}: a transaction names the key {key:?} twice",
                self.name
            )));
        }
        self.current().commit(txn)
    }

    fn watch(&self, prefix: &str, sink: Sink) -> Result<Watch> {
        let mut state = self.current();
        let id = state.next_watcher;
        state.next_watcher += 1;
        state.watchers.insert(id, (prefix.to_owned(), sink));
        Ok(Watch::new(Subscription {
            state: Arc::downgrade(&self.state),
            id,
        }))
    }

    fn grant(&self, ttl: Duration) -> Result<Lease> {
        Ok(self.current().leases.grant(ttl, Instant::now()))
    }

    fn renew(&self, lease: Lease) -> Result<()> {
        self.current().leases.renew(lease, Instant::now())
    }

    fn revoke(&self, lease: Lease) -> Result<()> {
        self.current().end(lease);
        Ok(())
    }

    fn limits(&self) -> Limits {
        LIMITS
    }

    fn health(&self) -> StoreHealth {
        StoreHealth {
            full: self.current().space.shortage(),
            ..StoreHealth::default()
        }
    }

    fn check_writable(&self) -> Result<()> {
        self.current().space.check()
    }

    fn describe(&self) -> String {
        self.name.clone()
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        lock(&self.state).end_watches();
    }
}

impl State {
    fn commit(&mut self, txn: &Txn) -> Result<Outcome> {
        for guard in &txn.guards {
            if !self.holds(guard)? {
                return Ok(Outcome::Conflict);
            }
        }

        let mut effective = Vec::new();
        let mut durable = Vec::new();
        for op in &txn.ops {
            match op {
                Op::Put(key, value) => durable.push((key.as_str(), Some(value.as_slice()))),
                Op::PutLeased(_, _, lease) if !self.leases.is_live(*lease) => {
                    return Err(Error::LeaseEnded);
                }
                Op::PutLeased(key, ..) | Op::Delete(key) => match self.get(key)? {
                    Some(Entry { lease: None, .. }) => durable.push((key.as_str(), None)),
                    None if matches!(op, Op::Delete(_)) => continue,
                    _ => {}
                },
            }
            effective.push(op);
        }
        if effective.is_empty() {
            return Ok(Outcome::Committed(self.revision));
        }

        let revision = self.revision + 1;
        let written = match durable.as_slice() {
            [] => Ok(()),
            changes => (self.disk.write(revision, changes)).inspect(|()| self.space.note_success()),
        };
        match written {
            Ok(()) => {
                self.apply(revision, &effective);
                Ok(Outcome::Committed(revision))
            }
            Err(WriteFailure::NotWritten(error)) => {
                self.space.note_failure(&error);
                Err(error)
            }
            Err(WriteFailure::NotSynced(error)) => {
                self.apply(revision, &effective);
                Err(error)
            }
            // With every lease gone, no half of the commit shows, whichever way it went.
            Err(WriteFailure::Unreadable(error)) => {
                self.revision = revision;
                self.leases = Leases::new();
                self.end_watches();
                Err(error)
            }
        }
    }

    fn get(&mut self, key: &str) -> Result<Option<Entry>> {
        match self.leases.get(key) {
            Some(entry) => Ok(Some(entry.clone())),
            None => self.disk.get(key),
        }
    }

    fn holds(&mut self, guard: &Guard) -> Result<bool> {
        Ok(match guard {
            Guard::WrittenAt(key, at) => self.get(key)?.map_or(0, |e| e.revision) == *at,
            Guard::Holds(key, value) => self.get(key)?.is_some_and(|e| e.value == *value),
            Guard::Leased(key, lease) => self.leases.get(key).and_then(|e| e.lease) == Some(*lease),
        })
    }

    /// The part of a commit that happens in memory.
    fn apply(&mut self, revision: Revision, ops: &[&Op]) {
        self.revision = revision;
        for op in ops {
            match op {
                Op::Put(key, _) | Op::Delete(key) => self.leases.remove(key),
                Op::PutLeased(key, value, lease) => self.leases.insert(Entry {
                    key: key.clone(),
                    value: value.clone(),
                    revision,
                    lease: Some(*lease),
                }),
            }
        }
        for (prefix, sink) in self.watchers.values_mut() {
            let changes: Vec<_> = ops
                .iter()
                .filter(|op| key_of(op).starts_with(prefix.as_str()))
                .map(|op| change(op, revision))
                .collect();
            if !changes.is_empty() {
                sink(Notice::Changes(changes));
            }
        }
    }

    fn end(&mut self, lease: Lease) {
        let deletes: Vec<_> = self.leases.end(lease).map(Op::Delete).collect();
        if !deletes.is_empty() {
            self.apply(self.revision + 1, &deletes.iter().collect::<Vec<_>>());
        }
    }

    fn end_watches(&mut self) {
        for (_, mut sink) in std::mem::take(&mut self.watchers).into_values() {
            sink(Notice::Gap);
        }
    }
}

struct Subscription {
    state: Weak<Mutex<State>>,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(state) = self.state.upgrade() {
            // Bound to a name so that what the sink owns is dropped outside the lock.
            let _watcher = lock(&state).watchers.remove(&self.id);
        }
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key_of(op: &Op) -> &str {
    match op {
        Op::Put(key, _) | Op::PutLeased(key, ..) | Op::Delete(key) => key,
    }
}

fn change(op: &Op, revision: Revision) -> Change {
    Change {
        key: key_of(op).to_owned(),
        value: match op {
            Op::Put(_, value) | Op::PutLeased(_, value, _) => Some(value.clone()),
            Op::Delete(_) => None,
        },
        revision,
    }
}

/// A range's first possible key.
fn start_of(range: &Range) -> &str {
    match range {
        Range::Key(start) | Range::Prefix(start) | Range::KeysUnder(start) => start,
    }
}

/// The entry as `range` shows it, or `None` if the key is outside the range.
fn shown_in(
    range: &Range,
    key: &str,
    value: &[u8],
    revision: Revision,
    lease: Option<Lease>,
) -> Option<Entry> {
    let value = match range {
        Range::Key(wanted) if key == wanted => value,
        Range::Prefix(prefix) if key.starts_with(prefix) => value,
        Range::KeysUnder(prefix) if key.starts_with(prefix) => &[],
        _ => return None,
    };
    Some(Entry {
        key: key.to_owned(),
        value: value.to_vec(),
        revision,
        lease,
    })
}
