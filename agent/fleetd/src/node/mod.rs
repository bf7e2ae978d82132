//! The loop that makes this machine's systemd follow its assignments. The planner's
//! [`Driver`] decides; this feeds it, and gives it the real disk and systemd.

mod credentials;
mod disk;
mod ledger;
mod ports;
mod reports;
mod reserve;
mod shell;
mod shipped;

#[allow(deprecated)]
pub use crate::compat::{Account, Orders};
pub(crate) use disk::at;
pub use disk::under;
pub use fleet_planner::converge::NodeReport;

use crate::assets::Fetcher;
use crate::inbox::{Inbox, Mailbox, now};
use crate::lease::Contact;
use crate::log::{self, Topic};
use crate::shared::{Busy, Shared};
use crate::systemd::{Signal, Systemd};
use disk::Disk;
use fleet_model::assets::Asset;
use fleet_model::once::Runs;
use fleet_model::{Assignment, Hash, Reason, UnitName};
use fleet_planner::Time;
use fleet_planner::converge::{Driver, Event, Node, Notice};
use ledger::LedgerFiles;
use reports::Reports;
use shell::RealShell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

pub enum Message {
    Assignments(Assignments),
    /// The digest of each list of `Discover=`, which is on the disk.
    Lists(BTreeMap<UnitName, Hash>),
    /// The lease may have lapsed, or the store cannot be trusted.
    NoContact,
    /// The disk may be full, which a trial write will show.
    SuspectDisk,
    /// A signal, and the number of the connection that it came on.
    Signal(u64, Signal),
    /// A unit's assets are here, or cannot be had.
    Fetched(UnitName, Vec<Asset>, Result<(), Reason>),
    /// Report one last time, and end.
    Stop,
}

pub struct Assignments {
    pub assignments: BTreeMap<UnitName, Assignment>,
    /// The units whose assignments cannot be read. They are left as they are.
    pub aside: BTreeSet<UnitName>,
    /// The records of the jobs with `RunOnce=`.
    pub runs: BTreeMap<UnitName, Runs>,
    pub adopting: bool,
    /// Comes back with each report that answers these assignments.
    pub sequence: u64,
    /// Called once the machine can start no unit that these assignments lack.
    pub arming: Box<dyn FnOnce() + Send>,
}

/// What the loop tells whoever gave it its assignments.
pub enum Output {
    Report(NodeReport),
    /// The last report has been made.
    Stopped,
}

pub struct NodeLoop {
    driver: Driver,
    shell: RealShell,
    busy: Option<Busy>,
}

impl NodeLoop {
    /// Fails with [`std::io::ErrorKind::Unsupported`] on files of a newer release.
    pub fn new(
        shared: Arc<Shared>,
        root: &Path,
        systemd: Box<dyn Systemd>,
        (mailbox, inbox): (Mailbox<Message>, Inbox<Message>),
        output: impl Fn(Output) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (disk, entries) = Disk::open(root)?;
        let (ledger, ledgers) = LedgerFiles::open(root)?;
        let mut driver = Driver::new(Node::recover(entries, ledgers), now());
        // On its own, a machine starts its agent for each command, and has no other to prefer.
        if shared.config().etcd.is_some() {
            driver.suspect_disk();
        }
        let answers = mailbox.clone();
        let fetcher = Fetcher::new(shared.clone(), move |unit, assets, outcome| {
            answers.send(Message::Fetched(unit, assets, outcome));
        });
        Ok(Self {
            driver,
            busy: Some(shared.activity.begin()),
            shell: RealShell {
                reports: Reports::new(shared.clone(), root, Box::new(output)),
                shared,
                inbox,
                mailbox,
                deferred: Vec::new(),
                systemd,
                connection: 0,
                jobs: HashMap::new(),
                disk,
                ledger,
                fetcher,
                arming: None,
                contact: None,
            },
        })
    }

    pub(crate) fn with_contact(mut self, contact: Arc<Contact>) -> Self {
        self.shell.contact = Some(contact);
        self
    }

    pub fn holdings(&self) -> BTreeSet<UnitName> {
        self.driver.node().holdings().cloned().collect()
    }

    pub fn run(mut self) {
        loop {
            // Before the turn, so that nothing is collected which the turn finds and counts on.
            let node = self.driver.node();
            (self.shell.fetcher).set_needed(&node.assets(), node.is_confirmed());
            let wake_at = self.driver.turn(&mut self.shell);
            let report_at = self.shell.reports.pass_on(now());
            let wake_at = wake_at.into_iter().chain(report_at).min();
            self.note_systemd_trouble();
            self.note_activity();
            let mut messages = std::mem::take(&mut self.shell.deferred);
            let deadline = match messages.is_empty() {
                true => wake_at,
                false => Some(Time::ZERO),
            };
            messages.extend(self.shell.inbox.wait(deadline));
            let stop = messages.iter().any(|it| matches!(it, Message::Stop));
            for message in messages {
                self.receive(message);
            }
            if stop {
                self.driver.end(&mut self.shell);
                return self.shell.reports.end();
            }
            self.note_activity();
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Assignments(new) => {
                self.driver.assign(
                    &new.assignments,
                    &new.aside,
                    new.adopting,
                    new.sequence,
                    now(),
                );
                self.driver.set_runs(new.runs);
                self.shell.arming = Some(new.arming);
            }
            Message::Lists(digests) => self.driver.set_lists(digests),
            Message::NoContact => self.driver.lose_contact(),
            Message::SuspectDisk => self.driver.suspect_disk(),
            Message::Signal(connection, signal) => {
                for notice in self.shell.notices(connection, signal) {
                    self.driver.notice(notice, now());
                }
            }
            Message::Fetched(unit, assets, outcome) => {
                let notice = Notice::Unit(unit, Event::Fetched(assets, outcome));
                self.driver.notice(notice, now());
            }
            Message::Stop => {}
        }
    }

    fn note_activity(&mut self) {
        if self.driver.is_busy() != self.busy.is_some() {
            let activity = &self.shell.shared.activity;
            self.busy = self.driver.is_busy().then(|| activity.begin());
        }
    }

    fn note_systemd_trouble(&self) {
        let (shared, trouble) = (&self.shell.shared, self.driver.systemd_trouble());
        if shared.local().systemd_trouble.as_deref() == trouble {
            return;
        }
        match trouble {
            Some(fault) => log::warning(
                Topic::Agent,
                format_args!("cannot reach systemd, trying again: {fault}"),
            ),
            None => log::info(Topic::Agent, "systemd answers again"),
        }
        .send();
        shared.update(|local| local.systemd_trouble = trouble.map(str::to_owned));
    }
}
