//! Machines for the members of a group that have none, or a lost one.

use super::Pass;
use super::group::Group;
use crate::place::state::literal_peers;
use fleet_model::{Assignment, MachineId, Peer, Reason, UnitName, limits};
use std::collections::BTreeMap;

/// Why members have no machine.
pub type Reasons = BTreeMap<UnitName, Reason>;

impl Pass<'_> {
    pub(super) fn find_homes(&mut self, group: &Group) -> Reasons {
        let stranded = self.on_lost_machines(group);
        if stranded.is_empty() {
            return self.place_homeless(group);
        }
        let attempt = self.trial(|pass| {
            for (id, name, _) in &stranded {
                pass.assign(id, name, None);
            }
            let placed = |pass: &Self| {
                group
                    .order
                    .iter()
                    .flat_map(|it| pass.state.home(it))
                    .count()
            };
            let before = placed(pass);
            let reasons = pass.place_homeless(group);
            match placed(pass) > before {
                true => Ok(reasons),
                false => Err(reasons),
            }
        });
        // With nowhere else to go, a group stays assigned: its machine may only be cut off.
        let stays = stranded.iter().all(|it| self.state.home(&it.1).is_none());
        for (lost, name, old) in stranded.into_iter().filter(|_| attempt.is_ok()) {
            let home = self.state.live_copies(&name).next();
            if let Some((id, new)) = home.map(|it| (it.0.clone(), it.2.assignment.clone())) {
                // `assign` takes the fields of a newer release from the assignment that it replaces.
                self.assign(&id, &name, None);
                let unknown = old.unknown;
                self.assign(&id, &name, Some(Assignment { unknown, ..new }));
            } else if stays {
                self.assign(&lost, &name, Some(old));
            }
            // The machine may come back, with users that could not move.
            if self.state.assignment(&lost, &name).is_none()
                && self.state.stays_for_users(&lost, &name)
            {
                self.assign_companion(&lost, &name);
            }
        }
        attempt.unwrap_or_else(|reasons| reasons)
    }

    /// The copies that are to fail over. There are none while any member must stay.
    fn on_lost_machines(&self, group: &Group) -> Vec<(MachineId, UnitName, Assignment)> {
        let mut stranded = Vec::new();
        for name in group.order.iter().filter(|_| group.frozen.is_none()) {
            for (id, machine, copy) in self.state.live_copies(name) {
                let old = &copy.assignment;
                if machine.has_lost(old) && (old.movable || self.state.is_alone()) {
                    stranded.push((id.clone(), name.clone(), old.clone()));
                } else if !machine.is_present() {
                    return Vec::new();
                }
            }
        }
        stranded
    }

    fn place_homeless(&mut self, group: &Group) -> Reasons {
        let homeless = group
            .order
            .iter()
            .filter(|it| self.state.home(it).is_none());
        let mut homeless: Vec<UnitName> = homeless.cloned().collect();
        let is_anchored = homeless.len() < group.order.len();
        let barred = |name: &UnitName| Some((name.clone(), self.bar(name, group)?));
        let mut reasons: Reasons = homeless.iter().filter_map(barred).collect();
        if let (false, Some(reason)) = (is_anchored, reasons.values().next()) {
            let with_reason = |name| (name, reason.clone());
            return homeless.into_iter().map(with_reason).collect();
        }
        homeless.retain(|name| !reasons.contains_key(name));
        let together = !is_anchored && homeless.len() > 1 && self.fits_together(&homeless);
        let whole = together.then(|| self.state.choose(&homeless, &[]));
        let whole = whole.flatten();
        for name in homeless {
            let home = whole.clone();
            match home.map_or_else(|| self.place_alone(&name, group), Ok) {
                Ok(id) => self.assign(&id, &name, group.assignment(self.state, &name)),
                Err(reason) => drop(reasons.insert(name, reason)),
            }
        }
        reasons
    }

    /// What keeps a unit from being placed anywhere for now.
    pub(super) fn bar(&self, name: &UnitName, group: &Group) -> Option<Reason> {
        let size = group.order.len();
        if let Some(machine) = self.state.possible_holder(name).cloned() {
            Some(Reason::MachineOnHold { machine })
        } else if let Some((id, machine, _)) = self.state.copies(name).next() {
            let frozen = machine.obstacle(id).filter(|_| machine.is_frozen());
            let (unit, machine) = (name.clone(), id.clone());
            frozen.or(Some(Reason::AwaitingStop { unit, machine }))
        } else if group.frozen.is_some() {
            group.frozen.clone()
        } else if self.state.is_settling() {
            Some(Reason::StoreSettling)
        } else {
            (size > limits::GROUP).then_some(Reason::GroupTooLarge { size })
        }
    }

    /// What would keep these members from being placed again, if they left their machine.
    pub(super) fn bar_to_moving(&self, names: &[UnitName], group: &Group) -> Option<Reason> {
        let holder = names
            .iter()
            .find_map(|name| self.state.possible_holder(name));
        let held = holder
            .cloned()
            .map(|machine| Reason::MachineOnHold { machine });
        held.or_else(|| group.frozen.clone())
            .or(self.state.is_settling().then_some(Reason::StoreSettling))
    }

    pub(super) fn fits_together(&self, names: &[UnitName]) -> bool {
        names.iter().all(|name| {
            let rules = self.state.rules(name);
            let mut others = names.iter().filter(|other| *other != name);
            others.all(|other| {
                let shared_port = rules.serving.shared_port(&self.state.rules(other).serving);
                !rules.conflicts_with(other) && shared_port.is_none()
            })
        })
    }

    fn place_alone(&mut self, name: &UnitName, group: &Group) -> Result<MachineId, Reason> {
        let rules = self.state.rules(name).clone();
        if let Some(peer) = literal_peers(&rules).find(|peer| self.state.home(peer).is_none()) {
            // A peer that is about to be placed is no cause for alarm.
            let transient = self.bar(peer, group).filter(Reason::is_transient);
            return Err(transient.unwrap_or_else(|| Reason::PeerPending { peer: peer.clone() }));
        }
        let alone = std::slice::from_ref(name);
        let others = group.order.iter().filter(|member| *member != name);
        let homes = others.filter_map(|member| self.state.home(member));
        // A companion whose last user has gone stays where it is.
        let had = self.state.companion_copies(name).map(|(id, _, _)| id);
        let mut homes = homes.chain(had.filter(|_| !self.state.is_used(name)));
        if let Some(id) = homes.find(|id| self.state.fit(id, alone).is_some()) {
            return Ok(id.clone());
        }
        drop(homes);
        self.state.choose(alone, &[]).ok_or_else(|| {
            let is_absent = |peer: &&Peer| match peer {
                Peer::Matching(glob) => self.state.matching(glob).all(|other| other == name),
                Peer::Unit(_) => false,
            };
            match rules.peers.iter().find(is_absent).map(Peer::to_string) {
                Some(peer) => Reason::PeerAbsent { peer },
                None => self.state.exclusions(name, &rules),
            }
        })
    }
}
