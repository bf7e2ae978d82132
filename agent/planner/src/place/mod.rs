//! Where units go.
//!
//! A [`Cluster`] mirrors the store and notes what each change may affect, so that [`place`] looks
//! only at that. `place` assumes that its decisions will be stored; one that is not must be
//! handed to [`Cluster::revert`].

mod aside;
mod choose;
mod cluster;
mod failures;
mod forecast;
mod global;
mod group;
mod health;
mod host;
mod machines;
mod migrate;
mod ranking;
mod rebalance;
mod roll;
mod room;
mod traffic;
mod verdicts;

pub use cluster::Cluster;
pub use forecast::forecast;
pub use health::Readiness;
pub use rebalance::rebalance;
pub use roll::RolloutNews;
pub use verdicts::Verdict;

use crate::Time;
use fleet_model::{Assignment, MachineId, Plan, UnitName};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The store is one machine's own, so nothing fails over and no other machine can exist.
    pub alone: bool,
    pub agent_ttl: Duration,
    /// The least that a fenced unit waits; a machine may ask for more.
    pub fence_grace: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Time,
    /// Since when the engine's own contact with the store has been unbroken, if it is.
    pub contact_since: Option<Time>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// To be stored in this order, which has each peer before its followers.
    pub decisions: Vec<Decision>,
    /// Machines whose hold is over once every decision is stored.
    pub release: Vec<MachineId>,
    pub rollouts: RolloutNews,
    /// The rebalance is over once every decision is stored, and its record is to be deleted.
    pub rebalanced: bool,
    /// When to place again even if nothing changes.
    pub wake_at: Option<Time>,
}

/// All that changes for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub name: UnitName,
    pub plan: Edit<Plan>,
    /// Removals come first.
    pub assignments: Vec<(MachineId, Edit<Assignment>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit<T> {
    pub before: Option<T>,
    pub after: Option<T>,
}

pub fn place(cluster: &mut Cluster, clock: Clock) -> Placement {
    cluster.set_time(clock.now);
    cluster.ring_alarms();
    let wake_at = cluster.advance(clock);
    let release = cluster.accept_holds();
    let rollouts = loop {
        settle_all(cluster);
        let news = cluster.roll();
        if cluster.dirty.is_empty() {
            break news;
        }
    };
    Placement {
        decisions: cluster.take_decisions(),
        release,
        wake_at: wake_at
            .into_iter()
            .chain(rollouts.wake_at)
            .chain(cluster.traffic.alarms.values().copied())
            .min(),
        rebalanced: cluster.is_rebalanced(),
        rollouts,
    }
}

/// A unit that arrives or leaves may unblock others, so this goes on until nothing does.
fn settle_all(cluster: &mut Cluster) {
    while cluster.wake_waiting() {
        let globals: Vec<UnitName> = cluster
            .dirty
            .intersection(&cluster.globals)
            .cloned()
            .collect();
        for name in &globals {
            cluster.dirty.remove(name);
            cluster.settle_global(name);
        }
        let mut batch = std::mem::take(&mut cluster.dirty);
        while let Some(name) = batch.pop_first() {
            for member in cluster.settle(&name) {
                batch.remove(&member);
            }
        }
    }
}

/// Where units would end up: places, lets every machine confirm its stops, and places again.
pub fn foresee(cluster: &mut Cluster) {
    let clock = Clock {
        now: cluster.now,
        contact_since: None,
    };
    loop {
        place(cluster, clock);
        let residents = cluster
            .hosts
            .iter()
            .flat_map(|(id, host)| host.units.iter().map(move |unit| (id, unit)));
        let leaving = residents.filter(|(_, (_, resident))| !resident.is_live());
        let leaving: Vec<_> = leaving
            .map(|(id, (name, _))| (id.clone(), name.clone()))
            .collect();
        if leaving.is_empty() {
            return;
        }
        for (id, name) in leaving {
            cluster.set_assignment(&id, &name, None);
        }
    }
}
