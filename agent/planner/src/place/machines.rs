//! Machines that come, go, fall silent or are on hold.

use super::Clock;
use super::cluster::{Cluster, Settling};
use super::host::{Absence, Host};
use crate::Time;
use fleet_model::{
    Assignment, Cause, Hold, HoldCause, HoldStage, Machine, MachineId, Overrides, UnitName,
};
use std::time::Duration;

impl Cluster {
    pub fn set_machine(&mut self, id: &MachineId, presence: Option<Machine>) {
        let host = self.host(id);
        if host.presence == presence {
            return;
        }
        (host.absence, host.absent_since) = (Absence::Silent, None);
        let (present, place) = (presence.is_some(), (host.load, id.clone()));
        host.presence = presence;
        if present {
            self.by_load.insert(place);
            self.absent.remove(id);
        } else {
            self.by_load.remove(&place);
            self.absent.insert(id.clone());
        }
        self.machine_changed(id);
    }

    pub fn set_overrides(&mut self, id: &MachineId, overrides: Overrides) {
        self.host(id).overrides = overrides;
        self.heed_overrides(id);
        self.machine_changed(id);
    }

    pub fn set_fence_grace(&mut self, id: &MachineId, grace: Duration) {
        self.host(id).fence_grace = grace;
    }

    pub fn set_hold(&mut self, id: &MachineId, hold: Option<Hold>) {
        let old = std::mem::replace(&mut self.host(id).hold, hold.clone());
        for name in old.iter().flat_map(|old| &old.units) {
            self.dirty.insert(name.clone());
            if self
                .on_hold
                .get_mut(name)
                .is_some_and(|ids| ids.remove(id) && ids.is_empty())
            {
                self.on_hold.remove(name);
            }
        }
        self.accepted.remove(id);
        self.releasing.remove(id);
        if let Some(hold) = hold.filter(|hold| hold.stage != HoldStage::Released) {
            let news = old.is_none_or(|old| old.receipt != hold.receipt);
            if news && hold.cause == HoldCause::OlderStore && !self.settings.alone {
                self.settling = Settling::Begins;
            }
            if hold.stage == HoldStage::Accepted {
                self.accepted.insert(id.clone());
            }
            for name in hold.units {
                self.dirty.insert(name.clone());
                self.on_hold.entry(name).or_default().insert(id.clone());
            }
        }
        self.machine_changed(id);
    }

    pub(super) fn host(&mut self, id: &MachineId) -> &mut Host {
        self.hosts.entry(id.clone()).or_insert_with(|| {
            self.absent.insert(id.clone());
            Host::default()
        })
    }

    pub(super) fn machine_changed(&mut self, id: &MachineId) {
        if let Some(host) = self.hosts.get_mut(id) {
            if let Some(machine) = &host.presence {
                host.metadata = host.overrides.metadata_over(&machine.metadata);
            }
            self.dirty.extend(host.units.keys().cloned());
        }
        self.rankings.clear();
        self.waiting.news.machines_changed = true;
    }

    /// Lets time pass, and says when it next matters.
    pub(super) fn advance(&mut self, clock: Clock) -> Option<Time> {
        let Clock { now, contact_since } = clock;
        let mut deadlines = Vec::new();
        if self.settling == Settling::Begins {
            self.settling = Settling::Until(now + self.settings.agent_ttl);
        }
        match self.settling {
            Settling::Until(end) if now < end => deadlines.push(end),
            Settling::Until(_) => {
                self.settling = Settling::No;
                self.waiting.news.machines_changed = true;
            }
            _ => {}
        }
        // An outage of the store ends every lease together. Machines that are alive come back
        // within one TTL of its end, so only then does an absence mean anything.
        let lost_at = match self.settings.alone {
            true => Some(Time::ZERO),
            false => contact_since.map(|since| since + self.settings.agent_ttl),
        };
        for id in &self.absent {
            let Some(host) = self.hosts.get_mut(id).filter(|host| !host.units.is_empty()) else {
                continue;
            };
            let since = *host.absent_since.get_or_insert(now);
            // etcd can end a lease just after a renewal, and the machine's fence then has the last
            // two thirds of the TTL still to run.
            let grace = host.fence_grace.max(self.settings.fence_grace);
            let fenced_at = since + self.settings.agent_ttl * 2 / 3 + grace;
            let (absence, until) = match lost_at {
                None => (Absence::Silent, None),
                Some(at) if now < at => (Absence::Silent, Some(at)),
                Some(_) if now < fenced_at => (Absence::Lost, Some(fenced_at)),
                Some(_) => (Absence::Fenced, None),
            };
            deadlines.extend(until);
            if std::mem::replace(&mut host.absence, absence) != absence {
                self.dirty.extend(host.units.keys().cloned());
            }
        }
        deadlines.into_iter().min()
    }

    /// Assigns each accepted machine what it has, so that nothing that may stay is restarted.
    pub(super) fn accept_holds(&mut self) -> Vec<MachineId> {
        self.releasing.clear();
        let present = self.accepted.iter().filter(|id| !self.absent.contains(id));
        let released: Vec<MachineId> = present.cloned().collect();
        for id in &released {
            let host = self.host(id);
            let Some(hold) = host.hold.clone() else {
                continue;
            };
            // An import lists only what it adds, where a machine lists all that it has.
            let complete = hold.cause != HoldCause::Imported;
            let stale = (host.units.keys()).filter(|name| complete && !hold.units.contains(*name));
            for name in stale.cloned().collect::<Vec<_>>() {
                self.dirty.insert(name.clone());
                self.assign(id, &name, None);
            }
            for name in &hold.units {
                self.adopt(id, name);
            }
            self.set_hold(
                id,
                Some(Hold {
                    stage: HoldStage::Released,
                    ..hold.clone()
                }),
            );
            self.releasing.insert(id.clone(), hold);
        }
        released
    }

    fn adopt(&mut self, id: &MachineId, name: &UnitName) {
        self.drop_contradicted(name);
        let Some(spec) = self
            .units
            .get(name)
            .filter(|_| self.assignment(id, name).is_none())
        else {
            return;
        };
        // A copy elsewhere counts even while it stops: this machine may have yet to start its own.
        // A tombstone, rather than nothing, so that a later start waits for this stop.
        let stays =
            self.wanted(name).is_some() && (spec.rules.global || self.homes(name).next().is_none());
        let assignment = Assignment {
            unit: spec.unit.for_machine(),
            movable: false,
            fenced: false,
            withdrawn: (!stays).then_some(Cause::NotInStore),
            unknown: Default::default(),
        };
        self.assign(id, name, Some(assignment));
    }

    /// A machine on hold has this unit, so a restored store is wrong to put it on a machine that
    /// is absent, or that says it does not have it.
    pub(super) fn drop_contradicted(&mut self, name: &UnitName) {
        if !self.on_hold.contains_key(name) || self.globals.contains(name) {
            return;
        }
        let wrong = self.homes(name).filter(|(_, host, _)| match &host.hold {
            Some(hold) if host.is_on_hold() => !hold.units.contains(name),
            _ => host.presence.is_none(),
        });
        for id in wrong.map(|(id, _, _)| id.clone()).collect::<Vec<_>>() {
            self.assign(&id, name, None);
        }
    }
}
