//! Where units go, and when a planned change may disturb them.
//!
//! | Part | Job |
//! |---|---|
//! | `state` | The store's records, with private indexes. Each change leaves an event. |
//! | `agenda` | Which event makes which unit or rollout due for another look. |
//! | `pass` | Decides about what is due, and nothing else. |
//! | `budget` | Whether a planned change may take another instance down (P9). |
//! | `reboot` | Takes one machine after another through a rolling reboot. |
//!
//! [`place`] assumes that its decisions will be stored; one that is not must be handed to
//! [`Cluster::revert`].

mod agenda;
mod budget;
mod cluster;
mod forecast;
mod pass;
mod rebalance;
pub mod reboot;
mod state;
mod verdicts;

pub use cluster::Cluster;
pub use forecast::{forecast, forecast_drain, foresee};
pub use rebalance::rebalance;
pub use verdicts::Verdict;

use crate::Time;
use budget::DisruptionBudget;
use fleet_model::deploy::Rollout;
use fleet_model::{Assignment, MachineId, Plan, Reason, UnitName};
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
    /// Units that are destroyed, and whose partings are to be deleted.
    pub forget: Vec<UnitName>,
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

/// What the rollouts need from the engine after a pass.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RolloutNews {
    /// Records that have changed, to be stored after the decisions.
    pub records: Vec<(String, Rollout)>,
    /// Rollouts that have failed, with the units that must get their old versions back.
    pub go_back: Vec<(String, Vec<UnitName>)>,
    /// The part of [`Placement::wake_at`] that the rollouts ask for.
    pub wake_at: Option<Time>,
}

#[deprecated(note = "machines judge readiness: see `fleet_model::readiness::Readiness`")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    Pending,
    ReadyAt(Time),
    Failed(Reason),
}

/// Decides about everything that has changed since the last call.
pub fn place(cluster: &mut Cluster, clock: Clock) -> Placement {
    cluster.pass(clock, DisruptionBudget::default())
}
