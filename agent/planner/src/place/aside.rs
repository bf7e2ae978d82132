//! Records that cannot be read. They are not absent: what they bear on stays as it is, and
//! everything else goes on.

use super::cluster::{Cluster, literal_peers};
use fleet_model::{MachineId, UnitName};
use std::collections::BTreeSet;

impl Cluster {
    /// Says whether the unit's record, or one of its assignments, cannot be read.
    pub fn set_aside(&mut self, name: &UnitName, aside: bool) {
        match aside {
            true => self.aside.insert(name.clone()),
            false => self.aside.remove(name),
        };
        self.dirty.insert(name.clone());
        let homes = self.homes(name).flat_map(|(_, host, _)| host.units.keys());
        let neighbours: Vec<UnitName> = homes.cloned().collect();
        self.dirty.extend(neighbours);
        self.dirty
            .extend(self.followers.get(name).into_iter().flatten().cloned());
    }

    /// Says whether the machine's presence, overrides, hold or receipt cannot be read.
    pub fn set_machine_aside(&mut self, id: &MachineId, aside: bool) {
        self.host(id).aside = aside;
        self.machine_changed(id);
    }

    /// Says whether the rollout's record cannot be read, or has an unknown stage.
    pub fn set_rollout_aside(&mut self, name: &str, aside: bool) {
        match aside {
            true => self.rollouts.aside.insert(name.to_owned()),
            false => self.rollouts.aside.remove(name),
        };
        let members = self.rollouts.members.get(name).into_iter().flatten();
        self.dirty.extend(members.cloned());
    }

    /// Whether one of these units is in a group with a unit that is set aside.
    pub(super) fn is_tied_to_aside(&self, members: &BTreeSet<UnitName>) -> bool {
        let follows = |name| literal_peers(&self.rules(name)).any(|it| self.aside.contains(it));
        let is_followed = |aside: &UnitName| {
            let copies = self
                .homes(aside)
                .filter_map(|(_, host, _)| host.units.get(aside));
            let mut rules = copies
                .map(|copy| copy.rules.clone())
                .chain([self.rules(aside)]);
            rules.any(|rules| literal_peers(&rules).any(|peer| members.contains(peer)))
        };
        !self.aside.is_empty()
            && (members.iter().any(follows) || self.aside.iter().any(is_followed))
    }
}
