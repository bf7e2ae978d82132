//! What can be asked of a store, and what it answers. Keys are relative to the store's prefix.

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

impl Guard {
    pub fn key(&self) -> &str {
        let (Self::WrittenAt(key, _) | Self::Holds(key, _) | Self::Leased(key, _)) = self;
        key
    }

    /// Whether it holds while its key has this entry.
    pub fn holds_for(&self, entry: Option<&Entry>) -> bool {
        match self {
            Self::WrittenAt(_, revision) => entry.map_or(0, |entry| entry.revision) == *revision,
            Self::Holds(_, value) => entry.is_some_and(|entry| entry.value == *value),
            Self::Leased(_, lease) => entry.is_some_and(|entry| entry.lease == Some(*lease)),
        }
    }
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

impl From<Entry> for Change {
    fn from(entry: Entry) -> Self {
        Self {
            key: entry.key,
            value: Some(entry.value),
            revision: entry.revision,
        }
    }
}

/// One call to the store, as a value.
#[derive(Clone, Debug)]
pub enum Request {
    Read(Vec<Range>),
    Commit(Txn),
    Grant(Duration),
    Renew(Lease),
    Revoke(Lease),
    /// Fails with [`Error::Full`] while the store refuses writes.
    CheckWritable,
    /// Asks for nothing, and is answered after this long.
    Pause(Duration),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Listing(Listing),
    Outcome(Outcome),
    Lease(Lease),
    Done,
}
