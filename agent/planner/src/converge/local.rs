//! All that a machine knows about one unit, and how events change it.

use super::files::Files;
use super::node::{Event, Task};
use super::observed::{History, JobKind, Ledger, Reached, Run, Seen, Source};
use crate::Time;
use fleet_model::readiness::ActiveState;
use fleet_model::{Assignment, Reason};
use std::sync::Arc;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Keeps a hopeless unit cheap, and a mended one from waiting long.
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct Local {
    pub assignment: Option<(Assignment, Arc<Files>)>,
    /// It has an assignment that cannot be read, so it is left as it is.
    pub aside: bool,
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
    pub trouble: Option<Trouble>,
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
    pub quiet_since: Time,
    pub proven: bool,
    pub fenced_out: bool,
    /// How far the start that was last owed has got.
    pub reached: Reached,
    /// systemd's account of the last failure, which it drops as soon as the unit runs again.
    pub last_failure: Option<String>,
    /// The state that systemd announced at the end of a run, until the next run is active.
    pub ended_as: Option<ActiveState>,
    /// The last run that `Restart=` followed was a whole one, and ended well.
    pub ended_well: bool,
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
    fn inspected(&mut self, seen: Seen) {
        if matches!(self.run(), Some(Run::Starting { .. })) && self.memo.job.is_none() {
            self.memo.job = seen.job.map(|job| job.id);
        }
        self.memo.reached = self.memo.reached.max(seen.state.into());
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
        // An announcement is better evidence: the next run may begin between two questions.
        if seen.awaits_restart && self.memo.ended_as.is_none() {
            let run = seen.up_since.zip(seen.ended_at);
            let ran_for = run.and_then(|(from, to)| to.checked_sub(from));
            self.memo.ended_well = seen.failure.is_none() && self.is_whole_run(ran_for);
        }
        self.seen_is_brief = self.is_changing() && (seen.is_busy() || seen.has_failed());
        (self.seen, self.seen_is_current) = (Some(seen), true);
    }

    fn entered(&mut self, state: ActiveState) {
        self.memo.reached = self.memo.reached.max(state.into());
        match state {
            ActiveState::Active => self.memo.ended_as = None,
            ActiveState::Failed => self.memo.ended_as = Some(state),
            // A service also passes through this state on its way from a failure to the next run.
            ActiveState::Inactive => self.memo.ended_as = self.memo.ended_as.or(Some(state)),
            _ => {}
        }
    }

    /// Whether a run of that length was long enough to be ready.
    fn is_whole_run(&self, ran_for: Option<Duration>) -> bool {
        let both = ran_for.zip(self.held.as_ref());
        both.is_some_and(|(time, held)| time >= held.nature.recovery_time())
    }

    pub fn is_fenced(&self) -> bool {
        // Until a reload, systemd has the last drop-ins, and those may have been fenced.
        let loaded = self.ledger.as_ref().and_then(|ledger| ledger.extras);
        if loaded.is_some() && loaded != self.held.as_ref().map(|held| held.extras) {
            return true;
        }
        let drop_ins = self
            .held
            .iter()
            .flat_map(|held| held.entry.drop_ins.get(super::DROP_IN));
        drop_ins
            .into_iter()
            .any(|text| text.contains(super::LEASE_UNIT))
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
        let ends = |held: &Files| {
            let file = held.file();
            let last = |key| file.values("Service", key).last();
            last("Type") == Some("oneshot")
                && last("RemainAfterExit")
                    .is_none_or(|word| ["no", "false", "off", "0"].contains(&word))
        };
        self.held.as_deref().is_some_and(ends)
    }

    pub fn outdate(&mut self) {
        (self.seen_is_current, self.source_is_current) = (false, false);
    }

    pub fn observe(&mut self, event: Event, now: Time) {
        match event {
            Event::Inspected(seen, source) => {
                self.inspected(seen);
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
            Event::Entered(state) => self.entered(state),
            Event::AwaitsRestart { ran_for } => {
                let clean = self.memo.ended_as == Some(ActiveState::Inactive);
                self.memo.ended_well = clean && self.is_whole_run(ran_for);
                // The state may be the same again, but the count and the times are not.
                self.seen_is_current = false;
            }
            Event::JobEnded { id, result } => self.job_ended(id, result, now),
            Event::InstanceChanged => self.seen_is_current = false,
            Event::History(history) => self.memo.history = Some(history),
            Event::Saved(entry) => {
                self.held = entry.map(|entry| match &self.assignment {
                    Some((_, files)) if files.entry == entry => files.clone(),
                    _ => Files::after(entry, self.held.as_deref()).into(),
                });
                (self.memo.saved, self.memo.reloaded) = (true, false);
                self.succeeded(Task::Save);
            }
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
                self.memo.history = None;
                (self.memo.unsent, self.seen_is_current) = (false, false);
            }
            Event::Unanswered => {
                (self.memo.unsent, self.memo.history) = (false, None);
                self.seen_is_current = false;
            }
            Event::Reset => (self.memo.reset, self.seen_is_current) = (true, false),
            Event::Probed { settled } => {
                (self.memo.proven, self.memo.quiet_since) = (settled, now);
                self.seen_is_current = false;
            }
            Event::Failed(task, reason) => self.failed(task, reason, now),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        self.ledger.as_ref().map(|ledger| &ledger.run)
    }

    fn job_ended(&mut self, id: u32, result: String, now: Time) {
        self.seen_is_current = false;
        if self.memo.job != Some(id) {
            return;
        }
        self.memo.quiet_since = now;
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

    fn recorded(&mut self, ledger: Option<Ledger>) {
        self.succeeded(Task::Record);
        let old = std::mem::replace(&mut self.ledger, ledger);
        let closed = |ledger: &Option<Ledger>| ledger.as_ref().is_some_and(|ledger| ledger.closed);
        if closed(&self.ledger) && !closed(&old) {
            // A neighbour may have started the unit just before the gate closed.
            self.seen_is_current = false;
            self.memo = Memo::default();
            self.trouble = None;
        }
        let same_run = |new: &Ledger| {
            old.as_ref()
                .is_some_and(|old| (&old.run, old.start) == (&new.run, new.start))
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
        // A start joins one that is under way, and systemd does not announce its state again.
        let joined = self.seen.as_ref().filter(|it| it.has_job(JobKind::Start));
        self.memo.reached = joined.map_or(Reached::Nothing, |seen| seen.state.into());
        (self.memo.last_failure, self.memo.ended_as) = (None, None);
        if !owed {
            self.succeeded(Task::Start);
            self.succeeded(Task::Stop);
        }
    }

    fn failed(&mut self, task: Task, reason: Reason, now: Time) {
        let delay = match &self.trouble {
            Some(last) if last.task == task => (last.delay * 2).min(SLOWEST_RETRY),
            _ => FIRST_RETRY,
        };
        self.trouble = Some(Trouble {
            task,
            reason,
            until: now + delay,
            delay,
        });
    }

    pub fn succeeded(&mut self, task: Task) {
        self.trouble.take_if(|trouble| trouble.task == task);
    }
}
