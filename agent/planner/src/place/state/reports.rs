//! What the engine keeps of the statuses that machines write.

use super::{Event, State};
use crate::Time;
use fleet_model::artifact::Fetched;
use fleet_model::readiness::Readiness;
use fleet_model::{MachineId, Progress, Reason, Serial, Status, Unit, UnitName};
use foldhash::HashMap;
use std::borrow::Cow;

type Key = (UnitName, MachineId);

#[derive(Debug, Default)]
pub(super) struct Reports {
    all: HashMap<Key, Report>,
    /// For machines of the last release, which do not count `ReadySec=`: when this leader first
    /// saw each report. A new leader starts the clock again.
    since: HashMap<Key, Time>,
    /// Those of them that have come since the last pass, and so have no time yet.
    untimed: foldhash::HashSet<Key>,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    serial: Serial,
    restarts: u32,
    check_failures: u32,
    run: Run,
    /// The machine has some version of the unit.
    pub is_loaded: bool,
    /// That version is up, or on its way up or down.
    pub is_running: bool,
    pub is_stopping: bool,
    pub awaits_job: bool,
    pub was_cut: bool,
    pub next_artifact: Option<Box<Fetched>>,
    counts_ready_time: bool,
    restarts_are_crashes: bool,
    reading: Reading,
}

/// How far the machine has come with the unit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Run {
    /// Its count of restarts may be that of an earlier version.
    NotStarted,
    Started,
    Crashed,
    /// It crashed, and systemd does not restart it.
    GivenUp,
}

#[derive(Debug, PartialEq)]
enum Reading {
    Read(Said),
    /// It came without the assignment that it answers, which it takes to read it.
    Unread(Box<Status>),
}

/// A [`Readiness`], sorted by what it means for a planned change.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Said {
    Ready,
    Done,
    Skipped,
    Stopped,
    Changing,
    Unknown,
    Failed(Box<Reason>),
    /// The machine cannot go on with the unit, and that is not the unit's doing.
    Hindered(Box<Reason>),
}

impl Said {
    fn of(status: &Status, unit: &Unit) -> Self {
        if let Progress::Blocked(
            reason @ (Reason::DiskTrouble { .. }
            | Reason::SystemdTrouble { .. }
            | Reason::SetAside { .. }
            | Reason::SecretMissing { .. }
            | Reason::RunUnknown { .. }),
        ) = &status.progress
        {
            return Self::Hindered(Box::new(reason.clone()));
        }
        if let Some(reason) = stop_refusal(status) {
            return Self::Hindered(Box::new(reason.clone()));
        }
        match status.readiness(unit) {
            Readiness::Ready => Self::Ready,
            Readiness::Done => Self::Done,
            Readiness::Skipped => Self::Skipped,
            Readiness::Stopped => Self::Stopped,
            Readiness::Starting | Readiness::Leaving => Self::Changing,
            Readiness::Unhealthy(reason) => Self::Failed(Box::new(reason)),
            Readiness::Unknown | Readiness::Other(_) => Self::Unknown,
        }
    }
}

/// Why the machine does not stop the copy. A hidden one that does not run is unhealthy, and can go.
fn stop_refusal(status: &Status) -> Option<&Reason> {
    match &status.progress {
        Progress::Blocked(reason @ Reason::StopRefused { .. }) => Some(reason),
        Progress::Blocked(reason @ Reason::Shadowed { .. }) => {
            let runs = matches!(
                status.readiness,
                Some(Readiness::Unknown | Readiness::Leaving)
            );
            runs.then_some(reason)
        }
        _ => None,
    }
}

impl Run {
    fn of(progress: &Progress) -> Self {
        match progress {
            Progress::Blocked(Reason::Failed { restarting, .. }) if *restarting => Self::Crashed,
            Progress::Blocked(Reason::Failed { .. }) => Self::GivenUp,
            Progress::Blocked(Reason::NotReadyInTime { .. }) => Self::Crashed,
            Progress::Blocked(Reason::ShuttingDown | Reason::Unconfirmed | Reason::Fenced) => {
                Self::NotStarted
            }
            Progress::Blocked(_) | Progress::Settled => Self::Started,
            Progress::Working(_) | Progress::Other(_) => Self::NotStarted,
        }
    }
}

/// How often a copy has failed since it was last started on request.
pub struct Crashes {
    pub count: u32,
    /// systemd does not restart it.
    pub given_up: bool,
    /// The latest runs in `count` did not fail, but ended well under `Restart=always`.
    pub ended_well: bool,
}

impl Report {
    pub(super) fn said(&self, unit: &Unit) -> Cow<'_, Said> {
        match &self.reading {
            Reading::Read(said) => Cow::Borrowed(said),
            Reading::Unread(status) => Cow::Owned(Said::of(status, unit)),
        }
    }

    /// Whether systemd has restarted a copy on a machine of the last release. Any other machine
    /// says itself whether that was a crash.
    pub fn has_restarted(&self) -> bool {
        !self.counts_ready_time && self.restarts > 0 && self.run != Run::NotStarted
    }

    pub fn says_ready(&self) -> bool {
        match &self.reading {
            Reading::Read(said) => *said == Said::Ready,
            Reading::Unread(status) => status.readiness == Some(Readiness::Ready),
        }
    }

    /// Whether the copy has proved itself at the first attempt. Only a machine that counts
    /// `ReadySec=` can say so.
    pub fn is_steady(&self) -> bool {
        let is_done = self.reading == Reading::Read(Said::Done);
        self.counts_ready_time && self.restarts == 0 && (is_done || self.says_ready())
    }

    /// Why the machine does not stop the copy, if it has refused to or would.
    pub fn stop_refusal(&self) -> Option<&Reason> {
        match &self.reading {
            Reading::Read(Said::Hindered(reason)) => Some(&**reason)
                .filter(|it| matches!(it, Reason::StopRefused { .. } | Reason::Shadowed { .. })),
            Reading::Unread(status) => stop_refusal(status),
            Reading::Read(_) => None,
        }
    }

    fn fails_its_check(&self) -> bool {
        matches!(&self.reading, Reading::Read(Said::Failed(it)) if matches!(**it, Reason::CheckFailed { .. }))
    }

    /// `None` while the machine is at work on the copy.
    pub fn crashes(&self) -> Option<Crashes> {
        let down = matches!(self.run, Run::Crashed | Run::GivenUp);
        (self.run != Run::NotStarted).then(|| Crashes {
            count: (self.restarts.saturating_add(down.into())).saturating_add(self.check_failures),
            given_up: self.run == Run::GivenUp,
            ended_well: !down && !self.restarts_are_crashes && !self.fails_its_check(),
        })
    }
}

impl State {
    pub fn set_status(&mut self, id: &MachineId, name: &UnitName, status: Option<&Status>) {
        self.set_last_run(id, name, status.and_then(|status| status.last_run));
        let key = (name.clone(), id.clone());
        let report = status.map(|status| {
            let answered = self.assignment(id, name);
            let reading = match answered.filter(|it| it.unit.serial == status.serial) {
                Some(assignment) => Reading::Read(Said::of(status, &assignment.unit)),
                None => Reading::Unread(Box::new(status.clone())),
            };
            Report {
                serial: status.serial,
                restarts: status.restarts,
                check_failures: status.check_failures,
                run: Run::of(&status.progress),
                is_loaded: status.hash.is_some(),
                is_running: status.is_running(),
                is_stopping: status.is_stopping(),
                awaits_job: status.awaits_job(),
                was_cut: status.was_cut(),
                next_artifact: status.next_artifact.clone(),
                counts_ready_time: status.counts_ready_time(),
                restarts_are_crashes: status.restarts_are_crashes(),
                reading,
            }
        });
        let reports = &mut self.reports;
        if reports.all.get(&key) == report.as_ref() {
            return;
        }
        reports.since.remove(&key);
        match report.as_ref().is_some_and(|it| !it.counts_ready_time) {
            true => reports.untimed.insert(key.clone()),
            false => reports.untimed.remove(&key),
        };
        match report {
            Some(report) => reports.all.insert(key, report),
            None => reports.all.remove(&key),
        };
        self.events.push(Event::Status {
            name: name.clone(),
            machine: id.clone(),
        });
    }

    /// The machine's last word on the unit, of whatever version.
    pub fn last_report(&self, id: &MachineId, name: &UnitName) -> Option<&Report> {
        self.reports.all.get(&(name.clone(), id.clone()))
    }

    /// The report that answers the unit's assignment on this machine.
    pub fn report(&self, id: &MachineId, name: &UnitName) -> Option<&Report> {
        let serial = self.assignment(id, name)?.unit.serial;
        self.last_report(id, name).filter(|it| it.serial >= serial)
    }

    /// The machines on which the unit's move or update waits for a running job.
    pub fn awaiting_job<'a>(&'a self, name: &'a UnitName) -> impl Iterator<Item = &'a MachineId> {
        let waits = |id| self.last_report(id, name).is_some_and(|it| it.awaits_job);
        let copies = self.copies(name).chain(self.companion_copies(name));
        copies.filter_map(move |(id, machine, _)| (machine.is_present() && waits(id)).then_some(id))
    }

    /// Whether the machine may still run another version than the one that it is assigned.
    pub fn may_run_older(&self, id: &MachineId, name: &UnitName) -> bool {
        let is_behind = |report: &Report| {
            report.run == Run::NotStarted
                || matches!(report.reading, Reading::Read(Said::Hindered(_)))
        };
        self.last_report(id, name).is_some_and(|it| it.is_running)
            && self.report(id, name).is_none_or(is_behind)
    }

    /// Since when the report has stood, if it is the leader who counts `ReadySec=`.
    pub(super) fn up_since(&self, id: &MachineId, name: &UnitName) -> Option<Time> {
        self.reports.since.get(&(name.clone(), id.clone())).copied()
    }

    /// Gives the reports that have come since the last pass the time of this one.
    pub(super) fn start_ready_clocks(&mut self) {
        let untimed = std::mem::take(&mut self.reports.untimed).into_iter();
        self.reports
            .since
            .extend(untimed.map(|key| (key, self.now)));
    }

    /// A machine that comes back may have rebooted, and its statuses would read the same.
    pub(super) fn restart_ready_clocks(&mut self, id: &MachineId) {
        let machine = self.machines.entry(id);
        let keys = machine.copies().map(|(name, _)| (name.clone(), id.clone()));
        let timed = keys.filter(|key| self.reports.since.contains_key(key));
        self.reports.untimed.extend(timed);
    }
}
