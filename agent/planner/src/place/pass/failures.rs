//! `MoveAfterFailures=`: how often a unit has failed on its machine, and where it has been.

use super::Pass;
use crate::place::agenda::Topic;
use crate::place::state::Condition;
use fleet_model::moves::{Failures, Stay};
use fleet_model::{Cause, MachineId, State, UnitName, limits};

impl Pass<'_> {
    fn failures(&self, name: &UnitName) -> Option<&Failures> {
        self.state.move_state(name)?.failures.as_ref()
    }

    /// Brings the count up to date, and says whether the unit has failed often enough to leave.
    pub(super) fn count_failures(&mut self, name: &UnitName, id: &MachineId) -> bool {
        let limit = self.state.rules(name).demands.move_after_failures;
        let counted = limit.and_then(|limit| self.recount(name, id, limit));
        let count = counted.as_ref().map(|it| it.count);
        let over = count.zip(limit).is_some_and(|(it, limit)| it >= limit);
        if over {
            let ready_at = self.state.condition(id, name).changes_at();
            self.awaited.extend(ready_at.map(Topic::Time));
        }
        self.amend(name, |state| state.failures = counted);
        over
    }

    fn recount(&self, name: &UnitName, id: &MachineId, limit: u32) -> Option<Failures> {
        let assignment = self.state.assignment(id, name);
        let unit = &assignment.filter(|it| it.movable)?.unit;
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
            unknown: old.map(|old| old.unknown.clone()).unwrap_or_default(),
        });
        if let Some(crashes) = self.state.report(id, name).and_then(|it| it.crashes()) {
            // A start of a unit that is running does nothing, and systemd counts on.
            if new.start != unit.start && (new.given_up || crashes.count < new.since_start) {
                new.since_start = 0;
            }
            let more = crashes.count.saturating_sub(new.since_start);
            (new.start, new.given_up) = (unit.start, crashes.given_up);
            new.since_start += more;
            let more = if crashes.ended_well { 0 } else { more };
            // One that got well while it had nowhere to go moves only if it fails again.
            let well = more == 0 && self.state.condition(id, name) == Condition::Ready;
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
            self.amend(name, |state| {
                if let Some(failures) = &mut state.failures {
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
