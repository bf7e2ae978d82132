//! A cluster of its own: one that `fleetd init` made, with an authority and an etcd that the agents
//! look after. The commands are in [`setup`](crate::setup).

pub mod admit;
pub mod authority;
pub mod client;
mod coordinator;
pub mod etcd_unit;
pub mod files;
mod housekeeping;
pub mod identity;
pub mod records;
pub mod remove;
pub mod restored;
pub mod steward;
pub mod wire;

pub use authority::Authority;
pub use records::servers;

use crate::store::{Etcd, Store};
use anyhow::{Context, Result};

/// Seconds since the epoch.
pub fn now() -> u64 {
    crate::inbox::wall_clock().as_secs()
}

fn etcd(store: &dyn Store) -> Result<&Etcd> {
    store.etcd().context("this machine's store is not etcd")
}
