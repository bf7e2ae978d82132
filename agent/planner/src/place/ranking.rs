//! The machines that may suit one kind of unit, best first: fewest instances in the zone, then
//! fewest on the machine, then fewest units, then smallest id. A zone is the machines that have
//! one value for the unit's `Spread=` key.

use super::cluster::Cluster;
use super::host::Host;
use fleet_model::{MachineId, MetadataRules, Resources, Rules, UnitName};
use std::collections::{BTreeSet, HashMap};

/// How many kinds of unit can take turns before their rankings must be made afresh.
const KEPT: usize = 16;
/// The zone of the machines that lack the key, and of all if there is no key. It comes last.
const NO_ZONE: usize = 0;

/// Instances, load, and the seat's index. Seats are in order of id.
type Entry = (usize, usize, usize);

#[derive(Debug)]
pub(super) struct Ranking {
    metadata: MetadataRules,
    spread: Option<String>,
    /// Machines that do not have this much free are left out.
    room: Resources,
    /// Turning to another template costs only as much as the two have machines.
    template: Option<UnitName>,
    seats: Vec<Seat>,
    zones: Vec<Zone>,
    /// The best entry of each zone, behind the zone's weight.
    heads: BTreeSet<(usize, Entry)>,
    /// Machines that have gained or lost a unit since the ranking was last used.
    stale: Vec<MachineId>,
}

#[derive(Debug)]
struct Seat {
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
    fn new(cluster: &Cluster, rules: &Rules, room: Resources) -> Self {
        let spread = rules.demands.spread.clone();
        let mut values: HashMap<&String, usize> = HashMap::new();
        let mut ranking = Self {
            metadata: rules.metadata.clone(),
            spread,
            room,
            template: None,
            seats: Vec::new(),
            zones: vec![Zone::default()],
            heads: BTreeSet::new(),
            stale: Vec::new(),
        };
        for (id, host) in cluster
            .hosts
            .iter()
            .filter(|(_, host)| host.presence.is_some())
        {
            let value = ranking
                .spread
                .as_ref()
                .and_then(|key| host.metadata.get(key));
            let zone = value.map_or(NO_ZONE, |value| {
                *values.entry(value).or_insert_with(|| {
                    ranking.zones.push(Zone::default());
                    ranking.zones.len() - 1
                })
            });
            let open = host.closed().is_none() && rules.metadata.unmet(&host.metadata).is_none();
            if open && ranking.has_room(host) {
                let entry = (0, host.load, ranking.seats.len());
                ranking.zones[zone].order.insert(entry);
            }
            ranking.seats.push(Seat {
                id: id.clone(),
                zone,
                open,
                instances: 0,
                load: host.load,
            });
        }
        ranking.heads = (0..ranking.zones.len())
            .filter_map(|zone| ranking.head(zone))
            .collect();
        ranking
    }

    fn has_room(&self, host: &Host) -> bool {
        self.room.is_zero() || host.shortage(self.room, Resources::default()).is_none()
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

    fn refresh(&mut self, cluster: &Cluster, id: &MachineId) {
        let found = self.seats.binary_search_by(|seat| seat.id.cmp(id));
        let Some((at, host)) = found.ok().zip(cluster.hosts.get(id)) else {
            return;
        };
        let (index, listed) = (
            self.seats[at].zone,
            self.seats[at].open && self.has_room(host),
        );
        if let Some(head) = self.head(index) {
            self.heads.remove(&head);
        }
        let (seat, zone) = (&mut self.seats[at], &mut self.zones[index]);
        zone.order.remove(&(seat.instances, seat.load, at));
        zone.instances -= seat.instances;
        (seat.instances, seat.load) = (cluster.count(self.template.as_ref(), id), host.load);
        zone.instances += seat.instances;
        if listed {
            zone.order.insert((seat.instances, seat.load, at));
        }
        self.heads.extend(self.head(index));
    }

    /// The best machine that `accepts`, which is asked at most `patience` times.
    pub fn best(
        &self,
        mut patience: usize,
        mut accepts: impl FnMut(&MachineId) -> bool,
    ) -> Result<Option<MachineId>, TooLong> {
        let mut best: Option<(usize, Entry)> = None;
        for &(weight, head) in &self.heads {
            let beaten = |entry| best.is_some_and(|best| best < (weight, entry));
            if beaten(head) {
                break;
            }
            for &entry in &self.zones[self.seats[head.2].zone].order {
                if beaten(entry) {
                    break;
                }
                patience = patience.checked_sub(1).ok_or(TooLong)?;
                if accepts(&self.seats[entry.2].id) {
                    best = Some((weight, entry));
                    break;
                }
            }
        }
        Ok(best.map(|(_, entry)| self.seats[entry.2].id.clone()))
    }
}

impl Cluster {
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
            let counts = old
                .iter()
                .chain(template)
                .filter_map(|it| self.instances.get(it));
            stale.extend(counts.flat_map(HashMap::keys).cloned());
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
            ranking.stale.len() <= ranking.seats.len()
        });
    }
}
