//! What `GET /explain/NAME`, `GET /health` and `GET /events` answer.

use crate::api::{Explained, UnitReason};
use crate::moves::Stay;
use crate::overview::Condition;
use crate::{MachineId, Rule, Serial, State, Step, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// How long `GET /health` waits for units that are starting or stopping: the default `ReadySec=`,
/// and time to publish that it is over. It must stay well under a client's default timeout.
pub const SETTLING: Duration = Duration::from_secs(8);

#[allow(deprecated)]
pub use crate::compat::Host;

/// A machine, with its hostname if that is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NamedMachine {
    pub id: MachineId,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hostname: String,
}

impl NamedMachine {
    /// Its hostname, or else its short id.
    pub fn name(&self) -> &str {
        match self.hostname.as_str() {
            "" => self.id.short(),
            hostname => hostname,
        }
    }
}

impl fmt::Display for NamedMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.hostname.as_str() {
            "" => f.write_str(self.id.short()),
            hostname => write!(f, "{hostname} ({})", self.id.short()),
        }
    }
}

/// A template's explanation covers its instances.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub name: UnitName,
    pub desired_state: State,
    /// It was destroyed, and a copy has yet to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub destroyed: bool,
    pub global: bool,
    /// Why the engine has not put it where it should be.
    pub pending: Vec<UnitReason>,
    pub copies: Vec<Copy>,
    /// Every present machine. Empty for a template.
    pub machines: Vec<Candidate>,
    /// Its last five and its last placement, oldest first.
    pub events: Vec<Event>,
}

/// A unit on one machine. All but `unit`, `machine`, `present` and `leaving` need the machine to be
/// present.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Copy {
    pub unit: UnitName,
    pub machine: NamedMachine,
    pub present: bool,
    /// Why it must leave, if it must.
    pub leaving: Option<String>,
    /// Why it is still there, if the machine is drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stays: Option<Stay>,
    /// What it waits for, if a rollout has yet to give it the stored version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    /// `starting`, `ready`, `done`, `skipped`, `unhealthy`, `leaving`, `stopped`, `pending` or
    /// `unknown`. An agent of release 2.0.0 gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<String>,
    pub active_state: String,
    pub sub_state: String,
    pub step: Option<Step>,
    pub why: Option<Explained>,
    /// Set if it has failed.
    pub exit: Option<Exit>,
    pub restarts: u32,
}

/// How a unit failed, in systemd's terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Exit {
    pub result: String,
    pub code: Option<u8>,
    pub signal: Option<String>,
}

impl Exit {
    /// Reads the detail of a [`crate::Reason::Failed`], unless that is only prose.
    pub fn of(detail: &str) -> Option<Self> {
        let (result, rest) = detail.split_once(", ").unwrap_or((detail, ""));
        let status = rest.strip_prefix("status ");
        (!result.contains(' ')).then(|| Self {
            result: result.to_owned(),
            code: status.and_then(|status| status.split('/').next()?.parse().ok()),
            signal: rest.starts_with("SIG").then(|| rest.to_owned()),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub machine: NamedMachine,
    /// How many units it has.
    pub units: usize,
    pub excluded_by: Option<Rule>,
    /// The same in words.
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// There are no problems.
    pub healthy: bool,
    /// The store, in words.
    pub store: String,
    /// The machine that leads.
    pub engine: Option<NamedMachine>,
    pub machines: usize,
    /// Present or not.
    #[serde(default)]
    pub drained: Vec<NamedMachine>,
    pub units: usize,
    pub launched: usize,
    /// Those of `launched` that are active, a global unit on all of its present machines.
    pub active: usize,
    /// An agent of an earlier release gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counts: Option<Counts>,
    /// Rollouts under way, in words.
    pub rollouts: Vec<String>,
    pub problems: Vec<Problem>,
    /// What is worth knowing, and is no problem yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Each stored unit once, by the worst readiness among its copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Counts {
    /// By readiness, as `others` is.
    pub launched: BTreeMap<Condition, usize>,
    /// Those that are neither launched nor templates.
    pub others: BTreeMap<Condition, usize>,
    pub templates: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Problem {
    pub kind: ProblemKind,
    pub unit: Option<UnitName>,
    pub machine: Option<NamedMachine>,
    pub message: String,
    /// What to do.
    pub advice: String,
}

/// In the order to attend to them: the earlier kinds cause the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    /// It is full, or lacks a member.
    Store,
    NoEngine,
    /// A rolling reboot has stopped.
    Reboot,
    Unreadable,
    Hold,
    Absent,
    Unfit,
    /// A machine's certificate is not being renewed.
    Certificate,
    Rollout,
    Failed,
    Stopped,
    Pending,
    Drain,
    /// Something cannot be found out.
    Unknown,
    Stopping,
    Starting,
    /// A machine's next boot would need the agent.
    Boot,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Events {
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", default)]
pub struct Event {
    /// Rises by one with each event.
    pub id: u64,
    /// Milliseconds since 1970, on the engine's clock.
    pub time_ms: u64,
    pub kind: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<UnitName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<NamedMachine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The write that a failure or a rollout belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<Serial>,
    pub message: String,
    pub cause: String,
    /// Of a request: who made it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by: String,
    /// Of a request: when, on the clock of the machine that took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_at_ms: Option<u64>,
    /// Of a request that changed several units: the first 16, in place of `unit`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub units: Vec<UnitName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// Someone asked for a change.
    Asked,
    Placed,
    Moved,
    Removed,
    Pending,
    /// It failed, and systemd restarts it.
    Crashed,
    Failed,
    /// A move or an update stopped a running job, because `FinishSec=` had run out.
    JobCut,
    MachineJoined,
    MachineLeft,
    MachineHeld,
    RolloutBegan,
    RolloutDone,
    RolloutFailed,
    RolledBack,
    /// A step of a rolling reboot.
    Reboot,
    RebootFailed,
    /// Stands for events that came in too great a burst to be kept.
    Skipped,
    #[default]
    #[serde(other)]
    Other,
}

impl Event {
    /// Whether it is about this unit, or about an instance of this template.
    pub fn concerns(&self, name: &UnitName) -> bool {
        (self.unit.iter().chain(&self.units))
            .any(|unit| unit == name || unit.template().as_ref() == Some(name))
    }
}

#[cfg(test)]
mod tests {
    use super::Exit;

    #[test]
    fn systemds_account_is_taken_apart() {
        let parts = |detail| Exit::of(detail).map(|exit| (exit.result, exit.code, exit.signal));
        let exec = parts("exit-code, status 203/EXEC: its program is missing");
        assert_eq!(exec, Some(("exit-code".into(), Some(203), None)));
        let killed = parts("signal, SIGKILL");
        assert_eq!(
            killed,
            Some(("signal".into(), None, Some("SIGKILL".into())))
        );
        assert_eq!(parts("timeout"), Some(("timeout".into(), None, None)));
        assert_eq!(parts("its start job ended with the result x"), None);
    }
}
