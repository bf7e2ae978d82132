//! The fleet-node agent.

pub mod config;
pub mod store;
