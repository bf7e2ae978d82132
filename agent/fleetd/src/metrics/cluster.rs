//! What only the leader exports: the problems of `health`, machines, rollouts and the store.

use super::names;
use super::page::Page;
use crate::store::{STORE_FILE, Store, StoreHealth};
use fleet_model::Rollout;
use fleet_model::overview::MachineRow;
use fleet_model::why::{Health, ProblemKind as Kind};
use fleet_planner::health::Records;
use nix::sys::statvfs::statvfs;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A verdict serves for this many times as long as it took, so scrapes take a twentieth of a core
/// at most. A small cluster is read for each scrape, and a large one less often.
const REUSE: u32 = 20;
const LONGEST_REUSE: Duration = Duration::from_secs(120);
/// How long it stands in for a newer one that is late.
const LONGEST_LIFE: Duration = Duration::from_secs(180);

/// Each has a sample even at zero.
const KINDS: [(Kind, &str); 17] = [
    (Kind::Store, "store"),
    (Kind::NoEngine, "no-engine"),
    (Kind::Reboot, "reboot"),
    (Kind::Unreadable, "unreadable"),
    (Kind::Hold, "hold"),
    (Kind::Absent, "absent"),
    (Kind::Unfit, "unfit"),
    (Kind::Certificate, "certificate"),
    (Kind::Rollout, "rollout"),
    (Kind::Failed, "failed"),
    (Kind::Stopped, "stopped"),
    (Kind::Pending, "pending"),
    (Kind::Drain, "drain"),
    (Kind::Unknown, "unknown"),
    (Kind::Stopping, "stopping"),
    (Kind::Starting, "starting"),
    (Kind::Boot, "boot"),
];

#[derive(Default)]
pub struct Verdicts {
    /// `None` after a reading that failed.
    pub last: Mutex<Option<Verdict>>,
    /// Held while the next is being made.
    pub reading: Arc<tokio::sync::Mutex<()>>,
}

/// The samples from one reading of the whole cluster.
#[derive(Clone)]
pub struct Verdict {
    pub page: Page,
    pub read_at: Instant,
    pub took: Duration,
}

impl Verdict {
    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < self.took.saturating_mul(REUSE).min(LONGEST_REUSE)
    }

    /// `None` if it is too old to be shown.
    pub fn into_page(mut self) -> Option<Page> {
        let age = self.read_at.elapsed();
        self.page.add(names::AGE, &[], age.as_secs_f64());
        (age < LONGEST_LIFE).then_some(self.page)
    }
}

/// The store's condition, with its samples. It blocks.
pub fn store(store: &dyn Store) -> (StoreHealth, Page) {
    let mut page = Page::default();
    let (health, size) = match store.etcd() {
        Some(etcd) => etcd.measure(),
        None => {
            let disk = statvfs(STORE_FILE).ok().filter(|it| it.blocks() > 0);
            if let Some(disk) = disk {
                let free = disk.blocks_free() as f64 * disk.fragment_size() as f64;
                page.add(names::STORE_DISK, &[], free);
            }
            let bytes = std::fs::metadata(STORE_FILE).ok().map(|it| it.len());
            (store.health(), bytes)
        }
    };
    page.flag(names::STORE_FULL, &[], health.full.is_some());
    page.count(names::STORE_SIZE, &[], size);
    (health, page)
}

pub fn page(records: &Records, health: &Health, machines: &[MachineRow]) -> Page {
    let mut page = Page::default();
    let of_kind = |kind| health.problems.iter().filter(move |it| it.kind == kind);
    for (kind, word) in KINDS {
        page.add(
            names::PROBLEMS,
            &[("kind", &word)],
            of_kind(kind).count() as f64,
        );
    }
    // No machine has these, so no agent would export them as its own.
    for name in BTreeSet::from_iter(of_kind(Kind::Pending).filter_map(|it| it.unit.as_ref())) {
        page.flag(names::PENDING, &[("unit", name)], true);
    }
    for row in machines {
        let name = row.machine.name();
        let labels: super::page::Labels = &[("machine", &name), ("machine_id", &row.machine.id)];
        page.flag(names::PRESENT, labels, row.present);
        page.flag(names::DRAINED, labels, row.drained);
        page.add(names::ASSIGNED, labels, row.units as f64);
    }
    for (name, rollout) in &records.rollouts {
        if let Some(state) = state(records, rollout) {
            page.flag(
                names::ROLLOUT,
                &[("rollout", name), ("state", &state)],
                true,
            );
        }
    }
    page
}

/// `None` for one that needs nobody's attention any more, by the same rule as `health`.
fn state(records: &Records, rollout: &Rollout) -> Option<&'static str> {
    match &rollout.failure {
        _ if rollout.blocked.is_some() => Some("blocked"),
        Some(failure) => (records.units.contains_key(&failure.copy.unit)).then_some("failed"),
        None if rollout.stage.is_over() => None,
        None if rollout.paused.is_empty() => Some("rolling"),
        None => Some("paused"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kinds_are_those_of_health() {
        for (at, (kind, word)) in KINDS.into_iter().enumerate() {
            assert_eq!((kind as usize, serde_json::json!(kind)), (at, word.into()));
        }
        assert_eq!(Kind::Other as usize, KINDS.len());
    }

    #[test]
    fn a_costly_verdict_serves_longer_but_not_for_ever() {
        let verdict = |took_ms, age_s| Verdict {
            page: Page::default(),
            read_at: Instant::now() - Duration::from_secs(age_s),
            took: Duration::from_millis(took_ms),
        };
        assert!(!verdict(10, 15).is_fresh() && verdict(3000, 15).is_fresh());
        assert!(!verdict(30_000, 121).is_fresh() && verdict(30_000, 121).into_page().is_some());
        assert!(verdict(30_000, 181).into_page().is_none());
    }
}
