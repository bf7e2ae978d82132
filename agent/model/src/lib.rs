//! Unit text, scheduling rules, stored records and API types. No I/O.

pub mod api;
pub mod backup;
mod compat;
mod content;
mod content_check;
pub mod deploy;
mod glob;
pub mod limits;
pub mod lint;
pub mod logs;
mod machine;
pub mod moves;
pub mod readiness;
mod reason;
mod record;
mod resources;
mod rules;
pub mod run;
mod sparse;
pub mod store_health;
mod unit_file;
mod unknown;
pub mod why;
mod wiring;

#[allow(deprecated)]
pub use compat::Secret;
pub use content::{Content, DropIns, Extras, FileBytes};
pub use deploy::Rollout;
pub use fleet_generator::{Link, NameError, Start, UnitName};
pub use glob::Glob;
pub use machine::{Hold, HoldCause, HoldStage, Machine, MachineId, Metadata, Overrides, feature};
pub use reason::{Cause, Exclusion, Reason, Rule, Step};
pub use record::{Assignment, Plan, Progress, Serial, State, Status, Unit};
pub use resources::{Resource, Resources};
pub use rules::{Demands, Failover, MetadataRules, Peer, Rules, RulesError, UpdateRules};
pub use sparse::Sparse;
pub use unit_file::{Hash, ParseError, UnitFile, UnitOption, UnitText};
pub use unknown::{UnknownFields, UnknownValue, UnknownWord};
pub use wiring::Wiring;
