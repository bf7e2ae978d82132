//! Runs the real planner and protocol against a modelled store, systemd and network, and checks the history
//! of each run against the promises of fleet-node.

mod agent;
mod catalog;
mod check;
mod client;
mod command;
mod deploy;
mod engine;
mod etcd;
mod faults;
mod health;
mod history;
mod machine;
mod maintain;
mod member;
mod process;
mod safeguard;
mod script;
mod shell;
mod store;
mod sweep;
mod systemd;
mod watch;
mod world;

pub use check::{Promise, Violation, check};
pub use faults::Fault;
pub use history::History;
pub use safeguard::Safeguard;
pub use script::Script;
pub use sweep::rejections;
pub use world::{simulate, simulate_without};
