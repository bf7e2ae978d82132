//! What a copy's check or forwarder, and its `ReadyTimeoutSec=`, make of its progress.

use super::keep::launched;
use super::local::Local;
use super::observed::{Check, CheckState, Run};
use crate::Time;
use fleet_model::{Progress, Reason, Step};
use std::time::Duration;

/// A forwarder that has exited must stay up this long, or one that keeps exiting would flap.
const FORWARDER_RECOVERY: Duration = Duration::from_secs(3);

pub(super) struct Checked {
    pub progress: Progress,
    pub waits_for: Option<Reason>,
    /// When time alone changes the progress.
    pub until: Option<Time>,
}

/// A start is not over until the check has passed, so that whoever waits for it learns of a copy
/// that runs and does not serve.
pub(super) fn apply(local: &Local, progress: Progress, now: Time) -> Checked {
    let mut checked = Checked {
        progress,
        waits_for: None,
        until: None,
    };
    let (Some((assignment, files)), Some(ledger)) = (local.wanted(), &local.ledger) else {
        return checked;
    };
    let must_serve = launched(assignment) || ledger.on_trial;
    match (&checked.progress, of(local), &ledger.run) {
        (Progress::Settled, Some(Check { state, answer, .. }), _) => {
            let answer = answer.clone();
            match state {
                CheckState::Failing => {
                    checked.progress = Progress::Blocked(Reason::CheckFailed { answer });
                }
                CheckState::Waiting if must_serve => {
                    checked.progress = Progress::Working(Step::Starting);
                    checked.waits_for = Some(Reason::AwaitingCheck { answer });
                }
                CheckState::ForwarderExited { up_since } => {
                    let recovers_at = up_since.map(|since| since + FORWARDER_RECOVERY);
                    if recovers_at.is_none_or(|at| now < at) {
                        let forwarder = fleet_generator::helper::of(&files.entry.name);
                        let reason =
                            forwarder.map(|forwarder| Reason::ForwarderFails { forwarder });
                        checked.progress = reason.map_or(Progress::Settled, Progress::Blocked);
                        checked.until = recovers_at;
                    }
                }
                _ => {}
            }
        }
        // The check begins only once systemd calls the unit active, and then counts for itself.
        (Progress::Working(Step::Starting), None, Run::Starting { since }) => {
            match files.serving.ready_timeout() {
                Some(limit) if now >= *since + limit => {
                    let ms = limit.as_millis().try_into().unwrap_or(u64::MAX);
                    checked.progress = Progress::Blocked(Reason::NotReadyInTime { ms });
                }
                limit => checked.until = limit.map(|limit| *since + limit),
            }
        }
        _ => {}
    }
    checked
}

/// The check's word on a copy that is up.
pub(super) fn of(local: &Local) -> Option<&Check> {
    let seen = local.seen.as_ref().filter(|it| it.is_up())?;
    seen.check.as_deref()
}
