//! Whether a copy serves. Its machine judges that, and everyone else reads the verdict.

mod older_machine;
mod role;
mod states;

pub use role::{Role, can_reload, remains_after_exit};
pub use states::{ActiveState, LoadState, SubState};

use crate::{Reason, Status, Unit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    /// It has not yet stayed up for `ReadySec=`.
    Starting,
    /// It serves. A trigger is ready when it listens or waits.
    Ready,
    /// A job ended well.
    Done,
    /// A `Condition…=` is unmet, which is no failure.
    Skipped,
    /// It failed, keeps restarting or cannot start.
    Unhealthy(Reason),
    /// It is about to stop, or stopping.
    Leaving,
    /// It is loaded, and not meant to run.
    Stopped,
    /// Its machine is absent, unfit or out of touch with the store. That is never a verdict on a version.
    Unknown,
    #[serde(untagged)]
    Other(crate::UnknownValue),
}

impl Readiness {
    /// That of a copy which cannot go on for this reason. What is the machine's doing is no
    /// verdict on the unit.
    pub fn of_blocked(reason: &Reason) -> Self {
        match reason {
            Reason::ShuttingDown | Reason::StopRefused { .. } => Self::Leaving,
            Reason::Unconfirmed
            | Reason::Fenced
            | Reason::SetAside { .. }
            | Reason::DiskTrouble { .. }
            | Reason::SystemdTrouble { .. } => Self::Unknown,
            reason => Self::Unhealthy(reason.clone()),
        }
    }
}

impl Status {
    /// The readiness of a copy of `unit`, as its assignment has it. It is never `Other`, and it
    /// speaks of [`Status::serial`] and of a machine that is present.
    pub fn readiness(&self, unit: &Unit) -> Readiness {
        match &self.readiness {
            Some(Readiness::Other(_)) => Readiness::Unknown,
            Some(readiness) => readiness.clone(),
            None => older_machine::readiness(self, unit),
        }
    }

    /// A machine of release 2.0.0 does not count `ReadySec=`, so its copies are ready as soon as
    /// they are up. Whoever paces by them must count it.
    pub fn counts_ready_time(&self) -> bool {
        self.readiness.is_some()
    }

    /// Whether a rise in [`Status::restarts`] tells of a crash. `Restart=always` also follows a
    /// run that ended well, and a machine of release 2.0.0 does not tell the two apart.
    pub fn restarts_are_crashes(&self) -> bool {
        match &self.readiness {
            None => true,
            Some(Readiness::Unhealthy(Reason::Failed { restarting, .. })) => *restarting,
            Some(_) => false,
        }
    }
}
