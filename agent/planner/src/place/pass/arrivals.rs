//! The end of a planned move, which comes when the whole group is ready at its new place.

use super::Pass;
use super::departures::Stays;
use super::group::Group;
use super::homes::Reasons;
use crate::place::agenda::Topic;
use crate::place::state::Condition;
use fleet_model::moves::{Motive, is_own_failure};
use fleet_model::{Reason, State, UnitName};

/// How a group that has set out is doing.
#[derive(Default)]
struct Arrival {
    /// The members that the move still waits for.
    unready: Vec<UnitName>,
    /// The first member that has failed.
    failed: Option<(UnitName, Reason)>,
    /// Why a member has no machine that works.
    stranded: Option<Reason>,
    /// A member that is starting has not been asked to start anew.
    same_start: bool,
}

impl Arrival {
    /// What the member's move is to record as its failure, if it had `old`.
    fn failure(&self, name: &UnitName, old: Option<Reason>) -> Option<Reason> {
        let own = self
            .failed
            .clone()
            .map(|(member, reason)| match member == *name {
                true => reason,
                false => Reason::MemberFailed { member },
            });
        // A unit that keeps crashing looks well between the crashes, so its failure stands until
        // it is ready, or someone has started it again.
        let stands = old.filter(|old| {
            let blamed = match old {
                Reason::MemberFailed { member } => member,
                _ => name,
            };
            is_own_failure(old)
                && self.unready.contains(blamed)
                && (self.same_start || own.is_some())
        });
        stands.or(own).or_else(|| self.stranded.clone())
    }
}

impl Pass<'_> {
    /// Once all have stopped, takes up the booking. If that is no good any more, the group is
    /// placed like any other.
    pub(super) fn take_up_booking(&mut self, group: &Group) {
        let booking = |name: &UnitName| self.state.moving(name)?.booked.clone();
        let Some(to) = group.order.iter().find_map(booking) else {
            return;
        };
        let is_homeless = |name: &&UnitName| self.state.home(name).is_none();
        let mut homeless = group.order.iter().filter(is_homeless);
        if homeless.any(|name| self.bar(name, group).is_some()) {
            return;
        }
        let booked = group.order.iter().filter(|name| booking(name).is_some());
        let arriving: Vec<UnitName> = booked.filter(is_homeless).cloned().collect();
        for name in &group.order {
            self.amend(name, |state| {
                state.moving.iter_mut().for_each(|it| it.booked = None)
            });
        }
        if self.fits_together(&arriving) && self.state.fit(&to, &arriving).is_some() {
            for name in &arriving {
                self.assign(&to, name, group.assignment(self.state, name));
            }
        }
    }

    /// Records who stays, and ends the group's move once all of it is ready.
    pub(super) fn review_moves(&mut self, group: &Group, mut stays: Stays, reasons: &Reasons) {
        let arrival = self.arrival(group, reasons);
        for name in &group.order {
            let home = self.state.home(name);
            let stay = stays.remove(name).filter(|(from, _)| home == Some(from));
            self.amend(name, |state| {
                state.stays = stay.map(|(_, stay)| stay);
                state.moving.take_if(|_| arrival.unready.is_empty());
                if let Some(moving) = &mut state.moving {
                    moving.failed = arrival.failure(name, moving.failed.take());
                }
            });
        }
        for name in group.hopeless.keys() {
            self.amend(name, |state| (state.moving, state.stays) = (None, None));
        }
    }

    fn arrival(&mut self, group: &Group, reasons: &Reasons) -> Arrival {
        let mut arrival = Arrival::default();
        for name in &group.order {
            let Some(moving) = self.state.moving(name) else {
                continue;
            };
            let called_off =
                moving.motive == Motive::Drain && !self.state.may_be_drained(&moving.from);
            let excused = moving.was_failing || called_off;
            let has_nowhere_to_go = reasons.get(name).is_some_and(|it| !it.is_transient());
            let home = self.state.home(name);
            let mut condition = self.condition_after_move(name, reasons.get(name));
            self.awaited.extend(condition.changes_at().map(Topic::Time));
            if matches!(condition, Condition::Starting(_))
                && home.is_some_and(|id| self.state.has_restarted(id, name))
            {
                condition = Condition::restarted();
            }
            match condition {
                Condition::Ready | Condition::Skipped | Condition::Stopped => continue,
                Condition::Failed(_) if excused => continue,
                // One that had nowhere to go has arrived there. On a machine that cannot say how
                // it is doing, it is still down on account of the move.
                Condition::Stranded(_) if excused && has_nowhere_to_go => continue,
                Condition::Failed(reason) => {
                    arrival.failed.get_or_insert((name.clone(), reason));
                }
                Condition::Stranded(reason) => drop(arrival.stranded.get_or_insert(reason)),
                Condition::Starting(Some(_)) => {}
                Condition::Starting(None) | Condition::Away(_) => {
                    arrival.same_start |=
                        home.is_some_and(|id| self.state.report(id, name).is_some());
                }
            }
            arrival.unready.push(name.clone());
        }
        arrival
    }

    /// `reason` says why the unit has no machine, or none but a lost one.
    fn condition_after_move(&self, name: &UnitName, reason: Option<&Reason>) -> Condition {
        let state = &*self.state;
        let Some((id, machine, copy)) = state.live_copies(name).next() else {
            // A peer by glob is in no group, and may be between machines as well.
            let follows_later = state.is_between_machines(&state.rules(name).peers);
            return state.unplaced_condition(name, reason.filter(|_| !follows_later));
        };
        let is_launched = copy.assignment.unit.desired == State::Launched;
        // A target that has gone keeps no copy from being ready.
        let is_of_target =
            |it: &Reason| matches!(it, Reason::NoSuchUnit { .. } | Reason::NoSuchPort { .. });
        let reason = reason.filter(|it| copy.assignment.start_held || !is_of_target(it));
        match (state.condition(id, name), reason) {
            (_, Some(reason)) => state.unplaced_condition(name, Some(reason)),
            (_, None) if machine.has_lost(&copy.assignment) => {
                let machine = id.clone();
                Condition::Stranded(Reason::MachineAway { machine })
            }
            // systemd still has it as failed when an operator has stopped it.
            (Condition::Failed(Reason::Failed { .. }), _) if !is_launched => Condition::Stopped,
            (condition, _) => condition,
        }
    }
}
