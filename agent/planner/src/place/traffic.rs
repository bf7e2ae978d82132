//! Indexes of the planned moves, which follow the plans: who is on the road, who waits for whom,
//! and where room is kept.

use super::cluster::Cluster;
use crate::Time;
use fleet_model::moves::{Motive, MoveState, Origin, PlannedMove, Rebalance, Stage, Stay};
use fleet_model::{MachineId, Peer, Plan, Reason, UnitName};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Units by template. One that has none is a lane of its own.
type Lanes = HashMap<UnitName, BTreeSet<UnitName>>;

#[derive(Debug, Default)]
pub(super) struct Traffic {
    moving: Lanes,
    waiting: Lanes,
    failed: BTreeSet<UnitName>,
    /// How many plans have a travel record.
    travellers: usize,
    drained: BTreeSet<MachineId>,
    /// When to look at a unit again, because it will then be ready.
    pub alarms: HashMap<UnitName, Time>,
    pub transfers: Option<BTreeMap<UnitName, PlannedMove>>,
}

impl Traffic {
    /// Whether nothing moves or should, which spares every unit a few look-ups.
    pub fn is_quiet(&self) -> bool {
        self.travellers == 0 && self.drained.is_empty() && self.transfers.is_none()
    }
}

fn lane(name: &UnitName) -> UnitName {
    name.template().unwrap_or_else(|| name.clone())
}

fn enter(lanes: &mut Lanes, name: &UnitName, member: bool) {
    let set = lanes.entry(lane(name)).or_default();
    match member {
        true => set.insert(name.clone()),
        false => set.remove(name),
    };
    if set.is_empty() {
        lanes.remove(&lane(name));
    }
}

impl Cluster {
    pub fn set_rebalance(&mut self, rebalance: Option<Rebalance>) {
        let named = |transfer: PlannedMove| (transfer.name.clone(), transfer);
        let new = rebalance.map(|it| it.transfers.into_iter().map(named).collect());
        let old = std::mem::replace(&mut self.traffic.transfers, new);
        let both = old.iter().chain(&self.traffic.transfers);
        self.dirty.extend(both.flat_map(BTreeMap::keys).cloned());
    }

    /// Whether a rebalance is stored, and has nothing more to do.
    pub(super) fn is_rebalanced(&self) -> bool {
        self.traffic.transfers.as_ref().is_some_and(|transfers| {
            transfers.values().all(|PlannedMove { name, from, .. }| {
                let (name, from) = (name.clone(), from.clone());
                let plan = self.plan(&name);
                !Stage::of(&Origin { name, from }, plan).is_transient()
            })
        })
    }

    /// Marks the units whose alarms are due.
    pub(super) fn ring_alarms(&mut self) {
        let due = self.traffic.alarms.extract_if(|_, at| *at <= self.now);
        self.dirty.extend(due.map(|(name, _)| name));
    }

    /// Marks a unit whose status has changed, if that can move anything.
    pub(super) fn heed_status(&mut self, name: &UnitName) {
        let counts = self
            .wanted(name)
            .and_then(|spec| spec.rules.demands.move_after_failures);
        if counts.is_some() || self.plan(name).and_then(Plan::moving).is_some() {
            self.dirty.insert(name.clone());
        }
    }

    /// Also marks the failed moves, which the end of a drain ends too.
    pub(super) fn heed_overrides(&mut self, id: &MachineId) {
        match self.host(id).overrides.drained {
            true => self.traffic.drained.insert(id.clone()),
            false => self.traffic.drained.remove(id),
        };
        self.dirty.extend(self.traffic.failed.iter().cloned());
    }

    /// Decides a change to the unit's travel record.
    pub(super) fn amend(&mut self, name: &UnitName, change: impl FnOnce(&mut MoveState)) {
        let mut plan = self.plan(name).cloned().unwrap_or_default();
        let old = plan.travel.take().unwrap_or_default();
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            plan.travel = (*new != MoveState::default()).then_some(new);
            self.before(name);
            self.replace_plan(name, Some(plan));
        }
    }

    /// The travel record for the plan that is being written.
    pub(super) fn travel_of(&self, name: &UnitName) -> Option<Box<MoveState>> {
        if self.traffic.is_quiet() {
            return None;
        }
        if !self.wanted(name)?.rules.global {
            return self.plan(name)?.travel.clone();
        }
        let drained = self.homes(name).any(|(_, host, _)| host.overrides.drained);
        let listed = self
            .traffic
            .transfers
            .iter()
            .any(|all| all.contains_key(name));
        (drained || listed).then(|| {
            Box::new(MoveState {
                stays: Some(Stay::Global),
                ..MoveState::default()
            })
        })
    }

    /// Follows a change to the unit's travel record.
    pub(super) fn index_travel(
        &mut self,
        name: &UnitName,
        old: Option<Box<MoveState>>,
        new: Option<Box<MoveState>>,
    ) {
        if new == old {
            return;
        }
        self.traffic.travellers += usize::from(new.is_some());
        self.traffic.travellers -= usize::from(old.is_some());
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        let traffic = &mut self.traffic;
        let waits = new.stays.as_ref().is_some_and(|stay| !stay.is_by_design());
        enter(&mut traffic.waiting, name, waits);
        enter(&mut traffic.moving, name, new.moving.is_some());
        let failed = new.moving.as_ref().is_some_and(|it| it.failed.is_some());
        let flipped = match failed {
            true => traffic.failed.insert(name.clone()),
            false => traffic.failed.remove(name),
        };
        if flipped {
            self.dirty
                .extend(traffic.waiting.values().flatten().cloned());
        } else if old.moving.is_some() != new.moving.is_some() {
            let behind = traffic.waiting.get(&lane(name)).into_iter().flatten();
            self.dirty.extend(behind.cloned());
        }
        let [old, new] = [old, new].map(|travel| travel.moving.and_then(|it| it.booked));
        if old != new {
            if let Some(id) = &old {
                self.host(id).room.book(name, None);
                self.weigh(id, name, false);
            }
            if let Some(id) = &new {
                self.weigh(id, name, true);
            }
            self.rebook(name);
            self.waiting.news.room_made = true;
            self.waiting.news.company_came = true;
        }
    }

    /// Gives the unit's booking, if it has one, the unit's present rules.
    pub(super) fn rebook(&mut self, name: &UnitName) {
        if self.traffic.is_quiet() {
            return;
        }
        if let Some(id) = self
            .plan(name)
            .and_then(|plan| plan.moving()?.booked.clone())
        {
            let rules = self.units.get(name).map(|spec| spec.rules.clone());
            self.host(&id).room.book(name, rules);
            self.rerank(&id);
        }
    }

    /// Counts the unit on the machine, or no longer, for the choice of machines alone.
    pub(super) fn weigh(&mut self, id: &MachineId, name: &UnitName, counted: bool) {
        let host = self.host(id);
        let old = host.load;
        let new = if counted { old + 1 } else { old - 1 };
        host.load = new;
        self.index_load(id, name, old, new);
    }

    /// Whether a unit that one of the globs matches has left a machine, and has yet to land.
    pub(super) fn is_on_the_road(&self, peers: &[Peer]) -> bool {
        let mut globs = peers
            .iter()
            .filter(|peer| matches!(peer, Peer::Matching(_)));
        let booked = |name| {
            self.plan(name)
                .and_then(Plan::moving)
                .is_some_and(|it| it.booked.is_some())
        };
        globs.any(|glob| {
            self.traffic
                .moving
                .values()
                .flatten()
                .any(|name| glob.matches(name) && booked(name))
        })
    }

    /// What keeps these units from setting out now: a move that failed, or one of another
    /// instance.
    pub(super) fn hold_up(
        &self,
        names: &[UnitName],
        from: &MachineId,
        motive: Motive,
    ) -> Option<Stay> {
        let lanes: Vec<UnitName> = names.iter().map(lane).collect();
        let others = |other: &&UnitName| !names.contains(other);
        for other in self.traffic.failed.iter().filter(others) {
            let Some(moving) = self.plan(other).and_then(Plan::moving) else {
                continue;
            };
            let same_command = moving.motive == motive
                && match motive {
                    Motive::Drain => moving.from == *from,
                    _ => self
                        .traffic
                        .transfers
                        .iter()
                        .any(|all| all.contains_key(other)),
                };
            if same_command || lanes.contains(&lane(other)) {
                let unit = match &moving.failed {
                    Some(Reason::MemberFailed { member }) => member.clone(),
                    _ => other.clone(),
                };
                return Some(Stay::Paused { unit });
            }
        }
        let mut ahead = lanes
            .iter()
            .filter_map(|lane| self.traffic.moving.get(lane))
            .flatten();
        ahead.find(others).map(|_| Stay::Queued)
    }
}
