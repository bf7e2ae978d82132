//! What a machine tells the store about its units.

use super::links::Links;
use super::node::{Local, Node};
use super::observed::{Origin, Run};
use super::unit::{self, Next};
use crate::Time;
use fleet_model::{Progress, State, Status, Step, UnitName};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub units: BTreeMap<UnitName, Status>,
    /// Assignments to give back: withdrawn units that are gone, and at shutdown the movable
    /// groups that have stopped.
    pub released: BTreeSet<UnitName>,
    /// A job or a retry is outstanding.
    pub busy: bool,
    pub shutting_down: bool,
}

pub fn report(node: &Node, now: Time) -> Report {
    let links = Links::of(node);
    let running = node.shutting_down.then(|| links.with_running_group());
    let mut report = Report {
        shutting_down: node.shutting_down,
        ..Report::default()
    };
    let mut units = Vec::with_capacity(node.units.len());
    for (name, local) in &node.units {
        let movable = local.order.as_ref().is_some_and(|(order, _)| order.movable);
        let handed_over = movable && running.as_ref().is_some_and(|up| !up.contains_key(name));
        let (progress, wake_at) = match unit::next(name, local, node, &links, now) {
            next if handed_over || matches!(next, Next::Gone) => {
                report
                    .released
                    .extend(local.order.as_ref().map(|_| name.clone()));
                continue;
            }
            Next::Rest(progress, wake_at) => (progress, wake_at),
            Next::Start { .. } | Next::Probe => (Progress::Working(Step::Starting), None),
            Next::Stop(_) => (Progress::Working(Step::Stopping), None),
            _ if local.wanted().is_none() => (Progress::Working(Step::Removing), None),
            _ => (Progress::Working(Step::Loading), None),
        };
        report.busy |= wake_at.is_some() || matches!(progress, Progress::Working(_));
        units.push((name.clone(), status(local, progress)));
    }
    // A tree that is built in one go has no empty slots.
    report.units = units.into_iter().collect();
    report
}

fn status(local: &Local, progress: Progress) -> Status {
    // The state of a namesake that is the machine's own is not this unit's state.
    let foreign = |origin: &Origin| matches!(origin, Origin::Foreign(_) | Origin::Legacy(_));
    let hidden = local
        .source
        .as_ref()
        .is_some_and(|source| foreign(&source.origin));
    let seen = local
        .seen
        .clone()
        .filter(|_| local.is_here() && !hidden)
        .unwrap_or_default();
    let current = match &local.ledger {
        None => State::Inactive,
        Some(ledger) if ledger.start != 0 || ledger.run == Run::Stopping => State::Launched,
        Some(_) => State::Loaded,
    };
    Status {
        serial: local
            .order
            .as_ref()
            .map_or(0, |(order, _)| order.unit.serial),
        hash: local.ledger.as_ref().map(|ledger| ledger.text),
        current,
        load: seen.load,
        active: seen.active,
        sub: seen.sub,
        progress,
        restarts: seen.restarts,
        readiness: None,
    }
}
