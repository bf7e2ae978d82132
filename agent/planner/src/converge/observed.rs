//! What systemd says about a unit, and what the machine notes about it until the next boot.

use crate::Time;
use fleet_model::once::Attempt;
use fleet_model::readiness::{ActiveState, LoadState};
use fleet_model::{Hash, Serial, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A question for systemd. The answer is always a [`Seen`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inquiry {
    pub name: UnitName,
    /// Also find the [`Source`].
    pub source: bool,
    /// Also fill in [`Source::outdated`].
    pub outdated: bool,
    /// The unit is changing and will be asked about again, so [`Seen::restarts`] and
    /// [`Seen::up_since`] may be left out. Each costs a call.
    pub brief: bool,
    /// Also fill in [`Seen::check`].
    pub check: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub load_state: LoadState,
    pub state: ActiveState,
    /// The service has ended, and `Restart=` is about to run it again.
    pub awaits_restart: bool,
    /// systemd's words for the states. They are for display, and decide nothing.
    pub load: String,
    pub active: String,
    pub sub: String,
    pub job: Option<Job>,
    /// Of a template: an instance has a start job, though it may have yet to leave `inactive`.
    pub starts_an_instance: bool,
    /// systemd's account, if the unit has failed or awaits a restart after failing.
    pub failure: Option<String>,
    /// `NRestarts`, of a service.
    pub restarts: u32,
    /// When it last became active, if it is up or awaits a restart.
    pub up_since: Option<Time>,
    /// When it ended, if it has failed or awaits a restart.
    pub ended_at: Option<Time>,
    /// The time of a timer's stamp file, in microseconds since the epoch.
    pub last_run: Option<u64>,
    /// Of a unit that is active, and has a check or a forwarder.
    pub check: Option<Box<Check>>,
}

/// What a service's check says, or how a socket's forwarder fares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub state: CheckState,
    /// How often it has found the copy unhealthy, if `MoveAfterFailures=` has that counted.
    pub failures: u32,
    /// The last answer, unless it passed.
    pub answer: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    /// It has yet to pass, and still has time to.
    Waiting,
    Passing,
    Failing,
    /// The service is about to stop, and its connections are given time to end.
    Leaving,
    /// The forwarder cannot run, or has exited. If it runs again, this has since when.
    ForwarderExited {
        up_since: Option<Time>,
    },
}

/// What systemd would stop along with a unit, directly or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependents {
    pub all: Vec<UnitName>,
    /// Those of them that run.
    pub running: Vec<UnitName>,
    /// A trigger could start the unit, or one of these.
    pub triggered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: u32,
    pub kind: JobKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Start,
    Stop,
    Other,
}

impl Seen {
    /// Not yet "inactive or failed with no job".
    pub fn is_busy(&self) -> bool {
        self.job.is_some() || self.state.is_running()
    }

    pub fn is_loaded(&self) -> bool {
        self.load_state == LoadState::Loaded
    }

    pub fn has_failed(&self) -> bool {
        self.state == ActiveState::Failed
    }

    pub(super) fn is_inactive(&self) -> bool {
        self.state == ActiveState::Inactive
    }

    pub(super) fn has_job(&self, kind: JobKind) -> bool {
        self.job.is_some_and(|job| job.kind == kind)
    }

    pub fn is_going_down(&self) -> bool {
        self.has_job(JobKind::Stop) || self.state == ActiveState::Deactivating
    }

    pub(super) fn is_up(&self) -> bool {
        self.state == ActiveState::Active && !self.has_job(JobKind::Stop)
    }
}

/// Where systemd's copy of a unit comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub origin: Origin,
    /// `NeedDaemonReload`.
    pub outdated: bool,
    /// `LoadError`, if the unit did not load.
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// No file. Something by that name may be running all the same.
    Nobody,
    Ours,
    /// A link to a file of fleet 1.0's, with this hash.
    Legacy(Hash),
    /// The machine's own, from this path.
    Foreign(String),
    /// systemd does not take the name.
    Invalid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// When systemd last acted on a start job. It forgets this for a unit that nothing needs.
    pub ran_at: Option<Time>,
    pub dependency_failed: bool,
    /// How far that start got, unless systemd has forgotten.
    pub reached: Option<Reached>,
}

/// How far a start got. A job result does not tell: an unmet condition also ends as `done`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    #[default]
    Nothing,
    Activating,
    Active,
}

impl From<ActiveState> for Reached {
    fn from(state: ActiveState) -> Self {
        match state {
            ActiveState::Activating => Self::Activating,
            ActiveState::Active => Self::Active,
            _ => Self::Nothing,
        }
    }
}

/// What the machine has done about a unit in this boot. It outlives the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// The text that systemd has.
    pub text: Hash,
    pub version: Hash,
    /// The files that systemd has; `None` while a reload is owed.
    pub extras: Option<Hash>,
    /// The gate in [`super::STOPPING_DIR`] is closed.
    pub closed: bool,
    /// The gate in [`super::CONFIRMED_DIR`] is open.
    pub confirmed: bool,
    /// The last start acted on; 0 if there was none, or a stop since.
    pub start: Serial,
    pub stop: Serial,
    pub run: Run,
    /// The last start met an unmet condition. systemd forgets that as it drops the unit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// When the agent's last stop was over: a failure from before then is no news. Release 2.0.0
    /// did not note this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<Time>,
    /// What the agent's last stop took down, until that has been started again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub took_down: BTreeMap<UnitName, Fallen>,
    /// The starts of the unit and its dependents may be deferred, and must be resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deferring: bool,
    /// Since when a move or an update has waited for a running job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_since: Option<Time>,
    /// When that wait began, the unit was a job for having a timer, which may have left since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed: bool,
    /// That wait ran out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// The start that is owed is of a unit that was updated in place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stays_up: bool,
    /// It is only loaded, but ran when it was updated. Its first run is judged as a launched unit's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
    /// Since when each run has ended well, but soon. systemd does not say so during a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cycling_since: Option<Time>,
    /// The gate in [`super::HELD_DIR`] is closed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_held: bool,
    /// A digest of the lists of `Discover=` that the service has read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discovered: Option<Hash>,
    /// The version differs from the one that was started only in the files of `Config=`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reloading: Option<Reloading>,
    /// Of a job with `RunOnce=`: the run of this version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Box<Attempt>>,
    /// The gate in [`super::ONCE_DIR`] is open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Run {
    /// Whatever the unit does now is its own affair.
    Rest,
    /// A start is owed. One may have been asked for just before the agent died.
    Owed {
        since: Time,
    },
    Starting {
        since: Time,
    },
    /// The start job ended with this result, and the unit has not been up since.
    Failed {
        result: String,
    },
    Stopping,
    /// The agent's stop of `by` takes this unit down, so the agent brings it back. With
    /// `until_started` that waits for `by` to be started, and not merely loaded again.
    Displaced {
        by: UnitName,
        until_started: bool,
    },
    /// The lease unit ended and took this unit with it.
    Fenced,
}

/// How far a service has got with new files of `Config=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reloading {
    /// The service has read the files of the version `has`.
    Owed { has: Hash },
    /// `ReadySec=` counts from then.
    DoneAt(Time),
}

/// Why a unit ran when the agent's stop of another took it down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Fallen {
    /// fleet had started it, so its own ledger says what becomes of it.
    Launched,
    /// It was only loaded, and had acted on this stop.
    PulledIn { stop: Serial },
    /// It is the machine's own.
    Foreign,
}

impl Ledger {
    pub(super) fn owes_reload(&self) -> bool {
        matches!(self.reloading, Some(Reloading::Owed { .. }))
    }

    pub(super) fn with(&self, run: Run) -> Self {
        Self {
            run,
            skipped: false,
            stays_up: false,
            cycling_since: None,
            ..self.clone()
        }
    }
}
