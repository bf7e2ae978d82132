//! What may be written to the store.

use super::{Forsaken, Picture, Promise, Verdict};
use crate::catalog::{Port, Recipe, family, recipe};
use crate::history::Writer;
use crate::store::{Key, Records, Revision, Value, Write};
use crate::world::{M, Ms, TTL};
use fleet_model::{Assignment, Cause, HoldStage, Progress, Rule, Serial, State, UnitName};

/// A machine whose own fault has ended is present again within this time.
const REJOIN: Ms = TTL / 2;

impl Picture {
    /// Called before the write is applied.
    pub(super) fn wrote(&mut self, writer: Writer, revision: Revision, write: &Write) -> Verdict {
        match (writer, write) {
            (_, (Key::Unit(name), new)) => self.commanded(name, new.as_ref()),
            (_, (Key::Presence(m), None)) => self.hosts[*m].left_at = self.now,
            (_, (Key::Leader(_), Some(_))) => self.led_since = self.now,
            (_, (Key::Hold(m), Some(Value::Hold(hold)))) if hold.stage == HoldStage::Released => {
                self.hosts[*m].may_follow = true;
                self.hosts[*m].was_held = true;
            }
            (Writer::Engine { pass, seen }, (Key::Assignment(m, name), new)) => match new {
                Some(Value::Assignment(order)) if order.withdrawn.is_none() => {
                    self.assigned(*m, name, order, pass, seen)?;
                }
                Some(Value::Assignment(Assignment {
                    withdrawn: Some(Cause::Drained | Cause::Rebalanced | Cause::KeptFailing { .. }),
                    ..
                })) => self.spot(*m, name).dismissed = true,
                Some(Value::Assignment(Assignment {
                    withdrawn:
                        Some(Cause::Ineligible {
                            rule: Rule::Unfit { .. },
                        }),
                    ..
                })) => self.not_taken_up(*m, name, seen)?,
                // A stop that reaches a tombstone withdraws nothing. `has_cause` judges that.
                Some(Value::Assignment(new))
                    if (self.store.assignment(*m, name))
                        .is_some_and(|old| old.withdrawn == new.withdrawn) => {}
                Some(_) => self.withdrawn(*m, name)?,
                None => self.taken(*m, name)?,
            },
            (_, (Key::Assignment(m, name), None)) => {
                let spot = self.spot(*m, name);
                (spot.dismissed, spot.handed_over_at) = (true, revision);
            }
            _ => {}
        }
        Ok(())
    }

    fn commanded(&mut self, name: &UnitName, new: Option<&Value>) {
        let serial = match (self.store.unit(name), new) {
            (Some(old), Some(Value::Unit(new)))
                if (old.stop, &old.text) == (new.stop, &new.text) =>
            {
                return;
            }
            // Going back from a rollout restores an older stop counter.
            (_, Some(Value::Unit(new))) => new.serial,
            (old, _) => old.map_or(0, |old| old.serial + 1),
        };
        let asked: &mut Serial = self.stop_asked.entry(name.clone()).or_default();
        *asked = serial.max(*asked);
    }

    fn assigned(
        &mut self,
        m: M,
        name: &UnitName,
        order: &Assignment,
        pass: u64,
        seen: Revision,
    ) -> Verdict {
        self.spot(m, name).was_tied |= !order.movable;
        if self.store.assignment(m, name).is_some() {
            return Ok(());
        }
        let holds_it = |other: M| {
            let known = self.store.written(&Key::Hold(other)) <= seen;
            let hold = self.store.hold(other).filter(|_| known);
            hold.filter(|hold| hold.stage == HoldStage::Held)
                .is_some_and(|hold| hold.units.contains(name))
        };
        let has_it = self
            .store
            .hold(m)
            .is_some_and(|hold| hold.units.contains(name));
        let doubled = !has_it
            && !recipe(&order.unit.text).traits.global
            && (0..self.hosts.len()).any(holds_it);
        self.require(!doubled, Promise::P7, || {
            format!("{name} is on hold, and is placed on m{m}")
        })?;
        let spot = self.spot(m, name);
        let forsaken = spot.forsaken.take();
        if let Some(copy) = (spot.copy.as_mut()).filter(|it| it.recipe.text != order.unit.text) {
            copy.forsaken = forsaken.or(copy.forsaken);
        }
        spot.pass = pass;
        // A unit that moves runs afresh, also on a machine that has had it before.
        spot.ran_for.take_if(|_| spot.dismissed);
        Ok(())
    }

    /// A unit leaves only if it is unwanted, or some rule can bear on it.
    fn withdrawn(&mut self, m: M, name: &UnitName) -> Verdict {
        let ruled = |recipe: &Recipe| {
            let unit = &recipe.traits;
            unit.peer.is_some()
                || unit.conflicts.is_some()
                || unit.zone.is_some()
                || unit.pinned.is_some()
                || matches!(unit.port, Some(Port::Fixed(_)))
        };
        let unprovoked = match (self.store.unit(name), self.store.assignment(m, name)) {
            (Some(unit), Some(old)) => {
                let usurped =
                    family(name).any(|other| other.traits.replaces.as_ref() == Some(name));
                let rewound = self.find(m, name).is_some_and(|spot| spot.rewound);
                unit.desired != State::Inactive
                    && unit.text == old.unit.text
                    && !(ruled(recipe(&unit.text)) || usurped || rewound)
            }
            _ => false,
        };
        self.spot(m, name).dismissed = true;
        self.require(!unprovoked, Promise::P3, || {
            format!("{name} is withdrawn from m{m} for no cause")
        })
    }

    /// An unfit machine loses a copy that it could not start, and none that is known to run.
    fn not_taken_up(&mut self, m: M, name: &UnitName, seen: Revision) -> Verdict {
        let known = self.store.written(&Key::Status(m, name.clone())) <= seen;
        let status = self.store.status(m, name).filter(|_| known);
        let serves =
            self.runs(m, name) && status.is_some_and(|it| it.progress == Progress::Settled);
        self.spot(m, name).dismissed = true;
        self.require(!serves, Promise::P3, || {
            format!("{name} runs on the unfit m{m}, and is withdrawn")
        })
    }

    /// The engine deletes an assignment only from a machine that is lost by a fault of its own.
    fn taken(&mut self, m: M, name: &UnitName) -> Verdict {
        let Some(old) = self.store.assignment(m, name) else {
            return Ok(());
        };
        let (text, live) = (recipe(&old.unit.text), old.withdrawn.is_none());
        let lists = |other| {
            self.store
                .hold(other)
                .is_some_and(|hold| hold.units.contains(name))
        };
        let by_hold = self.store.hold(m).is_some() || (0..self.hosts.len()).any(lists);
        let lost = self.store.get(&Key::Presence(m)).is_none() && self.is_absent_by_own_fault(m);
        let rewound = self.find(m, name).is_some_and(|spot| spot.rewound);
        self.require(by_hold || lost, Promise::P3, || {
            format!("{name} is taken from the healthy m{m}")
        })?;
        let wanted = self
            .store
            .unit(name)
            .is_some_and(|unit| unit.text == text.text && unit.desired != State::Inactive);
        let tied = live
            && wanted
            && text.is_tied()
            && text.traits.peer.is_none()
            && text.traits.pinned.is_none_or(|pinned| pinned == m);
        self.require(by_hold || !tied, Promise::P3, || {
            format!("{text:?} is taken from m{m}")
        })?;
        let forsaken = Forsaken {
            at: self.now,
            fenced: text.is_fenced() && !by_hold && !rewound,
        };
        let spot = self.spot(m, name);
        (spot.dismissed, spot.forsaken) = (true, Some(forsaken));
        Ok(())
    }

    /// Since when the leader has been able to see that a machine is absent, which left then.
    fn watched_since(&self, left_at: Ms) -> Ms {
        let lease = self.store.leaders_lease();
        let leader = (0..self.hosts.len()).find(|m| self.store.number(&Key::Presence(*m)) == lease);
        let deaf = leader.map(|m| &self.hosts[m].deaf);
        let deaf_until = deaf.filter(|it| it.start <= left_at).map_or(0, |it| it.end);
        self.led_since.max(deaf_until.min(self.now))
    }

    /// A full store prolongs an absence, and keeps no trace of that for a leader that looks later.
    fn is_absent_by_own_fault(&self, m: M) -> bool {
        let host = &self.hosts[m];
        let could_rejoin_at = match host.left_at < host.impaired_until.saturating_add(REJOIN) {
            true if self.watched_since(host.left_at) >= self.full_until => {
                host.impaired_until.max(self.full_until)
            }
            _ => host.impaired_until,
        };
        self.now < could_rejoin_at.saturating_add(REJOIN)
    }

    pub(super) fn rewound(&mut self, records: &Records) {
        let old = std::mem::replace(&mut self.store, records.clone());
        let same_cluster = old.get(&Key::Cluster) == records.get(&Key::Cluster);
        for (m, host) in self.hosts.iter_mut().enumerate() {
            let blind = host.receipt <= records.number(&Key::Receipt(m));
            // A machine may still be at work on a store that it accepted a moment ago.
            host.may_follow |= blind && (same_cluster || records.get(&Key::Cluster).is_some());
        }
        for ((m, name), spot) in &mut self.spots {
            spot.handed_over_at = 0;
            // The machine may have given the unit back, and an equal assignment have come since.
            let is_earlier = old.status(*m, name).is_none() && records.status(*m, name).is_some();
            let same = old.assignment(*m, name) == records.assignment(*m, name)
                && old.unit(name) == records.unit(name)
                && !is_earlier;
            if !same || spot.forsaken.is_some() {
                spot.rewound = true;
                spot.forsaken = Some(Forsaken {
                    at: Ms::MAX,
                    fenced: false,
                });
            }
        }
    }
}
