//! Takes a node's turns: when to ask systemd, act, arm the fence and report.

use super::act::Actor;
use super::node::{Event, Node};
use super::pace::Pacer;
use super::report::{Report, assess};
use super::shell::{Lost, Notice, Shell};
use super::{Round, converge};
use crate::{Backoff, Time};
use fleet_model::once::Runs;
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, Hash, Reason, Status, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A machine that is never at rest still reports this often.
const REPORT_AT_LEAST_EVERY: Duration = Duration::from_millis(500);
/// Units that change together are reported together.
const REPORT_AT_MOST_EVERY: Duration = Duration::from_millis(10);

/// A re-execution of systemd or a restart of D-Bus is over well within this.
const SYSTEMD_PATIENCE: Duration = Duration::from_secs(10);

/// What the node tells the member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReport {
    pub report: Arc<Report>,
    /// The number of the assignments that it answers; 0 before any.
    pub sequence: u64,
    /// The units that are on the machine.
    pub holdings: BTreeSet<UnitName>,
    /// No action was left to take.
    pub at_rest: bool,
    /// Why the machine cannot act, if it cannot.
    pub unfit: Option<Reason>,
}

/// A turn that has been decided, and not yet carried out.
pub struct Turn {
    round: Result<Round, Lost>,
    began: Time,
    /// When the picture of systemd that the round rests on was current.
    decided: Time,
}

impl Turn {
    pub fn has_actions(&self) -> bool {
        self.round.as_ref().is_ok_and(Round::has_actions)
    }
}

#[derive(Debug, Default)]
pub struct Driver {
    node: Node,
    connected: bool,
    outage: Option<Outage>,
    /// systemd has reloaded, or may have, and the node has not been told.
    reloaded: bool,
    may_be_stopping: bool,
    ending: bool,
    sequence: u64,
    /// The fence has not been armed for the last assignments.
    unarmed: bool,
    pacer: Pacer,
    reported: Option<Reported>,
    reported_at: Time,
    busy: bool,
}

/// systemd cannot be reached.
#[derive(Debug)]
struct Outage {
    error: String,
    since: Time,
    backoff: Backoff,
}

/// The last [`NodeReport`], but for its holdings.
#[derive(Debug, PartialEq)]
struct Reported {
    report: Arc<Report>,
    sequence: u64,
    at_rest: bool,
    unfit: Option<Reason>,
}

impl Driver {
    pub fn new(mut node: Node, now: Time) -> Self {
        node.began = now;
        Self {
            node,
            reported_at: now,
            busy: true,
            ..Self::default()
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Whether there is work in hand, so that the agent must not exit for being idle.
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Why the last turn could not reach systemd, if it could not.
    pub fn systemd_trouble(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| &*outage.error)
    }

    /// Has the next turn make a trial write. An earlier run may have found the disk full.
    pub fn suspect_disk(&mut self) {
        self.node.fitness.suspect_disk();
    }

    /// Takes all of the machine's assignments, but for those `aside`, which cannot be read.
    /// `sequence` comes back in each report on them.
    pub fn assign(
        &mut self,
        assignments: &BTreeMap<UnitName, Assignment>,
        aside: &BTreeSet<UnitName>,
        adopting: bool,
        sequence: u64,
        now: Time,
    ) {
        self.node.set_assignments(assignments, adopting);
        self.node.set_aside(aside);
        (self.sequence, self.unarmed, self.busy) = (sequence, true, true);
        // After a quiet spell, the first steps of new work are not worth a report.
        let at_rest = self.reported.as_ref().is_none_or(|last| last.at_rest);
        if at_rest && self.reported_at + REPORT_AT_LEAST_EVERY < now {
            self.reported_at = now - REPORT_AT_MOST_EVERY;
        }
    }

    /// See [`Node::set_runs`].
    pub fn set_runs(&mut self, runs: BTreeMap<UnitName, Runs>) {
        self.node.set_runs(runs);
    }

    /// See [`Node::set_lists`].
    pub fn set_lists(&mut self, lists: BTreeMap<UnitName, Hash>) {
        self.node.set_lists(lists);
    }

    /// The lease may have lapsed, or the store cannot be trusted.
    pub fn lose_contact(&mut self) {
        self.node.lose_contact();
        self.unarmed = false;
    }

    pub fn notice(&mut self, notice: Notice, now: Time) {
        match notice {
            Notice::Unit(name, event) => self.node.observe(&name, event, now),
            Notice::FenceTripped => self.node.fence_tripped(),
            Notice::Reloaded => self.reloaded = true,
            Notice::MayBeStopping => self.may_be_stopping = true,
            Notice::Lost => self.connected = false,
        }
    }

    /// Takes a turn, and says when the next is due if nothing happens.
    pub fn turn(&mut self, shell: &mut impl Shell) -> Option<Time> {
        let turn = self.decide(shell);
        self.carry_out(turn, shell)
    }

    /// Reports one last time, and takes no action.
    pub fn end(mut self, shell: &mut impl Shell) {
        self.ending = true;
        self.turn(shell);
    }

    /// The first half of a turn. Nothing may be given to the driver before the second.
    pub fn decide(&mut self, shell: &mut impl Shell) -> Turn {
        let began = shell.now();
        let caught_up = self.catch_up(shell);
        let decided = shell.now();
        let round = caught_up.map(|()| converge(&self.node, decided));
        Turn {
            round,
            began,
            decided,
        }
    }

    /// The second half of a turn. Says when the next is due if nothing happens.
    pub fn carry_out(&mut self, turn: Turn, shell: &mut impl Shell) -> Option<Time> {
        let wake_at = match turn
            .round
            .and_then(|round| self.follow(&round, turn.decided, shell))
        {
            Ok(wake_at) => {
                self.outage = None;
                wake_at
            }
            Err(lost) => Some(self.lost(lost, turn.began, shell)),
        };
        earliest([wake_at, self.node.fitness.trial_at()])
    }

    /// Brings the node's picture of systemd up to date.
    fn catch_up(&mut self, shell: &mut impl Shell) -> Result<(), Lost> {
        if !self.connected {
            shell.connect()?;
            if shell.fence_has_tripped()? {
                self.node.fence_tripped();
            }
            (self.connected, self.reloaded, self.may_be_stopping) = (true, true, true);
        } else if self.reloaded {
            shell.subscribe()?;
        }
        if std::mem::take(&mut self.reloaded) {
            self.node.systemd_reloaded();
            self.actor(shell).mend_snapshot();
        }
        let may_be_stopping = std::mem::take(&mut self.may_be_stopping) || self.ending;
        if may_be_stopping && shell.is_shutting_down()? {
            self.node.shut_down();
            // The agent is told to stop as soon as its last unit has, ahead of the bus's signal.
            if self.ending {
                self.node.outdate_running();
            }
        }
        (self.node).take_conversions(|it| shell.converted(it));
        (self.node).choose_ports(|unit, taken| shell.free_port(unit, taken));
        if self.node.needs_order() && !self.node.shutting_down {
            self.node.set_order(shell.ordered_before_agent()?);
        }
        while self.inspect(shell)? {}
        self.node.fitness.set_systemd_trouble(None);
        Ok(())
    }

    /// Returns whether it must be done again before anything is decided.
    fn inspect(&mut self, shell: &mut impl Shell) -> Result<bool, Lost> {
        let inquiries = self.node.inquiries();
        if inquiries.is_empty() {
            return Ok(false);
        }
        let answers = shell.inspect(&inquiries)?;
        // A job that is no longer listed must have had its result delivered.
        let notices = shell.drain_signals();
        // The fence takes down what ran before it, which the answers may no longer show.
        if notices.iter().any(|it| matches!(it, Notice::FenceTripped)) {
            self.node.fence_tripped();
        }
        let mut handlers = Vec::new();
        for (inquiry, (seen, source)) in inquiries.iter().zip(answers) {
            handlers.extend(self.node.handlers_set_off(&inquiry.name, &seen));
            let event = Event::Inspected(seen, source);
            self.node.observe(&inquiry.name, event, shell.now());
        }
        for notice in notices {
            self.notice(notice, shell.now());
        }
        // systemd queues a handler as its unit ends, and announces that only later.
        for name in &handlers {
            self.node.observe(name, Event::InstanceChanged, shell.now());
        }
        Ok(!handlers.is_empty())
    }

    /// Acts and reports as far as either is due.
    fn follow(
        &mut self,
        round: &Round,
        decided: Time,
        shell: &mut impl Shell,
    ) -> Result<Option<Time>, Lost> {
        let acting = round.has_actions() && !self.ending;
        match acting {
            true => self.act(round, shell)?,
            false => self.arm(shell),
        }
        let was_unfit = self.node.fitness.trial_at().is_some();
        self.actor(shell).try_disk();
        let recovered = was_unfit && self.node.fitness.trial_at().is_none();
        let unsettled = self.reloaded || self.may_be_stopping || !self.connected;
        if acting || recovered || unsettled || !self.node.inquiries().is_empty() {
            if self.ending || shell.now() >= self.reported_at + REPORT_AT_LEAST_EVERY {
                self.report(!acting, decided, shell)?;
            }
            return Ok(Some(Time::ZERO));
        }
        let due = self.reported_at + REPORT_AT_MOST_EVERY;
        let report_at = match self.ending || shell.now() >= due {
            true => self.report(true, decided, shell)?,
            false => Some(due),
        };
        Ok(earliest([round.wake_at, report_at]))
    }

    fn act(&mut self, round: &Round, shell: &mut impl Shell) -> Result<(), Lost> {
        self.actor(shell).prepare(round)?;
        // By now the gate is closed on every unit that the assignments no longer have.
        if round.save.is_empty() {
            self.arm(shell);
        }
        let mut actor = self.actor(shell);
        actor.stop(&round.stop)?;
        let refused = actor.start(&round.start)?;
        actor.bring_back(&round.bring_back)?;
        actor.reset_failed(&round.reset_failed)?;
        actor.refresh(&round.refresh)?;
        actor.probe(&round.probe)?;
        if actor.reload(&round.reload)? {
            // This reload's own signal must not cost a second look at every unit.
            shell.subscribe()?;
            self.drain_signals(shell);
            self.reloaded = false;
            self.node.systemd_reloaded();
            self.node.reload_done(shell.now());
        }
        // A shutdown refuses every start, and its signal may still be on the way.
        self.may_be_stopping |= refused;
        Ok(())
    }

    /// Notes that systemd is out of reach, and says when to try again.
    fn lost(&mut self, Lost(error): Lost, began: Time, shell: &mut impl Shell) -> Time {
        let now = shell.now();
        let (since, mut backoff) = match self.outage.take() {
            Some(last) => (last.since, last.backoff),
            // A call that timed out has used the patience up.
            None => (began, Backoff::default()),
        };
        self.connected = false;
        self.actor(shell).try_disk();
        let (mut retry_at, patience_ends) = (backoff.next_try(now), since + SYSTEMD_PATIENCE);
        if now >= patience_ends {
            self.node.fitness.set_systemd_trouble(Some(error.clone()));
            self.send(assess(&self.node, now).0, false, shell);
        } else {
            retry_at = retry_at.min(patience_ends);
        }
        self.outage = Some(Outage {
            error,
            since,
            backoff,
        });
        retry_at
    }

    /// Reports, and says when time alone will call for another report. The agent may have stood
    /// still after `as_of`, so no later time counts towards `ReadySec=`.
    fn report(
        &mut self,
        at_rest: bool,
        as_of: Time,
        shell: &mut impl Shell,
    ) -> Result<Option<Time>, Lost> {
        let (mut report, mut ready_at) = assess(&self.node, as_of);
        // A shutdown cancels jobs before it announces itself.
        if self.has_new_failure(&report) && shell.is_shutting_down()? {
            self.node.shut_down();
            (report, ready_at) = assess(&self.node, as_of);
        }
        let held_until = self.pacer.hold_back(&mut report, &self.node, shell.now());
        self.send(report, at_rest, shell);
        Ok(earliest([ready_at, held_until]))
    }

    fn has_new_failure(&self, report: &Report) -> bool {
        let unhealthy = |it: &Status| matches!(it.readiness, Some(Readiness::Unhealthy(_)));
        let known = |name| {
            let last = self.reported.as_ref();
            last.is_some_and(|last| last.report.units.get(name).is_some_and(unhealthy))
        };
        let mut units = report.units.iter();
        units.any(|(name, status)| unhealthy(status) && !known(name))
    }

    fn send(&mut self, report: Report, at_rest: bool, shell: &mut impl Shell) {
        (self.reported_at, self.busy) = (shell.now(), report.busy || !at_rest);
        let news = Reported {
            report: Arc::new(report),
            sequence: self.sequence,
            at_rest,
            unfit: self.node.unfit().cloned(),
        };
        if self.reported.as_ref() != Some(&news) {
            shell.report(NodeReport {
                report: news.report.clone(),
                sequence: news.sequence,
                holdings: self.node.holdings().cloned().collect(),
                at_rest,
                unfit: news.unfit.clone(),
            });
            self.reported = Some(news);
        } else {
            // Nothing was written, so the next news need not wait.
            self.reported_at = self.reported_at.saturating_sub(REPORT_AT_MOST_EVERY);
        }
    }

    fn arm(&mut self, shell: &mut impl Shell) {
        if std::mem::take(&mut self.unarmed) {
            shell.arm(self.sequence);
        }
    }

    fn drain_signals(&mut self, shell: &mut impl Shell) {
        for notice in shell.drain_signals() {
            self.notice(notice, shell.now());
        }
    }

    fn actor<'a, S>(&'a mut self, shell: &'a mut S) -> Actor<'a, S> {
        let node = &mut self.node;
        Actor { node, shell }
    }
}

fn earliest(times: [Option<Time>; 2]) -> Option<Time> {
    times.into_iter().flatten().min()
}
