//! Writes of any size that take effect whole or not at all. See [`fleet_protocol::batch`].

use crate::drive;
use crate::store::{self, Error, Listing, Range, Store, Txn};
use fleet_protocol::batch;

/// Reads `ranges`, asks `decide` for a transaction, and stores it; after a conflict, all over again.
pub fn write<T, E: From<Error>>(
    store: &dyn Store,
    ranges: Vec<Range>,
    decide: impl FnMut(Listing) -> Result<(Txn, T), E>,
) -> Result<T, E> {
    drive::run(store, async |link| {
        batch::write(&link, ranges, decide).await
    })
}

/// Rolls a committed batch forward, and removes its records.
pub fn finish(store: &dyn Store, batch: &str) -> store::Result<()> {
    drive::run(store, async |link| batch::finish(&link, batch).await)
}
