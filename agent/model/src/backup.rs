//! The file that `fleetctl export` writes, and the requests by which `fleetctl import` stores it.

use crate::{Extras, MachineId, Rules, RulesError, State, UnitName, UnitText, limits};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const KIND: &str = "fleet-node-export";
/// Rises with any change that an older release would refuse or misread.
pub const FORMAT: u32 = 1;

/// What every format begins with.
#[derive(Clone, Debug, Deserialize)]
pub struct Header {
    pub kind: String,
    pub format: u32,
}

/// A cluster's whole desired state. Unknown fields are refused, since dropping one would lose it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    pub kind: String,
    pub format: u32,
    pub units: Vec<Unit>,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Unit {
    pub name: UnitName,
    pub desired_state: State,
    pub text: UnitText,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    pub extras: Extras,
    /// This and the next three are as in [`crate::deploy::DeployMetadata`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub triggered: bool,
}

impl Unit {
    /// A unit that is only a text, as all of fleet 1.0's were.
    pub fn plain(name: UnitName, desired_state: State, text: UnitText) -> Self {
        Self {
            name,
            desired_state,
            text,
            extras: Extras::default(),
            owner: None,
            count: None,
            derived: false,
            triggered: false,
        }
    }

    /// Why the unit cannot be stored, if it cannot.
    pub fn check(&self) -> Result<(), String> {
        if self.text.as_str().len() > limits::UNIT_TEXT {
            let limit = limits::UNIT_TEXT >> 10;
            return Err(format!("its text is over the limit of {limit} KiB"));
        }
        let extras = &self.extras;
        if extras.size() > limits::EXTRAS {
            let limit = limits::EXTRAS >> 10;
            return Err(format!(
                "its drop-ins and files are over the limit of {limit} KiB"
            ));
        }
        let drop_ins = extras.instance_drop_ins.values().chain([&extras.drop_ins]);
        for (name, _) in drop_ins.flatten() {
            fleet_generator::check_drop_in_name(name)?;
        }
        for (name, secret) in &extras.files {
            if name.contains('/') || secret.bytes().is_none() {
                return Err(format!("its file {name:?} is damaged"));
            }
        }
        let file = extras.file_over(&self.text);
        if file.options().is_empty() {
            return Err("its text has no options".into());
        }
        match Rules::validate(&self.name, &file) {
            // fleet 1.0 ran such a unit and passed over the item, as the engine does.
            Ok(()) | Err(RulesError::Metadata(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub id: MachineId,
    /// As in [`crate::Overrides`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, Option<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// The units that are placed on it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub units: BTreeSet<UnitName>,
    /// The source had lost it, so its units wait for it only if it is present here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
}

impl Machine {
    pub fn new(id: MachineId) -> Self {
        Self {
            id,
            metadata: BTreeMap::new(),
            drained: false,
            units: BTreeSet::new(),
            lost: false,
        }
    }
}

/// `POST /import`. Its three steps run in this order, and may come in separate requests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Import {
    pub dry_run: bool,
    /// Adds their metadata, and reserves for each those of its units that the store lacks.
    pub machines: Vec<Machine>,
    /// Stores those that the store lacks.
    pub units: Vec<Unit>,
    /// Lets these machines go on, now that their units are stored.
    pub release: Vec<MachineId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Imported {
    pub machines: BTreeMap<MachineId, Reserved>,
    pub units: BTreeMap<UnitName, Outcome>,
    /// Machines that were not released, because that takes `accept-store`.
    pub held: Vec<MachineId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reserved {
    pub placement: Placement,
    /// How many of its units the store lacked.
    pub units: usize,
    /// Keys of its metadata that the store has with another value, which stays.
    pub kept_metadata: Vec<String>,
    /// Set if the source has it drained, and the store did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Drain {
    Applied,
    /// The machine follows this store, whose word on it may be the newer one.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// The machine is present, and gets its units.
    Kept,
    /// Its units wait for it to join.
    Awaited,
    /// The machine is lost, and its units are placed afresh.
    Dropped,
    /// The machine is on hold, and has said itself what it runs.
    Reported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Created,
    Same,
    /// The store's unit stays, as it does for the next.
    OtherText,
    OtherState,
}
