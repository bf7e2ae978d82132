//! The store: one small blocking interface, over a local file or over etcd.

mod embedded;
mod etcd;

pub use embedded::Embedded;
pub use etcd::{Etcd, EtcdSettings};

use std::time::Duration;

/// Counts the store's commits. It never falls while one `Store` value lives, unless the store
/// is restored from a backup.
pub type Revision = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Lease(pub i64);

pub type Result<T> = std::result::Result<T, Error>;

/// Each message names the store (the file, or etcd and its endpoint) and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was changed, and a later try may work.
    #[error("{0}")]
    Unavailable(String),
    /// The write may or may not take effect, even later.
    #[error("{0}")]
    UnknownOutcome(String),
    /// The disk or etcd's quota is full. Nothing was changed.
    #[error("{0}")]
    Full(String),
    /// Nothing was changed, and someone must act: credentials, a damaged file, a newer format.
    #[error("{0}")]
    Refused(String),
    /// A write named a lease that has ended. Nothing was changed.
    #[error("the lease has ended")]
    LeaseEnded,
}

/// Keys are relative: a store adds and strips its own prefix.
pub trait Store: Send + Sync {
    /// Reads any number of ranges, of any size, at one revision that is current.
    /// Entries come range by range, and by key within each.
    fn read(&self, ranges: &[Range]) -> Result<Listing>;

    /// Applies all of the operations if all of the guards hold. No key may appear in two
    /// operations. When this returns `Committed`, the keys without a lease are on disk.
    fn commit(&self, txn: &Txn) -> Result<Outcome>;

    /// Reports every commit under `prefix` that follows this call's return, in order, and
    /// perhaps some before it. To follow a prefix: watch, read, and skip revisions up to the
    /// listing's. `sink` runs on another's thread, and must neither block nor use the store.
    fn watch(&self, prefix: &str, sink: Sink) -> Result<Watch>;

    fn grant(&self, ttl: Duration) -> Result<Lease>;

    /// Gives the lease its whole time again, or fails with [`Error::LeaseEnded`].
    fn renew(&self, lease: Lease) -> Result<()>;

    /// Ends the lease and deletes its keys. A lease that has already ended is no error.
    fn revoke(&self, lease: Lease) -> Result<()>;

    /// The most that one transaction may hold.
    fn limits(&self) -> Limits;

    /// For people: `embedded store /var/lib/fleet/store.redb`, or `etcd at URL, URL`.
    fn describe(&self) -> String;
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Applies to guards and to operations, each counted apart.
    pub ops: usize,
    /// Keys and values together.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Range {
    Key(String),
    Prefix(String),
    /// Like `Prefix`, with every value left empty.
    KeysUnder(String),
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub revision: Revision,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// The commit that last wrote the key.
    pub revision: Revision,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Default)]
pub struct Txn {
    pub guards: Vec<Guard>,
    pub ops: Vec<Op>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The key was last written at this revision; 0 means that it does not exist.
    WrittenAt(String, Revision),
    /// The key exists and has this value.
    Holds(String, Vec<u8>),
    /// The key exists and is bound to this lease.
    Leased(String, Lease),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Put(String, Vec<u8>),
    /// The key goes when the lease ends.
    PutLeased(String, Vec<u8>, Lease),
    Delete(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The store's revision afterwards. It does not rise if no key changed.
    Committed(Revision),
    /// A guard did not hold, and nothing was changed.
    Conflict,
}

pub type Sink = Box<dyn FnMut(Notice) + Send>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// One or more whole commits, oldest first.
    Changes(Vec<Change>),
    /// The watch is over and may have missed something. It never resumes by itself, because the
    /// store that answers next may be a different one: watch and read afresh.
    Gap,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// `None` if the key was deleted.
    pub value: Option<Vec<u8>>,
    pub revision: Revision,
}

/// Ends its watch when dropped.
pub struct Watch {
    _held: Box<dyn Send>,
}

impl Watch {
    /// `held` is a value whose `Drop` ends the watch.
    pub fn new(held: impl Send + 'static) -> Self {
        Self {
            _held: Box::new(held),
        }
    }
}
