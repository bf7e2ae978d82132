//! `fleetctl run --machine` is how a machine is looked after, so a drain does not keep it off.

use super::{MachineState, State};
use fleet_model::{MachineId, Rules, UnitName, run};

impl MachineState {
    /// Whether the unit is such a command, and only a drain closes the machine.
    pub(super) fn takes_despite_drain(&self, name: &UnitName, rules: &Rules) -> bool {
        self.is_drained() && is_aimed_run(name, rules) && self.can_act()
    }
}

impl State {
    /// The drained machine that such a command is for. No ranking lists a drained machine.
    pub(super) fn drained_home(&self, names: &[UnitName]) -> Option<MachineId> {
        let [name] = names else { return None };
        if !self.is_any_drained() || !is_aimed_run(name, &self.to_place(name)?.rules) {
            return None;
        }
        let mut drained = self.present().filter(|(_, it)| it.is_drained());
        let (id, _) = drained.find(|(id, _)| self.fit(id, names).is_some())?;
        Some(id.clone())
    }
}

fn is_aimed_run(name: &UnitName, rules: &Rules) -> bool {
    rules.machine_id.is_some() && run::is_run(name)
}
