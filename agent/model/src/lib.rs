//! Unit text, scheduling rules, stored records and API types. No I/O.

pub mod api;
mod glob;
pub mod limits;
mod machine;
mod reason;
mod record;
mod rules;
mod unit_file;
mod wiring;

pub use fleet_generator::{Link, NameError, UnitName};
pub use glob::Glob;
pub use machine::{Hold, HoldCause, HoldStage, Machine, MachineId, Metadata, Overrides};
pub use reason::{Cause, Exclusion, Reason, Rule, Step};
pub use record::{Assignment, Plan, Progress, Serial, State, Status, Unit};
pub use rules::{Failover, MetadataRules, Peer, Rules, RulesError};
pub use unit_file::{Hash, ParseError, UnitFile, UnitOption, UnitText};
pub use wiring::Wiring;
