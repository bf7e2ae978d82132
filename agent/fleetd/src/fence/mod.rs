//! Fencing: what `fleet-lease.service` runs, and the deadline that the agent sets for it.
//!
//! Fenced units are bound to that unit. [`hold`] keeps it active until the deadline, systemd stops
//! them when it ends, and [`enforce`] kills what outlasts the grace. None of this needs the agent.

mod bound;
mod enforce;
mod hold;
mod term;

pub use enforce::enforce;
pub use hold::hold;
pub use term::extend;
