//! Planned moves: off a drained machine, for a rebalance, or after failures.
//!
//! A group leaves only when another machine has room booked for it, and when no other instance of
//! its templates is moving. The move is over when the group is ready there. All of that is in the
//! plans, so a new leader carries on.

use super::cluster::Cluster;
use super::group::Group;
use super::health::Readiness;
use fleet_model::moves::{Motive, Move, Stay};
use fleet_model::{
    Cause, Exclusion, Failover, MachineId, Plan, Reason, Rule, Rules, State, UnitName,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each member that should leave and has not, its machine and why.
pub(super) type Stays = BTreeMap<UnitName, (MachineId, Stay)>;

impl Cluster {
    /// Places the members that have stopped, and sends off those whose turn has come. `None` for
    /// a group that has nothing to do with any move, as nearly all have.
    pub(super) fn migrate(&mut self, group: &Group) -> Option<Stays> {
        let mut members = group.order.iter().chain(group.hopeless.keys());
        if !members.any(|name| self.may_travel(name)) {
            return None;
        }
        self.land(group);
        let mut by_home: BTreeMap<MachineId, Vec<UnitName>> = BTreeMap::new();
        for name in &group.order {
            self.traffic.alarms.remove(name);
            match self.home(name) {
                Some(id) => by_home.entry(id.clone()).or_default().push(name.clone()),
                None => self.sweep_along(name),
            }
        }
        let mut stays = Stays::new();
        for (from, names) in by_home {
            if let Err(stay) = self.depart(&names, &from, group) {
                stays.extend(
                    names
                        .into_iter()
                        .map(|name| (name, (from.clone(), stay.clone()))),
                );
            }
        }
        Some(stays)
    }

    fn may_travel(&self, name: &UnitName) -> bool {
        let involved = || {
            self.plan(name).is_some_and(|plan| plan.travel.is_some())
                || self.homes(name).any(|(_, host, _)| host.overrides.drained)
                || self
                    .traffic
                    .transfers
                    .iter()
                    .any(|all| all.contains_key(name))
        };
        (!self.traffic.is_quiet() && involved())
            || self.rules(name).demands.move_after_failures.is_some()
    }

    fn moving(&self, name: &UnitName) -> Option<&Move> {
        self.plan(name).and_then(Plan::moving)
    }

    /// Once all have stopped, takes up the booking. If that is no good any more, the group is
    /// placed like any other.
    fn land(&mut self, group: &Group) {
        let booking = |name: &UnitName| self.moving(name)?.booked.clone();
        let Some(to) = group.order.iter().find_map(booking) else {
            return;
        };
        let booked = group.order.iter().filter(|name| booking(name).is_some());
        let booked: Vec<UnitName> = booked.cloned().collect();
        let homeless = group.order.iter().filter(|name| self.home(name).is_none());
        if homeless.clone().any(|name| self.bar(name, group).is_some()) {
            return;
        }
        let landing: Vec<UnitName> = homeless
            .filter(|name| booked.contains(name))
            .cloned()
            .collect();
        for name in &booked {
            self.amend(name, |travel| {
                travel.moving.iter_mut().for_each(|it| it.booked = None)
            });
        }
        if self.fits_together(&landing) && self.suits(&to, &landing).is_some() {
            for name in &landing {
                self.assign(&to, name, self.order_for(name, group));
            }
        }
    }

    /// A unit that must follow its peer off a drained machine is part of the drain.
    fn sweep_along(&mut self, name: &UnitName) {
        let swept = self.homes(name).find(|(_, host, old)| {
            let follows = matches!(
                old.withdrawn,
                Some(Cause::Ineligible {
                    rule: Rule::Peer { .. }
                })
            );
            follows && host.overrides.drained
        });
        if let Some(from) = swept.map(|(id, _, _)| id.clone()) {
            self.set_out(name, &from, None, Motive::Drain, false);
        }
    }

    /// Withdraws the units if they should leave, or says why they cannot.
    fn depart(&mut self, names: &[UnitName], from: &MachineId, group: &Group) -> Result<(), Stay> {
        let rolling = names.iter().any(|name| self.is_in_rollout(name));
        let mut failing = names.to_vec();
        failing.retain(|name| self.count_failures(name, from));
        let transfers = self.traffic.transfers.iter();
        let transfer = transfers
            .flat_map(|all| names.iter().filter_map(|name| all.get(name)))
            .find(|transfer| transfer.from == *from)
            .map(|transfer| transfer.to.clone());
        let Some(host) = self.hosts.get(from) else {
            return Ok(());
        };
        let motive = match &transfer {
            _ if host.overrides.drained => Motive::Drain,
            Some(_) => Motive::Rebalance,
            // A version that fails is for its rollout to take back.
            None if failing.is_empty() || rolling => return Ok(()),
            None => Motive::Failures,
        };
        if !group.movable {
            return Err(self.tie(group));
        }
        if !host.can_judge() {
            let machine = from.clone();
            let reason = match host.is_on_hold() {
                true => Reason::MachineOnHold { machine },
                false => Reason::MachineSilent { machine },
            };
            return Err(Stay::Nowhere { reason });
        }
        if motive != Motive::Failures {
            let arriving = |name| self.moving(name).is_some_and(|it| it.failed.is_none());
            let own_turn = (rolling || names.iter().any(arriving)).then_some(Stay::Queued);
            self.hold_up(names, from, motive)
                .or(own_turn)
                .map_or(Ok(()), Err)?;
        }
        if let Some(reason) = self.bar_to_moving(names) {
            return Err(Stay::Nowhere { reason });
        }
        let (to, cause) = match (motive, transfer) {
            (Motive::Rebalance, Some(to)) => (self.confirm_target(names, to)?, Cause::Rebalanced),
            (Motive::Failures, _) => {
                let tried = self.tried(&failing, from)?;
                let to = self.target(names, from, &tried)?;
                (to, self.give_up_on(&failing, from))
            }
            _ => (self.target(names, from, &[])?, Cause::Drained),
        };
        for name in names {
            let failed = matches!(self.readiness(from, name), Readiness::Failed(_));
            let was_failing = failed || motive == Motive::Failures;
            if motive != Motive::Failures {
                self.amend(name, |travel| travel.moving = None);
            }
            self.set_out(name, from, Some(&to), motive, was_failing);
            self.withdraw(from, name, cause.clone());
        }
        Ok(())
    }

    /// A move that is not over goes on, so that whoever waits for it still does.
    fn set_out(
        &mut self,
        name: &UnitName,
        from: &MachineId,
        to: Option<&MachineId>,
        motive: Motive,
        was_failing: bool,
    ) {
        self.amend(name, |travel| {
            let moving = travel.moving.get_or_insert_with(|| Move {
                motive,
                from: from.clone(),
                booked: None,
                was_failing,
                failed: None,
                unknown: Default::default(),
            });
            moving.booked = to.cloned().or(moving.booked.take());
        });
    }

    fn tie(&self, group: &Group) -> Stay {
        let mut members = group.order.iter().chain(group.hopeless.keys());
        let ties = |rules: Arc<Rules>| rules.machine_id.is_some() || rules.failover == Failover::No;
        let Some(unit) = members.find(|name| ties(self.rules(name))) else {
            return Stay::Alone;
        };
        let by = match self.rules(unit).machine_id {
            Some(_) => "MachineID=",
            None => "Failover=no",
        };
        Stay::Pinned {
            unit: unit.clone(),
            by: by.into(),
        }
    }

    /// Where the units would go if they had no machine.
    fn target(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
        tried: &[MachineId],
    ) -> Result<MachineId, Stay> {
        names.iter().for_each(|name| self.weigh(from, name, false));
        let chosen = self.choose_avoiding(names, false, tried);
        names.iter().for_each(|name| self.weigh(from, name, true));
        chosen.ok_or_else(|| Stay::Nowhere {
            reason: self.tally(|id, host| match tried.contains(id) {
                true => Some(Rule::FailedThere),
                false => self.group_refusal(id, host, names),
            }),
        })
    }

    fn confirm_target(&self, names: &[UnitName], to: MachineId) -> Result<MachineId, Stay> {
        let host = self.hosts.get(&to);
        let Some(rule) = host.map_or(Some(Rule::Away), |host| {
            self.group_refusal(&to, host, names)
        }) else {
            // Where `Replaces=` would chase it back, it could go to and fro for ever.
            let calm = self.suits(&to, names) == Some(true);
            return calm.then_some(to).ok_or(Stay::Overtaken);
        };
        let excluded = vec![Exclusion {
            rule,
            machines: vec![to],
            count: 1,
        }];
        Err(Stay::Nowhere {
            reason: Reason::NoEligibleMachine { excluded },
        })
    }

    /// Records who stays, and ends the group's move once all of it is ready. `reasons` says why
    /// members have no machine.
    pub(super) fn oversee(
        &mut self,
        group: &Group,
        mut stays: Stays,
        reasons: &BTreeMap<UnitName, Reason>,
    ) {
        let (mut ready, mut failure, mut afresh) = (true, None, true);
        let movers = group
            .order
            .iter()
            .filter(|name| self.moving(name).is_some());
        for name in movers.cloned().collect::<Vec<_>>() {
            let excused = self.moving(&name).is_some_and(|moving| {
                let drained = self
                    .hosts
                    .get(&moving.from)
                    .is_some_and(|host| host.overrides.drained);
                moving.was_failing || (moving.motive == Motive::Drain && !drained)
            });
            match self.arrival(&name, reasons.get(&name)) {
                Readiness::Ready => continue,
                Readiness::Failed(_) if excused => continue,
                Readiness::Failed(reason) => failure = failure.or(Some((name, reason))),
                Readiness::ReadyAt(at) => drop(self.traffic.alarms.insert(name, at)),
                Readiness::Pending => afresh &= self.has_new_order(&name),
            }
            ready = false;
        }
        for name in &group.order {
            let stay = stays
                .remove(name)
                .filter(|(from, _)| self.home(name) == Some(from));
            // A failover has just brought it back to the machine that it was to leave.
            let transfer = self
                .traffic
                .transfers
                .as_ref()
                .and_then(|all| all.get(name));
            if stay.is_none() && transfer.is_some_and(|it| self.home(name) == Some(&it.from)) {
                self.dirty.insert(name.clone());
            }
            let failed = failure
                .clone()
                .map(|(member, reason)| match member == *name {
                    true => reason,
                    false => Reason::MemberFailed { member },
                });
            self.amend(name, |travel| {
                travel.stays = stay.map(|(_, stay)| stay);
                travel.moving.take_if(|_| ready);
                // A unit that keeps crashing looks well between the crashes, so a failure stands
                // until someone has started the unit again.
                let mended = afresh && failed.is_none();
                if let Some(moving) = travel
                    .moving
                    .as_mut()
                    .filter(|it| it.failed.is_none() || mended)
                {
                    moving.failed = failed;
                }
            });
        }
        for name in group.hopeless.keys() {
            self.amend(name, |travel| (travel.moving, travel.stays) = (None, None));
        }
    }

    /// Whether the unit's machine has yet to answer its assignment.
    fn has_new_order(&self, name: &UnitName) -> bool {
        self.home(name)
            .is_some_and(|id| self.health(id, name).is_none())
    }

    /// How a unit that has set out is doing.
    fn arrival(&mut self, name: &UnitName, homeless: Option<&Reason>) -> Readiness {
        let Some((id, host, assignment)) =
            self.homes(name).find(|(_, _, it)| it.withdrawn.is_none())
        else {
            // A peer by glob is in no group, and may be on the road as well.
            let peers = &self.rules(name).peers;
            let lasting = homeless
                .filter(|reason| !reason.is_transient() && !self.is_on_the_road(peers))
                .cloned();
            return lasting.map_or(Readiness::Pending, Readiness::Failed);
        };
        let machine = id.clone();
        let restarts = self.health(id, name).map_or(0, |health| health.restarts);
        match self.readiness(id, name) {
            _ if host.is_on_hold() => Readiness::Failed(Reason::MachineOnHold { machine }),
            _ if host.has_lost(assignment) => Readiness::Failed(Reason::MachineSilent { machine }),
            // systemd still has it as failed when an operator has stopped it.
            Readiness::Failed(Reason::Failed { .. })
                if assignment.unit.desired != State::Launched =>
            {
                Readiness::Ready
            }
            // The crash itself may have been too brief for any status to show it.
            Readiness::ReadyAt(at) if restarts > 0 => {
                self.traffic.alarms.insert(name.clone(), at);
                Readiness::Failed(Reason::Failed {
                    detail: "it did not stay active".into(),
                    restarting: true,
                })
            }
            readiness => readiness,
        }
    }
}
