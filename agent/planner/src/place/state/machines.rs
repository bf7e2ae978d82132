//! Machines that come, go, fall silent or are on hold.

use super::machine::Absence;
use super::{Event, MachineState, State};
use crate::Time;
use crate::place::Clock;
use fleet_model::why::NamedMachine;
use fleet_model::{Hold, HoldCause, HoldStage, Machine, MachineId, Overrides, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Machines {
    all: HashMap<MachineId, MachineState>,
    ids: BTreeSet<MachineId>,
    absent: BTreeSet<MachineId>,
    /// Present machines, the least loaded first.
    by_load: BTreeSet<(usize, MachineId)>,
    drained: BTreeSet<MachineId>,
    /// For each unit, the machines on hold that have it.
    holders: HashMap<UnitName, BTreeSet<MachineId>>,
    /// Machines on hold of which nobody knows what they have.
    unread_holds: BTreeSet<MachineId>,
    accepted: BTreeSet<MachineId>,
    /// Accepted holds that are released only from this time on.
    disputed: BTreeMap<MachineId, Time>,
    /// The same before this pass, which says who was accepted first.
    was_disputed: BTreeMap<MachineId, Time>,
    /// The holds that the last pass released, as the store still has them.
    releasing: BTreeMap<MachineId, Hold>,
    settling: Settling,
}

/// After a restore, nothing is placed until every machine has had time to say what it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Settling {
    #[default]
    No,
    Begins,
    Until(Time),
}

impl Machines {
    /// A machine that only other records name is absent.
    pub fn entry(&mut self, id: &MachineId) -> &mut MachineState {
        self.all.entry(id.clone()).or_insert_with(|| {
            self.ids.insert(id.clone());
            self.absent.insert(id.clone());
            MachineState::default()
        })
    }

    pub fn change_load(&mut self, id: &MachineId, change: impl FnOnce(usize) -> usize) {
        let machine = self.entry(id);
        let (old, new) = (machine.load, change(machine.load));
        machine.load = new;
        if let Some((_, id)) = self.by_load.take(&(old, id.clone())) {
            self.by_load.insert((new, id));
        }
    }

    pub fn least_loaded(&self) -> impl Iterator<Item = &MachineId> {
        self.by_load.iter().map(|(_, id)| id)
    }
}

impl State {
    pub fn machine(&self, id: &MachineId) -> Option<&MachineState> {
        self.machines.all.get(id)
    }

    /// An absent machine has no hostname here.
    pub fn named(&self, id: &MachineId) -> NamedMachine {
        let presence = self.machine(id).and_then(MachineState::presence);
        NamedMachine {
            id: id.clone(),
            hostname: presence.map(|it| it.hostname.clone()).unwrap_or_default(),
        }
    }

    /// Every machine that some record names, in order of id.
    pub fn machines(&self) -> impl Iterator<Item = (&MachineId, &MachineState)> {
        let ids = self.machines.ids.iter();
        ids.filter_map(|id| self.machines.all.get_key_value(id))
    }

    pub fn present(&self) -> impl Iterator<Item = (&MachineId, &MachineState)> {
        self.machines().filter(|(_, machine)| machine.is_present())
    }

    pub fn is_any_drained(&self) -> bool {
        !self.machines.drained.is_empty()
    }

    pub fn is_drained(&self, id: &MachineId) -> bool {
        self.machines.drained.contains(id)
    }

    /// A record that cannot be read ends no drain.
    pub fn may_be_drained(&self, id: &MachineId) -> bool {
        self.is_drained(id) || self.machine(id).is_some_and(MachineState::is_aside)
    }

    /// A machine on hold that has the unit.
    pub fn holder(&self, name: &UnitName) -> Option<&MachineId> {
        self.machines.holders.get(name)?.first()
    }

    /// The same, or one that may have it. The unit must be placed nowhere else.
    pub fn possible_holder(&self, name: &UnitName) -> Option<&MachineId> {
        self.holder(name).or(self.machines.unread_holds.first())
    }

    pub fn absent_with_copies(&self) -> impl Iterator<Item = &MachineId> {
        let has_copies = MachineState::has_assignments;
        (self.machines.absent.iter()).filter(move |id| self.machine(id).is_some_and(has_copies))
    }

    pub fn is_settling(&self) -> bool {
        self.machines.settling != Settling::No
    }

    pub fn set_machine(&mut self, id: &MachineId, presence: Option<Machine>) {
        let machine = self.machines.entry(id);
        if machine.presence == presence {
            return;
        }
        (machine.absence, machine.absent_since) = (Absence::Silent, None);
        let (was_present, place) = (machine.is_present(), (machine.load, id.clone()));
        let is_older = |it: &MachineState| it.is_present() && !it.knows_companions();
        let was_older = is_older(machine);
        machine.presence = presence;
        let is_older = is_older(machine);
        if machine.is_present() {
            self.machines.by_load.insert(place);
            self.machines.absent.remove(id);
            if !was_present {
                self.restart_ready_clocks(id);
            }
        } else {
            self.machines.by_load.remove(&place);
            self.machines.absent.insert(id.clone());
        }
        if is_older != was_older {
            self.count_older_machine(is_older);
        }
        self.machine_changed(id);
    }

    pub fn set_overrides(&mut self, id: &MachineId, overrides: Overrides) {
        let changed = match overrides.drained {
            true => self.machines.drained.insert(id.clone()),
            false => self.machines.drained.remove(id),
        };
        if changed {
            self.name_failed_moves();
        }
        self.machines.entry(id).overrides = overrides;
        self.machine_changed(id);
    }

    pub fn set_fence_grace(&mut self, id: &MachineId, grace: Duration) {
        self.machines.entry(id).fence_grace = grace;
    }

    pub fn set_machine_aside(&mut self, id: &MachineId, aside: bool) {
        let machine = self.machines.entry(id);
        if std::mem::replace(&mut machine.aside, aside) != aside {
            // It may have been present until a moment ago.
            (machine.absence, machine.absent_since) = (Absence::Silent, None);
            self.name_failed_moves();
            self.machine_changed(id);
        }
    }

    pub fn set_hold_unread(&mut self, id: &MachineId, unread: bool) {
        let changed = match unread {
            true => self.machines.unread_holds.insert(id.clone()),
            false => self.machines.unread_holds.remove(id),
        };
        if changed {
            self.machine_changed(id);
        }
    }

    pub fn set_hold(&mut self, id: &MachineId, hold: Option<Hold>) {
        let machines = &mut self.machines;
        let old = std::mem::replace(&mut machines.entry(id).hold, hold.clone());
        for name in old.iter().flat_map(|old| &old.units) {
            self.events.push(Event::Named(name.clone()));
            let holders = machines.holders.get_mut(name);
            if holders.is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                machines.holders.remove(name);
            }
        }
        machines.accepted.remove(id);
        machines.releasing.remove(id);
        if let Some(hold) = hold.filter(|hold| hold.stage != HoldStage::Released) {
            let is_new = old.is_none_or(|old| old.receipt != hold.receipt);
            if is_new && hold.cause == HoldCause::OlderStore && !self.settings.alone {
                machines.settling = Settling::Begins;
            }
            if hold.stage == HoldStage::Accepted {
                machines.accepted.insert(id.clone());
            }
            for name in hold.units {
                self.events.push(Event::Named(name.clone()));
                machines.holders.entry(name).or_default().insert(id.clone());
            }
        }
        self.machine_changed(id);
    }

    /// The holds that a pass can release: those that are accepted, of machines that are present.
    pub fn begin_releases(&mut self) -> Vec<(MachineId, Hold)> {
        self.machines.releasing.clear();
        let hold = |id: &MachineId| {
            let machine = self.machine(id).filter(|it| it.is_present() && !it.aside)?;
            let waits = self
                .machines
                .disputed
                .get(id)
                .is_some_and(|end| self.now < *end);
            Some((id.clone(), machine.hold().filter(|_| !waits)?.clone()))
        };
        let mut holds: Vec<_> = self.machines.accepted.iter().filter_map(hold).collect();
        holds.sort_by_key(|(id, _)| *self.machines.was_disputed.get(id).unwrap_or(&Time::MAX));
        holds
    }

    /// Whether a machine whose hold is not accepted has one of this one's units too.
    fn is_disputed(&self, id: &MachineId) -> bool {
        let is_held = |other: &MachineId| !self.machines.accepted.contains(other);
        let is_shared = |name: &UnitName| {
            let mut holders = self.machines.holders.get(name).into_iter().flatten();
            holders.any(is_held) && !self.is_global(name) && !self.may_be_shared(name)
        };
        let hold = self
            .machine(id)
            .filter(|it| it.is_present())
            .and_then(|it| it.hold());
        hold.is_some_and(|hold| hold.units.iter().any(is_shared))
    }

    /// A hold that is accepted may have come back with a backup, and its machine is then about to
    /// replace it. So a disputed one waits for one TTL. Returns the ends of those waits.
    fn review_disputes(&mut self) -> Vec<Time> {
        let (now, ttl) = (self.now, self.settings.agent_ttl);
        let known = std::mem::take(&mut self.machines.disputed);
        let disputed = self
            .machines
            .accepted
            .iter()
            .filter(|id| self.is_disputed(id));
        let until = |id| known.get(id).copied().unwrap_or(now + ttl);
        self.machines.disputed = disputed.map(|id| (id.clone(), until(id))).collect();
        self.machines.was_disputed = known;
        let ends = self.machines.disputed.values().copied();
        ends.filter(|end| now < *end).collect()
    }

    pub fn release(&mut self, id: &MachineId, hold: Hold) {
        let released = Hold {
            stage: HoldStage::Released,
            ..hold.clone()
        };
        self.set_hold(id, Some(released));
        self.machines.releasing.insert(id.clone(), hold);
    }

    pub fn take_back_releases(&mut self) {
        for (id, hold) in std::mem::take(&mut self.machines.releasing) {
            self.set_hold(&id, Some(hold));
        }
    }

    fn machine_changed(&mut self, id: &MachineId) {
        let machine = self.machines.entry(id);
        if let Some(presence) = &machine.presence {
            machine.metadata = machine.overrides.metadata_over(&presence.metadata);
        }
        self.rankings.clear();
        self.events.push(Event::Machine(id.clone()));
    }

    /// Lets time pass, and says when it next matters to a machine.
    pub fn advance(&mut self, Clock { now, contact_since }: Clock) -> Option<Time> {
        self.now = now;
        self.start_ready_clocks();
        let mut deadlines = self.review_disputes();
        let (machines, ttl) = (&mut self.machines, self.settings.agent_ttl);
        if machines.settling == Settling::Begins {
            machines.settling = Settling::Until(now + ttl);
        }
        match machines.settling {
            Settling::Until(end) if now < end => deadlines.push(end),
            Settling::Until(_) => {
                machines.settling = Settling::No;
                self.events.push(Event::Settled);
            }
            _ => {}
        }
        // An outage of the store ends every lease together. Machines that are alive come back
        // within one TTL of its end, so only then does an absence mean anything.
        let lost_at = match self.settings.alone {
            true => Some(Time::ZERO),
            false => contact_since.map(|since| since + ttl),
        };
        for id in &machines.absent {
            let Some(machine) = machines.all.get_mut(id) else {
                continue;
            };
            let since = *machine.absent_since.get_or_insert(now);
            if !machine.has_assignments() {
                continue;
            }
            // etcd can end a lease just after a renewal, and the machine's fence then has the
            // last two thirds of the TTL still to run.
            let grace = machine.fence_grace.max(self.settings.fence_grace);
            let fenced_at = since + ttl * 2 / 3 + grace;
            let (absence, until) = match lost_at {
                None => (Absence::Silent, None),
                Some(at) if now < at => (Absence::Silent, Some(at)),
                Some(_) if now < fenced_at => (Absence::Lost, Some(fenced_at)),
                Some(_) => (Absence::Fenced, None),
            };
            deadlines.extend(until);
            if std::mem::replace(&mut machine.absence, absence) != absence {
                self.events.push(Event::Absence(id.clone()));
            }
        }
        deadlines.into_iter().min()
    }
}
