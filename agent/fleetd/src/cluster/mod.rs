//! A cluster of its own: one that `fleetd init` made, with an authority and an etcd that the agents
//! look after. The commands are in [`setup`](crate::setup).

pub mod authority;
pub mod files;
pub mod records;

pub use authority::Authority;
pub use records::servers;

/// Seconds since the epoch.
pub fn now() -> u64 {
    crate::inbox::wall_clock().as_secs()
}
