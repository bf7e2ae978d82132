//! Unit text, scheduling rules, stored records and API types. No I/O.

pub mod access;
pub mod api;
pub mod artifact;
pub mod asked;
pub mod assets;
pub mod backup;
pub mod bom;
pub mod cluster;
mod compat;
mod content;
pub mod deploy;
mod glob;
pub mod limits;
pub mod lint;
mod local_data;
pub mod logs;
mod machine;
mod mounts;
pub mod moves;
pub mod once;
pub mod overview;
mod parting;
pub mod quadlet;
pub mod readiness;
mod reason;
pub mod reboot;
mod record;
pub mod release;
mod resources;
mod rules;
pub mod run;
#[cfg(feature = "schema")]
mod schema;
pub mod secret;
pub mod serving;
mod shipped;
mod sparse;
pub mod store_health;
pub mod trigger;
mod unit_file;
mod unknown;
pub mod usage;
mod valid;
pub mod why;
mod wiring;

#[allow(deprecated)]
pub use compat::Secret;
pub use content::{AGENT_DROP_IN, Content, DropIns, Extras, FileBytes, TRIGGER_DROP_IN};
pub use deploy::Rollout;
pub use fleet_generator::{Link, NameError, Start, UnitName};
pub use glob::Glob;
pub use local_data::keeps_local_data;
pub use machine::{
    Hold, HoldCause, HoldStage, Machine, MachineId, Metadata, Overrides, feature, is_called,
};
pub use parting::Parting;
pub use reason::{Cause, Exclusion, Naming, Reason, Rule, Step, by_short_id};
pub use record::{Assignment, Finish, Plan, Progress, Serial, State, Status, Unit};
pub use resources::{Resource, Resources};
pub use rules::{
    Demands, Empty, Failover, KEYS, Key, KeyTable, MetadataRules, Peer, Repeated, Rules,
    RulesError, RulesVersion, Specifiers, StartRules, UpdateRules,
};
pub use shipped::Shipped;
pub use sparse::Sparse;
pub use unit_file::{Hash, ParseError, UnitFile, UnitOption, UnitText};
pub use unknown::{UnknownFields, UnknownValue, UnknownWord};
pub use valid::{Flaw, ValidContent, Warning, WayIn};
pub use wiring::{Wiring, part_of_name};
