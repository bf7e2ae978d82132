//! The planner's copy of the store, as the engine feeds it.

use super::agenda::Agenda;
use super::budget::DisruptionBudget;
use super::pass::Pass;
use super::state::State;
use super::{Clock, Decision, Placement, Settings};
use fleet_model::deploy::Rollout;
use fleet_model::moves::Rebalance;
use fleet_model::reboot::Reboot;
use fleet_model::{
    Assignment, Hold, Machine, MachineId, Overrides, Parting, Plan, Status, Unit, UnitName,
};
use std::time::Duration;

/// The store's records, and what is due for another look because of changes to them.
///
/// Records may come in any order. A cluster that is built afresh from them decides as one that has
/// followed every change, except that its clocks start again.
#[derive(Debug)]
pub struct Cluster {
    state: State,
    agenda: Agenda,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self {
            state: State::new(settings),
            agenda: Agenda::default(),
        }
    }

    pub fn set_unit(&mut self, name: &UnitName, unit: Option<Unit>) {
        self.change(|state| state.set_unit(name, unit));
    }

    pub fn set_plan(&mut self, name: &UnitName, plan: Option<Plan>) {
        if self.state.plan(name) != plan.as_ref() {
            self.change(|state| drop(state.set_plan(name, plan)));
            self.agenda.wake(&self.state, name);
        }
    }

    pub fn set_assignment(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        assignment: Option<Assignment>,
    ) {
        if self.state.assignment(id, name) != assignment.as_ref() {
            self.change(|state| drop(state.set_assignment(id, name, assignment)));
            self.agenda.wake(&self.state, name);
        }
    }

    pub fn set_status(&mut self, id: &MachineId, name: &UnitName, status: Option<&Status>) {
        self.change(|state| state.set_status(id, name, status));
    }

    pub fn set_parting(&mut self, name: &UnitName, parting: Option<Parting>) {
        self.change(|state| state.set_parting(name, parting));
    }

    pub fn set_machine(&mut self, id: &MachineId, presence: Option<Machine>) {
        self.change(|state| state.set_machine(id, presence));
    }

    pub fn set_overrides(&mut self, id: &MachineId, overrides: Overrides) {
        self.change(|state| state.set_overrides(id, overrides));
    }

    pub fn set_fence_grace(&mut self, id: &MachineId, grace: Duration) {
        self.state.set_fence_grace(id, grace);
    }

    pub fn set_hold(&mut self, id: &MachineId, hold: Option<Hold>) {
        self.change(|state| state.set_hold(id, hold));
    }

    pub fn set_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        self.change(|state| state.set_rollout(name, rollout));
    }

    pub fn set_rebalance(&mut self, rebalance: Option<Rebalance>) {
        self.change(|state| state.set_rebalance(rebalance));
    }

    pub fn set_reboot(&mut self, reboot: Option<Box<Reboot>>) {
        self.change(|state| state.set_reboot(reboot));
    }

    /// The rolling reboot that is under way.
    pub fn reboot(&self) -> Option<&Reboot> {
        self.state.reboot()
    }

    /// Says whether the unit's record, or one of its assignments, cannot be read. Nothing is then
    /// decided about it, its group stays where it is, and its copies keep their room.
    pub fn set_aside(&mut self, name: &UnitName, aside: bool) {
        self.change(|state| state.set_aside(name, aside));
    }

    /// Says whether the machine's presence, overrides, hold or receipt cannot be read. It then
    /// keeps its units, takes no new ones, and is never lost.
    pub fn set_machine_aside(&mut self, id: &MachineId, aside: bool) {
        self.change(|state| state.set_machine_aside(id, aside));
    }

    /// Says whether the machine is on hold, with a list of units that was never read. Since it
    /// may have any unit, none is then given a new machine.
    pub fn set_hold_unread(&mut self, id: &MachineId, unread: bool) {
        self.change(|state| state.set_hold_unread(id, unread));
    }

    /// Says whether the rollout's record cannot be read. Its units are then updated no further,
    /// and fail over with the version that they had.
    pub fn set_rollout_aside(&mut self, name: &str, aside: bool) {
        self.change(|state| state.set_rollout_aside(name, aside));
    }

    /// Takes back a decision that was not stored, and with it every release of its pass.
    pub fn revert(&mut self, decision: &Decision) {
        self.change(State::take_back_releases);
        self.set_plan(&decision.name, decision.plan.before.clone());
        for (id, edit) in &decision.assignments {
            self.set_assignment(id, &decision.name, edit.before.clone());
        }
        self.agenda.wake(&self.state, &decision.name);
    }

    /// How many units wait for a machine, or for a better one.
    pub fn pending(&self) -> usize {
        self.agenda.pending()
    }

    pub fn plan(&self, name: &UnitName) -> Option<&Plan> {
        self.state.plan(name)
    }

    pub fn has_parting(&self, name: &UnitName) -> bool {
        self.state.parting(name).is_some()
    }

    /// What is to be left of a copy whose assignment the leader deletes.
    pub fn parting(&self, id: &MachineId, name: &UnitName, old: &Assignment) -> Option<Parting> {
        Parting::of(name, id, old, None, self.state.last_run(name))
    }

    /// The absent machines that have units to lose.
    pub fn absent_with_copies(&self) -> impl Iterator<Item = &MachineId> {
        self.state.absent_with_copies()
    }

    /// Whether the machine is absent, and nobody waits for it.
    pub fn is_lost(&self, id: &MachineId) -> bool {
        self.state.machine(id).is_none_or(|it| {
            it.is_lost() || !(it.is_present() || it.is_frozen() || it.has_assignments())
        })
    }

    /// Whether some unit has keys that a leader without the feature `serving` would get wrong.
    pub fn needs_serving(&self) -> bool {
        self.state.needs_serving()
    }

    pub fn is_rolling(&self) -> bool {
        self.state.is_rolling()
    }

    /// How often the passes so far have looked at a unit. It measures their cost without a clock.
    pub fn work(&self) -> u64 {
        self.agenda.work()
    }

    pub(super) fn pass(&mut self, clock: Clock, budget: DisruptionBudget) -> Placement {
        Pass::new(&mut self.state, &mut self.agenda, budget).run(clock)
    }

    pub(super) fn has_work(&self) -> bool {
        self.agenda.has_due_units() || self.agenda.has_due_companions()
    }

    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn into_state(self) -> State {
        self.state
    }

    fn change(&mut self, change: impl FnOnce(&mut State)) {
        change(&mut self.state);
        self.agenda.take_events(&mut self.state);
    }
}
