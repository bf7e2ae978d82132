//! Groups that leave a machine at once, with no turn to wait for: one that `Replaces=` evicts, and
//! one that an unfit machine could not load.

use super::Pass;
use super::group::Group;
use fleet_model::{Cause, Rule, UnitName};

impl Pass<'_> {
    /// Withdraws the group if it must leave. If it has nowhere to go yet it stays, and this returns
    /// the member that it should leave for.
    pub(super) fn evict(&mut self, group: &Group) -> Option<UnitName> {
        let mut members = group.order.iter();
        let (name, cause) = members.find_map(|it| Some((it, self.eviction(it, group)?)))?;
        // The whole group is what will be placed, and it must not come straight back.
        if self.bar_to_moving(&group.order, group).is_some()
            || !self.fits_together(&group.order)
            || !self.state.has_lasting_place(&group.order)
        {
            return Some(name.clone());
        }
        for name in &group.order {
            for id in self.machines_of(name) {
                self.withdraw(&id, name, cause.clone());
            }
        }
        None
    }

    fn eviction(&self, name: &UnitName, group: &Group) -> Option<Cause> {
        let state = &*self.state;
        let (id, machine, _) = state.live_copies(name).next()?;
        if !machine.can_judge() {
            return None;
        }
        let replacer = machine.replacer(name, state.rules(name));
        if let Some(unit) = replacer.filter(|unit| !group.order.contains(unit)) {
            return Some(Cause::ReplacedBy { unit: unit.clone() });
        }
        let cause = machine.unfit()?.to_string();
        // A copy that the machine has not reported on may have started just before the trouble. And
        // a member that runs there is worth more than one that might elsewhere.
        let can_leave = |member| {
            let can_stop = machine.obstacle(id).is_none();
            let report = state.last_report(id, member);
            report.is_some_and(|it| !it.is_loaded || (can_stop && !it.is_running))
        };
        let leaves = group.movable
            && state.last_report(id, name).is_some_and(|it| !it.is_loaded)
            && group.order.iter().all(can_leave);
        leaves.then_some(Cause::Ineligible {
            rule: Rule::Unfit { cause },
        })
    }
}
