//! The systemd generator that writes a machine's fleet units.
//!
//! The agent records what the machine holds in the [`snapshot`]; [`materialize`] turns that record
//! into unit files, at boot and on every reload.

mod boot_view;
mod durable;
mod entry;
pub mod helper;
mod label;
mod listing;
mod materialize;
mod mounts;
mod name;
pub mod snapshot;
mod systemd;
mod this_boot;

pub use boot_view::BootView;
pub use durable::{fill_atomically, write_atomically};
pub use entry::{AGENT_DROP_IN, Converted, Entry, Link, check_drop_in_name};
pub use label::{Label, Start};
pub use listing::names_in;
pub use materialize::{Problem, add_entry, materialize, remove_entry};
pub use mounts::{Location, fstab_mounts_late};
pub use name::{NameError, UnitName};
pub use snapshot::{Damage, Decoded};
pub use systemd::{
    BOOT_TARGET, CONFIRMED_DIR, ISOLATE_UNIT, LATE_DIR, LEDGER_DIR, MachineUnits, is_boot_target,
};
pub use this_boot::ThisBoot;
