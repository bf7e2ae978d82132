//! What agents say to the store, and when. No I/O, threads or clocks: `fleetd` carries the
//! effects out against a real store, and the simulator against a model.

pub mod batch;
pub mod command;
pub mod edit;
pub mod events;
pub mod go_back;
pub mod leader;
pub mod lease;
pub mod link;
pub mod member;
pub mod mirror;
mod previous;
pub mod process;
pub mod reboot;
pub mod record;
pub mod records;
pub mod schema;
pub mod seat;
pub mod secrets;
pub mod store;
pub mod view;
