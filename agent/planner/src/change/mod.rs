//! What a request does to units' records: the verbs, an import, and the checks that every write
//! of new content passes. [`deploy`](crate::deploy) has `apply`, `scale` and `rollback`.

mod features;
pub mod groups;
pub mod import;
mod instances;
pub mod order;
pub mod rights;
pub mod secrets;
mod verbs;

pub use features::{Need, check_features, needs};
pub use instances::templates_to_read;
pub use verbs::{Ask, Decision, Edit, Records, Text, decide};

use fleet_model::{Content, MachineId, Peer, Plan, Rules, Serial, State, Unit, UnitFile, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Why a request changes nothing. Each message has the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid(String),
    NotFound(String),
    /// It is valid, but does not fit the cluster as it is.
    Conflict(String),
}

impl Refusal {
    pub fn no_such_unit(name: &UnitName) -> Self {
        Self::NotFound(format!(
            "unit {name} does not exist; see `fleetctl list-unit-files`"
        ))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(why) | Self::NotFound(why) | Self::Conflict(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Refusal {}

/// How a unit is tied to others.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    pub global: bool,
    /// The units that `MachineOf=` names outright. A template has none, as it never runs.
    pub peers: Box<[UnitName]>,
    /// The units of `StartAfter=`.
    pub after: Box<[UnitName]>,
}

impl Ties {
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        let Rules {
            global,
            peers,
            start,
            ..
        } = Rules::of(name, file);
        let literal = |peer| match peer {
            Peer::Unit(peer) if !name.is_template() && peer != *name => Some(peer),
            _ => None,
        };
        let peers: BTreeSet<UnitName> = peers.into_iter().filter_map(literal).collect();
        let peers = peers.into_iter().collect();
        let after = start.after[..].into();
        Self {
            global,
            peers,
            after,
        }
    }

    fn of_record(name: &UnitName, unit: Option<&Unit>) -> Self {
        unit.map_or_else(Self::default, |unit| Self::of(name, &unit.file()))
    }
}

/// Every unit that a write covers, changed or not.
pub type Changes = BTreeMap<UnitName, Changed>;

/// A unit before and after a write. `None` means that it does not exist then.
#[derive(Debug)]
pub struct Changed {
    pub before: Option<Unit>,
    pub tied_before: Ties,
    pub after: Option<Unit>,
    pub ties: Ties,
    /// Where it is before the write.
    pub plan: Plan,
    /// The version that it had is given up because its rollout failed, or never got past a gate.
    pub failed: bool,
}

impl Changed {
    /// A unit that stays as it is.
    pub fn unchanged(name: &UnitName, unit: Option<Unit>, plan: Plan) -> Self {
        let ties = Ties::of_record(name, unit.as_ref());
        Self {
            before: unit.clone(),
            tied_before: ties.clone(),
            after: unit,
            ties,
            plan,
            failed: false,
        }
    }

    /// The same unit with this next record.
    pub fn to(mut self, name: &UnitName, after: Option<Unit>) -> Self {
        if after.is_none() || has_new_content(self.after.as_ref(), after.as_ref()) {
            self.ties = Ties::of_record(name, after.as_ref());
        }
        Self { after, ..self }
    }

    pub fn machines(&self) -> Vec<MachineId> {
        [&self.plan.machines[..], &self.plan.leaving].concat()
    }

    /// The next record, if the unit is new or gets other content.
    pub fn with_new_content(&self) -> Option<&Unit> {
        let after = self.after.as_ref();
        after.filter(|_| has_new_content(self.before.as_ref(), after))
    }
}

fn has_new_content(before: Option<&Unit>, after: Option<&Unit>) -> bool {
    after.is_some_and(|after| before.is_none_or(|before| !before.has_content_of(after)))
}

pub(crate) fn new_record(content: Content, desired: State, serial: Serial) -> Unit {
    Unit {
        extras: content.extras.into(),
        ..Unit::new(content.text, desired, serial)
    }
}
