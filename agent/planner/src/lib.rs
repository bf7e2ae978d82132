//! The two decisions of fleet-node, as pure functions: state and time in, actions and reasons
//! out. [`place`] says where units go, and [`converge`] what one machine does next.

pub mod access;
pub mod artifacts;
mod backoff;
pub mod change;
pub mod cluster;
mod compat;
pub mod converge;
pub mod deploy;
pub mod health;
pub mod parts;
pub mod place;
pub mod quorum;
pub mod trigger;
pub mod trust;
pub mod verdict;

pub use backoff::Backoff;
pub use converge::converge;
pub use place::place;

/// A reading of a monotonic clock. On a machine it is systemd's, `CLOCK_MONOTONIC`.
pub type Time = std::time::Duration;
