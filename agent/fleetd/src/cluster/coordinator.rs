//! Takes the steps of [`fleet_planner::cluster::seats`], and copies etcd's members into the store.
//!
//! Two machines may both do this for a moment. That is safe: etcd takes one learner at a time, and
//! refuses a change that would cost it its quorum.

use super::files::Enrolled;
use super::{etcd, housekeeping, records, remove};
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::schema::SEATS;
use crate::shared::Shared;
use crate::store::{self, Txn};
use anyhow::Result;
use fleet_model::MachineId;
use fleet_model::cluster::Seats;
use fleet_planner::Time;
use fleet_planner::cluster::Roster;
use fleet_planner::cluster::seats::{self, Step};
use std::collections::BTreeMap;
use std::time::Duration;

/// etcd turns a step away until the learner has caught up, or its members have been connected for
/// 5 s, and announces neither.
const RETRY: Duration = Duration::from_millis(250);
/// A step that has been turned away for this long is reported, and tried less often.
const LATE: Duration = Duration::from_secs(15);
const LATE_RETRY: Duration = Duration::from_secs(3);
/// For a learner to start and catch up.
const LEARNING_TIME: Duration = Duration::from_secs(90);
/// How long a machine whose learner did not is left out.
const PASSED_OVER_FOR: Duration = Duration::from_secs(300);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Coordinator {
    failing: Option<Failing>,
    /// Until when.
    passed_over: BTreeMap<MachineId, Time>,
    housekeeping_at: Time,
}

struct Failing {
    step: Step,
    since: Time,
    reported: bool,
}

impl Coordinator {
    /// Does nothing unless it is this machine's turn. Returns how long nothing needs doing.
    pub fn pass(&mut self, shared: &Shared, enrolled: &Enrolled) -> Result<Duration> {
        let store = &*shared.store;
        let (known, unchanged) = records::seats(store)?;
        let mut roster = records::seated(store, &known)?;
        let coordinator = seats::coordinator(&known, &roster);
        if coordinator.is_some_and(|it| *it != shared.id) {
            return Ok(Duration::MAX);
        }
        // A full store lets no machine become present, and takes no step.
        if let Err(store::Error::Full(_)) = store.check_writable() {
            self.keep_house(shared, &known)?;
            return Ok(self.housekeeping_at.saturating_sub(now()));
        }
        if coordinator.is_none() {
            return Ok(HOUSEKEEPING_EVERY);
        }
        let members = etcd(store)?.members()?;
        if !seats::are_full(&seats::identify(members.clone(), &known, &roster), &roster) {
            roster = records::roster(store)?;
        }
        let current = Seats {
            seats: seats::identify(members, &known, &roster),
            ..known.clone()
        };
        if current != known {
            store.commit(&Txn {
                guards: vec![unchanged],
                ops: vec![records::put(SEATS, &current)],
            })?;
            return Ok(Duration::ZERO);
        }
        self.passed_over.retain(|_, until| *until > now());
        let passed_over = self.passed_over.keys().cloned().collect();
        let step = seats::next_step(&current.seats, &roster, &passed_over);
        let pause = match step {
            Some(step) => self.take(step, shared, enrolled, &current, &roster),
            None => {
                self.failing = None;
                Duration::MAX
            }
        };
        if pause >= LATE_RETRY {
            self.keep_house(shared, &current)?;
        }
        let timers = self.passed_over.values().chain([&self.housekeeping_at]);
        let timers = timers.filter_map(|at| at.checked_sub(now()));
        Ok(timers.fold(pause, Duration::min))
    }

    /// If it is due.
    fn keep_house(&mut self, shared: &Shared, seats: &Seats) -> Result<()> {
        if now() >= self.housekeeping_at {
            self.housekeeping_at = now() + HOUSEKEEPING_EVERY;
            if let Err(error) = housekeeping::run(etcd(&*shared.store)?, seats) {
                log::warning(Topic::Store, format!("cannot defragment: {error}")).send();
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        step: Step,
        shared: &Shared,
        enrolled: &Enrolled,
        seats: &Seats,
        roster: &Roster,
    ) -> Duration {
        let what = describe(&step, roster);
        let taken = etcd(&*shared.store).and_then(|etcd| match &step {
            Step::AddLearner(_, address) => Ok(etcd.add_learner(enrolled.address, *address)?),
            Step::Promote(seat) => Ok(etcd.promote(enrolled.address, seat.member)?),
            Step::Remove(seat) => remove::member(etcd, &seats.seats, seat),
        });
        let Err(error) = taken else {
            log::info(Topic::Store, format!("had etcd {what}")).send();
            self.failing = None;
            return Duration::ZERO;
        };
        self.failing.take_if(|it| it.step != step);
        let failing = self.failing.get_or_insert(Failing {
            step,
            since: now(),
            reported: false,
        });
        let failed_for = now().saturating_sub(failing.since);
        if failed_for < LATE {
            return RETRY;
        }
        if !std::mem::replace(&mut failing.reported, true) {
            let message = format!("cannot {what}: {error:#}; trying again");
            log::warning(Topic::Store, message).send();
        }
        if let Step::Promote(seat) = &failing.step
            && failed_for >= LEARNING_TIME
        {
            let until = |id| (id, now() + PASSED_OVER_FOR);
            self.passed_over.extend(seat.machine.clone().map(until));
        }
        LATE_RETRY
    }
}

fn describe(step: &Step, roster: &Roster) -> String {
    let (verb, id, address) = match step {
        Step::AddLearner(id, address) => ("add a learner", Some(id), address),
        Step::Promote(seat) => ("promote the learner", seat.machine.as_ref(), &seat.address),
        Step::Remove(seat) => ("remove the member", seat.machine.as_ref(), &seat.address),
    };
    let place = id.map_or(address.to_string(), |id| roster.label(id));
    format!("{verb} on {place}")
}
