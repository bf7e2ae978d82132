//! One machine as the engine sees it, and whether a unit suits it.

use super::cluster::literal_peers;
use super::room::Room;
use crate::Time;
use fleet_model::{
    Assignment, Glob, Hold, HoldStage, Machine, MachineId, Metadata, Overrides, Peer, Rule, Rules,
    Start, UnitName,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Host {
    pub presence: Option<Machine>,
    /// One of its records cannot be read.
    pub aside: bool,
    pub overrides: Overrides,
    pub metadata: Metadata,
    pub hold: Option<Hold>,
    pub fence_grace: Duration,
    pub absence: Absence,
    pub absent_since: Option<Time>,
    pub units: BTreeMap<UnitName, Resident>,
    /// How each `Conflicts=` and `Replaces=` glob of a resident begins, sorted by resident.
    claims: Vec<(UnitName, Start)>,
    /// Residents that are not withdrawn, and units that have room booked.
    pub load: usize,
    pub room: Room,
}

#[derive(Debug)]
pub(super) struct Resident {
    pub assignment: Assignment,
    pub rules: Arc<Rules>,
}

/// How far the silence of an absent machine has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Absence {
    #[default]
    Silent,
    Lost,
    /// Lost, and its fenced units have been killed by now.
    Fenced,
}

impl Resident {
    pub fn is_live(&self) -> bool {
        self.assignment.withdrawn.is_none()
    }
}

impl Host {
    pub fn insert(&mut self, name: &UnitName, resident: Resident) {
        self.load += usize::from(resident.is_live());
        self.room.take(&resident);
        let globs = resident
            .rules
            .conflicts
            .iter()
            .chain(&resident.rules.replaces);
        let starts: BTreeSet<Start> = globs.map(Glob::start).collect();
        if !starts.is_empty() {
            let at = self.claims.partition_point(|(other, _)| other < name);
            self.claims.splice(
                at..at,
                starts.into_iter().map(|start| (name.clone(), start)),
            );
        }
        self.units.insert(name.clone(), resident);
    }

    pub fn remove(&mut self, name: &UnitName) -> Option<Resident> {
        let resident = self.units.remove(name)?;
        self.load -= usize::from(resident.is_live());
        self.room.give_back(&resident);
        self.claims.retain(|(other, _)| other != name);
        Some(resident)
    }

    pub fn is_on_hold(&self) -> bool {
        self.hold
            .as_ref()
            .is_some_and(|hold| hold.stage != HoldStage::Released)
    }

    /// Why the machine takes no new units, if it does not.
    pub fn closed(&self) -> Option<Rule> {
        match &self.presence {
            _ if self.aside => Some(Rule::Unreadable),
            None => Some(Rule::Away),
            Some(_) if self.is_on_hold() => Some(Rule::OnHold),
            Some(_) if self.overrides.drained => Some(Rule::Drained),
            Some(machine) if machine.leaving => Some(Rule::ShuttingDown),
            Some(_) => None,
        }
    }

    /// Whether what is known of the machine is good enough to take a unit away from it.
    pub fn can_judge(&self) -> bool {
        self.presence.is_some() && !self.is_on_hold() && !self.aside
    }

    /// Whether this assignment may be taken as ended, without the machine's word for it.
    pub fn has_lost(&self, assignment: &Assignment) -> bool {
        let needed = if assignment.fenced {
            Absence::Fenced
        } else {
            Absence::Lost
        };
        self.presence.is_none() && !self.is_on_hold() && !self.aside && self.absence >= needed
    }

    /// The first rule that keeps the unit off this machine. Peers among `arriving` count as here.
    pub fn objection(
        &self,
        id: &MachineId,
        name: &UnitName,
        rules: &Rules,
        arriving: &[UnitName],
    ) -> Option<Rule> {
        if let Some(rule) = self.unfit(id, rules) {
            return Some(rule);
        }
        let here = |peer: &Peer| self.has_peer(peer, name);
        let coming = |peer: &Peer| {
            arriving
                .iter()
                .any(|other| other != name && peer.matches(other))
        };
        if let Some(peer) = rules.peers.iter().find(|peer| !here(peer) && !coming(peer)) {
            return Some(Rule::Peer {
                peer: peer.to_string(),
            });
        }
        let mut stopping = None;
        let everyone = (!rules.conflicts.is_empty()).then(|| self.units.iter());
        let shunned = everyone
            .into_iter()
            .flatten()
            .filter(|(other, _)| rules.conflicts_with(other));
        for (other, resident) in shunned.chain(self.objectors(name, Rules::conflicts_with)) {
            if other != name {
                if resident.is_live() {
                    return Some(Rule::Conflict {
                        with: other.clone(),
                    });
                }
                stopping = Some(Rule::ConflictStopping {
                    with: other.clone(),
                });
            }
        }
        let reserve = rules.demands.reserve;
        let tight = !reserve.is_zero() && self.shortage(reserve, Default::default()).is_some();
        let shortage = tight.then(|| self.shortage(reserve, self.held_by(name)));
        shortage.flatten().or(stopping)
    }

    /// The rules that can be judged with no word from the machine. A unit that is pinned elsewhere
    /// would otherwise wait for a machine that it may not use.
    pub fn objection_while_away(&self, id: &MachineId, rules: &Rules) -> Option<Rule> {
        if !rules.names_machine(id) {
            return self.unfit(id, rules);
        }
        let withdrawn = |peer: &&UnitName| self.units.get(*peer).is_some_and(|it| !it.is_live());
        let peer = literal_peers(rules).find(withdrawn)?.to_string();
        Some(Rule::Peer { peer })
    }

    /// The rules that depend on the machine alone, and not on what it holds.
    pub fn unfit(&self, id: &MachineId, rules: &Rules) -> Option<Rule> {
        if !rules.names_machine(id) {
            let wanted = rules.machine_id.clone().unwrap_or_default();
            return Some(Rule::MachineId { wanted });
        }
        let wanted = rules.metadata.unmet(&self.metadata)?.to_owned();
        Some(Rule::Metadata { wanted })
    }

    /// A unit here that names this one in `Replaces=`. Two that name each other cancel out.
    pub fn replacer(&self, name: &UnitName, rules: &Rules) -> Option<&UnitName> {
        let mut live = self
            .objectors(name, Rules::replaces)
            .filter(|(_, resident)| resident.is_live());
        let found = live.find(|(other, _)| !rules.replaces(other));
        found.map(|(other, _)| other)
    }

    /// Whether the unit's `Replaces=` would chase a unit from here.
    pub fn has_quarry(&self, name: &UnitName, rules: &Rules) -> bool {
        !rules.replaces.is_empty()
            && self.units.iter().any(|(other, resident)| {
                resident.is_live() && rules.replaces(other) && !resident.rules.replaces(name)
            })
    }

    fn has_peer(&self, peer: &Peer, follower: &UnitName) -> bool {
        match peer {
            Peer::Unit(peer) => self.units.get(peer).is_some_and(Resident::is_live),
            Peer::Matching(_) => self.units.iter().any(|(other, resident)| {
                other != follower && resident.is_live() && peer.matches(other)
            }),
        }
    }

    /// The residents whose rules object to the unit in this way.
    fn objectors(
        &self,
        name: &UnitName,
        objects: impl Fn(&Rules, &UnitName) -> bool,
    ) -> impl Iterator<Item = (&UnitName, &Resident)> {
        self.claims
            .iter()
            .filter(|(_, start)| start.may_begin(name.label()))
            .filter_map(|(other, _)| self.units.get_key_value(other))
            .filter(move |(_, resident)| objects(&resident.rules, name))
    }
}
