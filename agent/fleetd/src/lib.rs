//! The fleet-node agent.

pub mod api;
pub mod batch;
pub mod config;
pub mod fence;
pub mod log;
pub mod metrics;
pub mod schema;
pub mod shared;
pub mod store;
