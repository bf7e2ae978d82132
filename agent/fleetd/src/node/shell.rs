//! The real disk and systemd, as the planner's driver asks for them.

use super::disk::Disk;
use super::ledger::LedgerFiles;
use super::reports::Reports;
use super::{Message, NodeReport, ports};
use crate::assets::Fetcher;
use crate::fleet1;
use crate::inbox::{Inbox, Mailbox, now};
use crate::lease::Contact;
use crate::log::{self, Topic};
use crate::shared::Shared;
use crate::systemd::{self, Fault, Signal, Systemd};
use fleet_generator::Entry;
use fleet_model::UnitName;
use fleet_model::assets::Asset;
use fleet_model::quadlet::{Conversion, Converted};
use fleet_planner::Time;
use fleet_planner::converge::{
    self, Dependents, History, Inquiry, LEASE_UNIT, Ledger, Lost, Notice, Refusable, Seen, Shell,
    Source, Start, Stop,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

pub struct RealShell {
    pub shared: Arc<Shared>,
    pub inbox: Inbox<Message>,
    pub mailbox: Mailbox<Message>,
    /// Messages that wait for the end of the turn.
    pub deferred: Vec<Message>,
    pub systemd: Box<dyn Systemd>,
    pub connection: u64,
    /// The agent's own jobs: their kind, and when they were queued.
    pub jobs: HashMap<u32, (&'static str, Time)>,
    pub disk: Disk,
    pub ledger: LedgerFiles,
    pub fetcher: Arc<Fetcher>,
    /// That of the last assignments.
    pub arming: Option<Box<dyn FnOnce() + Send>>,
    pub contact: Option<Arc<Contact>>,
    pub reports: Reports,
}

impl RealShell {
    /// What a signal means, unless it came on an earlier connection.
    pub fn notices(&mut self, connection: u64, signal: Signal) -> Vec<Notice> {
        if connection != self.connection {
            return Vec::new();
        }
        if let Signal::JobEnded { unit, id, result } = &signal
            && let Some((kind, since)) = self.jobs.remove(id)
        {
            let took = now().saturating_sub(since);
            self.shared.metrics.job_finished(kind, result, took);
            log::debug(
                Topic::Unit,
                format_args!("{unit}: {kind} job {id}: {result}"),
            );
        }
        let notices = systemd::notices(signal);
        // The member may still be waiting for the store. Until it gives up, the node would try to
        // start the fenced units again and again.
        if notices.iter().any(|it| matches!(it, Notice::FenceTripped))
            && self.contact.as_ref().is_some_and(|contact| contact.miss())
        {
            self.deferred.push(Message::NoContact);
        }
        notices
    }

    /// Says whether that worked.
    fn change_files(&self, old: &[&Entry], new: &[&Entry]) -> bool {
        let changed = self.disk.change_files(old, new);
        if let Err(error) = &changed {
            let message = format_args!("cannot change units without a reload: {error}");
            log::debug(Topic::Unit, message);
        }
        changed.is_ok()
    }

    fn queued(
        &mut self,
        kind: &'static str,
        answers: Vec<systemd::Result<u32>>,
    ) -> Vec<Refusable<u32>> {
        let jobs = answers.iter().flatten();
        self.jobs.extend(jobs.map(|id| (*id, (kind, now()))));
        answers.into_iter().map(refusable).collect()
    }
}

impl Shell for RealShell {
    fn now(&self) -> Time {
        now()
    }

    fn arm(&mut self, _: u64) {
        if let Some(arm) = self.arming.take() {
            arm();
        }
    }

    fn report(&mut self, report: NodeReport) {
        self.reports.send(report);
    }

    fn free_port(&mut self, unit: &UnitName, taken: &BTreeSet<u16>) -> Option<u16> {
        ports::free(unit, taken)
    }
}

impl converge::Systemd for RealShell {
    fn connect(&mut self) -> Result<(), Lost> {
        self.connection += 1;
        self.jobs.clear();
        let (connection, mailbox) = (self.connection, self.mailbox.clone());
        let sink = move |signal| mailbox.send(Message::Signal(connection, signal));
        Ok(self.systemd.connect(Arc::new(sink))?)
    }

    fn subscribe(&mut self) -> Result<(), Lost> {
        Ok(self.systemd.subscribe()?)
    }

    fn drain_signals(&mut self) -> Vec<Notice> {
        self.systemd.flush();
        let mut notices = Vec::new();
        for message in self.inbox.drain() {
            match message {
                Message::Signal(connection, it) => notices.extend(self.notices(connection, it)),
                // So that a round never meets a unit that has not been inspected.
                other => self.deferred.push(other),
            }
        }
        notices
    }

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>, Lost> {
        Ok(self.systemd.inspect(inquiries)?)
    }

    fn history(&mut self, name: &UnitName, requires: &[UnitName]) -> Result<History, Lost> {
        Ok(self.systemd.history(name, requires)?)
    }

    fn logged_starts(&mut self, names: &[&UnitName]) -> BTreeMap<UnitName, Time> {
        self.systemd.logged_starts(names)
    }

    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>, Lost> {
        Ok(self.systemd.probe(names)?)
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Refusable<u32>> {
        let answers = self.systemd.start(starts);
        for (Start { name, .. }, _) in starts.iter().zip(&answers).filter(|(_, it)| it.is_ok()) {
            let entry = log::info(Topic::Unit, format_args!("starting {name}"));
            entry.unit(name).send();
        }
        self.queued("start", answers)
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Refusable<u32>> {
        let answers = self.systemd.stop(stops);
        for Stop { name, removal, .. } in stops {
            let message = match removal {
                Some(cause) => format!("stopping {name}, because {cause}"),
                None => format!("stopping {name}, as asked"),
            };
            log::info(Topic::Unit, message).unit(name).send();
        }
        self.queued("stop", answers)
    }

    fn reset_failed(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        Ok(self.systemd.reset_failed(names)?)
    }

    fn reload(&mut self) -> Refusable<()> {
        refusable(self.systemd.reload())
    }

    fn is_shutting_down(&mut self) -> Result<bool, Lost> {
        Ok(self.systemd.is_stopping()?)
    }

    fn fence_has_tripped(&mut self) -> Result<bool, Lost> {
        let (Some(_), Ok(name)) = (&self.shared.config().etcd, LEASE_UNIT.parse()) else {
            return Ok(false);
        };
        let answers = self.systemd.inspect(&[Inquiry {
            name,
            source: false,
            outdated: false,
            brief: true,
            check: false,
        }])?;
        Ok(answers.iter().any(|(it, _)| systemd::has_tripped(it.state)))
    }

    fn start_lease_unit(&mut self) -> Result<(), Lost> {
        let start = LEASE_UNIT.parse().map(|name| Start {
            name,
            reset: false,
            as_dependency: true,
        });
        let mut answers = self.systemd.start(&Vec::from_iter(start)).into_iter();
        answers.try_for_each(|answer| refusable(answer).map(drop))
    }

    fn dependents(&mut self, names: &[UnitName]) -> Result<Vec<Dependents>, Lost> {
        Ok(self.systemd.dependents(names)?)
    }

    fn turned_away(&mut self, names: &[UnitName]) -> Result<Vec<Vec<UnitName>>, Lost> {
        Ok(self.systemd.turned_away(names)?)
    }

    fn defer(&mut self, name: &UnitName, others: &[UnitName]) -> Refusable<()> {
        refusable(self.systemd.defer(name, others))
    }

    fn resume(&mut self, name: &UnitName) -> Result<(), Lost> {
        Ok(self.systemd.resume(name)?)
    }

    fn refresh(&mut self, names: &[&UnitName]) -> Vec<Refusable<u32>> {
        let answers = self.systemd.refresh(names);
        self.queued("reload", answers)
    }

    fn has_in_memory(&mut self, names: &[&UnitName]) -> Result<Vec<bool>, Lost> {
        Ok(self.systemd.has_in_memory(names)?)
    }

    fn ordered_before_agent(&mut self) -> Result<BTreeSet<UnitName>, Lost> {
        Ok(self.systemd.ordered_before_agent()?)
    }
}

impl converge::Disk for RealShell {
    fn save(&mut self, entries: &[&Entry]) -> Result<(), String> {
        in_words(self.disk.save(entries.iter().copied()))
    }

    fn snapshot_is_intact(&mut self) -> bool {
        self.disk.is_intact()
    }

    fn rebuild_snapshot(&mut self, entries: &[&Entry]) -> Result<(), String> {
        let saved = self.save(entries);
        match &saved {
            Ok(()) => log::warning(
                Topic::Agent,
                "the snapshot was removed or damaged, and is written again",
            ),
            Err(error) => log::error(
                Topic::Agent,
                format_args!("cannot rebuild the snapshot: {error}"),
            ),
        }
        .send();
        saved
    }

    fn fetch(&mut self, name: &UnitName, assets: &[Asset]) -> bool {
        self.fetcher.fetch(name, assets)
    }

    fn converted(&mut self, conversion: &Conversion) -> Option<Arc<Converted>> {
        crate::assets::containers::converted(conversion)
    }

    fn write_credentials(&mut self, entry: &Entry) -> Result<(), String> {
        in_words(self.disk.write_credentials(entry))
    }

    fn remove_credentials(&mut self, name: &UnitName) {
        self.disk.remove_credentials(name);
    }

    fn record(&mut self, name: &UnitName, ledger: Option<&Ledger>) -> Result<(), String> {
        in_words(self.ledger.record(name, ledger))
    }

    fn add_files(&mut self, entries: &[&Entry]) {
        self.change_files(&[], entries);
    }

    fn swap_files(&mut self, swaps: &[(&Entry, Option<&Entry>)]) -> bool {
        let old = Vec::from_iter(swaps.iter().map(|(old, _)| *old));
        self.change_files(
            &old,
            &Vec::from_iter(swaps.iter().filter_map(|(_, new)| *new)),
        )
    }

    fn reserve_room(&mut self, entries: &[&Entry]) -> Result<(), String> {
        in_words(self.disk.reserve_room(entries))
    }

    fn release_room(&mut self) {
        self.disk.release_room();
    }

    fn set_last_run(&mut self, timer: &UnitName, micros: u64) {
        if let Err(error) = systemd::set_last_run(timer, micros) {
            let message = format_args!(
                "{timer}: cannot note its last run, so it may repeat or miss one: {error}"
            );
            log::warning(Topic::Unit, message).unit(timer).send();
        }
    }

    fn unlink(&mut self, name: &UnitName) -> Result<(), String> {
        let message = format_args!("taking over {name} from fleet 1.0");
        log::info(Topic::Unit, message).unit(name).send();
        in_words(fleet1::remove(&self.shared.config().units_directory, name))
    }

    fn try_writing(&mut self) -> Result<(), String> {
        in_words(
            self.ledger
                .try_writing()
                .and_then(|()| self.disk.try_writing()),
        )
    }
}

impl From<Fault> for Lost {
    fn from(fault: Fault) -> Self {
        Self(fault.to_string())
    }
}

fn refusable<T>(answer: systemd::Result<T>) -> Refusable<T> {
    match answer {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused { message, .. }) => Ok(Err(message)),
        Err(Fault::Lost(error)) => Err(Lost(error)),
    }
}

fn in_words(outcome: io::Result<()>) -> Result<(), String> {
    outcome.map_err(|error| error.to_string())
}
