//! Whether the machine can act on its assignments.
//!
//! A failed write only raises a suspicion, since it may be one unit's own fault. A trial write
//! decides, and is repeated until it works. A fit machine tries nothing.

use super::node::{Node, Task};
use crate::Time;
use fleet_model::Reason;
use std::time::Duration;

/// How long after a failed trial write the next one comes.
const TRIAL_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Fitness {
    disk: Option<Reason>,
    systemd: Option<Reason>,
    trial_at: Option<Time>,
}

impl Fitness {
    /// Why the machine knows nothing of its units, if it has lost systemd.
    pub fn systemd_trouble(&self) -> Option<&Reason> {
        self.systemd.as_ref()
    }

    pub fn set_systemd_trouble(&mut self, error: Option<String>) {
        self.systemd = error.map(|error| Reason::SystemdTrouble { error });
    }

    pub fn suspect_disk(&mut self) {
        self.trial_at.get_or_insert(Time::ZERO);
    }

    /// The snapshot has been written, so there may be room again.
    pub fn saved(&mut self) {
        self.trial_at = self.trial_at.and(Some(Time::ZERO));
    }

    /// When the next trial write is due, if one is.
    pub fn trial_at(&self) -> Option<Time> {
        self.trial_at
    }
}

impl Node {
    /// Why the machine cannot act, if it cannot.
    pub fn unfit(&self) -> Option<&Reason> {
        let cannot_reload = || {
            let mut troubles = self.units.values().filter_map(|it| it.trouble.as_ref());
            let found = troubles.find(|it| it.task == Task::Reload && it.persists());
            found.map(|trouble| &trouble.reason)
        };
        let Fitness { disk, systemd, .. } = &self.fitness;
        systemd.as_ref().or(disk.as_ref()).or_else(cannot_reload)
    }

    pub(super) fn disk_tried(&mut self, outcome: Result<(), String>, now: Time) {
        let trouble = outcome.err().map(|error| Reason::DiskTrouble { error });
        self.fitness.trial_at = trouble.is_some().then(|| now + TRIAL_EVERY);
        let was_unfit = std::mem::replace(&mut self.fitness.disk, trouble).is_some();
        if was_unfit && self.fitness.disk.is_none() {
            self.retry(&[Task::Save, Task::Record, Task::Reload], now);
        }
    }
}
