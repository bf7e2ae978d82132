//! Keeps a crash loop from flooding the store.
//!
//! The status of a copy that keeps restarting is held for a pause that grows. Any other verdict,
//! and any other version, ends the pause at once. Only a status from between two runs is held: a
//! leader of release 2.0.0 would take one that stays active for a copy that is ready.

use super::node::Node;
use super::report::Report;
use crate::Time;
use fleet_model::readiness::Readiness;
use fleet_model::{Reason, Status, UnitName};
use std::collections::BTreeMap;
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
        self.0.retain(|name, held| {
            let status = report.units.get(name);
            status.is_some_and(|status| is_looping(status) && status.serial == held.status.serial)
        });
        let mut due = Vec::new();
        for (name, status) in report.units.iter_mut().filter(|(_, it)| is_looping(it)) {
            match self.0.get(name) {
                Some(held) if held.status == *status => {}
                Some(held) if now < held.until => {
                    status.clone_from(&held.status);
                    due.push(held.until);
                }
                last if may_be_held(name, status, node) => {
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

fn is_looping(status: &Status) -> bool {
    matches!(
        status.readiness,
        Some(Readiness::Unhealthy(Reason::Failed {
            restarting: true,
            ..
        }))
    )
}

fn may_be_held(name: &UnitName, status: &Status, node: &Node) -> bool {
    let wanted = node.units.get(name).and_then(|local| local.wanted());
    let counted = wanted.map_or(0, |(_, files)| files.nature.move_after_failures);
    !status.is_up() && status.restarts >= counted.max(EXACT_RESTARTS)
}
