//! A socket, timer, path or automount and its unit change as one.
//!
//! A trigger that fires at a closed gate, or at an irreversible stop, fails for good. So before
//! such a stop the agent *defers* the unit's starts: a transient unit, whose own start never ends,
//! is ordered before it. The trigger stays up, its start job waits, and connections queue. When
//! the new version is loaded, the agent *resumes* the starts by stopping that unit.

use super::change::{Add, End};
use super::keep::launched;
use super::local::Local;
use super::node::Node;
use super::observed::{JobKind, Ledger, Run};
use super::unit::{self, Case, Next};
use fleet_model::{Progress, UnitName};

/// Has systemd defer the starts, if the ledger says that it should and this agent has not.
pub(super) fn defer(case: &Case, ledger: &Ledger) -> Option<Next> {
    let memo = &case.local.memo;
    if !ledger.deferring || memo.deferred || memo.resumed {
        return None;
    }
    Some(match case.dependents() {
        Some(dependents) => Next::Defer(dependents.all.clone()),
        None => Next::AskDependents,
    })
}

/// Lets the deferred starts run, unless one would come before its socket's, or hold a change up.
pub(super) fn resume(case: &Case, ledger: &Ledger) -> Option<Next> {
    let waits = || awaits_trigger(case) || super::finish::holds_up(case).is_some();
    if !ledger.deferring || ledger.run == Run::Stopping || waits() {
        return None;
    }
    Some(match case.local.memo.resumed {
        true => Next::record(Ledger {
            deferring: false,
            ..ledger.clone()
        }),
        false => Next::Resume,
    })
}

/// A job or a trigger's unit is no longer launched, though nobody has asked for a stop. It goes on
/// as if its trigger had started it.
pub(super) fn take_over(case: &Case, ledger: &Ledger) -> Option<Next> {
    let (assignment, files) = case.local.wanted()?;
    let is_stopped = assignment.unit.is_stopped_since(ledger.stop);
    let is_lowered = ledger.start != 0 && !launched(assignment) && !is_stopped;
    let may_go_on = || files.nature.ends_with_its_job || case.links.is_triggered(case.name);
    (is_lowered && !case.node.adopting && may_go_on()).then(|| {
        Next::record(Ledger {
            start: 0,
            ..ledger.with(Run::Rest)
        })
    })
}

/// Whether a trigger that must start before this unit is about to.
pub(super) fn awaits_trigger(case: &Case) -> bool {
    first_triggers(case).any(|(local, next)| {
        // Once it has its job, systemd keeps the order.
        let has_job = matches!(local.run(), Some(Run::Starting { .. }));
        !has_job
            && !matches!(
                next,
                Next::Rest(Progress::Settled | Progress::Blocked(_), _)
            )
    })
}

/// Whether this unit must stop so that its trigger can start.
pub(super) fn is_in_the_way(case: &Case) -> bool {
    case.seen.state.is_running()
        && first_triggers(case).any(|(_, next)| matches!(next, Next::AwaitItsUnit))
}

/// Of a trigger that is about to start: whether systemd would refuse that for its unit.
pub(super) fn awaits_its_unit(case: &Case) -> bool {
    let Some((_, files)) = case.local.wanted() else {
        return false;
    };
    let unit = files.unit_in_its_way();
    let is_in_the_way = |unit: &Local| {
        let deferring = unit.ledger.as_ref().is_some_and(|it| it.deferring);
        let seen = unit.seen.as_ref();
        seen.is_some_and(|it| it.state.is_running() || (it.has_job(JobKind::Start) && !deferring))
            && unit.wanted().is_some()
            && unit.trouble.is_none()
    };
    // A start that is refused anyway must not keep the unit down.
    case.local.trouble.is_none()
        && (unit.and_then(|it| case.node.units.get(it))).is_some_and(|it| is_in_the_way(it))
}

/// Of a trigger that is being replaced: its unit, if that is the machine's own and outlasts the stop.
pub(super) fn own_unit_in_the_way<'a>(local: &'a Local, node: &Node) -> Option<&'a UnitName> {
    let (_, files) = local.wanted().filter(|(it, _)| launched(it))?;
    let falls = |unit| {
        local
            .ledger
            .iter()
            .any(|it| it.took_down.contains_key(unit))
    };
    (files.unit_in_its_way()).filter(|it| !node.units.contains_key(*it) && !falls(*it))
}

/// Whether a trigger that leaves along with this unit could still start it.
pub(super) fn awaits_leaving_trigger(case: &Case) -> bool {
    triggers(case).any(|(_, local)| {
        let stops_first = |it: &super::nature::Nature| it.row().remove == End::StopBeforeItsUnit;
        local.is_withdrawn()
            && local.nature().is_some_and(stops_first)
            && local.trouble.is_none()
            && local.is_ours()
            && local.seen.as_ref().is_some_and(|seen| seen.is_busy())
    })
}

/// Of a trigger that has failed: its unit, if that is being replaced. The next version deserves a
/// trigger, whatever the last did to it.
pub(super) fn fell_with<'a>(case: &Case<'a>) -> Option<&'a UnitName> {
    let name = case.local.held.as_ref()?.wiring.triggers.as_ref()?;
    let unit = case.node.units.get(name)?;
    (case.seen.has_failed() && unit.ledger.as_ref()?.closed).then_some(name)
}

fn triggers<'a>(case: &Case<'a>) -> impl Iterator<Item = (&'a UnitName, &'a Local)> {
    let (names, units) = (case.links.triggers_of(case.name), &case.node.units);
    (names.iter()).filter_map(|name| Some((*name, &**units.get(*name)?)))
}

/// The launched triggers that must start before this unit, each with its next step.
fn first_triggers<'a>(case: &Case<'a>) -> impl Iterator<Item = (&'a Local, Next)> {
    let starts_first =
        |local: &Local| (local.nature()).is_some_and(|it| it.row().add == Add::StartBeforeItsUnit);
    // Sockets that name each other would otherwise ask about each other for ever.
    let (name, local, node, links, now) = (case.name, case.local, case.node, case.links, case.now);
    let may_wait = move || !starts_first(local) && !name.is_template();
    triggers(case)
        .filter(move |(_, local)| may_wait() && starts_first(local))
        .filter(|(_, local)| local.wanted().is_some_and(|(it, _)| launched(it)))
        .map(move |(name, local)| (local, unit::next(name, local, node, links, now)))
}
