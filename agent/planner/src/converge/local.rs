//! All that a machine knows about one unit, and how events change it.

use super::assets::{Fetch, FetchAhead};
use super::files::Files;
use super::nature::Nature;
use super::node::{Event, Task};
use super::observed::{
    Dependents, History, JobKind, Ledger, Reached, Reloading, Run, Seen, Source,
};
use super::refresh::Refresh;
use super::restarts::Restarts;
use crate::Time;
use fleet_generator::Entry;
use fleet_model::assets::Asset;
use fleet_model::{Assignment, Reason, UnitName};
use std::sync::Arc;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Keeps a hopeless unit cheap, and a mended one from waiting long.
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
/// A fetch has made tries of its own, and each may move a gigabyte.
const FIRST_FETCH_RETRY: Duration = Duration::from_secs(5);
const SLOWEST_FETCH_RETRY: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Local {
    pub assignment: Option<(Assignment, Arc<Files>)>,
    /// It has an assignment that cannot be read, so it is left as it is.
    pub aside: bool,
    /// One command destroys units here and adds others, and it is one of them. A renamed unit
    /// would find its port or its lock taken, so the new ones start last.
    pub exchanged: bool,
    /// As in the snapshot.
    pub held: Option<Arc<Files>>,
    pub ledger: Option<Ledger>,
    pub seen: Option<Seen>,
    pub source: Option<Source>,
    pub seen_is_current: bool,
    /// `seen` answers an [`Inquiry::brief`], and lacks something.
    seen_is_brief: bool,
    pub source_is_current: bool,
    pub memo: Memo,
    pub trouble: Option<Box<Trouble>>,
    pub fetch: Option<Box<Fetch>>,
    pub ahead: Option<Box<FetchAhead>>,
}

/// What only this run of the agent knows. Losing it costs a repeated step, never a wrong one.
#[derive(Debug, Default)]
pub(super) struct Memo {
    pub saved: bool,
    pub written: bool,
    /// The agent has reloaded since the unit's snapshot entry or gate last changed.
    pub reloaded: bool,
    pub reset: bool,
    pub history: Option<History>,
    /// The start that is owed has certainly not been asked for.
    pub unsent: bool,
    /// The job that the agent asked for, or found under way.
    pub job: Option<u32>,
    pub job_result: Option<String>,
    pub job_ended_at: Time,
    pub quiet_since: Time,
    pub proven: bool,
    /// How often this start has been probed.
    pub probes: u32,
    pub fenced_out: bool,
    /// How far the start that was last owed has got.
    pub reached: Reached,
    /// systemd's account of the last failure, which it drops as soon as the unit runs again.
    pub last_failure: Option<String>,
    pub restarts: Restarts,
    /// systemd's answer for the stop that is being prepared, and when it came.
    pub dependents: Option<Box<(Dependents, Time)>>,
    /// The gate has just been opened for the first time in this boot.
    pub gate_opened: bool,
    /// The units whose starts failed at that gate, as systemd has answered since.
    pub turned_away: Vec<UnitName>,
    pub deferred: bool,
    pub resumed: bool,
    pub brought_back: bool,
    /// systemd has reloaded since the unit was marked, and so has none of its links.
    pub links_dropped: bool,
    /// The version whose files are still in the unit directory, though the snapshot has moved on.
    pub superseded: Option<Arc<Files>>,
    /// The files have been swapped, and systemd had no copy of the old ones.
    pub dropped: bool,
    /// Of a trigger: its unit has arrived since the agent last asked for a start.
    pub its_unit_arrived: bool,
    /// The unit is gone, and its job was cut.
    pub left_cut: bool,
    pub refresh: Option<Box<Refresh>>,
}

/// An action failed, and is not tried again before `until`.
#[derive(Debug)]
pub(super) struct Trouble {
    pub task: Task,
    pub reason: Reason,
    pub until: Time,
    delay: Duration,
}

impl Trouble {
    /// Whether it has outlasted the first retries, which mend what was only a race.
    pub fn persists(&self) -> bool {
        self.delay > FIRST_RETRY * 2
    }
}

impl Local {
    pub fn is_here(&self) -> bool {
        self.held.is_some() || self.ledger.is_some()
    }

    /// The assignment, unless it is withdrawn.
    pub fn wanted(&self) -> Option<&(Assignment, Arc<Files>)> {
        self.assignment
            .as_ref()
            .filter(|(assignment, _)| assignment.withdrawn.is_none())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.assignment.is_some() && self.wanted().is_none()
    }

    /// No file of the machine's own hides it.
    pub fn is_ours(&self) -> bool {
        (self.source.as_ref()).is_none_or(|source| super::unit::shadow(source).is_none())
    }

    /// The files that it should have, or else those that it has.
    pub fn files(&self) -> Option<&Files> {
        let wanted = self.wanted().map(|(_, files)| files);
        wanted.or(self.held.as_ref()).map(AsRef::as_ref)
    }

    pub fn nature(&self) -> Option<&Nature> {
        self.files().map(|files| &files.nature)
    }

    /// Whether the version that the machine has comes with a check, or a forwarder.
    pub fn has_check(&self) -> bool {
        let held = self.held.as_deref();
        held.is_some_and(|it| !it.entry.helpers.is_empty())
    }

    /// Of a persistent timer: the latest run that is known, on this machine or an earlier one.
    pub fn last_run(&self) -> Option<u64> {
        let (assignment, files) = self.assignment.as_ref()?;
        let stamp = self.seen.as_ref().and_then(|seen| seen.last_run);
        (stamp.max(assignment.last_run)).filter(|_| files.nature.is_persistent)
    }

    pub fn failed_at(&self, task: Task) -> bool {
        self.trouble.as_ref().is_some_and(|it| it.task == task)
    }

    /// systemd's account of the failure in `seen`, unless the agent has stopped the unit since.
    pub fn fresh_failure<'a>(&self, seen: &'a Seen) -> Option<&'a String> {
        let stale = match (self.ledger.as_ref()?.stopped_at, self.wanted()) {
            (_, Some((assignment, _))) if super::keep::launched(assignment) => false,
            (Some(stopped_at), _) => seen.ended_at.is_some_and(|at| at <= stopped_at),
            (None, wanted) => wanted.is_some_and(|(it, _)| it.unit.stop > it.unit.start),
        };
        seen.failure.as_ref().filter(|_| !stale)
    }

    fn is_on_trial(&self) -> bool {
        self.ledger.as_ref().is_some_and(|it| it.on_trial)
    }

    /// It has not left `inactive`, and a unit that it requires has failed.
    pub fn lacked_a_dependency(&self) -> bool {
        let has_failed = self.memo.history.is_some_and(|it| it.dependency_failed);
        has_failed && self.memo.reached == Reached::Nothing
    }

    pub fn needs_inspecting(&self) -> bool {
        let incomplete = self.seen_is_brief && !self.is_changing();
        incomplete || !(self.seen_is_current && self.source_is_current)
    }

    /// A stop or a start is under way, whose end leads to another inspection.
    pub fn is_changing(&self) -> bool {
        let is_daemon = self.held.as_ref().is_some_and(|it| it.wiring.is_daemon);
        self.ledger.as_ref().is_some_and(|ledger| match ledger.run {
            Run::Owed { .. } | Run::Stopping => true,
            Run::Starting { .. } if is_daemon => !self.memo.proven,
            Run::Starting { .. } => self.memo.job_result.is_none(),
            _ => ledger.closed,
        })
    }

    /// Takes in an inspection, and keeps what the next one will no longer show.
    fn inspected(&mut self, seen: Seen, now: Time) {
        if matches!(self.run(), Some(Run::Starting { .. })) && self.memo.job.is_none() {
            self.memo.job = seen.job.map(|job| job.id);
        }
        self.memo.reached = self.memo.reached.max(seen.state.into());
        // Only a run that begins after this failure can make up for it.
        if seen.has_failed() && self.ledger.as_ref().is_some_and(|it| it.attempt.is_some()) {
            self.memo.reached = Reached::Nothing;
        }
        self.memo.its_unit_arrived &= !seen.is_up();
        let before = self.seen.as_ref().and_then(|old| self.fresh_failure(old));
        if let Some(failure) = before.cloned() {
            self.memo.last_failure = Some(failure);
        }
        if seen.failure.is_none() && (seen.awaits_restart || !seen.is_busy()) {
            self.memo.last_failure = None;
        }
        // The ledger takes the fence over for a launched unit. Any other is back when it is up.
        let launched = self.ledger.as_ref().is_some_and(|it| it.start != 0);
        if !launched && seen.is_up() && !self.seen.as_ref().is_some_and(Seen::is_up) {
            self.memo.fenced_out = false;
        }
        if let Some(held) = &self.held {
            self.memo.restarts.inspected(&seen, &held.nature, now);
        }
        self.seen_is_brief = self.is_changing() && (seen.is_busy() || seen.has_failed());
        (self.seen, self.seen_is_current) = (Some(seen), true);
    }

    pub fn is_fenced(&self) -> bool {
        // Until a reload, systemd has the last drop-ins, and those may have been fenced.
        let loaded = self.ledger.as_ref().and_then(|ledger| ledger.extras);
        if loaded.is_some() && loaded != self.held.as_ref().map(|held| held.extras) {
            return true;
        }
        self.held.as_ref().is_some_and(|held| held.is_fenced())
    }

    /// A oneshot whose start job is over, and that does not stay active.
    pub fn has_finished(&self) -> bool {
        matches!(self.run(), Some(Run::Rest | Run::Failed { .. })) && self.ends_with_its_job()
    }

    /// A start that the agent asked for may have left it running, though `seen` does not show that.
    pub fn may_have_started_unseen(&self) -> bool {
        let is_start = matches!(self.run(), Some(Run::Owed { .. } | Run::Starting { .. }));
        self.memo.job.is_some()
            && match self.memo.job_result.as_deref() {
                None | Some("canceled") => true,
                Some("done") => is_start && !self.seen_is_current && !self.ends_with_its_job(),
                Some(_) => false,
            }
    }

    fn ends_with_its_job(&self) -> bool {
        (self.held.as_ref()).is_some_and(|held| held.nature.ends_with_its_job)
    }

    pub fn outdate(&mut self) {
        (self.seen_is_current, self.source_is_current) = (false, false);
    }

    pub fn observe(&mut self, event: Event, now: Time) {
        match event {
            Event::Inspected(seen, source) => {
                self.inspected(seen, now);
                if source.is_some() {
                    (self.source, self.source_is_current) = (source, true);
                }
            }
            Event::Changed { active, sub, job } => {
                // Asking about an unused unit makes systemd load it, announce it and drop it
                // again. Only news may lead to another question.
                let same = |seen: &Seen| {
                    (&seen.active, &seen.sub) == (&active, &sub)
                        && seen.job.map_or(0, |job| job.id) == job
                };
                if !self.seen.as_ref().is_some_and(same) {
                    self.seen_is_current = false;
                    self.memo.quiet_since = now;
                }
            }
            Event::Entered(state) => {
                self.memo.reached = self.memo.reached.max(state.into());
                self.memo.restarts.entered(state);
            }
            Event::AwaitsRestart { ran_for } => {
                if let Some(held) = &self.held {
                    self.memo.restarts.announced(ran_for, &held.nature, now);
                }
                // The state may be the same again, but the count and the times are not.
                self.seen_is_current = false;
            }
            Event::JobEnded { id, result } => self.job_ended(id, result, now),
            Event::InstanceChanged => self.seen_is_current = false,
            // To ask about a unit at rest loads its check too, which systemd would announce again.
            Event::CheckChanged => {
                self.seen_is_current &= !self.seen.as_ref().is_some_and(Seen::is_busy);
            }
            Event::Refreshing { job, digest } => {
                self.memo.refresh = Some(Refresh::Queued { job, digest }.into());
                self.seen_is_current = false;
            }
            Event::History(history) => {
                self.memo.history = Some(history);
                if self.is_on_trial() && self.lacked_a_dependency() {
                    self.failed(Task::Start, Reason::DependencyFailed, now);
                }
            }
            Event::Fetching(assets) => {
                let is_done = false;
                self.fetch = Some(Fetch { assets, is_done }.into());
            }
            Event::FetchingAhead(asset) => {
                let outcome = None;
                self.ahead = Some(FetchAhead { asset, outcome }.into());
            }
            Event::Fetched(assets, outcome) => self.fetched(&assets, outcome, now),
            Event::Saved(entry) => self.saved(entry),
            Event::Recorded(ledger) => self.recorded(ledger),
            Event::Written => {
                self.memo.written = true;
                self.outdate();
            }
            Event::Unlinked => {
                self.memo.reloaded = false;
                self.outdate();
            }
            Event::Queued(id) => {
                (self.memo.job, self.memo.job_result) = (Some(id), None);
                (self.memo.history, self.memo.its_unit_arrived) = (None, false);
                (self.memo.unsent, self.seen_is_current) = (false, false);
            }
            Event::Unanswered => {
                (self.memo.unsent, self.memo.history) = (false, None);
                self.seen_is_current = false;
            }
            Event::Reset => (self.memo.reset, self.seen_is_current) = (true, false),
            Event::Probed { settled } => {
                (self.memo.proven, self.memo.quiet_since) = (settled, now);
                self.memo.probes += 1;
                self.seen_is_current = false;
            }
            Event::RefreshRefused(result) => self.refresh_failed(result, now),
            Event::Failed(task, reason) => self.failed(task, reason, now),
            Event::Dependents(all) => self.memo.dependents = Some((all, now).into()),
            Event::TurnedAway(names) => {
                (self.memo.turned_away, self.memo.gate_opened) = (names, false)
            }
            Event::Deferred => {
                (self.memo.deferred, self.memo.resumed) = (true, false);
                // A trigger may have fired just before.
                (self.seen_is_current, self.memo.dependents) = (false, None);
            }
            Event::Resumed => (self.memo.deferred, self.memo.resumed) = (false, true),
            Event::BroughtBack => {
                self.memo.brought_back = self.ledger.iter().any(|it| !it.took_down.is_empty());
                self.seen_is_current = false;
                if self.is_on_trial() {
                    (self.memo.reached, self.memo.history) = (Reached::Nothing, None);
                }
            }
            Event::Swapped { dropped } => {
                (self.memo.superseded, self.memo.dropped) = (None, dropped);
                self.memo.written = dropped && self.held.is_some();
                self.outdate();
            }
        }
    }

    pub fn run(&self) -> Option<&Run> {
        self.ledger.as_ref().map(|ledger| &ledger.run)
    }

    fn job_ended(&mut self, id: u32, result: String, now: Time) {
        self.seen_is_current = false;
        if let Some(&Refresh::Queued { job, digest }) = self.memo.refresh.as_deref()
            && job == id
        {
            self.memo.refresh = (result == "done").then(|| Refresh::Done(digest).into());
            return match result.as_str() {
                "done" | "canceled" => self.succeeded(Task::Refresh),
                _ => self.refresh_failed(result, now),
            };
        }
        if self.memo.job != Some(id) {
            return;
        }
        (self.memo.job_ended_at, self.memo.quiet_since) = (now, now);
        let starting = matches!(self.run(), Some(Run::Owed { .. } | Run::Starting { .. }));
        match result.as_str() {
            "dependency" if starting => self.failed(Task::Start, Reason::DependencyFailed, now),
            "assert" if starting => self.failed(Task::Start, Reason::AssertionFailed, now),
            "done" | "canceled" => {}
            _ if starting => {}
            other => {
                let error = format!("its stop job ended with the result {other}");
                self.failed(Task::Stop, Reason::StopRefused { error }, now);
                self.memo.job = None;
            }
        }
        self.memo.job_result = Some(result);
    }

    fn refresh_failed(&mut self, result: String, now: Time) {
        let reason = match self.ledger.as_ref().and_then(|it| it.reloading) {
            Some(Reloading::Owed { .. }) => Reason::ConfigRefused { result },
            _ => Reason::ReloadFailed { result },
        };
        self.failed(Task::Refresh, reason, now);
    }

    fn fetched(&mut self, assets: &[Asset], outcome: Result<(), Reason>, now: Time) {
        let is_answered = |it: &&mut FetchAhead| std::slice::from_ref(&it.asset) == assets;
        if let Some(ahead) = self.ahead.as_deref_mut().filter(is_answered) {
            ahead.outcome = Some(outcome.clone());
        }
        // The answer may be for a version that has been overtaken.
        let Some(mut fetch) = self.fetch.take_if(|it| it.assets == assets) else {
            return;
        };
        match outcome {
            Ok(()) => {
                fetch.is_done = true;
                self.fetch = Some(fetch);
                self.succeeded(Task::Fetch);
            }
            Err(reason) if self.files().is_some_and(|it| it.assets == assets) => {
                self.failed(Task::Fetch, reason, now);
            }
            Err(_) => {}
        }
    }

    fn saved(&mut self, entry: Option<Entry>) {
        let new = entry.map(|entry| match &self.assignment {
            Some((_, files)) if files.entry == entry => files.clone(),
            _ => Files::after(entry, self.held.as_deref()).into(),
        });
        let old = std::mem::replace(&mut self.held, new);
        let closed = self.ledger.as_ref().filter(|ledger| ledger.closed);
        // Only then is it certain which files the unit directory has.
        let is_loaded = |it: &Files| closed.is_some_and(|ledger| ledger.extras == Some(it.extras));
        self.memo.superseded = old.filter(|old| old.entry.stopping && is_loaded(old));
        // A generator that has read the old snapshot is done by the time that systemd answers.
        self.seen_is_current &= self.memo.superseded.is_none();
        (self.memo.saved, self.memo.reloaded) = (true, false);
        (self.memo.dropped, self.memo.links_dropped) = (false, false);
        self.succeeded(Task::Save);
    }

    fn recorded(&mut self, ledger: Option<Ledger>) {
        self.succeeded(Task::Record);
        let old = std::mem::replace(&mut self.ledger, ledger);
        let closed = |ledger: &Option<Ledger>| ledger.as_ref().is_some_and(|ledger| ledger.closed);
        if closed(&self.ledger) && !closed(&old) {
            // A neighbour may have started the unit just before the gate closed.
            self.seen_is_current = false;
            self.memo = Memo {
                dependents: self.memo.dependents.take(),
                deferred: self.memo.deferred,
                links_dropped: self.memo.links_dropped,
                ..Memo::default()
            };
            self.trouble = None;
        }
        self.forget_after(old.as_ref());
        if old.as_ref().is_some_and(|it| it.on_trial) && !self.is_on_trial() {
            self.succeeded(Task::Start);
        }
        let same_run = |new: &Ledger| {
            // A claimed run that is owed answers further requests too.
            let is_claimed = new.may_run && matches!(new.run, Run::Owed { .. });
            old.as_ref()
                .is_some_and(|old| old.run == new.run && (old.start == new.start || is_claimed))
        };
        let Some(new) = self.ledger.as_ref().filter(|new| !same_run(new)) else {
            return;
        };
        if matches!(new.run, Run::Starting { .. }) {
            // The job that was found under way is the one whose end counts.
            let found = self.seen.as_ref().and_then(|seen| seen.job);
            self.memo.job = self.memo.job.or(found.map(|job| job.id));
            return;
        }
        let owed = matches!(new.run, Run::Owed { .. });
        (self.memo.job, self.memo.job_result, self.memo.history) = (None, None, None);
        (self.memo.unsent, self.memo.proven, self.memo.fenced_out) = (owed, false, false);
        self.memo.probes = 0;
        self.fetch.take_if(|it| owed && it.is_done);
        // A start joins one that is under way, and systemd does not announce its state again.
        let joined = self.seen.as_ref().filter(|it| it.has_job(JobKind::Start));
        self.memo.reached = joined.map_or(Reached::Nothing, |seen| seen.state.into());
        self.memo.last_failure = None;
        // A run may have ended before the start counts.
        if !matches!(old.map(|it| it.run), Some(Run::Starting { .. })) {
            self.memo.restarts = Restarts::default();
        }
        if !owed {
            self.succeeded(Task::Start);
            self.succeeded(Task::Stop);
        }
    }

    /// Drops what was known for a step that the new ledger has left behind.
    fn forget_after(&mut self, old: Option<&Ledger>) {
        let (memo, new) = (&mut self.memo, self.ledger.as_ref());
        let both = |test: fn(&Ledger) -> bool| (old.is_some_and(test), new.is_some_and(test));
        let (waited, waits) = both(|it| it.waits_since.is_some());
        let prepares = new.is_some_and(|it| it.closed || it.deferring) || waits;
        if !prepares || (waited && !waits) {
            memo.dependents = None;
        }
        if !new.is_some_and(|it| it.deferring) {
            (memo.deferred, memo.resumed) = (false, false);
        }
        if both(|it| it.extras.is_none()) == (false, true) {
            memo.reloaded = false;
        }
        memo.gate_opened |=
            old.is_some_and(|it| !it.closed) && both(|it| it.confirmed) == (false, true);
        (memo.turned_away).retain(|name| new.is_some_and(|it| !it.took_down.contains_key(name)));
        memo.brought_back &= new.is_some_and(|it| !it.took_down.is_empty());
        let read = |it: &Ledger| (it.discovered, it.reloading, it.version);
        if old.map(read) != new.map(read) {
            memo.refresh = None;
            self.trouble.take_if(|it| it.task == Task::Refresh);
        }
        memo.left_cut = new.is_none() && old.is_some_and(|it| it.cut);
    }

    fn failed(&mut self, task: Task, reason: Reason, now: Time) {
        self.memo.dependents = None;
        let (first, slowest) = match task {
            Task::Fetch => (FIRST_FETCH_RETRY, SLOWEST_FETCH_RETRY),
            _ => (FIRST_RETRY, SLOWEST_RETRY),
        };
        let delay = match &self.trouble {
            Some(last) if last.task == task => (last.delay * 2).min(slowest),
            _ => first,
        };
        self.trouble = Some(Box::new(Trouble {
            task,
            reason,
            until: now + delay,
            delay,
        }));
    }

    pub fn succeeded(&mut self, task: Task) {
        self.trouble.take_if(|trouble| trouble.task == task);
    }
}
