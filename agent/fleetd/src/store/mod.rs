//! The store: one small blocking interface, over a local file or over etcd.

mod embedded;
mod etcd;

pub use embedded::Embedded;
pub use etcd::{Etcd, EtcdSettings, MemberStatus};
pub use fleet_model::store_health::StoreHealth;
pub use fleet_protocol::store::{
    Change, Entry, Error, Guard, Lease, Limits, Listing, Notice, Op, Outcome, Range, Result,
    Revision, Txn,
};

use std::time::Duration;

/// Where a machine on its own has its store.
pub(crate) const STORE_FILE: &str = "/var/lib/fleet/store.redb";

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

    /// Gives the lease its whole time again, counted from the start of this call, or fails with
    /// [`Error::LeaseEnded`]. It also ends, with a gap, any watch that has silently fallen behind.
    fn renew(&self, lease: Lease) -> Result<()>;

    /// Ends the lease and deletes its keys. A lease that has already ended is no error.
    fn revoke(&self, lease: Lease) -> Result<()>;

    /// The most that one transaction may hold.
    fn limits(&self) -> Limits;

    /// Whether the store has all its members and takes writes. It answers within seconds.
    fn health(&self) -> StoreHealth {
        StoreHealth::default()
    }

    /// Fails with [`Error::Full`] while the store refuses writes. It asks only the member in use.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// For what only etcd can do.
    fn etcd(&self) -> Option<&Etcd> {
        None
    }

    /// For people: `embedded store /var/lib/fleet/store.redb`, or `etcd at URL, URL`.
    fn describe(&self) -> String;
}

pub type Sink = Box<dyn FnMut(Notice) + Send>;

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
