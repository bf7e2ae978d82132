//! Carries out one round, and tells the node how each action went.

use super::NodeLoop;
use crate::fleet1;
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::systemd::{self, Fault};
use fleet_generator::Entry;
use fleet_model::{Reason, UnitName};
use fleet_planner::converge::{Event, LEASE_UNIT, Round, Start, Task};
use std::collections::BTreeMap;
use std::io;

impl NodeLoop {
    pub(super) fn act(&mut self, round: &Round) -> systemd::Result<()> {
        self.recall(&round.history)?;
        self.save(&round.save);
        for (name, ledger) in &round.record {
            let done = self.ledger.record(name, ledger.as_ref());
            self.tell_of_disk(name, Task::Record, &done, Event::Recorded(ledger.clone()));
        }
        self.write(&round.write);
        for name in &round.unlink {
            log::info(
                Topic::Unit,
                format_args!("taking over {name} from fleet 1.0"),
            )
            .unit(name)
            .send();
            let done = fleet1::remove(&self.shared.config().units_directory, name);
            self.tell_of_disk(name, Task::Write, &done, Event::Unlinked);
        }
        // By now the gate is closed on every unit that the orders no longer have.
        if round.save.is_empty()
            && let Some(arming) = self.arming.take()
        {
            arming.arm();
        }
        self.queue_jobs(round)?;
        self.systemd.reset_failed(&round.reset_failed)?;
        for name in &round.reset_failed {
            self.tell(name, Event::Reset);
        }
        for (name, settled) in round.probe.iter().zip(self.systemd.probe(&round.probe)?) {
            self.tell(name, Event::Probed { settled });
        }
        self.reload(&round.reload)
    }

    /// Writes the snapshot again if someone has removed or damaged it.
    pub(super) fn mend_snapshot(&mut self) -> bool {
        if self.disk.is_intact() {
            return true;
        }
        match self.disk.save(self.node.entries()) {
            Ok(()) => {
                log::warning(
                    Topic::Agent,
                    "the snapshot was removed or damaged, and is written again",
                )
                .send();
                self.node.snapshot_rebuilt();
            }
            Err(error) => log::error(
                Topic::Agent,
                format_args!("cannot rebuild the snapshot: {error}"),
            )
            .send(),
        }
        self.disk.is_intact()
    }

    fn recall(&mut self, units: &[(UnitName, Vec<UnitName>)]) -> systemd::Result<()> {
        let (mut histories, mut in_doubt) = (Vec::new(), Vec::new());
        for (name, requires) in units {
            let history = self.systemd.history(name, requires)?;
            // Only a start under way has a time that tells its entry from an earlier unit's.
            if history.ran_at.is_none() && self.node.is_starting(name) {
                in_doubt.push(name);
            }
            histories.push((name, history));
        }
        let logged = self.systemd.logged_starts(&in_doubt);
        for (name, mut history) in histories {
            history.ran_at = history.ran_at.or(logged.get(name).copied());
            self.tell(name, Event::History(history));
        }
        Ok(())
    }

    fn save(&mut self, changes: &[(UnitName, Option<Entry>)]) {
        let mut ready = Vec::new();
        for change @ (name, entry) in changes {
            // A replacement that was cut short may have left the files of another version.
            let old = self.node.entry(name);
            let differs = |new: &&Entry| match old {
                Some(old) => old.files != new.files || (old.stopping && !new.stopping),
                None => !new.files.is_empty(),
            };
            match entry
                .as_ref()
                .filter(differs)
                .map(|entry| self.disk.set_credentials(name, Some(entry)))
            {
                Some(failed @ Err(_)) => {
                    self.tell_of_disk(name, Task::Save, &failed, Event::Saved(None))
                }
                _ => ready.push(change),
            }
        }
        let changes = ready;
        if changes.is_empty() {
            return;
        }
        let mut entries: BTreeMap<&UnitName, &Entry> = self
            .node
            .entries()
            .map(|entry| (&entry.name, entry))
            .collect();
        for (name, entry) in &changes {
            match entry {
                Some(entry) => entries.insert(name, entry),
                None => entries.remove(name),
            };
        }
        let done = self.disk.save(entries.into_values());
        for (name, entry) in changes {
            if entry.is_none() && done.is_ok() {
                let _ = self.disk.set_credentials(name, None);
            }
            self.tell_of_disk(name, Task::Save, &done, Event::Saved(entry.clone()));
        }
    }

    fn write(&mut self, names: &[UnitName]) {
        if names.is_empty() {
            return;
        }
        let add = |name| {
            self.node
                .entry(name)
                .map_or(Ok(()), |entry| self.disk.add(entry))
        };
        let added: Result<Vec<()>, io::Error> = names.iter().map(add).collect();
        // The reload that follows a failure here writes the same files.
        if let Err(error) = added.and_then(|_| self.disk.announce()) {
            log::debug(
                Topic::Unit,
                format_args!("cannot add units without a reload: {error}"),
            );
        }
        for name in names {
            self.tell(name, Event::Written);
        }
    }

    fn queue_jobs(&mut self, round: &Round) -> systemd::Result<()> {
        let mut outcome = Ok(());
        for (stop, answer) in round.stop.iter().zip(self.systemd.stop(&round.stop)) {
            let name = &stop.name;
            match &stop.removal {
                Some(cause) => log::info(
                    Topic::Unit,
                    format_args!("stopping {name}, because {cause}"),
                ),
                None => log::info(Topic::Unit, format_args!("stopping {name}, as asked")),
            }
            .unit(name)
            .send();
            outcome = outcome.and(self.queued(name, Task::Stop, answer));
        }
        for (start, answer) in round.start.iter().zip(self.systemd.start(&round.start)) {
            let name = &start.name;
            if answer.is_ok() {
                log::info(Topic::Unit, format_args!("starting {name}"))
                    .unit(name)
                    .send();
            }
            outcome = outcome.and(self.queued(name, Task::Start, answer));
        }
        outcome
    }

    fn queued(
        &mut self,
        name: &UnitName,
        task: Task,
        answer: systemd::Result<u32>,
    ) -> systemd::Result<()> {
        let event = match answer {
            Ok(id) => {
                self.jobs.insert(
                    id,
                    (if task == Task::Start { "start" } else { "stop" }, now()),
                );
                Event::Queued(id)
            }
            Err(Fault::Refused { message, .. }) if task == Task::Stop => {
                Event::Failed(task, Reason::StopRefused { error: message })
            }
            Err(Fault::Refused { message, .. }) => {
                // A shutdown refuses every start, and its signal may still be on the way.
                self.may_be_stopping = true;
                Event::Failed(task, refused_start(message))
            }
            Err(lost) => {
                self.tell(name, Event::Unanswered);
                return Err(lost);
            }
        };
        self.tell(name, event);
        Ok(())
    }

    fn reload(&mut self, waiting: &[UnitName]) -> systemd::Result<()> {
        if waiting.is_empty() {
            return Ok(());
        }
        if waiting.iter().any(|name| self.node.binds_running(name)) {
            self.start_lease_unit()?;
        }
        // A reload from a damaged snapshot would take the files of other units away.
        let reason = match self.mend_snapshot().then(|| self.systemd.reload()) {
            Some(Ok(())) => {
                // This reload's own signal must not cost a second look at every unit.
                self.systemd.subscribe()?;
                self.hear_systemd_out();
                self.reloaded = false;
                self.node.systemd_reloaded();
                self.node.reload_done(now());
                return Ok(());
            }
            Some(Err(Fault::Refused { message, .. })) => Reason::SystemdTrouble {
                error: format!("daemon-reload: {message}"),
            },
            Some(Err(lost)) => return Err(lost),
            None => Reason::DiskTrouble {
                error: "the snapshot is damaged and cannot be written".into(),
            },
        };
        for name in waiting {
            self.tell(name, Event::Failed(Task::Reload, reason.clone()));
        }
        Ok(())
    }

    /// If it cannot start, the units that are bound to it stop, as fenced units must.
    fn start_lease_unit(&mut self) -> systemd::Result<()> {
        let start = LEASE_UNIT.parse().map(|name| Start { name, reset: false });
        match self.systemd.start(Vec::from_iter(start).as_slice()).pop() {
            None | Some(Ok(_) | Err(Fault::Refused { .. })) => Ok(()),
            Some(Err(lost)) => Err(lost),
        }
    }

    fn tell(&mut self, name: &UnitName, event: Event) {
        self.node.observe(name, event, now());
    }

    fn tell_of_disk(&mut self, name: &UnitName, task: Task, done: &io::Result<()>, success: Event) {
        let failure = |error: &io::Error| {
            Event::Failed(
                task,
                Reason::DiskTrouble {
                    error: error.to_string(),
                },
            )
        };
        self.tell(name, done.as_ref().map_or_else(failure, |()| success));
    }
}

fn refused_start(error: String) -> Reason {
    match error
        .strip_prefix("Unit ")
        .and_then(|rest| rest.strip_suffix(" not found."))
    {
        Some(dependency) => Reason::MissingDependency {
            dependency: dependency.to_owned(),
        },
        None => Reason::StartRefused { error },
    }
}
