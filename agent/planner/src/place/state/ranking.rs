//! The machines that may suit one kind of unit, best first: fewest instances in the zone, then
//! fewest on the machine, then fewest units, then smallest id. A zone is the machines that have
//! one value for the unit's `Spread=` key.

use super::{MachineState, State};
use fleet_model::{MachineId, MetadataRules, Resources, Rules, UnitName};
use std::collections::{BTreeSet, HashMap};

/// How many kinds of unit can take turns before their rankings must be made afresh.
const KEPT: usize = 16;
/// The zone of the machines that lack the key, and of all if there is no key. It comes last.
const NO_ZONE: usize = 0;

/// Instances, load, and the candidate's index. Candidates are in order of id.
type Entry = (usize, usize, usize);

#[derive(Debug)]
pub(super) struct Ranking {
    metadata: MetadataRules,
    spread: Option<String>,
    /// Machines that do not have this much free are left out.
    room: Resources,
    /// Turning to another template costs only as much as the two have machines.
    template: Option<UnitName>,
    candidates: Vec<Candidate>,
    zones: Vec<Zone>,
    /// The best entry of each zone, behind the zone's weight.
    heads: BTreeSet<(usize, Entry)>,
    /// Machines that have gained or lost a unit since the ranking was last used.
    stale: Vec<MachineId>,
}

#[derive(Debug)]
struct Candidate {
    id: MachineId,
    zone: usize,
    /// It takes new units, and has the metadata.
    open: bool,
    instances: usize,
    load: usize,
}

#[derive(Debug, Default)]
struct Zone {
    instances: usize,
    order: BTreeSet<Entry>,
}

/// The search passed over more machines than it was allowed to.
pub(super) struct TooLong;

impl Ranking {
    fn new(state: &State, rules: &Rules, room: Resources) -> Self {
        let spread = rules.demands.spread.clone();
        let mut values: HashMap<&String, usize> = HashMap::new();
        let mut ranking = Self {
            metadata: rules.metadata.clone(),
            spread,
            room,
            template: None,
            candidates: Vec::new(),
            zones: vec![Zone::default()],
            heads: BTreeSet::new(),
            stale: Vec::new(),
        };
        for (id, machine) in state.present() {
            let value = ranking
                .spread
                .as_ref()
                .and_then(|key| machine.metadata.get(key));
            let zone = value.map_or(NO_ZONE, |value| {
                *values.entry(value).or_insert_with(|| {
                    ranking.zones.push(Zone::default());
                    ranking.zones.len() - 1
                })
            });
            let open =
                machine.closed().is_none() && rules.metadata.unmet(&machine.metadata).is_none();
            if open && ranking.has_room(machine) {
                let entry = (0, machine.load, ranking.candidates.len());
                ranking.zones[zone].order.insert(entry);
            }
            ranking.candidates.push(Candidate {
                id: id.clone(),
                zone,
                open,
                instances: 0,
                load: machine.load,
            });
        }
        ranking.heads = (0..ranking.zones.len())
            .filter_map(|zone| ranking.head(zone))
            .collect();
        ranking
    }

    fn has_room(&self, machine: &MachineState) -> bool {
        self.room.is_zero() || machine.shortage(self.room, Resources::default()).is_none()
    }

    fn head(&self, index: usize) -> Option<(usize, Entry)> {
        let zone = &self.zones[index];
        let weight = if index == NO_ZONE {
            usize::MAX
        } else {
            zone.instances
        };
        Some((weight, *zone.order.first()?))
    }

    fn refresh(&mut self, state: &State, id: &MachineId) {
        let found = self
            .candidates
            .binary_search_by(|candidate| candidate.id.cmp(id));
        let Some((at, machine)) = found.ok().zip(state.machine(id)) else {
            return;
        };
        let (index, listed) = (
            self.candidates[at].zone,
            self.candidates[at].open && self.has_room(machine),
        );
        if let Some(head) = self.head(index) {
            self.heads.remove(&head);
        }
        let (candidate, zone) = (&mut self.candidates[at], &mut self.zones[index]);
        zone.order
            .remove(&(candidate.instances, candidate.load, at));
        zone.instances -= candidate.instances;
        (candidate.instances, candidate.load) =
            (state.count(self.template.as_ref(), id), machine.load);
        zone.instances += candidate.instances;
        if listed {
            zone.order.insert((candidate.instances, candidate.load, at));
        }
        self.heads.extend(self.head(index));
    }

    /// The best machine that `accepts`, which is asked at most `tries` times.
    pub fn best(
        &self,
        mut tries: usize,
        mut accepts: impl FnMut(&MachineId) -> bool,
    ) -> Result<Option<MachineId>, TooLong> {
        let mut best: Option<(usize, Entry)> = None;
        for &(weight, head) in &self.heads {
            let beaten = |entry| best.is_some_and(|best| best < (weight, entry));
            if beaten(head) {
                break;
            }
            for &entry in &self.zones[self.candidates[head.2].zone].order {
                if beaten(entry) {
                    break;
                }
                tries = tries.checked_sub(1).ok_or(TooLong)?;
                if accepts(&self.candidates[entry.2].id) {
                    best = Some((weight, entry));
                    break;
                }
            }
        }
        Ok(best.map(|(_, entry)| self.candidates[entry.2].id.clone()))
    }
}

impl State {
    /// Whether the ranking that was used last is about this template.
    pub(super) fn is_ranked(&self, template: Option<&UnitName>, rules: &Rules) -> bool {
        self.rankings.last().is_some_and(|ranking| {
            ranking.template.as_ref() == template && ranking.metadata == rules.metadata
        })
    }

    /// Brings the ranking for this kind of unit up to date, and makes it the last of `rankings`.
    pub(super) fn rank(&mut self, template: Option<&UnitName>, rules: &Rules, room: Resources) {
        let kept = self.rankings.iter().rposition(|ranking| {
            (&ranking.metadata, &ranking.spread, ranking.room)
                == (&rules.metadata, &rules.demands.spread, room)
        });
        let mut ranking = match kept {
            Some(at) => self.rankings.remove(at),
            None => Ranking::new(self, rules, room),
        };
        let mut stale = std::mem::take(&mut ranking.stale);
        if ranking.template.as_ref() != template {
            let old = std::mem::replace(&mut ranking.template, template.cloned());
            let counts = old.iter().chain(template).flat_map(|it| self.counts(it));
            stale.extend(counts.map(|(id, _)| id.clone()));
        }
        for id in stale {
            ranking.refresh(self, &id);
        }
        if self.rankings.len() == KEPT {
            self.rankings.remove(0);
        }
        self.rankings.push(ranking);
    }

    /// Notes that the machine's load or room has changed.
    pub(super) fn rerank(&mut self, id: &MachineId) {
        self.rankings.retain_mut(|ranking| {
            if ranking.stale.last() != Some(id) {
                ranking.stale.push(id.clone());
            }
            // Beyond this it is cheaper to make it afresh, if it is ever needed.
            ranking.stale.len() <= ranking.candidates.len()
        });
    }
}
