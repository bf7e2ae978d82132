//! The fleet-node agent.

pub mod agent;
pub mod api;
pub mod ask;
pub mod batch;
pub mod cluster;
mod compat;
pub mod config;
pub mod daemon;
pub mod drive;
pub mod engine;
pub mod events;
pub mod fence;
pub mod fleet1;
mod http;
pub mod inbox;
pub mod lease;
pub mod log;
pub mod member;
pub mod metrics;
pub mod node;
pub mod preview;
mod reboot;
pub mod schema;
pub mod setup;
pub mod shared;
pub mod store;
pub mod systemd;
