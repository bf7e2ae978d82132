//! The readiness of a copy on a machine of release 2.0.0, which publishes only systemd's words.
//!
//! They say less than a verdict. Nothing shows how long a copy has been up, so a crash loop is
//! seen only between two runs; and an unmet condition is inferred from the unit's text.

use super::role::is_job;
use super::{ActiveState, Readiness};
use crate::{Progress, Reason, State, Status, Step, Unit};

pub fn readiness(status: &Status, unit: &Unit) -> Readiness {
    match &status.progress {
        Progress::Working(Step::Stopping | Step::Removing) => Readiness::Leaving,
        Progress::Working(_) => Readiness::Starting,
        Progress::Blocked(reason) => Readiness::of_blocked(reason),
        Progress::Settled if unit.desired == State::Launched => launched(status, unit),
        Progress::Settled => loaded(status, unit),
        Progress::Other(_) => Readiness::Unknown,
    }
}

fn launched(status: &Status, unit: &Unit) -> Readiness {
    match status.state() {
        Some(ActiveState::Active) => Readiness::Ready,
        Some(ActiveState::Failed) => failed("systemd has it as failed"),
        Some(ActiveState::Inactive) => at_rest(unit),
        Some(ActiveState::Deactivating) => Readiness::Leaving,
        _ => Readiness::Starting,
    }
}

fn loaded(status: &Status, unit: &Unit) -> Readiness {
    // One that was launched and then stopped may be left as failed, which is no news.
    let is_news = unit.book.triggered || unit.stop <= unit.start;
    match status.state() {
        Some(ActiveState::Active) => Readiness::Ready,
        Some(ActiveState::Failed) if is_news => failed("its last run failed"),
        _ => Readiness::Stopped,
    }
}

fn at_rest(unit: &Unit) -> Readiness {
    let file = unit.file();
    let conditional = (file.section("Unit")).any(|(key, _)| key.starts_with("Condition"))
        || file.values("Service", "ExecCondition").next().is_some();
    if is_job(&file) {
        Readiness::Done
    } else if conditional {
        Readiness::Skipped
    } else {
        failed("it did not stay active")
    }
}

fn failed(detail: &str) -> Readiness {
    Readiness::Unhealthy(Reason::Failed {
        detail: detail.into(),
        restarting: false,
    })
}
