//! Planned moves, as the plans and the rebalance record them: where room is kept, which have
//! failed, and which are still to be made.

use super::units::no_rules;
use super::{Event, State, template_or_self};
use fleet_model::moves::{Move, MoveState, Origin, PlannedMove, Rebalance, Stage};
use fleet_model::{MachineId, Peer, Plan, Rules, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Debug, Default)]
pub(super) struct Moves {
    /// How many plans have a [`MoveState`].
    recorded: usize,
    booked: BTreeMap<UnitName, MachineId>,
    failed: BTreeSet<UnitName>,
    rebalance: Option<Rebalancing>,
}

#[derive(Debug, Default)]
struct Rebalancing {
    /// Each unit's move, with its place among those of its template.
    moves: BTreeMap<UnitName, (PlannedMove, usize)>,
    /// The units of each template, in the order in which their moves were worked out.
    order: HashMap<UnitName, Vec<UnitName>>,
}

impl State {
    pub fn set_rebalance(&mut self, rebalance: Option<Rebalance>) {
        let new = rebalance.map(|rebalance| {
            let mut new = Rebalancing::default();
            for planned in rebalance.transfers {
                let name = planned.name.clone();
                let order = new.order.entry(template_or_self(&name)).or_default();
                new.moves.insert(name.clone(), (planned, order.len()));
                order.push(name);
            }
            new
        });
        let old = std::mem::replace(&mut self.moves.rebalance, new);
        let both = old.iter().chain(&self.moves.rebalance);
        let names = both.flat_map(|it| it.moves.keys());
        self.events.extend(names.cloned().map(Event::Named));
    }

    /// Whether nothing moves or should, which spares every unit a few look-ups.
    pub fn is_still(&self) -> bool {
        self.moves.recorded == 0 && self.moves.rebalance.is_none() && !self.is_any_drained()
    }

    pub fn move_state(&self, name: &UnitName) -> Option<&MoveState> {
        let plan = (self.moves.recorded > 0).then(|| self.plan(name));
        plan.flatten()?.travel.as_deref()
    }

    pub fn moving(&self, name: &UnitName) -> Option<&Move> {
        self.move_state(name)?.moving.as_ref()
    }

    /// The moves that have not ended well, and are not over.
    pub fn failed_moves(&self) -> impl Iterator<Item = (&UnitName, &Move)> {
        let failed = self.moves.failed.iter();
        failed
            .filter(|name| !self.is_aside(name))
            .filter_map(|name| Some((name, self.moving(name)?)))
    }

    /// The move that the rebalance has for the unit.
    pub fn planned_move(&self, name: &UnitName) -> Option<&PlannedMove> {
        Some(&self.moves.rebalance.as_ref()?.moves.get(name)?.0)
    }

    /// The moves of the same template that the rebalance has before this unit's, and that are
    /// still to be made. The nearest comes first.
    pub fn moves_ahead_of(&self, name: &UnitName) -> impl Iterator<Item = &PlannedMove> {
        let ahead = self.moves.rebalance.as_ref().and_then(|rebalance| {
            let order = rebalance.order.get(&template_or_self(name))?;
            order.get(..rebalance.moves.get(name)?.1)
        });
        let ahead = ahead.unwrap_or_default().iter().rev();
        ahead
            .filter_map(|other| self.planned_move(other))
            .filter(|planned| self.stage(planned) == Some(Stage::Waiting))
    }

    /// Whether a rebalance is stored, and has nothing more to do.
    pub fn is_rebalanced(&self) -> bool {
        self.moves.rebalance.as_ref().is_some_and(|rebalance| {
            let mut stages = rebalance.moves.values().filter_map(|it| self.stage(&it.0));
            stages.all(|stage| !stage.is_transient())
        })
    }

    fn stage(&self, planned: &PlannedMove) -> Option<Stage> {
        let (name, from) = (planned.name.clone(), planned.from.clone());
        let plan = self.plan(&name);
        (!self.is_aside(&name)).then(|| Stage::of(&Origin { name, from }, plan))
    }

    /// Whether a unit that one of the globs matches has left a machine, and has yet to arrive.
    pub fn is_between_machines(&self, peers: &[Peer]) -> bool {
        let mut globs = peers.iter().filter(|it| matches!(it, Peer::Matching(_)));
        globs.any(|glob| self.moves.booked.keys().any(|name| glob.matches(name)))
    }

    /// The end of a drain also ends its failed moves.
    pub(super) fn name_failed_moves(&mut self) {
        let failed = self.moves.failed.iter().cloned();
        self.events.extend(failed.map(Event::Named));
    }

    /// Follows a change to the unit's plan.
    pub(super) fn index_moves(&mut self, name: &UnitName, old: Option<&MoveState>) {
        let plan = self.plans.get(name);
        self.moves.recorded += usize::from(plan.is_some_and(|plan| plan.travel.is_some()));
        self.moves.recorded -= usize::from(old.is_some());
        let (old, new) = (
            old.and_then(|old| old.moving.as_ref()),
            plan.and_then(Plan::moving),
        );
        let [old_failure, new_failure] = [old, new].map(|it| it.and_then(|it| it.failed.as_ref()));
        if old_failure != new_failure {
            match new_failure {
                Some(_) => self.moves.failed.insert(name.clone()),
                None => self.moves.failed.remove(name),
            };
            self.events.push(Event::MoveFailure);
        }
        let booked = new.and_then(|new| new.booked.clone());
        if self.moves.booked.get(name) != booked.as_ref() {
            if let Some(id) = self.moves.booked.remove(name) {
                self.book(&id, name, None);
                self.count_on(&id, name, false);
            }
            if let Some(id) = booked {
                self.count_on(&id, name, true);
                self.moves.booked.insert(name.clone(), id);
                self.renew_booking(name);
            }
        }
    }

    /// Gives the unit's booking, if it has one, the rules that it will arrive with.
    pub(super) fn renew_booking(&mut self, name: &UnitName) {
        if let Some(id) = self.moves.booked.get(name).cloned() {
            let rules = self.to_place(name).map_or(no_rules(), |spec| &spec.rules);
            self.book(&id, name, Some(rules.clone()));
        }
    }

    /// Keeps room for the unit on the machine, or with `None` no longer.
    pub(super) fn book(&mut self, id: &MachineId, name: &UnitName, rules: Option<Arc<Rules>>) {
        let old = self.machines.entry(id).room.book(name, rules.clone());
        if old != rules {
            self.rerank(id);
            let event = |rules| Event::Booking {
                name: name.clone(),
                rules,
            };
            self.events.extend(old.into_iter().chain(rules).map(event));
        }
    }
}
