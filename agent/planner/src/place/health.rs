//! Whether a unit is ready on its machine, from the statuses that the machine writes.

use super::cluster::Cluster;
use crate::Time;
use fleet_model::{MachineId, Progress, Reason, Serial, State, Status, UnitName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The machine is at work, or silent.
    Pending,
    /// It is active, and will be ready then unless something happens to it.
    ReadyAt(Time),
    Failed(Reason),
}

/// What the engine keeps of a status.
#[derive(Debug)]
pub(super) struct Health {
    serial: Serial,
    state: Condition,
    pub restarts: u32,
    /// When this leader first saw it so. A new leader starts the clock again.
    since: Time,
}

#[derive(Debug, PartialEq)]
enum Condition {
    Changing,
    /// The machine has done its part, and systemd is restarting or stopping the unit.
    Between,
    Up,
    Down,
    Failed(Box<Reason>),
}

impl Health {
    /// Until then, `restarts` may be those of an earlier version.
    pub fn is_started(&self) -> bool {
        self.state != Condition::Changing
    }

    /// Failures since the unit was last started on request, and whether systemd has given up.
    /// `None` while the machine is at work on it.
    pub fn failures(&self) -> Option<(u32, bool)> {
        match &self.state {
            Condition::Changing => None,
            Condition::Failed(reason) => Some(match **reason {
                Reason::Failed { restarting, .. } => (self.restarts.saturating_add(1), !restarting),
                _ => (self.restarts, false),
            }),
            _ => Some((self.restarts, false)),
        }
    }
}

impl Cluster {
    pub fn set_status(&mut self, id: &MachineId, name: &UnitName, status: Option<&Status>) {
        let key = (name.clone(), id.clone());
        let Some(status) = status else {
            self.health.remove(&key);
            return;
        };
        let (serial, state, restarts) = (status.serial, condition(status), status.restarts);
        let same =
            |old: &Health| (old.serial, &old.state, old.restarts) == (serial, &state, restarts);
        if !self.health.get(&key).is_some_and(same) {
            let since = Time::MAX;
            self.health.insert(
                key.clone(),
                Health {
                    serial,
                    state,
                    restarts,
                    since,
                },
            );
            self.untimed.push(key);
            self.heed_status(name);
        }
    }

    /// Notes the time of this pass, and so of the statuses that came before it.
    pub(super) fn set_time(&mut self, now: Time) {
        self.now = now;
        for key in std::mem::take(&mut self.untimed) {
            if let Some(health) = self.health.get_mut(&key) {
                health.since = now;
            }
        }
    }

    /// The status that answers the unit's assignment on this machine.
    pub(super) fn health(&self, id: &MachineId, name: &UnitName) -> Option<&Health> {
        let serial = self.assignment(id, name)?.unit.serial;
        let health = self.health.get(&(name.clone(), id.clone()));
        health.filter(|health| health.serial >= serial)
    }

    /// Ready is active, without a restart, for `ReadySec=`. A oneshot is ready when it has run,
    /// and a unit that is only loaded when it is loaded.
    pub(super) fn readiness(&self, id: &MachineId, name: &UnitName) -> Readiness {
        let host = self.hosts.get(id).filter(|host| host.can_judge());
        let resident = host
            .and_then(|host| host.units.get(name))
            .filter(|resident| resident.is_live());
        let Some((resident, health)) = resident.zip(self.health(id, name)) else {
            return Readiness::Pending;
        };
        let unit = &resident.assignment.unit;
        let ready_at = health.since.saturating_add(resident.rules.update.ready);
        match &health.state {
            Condition::Changing | Condition::Between => Readiness::Pending,
            Condition::Failed(reason) => Readiness::Failed((**reason).clone()),
            _ if unit.desired != State::Launched => Readiness::Ready,
            Condition::Up if self.now < ready_at => Readiness::ReadyAt(ready_at),
            Condition::Up => Readiness::Ready,
            Condition::Down if runs_to_an_end(&unit.file()) => Readiness::Ready,
            Condition::Down => Readiness::Failed(Reason::Failed {
                detail: "it did not stay active".into(),
                restarting: false,
            }),
        }
    }
}

fn runs_to_an_end(file: &fleet_model::UnitFile) -> bool {
    file.values("Service", "Type").last() == Some("oneshot")
}

fn condition(status: &Status) -> Condition {
    match (&status.progress, status.active.as_str()) {
        (Progress::Working(_) | Progress::Other(_), _) => Condition::Changing,
        // These are the machine's doing, and no verdict on the unit.
        (Progress::Blocked(Reason::ShuttingDown | Reason::Unconfirmed | Reason::Fenced), _) => {
            Condition::Changing
        }
        (Progress::Blocked(reason), _) => Condition::Failed(Box::new(reason.clone())),
        (Progress::Settled, "active" | "reloading" | "refreshing") => Condition::Up,
        (Progress::Settled, "inactive") => Condition::Down,
        (Progress::Settled, "failed") => Condition::Failed(Box::new(Reason::Failed {
            detail: "systemd has it as failed".into(),
            restarting: false,
        })),
        (Progress::Settled, _) => Condition::Between,
    }
}
