//! Planned moves have a cause and take turns, and a drain leaves behind only what cannot go.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, capacity, family, recipe};
use crate::history::Writer;
use crate::store::{Key, Revision, Value, Write};
use crate::world::{M, Ms, TIMEOUT};
use fleet_model::moves::Stay;
use fleet_model::{Assignment, Cause, Plan, Progress, State, UnitName};
use std::collections::BTreeMap;

/// The default `ReadySec=`, less how far the engine's view may lag.
const READY: Ms = 5_000 - 2 * TIMEOUT;

#[derive(Default)]
pub(super) struct Road {
    /// Instances that were well when a drain or a rebalance took them off these machines, and have
    /// not been ready since.
    travellers: BTreeMap<UnitName, M>,
    status_at: BTreeMap<(M, UnitName), Ms>,
}

impl Picture {
    /// Called before the write is applied.
    pub(super) fn moved(&mut self, writer: Writer, write: &Write) -> Verdict {
        let mut travellers = std::mem::take(&mut self.road.travellers);
        travellers.retain(|name, _| !self.has_arrived(name));
        self.road.travellers = travellers;
        match (writer, write) {
            (_, (Key::Drain(m), Some(Value::Number(0)))) => {
                self.road.travellers.retain(|_, from| from != m)
            }
            (_, (Key::Status(m, name), new)) if new.as_ref() != self.store.get(&write.0) => {
                self.road.status_at.insert((*m, name.clone()), self.now);
            }
            (
                Writer::Engine { seen, .. },
                (Key::Assignment(m, name), Some(Value::Assignment(order))),
            ) => {
                return self.ordered(*m, name, order, seen);
            }
            _ => {}
        }
        Ok(())
    }

    fn has_arrived(&self, name: &UnitName) -> bool {
        let mut copies = self
            .store
            .assignments()
            .filter(|(m, other, _)| *other == name && self.is_live(*m, name));
        let ready = |(m, _, order): (M, _, &Assignment)| {
            let since = self.road.status_at.get(&(m, name.clone()));
            let aged = since.is_some_and(|since| self.now >= since + READY);
            self.is_well(m, name) && (aged || order.unit.desired != State::Launched)
        };
        self.wanted(name).is_none() || copies.any(ready)
    }

    fn is_well(&self, m: M, name: &UnitName) -> bool {
        self.store
            .status(m, name)
            .is_some_and(|status| status.progress == Progress::Settled)
    }

    fn is_drained(&self, m: M) -> bool {
        self.store.number(&Key::Drain(m)) == 1
    }

    fn ordered(&mut self, m: M, name: &UnitName, order: &Assignment, seen: Revision) -> Verdict {
        let known = self.store.written(&Key::Drain(m)) <= seen;
        let (drained, text) = (self.is_drained(m), recipe(&order.unit.text));
        let caused = match &order.withdrawn {
            None => {
                let new = self.store.assignment(m, name).is_none() && self.store.hold(m).is_none();
                return self.require(!(new && known && drained), Promise::Moves, || {
                    format!("{name} is placed on the drained m{m}")
                });
            }
            Some(Cause::Drained) => drained || !known,
            Some(Cause::Rebalanced) => self.store.get(&Key::Rebalance).is_some(),
            Some(Cause::KeptFailing { .. }) => {
                text.traits.patience.is_some() && text.traits.program != Program::Daemon
            }
            Some(_) => return Ok(()),
        };
        self.require(caused && order.movable, Promise::Moves, || {
            format!("{text:?} must not leave m{m} for {:?}", order.withdrawn)
        })?;
        let Some(template) = name.template() else {
            return Ok(());
        };
        let mut travellers = self.road.travellers.keys();
        let ahead =
            travellers.find(|other| *other != name && other.template().as_ref() == Some(&template));
        self.require(ahead.is_none(), Promise::Moves, || {
            format!("{name} leaves m{m} before {ahead:?} is ready")
        })?;
        if known && self.is_well(m, name) {
            self.road.travellers.insert(name.clone(), m);
        }
        Ok(())
    }

    /// Whether the machine has the unit, or would take it as far as drains and capacity go.
    pub(super) fn admits(&self, m: M, unit: &Recipe) -> bool {
        let fits =
            unit.traits.reserve == 0 || self.reserved(m) + unit.traits.reserve <= capacity(m);
        self.is_live(m, &unit.name) || (fits && !self.is_drained(m))
    }

    fn reserved(&self, m: M) -> u64 {
        let here = self.store.assignments().filter(|(at, ..)| *at == m);
        here.map(|(_, _, order)| recipe(&order.unit.text).traits.reserve)
            .sum()
    }

    fn plan(&self, name: &UnitName) -> Option<&Plan> {
        match self.store.get(&Key::Plan(name.clone()))? {
            Value::Plan(plan) => Some(plan),
            _ => None,
        }
    }

    pub(super) fn moves_settled(&self) -> Verdict {
        for (m, name, order) in self
            .store
            .assignments()
            .filter(|(m, ..)| self.hosts[*m].is_up)
        {
            let (text, plan) = (recipe(&order.unit.text), self.plan(name));
            let runs_well = |name: &UnitName| {
                (0..self.hosts.len()).any(|m| self.hosts[m].is_up && self.is_well(m, name))
            };
            let troubled = |name| {
                family(name).any(|it| self.wanted(&it.name).is_some() && !runs_well(&it.name))
            };
            let moving = plan.and_then(Plan::moving);
            self.require(
                moving.is_none_or(|it| it.failed.is_some() && troubled(name)),
                Promise::Moves,
                || format!("{name} is still on the road: {moving:?}"),
            )?;
            // A machine on hold keeps what it has, whether or not that fits.
            self.require(
                self.reserved(m) <= capacity(m) || self.hosts[m].was_held,
                Promise::Moves,
                || format!("m{m} is overbooked"),
            )?;
            let grouped = family(name).any(|it| it.traits.peer.is_some());
            let elsewhere =
                (0..self.hosts.len()).any(|other| other != m && self.suits(other, text));
            let stays = plan.and_then(Plan::stays);
            let true_to_life = match stays {
                None => !self.is_drained(m),
                Some(Stay::Global) => text.traits.global,
                Some(Stay::Pinned { .. }) => !order.movable,
                Some(Stay::Paused { unit }) => !runs_well(unit),
                Some(Stay::Nowhere { .. }) if self.is_drained(m) => grouped || !elsewhere,
                Some(Stay::Nowhere { .. } | Stay::Exhausted) => text.traits.patience.is_some(),
                Some(_) => false,
            };
            self.require(true_to_life, Promise::Moves, || {
                format!("{text:?} stays on m{m} with {stays:?}")
            })?;
        }
        let left_over = self.store.get(&Key::Rebalance).is_some();
        self.require(!left_over, Promise::Moves, || {
            "the rebalance never ends".into()
        })
    }
}
