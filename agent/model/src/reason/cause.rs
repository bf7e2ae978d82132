//! Why a unit must leave its machine.

use super::Rule;
use crate::UnitName;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    Destroyed,
    Unloaded,
    Replaced,
    Ineligible {
        rule: Rule,
    },
    ReplacedBy {
        unit: UnitName,
    },
    MachineLost,
    /// It is on a machine that was on hold, and the accepted store does not put it there.
    NotInStore,
    Drained,
    Rebalanced,
    /// `unit`, a member of its group, reached `MoveAfterFailures=`.
    KeptFailing {
        unit: UnitName,
        count: u32,
    },
    Unknown,
    /// It was the companion of units that have left.
    Unused,
    #[serde(untagged)]
    Other(crate::UnknownValue),
}

impl Cause {
    /// Whether a running job may finish first, since nobody has asked for the unit to end.
    pub fn lets_jobs_finish(&self) -> bool {
        matches!(
            self,
            Self::Replaced
                | Self::Ineligible { .. }
                | Self::ReplacedBy { .. }
                | Self::Drained
                | Self::Rebalanced
                | Self::KeptFailing { .. }
                | Self::Unused
        )
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Destroyed => write!(f, "it was destroyed"),
            Self::Drained => write!(f, "the machine is being drained"),
            Self::Rebalanced => write!(f, "a rebalance moves it"),
            Self::KeptFailing { unit, count } => write!(
                f,
                "{unit} reached MoveAfterFailures={count} on this machine"
            ),
            Self::Unloaded => write!(f, "it was unloaded"),
            Self::Unused => write!(f, "no unit on this machine uses it any more"),
            Self::Replaced => write!(f, "its text was replaced"),
            Self::Ineligible { rule } => write!(f, "{rule} now excludes this machine"),
            Self::ReplacedBy { unit } => write!(f, "{unit} names it in Replaces="),
            Self::MachineLost => write!(
                f,
                "the machine was away or silent for longer than agent_ttl, and the unit was \
                 moved or removed meanwhile"
            ),
            Self::NotInStore => write!(f, "the accepted store does not put it on this machine"),
            Self::Unknown | Self::Other(_) => write!(f, "the engine withdrew it"),
        }
    }
}
