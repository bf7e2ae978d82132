//! The rules that keep a unit off a machine.

use super::words::{Naming, by_short_id};
use crate::{MachineId, Resource, UnitName};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};

/// One rule, and the machines that it excludes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Exclusion {
    pub rule: Rule,
    /// The first few machines, so that the record stays small in a large cluster.
    pub machines: Vec<MachineId>,
    pub count: usize,
}

impl Display for Exclusion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words(&by_short_id))
    }
}

impl Exclusion {
    pub(super) fn words(&self, called: Naming) -> String {
        let named = Vec::from_iter(self.machines.iter().map(called));
        let words = format!("{} excludes {}", self.rule, named.join(", "));
        match self.count.saturating_sub(named.len()) {
            0 => words,
            more => format!("{words} and {more} more"),
        }
    }
}

/// What keeps a unit off one machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Rule {
    MachineId {
        wanted: String,
    },
    /// `wanted` is the unmet requirement as the unit file spells it, such as `role=web`.
    Metadata {
        wanted: String,
    },
    Peer {
        peer: String,
    },
    Conflict {
        with: UnitName,
    },
    ConflictStopping {
        with: UnitName,
    },
    Away,
    OnHold,
    ShuttingDown,
    Drained,
    /// A reservation of `wanted` is `short` too much; with `stopping`, only until other units have
    /// stopped. For several machines, `short` is that of the one with the most room.
    NoRoom {
        resource: Resource,
        wanted: u64,
        stopping: bool,
        short: u64,
    },
    /// The unit has failed on the machine `MoveAfterFailures=` times.
    FailedThere,
    /// The machine cannot act.
    Unfit {
        cause: String,
    },
    /// A record of the machine cannot be read.
    Unreadable,
    /// `with` has the same fixed port there; with `stopping`, only until it has stopped.
    Port {
        port: u16,
        with: UnitName,
        stopping: bool,
    },
    /// The machine's release lacks what the unit's keys need.
    OlderRelease,
    /// The unit is a container or a pod, and the machine has no Podman with Quadlet.
    NoPodman,
    Unknown,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownValue),
}

impl Rule {
    /// Whether it ends once units that are stopping have stopped.
    pub fn is_transient(&self) -> bool {
        self.is_stopping_neighbour() || matches!(self, Self::NoRoom { stopping: true, .. })
    }

    /// Whether it is a unit on its way out. That keeps newcomers off, and evicts nobody.
    pub fn is_stopping_neighbour(&self) -> bool {
        matches!(
            self,
            Self::ConflictStopping { .. } | Self::Port { stopping: true, .. }
        )
    }

    /// Whether it can end when another unit leaves the machine.
    pub fn is_crowding(&self) -> bool {
        matches!(
            self,
            Self::Conflict { .. }
                | Self::ConflictStopping { .. }
                | Self::NoRoom { .. }
                | Self::Port { .. }
        )
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::MachineId { wanted } => write!(f, "MachineID={wanted}"),
            Self::Metadata { wanted } => write!(f, "MachineMetadata={wanted}"),
            Self::Peer { peer } => write!(f, "MachineOf={peer}"),
            Self::Conflict { with } => write!(f, "Conflicts= with {with}"),
            Self::ConflictStopping { with } => write!(f, "Conflicts= with {with} (stopping)"),
            Self::Drained => write!(f, "being drained"),
            Self::NoRoom {
                resource,
                wanted,
                stopping,
                short,
            } => {
                let (key, wanted, short) = (
                    resource.key(),
                    resource.show(*wanted),
                    resource.show(*short),
                );
                let until = if *stopping {
                    ", until other units have stopped"
                } else {
                    ""
                };
                write!(f, "{key}={wanted} (at least {short} short{until})")
            }
            Self::Port {
                port,
                with,
                stopping,
            } => {
                let state = if *stopping { " (stopping)" } else { "" };
                write!(f, "sharing Port={port} with {with}{state}")
            }
            Self::OlderRelease => write!(f, "running an older release"),
            Self::NoPodman => write!(f, "having no Podman with Quadlet"),
            Self::FailedThere => write!(f, "having failed there"),
            Self::Unfit { cause } => write!(f, "being unfit ({cause})"),
            Self::Unreadable => write!(f, "having a record that cannot be read"),
            Self::Away => write!(f, "being away"),
            Self::OnHold => write!(f, "being on hold"),
            Self::ShuttingDown => write!(f, "shutting down"),
            Self::Unknown | Self::Other(_) => write!(f, "a rule of a newer release"),
        }
    }
}
