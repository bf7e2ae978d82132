//! `GET /overview`: every machine and every copy, a row for each.

use crate::why::NamedMachine;
use crate::{Glob, MachineId, Metadata, Resources, Rollout, State, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::ops::Not;

/// The most patterns in one request.
pub const PATTERNS: usize = 256;
/// The longest that a request may wait for a change.
pub const WAIT_MS: u64 = 30_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct Overview {
    /// Give it as `after` to wait for a change.
    pub revision: u64,
    /// When the agent answered, in seconds since the epoch.
    pub time: u64,
    /// All of them, whatever the filter, by hostname.
    pub machines: Vec<MachineRow>,
    /// A row for each copy, and one for each unit that is on no machine, by name.
    pub units: Vec<UnitRow>,
    pub templates: Vec<TemplateRow>,
    /// The latest rollout of each directory, and of each unit that no directory owns.
    pub rollouts: BTreeMap<String, Rollout>,
}

/// A machine, whether or not it is present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct MachineRow {
    #[serde(flatten)]
    pub machine: NamedMachine,
    pub present: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub leader: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub drained: bool,
    /// Why it is on hold, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// Why it cannot act, if it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfit: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Of its agent, while it is present.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How many copies it is assigned.
    pub units: usize,
    /// The sums of their `ReserveMemory=` and `ReserveCPU=`.
    pub reserved: Resources,
    /// What units may reserve in all. Zero is not known.
    pub capacity: Resources,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: Metadata,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct UnitRow {
    pub unit: UnitName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<NamedMachine>,
    pub desired_state: State,
    pub readiness: Condition,
    /// It needs attention: waiting will not make it as it is wanted, or nobody can tell.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub failed: bool,
    /// Why it is not as it is wanted, if it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When it last became active, in seconds since the epoch on its machine's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<u64>,
    pub restarts: u32,
    /// The directory that `apply` made it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The release of that directory that the copy has, unless the unit was changed by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<u32>,
    /// The copy has yet to get the stored version, or to stop the one before.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub outdated: bool,
    /// Where it serves, on its first port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TemplateRow {
    pub unit: UnitName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// How many numbered instances are kept, if `Instances=` or `scale` has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

/// A copy's readiness in one word, with two more for a unit that is on no machine. The worst is last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// It is only stored.
    Inactive,
    Stopped,
    Skipped,
    Done,
    Ready,
    Leaving,
    Starting,
    /// It waits for a machine, or for another unit.
    Pending,
    Unhealthy,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Which rows are wanted. An empty list takes all, and so does the default.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Any one must match; see [`Filter::takes_name`].
    pub patterns: Vec<Glob>,
    pub machines: BTreeSet<MachineId>,
    pub owners: BTreeSet<String>,
    pub only_failed: bool,
    pub only_machines: bool,
}

impl Filter {
    /// A pattern may leave out the type, and one that names a template takes its instances. So
    /// `web`, `web@`, `web@.service` and `web@1` all take `web@1.service`.
    pub fn takes_name(&self, name: &UnitName) -> bool {
        if self.patterns.is_empty() {
            return true;
        }
        let template = name.template();
        let of_template = template.iter().flat_map(|it| [it.as_str(), it.stem()]);
        let mut spellings = [name.as_str(), name.stem(), name.prefix()]
            .into_iter()
            .chain(of_template);
        spellings.any(|it| self.patterns.iter().any(|pattern| pattern.matches(it)))
    }

    pub fn takes_machine(&self, id: Option<&MachineId>) -> bool {
        self.machines.is_empty() || id.is_some_and(|id| self.machines.contains(id))
    }

    pub fn takes_owner(&self, owner: Option<&String>) -> bool {
        self.owners.is_empty() || owner.is_some_and(|owner| self.owners.contains(owner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_needs_no_type_and_a_template_takes_its_instances() {
        let names = ["web.service", "web.timer", "web@1.service", "webs.service"];
        for (pattern, expected) in [
            ("web", "web.service web.timer web@1.service"),
            ("web.service", "web.service"),
            ("web@", "web@1.service"),
            ("web@.service", "web@1.service"),
            ("web@1", "web@1.service"),
            ("web@2", ""),
            ("*.timer", "web.timer"),
            ("*s", "webs.service"),
        ] {
            let filter = Filter {
                patterns: vec![Glob::new(pattern)],
                ..Filter::default()
            };
            let taken = (names.into_iter()).filter(|it| filter.takes_name(&it.parse().unwrap()));
            assert_eq!(Vec::from_iter(taken).join(" "), expected, "{pattern}");
        }
    }
}
