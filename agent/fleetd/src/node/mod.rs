//! The loop that makes this machine's systemd follow its assignments, through `converge`.

mod act;
mod credentials;
mod disk;
mod ledger;

pub use disk::under;

#[allow(deprecated)]
pub use crate::compat::{Account, Orders};

use crate::inbox::{Backoff, Inbox, Mailbox, now};
use crate::log::{self, Topic};
use crate::member::{self, Arming};
use crate::shared::{Busy, Shared};
use crate::systemd::{self, Signal, Systemd};
use disk::Disk;
use fleet_model::{Assignment, Progress, Reason, UnitName};
use fleet_planner::Time;
use fleet_planner::converge::{self, Event, LEASE_UNIT, Node, Report};
use ledger::LedgerFiles;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// A machine that is never at rest still reports this often.
const REPORT_AT_LEAST_EVERY: Duration = Duration::from_millis(500);
/// Units that change together are reported together.
const REPORT_AT_MOST_EVERY: Duration = Duration::from_millis(10);

/// A re-execution of systemd or a restart of D-Bus is over well within this.
const SYSTEMD_PATIENCE: Duration = Duration::from_secs(10);

pub enum Message {
    Assignments(Assignments),
    /// The lease may have lapsed, or the store cannot be trusted.
    NoContact,
    /// A signal, and the number of the connection that it came on.
    Signal(u64, Signal),
    /// Report one last time, and end.
    Stop,
}

pub struct Assignments {
    pub assignments: BTreeMap<UnitName, Assignment>,
    pub adopting: bool,
    /// Comes back with each report that answers these orders.
    pub sequence: u64,
    pub arming: Arming,
}

pub struct NodeReport {
    pub report: Arc<Report>,
    /// 0 before any orders.
    pub sequence: u64,
    pub holdings: BTreeSet<UnitName>,
    /// No action was left to take.
    pub at_rest: bool,
}

pub struct NodeLoop {
    shared: Arc<Shared>,
    inbox: Inbox<Message>,
    mailbox: Mailbox<Message>,
    member: Mailbox<member::Message>,
    systemd: Box<dyn Systemd>,
    disk: Disk,
    ledger: LedgerFiles,
    /// Where one-off commands leave their output.
    runs: std::path::PathBuf,
    node: Node,

    connection: u64,
    connected: bool,
    reloaded: bool,
    may_be_stopping: bool,
    stop: bool,
    sequence: u64,
    arming: Option<Arming>,
    /// The agent's own jobs: their kind, and when they were queued.
    jobs: HashMap<u32, (&'static str, Time)>,
    reported: (u64, Arc<Report>),
    reported_at: Time,
    /// The last report was made in the middle of work.
    restless: bool,
    /// Messages that wait for the end of the turn.
    deferred: Vec<Message>,
    busy: Option<Busy>,
}

impl NodeLoop {
    /// Fails with [`std::io::ErrorKind::Unsupported`] on files of a newer release.
    pub fn open(
        shared: Arc<Shared>,
        root: &Path,
        systemd: Box<dyn Systemd>,
        (mailbox, inbox): (Mailbox<Message>, Inbox<Message>),
        member: Mailbox<member::Message>,
    ) -> std::io::Result<Self> {
        let (disk, entries) = Disk::open(root)?;
        let (ledger, ledgers) = LedgerFiles::open(root)?;
        Ok(Self {
            busy: Some(shared.activity.begin()),
            node: Node::recover(entries, ledgers),
            shared,
            inbox,
            mailbox,
            member,
            systemd,
            disk,
            ledger,
            runs: under(root, fleet_model::run::DIRECTORY),
            connection: 0,
            connected: false,
            reloaded: false,
            may_be_stopping: false,
            stop: false,
            sequence: 0,
            arming: None,
            jobs: HashMap::new(),
            reported: (u64::MAX, Arc::default()),
            reported_at: now(),
            restless: false,
            deferred: Vec::new(),
        })
    }

    pub fn holdings(&self) -> BTreeSet<UnitName> {
        self.node.holdings().cloned().collect()
    }

    pub fn run(mut self) {
        let (mut backoff, mut failing_since) = (Backoff::default(), None);
        loop {
            let wake_at = match self.turn() {
                Ok(wake_at) => {
                    (backoff, failing_since) = (Backoff::default(), None);
                    self.set_trouble(None);
                    wake_at
                }
                Err(fault) => {
                    self.connected = false;
                    self.set_trouble(Some(fault.to_string()));
                    if now() > *failing_since.get_or_insert(now()) + SYSTEMD_PATIENCE {
                        self.report_stuck(&fault);
                    }
                    Some(backoff.next_try())
                }
            };
            if self.stop {
                return self.member.send(member::Message::Stop);
            }
            let mut messages = std::mem::take(&mut self.deferred);
            messages.extend(self.inbox.wait(if messages.is_empty() {
                wake_at
            } else {
                Some(Time::ZERO)
            }));
            self.receive(messages);
        }
    }

    /// Takes one round of actions, and says when the next is due.
    fn turn(&mut self) -> systemd::Result<Option<Time>> {
        self.catch_up()?;
        let round = converge::converge(&self.node, now());
        let acting = round.has_actions() && !self.stop;
        if acting {
            self.act(&round)?;
        }
        let unsettled = self.reloaded || self.may_be_stopping || !self.connected;
        let again = acting || unsettled || !self.node.inquiries().is_empty();
        let pause = if again {
            REPORT_AT_LEAST_EVERY
        } else {
            REPORT_AT_MOST_EVERY
        };
        let due = self.reported_at + pause;
        if !acting && let Some(arming) = self.arming.take() {
            arming.arm();
        }
        if self.stop || now() >= due {
            self.report(!acting);
        } else if !again {
            return Ok(Some(round.wake_at.map_or(due, |at| at.min(due))));
        }
        Ok(if again {
            Some(Time::ZERO)
        } else {
            round.wake_at
        })
    }

    /// Brings the node's picture of systemd up to date.
    fn catch_up(&mut self) -> systemd::Result<()> {
        if !self.connected {
            self.connect()?;
        } else if self.reloaded {
            self.systemd.subscribe()?;
        }
        if std::mem::take(&mut self.reloaded) {
            self.node.systemd_reloaded();
            self.mend_snapshot();
        }
        if (std::mem::take(&mut self.may_be_stopping) || self.stop) && self.systemd.is_stopping()? {
            self.node.shut_down();
        }
        let inquiries = self.node.inquiries();
        if !inquiries.is_empty() {
            let answers = self.systemd.inspect(&inquiries)?;
            for (inquiry, (seen, source)) in inquiries.iter().zip(answers) {
                self.node
                    .observe(&inquiry.name, Event::Inspected(seen, source), now());
            }
            // A job that is no longer listed must have had its result delivered.
            self.hear_systemd_out();
        }
        Ok(())
    }

    fn connect(&mut self) -> systemd::Result<()> {
        self.connection += 1;
        let (connection, mailbox) = (self.connection, self.mailbox.clone());
        self.systemd.connect(Arc::new(move |signal| {
            mailbox.send(Message::Signal(connection, signal))
        }))?;
        self.jobs.clear();
        if self.shared.config().etcd.is_some()
            && let Ok(name) = LEASE_UNIT.parse()
        {
            let inquiry = converge::Inquiry {
                name,
                source: false,
                outdated: false,
            };
            if self
                .systemd
                .inspect(&[inquiry])?
                .iter()
                .any(|(seen, _)| has_tripped(&seen.active))
            {
                self.node.fence_tripped();
            }
        }
        (self.connected, self.reloaded, self.may_be_stopping) = (true, true, true);
        Ok(())
    }

    fn hear_systemd_out(&mut self) {
        self.systemd.flush();
        // Assignments wait for the next turn, so that a round never meets a unit not yet inspected.
        let (signals, others): (Vec<_>, Vec<_>) = self
            .inbox
            .drain()
            .into_iter()
            .partition(|message| matches!(message, Message::Signal(..)));
        self.receive(signals);
        self.deferred.extend(others);
    }

    fn receive(&mut self, messages: Vec<Message>) {
        for message in messages {
            match message {
                Message::Assignments(orders) => {
                    self.node.set_orders(&orders.assignments, orders.adopting);
                    (self.sequence, self.arming) = (orders.sequence, Some(orders.arming));
                    self.busy = Some(self.shared.activity.begin());
                    // After a quiet spell, the first steps of new work are not worth a report.
                    if !self.restless && self.reported_at + REPORT_AT_LEAST_EVERY < now() {
                        self.reported_at = now() - REPORT_AT_MOST_EVERY;
                    }
                }
                Message::NoContact => {
                    self.node.lose_contact();
                    self.arming = None;
                }
                Message::Signal(connection, signal) if connection == self.connection => {
                    self.signal(signal)
                }
                Message::Signal(..) => {}
                Message::Stop => self.stop = true,
            }
        }
    }

    fn signal(&mut self, signal: Signal) {
        if let Signal::Changed { unit, .. } | Signal::JobEnded { unit, .. } = &signal
            && let Some(template) = systemd::affected_by(unit)
        {
            self.node.observe(&template, Event::InstanceChanged, now());
        }
        match signal {
            Signal::Changed { unit, active, .. } if unit.as_str() == LEASE_UNIT => {
                if has_tripped(&active) {
                    self.node.fence_tripped();
                }
            }
            Signal::Changed {
                unit,
                active,
                sub,
                job,
            } => {
                self.node
                    .observe(&unit, Event::Changed { active, sub, job }, now());
            }
            Signal::JobEnded { unit, id, result } => {
                if let Some((kind, since)) = self.jobs.remove(&id) {
                    self.shared
                        .metrics
                        .job_finished(kind, &result, now().saturating_sub(since));
                    log::debug(
                        Topic::Unit,
                        format_args!("{unit}: {kind} job {id}: {result}"),
                    );
                }
                self.node
                    .observe(&unit, Event::JobEnded { id, result }, now());
            }
            Signal::Reloaded => self.reloaded = true,
            Signal::MayBeStopping => self.may_be_stopping = true,
            Signal::Lost => self.connected = false,
        }
    }

    fn report(&mut self, at_rest: bool) {
        self.send_report(converge::report(&self.node, now()), at_rest);
    }

    /// Tells those who wait for unfinished units that waiting will not help.
    fn report_stuck(&mut self, fault: &systemd::Fault) {
        let mut report = converge::report(&self.node, now());
        for status in report
            .units
            .values_mut()
            .filter(|status| matches!(status.progress, Progress::Working(_)))
        {
            status.progress = Progress::Blocked(Reason::SystemdTrouble {
                error: fault.to_string(),
            });
        }
        self.send_report(report, false);
    }

    fn send_report(&mut self, report: Report, at_rest: bool) {
        let report = Arc::new(report);
        self.reported_at = now();
        self.busy = (report.busy || !at_rest).then(|| self.shared.activity.begin());
        if (self.sequence, &report) == (self.reported.0, &self.reported.1) && !self.restless {
            return;
        }
        // Without orders, a unit that is not here may be about to come back.
        if self.sequence != 0 {
            crate::ask::sweep(&self.runs, |name| report.units.contains_key(name));
        }
        for (name, status) in &report.units {
            let before = self
                .reported
                .1
                .units
                .get(name)
                .map(|status| &status.progress);
            if let Progress::Blocked(reason) = &status.progress
                && before != Some(&status.progress)
                && *reason != Reason::ShuttingDown
            {
                let message = format_args!("{name}: {reason}; {}", reason.advice(name));
                log::warning(Topic::Unit, message).unit(name).send();
            }
        }
        self.shared
            .update(|local| local.units = report.units.clone());
        (self.reported, self.restless) = ((self.sequence, report.clone()), !at_rest);
        self.member.send(member::Message::NodeReport(NodeReport {
            report,
            sequence: self.sequence,
            holdings: self.holdings(),
            at_rest,
        }));
    }

    fn set_trouble(&self, trouble: Option<String>) {
        if self.shared.local().systemd_trouble == trouble {
            return;
        }
        match &trouble {
            Some(fault) => log::warning(
                Topic::Agent,
                format_args!("cannot reach systemd, trying again: {fault}"),
            ),
            None => log::info(Topic::Agent, "systemd answers again"),
        }
        .send();
        self.shared.update(|local| local.systemd_trouble = trouble);
    }
}

fn has_tripped(lease_unit_state: &str) -> bool {
    matches!(lease_unit_state, "deactivating" | "failed")
}
