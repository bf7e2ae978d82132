//! `MoveAfterFailures=`: how often a unit has failed on its machine, and where it has been.

use super::cluster::Cluster;
use super::health::Readiness;
use fleet_model::moves::{Failures, Stay};
use fleet_model::{Cause, MachineId, State, UnitName, limits};

impl Cluster {
    fn failures(&self, name: &UnitName) -> Option<&Failures> {
        self.plan(name)?.travel.as_ref()?.failures.as_ref()
    }

    /// Brings the count up to date, and says whether the unit has failed often enough to leave.
    pub(super) fn count_failures(&mut self, name: &UnitName, id: &MachineId) -> bool {
        let limit = self.rules(name).demands.move_after_failures;
        let counted = limit.and_then(|limit| self.recount(name, id, limit));
        let over = counted
            .as_ref()
            .zip(limit)
            .is_some_and(|(it, limit)| it.count >= limit);
        if let (true, Readiness::ReadyAt(at)) = (over, self.readiness(id, name)) {
            self.traffic.alarms.insert(name.clone(), at);
        }
        self.amend(name, |travel| travel.failures = counted);
        over
    }

    fn recount(&self, name: &UnitName, id: &MachineId, limit: u32) -> Option<Failures> {
        let unit = &self.assignment(id, name).filter(|it| it.movable)?.unit;
        if unit.desired != State::Launched {
            return None;
        }
        let old = self.failures(name).filter(|old| old.stop == unit.stop);
        let here = old.filter(|old| old.machine == *id).cloned();
        let mut new = here.unwrap_or_else(|| Failures {
            stop: unit.stop,
            tried: old.map(|old| old.tried.clone()).unwrap_or_default(),
            machine: id.clone(),
            count: 0,
            start: unit.start,
            since_start: 0,
            given_up: false,
            unknown: Default::default(),
        });
        if let Some((failures, given_up)) = self.health(id, name).and_then(|it| it.failures()) {
            // A start of a unit that is running does nothing, and systemd counts on.
            if new.start != unit.start && (new.given_up || failures < new.since_start) {
                new.since_start = 0;
            }
            let more = failures.saturating_sub(new.since_start);
            (new.start, new.given_up) = (unit.start, given_up);
            new.since_start += more;
            // One that got well while it had nowhere to go moves only if it fails again.
            let well = more == 0 && self.readiness(id, name) == Readiness::Ready;
            new.count = new.count.saturating_add(more).min(limit - u32::from(well));
        }
        (new.count > 0 || new.since_start > 0 || !new.tried.is_empty()).then_some(new)
    }

    /// The machines that the `failing` members of a group must not go to.
    pub(super) fn tried(
        &self,
        failing: &[UnitName],
        from: &MachineId,
    ) -> Result<Vec<MachineId>, Stay> {
        let mut tried = vec![from.clone()];
        for failures in failing.iter().filter_map(|name| self.failures(name)) {
            if failures.tried.len() >= limits::FAILURE_MOVES {
                return Err(Stay::Exhausted);
            }
            tried.extend(failures.tried.iter().cloned());
        }
        Ok(tried)
    }

    /// Notes that the units leave the machine for failing.
    pub(super) fn give_up_on(&mut self, failing: &[UnitName], from: &MachineId) -> Cause {
        let mut cause = None;
        for name in failing {
            self.amend(name, |travel| {
                if let Some(failures) = &mut travel.failures {
                    let (unit, count) = (name.clone(), failures.count);
                    cause.get_or_insert(Cause::KeptFailing { unit, count });
                    failures.tried.push(from.clone());
                    (failures.count, failures.since_start) = (0, 0);
                }
            });
        }
        cause.unwrap_or(Cause::Unknown)
    }
}
