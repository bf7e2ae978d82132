//! Which failures are news. A unit that keeps failing is mentioned ever more rarely.

use fleet_model::readiness::Readiness;
use fleet_model::why::{Event, EventKind};
use fleet_model::{MachineId, Progress, Reason, Serial, State, Status, UnitName};
use std::collections::BTreeMap;

/// After a failure is logged, the unit's next ones are not for this long, which doubles each time.
const FIRST_QUIET_MS: u64 = 10 * 60 * 1000;
const LONGEST_QUIET_MS: u64 = 24 * 60 * 60 * 1000;

pub type Copy = (UnitName, MachineId);

#[derive(Default)]
pub struct Failures {
    /// Only the units that are blocked or have failed, or have been restarted after a crash.
    seen: BTreeMap<Copy, Trouble>,
    logged: BTreeMap<Copy, Logged>,
}

#[derive(Clone, PartialEq)]
pub struct Trouble {
    pub serial: Serial,
    pub reason: Option<Reason>,
    pub restarts: u32,
}

struct Logged {
    serial: Option<Serial>,
    kind: EventKind,
    at_ms: u64,
    quiet_ms: u64,
}

impl Trouble {
    pub fn kind(&self) -> EventKind {
        match self.reason {
            None
            | Some(Reason::Failed {
                restarting: true, ..
            }) => EventKind::Crashed,
            Some(_) => EventKind::Failed,
        }
    }
}

/// What a timer or a socket starts may fail, and block nothing.
fn failed_run(status: &Status) -> Option<&Reason> {
    match &status.readiness {
        Some(Readiness::Unhealthy(
            reason @ Reason::Failed {
                restarting: false, ..
            },
        )) if status.current != State::Launched => Some(reason),
        _ => None,
    }
}

impl Failures {
    /// Follows a status, and returns the trouble in it if that is new.
    pub fn see(&mut self, copy: &Copy, status: Option<&Status>) -> Option<Trouble> {
        let before = self.seen.remove(copy);
        let Some(status) = status else {
            self.logged.remove(copy);
            return None;
        };
        let reason = match &status.progress {
            // Those two are part of every reboot.
            Progress::Blocked(Reason::ShuttingDown | Reason::Unconfirmed) => None,
            Progress::Blocked(reason) => Some(reason.clone()),
            _ => failed_run(status).cloned(),
        };
        let (serial, restarts) = (status.serial, status.restarts);
        let trouble = Trouble {
            serial,
            reason,
            restarts,
        };
        let has_crashed = restarts > 0 && status.restarts_are_crashes();
        let restarted =
            has_crashed && restarts > before.as_ref().map_or(0, |before| before.restarts);
        let blocked = trouble.reason.is_some() && before.as_ref() != Some(&trouble);
        if trouble.reason.is_some() || has_crashed {
            self.seen.insert(copy.clone(), trouble.clone());
        }
        (restarted || blocked).then_some(trouble)
    }

    /// Whether to log this trouble now, which is then noted.
    pub fn admit(&mut self, copy: &Copy, trouble: &Trouble, now_ms: u64) -> bool {
        let (serial, kind) = (Some(trouble.serial), trouble.kind());
        let quiet_ms = match self
            .logged
            .get(copy)
            .filter(|logged| logged.serial == serial)
        {
            None => FIRST_QUIET_MS,
            Some(logged) if now_ms >= logged.at_ms.saturating_add(logged.quiet_ms) => {
                LONGEST_QUIET_MS.min(logged.quiet_ms * 2)
            }
            // That systemd has given up is news at any time.
            Some(logged) if (logged.kind, kind) == (EventKind::Crashed, EventKind::Failed) => {
                logged.quiet_ms
            }
            Some(_) => return false,
        };
        let logged = Logged {
            serial,
            kind,
            at_ms: now_ms,
            quiet_ms,
        };
        self.logged.insert(copy.clone(), logged);
        true
    }

    /// Takes over from earlier leaders, and returns the troubles that none of them has logged.
    pub fn resume(&mut self, history: &[Event]) -> Vec<(Copy, Trouble)> {
        for event in history {
            if let (EventKind::Crashed | EventKind::Failed, Some(unit), Some(machine)) =
                (event.kind, &event.unit, &event.machine)
            {
                let logged = Logged {
                    serial: event.serial,
                    kind: event.kind,
                    at_ms: event.time_ms,
                    quiet_ms: FIRST_QUIET_MS,
                };
                self.logged
                    .insert((unit.clone(), machine.id.clone()), logged);
            }
        }
        self.logged.retain(|copy, _| self.seen.contains_key(copy));
        let unlogged = self.seen.iter().filter(|(copy, trouble)| {
            self.logged.get(copy).is_none_or(|logged| {
                let gave_up =
                    (logged.kind, trouble.kind()) == (EventKind::Crashed, EventKind::Failed);
                gave_up || (trouble.reason.is_some() && logged.serial != Some(trouble.serial))
            })
        });
        unlogged
            .map(|(copy, trouble)| (copy.clone(), trouble.clone()))
            .collect()
    }
}
