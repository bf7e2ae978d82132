//! The start of a planned move: off a drained machine, for a rebalance, after a change of
//! metadata, or after failures.
//!
//! A group leaves when the budget allows it, and another machine has room booked for it. The move
//! is in its plans from then on, so a new leader carries on.

use super::Pass;
use super::group::{Group, Unsuited};
use crate::place::agenda::Topic;
use crate::place::rebalance::keeps_spread;
use crate::place::state::{Condition, Fit, Stop, literal_peers, template_or_self};
use fleet_model::deploy::Stage;
use fleet_model::moves::{Motive, Move, Stay, Update, is_own_failure};
use fleet_model::{Cause, Exclusion, Failover, MachineId, Reason, Rule, UnitName};
use std::collections::BTreeMap;

/// For each member that should leave and has not, its machine and why.
pub type Stays = BTreeMap<UnitName, (MachineId, Stay)>;

impl Pass<'_> {
    /// Places the members that have stopped, and sends off those whose turn has come. `None` for
    /// a group that has nothing to do with any move, as nearly all have.
    pub(super) fn carry_moves_on(&mut self, group: &Group, unsuited: &Unsuited) -> Option<Stays> {
        if unsuited.is_empty() && !group.members().any(|name| self.may_move(name)) {
            return None;
        }
        self.take_up_booking(group);
        let mut by_home: BTreeMap<MachineId, Vec<UnitName>> = BTreeMap::new();
        for name in &group.order {
            match self.state.home(name) {
                Some(id) => by_home.entry(id.clone()).or_default().push(name.clone()),
                None => self.join_drain(name),
            }
        }
        let mut stays = Stays::new();
        for (from, mut names) in by_home {
            let mut note = |names: &[UnitName], stay: Stay| {
                for name in names {
                    let stay = (from.clone(), stay.clone());
                    stays.entry(name.clone()).or_insert(stay);
                }
            };
            let unwelcome = self.with_followers(&names, unsuited);
            match self.leave_unsuitable(&unwelcome, &from, group, unsuited) {
                Ok(()) => names.retain(|name| !unwelcome.contains(name)),
                Err(stay) => note(&unwelcome, stay),
            }
            if let Err(stay) = self.depart(&names, &from, group) {
                note(&names, stay);
            }
        }
        // A slice that stays on for its users has no stop to wait for.
        self.take_up_booking(group);
        Some(stays)
    }

    fn may_move(&self, name: &UnitName) -> bool {
        let state = &*self.state;
        let is_involved = || {
            state.move_state(name).is_some()
                || state.planned_move(name).is_some()
                // It may be about to arrive on a drained machine.
                || fleet_model::run::is_run(name)
                || state.copies(name).any(|(_, it, _)| it.is_drained())
        };
        (!state.is_still() && is_involved())
            || state.rules(name).demands.move_after_failures.is_some()
    }

    /// A unit that must follow its peer off a drained machine is part of the drain, unless the peer
    /// has failed over.
    fn join_drain(&mut self, name: &UnitName) {
        let lead = self.state.lead(name);
        if lead != name && self.state.home(lead).is_some() && self.state.moving(lead).is_none() {
            return;
        }
        let follows = |cause: &Option<Cause>| {
            matches!(
                cause,
                Some(Cause::Ineligible {
                    rule: Rule::Peer { .. }
                })
            )
        };
        let drained = self
            .state
            .copies(name)
            .find(|(_, machine, copy)| machine.is_drained() && follows(&copy.assignment.withdrawn));
        if let Some(from) = drained.map(|(id, _, _)| id.clone()) {
            self.amend(name, |state| {
                state.moving.get_or_insert(Move::new(Motive::Drain, from));
            });
        }
    }

    /// Those of `names` that are unsuited, or that follow one of those.
    fn with_followers(&self, names: &[UnitName], unsuited: &Unsuited) -> Vec<UnitName> {
        let mut all = Vec::new();
        for name in names {
            let mut peers = literal_peers(self.state.rules(name));
            if unsuited.contains_key(name) || peers.any(|peer| all.contains(peer)) {
                all.push(name.clone());
            }
        }
        all
    }

    /// The machine has lost metadata that the units need. They leave in their turn, even if they
    /// are tied to it or have nowhere to go.
    fn leave_unsuitable(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
        group: &Group,
        unsuited: &Unsuited,
    ) -> Result<(), Stay> {
        if names.is_empty() {
            return Ok(());
        }
        self.await_turn(names, from, Motive::Metadata, group)?;
        let to = self.target(names, from, &[]).ok();
        self.set_out(names, from, to.as_ref(), Motive::Metadata);
        for name in names {
            let peer = literal_peers(self.state.rules(name)).find(|it| names.contains(it));
            let peer = peer.map(ToString::to_string);
            let rule = unsuited.get(name).cloned();
            if let Some(rule) = rule.or(peer.map(|peer| Rule::Peer { peer })) {
                self.withdraw(from, name, Cause::Ineligible { rule });
            }
        }
        Ok(())
    }

    /// Withdraws the units if they should leave, or says why they cannot.
    fn depart(&mut self, names: &[UnitName], from: &MachineId, group: &Group) -> Result<(), Stay> {
        let mut failing = names.to_vec();
        failing.retain(|name| self.count_failures(name, from));
        let mut planned = names.iter().filter_map(|it| self.state.planned_move(it));
        let planned = planned.find(|it| it.from == *from).map(|it| it.to.clone());
        let motive = match &planned {
            _ if names.is_empty() => return Ok(()),
            _ if self.state.is_drained(from) => Motive::Drain,
            Some(_) => Motive::Rebalance,
            // A version that fails is for its rollout to take back.
            None if failing.is_empty() || self.is_in_rollout(names) => return Ok(()),
            None => Motive::Failures,
        };
        if !group.movable {
            return Err(self.tie(group));
        }
        let turn = self.await_turn(names, from, motive, group);
        // A group that has nowhere to go is not said to be in the queue again.
        if turn == Err(Stay::Queued) && motive == Motive::Drain && self.had_nowhere(names) {
            self.target(names, from, &[])?;
        }
        turn?;
        let (to, cause) = match (motive, planned) {
            (Motive::Rebalance, Some(to)) => {
                (self.confirm_target(names, from, to)?, Cause::Rebalanced)
            }
            (Motive::Failures, _) => {
                let tried = self.tried(&failing, from)?;
                let to = self.target(names, from, &tried)?;
                (to, self.give_up_on(&failing, from))
            }
            _ => (self.target(names, from, &[])?, Cause::Drained),
        };
        self.set_out(names, from, Some(&to), motive);
        for name in names {
            self.withdraw(from, name, cause.clone());
        }
        Ok(())
    }

    fn had_nowhere(&self, names: &[UnitName]) -> bool {
        let mut states = names.iter().filter_map(|name| self.state.move_state(name));
        states.any(|it| matches!(it.stays, Some(Stay::Nowhere { .. })))
    }

    /// A move would give a copy the new version out of turn. But a rollout that can go no further
    /// keeps nothing from moving.
    fn is_in_rollout(&self, names: &[UnitName]) -> bool {
        let mut rollouts = names.iter().filter_map(|it| self.state.rollout_of(it));
        rollouts.any(|(rollout, _)| !rollout.is_stalled())
    }

    /// Why the units' records still have a version that has failed, which a move would start.
    fn kept_from_going_back(&self, names: &[UnitName]) -> Option<Reason> {
        let rollouts = names.iter().filter_map(|it| self.state.rollout_of(it));
        let mut failed = rollouts.filter(|(rollout, _)| rollout.stage == Stage::Failed);
        failed.find_map(|(rollout, _)| Some(rollout.blocked.as_ref()?.reason.clone()))
    }

    /// Says why the units may not leave now, and notes what could change that.
    fn await_turn(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
        motive: Motive,
        group: &Group,
    ) -> Result<(), Stay> {
        let nowhere = |reason| Err(Stay::Nowhere { reason });
        if let Some(machine) = self.state.machine(from) {
            let silent = Reason::MachineSilent {
                machine: from.clone(),
            };
            let silent = (!machine.is_present()).then_some(silent);
            machine.obstacle(from).or(silent).map_or(Ok(()), nowhere)?;
        }
        // Units that keep failing serve nobody where they are, and need no turn.
        if motive != Motive::Failures {
            let leads = names.iter().flat_map(|it| self.state.leads(it));
            let templates = leads.map(template_or_self).map(Topic::Template);
            self.awaited.extend(templates.chain([Topic::FailedMoves]));
            if let Some(unit) = self.paused_by(names, from, motive) {
                return Err(Stay::Paused { unit });
            }
        }
        // The rest of its group would be down for as long as one member cannot be stopped.
        let mut reports = names.iter().flat_map(|it| self.state.last_report(from, it));
        let refusal = reports.find_map(|it| it.stop_refusal().cloned());
        let bar = refusal.or_else(|| self.bar_to_moving(names, group));
        bar.map_or(Ok(()), nowhere)?;
        // In a forecast nothing ever gets ready, so a wait that would end by itself is left out.
        let waits = !self.budget.is_unlimited();
        match self.start_obstacle(names, from) {
            Some(reason) if reason.is_transient() && waits => return Err(Stay::Queued),
            Some(reason) if reason.is_transient() => {}
            obstacle => obstacle.map_or(Ok(()), nowhere)?,
        }
        if motive == Motive::Failures {
            return Ok(());
        }
        self.kept_from_going_back(names).map_or(Ok(()), nowhere)?;
        let is_arriving = |name| {
            self.state
                .moving(name)
                .is_some_and(|it| it.failed.is_none())
        };
        if waits
            && motive != Motive::Metadata
            && (self.is_in_rollout(names) || names.iter().any(is_arriving))
        {
            return Err(Stay::Queued);
        }
        let change = copies(names, from);
        self.awaited.extend(self.fall_topics(&change, Stop::Move));
        if (motive == Motive::Drain && self.lets_dependents_go_first(&change, from))
            || self.budget.awaits_going_back(self.state, &change)
        {
            return Err(Stay::Queued);
        }
        if let Err(refusal) = self.check_budget(&change, Stop::Move) {
            self.awaited.extend(refusal.topics);
            return Err(refusal.behind.map_or(Stay::Queued, |blocked| {
                let (unit, reason) = (blocked.copy.unit, blocked.reason);
                match self.state.moving(&unit) {
                    Some(_) => Stay::behind(unit, reason),
                    None => Stay::Behind { unit, reason },
                }
            }));
        }
        // Each move of a rebalance was checked against the spread that the earlier ones leave.
        let mut ahead = names.iter().flat_map(|it| self.state.moves_ahead_of(it));
        match motive == Motive::Rebalance && ahead.any(|it| !names.contains(&it.name)) {
            true => Err(Stay::Queued),
            false => Ok(()),
        }
    }

    /// A unit that failed after it moved, for the same command or as another instance.
    fn paused_by(&self, names: &[UnitName], from: &MachineId, motive: Motive) -> Option<UnitName> {
        let templates: Vec<UnitName> = names.iter().map(template_or_self).collect();
        self.state.failed_moves().find_map(|(other, moving)| {
            let same_command = moving.motive == motive
                && match motive {
                    Motive::Rebalance => self.state.planned_move(other).is_some(),
                    Motive::Drain => moving.from == *from,
                    _ => false,
                };
            let pauses = !names.contains(other)
                && (same_command || templates.contains(&template_or_self(other)));
            match moving
                .failed
                .as_ref()
                .filter(|it| pauses && is_own_failure(it))?
            {
                Reason::MemberFailed { member } => Some(member.clone()),
                _ => Some(other.clone()),
            }
        })
    }

    /// Records the move, and books room for it.
    fn set_out(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
        to: Option<&MachineId>,
        motive: Motive,
    ) {
        self.charge_budget(&copies(names, from), Stop::Move);
        for name in names {
            let failed = matches!(self.state.condition(from, name), Condition::Failed(_));
            let has_had_its_turn = self.state.has_had_its_turn(from, name);
            self.amend(name, |state| {
                // Without a turn, it would arrive with the version from before the rollout.
                if has_had_its_turn && state.updates.is_empty() {
                    state.updates.push(Update::new(from.clone()));
                }
                // A move that is not over goes on, so that whoever waits for it still does.
                let unfinished = state.moving.take().filter(|_| motive == Motive::Failures);
                let mut moving = unfinished.unwrap_or_else(|| Move {
                    was_failing: failed || motive == Motive::Failures || to.is_none(),
                    ..Move::new(motive, from.clone())
                });
                moving.booked = to.cloned();
                state.moving = Some(moving);
            });
        }
    }

    fn tie(&self, group: &Group) -> Stay {
        let ties = group.members().find_map(|unit| {
            let rules = self.state.rules(unit);
            let by = match rules.machine_id {
                Some(_) => "MachineID=",
                None if rules.failover == Failover::No => "Failover=no",
                None => return None,
            };
            let (unit, by) = (unit.clone(), by.into());
            Some(Stay::Pinned { unit, by })
        });
        ties.unwrap_or(Stay::Alone)
    }

    /// Where the units would go if they had no machine.
    fn target(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
        tried: &[MachineId],
    ) -> Result<MachineId, Stay> {
        let chosen = self.suppose(|pass| {
            names.iter().for_each(|name| pass.assign(from, name, None));
            pass.state.choose(names, tried)
        });
        let excludes = |id: &MachineId, machine: &_| match tried.contains(id) {
            true => Some(Rule::FailedThere),
            false => self.state.group_refusal(id, machine, names),
        };
        chosen.ok_or_else(|| Stay::Nowhere {
            reason: self.state.exclusions_by(excludes),
        })
    }

    /// The cluster may have changed since the rebalance was worked out.
    fn confirm_target(
        &self,
        names: &[UnitName],
        from: &MachineId,
        to: MachineId,
    ) -> Result<MachineId, Stay> {
        let refusal = match self.state.machine(&to) {
            Some(machine) => self.state.group_refusal(&to, machine, names),
            None => Some(Rule::Away),
        };
        let Some(rule) = refusal else {
            // Where `Replaces=` would evict it, it could go to and fro for ever.
            let is_sound = self.state.fit(&to, names) == Some(Fit::Lasting)
                && keeps_spread(self.state, names, from, &to);
            return is_sound.then_some(to).ok_or(Stay::Overtaken);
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
}

fn copies(names: &[UnitName], id: &MachineId) -> Vec<(UnitName, MachineId)> {
    names.iter().map(|it| (it.clone(), id.clone())).collect()
}
