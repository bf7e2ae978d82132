//! The readiness of a copy on a machine of release 2.0.0, which publishes only systemd's words.

use super::Readiness;
use crate::{Progress, Reason, State, Status, Step, Unit};

pub fn readiness(status: &Status, unit: &Unit) -> Readiness {
    let failed = |detail: &str| {
        Readiness::Unhealthy(Reason::Failed {
            detail: detail.into(),
            restarting: false,
        })
    };
    match (&status.progress, status.active.as_str()) {
        (Progress::Working(Step::Stopping | Step::Removing), _) => Readiness::Leaving,
        (Progress::Working(_), _) => Readiness::Starting,
        (Progress::Other(_), _)
        | (
            Progress::Blocked(
                Reason::ShuttingDown
                | Reason::Unconfirmed
                | Reason::Fenced
                | Reason::DiskTrouble { .. }
                | Reason::SystemdTrouble { .. },
            ),
            _,
        ) => Readiness::Unknown,
        (Progress::Blocked(reason), _) => Readiness::Unhealthy(reason.clone()),
        (Progress::Settled, "failed") => failed("systemd has it as failed"),
        (Progress::Settled, _) if unit.desired != State::Launched => Readiness::Stopped,
        (Progress::Settled, "active" | "reloading" | "refreshing") => Readiness::Ready,
        (Progress::Settled, "inactive") => {
            let file = unit.file();
            match file.values("Service", "Type").last() {
                Some("oneshot") => Readiness::Done,
                _ => failed("it did not stay active"),
            }
        }
        (Progress::Settled, "deactivating") => Readiness::Leaving,
        (Progress::Settled, _) => Readiness::Starting,
    }
}
