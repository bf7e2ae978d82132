//! The moves that even the number of units on the machines.
//!
//! The fullest machine gives a group to the emptiest that takes it, for as long as that narrows
//! the gap between the two. No machine both gives and takes, so no move undoes another.

use super::cluster::Cluster;
use super::state::{Fit, MachineState, State};
use fleet_model::moves::PlannedMove;
use fleet_model::{MachineId, MetadataRules, Peer, UnitName};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// Works out moves for at most `limit` units, and says whether there would be more.
pub fn rebalance(cluster: Cluster, limit: usize) -> (Vec<PlannedMove>, bool) {
    let state = cluster.into_state();
    let open = state.machines().filter(|(_, it)| it.closed().is_none());
    let takers: BTreeSet<_> = open.map(|(id, it)| (it.load(), id.clone())).collect();
    let fullest_first = |(load, id): &(usize, MachineId)| (Reverse(*load), id.clone());
    let mut givers: BTreeSet<_> = takers.iter().map(fullest_first).collect();
    let mut balance = Balance {
        state,
        takers,
        floors: BTreeMap::new(),
        zones: Zones::default(),
        stuck: HashSet::new(),
    };
    let mut moves = Vec::new();
    while let Some((Reverse(load), from)) = givers.pop_first() {
        let Some((names, to)) = balance.best_move(&from, load) else {
            continue;
        };
        if moves.len() + names.len() > limit {
            return (moves, true);
        }
        let taker_load = balance.state.machine(&to).map_or(0, MachineState::load);
        givers.remove(&(Reverse(taker_load), to.clone()));
        givers.insert((Reverse(load - names.len()), from.clone()));
        let takers = &mut balance.takers;
        takers.remove(&(load, from.clone()));
        takers.remove(&(taker_load, to.clone()));
        takers.insert((taker_load + names.len(), to.clone()));
        for name in names {
            balance.carry(&name, &from, &to);
            let (from, to) = (from.clone(), to.clone());
            moves.push(PlannedMove { name, from, to });
        }
    }
    (moves, false)
}

/// Whether the instances of the units' templates are no closer together after the move.
pub(super) fn keeps_spread(
    state: &State,
    names: &[UnitName],
    from: &MachineId,
    to: &MachineId,
) -> bool {
    Zones::default().allow(state, names, from, to)
}

struct Balance {
    state: State,
    takers: BTreeSet<(usize, MachineId)>,
    /// No taker that has this metadata sorts before this one.
    floors: BTreeMap<MetadataRules, Option<(usize, MachineId)>>,
    zones: Zones,
    /// Units that no taker would have. Takers only get fuller.
    stuck: HashSet<UnitName>,
}

impl Balance {
    fn best_move(&mut self, from: &MachineId, load: usize) -> Option<(Vec<UnitName>, MachineId)> {
        let emptiest = self.takers.first()?.0;
        let gap = load.checked_sub(emptiest).filter(|gap| *gap > 1)?;
        let mut groups = self.movable_groups(from);
        // First what narrows the gap most, and then what is most crowded here.
        groups.sort_by_cached_key(|names| {
            let crowd = |name: &UnitName| self.state.count(name.template().as_ref(), from);
            let gain = names.len() * gap.saturating_sub(names.len());
            let crowd = names.iter().map(crowd).max();
            (Reverse(gain), names.len(), Reverse(crowd))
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
        let state = &self.state;
        let Some(machine) = state.machine(from) else {
            return Vec::new();
        };
        // Moving what a unit here follows by a glob would tear that unit away too.
        let peers = machine.copies().flat_map(|(_, copy)| &copy.rules.peers);
        let globs: Vec<&Peer> = peers.filter(|it| matches!(it, Peer::Matching(_))).collect();
        let is_free = |name: &UnitName| {
            let copy = machine.copy(name);
            copy.is_some_and(|it| it.is_live() && it.assignment.movable)
                && state.wanted(name).is_some_and(|spec| !spec.rules.global)
                && state.moving(name).is_none()
                && (state.last_report(from, name)).is_none_or(|it| it.stop_refusal().is_none())
                && !state.is_aside(name)
                && !state.is_only_companion(name)
                && state.aside_relative(name).is_none()
                && !self.stuck.contains(name)
                && !globs.iter().any(|glob| glob.matches(name))
        };
        let (mut groups, mut seen) = (Vec::new(), HashSet::new());
        for (name, _) in machine.copies().filter(|(name, _)| is_free(name)) {
            if !seen.contains(name) {
                let mut members = state.members(name);
                seen.extend(members.iter().cloned());
                members.retain(|member| state.home(member).is_some());
                if members.iter().all(is_free) {
                    groups.push(members);
                }
            }
        }
        groups
    }

    fn taker(&mut self, names: &[UnitName], from: &MachineId, load: usize) -> Option<MachineId> {
        let mut floor = self.takers.first()?.clone();
        for name in names {
            floor = floor.max(self.floor(name)?);
        }
        let state = &self.state;
        let lighter = self.takers.range(floor..);
        let mut lighter = lighter.take_while(|(theirs, _)| theirs + names.len() < load);
        let found = lighter.find(|(_, to)| {
            let machine = state.machine(to);
            let evicts = |name| machine.is_some_and(|it| it.would_evict(name, state.rules(name)));
            state.fit(to, names) == Some(Fit::Lasting)
                && !names.iter().any(evicts)
                && self.zones.allow(state, names, from, to)
        });
        found.map(|(_, to)| to.clone())
    }

    /// The emptiest taker that has the metadata which the unit needs.
    fn floor(&mut self, name: &UnitName) -> Option<(usize, MachineId)> {
        let metadata = &self.state.rules(name).metadata;
        let known = self.floors.entry(metadata.clone());
        let known = known.or_insert(self.takers.first().cloned());
        let suits = |(_, id): &&(usize, MachineId)| {
            let machine = self.state.machine(id);
            machine.is_some_and(|it| metadata.unmet(it.metadata()).is_none())
        };
        *known = self.takers.range(known.take()?..).find(suits).cloned();
        known.clone()
    }

    fn carry(&mut self, name: &UnitName, from: &MachineId, to: &MachineId) {
        let assignment = self.state.set_assignment(from, name, None);
        self.state.set_assignment(to, name, assignment);
        self.state.events().clear();
        self.zones.follow(&self.state, name, from, to);
    }
}

/// For a template and a `Spread=` key, how many instances there are under each value.
#[derive(Default)]
struct Zones(HashMap<UnitName, BTreeMap<String, HashMap<String, usize>>>);

impl Zones {
    fn allow(
        &mut self,
        state: &State,
        names: &[UnitName],
        from: &MachineId,
        to: &MachineId,
    ) -> bool {
        names.iter().all(|name| {
            let Some(template) = name.template() else {
                return true;
            };
            let is_instance = |it: &&UnitName| it.template().as_ref() == Some(&template);
            let moved = names.iter().filter(is_instance).count();
            let on = |id| state.count(Some(&template), id);
            if on(to) + moved > on(from) {
                return false;
            }
            // The record counts: a copy that waits for its update has an earlier `Spread=`.
            let spec = state.to_place(name);
            let Some(key) = spec.and_then(|spec| spec.rules.demands.spread.as_ref()) else {
                return true;
            };
            let counts = self.counts(state, &template, key);
            let within = |value| counts.get(value).copied().unwrap_or(0);
            match (zone(state, from, key), zone(state, to, key)) {
                (Some(old), Some(new)) => old == new || within(new) + moved <= within(old),
                (old, _) => old.is_none(),
            }
        })
    }

    fn counts(&mut self, state: &State, template: &UnitName, key: &str) -> &HashMap<String, usize> {
        let by_key = self.0.entry(template.clone()).or_default();
        by_key.entry(key.to_owned()).or_insert_with(|| {
            let mut counts: HashMap<String, usize> = HashMap::new();
            for (id, count) in state.counts(template) {
                if let Some(value) = zone(state, id, key) {
                    *counts.entry(value.clone()).or_default() += count;
                }
            }
            counts
        })
    }

    fn follow(&mut self, state: &State, name: &UnitName, from: &MachineId, to: &MachineId) {
        let by_key = name.template().and_then(|it| self.0.get_mut(&it));
        for (key, counts) in by_key.into_iter().flatten() {
            for (id, change) in [(from, -1), (to, 1)] {
                if let Some(value) = zone(state, id, key) {
                    let count = counts.entry(value.clone()).or_default();
                    *count = count.saturating_add_signed(change);
                }
            }
        }
    }
}

fn zone<'a>(state: &'a State, id: &MachineId, key: &str) -> Option<&'a String> {
    state.machine(id)?.metadata().get(key)
}
