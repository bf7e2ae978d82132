//! The store's records, with indexes that nothing outside this module can touch.
//!
//! Each record changes in one function, which keeps the indexes right and leaves an [`Event`]. So
//! whoever changes the state cannot forget to wake what waits for the change.

mod aside;
mod choose;
mod companions;
mod condition;
mod copies;
mod falls;
mod going_back;
mod last_runs;
mod machine;
mod machines;
mod moves;
mod prerequisites;
mod ranking;
mod reboot;
mod relations;
mod reports;
mod rollouts;
mod room;
mod runs;
mod units;

pub use choose::Fit;
pub use condition::Condition;
pub use falls::Stop;
pub use machine::MachineState;
pub use prerequisites::Delay;
pub use units::{literal_peers, literal_prefix, template_or_self};

use super::Settings;
use crate::Time;
use fleet_model::{MachineId, Plan, Rules, UnitName};
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

// Hash maps are only looked into, never walked where the order could show.
#[derive(Debug)]
pub struct State {
    settings: Settings,
    /// The time of the pass in hand, or of the last.
    now: Time,
    units: units::Units,
    plans: HashMap<UnitName, Plan>,
    machines: machines::Machines,
    copies: copies::Copies,
    companions: companions::Companions,
    /// For each unit, those whose plans say that they fall with it.
    fallen: HashMap<UnitName, BTreeSet<UnitName>>,
    reports: reports::Reports,
    moves: moves::Moves,
    rollouts: rollouts::Rollouts,
    going_back: going_back::Clocks,
    last_runs: last_runs::LastRuns,
    aside: aside::Aside,
    reboot: Option<Box<fleet_model::reboot::Reboot>>,
    /// The one that was used last comes last.
    rankings: Vec<ranking::Ranking>,
    events: Vec<Event>,
}

/// A change to the state.
#[derive(Debug)]
pub enum Event {
    /// A unit's record was written. `former` is `None` if the unit is new.
    Unit {
        name: UnitName,
        former: Option<Arc<Rules>>,
    },
    /// What a copy takes up on its machine has changed.
    Copy {
        name: UnitName,
        machine: MachineId,
        before: Option<Footprint>,
        after: Option<Footprint>,
    },
    /// Room is kept for a unit with these rules, or no longer.
    Booking {
        name: UnitName,
        rules: Arc<Rules>,
    },
    /// A unit's plan or assignment has changed in a way that takes nothing from other units.
    Progress(UnitName),
    Status {
        name: UnitName,
        machine: MachineId,
    },
    /// Another record, such as a hold or the rebalance, has begun or ceased to name the unit.
    Named(UnitName),
    /// A machine's presence, overrides or hold have changed.
    Machine(MachineId),
    /// An absent machine has come to count as lost, or no longer does.
    Absence(MachineId),
    /// A move has failed, or its failure has ended.
    MoveFailure,
    /// Machines have had their time to report after a restore.
    Settled,
    Rollout(String),
    /// A machine may need other companions than it has.
    Companions(MachineId),
}

/// How a copy bears on the other units of its machine.
#[derive(Debug, PartialEq, Eq)]
pub struct Footprint {
    pub rules: Arc<Rules>,
    /// It is not withdrawn.
    pub live: bool,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: Time::ZERO,
            units: Default::default(),
            plans: Default::default(),
            machines: Default::default(),
            copies: Default::default(),
            companions: Default::default(),
            fallen: Default::default(),
            reports: Default::default(),
            moves: Default::default(),
            rollouts: Default::default(),
            going_back: Default::default(),
            last_runs: Default::default(),
            aside: Default::default(),
            reboot: None,
            rankings: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.settings.alone
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn plan(&self, name: &UnitName) -> Option<&Plan> {
        self.plans.get(name)
    }

    /// Returns the plan that the unit had.
    pub fn set_plan(&mut self, name: &UnitName, plan: Option<Plan>) -> Option<Plan> {
        let has_moves = plan.as_ref().is_some_and(|plan| plan.travel.is_some());
        let old = match plan {
            Some(plan) => self.plans.insert(name.clone(), plan),
            None => self.plans.remove(name),
        };
        let old_moves = old.as_ref().and_then(|old| old.travel.as_deref());
        if has_moves || old_moves.is_some() {
            self.index_moves(name, old_moves);
            self.index_falls(name, old_moves);
        }
        self.review_kept_version(name);
        self.index_aside(name);
        self.events.push(Event::Progress(name.clone()));
        old
    }

    /// Whether any record of the unit is left.
    pub fn knows(&self, name: &UnitName) -> bool {
        self.unit(name).is_some()
            || self.plan(name).is_some()
            || self.copies(name).next().is_some()
            || self.companion_copies(name).next().is_some()
    }

    /// The events that have not been taken yet, oldest first.
    pub fn events(&mut self) -> &mut Vec<Event> {
        &mut self.events
    }
}
