//! The moves that even the number of units on the machines.
//!
//! The fullest machine gives a group to the emptiest that takes it, for as long as that narrows
//! the gap between the two. No machine both gives and takes, so no move undoes another, and they
//! can be made in any order.

use super::cluster::Cluster;
use fleet_model::moves::PlannedMove;
use fleet_model::{MachineId, MetadataRules, Peer, Plan, UnitName};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// Works out moves for at most `limit` units, and says whether there would be more.
pub fn rebalance(cluster: Cluster, limit: usize) -> (Vec<PlannedMove>, bool) {
    let open = cluster
        .hosts
        .iter()
        .filter(|(_, host)| host.closed().is_none());
    let takers: BTreeSet<_> = open.map(|(id, host)| (host.load, id.clone())).collect();
    let mut givers: BTreeSet<_> = takers
        .iter()
        .map(|(load, id)| (Reverse(*load), id.clone()))
        .collect();
    let mut scales = Scales {
        cluster,
        takers,
        floors: BTreeMap::new(),
        zones: HashMap::new(),
        stuck: HashSet::new(),
    };
    let mut transfers = Vec::new();
    while let Some((Reverse(load), from)) = givers.pop_first() {
        let Some((names, to)) = scales.best_move(&from, load) else {
            continue;
        };
        if transfers.len() + names.len() > limit {
            return (transfers, true);
        }
        let taker_load = scales.cluster.host(&to).load;
        givers.remove(&(Reverse(taker_load), to.clone()));
        givers.insert((Reverse(load - names.len()), from.clone()));
        scales.takers.remove(&(load, from.clone()));
        scales.takers.remove(&(taker_load, to.clone()));
        scales.takers.insert((taker_load + names.len(), to.clone()));
        for name in names {
            scales.carry(&name, &from, &to);
            let (from, to) = (from.clone(), to.clone());
            transfers.push(PlannedMove { name, from, to });
        }
    }
    (transfers, false)
}

struct Scales {
    cluster: Cluster,
    takers: BTreeSet<(usize, MachineId)>,
    /// No taker that has this metadata sorts before this one.
    floors: BTreeMap<MetadataRules, Option<(usize, MachineId)>>,
    /// For a template and its `Spread=` key, the instances under each value.
    zones: HashMap<(UnitName, String), HashMap<String, usize>>,
    /// Units that no taker would have. Takers only get fuller.
    stuck: HashSet<UnitName>,
}

impl Scales {
    fn best_move(&mut self, from: &MachineId, load: usize) -> Option<(Vec<UnitName>, MachineId)> {
        let gap = load
            .checked_sub(self.takers.first()?.0)
            .filter(|gap| *gap > 1)?;
        let mut groups = self.movable_groups(from);
        // First what narrows the gap most, and then what is most crowded here.
        groups.sort_by_cached_key(|names| {
            let crowd = |name: &UnitName| self.cluster.count(name.template().as_ref(), from);
            let gain = names.len() * gap.saturating_sub(names.len());
            (
                Reverse(gain),
                names.len(),
                Reverse(names.iter().map(crowd).max()),
            )
        });
        for names in groups {
            match self.taker(&names, from, load) {
                Some(to) => return Some((names, to)),
                None => self.stuck.extend(names),
            }
        }
        None
    }

    fn movable_groups(&self, from: &MachineId) -> Vec<Vec<UnitName>> {
        let cluster = &self.cluster;
        let Some(host) = cluster.hosts.get(from) else {
            return Vec::new();
        };
        // Moving what a unit here follows by a glob would tear that unit away too.
        let peers = host
            .units
            .values()
            .flat_map(|resident| &resident.rules.peers);
        let globs: Vec<&Peer> = peers
            .filter(|peer| matches!(peer, Peer::Matching(_)))
            .collect();
        let is_free = |name: &UnitName| {
            host.units
                .get(name)
                .is_some_and(|it| it.is_live() && it.assignment.movable)
                && cluster.wanted(name).is_some_and(|spec| !spec.rules.global)
                && cluster.plan(name).and_then(Plan::moving).is_none()
                && !self.stuck.contains(name)
                && !globs.iter().any(|glob| glob.matches(name))
        };
        let (mut groups, mut seen) = (Vec::new(), HashSet::new());
        for name in host.units.keys().filter(|name| is_free(name)) {
            if !seen.contains(name) {
                let mut members = cluster.members(name);
                seen.extend(members.iter().cloned());
                members.retain(|member| cluster.home(member).is_some());
                if members.iter().all(is_free) {
                    groups.push(members.into_iter().collect());
                }
            }
        }
        groups
    }

    fn taker(&mut self, names: &[UnitName], from: &MachineId, load: usize) -> Option<MachineId> {
        let mut floor = self.takers.first()?.clone();
        for name in names {
            self.count_zones(name);
            floor = floor.max(self.floor(&self.cluster.rules(name).metadata)?);
        }
        let lighter = self
            .takers
            .range(floor..)
            .take_while(|(theirs, _)| theirs + names.len() < load);
        let mut ids = lighter.map(|(_, id)| id);
        let to = ids.find(|to| {
            let chases = |name: &UnitName| {
                let host = self.cluster.hosts.get(to);
                host.is_some_and(|host| host.has_quarry(name, &self.cluster.rules(name)))
            };
            self.cluster.suits(to, names) == Some(true)
                && names
                    .iter()
                    .all(|name| self.keeps_spread(name, names, from, to) && !chases(name))
        });
        to.cloned()
    }

    /// The emptiest taker that has this metadata.
    fn floor(&mut self, metadata: &MetadataRules) -> Option<(usize, MachineId)> {
        let known = self
            .floors
            .entry(metadata.clone())
            .or_insert(self.takers.first().cloned());
        let suits = |(_, id): &&(usize, MachineId)| {
            let host = self.cluster.hosts.get(id);
            host.is_some_and(|host| metadata.unmet(&host.metadata).is_none())
        };
        *known = self.takers.range(known.take()?..).find(suits).cloned();
        known.clone()
    }

    /// Whether the instances of the unit's template are no closer together after the move.
    fn keeps_spread(
        &self,
        name: &UnitName,
        names: &[UnitName],
        from: &MachineId,
        to: &MachineId,
    ) -> bool {
        let Some(template) = name.template() else {
            return true;
        };
        let moved = names
            .iter()
            .filter(|it| it.template().as_ref() == Some(&template))
            .count();
        let on = |id| self.cluster.count(Some(&template), id);
        if on(to) + moved > on(from) {
            return false;
        }
        let Some(key) = self.cluster.rules(name).demands.spread.clone() else {
            return true;
        };
        let (old, new) = (self.zone(from, &key), self.zone(to, &key));
        let zones = self.zones.get(&(template, key));
        let within = |value| {
            zones
                .and_then(|zones| zones.get(value))
                .copied()
                .unwrap_or(0)
        };
        match (old, new) {
            (Some(old), Some(new)) => old == new || within(new) + moved <= within(old),
            (old, _) => old.is_none(),
        }
    }

    fn zone(&self, id: &MachineId, key: &str) -> Option<&String> {
        self.cluster.hosts.get(id)?.metadata.get(key)
    }

    fn zones_key(&self, name: &UnitName) -> Option<(UnitName, String)> {
        name.template()
            .zip(self.cluster.rules(name).demands.spread.clone())
    }

    fn count_zones(&mut self, name: &UnitName) {
        let Some(key) = self
            .zones_key(name)
            .filter(|key| !self.zones.contains_key(key))
        else {
            return;
        };
        let mut zones: HashMap<String, usize> = HashMap::new();
        for (id, count) in self.cluster.instances.get(&key.0).into_iter().flatten() {
            if let Some(value) = self.zone(id, &key.1) {
                *zones.entry(value.clone()).or_default() += count;
            }
        }
        self.zones.insert(key, zones);
    }

    fn carry(&mut self, name: &UnitName, from: &MachineId, to: &MachineId) {
        let assignment = self.cluster.assignment(from, name).cloned();
        self.cluster.assign(from, name, None);
        self.cluster.assign(to, name, assignment);
        let Some(key) = self.zones_key(name) else {
            return;
        };
        for (id, change) in [(from, -1), (to, 1)] {
            if let Some((value, zones)) =
                self.zone(id, &key.1).cloned().zip(self.zones.get_mut(&key))
            {
                let count = zones.entry(value).or_default();
                *count = count.saturating_add_signed(change);
            }
        }
    }
}
