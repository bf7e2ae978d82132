//! All that a machine knows about its units, and the events that it is told of.

use super::files::Files;
use super::fitness::Fitness;
use super::local::Local;
use super::observed::{History, Inquiry, Ledger, Run, Seen, Source};
use crate::Time;
use fleet_generator::Entry;
use fleet_model::readiness::ActiveState;
use fleet_model::{Assignment, Reason, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Node {
    /// Boxed, because half of a tree's slots stay empty.
    pub(super) units: BTreeMap<UnitName, Box<Local>>,
    /// A trusted store has said what belongs here, so a unit without an assignment must go.
    pub(super) has_assignments: bool,
    /// The assignments were read under a lease that, as far as the machine knows, still holds.
    pub(super) confirmed: bool,
    /// The assignments come from a store that was just accepted, whose counters mean nothing here.
    pub(super) adopting: bool,
    /// Units that are assigned here and have not arrived, since their assignments cannot be read.
    pub(super) unread: BTreeSet<UnitName>,
    pub(super) shutting_down: bool,
    pub(super) fitness: Fitness,
}

/// The actions that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Save,
    Record,
    Write,
    Reload,
    Stop,
    Start,
}

/// Something that happened to one unit.
#[derive(Clone, Debug)]
pub enum Event {
    Inspected(Seen, Option<Source>),
    /// systemd announced this state; `job` is 0 if there is none.
    Changed {
        active: String,
        sub: String,
        job: u32,
    },
    /// systemd announced this state. It may have passed before the unit can be inspected.
    Entered(ActiveState),
    /// systemd announced that `Restart=` will run it again. Its last run was active for that long.
    AwaitsRestart {
        ran_for: Option<Duration>,
    },
    JobEnded {
        id: u32,
        result: String,
    },
    /// Of a template: something happened to one of its instances.
    InstanceChanged,
    History(History),
    Saved(Option<Entry>),
    Recorded(Option<Ledger>),
    Written,
    Unlinked,
    /// systemd took the stop or start as this job.
    Queued(u32),
    /// The connection broke, and systemd may or may not have taken the job.
    Unanswered,
    Reset,
    Probed {
        settled: bool,
    },
    Failed(Task, Reason),
}

impl Node {
    /// A node as its snapshot and its ledger describe it.
    pub fn recover(
        snapshot: impl IntoIterator<Item = Entry>,
        ledger: impl IntoIterator<Item = (UnitName, Ledger)>,
    ) -> Self {
        let mut node = Self::default();
        for entry in snapshot {
            let local = node.units.entry(entry.name.clone()).or_default();
            local.held = Some(Files::stored(entry).into());
        }
        for (name, ledger) in ledger {
            node.units.entry(name).or_default().ledger = Some(ledger);
        }
        node
    }

    /// The content of the snapshot.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let held = self.units.values().filter_map(|local| local.held.as_ref());
        held.map(|files| &files.entry)
    }

    pub fn entry(&self, name: &UnitName) -> Option<&Entry> {
        Some(&self.units.get(name)?.held.as_ref()?.entry)
    }

    /// A start of the unit has been decided on, and its end has not been seen.
    pub fn is_starting(&self, name: &UnitName) -> bool {
        let run = self.units.get(name).and_then(|local| local.run());
        matches!(run, Some(Run::Owed { .. } | Run::Starting { .. }))
    }

    /// Whether the next reload may bind this unit to the lease unit while it runs. Only a start
    /// pulls that in, and systemd stops whatever is bound to an inactive unit.
    pub fn binds_running(&self, name: &UnitName) -> bool {
        self.units.get(name).is_some_and(|local| {
            let loaded = local.ledger.as_ref().and_then(|ledger| ledger.extras);
            let changed = loaded != local.held.as_ref().map(|held| held.extras);
            let runs = |seen: &Seen| seen.is_busy() && !seen.is_going_down();
            local.is_fenced() && changed && local.seen.as_ref().is_some_and(runs)
        })
    }

    /// The units that are on the machine.
    pub fn holdings(&self) -> impl Iterator<Item = &UnitName> {
        let here = self.units.iter().filter(|(_, local)| local.is_here());
        here.map(|(name, _)| name)
    }

    /// Takes all of the machine's assignments, read from a trusted store under a live lease.
    pub fn set_assignments(
        &mut self,
        assignments: &BTreeMap<UnitName, Assignment>,
        adopting: bool,
    ) {
        let has_new_lease = !self.confirmed;
        (self.has_assignments, self.confirmed, self.adopting) = (true, true, adopting);
        for (name, local) in &mut self.units {
            local.aside = false;
            // Starts that failed for want of the last lease say nothing of the unit.
            if has_new_lease && local.is_fenced() {
                (local.trouble).take_if(|it| it.reason == Reason::DependencyFailed);
            }
            if !assignments.contains_key(name) && local.assignment.take().is_some() {
                local.trouble = None;
            }
        }
        for (name, assignment) in assignments {
            let local = self.units.entry(name.clone()).or_default();
            if local
                .assignment
                .as_ref()
                .is_none_or(|(old, _)| old != assignment)
            {
                let last = local.assignment.as_ref().map(|(_, files)| files);
                let last = last.or(local.held.as_ref()).map(Arc::as_ref);
                let files = Files::assigned(name, assignment, last);
                local.assignment = Some((assignment.clone(), files.into()));
                local.trouble = None;
                // A name that was taken a moment ago may be free now, or the other way round.
                if !local.is_here() {
                    local.outdate();
                }
            }
        }
        self.units
            .retain(|_, local| local.is_here() || local.assignment.is_some());
    }

    /// Names the units whose assignments were left out of the last ones for being unreadable.
    pub fn set_aside(&mut self, names: &BTreeSet<UnitName>) {
        for (name, local) in &mut self.units {
            local.aside = names.contains(name);
        }
        let unread = names.iter().filter(|name| !self.units.contains_key(*name));
        self.unread = unread.cloned().collect();
    }

    /// Whether the store has said what becomes of this unit, if only by leaving it out.
    pub(super) fn has_word_on(&self, local: &Local) -> bool {
        self.has_assignments && !local.aside
    }

    /// The lease may have lapsed. The last assignments stand, but what may have moved cannot start.
    pub fn lose_contact(&mut self) {
        (self.confirmed, self.adopting) = (false, false);
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
    }

    /// Has systemd asked again about each unit that was last seen to run.
    pub(super) fn outdate_running(&mut self) {
        for local in self.units.values_mut() {
            local.seen_is_current &= !local.seen.as_ref().is_some_and(Seen::is_busy);
        }
    }

    /// systemd reloaded, or the agent lost sight of it for a while.
    pub fn systemd_reloaded(&mut self) {
        for local in self.units.values_mut() {
            local.outdate();
            local.memo.written = false;
        }
    }

    /// The reload that the agent asked for is over.
    pub fn reload_done(&mut self, now: Time) {
        for local in self.units.values_mut() {
            local.outdate();
            local.memo.reloaded = true;
            local.succeeded(Task::Reload);
        }
        self.retry(&[Task::Start], now);
    }

    /// The snapshot was lost or damaged and has been written again, so files may be missing.
    pub fn snapshot_rebuilt(&mut self) {
        for local in self.units.values_mut() {
            local.memo.reloaded = false;
        }
    }

    /// The lease unit is ending, or has failed.
    pub fn fence_tripped(&mut self) {
        for local in self.units.values_mut() {
            let was_running = local
                .seen
                .as_ref()
                .map_or_else(|| !local.has_finished(), Seen::is_busy);
            let was_starting = local.may_have_started_unseen();
            local.memo.fenced_out |= local.is_fenced() && (was_running || was_starting);
            // It may still look as if it were up, which would pass for having been spared.
            local.seen_is_current &= !local.memo.fenced_out;
        }
    }

    /// What must be asked of systemd before the next round.
    pub fn inquiries(&self) -> Vec<Inquiry> {
        let units = self.units.iter();
        units
            .filter(|(_, local)| local.needs_inspecting())
            .map(|(name, local)| Inquiry {
                name: name.clone(),
                source: !local.source_is_current,
                outdated: local.memo.written && !local.memo.reloaded,
                brief: local.is_changing(),
            })
            .collect()
    }

    pub fn observe(&mut self, name: &UnitName, event: Event, now: Time) {
        let Some(local) = self.units.get_mut(name) else {
            return;
        };
        let arrived = matches!(&event, Event::Recorded(Some(new))
            if !new.closed && local.ledger.as_ref().is_none_or(|old| old.closed));
        local.observe(event, now);
        // It may be what a refused start was missing.
        if arrived {
            self.retry(&[Task::Start], now);
        }
    }

    /// Ends the pause after each failure of these tasks.
    pub(super) fn retry(&mut self, tasks: &[Task], now: Time) {
        let troubles = self
            .units
            .values_mut()
            .filter_map(|local| local.trouble.as_mut());
        for trouble in troubles.filter(|trouble| tasks.contains(&trouble.task)) {
            trouble.until = now;
        }
    }
}
