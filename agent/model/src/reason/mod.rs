//! Why a unit is not where it should be. Each reason is a value, which has words and advice.

mod advice;
mod cause;
mod rule;
mod words;

pub use cause::Cause;
pub use rule::{Exclusion, Rule};
pub use words::{Naming, by_short_id};

use crate::{MachineId, UnitName};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Reason {
    NoEngine,
    NoMachines,
    NoEligibleMachine {
        excluded: Vec<Exclusion>,
    },
    PeerAbsent {
        peer: String,
    },
    PeerInactive {
        peer: UnitName,
    },
    PeerPending {
        peer: UnitName,
    },
    PeerCycle,
    GroupTooLarge {
        size: usize,
    },
    /// The unit, or a member of its group, is still stopping where it was.
    AwaitingStop {
        unit: UnitName,
        machine: MachineId,
    },
    /// The unit will move once its machine counts as lost.
    MachineSilent {
        machine: MachineId,
    },
    /// The unit cannot move.
    MachineAway {
        machine: MachineId,
    },
    MachineOnHold {
        machine: MachineId,
    },
    /// The store was restored, and machines get one `agent_ttl` to say what they run.
    StoreSettling,
    NameTaken {
        by: String,
    },
    Shadowed {
        by: String,
    },
    NotLoaded {
        state: String,
        error: String,
    },
    DiskTrouble {
        error: String,
    },
    SystemdTrouble {
        error: String,
    },
    MemberNotLoaded {
        member: UnitName,
    },
    MissingDependency {
        dependency: String,
    },
    StartRefused {
        error: String,
    },
    DependencyFailed,
    AssertionFailed,
    StartCancelled,
    StopRefused {
        error: String,
    },
    /// `detail` is systemd's account, such as `exit-code, status 203/EXEC`.
    Failed {
        detail: String,
        restarting: bool,
    },
    StoppedWith {
        dependency: UnitName,
    },
    Fenced,
    ShuttingDown,
    Unconfirmed,
    /// It moved with a group, and this member failed at the new place.
    MemberFailed {
        member: UnitName,
    },
    MachineUnfit {
        machine: MachineId,
    },
    /// The engine cannot read a record of `what`, and leaves it as it is.
    SetAside {
        what: String,
    },
    StoreFull {
        error: String,
    },
    Unreadable {
        key: String,
    },
    RolloutStalled {
        rollout: String,
    },
    /// It is never stored: a status says this with [`crate::Finish::Waiting`].
    AwaitingJob,
    /// `unit` is named in `StartAfter=`, and is on its way.
    AwaitingUnit {
        unit: UnitName,
    },
    /// `unit` is named in `StartAfter=`, and waiting for it does not help.
    UnitNotReady {
        unit: UnitName,
        why: String,
    },
    StartCycle {
        unit: UnitName,
    },
    /// `setting` is the line, such as `ForwardTo=web@.service`.
    NoSuchUnit {
        setting: String,
    },
    NoSuchPort {
        setting: String,
    },
    AwaitingCheck {
        answer: String,
    },
    CheckFailed {
        answer: String,
    },
    NotReadyInTime {
        ms: u64,
    },
    /// The machine chose this port for `by`, before a unit came that has it as a fixed one.
    PortTaken {
        port: u16,
        by: UnitName,
    },
    NoFreePort,
    /// It would be ready, but cannot be listed as an endpoint.
    NoAddress,
    ForwarderFails {
        forwarder: UnitName,
    },
    /// The reload for a change in `Discover=` ended with this result.
    ReloadFailed {
        result: String,
    },
    /// The reload for a change in `Config=` ended with this result.
    ConfigRefused {
        result: String,
    },
    /// `asset` is in words, such as `the artifact 0123456789ab`.
    AwaitingAsset {
        asset: String,
    },
    AssetFailed {
        asset: String,
        error: String,
    },
    SecretMissing {
        secret: String,
    },
    /// The one run of this version failed.
    RunFailed {
        detail: String,
    },
    RunUnknown {
        machine: Option<MachineId>,
    },
    /// What an agent of release 2.0.0 makes of a reason that it does not know.
    Unknown,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownValue),
}

impl Reason {
    /// What has taken a name, if a unit runs under it whose file is gone.
    pub const WITH_NO_FILE: &str = "active, with no file";

    /// Whether it passes without anyone's help, so that a command should go on waiting.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::AwaitingStop { .. } | Self::MachineSilent { .. } | Self::StoreSettling => true,
            Self::AwaitingJob | Self::AwaitingUnit { .. } | Self::AwaitingCheck { .. } => true,
            Self::AwaitingAsset { .. } => true,
            Self::NoEligibleMachine { excluded } => excluded
                .iter()
                .any(|exclusion| exclusion.rule.is_transient()),
            _ => false,
        }
    }
}

/// What a machine is doing with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Loading,
    Starting,
    Stopping,
    Removing,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownWord),
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loading => "loading",
            Self::Starting => "starting",
            Self::Stopping => "stopping",
            Self::Removing => "removing",
            Self::Other(_) => "changing",
        })
    }
}
