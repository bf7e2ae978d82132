//! The time limits of a stage.

use crate::Time;
use fleet_model::reboot::{Reboot, Stage};
use std::time::Duration;

/// It is not stored, so a new leader starts it again.
#[derive(Debug, Default)]
pub struct Timer {
    stage: Option<(u64, usize, Stage)>,
    now: Time,
    /// When the timeout began to count, moved on by the time spent waiting for jobs.
    since: Time,
    fewest_left: usize,
    /// Since when some job has been running on the machine without a break.
    jobs_since: Option<Time>,
}

impl Timer {
    pub(super) fn tick(&mut self, reboot: &Reboot, now: Time) {
        let stage = Some((reboot.id, reboot.done, reboot.stage));
        if self.stage != stage {
            *self = Self {
                stage,
                since: now,
                fewest_left: usize::MAX,
                ..Self::default()
            };
        } else if reboot.job.is_some() {
            self.since += now.saturating_sub(self.now);
        }
        self.now = now;
    }

    /// How long the stage has gone without progress, now that it waits for so many units.
    pub(super) fn stalled_for(&mut self, left: usize) -> Duration {
        if left < self.fewest_left {
            (self.fewest_left, self.since) = (left, self.now);
        }
        self.now.saturating_sub(self.since)
    }

    /// How long the stage has seen jobs run.
    pub(super) fn jobs_for(&mut self, any_runs: bool) -> Duration {
        self.jobs_since = any_runs.then(|| self.jobs_since.unwrap_or(self.now));
        self.now.saturating_sub(self.jobs_since.unwrap_or(self.now))
    }
}
