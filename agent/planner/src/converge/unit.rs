//! One unit's next step, up to the point where it is on the machine and in the ledger.

use super::change::Change;
use super::files::Files;
use super::links::Links;
use super::local::Local;
use super::node::{Node, Task};
use super::observed::{Dependents, JobKind, Ledger, Origin, Run, Seen, Source};
use super::{assets, in_place, keep, leave, once, triggers};
use crate::Time;
use fleet_generator::Entry;
use fleet_model::assets::Asset;
use fleet_model::readiness::LoadState;
use fleet_model::{Cause, Hash, Link, Progress, Reason, Step, UnitName};
use std::collections::BTreeMap;
use std::time::Duration;

const PATIENCE_FOR_THE_STORE: Duration = Duration::from_secs(5);

pub(super) enum Next {
    History(Vec<UnitName>),
    Fetch(Vec<Asset>),
    Save(Option<Entry>),
    Record(Option<Ledger>),
    Write,
    Unlink,
    Stop(Option<Cause>),
    Start {
        reset: bool,
    },
    ResetFailed,
    Probe,
    /// Run its `ExecReload=`, for the lists and settings with this digest.
    Refresh(Hash),
    Reload,
    AskDependents,
    AskTurnedAway,
    /// Defer the starts of the unit, and of these.
    Defer(Vec<UnitName>),
    Resume,
    BringBack(Vec<UnitName>),
    Swap,
    /// Of a trigger: it starts once its unit has stopped.
    AwaitItsUnit,
    /// Nothing to do until an event, or the given time.
    Rest(Progress, Option<Time>),
    /// Not wanted, and not here.
    Gone,
}

impl Next {
    pub fn working(step: Step) -> Self {
        Self::Rest(Progress::Working(step), None)
    }

    pub fn blocked(reason: Reason) -> Self {
        Self::Rest(Progress::Blocked(reason), None)
    }

    pub fn record(ledger: Ledger) -> Self {
        Self::Record(Some(ledger))
    }

    fn task(&self) -> Option<Task> {
        match self {
            Self::Fetch(_) => Some(Task::Fetch),
            Self::Save(_) => Some(Task::Save),
            Self::Record(_) => Some(Task::Record),
            Self::Write | Self::Unlink => Some(Task::Write),
            Self::Reload => Some(Task::Reload),
            Self::Stop(_) | Self::Defer(_) => Some(Task::Stop),
            Self::Start { .. } => Some(Task::Start),
            Self::Refresh(_) => Some(Task::Refresh),
            _ => None,
        }
    }
}

/// Everything that a decision about one unit may look at.
pub(super) struct Case<'a> {
    pub name: &'a UnitName,
    pub local: &'a Local,
    pub seen: &'a Seen,
    pub source: &'a Source,
    pub node: &'a Node,
    pub links: &'a Links<'a>,
    pub now: Time,
}

pub(super) fn next<'a>(
    name: &'a UnitName,
    local: &'a Local,
    node: &'a Node,
    links: &'a Links<'a>,
    now: Time,
) -> Next {
    if !local.is_here() && local.wanted().is_none() {
        return Next::Gone;
    }
    if node.shutting_down {
        return Next::blocked(Reason::ShuttingDown);
    }
    let (Some(seen), Some(source)) = (&local.seen, &local.source) else {
        return Next::working(Step::Loading);
    };
    let case = Case {
        name,
        local,
        seen,
        source,
        node,
        links,
        now,
    };
    let next = case.decide();
    match &local.trouble {
        Some(trouble) if next.task() == Some(trouble.task) && now < trouble.until => Next::Rest(
            Progress::Blocked(trouble.reason.clone()),
            Some(trouble.until),
        ),
        _ => next,
    }
}

impl Case<'_> {
    pub fn has_word(&self) -> bool {
        self.node.has_word_on(self.local)
    }

    /// The snapshot may be out of date, so the store gets a moment to speak before it is followed.
    pub fn await_word(&self, step: Step) -> Option<Next> {
        let until = self.node.began + PATIENCE_FOR_THE_STORE;
        (self.now < until).then_some(Next::Rest(Progress::Working(step), Some(until)))
    }

    /// What would stop with the unit, if systemd has been asked. An answer from the pause before a
    /// retry is too old for that retry: it would bring back what someone has stopped meanwhile.
    pub fn dependents(&self) -> Option<&Dependents> {
        let (dependents, answered_at) = self.local.memo.dependents.as_deref()?;
        let retry_at = self.local.trouble.as_ref().map(|it| it.until);
        let is_stale = retry_at.is_some_and(|at| *answered_at < at && at <= self.now);
        (!is_stale).then_some(dependents)
    }

    /// The reason, if it runs while another file hides ours. It cannot be stopped then, and what
    /// runs may be our last version, so a stop, an update or a move stays owed.
    pub fn runs_hidden(&self) -> Option<Reason> {
        shadow(self.source).filter(|_| self.seen.is_busy())
    }

    fn decide(&self) -> Next {
        let Local {
            held, ledger, memo, ..
        } = self.local;
        if self.local.wanted().is_some_and(|(_, it)| it.lacks_ports()) {
            return Next::blocked(Reason::NoFreePort);
        }
        let Some(ledger) = ledger else {
            return match (held, self.local.wanted()) {
                (Some(_), None) if self.is_withdrawn_unrecorded() => Next::Save(None),
                (Some(held), _) => self.first_record(held),
                (None, Some((_, files))) => self.admit(files),
                (None, None) => Next::Gone,
            };
        };
        if let Some(held) = held.as_ref().filter(|held| held.version == ledger.version) {
            match &self.source.origin {
                Origin::Legacy(hash) if *hash == held.text && ledger.extras.is_none() => {
                    return Next::Unlink;
                }
                // Also on the way out: a unit whose file has gone would lose its stop commands.
                Origin::Nobody if !memo.written && (!ledger.closed || self.seen.is_busy()) => {
                    return Next::Write;
                }
                // systemd 257 takes a running unit's file back only on a reload.
                Origin::Ours if self.seen.load_state == LoadState::Error && !memo.reloaded => {
                    return Next::Reload;
                }
                _ => {}
            }
        }
        if let Some(next) = once::follow(self, ledger) {
            return next;
        }
        let stopping = ledger.closed || held.as_ref().is_some_and(|held| held.entry.stopping);
        if !stopping && let Some(next) = triggers::take_over(self, ledger) {
            return next;
        }
        match self.local.wanted() {
            Some((assignment, files)) if !stopping && files.version == ledger.version => {
                keep::next(self, assignment, files, ledger)
            }
            Some((assignment, files)) if !stopping => {
                let next = self.runs_hidden().map(Next::blocked);
                // A stop waits for nothing.
                let is_update = leave::change(self, ledger) == Change::Update;
                let next =
                    next.or_else(|| is_update.then(|| assets::fetch_for_update(self, files))?);
                let next = next.or_else(|| in_place::update(self, assignment, files, ledger));
                next.unwrap_or_else(|| leave::next(self, ledger))
            }
            // With no word from the store, the unit stays as it is. A removal that was under way
            // goes on, though, and may take it down.
            None if !stopping && !self.has_word() => {
                let next = keep::taken_down(self, ledger);
                let next = next.or_else(|| keep::met_a_gate(self, ledger));
                let next = next.or_else(|| triggers::resume(self, ledger));
                let next = next.or_else(|| keep::load_unasked(self));
                let next = next.or_else(|| keep::start_unasked(self, ledger));
                next.unwrap_or(Next::Rest(Progress::Settled, None))
            }
            _ => leave::next(self, ledger),
        }
    }

    /// The unit got no further than the snapshot, so it can leave without a ledger.
    fn is_withdrawn_unrecorded(&self) -> bool {
        let stuck = self.local.failed_at(Task::Record) || self.local.failed_at(Task::Save);
        self.has_word() && stuck && self.source.origin == Origin::Nobody && !self.seen.is_busy()
    }

    fn admit(&self, files: &Files) -> Next {
        match admission(files, self.seen, self.source) {
            Ok(()) => (assets::fetch(self, files))
                .unwrap_or_else(|| Next::Save(Some(files.entry.clone()))),
            Err(reason) => Next::blocked(reason),
        }
    }

    /// The unit is in the snapshot but not in the ledger: it is new, or the machine has booted.
    fn first_record(&self, held: &Files) -> Next {
        let mut ledger = self.fresh_ledger(held);
        match self.source.origin {
            Origin::Nobody if self.links_need_reload(held) => ledger.extras = None,
            // fleet 1.0 started whatever was launched.
            Origin::Legacy(_) => {
                let launched = self
                    .local
                    .wanted()
                    .is_some_and(|(assignment, _)| keep::launched(assignment));
                ledger.start = if launched { held.entry.start } else { 0 };
                ledger.extras = None;
            }
            Origin::Ours if self.local.memo.saved => ledger.extras = None,
            // The gate opens as a step of its own, which mends what it did while it was shut.
            Origin::Ours if held.needs_confirming() => ledger.confirmed = false,
            // A start by fleet-units.target counts as the start that was asked for.
            Origin::Ours if held.entry.boot => {
                if self.seen.has_job(JobKind::Start) {
                    ledger.run = Run::Starting { since: Time::ZERO };
                } else if !self.seen.is_busy() {
                    match self.local.memo.history {
                        None => return Next::History(held.wiring.requires.clone()),
                        Some(history) if history.ran_at.is_none() => return Next::record(ledger),
                        Some(history) => ledger.skipped = held.nature.was_skipped(history.reached),
                    }
                }
                ledger.start = held.entry.start;
            }
            _ => {}
        }
        Next::record(ledger)
    }

    pub fn fresh_ledger(&self, held: &Files) -> Ledger {
        Ledger {
            text: held.text,
            version: held.version,
            extras: Some(held.extras),
            closed: false,
            confirmed: self.node.confirmed && self.local.wanted().is_some(),
            start: 0,
            stop: held.entry.stop,
            run: Run::Rest,
            skipped: false,
            stopped_at: Some(Time::ZERO),
            took_down: BTreeMap::new(),
            deferring: false,
            waits_since: None,
            timed: false,
            cut: false,
            stays_up: false,
            on_trial: false,
            cycling_since: None,
            start_held: keep::holds_start(self),
            discovered: None,
            reloading: None,
            attempt: None,
            may_run: false,
        }
    }

    /// systemd reads a unit's links when it loads the unit, so only a link onto a unit that is
    /// arriving too takes effect without a reload.
    fn links_need_reload(&self, held: &Files) -> bool {
        held.entry.links.iter().any(|link| {
            let other = self.node.units.get(link.other());
            let arriving =
                other.is_some_and(|other| other.held.is_some() && other.ledger.is_none());
            matches!(link, Link::Alias(_)) || !arriving
        })
    }
}

/// Whether a unit that is not here yet may take its name.
pub(super) fn admission(files: &Files, seen: &Seen, source: &Source) -> Result<(), Reason> {
    let taken = |by: &str| Err(Reason::NameTaken { by: by.to_owned() });
    match &source.origin {
        Origin::Nobody if seen.is_busy() && !is_free_slice(&files.entry.name) => {
            taken(Reason::WITH_NO_FILE)
        }
        Origin::Nobody | Origin::Ours => Ok(()),
        Origin::Legacy(hash) if *hash == files.text => Ok(()),
        Origin::Legacy(_) => taken("left by fleet 1.0, with another text"),
        Origin::Foreign(path) => taken(path),
        Origin::Invalid => Err(not_loaded(seen, source)),
    }
}

/// systemd makes a slice for any unit that names one, and needs no file for it.
fn is_free_slice(name: &UnitName) -> bool {
    name.kind() == "slice" && !["-", "system"].contains(&name.stem())
}

pub(super) fn not_loaded(seen: &Seen, source: &Source) -> Reason {
    Reason::NotLoaded {
        state: seen.load.clone(),
        error: source.error.clone(),
    }
}

/// The reason, if a file that is not fleet's has taken the place of a unit that is here.
pub(super) fn shadow(source: &Source) -> Option<Reason> {
    let by = match &source.origin {
        Origin::Foreign(path) => path.clone(),
        Origin::Legacy(_) => "a link of fleet 1.0's".to_owned(),
        _ => return None,
    };
    Some(Reason::Shadowed { by })
}
