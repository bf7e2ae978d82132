//! Secrets. The store has them encrypted to a cluster key, and that key encrypted to each machine's
//! own. A machine keeps its own key, and the values that its units need, as `systemd-creds`
//! credentials. A plain value is only ever in memory, or in a pipe.

mod cipher;
mod creds;
pub(crate) mod duties;
pub(crate) mod keeper;
pub(crate) mod keys;
pub(crate) mod local;
mod own_key;
mod ring;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;
pub(crate) mod values;

use crate::batch;
use crate::store::{self, Range, Store, Txn};
use fleet_protocol::view::View;

/// A read that sees no half of a large write.
fn read(store: &dyn Store, ranges: Vec<Range>) -> store::Result<View> {
    batch::write(store, ranges, |listing| {
        Ok((Txn::default(), View::from(listing)))
    })
}
