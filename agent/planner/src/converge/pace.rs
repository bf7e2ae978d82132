//! Keeps a restart loop from flooding the store.
//!
//! The status of a copy that keeps restarting is held for a pause that grows, and so are those of
//! the copies that restart with it. The end of the loop, or another version, ends the pause at
//! once. Only a status from between two runs is held: a leader of release 2.0.0 would take one
//! that stays active for a copy that is ready.

use super::links::Links;
use super::node::Node;
use super::report::Report;
use crate::Time;
use fleet_model::readiness::Readiness;
use fleet_model::{Progress, Reason, Status, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// So many restarts are reported one by one, or as many as `MoveAfterFailures=` counts.
const EXACT_RESTARTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Pacer(BTreeMap<UnitName, Held>);

#[derive(Debug)]
struct Held {
    status: Status,
    pause: Duration,
    until: Time,
}

impl Pacer {
    /// Puts held statuses in place of newer ones, and says when the first of those is due.
    pub fn hold_back(&mut self, report: &mut Report, node: &Node, now: Time) -> Option<Time> {
        let restless = restless(report, node);
        self.0.retain(|name, held| {
            let status = report.units.get(name).filter(|_| restless.contains(name));
            let is_like = |it: &Status| (it.serial, is_unhealthy(it));
            status.is_some_and(|status| is_like(status) == is_like(&held.status))
        });
        let mut due = Vec::new();
        for name in restless {
            let Some(status) = report.units.get_mut(name) else {
                continue;
            };
            match self.0.get(name) {
                Some(held) if now < held.until => {
                    due.extend((held.status != *status).then_some(held.until));
                    status.clone_from(&held.status);
                }
                last if !status.is_up() => {
                    let pause = last.map_or(FIRST_PAUSE, |it| (it.pause * 2).min(LONGEST_PAUSE));
                    let held = Held {
                        status: status.clone(),
                        pause,
                        until: now + pause,
                    };
                    self.0.insert(name.clone(), held);
                }
                _ => {}
            }
        }
        due.into_iter().min()
    }
}

/// The copies whose statuses are paced.
fn restless<'a>(report: &Report, node: &'a Node) -> BTreeSet<&'a UnitName> {
    let looping = report
        .units
        .iter()
        .filter(|(name, it)| is_looping(name, it, node));
    let looping: BTreeSet<&UnitName> = looping.map(|(name, _)| name).collect();
    if looping.is_empty() {
        return BTreeSet::new();
    }
    // A copy with a fault of its own, or with work in hand, has news of its own.
    let only_follows =
        |status: &Status| status.progress == Progress::Settled && !is_unhealthy(status);
    let affected = Links::of(node).restarting_with(&looping).into_keys();
    affected
        .filter(|name| looping.contains(name) || report.units.get(*name).is_some_and(only_follows))
        .collect()
}

fn is_unhealthy(status: &Status) -> bool {
    matches!(status.readiness, Some(Readiness::Unhealthy(_)))
}

fn is_looping(name: &UnitName, status: &Status, node: &Node) -> bool {
    let local = node.units.get(name);
    let restarting = match status.readiness {
        Some(Readiness::Unhealthy(Reason::Failed { restarting, .. })) => restarting,
        Some(Readiness::Ready | Readiness::Done) => {
            local.is_some_and(|it| it.memo.restarts.cycling_since.is_some())
        }
        _ => false,
    };
    let nature = local.and_then(|local| local.nature());
    let counted = nature.map_or(0, |nature| nature.move_after_failures);
    restarting && status.restarts >= counted.max(EXACT_RESTARTS)
}
