//! The machine's verdict on one copy. No other code decides whether a copy is ready.

use super::check;
use super::files::Files;
use super::keep::{launched, owes_stop};
use super::local::Local;
use super::nature::Nature;
use super::node::Node;
use super::observed::{CheckState, JobKind, Ledger, Reloading, Run, Seen};
use crate::Time;
use fleet_model::once::Outcome;
use fleet_model::readiness::{ActiveState, Readiness, Role};
use fleet_model::{Assignment, Progress, Reason, Step, UnitName};

pub(super) struct Verdict {
    pub readiness: Readiness,
    /// When the copy will be ready, if nothing happens to it.
    pub until: Option<Time>,
}

impl From<Readiness> for Verdict {
    fn from(readiness: Readiness) -> Self {
        let until = None;
        Self { readiness, until }
    }
}

pub(super) fn judge(local: &Local, progress: &Progress, node: &Node, now: Time) -> Verdict {
    if node.fitness.systemd_trouble().is_some() {
        return Readiness::Unknown.into();
    }
    let Some((assignment, files)) = local.wanted().filter(|_| !node.shutting_down) else {
        return match node.shutting_down || node.has_word_on(local) {
            true => Readiness::Leaving.into(),
            false => Readiness::Unknown.into(),
        };
    };
    let copy = Copy::of(assignment, files, local, node, now);
    let readiness = match (progress, &copy) {
        (Progress::Settled | Progress::Working(_), Some(copy)) if copy.goes_on_as_before() => {
            Readiness::Starting
        }
        (Progress::Settled, Some(copy)) => return copy.by_state(),
        // A change that needs no restart takes nothing from a copy that serves.
        (
            Progress::Working(_)
            | Progress::Blocked(
                Reason::DiskTrouble { .. }
                | Reason::SystemdTrouble { .. }
                | Reason::ReloadFailed { .. },
            ),
            Some(copy),
        ) if copy.stays_up() => return copy.by_state(),
        (Progress::Blocked(Reason::DependencyFailed), _)
            if may_lack_the_lease(assignment, local, node) =>
        {
            Readiness::Unknown
        }
        (Progress::Blocked(Reason::MemberNotLoaded { member }), _)
            if waits_for_the_machine(member, node) =>
        {
            Readiness::Unknown
        }
        // What runs may be ours, and serve.
        (Progress::Blocked(Reason::Shadowed { .. }), Some(copy)) if copy.seen.is_busy() => {
            Readiness::Unknown
        }
        (Progress::Blocked(reason), _) => Readiness::of_blocked(reason),
        (Progress::Working(Step::Stopping | Step::Removing), _) => Readiness::Leaving,
        (_, Some(copy)) if copy.must_stop() && copy.seen.is_busy() => Readiness::Leaving,
        _ => Readiness::Starting,
    };
    readiness.into()
}

/// Whether the copy that runs serves, though it has yet to get what its assignment asks for. That
/// takes no stop yet, and so must not take it out of traffic.
pub(super) fn serves_meanwhile(local: &Local, node: &Node, now: Time) -> bool {
    let Some(copy) = Copy::running(local, node, now) else {
        return false;
    };
    let was_reloaded =
        matches!(copy.ledger.reloading, Some(Reloading::DoneAt(_))) && copy.stays_up();
    !node.shutting_down
        && (copy.goes_on_as_before() || was_reloaded)
        && copy.by_its_run().readiness == Readiness::Ready
}

/// Whether the copy that runs has failed, or has yet to pass its check.
pub(super) fn is_unwell(local: &Local, node: &Node, now: Time) -> bool {
    let verdict = Copy::running(local, node, now).map(|it| it.by_its_run().readiness);
    matches!(verdict, Some(Readiness::Unhealthy(_)))
        || check::of(local).is_some_and(|it| it.state == CheckState::Waiting)
}

/// A fenced unit depends on the lease unit, and systemd does not say which dependency failed.
fn may_lack_the_lease(assignment: &Assignment, local: &Local, node: &Node) -> bool {
    let persists = local.trouble.as_ref().is_some_and(|it| it.persists());
    assignment.fenced && !(node.confirmed && persists)
}

fn waits_for_the_machine(name: &UnitName, node: &Node) -> bool {
    let trouble = node.units.get(name).and_then(|it| it.trouble.as_ref());
    trouble.is_some_and(|it| Readiness::of_blocked(&it.reason) == Readiness::Unknown)
}

/// A wanted unit that is on the machine.
struct Copy<'a> {
    assignment: &'a Assignment,
    files: &'a Files,
    local: &'a Local,
    seen: &'a Seen,
    ledger: &'a Ledger,
    node: &'a Node,
    now: Time,
}

impl<'a> Copy<'a> {
    fn of(
        assignment: &'a Assignment,
        files: &'a Files,
        local: &'a Local,
        node: &'a Node,
        now: Time,
    ) -> Option<Self> {
        let (seen, ledger) = local.seen.as_ref().zip(local.ledger.as_ref())?;
        Some(Self {
            assignment,
            files,
            local,
            seen,
            ledger,
            node,
            now,
        })
    }

    /// With the version that the machine has, in place of the one that it is to get.
    fn running(local: &'a Local, node: &'a Node, now: Time) -> Option<Self> {
        Self::of(&local.wanted()?.0, local.held.as_ref()?, local, node, now)
    }

    fn nature(&self) -> &Nature {
        &self.files.nature
    }

    fn is_launched(&self) -> bool {
        launched(self.assignment)
    }

    fn must_prove_itself(&self) -> bool {
        self.is_launched() || self.ledger.on_trial
    }

    /// What runs, if anything does, is not what the assignment asks for.
    fn must_stop(&self) -> bool {
        let marked = self.local.held.as_ref().is_some_and(|it| it.entry.stopping);
        marked
            || self.ledger.closed
            || self.ledger.version != self.files.version
            || self.ledger.run == Run::Stopping
            || (owes_stop(self.assignment, self.ledger) && !self.node.adopting)
    }

    /// It runs, and its next version waits for assets, or needs only a reload.
    fn goes_on_as_before(&self) -> bool {
        let held = self.local.held.as_ref().filter(|it| !it.entry.stopping);
        let is_open = held.is_some() && !self.ledger.closed && self.ledger.run == Run::Rest;
        let wanted = self.local.files();
        let will_reload = held.zip(wanted).is_some_and(|(held, wanted)| {
            self.ledger.version != wanted.version && held.process_version == wanted.process_version
        });
        let reloads =
            (will_reload || self.ledger.owes_reload()) && !owes_stop(self.assignment, self.ledger);
        is_open && self.seen.is_up() && (self.local.awaits_assets() || reloads)
    }

    fn stays_up(&self) -> bool {
        self.seen.is_up()
            && self.ledger.run == Run::Rest
            && !self.must_stop()
            && !self.local.memo.fenced_out
    }

    /// For a copy that the agent has nothing more to do about.
    fn by_state(&self) -> Verdict {
        let verdict = self.by_its_run();
        // New settings must prove themselves too, for as long as a check needs to find fault.
        let trial = (self.nature().ready_time).max(self.files.serving.time_to_fail());
        match self.ledger.reloading {
            Some(Reloading::DoneAt(at))
                if verdict.readiness == Readiness::Ready && self.now < at + trial =>
            {
                Verdict {
                    readiness: Readiness::Starting,
                    until: Some(at + trial),
                }
            }
            _ => verdict,
        }
    }

    fn by_its_run(&self) -> Verdict {
        let seen = self.seen;
        if let Some(readiness) = self.by_its_one_run().or_else(|| self.by_check()) {
            return readiness.into();
        }
        if let Some(detail) = self.local.fresh_failure(seen) {
            return unhealthy(detail, !seen.has_failed()).into();
        }
        let restarts = &self.local.memo.restarts;
        let goes_on = seen.is_busy() && !seen.has_job(JobKind::Stop);
        if let Some(since) = restarts.cycling_since.filter(|_| goes_on) {
            return self.cycling(since);
        }
        let readiness = match seen.state {
            _ if seen.has_job(JobKind::Stop) => Readiness::Leaving,
            ActiveState::Active => return self.up(),
            _ if seen.awaits_restart && restarts.ended_well => Readiness::Done,
            _ if seen.awaits_restart => unhealthy(ENDS_EARLY, true),
            _ if !seen.is_busy() && !self.ledger.on_trial => self.at_rest(),
            state => self.recovering().unwrap_or(match state {
                _ if !self.must_prove_itself() => Readiness::Stopped,
                ActiveState::Deactivating if self.nature().role != Role::Job => Readiness::Leaving,
                _ => Readiness::Starting,
            }),
        };
        readiness.into()
    }

    /// systemd knows nothing of a run on another machine, or before a reboot.
    fn by_its_one_run(&self) -> Option<Readiness> {
        let attempt = self
            .ledger
            .attempt
            .as_ref()
            .filter(|_| self.is_launched())?;
        Some(match attempt.outcome {
            Outcome::Done => Readiness::Done,
            Outcome::NotRun if self.ledger.skipped => Readiness::Skipped,
            _ => Readiness::Starting,
        })
    }

    /// `None` if the check has nothing against the copy.
    fn by_check(&self) -> Option<Readiness> {
        let check = check::of(self.local)?;
        match check.state {
            // What counts against a forwarder is in the progress.
            CheckState::Passing | CheckState::ForwarderExited { .. } => None,
            CheckState::Waiting => self.recovering().or(Some(Readiness::Starting)),
            CheckState::Leaving => Some(Readiness::Leaving),
            CheckState::Failing => Some(Readiness::Unhealthy(Reason::CheckFailed {
                answer: check.answer.clone(),
            })),
        }
    }

    /// No run of it lasts long enough to be ready, so the series of good runs must. One that ends
    /// at once meets its start limit sooner.
    fn cycling(&self, since: Time) -> Verdict {
        let ready_at = since + self.nature().recovery_time();
        match self.seen.is_up() {
            _ if self.now < ready_at => Verdict {
                readiness: Readiness::Starting,
                until: Some(ready_at),
            },
            true => Readiness::Ready.into(),
            false => Readiness::Done.into(),
        }
    }

    fn up(&self) -> Verdict {
        let (meanwhile, wait) = match self.recovering() {
            Some(unhealthy) => (unhealthy, self.nature().recovery_time()),
            None if self.must_prove_itself() => (Readiness::Starting, self.nature().ready_time),
            None => return Readiness::Ready.into(),
        };
        match self.seen.up_since {
            Some(since) if self.now < since + wait => Verdict {
                readiness: meanwhile,
                until: Some(since + wait),
            },
            None if !wait.is_zero() => meanwhile.into(),
            _ => Readiness::Ready.into(),
        }
    }

    fn at_rest(&self) -> Readiness {
        if !self.is_launched() {
            Readiness::Stopped
        } else if self.ledger.skipped {
            Readiness::Skipped
        } else if self.nature().role == Role::Job {
            Readiness::Done
        } else if self.fell_with_a_fenced_unit() {
            Readiness::Unknown
        } else {
            unhealthy(ENDS_EARLY, false)
        }
    }

    /// If this run follows one that went wrong, the verdict until it has proved itself.
    fn recovering(&self) -> Option<Readiness> {
        let last_failure = self.local.memo.last_failure.as_deref();
        if self.seen.restarts > 0 && !self.local.memo.restarts.ended_well {
            return Some(unhealthy(last_failure.unwrap_or(ENDS_EARLY), true));
        }
        // A trigger runs a failing service again and again, with no restart to count.
        let detail = last_failure.filter(|_| !self.is_launched())?;
        Some(unhealthy(detail, false))
    }

    fn fell_with_a_fenced_unit(&self) -> bool {
        let is_fenced_out = |name: &UnitName| {
            let other = self.node.units.get(name);
            other.is_some_and(|it| it.memo.fenced_out || it.run() == Some(&Run::Fenced))
        };
        self.files.wiring.stops_with.iter().any(is_fenced_out)
    }
}

const ENDS_EARLY: &str = "it did not stay active";

fn unhealthy(detail: &str, restarting: bool) -> Readiness {
    Readiness::Unhealthy(Reason::Failed {
        detail: detail.to_owned(),
        restarting,
    })
}
