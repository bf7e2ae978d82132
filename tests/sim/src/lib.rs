//! Runs the real planner against a modelled store, systemd and network, and checks the history
//! of each run against the promises of fleet-node.

mod agent;
mod catalog;
mod check;
mod client;
mod deploy;
mod engine;
mod faults;
mod history;
mod machine;
mod maintain;
mod member;
mod shell;
mod store;
mod systemd;
mod world;

pub use check::{Promise, Violation, check};
pub use history::History;
pub use world::simulate;
