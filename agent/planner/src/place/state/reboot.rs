//! The rolling reboot, and the copies that it has taken down.

use super::{Event, MachineState, State};
use fleet_model::reboot::Reboot;
use fleet_model::{Machine, MachineId, UnitName};

impl State {
    pub fn set_reboot(&mut self, reboot: Option<Box<Reboot>>) {
        let before = self.down_for_reboot().cloned();
        self.reboot = reboot.filter(|it| it.is_under_way());
        let after = self.down_for_reboot().cloned();
        if before != after {
            let changed = before.into_iter().chain(after);
            self.events.extend(changed.map(Event::Machine));
        }
    }

    /// The reboot that is under way.
    pub fn reboot(&self) -> Option<&Reboot> {
        self.reboot.as_deref()
    }

    /// Whether the copy counts against its budget, though it may not have gone down yet.
    pub fn is_down_for_reboot(&self, id: &MachineId, name: &UnitName) -> bool {
        self.down_for_reboot() == Some(id)
            && self.reboot().is_some_and(|it| !it.excused.contains(name))
    }

    fn down_for_reboot(&self) -> Option<&MachineId> {
        let reboot = self.reboot().filter(|it| it.takes_copies_down())?;
        Some(&reboot.target()?.machine.id)
    }
}

impl MachineState {
    pub fn presence(&self) -> Option<&Machine> {
        self.presence.as_ref()
    }
}
