//! Which failures are news. A unit that keeps failing is mentioned ever more rarely.

use fleet_model::why::{Event, EventKind};
use fleet_model::{MachineId, Progress, Reason, Serial, Status, UnitName};
use std::collections::BTreeMap;

/// After a failure is told, the unit's next ones are not for this long, which doubles each time.
const FIRST_QUIET_MS: u64 = 10 * 60 * 1000;
const LONGEST_QUIET_MS: u64 = 24 * 60 * 60 * 1000;

pub type Copy = (UnitName, MachineId);

#[derive(Default)]
pub struct Failures {
    /// Only the units that are blocked or have been restarted.
    seen: BTreeMap<Copy, Trouble>,
    told: BTreeMap<Copy, Told>,
}

#[derive(Clone, PartialEq)]
pub struct Trouble {
    pub serial: Serial,
    pub reason: Option<Reason>,
    pub restarts: u32,
}

struct Told {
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

impl Failures {
    /// Follows a status, and returns the trouble in it if that is new.
    pub fn see(&mut self, copy: &Copy, status: Option<Status>) -> Option<Trouble> {
        let before = self.seen.remove(copy);
        let Some(status) = status else {
            self.told.remove(copy);
            return None;
        };
        let reason = match status.progress {
            // Those two are part of every reboot.
            Progress::Blocked(Reason::ShuttingDown | Reason::Unconfirmed) => None,
            Progress::Blocked(reason) => Some(reason),
            _ => None,
        };
        let (serial, restarts) = (status.serial, status.restarts);
        let trouble = Trouble {
            serial,
            reason,
            restarts,
        };
        let restarted = restarts > before.as_ref().map_or(0, |before| before.restarts);
        let blocked = trouble.reason.is_some() && before.as_ref() != Some(&trouble);
        if trouble.reason.is_some() || restarts > 0 {
            self.seen.insert(copy.clone(), trouble.clone());
        }
        (restarted || blocked).then_some(trouble)
    }

    /// Whether to tell of this trouble now, which is then noted.
    pub fn admit(&mut self, copy: &Copy, trouble: &Trouble, now_ms: u64) -> bool {
        let (serial, kind) = (Some(trouble.serial), trouble.kind());
        let quiet_ms = match self.told.get(copy).filter(|told| told.serial == serial) {
            None => FIRST_QUIET_MS,
            Some(told) if now_ms >= told.at_ms.saturating_add(told.quiet_ms) => {
                LONGEST_QUIET_MS.min(told.quiet_ms * 2)
            }
            // That systemd has given up is news at any time.
            Some(told) if (told.kind, kind) == (EventKind::Crashed, EventKind::Failed) => {
                told.quiet_ms
            }
            Some(_) => return false,
        };
        let told = Told {
            serial,
            kind,
            at_ms: now_ms,
            quiet_ms,
        };
        self.told.insert(copy.clone(), told);
        true
    }

    /// Takes over from earlier leaders, and returns the troubles that none of them has told.
    pub fn resume(&mut self, history: &[Event]) -> Vec<(Copy, Trouble)> {
        for event in history {
            if let (EventKind::Crashed | EventKind::Failed, Some(unit), Some(host)) =
                (event.kind, &event.unit, &event.machine)
            {
                let told = Told {
                    serial: event.serial,
                    kind: event.kind,
                    at_ms: event.time_ms,
                    quiet_ms: FIRST_QUIET_MS,
                };
                self.told.insert((unit.clone(), host.id.clone()), told);
            }
        }
        self.told.retain(|copy, _| self.seen.contains_key(copy));
        let untold = self.seen.iter().filter(|(copy, trouble)| {
            self.told.get(copy).is_none_or(|told| {
                let gave_up =
                    (told.kind, trouble.kind()) == (EventKind::Crashed, EventKind::Failed);
                gave_up || (trouble.reason.is_some() && told.serial != Some(trouble.serial))
            })
        });
        untold
            .map(|(copy, trouble)| (copy.clone(), trouble.clone()))
            .collect()
    }
}
