//! Removing or replacing a unit. Its old text stays until the last stop command has run.

use super::change::{Change, End};
use super::files::Files;
use super::keep::launched;
use super::node::Task;
use super::observed::{Fallen, JobKind, Ledger, Run};
use super::unit::{Case, Next};
use super::{assets, dependents, finish, triggers};
use fleet_generator::Entry;
use fleet_model::readiness::ActiveState;
use fleet_model::{Cause, Link, Step, UnitName};
use std::collections::BTreeMap;

pub(super) fn next(case: &Case, ledger: &Ledger) -> Next {
    let leaving = Leaving {
        case,
        ledger,
        held: case.local.held.as_deref(),
        change: change(case, ledger),
    };
    // The fence is armed on the assumption that nothing delays the gate of such a unit.
    let is_urgent = !ledger.closed && case.local.assignment.is_none();
    match triggers::defer(case, ledger).filter(|_| !is_urgent) {
        Some(next) => next,
        None if !ledger.closed => leaving.prepare().unwrap_or_else(|| leaving.close()),
        None => match leaving.stop() {
            Some(wait @ Next::Rest(..)) => leaving.stage_again().unwrap_or(wait),
            next => next.unwrap_or_else(|| leaving.swap()),
        },
    }
}

struct Leaving<'a, 'b> {
    case: &'a Case<'b>,
    ledger: &'a Ledger,
    held: Option<&'a Files>,
    change: Change,
}

impl Leaving<'_, '_> {
    fn is_marked(&self) -> bool {
        self.held.is_some_and(|held| held.entry.stopping)
    }

    fn end(&self) -> End {
        let Case {
            name, local, links, ..
        } = self.case;
        finish::kind(name, local, links).row().end(self.change)
    }

    /// What must happen while the unit can still be started. One that has no assignment may
    /// already run elsewhere, and waits for nothing.
    fn prepare(&self) -> Option<Next> {
        let Self { case, ledger, .. } = self;
        // Another machine would get the unit, even if a stop has overtaken the move.
        let cause = (case.local.assignment.as_ref()).and_then(|(it, _)| it.withdrawn.as_ref());
        let is_move = cause.is_some_and(Cause::lets_jobs_finish);
        if let Some(reason) = case.runs_hidden().filter(|_| is_move) {
            return Some(Next::blocked(reason));
        }
        if case.local.assignment.is_none() || !case.local.is_ours() {
            return None;
        }
        // While an update waits for room on the disk, the old version goes on as before.
        let has_room = !case.local.failed_at(Task::Save);
        if !has_room && let Some(next) = triggers::resume(case, ledger) {
            return Some(next);
        }
        if let Some(next) = self.await_jobs(has_room) {
            return Some(next);
        }
        // A trigger may have fired in its last moment.
        let may_run = self.end() == End::StopAfterItsRun && !case.local.seen_is_current;
        let waits = self.end() != End::StopBeforeItsUnit
            && case.local.is_withdrawn()
            && triggers::awaits_leaving_trigger(case);
        (may_run || waits).then(|| Next::working(Step::Stopping))
    }

    /// A planned change lets running jobs finish, and an update defers what a trigger would start.
    fn await_jobs(&self, has_room: bool) -> Option<Next> {
        let Self { case, ledger, .. } = self;
        let is_update = self.change == Change::Update;
        let may_stop_a_job = is_update || case.seen.is_busy();
        let may_wait = || ledger.waits_since.is_some() || finish::handlers(case).is_some();
        if !self.change.is_planned() || !(may_stop_a_job || may_wait()) {
            return None;
        }
        let dependents = case.dependents();
        if dependents.is_none() && may_stop_a_job {
            return Some(Next::AskDependents);
        }
        let is_triggered = dependents.is_some_and(|it| it.triggered);
        let defer = (is_update && is_triggered && has_room && !ledger.deferring).then(|| {
            Next::record(Ledger {
                deferring: true,
                ..Ledger::clone(ledger)
            })
        });
        let wait = finish::wait(case, ledger, self.change);
        // A job's next run must not begin meanwhile. Any other unit must be able to restart.
        match self.end() {
            End::StopAfterItsRun => defer.or(wait),
            _ => wait.or(defer.filter(|_| self.is_marked())),
        }
    }

    /// Marks the unit in the snapshot, and closes its gate.
    fn close(&self) -> Next {
        let Self { case, ledger, .. } = self;
        // An update puts its new version on the disk in the same write, and waits until it can. A
        // full disk must not keep any other unit running, though: it may already run elsewhere.
        let next = case
            .local
            .wanted()
            .filter(|_| self.change == Change::Update);
        let unmarked = case.local.failed_at(Task::Save) && next.is_none();
        if let Some(held) = self.held.filter(|_| !self.is_marked() && !unmarked) {
            return Next::Save(Some(Entry {
                stopping: true,
                next: next.map(|(_, files)| files.entry.clone().into()),
                ..held.entry.clone()
            }));
        }
        if case.local.assignment.is_some() && self.must_drop_links() {
            return Next::Reload;
        }
        // Nothing else may tell any more that the unit is to stay down.
        let run = match self.change == Change::Stop && is_stopping(ledger) {
            true => Run::Stopping,
            false => Run::Rest,
        };
        Next::record(Ledger {
            closed: true,
            took_down: self.takes_down(),
            waits_since: None,
            timed: false,
            cut: ledger.cut && ledger.waits_since.is_some(),
            ..ledger.with(run)
        })
    }

    /// A later request may overtake a slow stop, and an agent with no store goes by the snapshot.
    fn stage_again(&self) -> Option<Next> {
        let (local, held) = (self.case.local, self.held?);
        let staged = held.entry.next.as_deref()?;
        let wanted = local.wanted().map(|(_, files)| &files.entry);
        let is_stale = self.case.has_word() && wanted != Some(staged);
        (is_stale && !local.failed_at(Task::Save)).then(|| {
            Next::Save(Some(Entry {
                next: wanted.cloned().map(Box::new),
                ..held.entry.clone()
            }))
        })
    }

    /// A marked unit has no links after a reload. Until then, its stop would take down whatever
    /// it is `RequiredBy=`, and its gate would fail that.
    fn must_drop_links(&self) -> bool {
        let links = self.held.iter().flat_map(|held| &held.entry.links);
        self.is_marked()
            && { links }.any(|it| matches!(it, Link::RequiredBy(_) | Link::UpheldBy(_)))
            && !self.case.local.memo.links_dropped
            && !self.case.local.failed_at(Task::Reload)
    }

    fn takes_down(&self) -> BTreeMap<UnitName, Fallen> {
        let Self { case, ledger, .. } = self;
        if self.end() == End::StopIfEmpty {
            return BTreeMap::new();
        }
        let mut all = dependents::taken_down(case, ledger);
        if self.change == Change::Update && dependents::is_pulled_in(case, ledger) {
            all.insert(case.name.clone(), Fallen::PulledIn { stop: ledger.stop });
        }
        all
    }

    /// The next step of the stop, unless it is over.
    fn stop(&self) -> Option<Next> {
        let Self { case, ledger, .. } = self;
        let seen = case.seen;
        // A start that is deferred waits for the next version.
        let runs = match ledger.deferring && seen.has_job(JobKind::Start) {
            true => seen.state.is_running(),
            false => seen.is_busy(),
        };
        // A unit that hides ours is the machine's, and is never touched.
        if !runs || !case.local.is_ours() {
            return None;
        }
        // After a stop that failed, as a busy mount's does, going back finds its version still up.
        let is_wanted = case
            .local
            .wanted()
            .is_some_and(|(_, it)| it.version == ledger.version);
        if is_wanted
            && self.change == Change::Update
            && case.local.failed_at(Task::Stop)
            && seen.is_up()
        {
            return None;
        }
        let is_overtaken = ledger.deferring && seen.state == ActiveState::Deactivating;
        if seen.has_job(JobKind::Stop) || is_overtaken {
            return Some(Next::working(Step::Stopping));
        }
        if self.must_drop_links() {
            return Some(Next::Reload);
        }
        let Some(dependents) = case.dependents() else {
            return Some(Next::AskDependents);
        };
        if self.end() == End::StopIfEmpty {
            match occupancy(case, &dependents.running) {
                Occupancy::Empty => {}
                Occupancy::Emptying if case.local.wanted().is_none() => {
                    return Some(Next::working(Step::Stopping));
                }
                _ => return None,
            }
        }
        let took_down = self.takes_down();
        Some(match took_down == ledger.took_down {
            true => Next::Stop(Some(cause(case))),
            false => Next::record(Ledger {
                took_down,
                ..Ledger::clone(ledger)
            }),
        })
    }

    /// Gives the snapshot, and then systemd, the next version or none.
    fn swap(&self) -> Next {
        let Self {
            case, ledger, held, ..
        } = *self;
        let memo = &case.local.memo;
        let wanted = case.local.wanted().map(|(_, files)| files);
        let is_wanted = |held: &Files| Some(held.version) == wanted.map(|it| it.version);
        if self.is_marked() || (case.has_word() && held.is_some_and(|held| !is_wanted(held))) {
            let staged = held.and_then(|held| held.entry.next.as_deref());
            return match (wanted, staged) {
                (Some(files), _) => (assets::fetch(case, files))
                    .unwrap_or_else(|| Next::Save(Some(files.entry.clone()))),
                (None, _) if case.has_word() => Next::Save(None),
                (None, Some(staged)) => (case.await_word(Step::Removing))
                    .unwrap_or_else(|| Next::Save(Some(staged.clone()))),
                (None, None) => Next::working(Step::Removing),
            };
        }
        let is_current = memo.reloaded || memo.dropped;
        // systemd keeps a failed unit in memory. A busy trigger would meet the start limit.
        if case.local.is_ours() && (case.seen.has_failed() || ledger.deferring) && !memo.reset {
            Next::ResetFailed
        } else if !is_current && held.is_none() && self.is_held_by_a_leaving_unit() {
            Next::working(Step::Removing)
        } else if !is_current && self.can_swap_files() {
            Next::Swap
        } else if !is_current {
            Next::Reload
        } else if held.is_none() && ledger.deferring && !memo.resumed {
            Next::Resume
        } else {
            Next::Record(held.map(|held| self.reopened(held)))
        }
    }

    /// Otherwise the generator must run. Only it gives a name that is now free to an alias.
    fn can_swap_files(&self) -> bool {
        let Case {
            name, local, node, ..
        } = *self.case;
        let Some(old) = &local.memo.superseded else {
            return false;
        };
        let takes_a_name = |link: &Link| matches!(link, Link::Alias(alias) if alias == name || old.entry.links.contains(link));
        // Nor does anything else know whether another container still needs a volume's unit.
        let mut versions = [&old.entry].into_iter().chain(node.entry(name));
        if versions.any(|it| it.shared_units().next().is_some()) {
            return false;
        }
        let mut others = node.entries().filter(|it| it.name != *name);
        !name.is_template() && !others.any(|it| it.links.iter().any(takes_a_name))
    }

    /// systemd keeps a unit in memory while one that links to it runs. Waiting saves a reload.
    fn is_held_by_a_leaving_unit(&self) -> bool {
        let Case { local, node, .. } = self.case;
        let links = local.memo.superseded.iter().flat_map(|it| &it.entry.links);
        let mut linked = links.filter_map(|link| node.units.get(link.other()));
        linked.any(|other| {
            let waits = other
                .ledger
                .as_ref()
                .is_some_and(|it| it.waits_since.is_some());
            let runs = other.seen.as_ref().is_some_and(|it| it.is_busy());
            other.is_withdrawn() && runs && !waits && other.trouble.is_none() && other.is_ours()
        })
    }

    fn reopened(&self, held: &Files) -> Ledger {
        let (old, fresh) = (self.ledger, self.case.fresh_ledger(held));
        let stays_down = self.change == Change::Stop;
        Ledger {
            // The gate must not shut on a deferred start because the store has gone silent.
            confirmed: fresh.confirmed || (old.deferring && old.confirmed),
            deferring: old.deferring,
            took_down: match stays_down {
                true => BTreeMap::new(),
                false => old.took_down.clone(),
            },
            cut: old.cut,
            on_trial: !stays_down && old.took_down.contains_key(self.case.name),
            ..fresh
        }
    }
}

enum Occupancy {
    Empty,
    /// All that runs in the slice is leaving too.
    Emptying,
    Occupied,
}

fn occupancy(case: &Case, members: &[UnitName]) -> Occupancy {
    let mut occupancy = Occupancy::Empty;
    for name in members {
        match case.node.units.get(name) {
            Some(local) if local.seen.as_ref().is_some_and(|it| !it.is_busy()) => {}
            Some(local) if local.is_withdrawn() => occupancy = Occupancy::Emptying,
            None if name.kind() == "slice" => {}
            _ => return Occupancy::Occupied,
        }
    }
    occupancy
}

pub(super) fn change(case: &Case, ledger: &Ledger) -> Change {
    let Some((assignment, _)) = &case.local.assignment else {
        return Change::Remove;
    };
    let is_stopped = assignment.unit.is_stopped_since(ledger.stop);
    let was_launched = ledger.start != 0 || is_stopping(ledger);
    match &assignment.withdrawn {
        Some(cause) if cause.lets_jobs_finish() && !is_stopped => Change::Move,
        Some(_) => Change::Remove,
        None if !launched(assignment) && (is_stopped || was_launched) => Change::Stop,
        None => Change::Update,
    }
}

/// Whether a stop that was asked for is under way. One that makes way for a trigger is deferring.
fn is_stopping(ledger: &Ledger) -> bool {
    ledger.run == Run::Stopping && !ledger.deferring
}

fn cause(case: &Case) -> Cause {
    match &case.local.assignment {
        Some((assignment, _)) => assignment.withdrawn.clone().unwrap_or(Cause::Replaced),
        None if case.node.adopting => Cause::NotInStore,
        // An orderly removal always comes as a withdrawn assignment.
        None if case.has_word() => Cause::MachineLost,
        None => Cause::Unknown,
    }
}
