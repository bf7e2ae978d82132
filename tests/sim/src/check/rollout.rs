//! A rollout takes one healthy copy down at a time, ends, and ends well only if the version works.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, recipe};
use crate::deploy::rollout;
use crate::history::Writer;
use crate::store::{Key, Value, Write};
use crate::world::{M, Ms};
use fleet_model::deploy::Stage;
use fleet_model::{Progress, Serial, State, Unit, UnitName};

const READY: Ms = 5_000;

/// A copy that a rollout has given another version.
pub(super) struct Turn {
    m: M,
    name: UnitName,
    serial: Serial,
    at: Ms,
}

impl Picture {
    /// Called before the write is applied.
    pub(super) fn rolled(&mut self, writer: Writer, write: &Write) -> Verdict {
        match (writer, write) {
            (
                Writer::Engine { seen, .. },
                (Key::Assignment(m, name), Some(Value::Assignment(new))),
            ) => {
                // The engine may not know yet that the rollout has been taken over.
                let aware = self.store.written(&Key::Rollout) <= seen;
                match self.store.assignment(*m, name) {
                    Some(old)
                        if aware
                            && old.unit.text != new.unit.text
                            && self.paced(name).is_some() =>
                    {
                        self.took_turn(*m, name, new.unit.serial, seen)
                    }
                    _ => Ok(()),
                }
            }
            (_, (Key::Rollout, Some(Value::Rollout(new)))) if new.stage == Stage::Done => {
                let crasher = self.store.assignments().find(|(m, name, order)| {
                    let is_new = self
                        .paced(name)
                        .is_some_and(|unit| unit.serial == order.unit.serial);
                    let is_there =
                        self.store.get(&Key::Presence(*m)).is_some() && order.withdrawn.is_none();
                    let status = self
                        .store
                        .status(*m, name)
                        .filter(|status| status.serial == order.unit.serial);
                    let has_failed = status
                        .is_some_and(|status| matches!(status.progress, Progress::Blocked(_)));
                    is_new
                        && is_there
                        && has_failed
                        && recipe(&order.unit.text).traits.program == Program::Crasher
                });
                self.require(crasher.is_none(), Promise::Rollouts, || {
                    format!("a rollout is done, with {crasher:?}")
                })
            }
            _ => Ok(()),
        }
    }

    /// The unit, if it is launched and a rollout that is under way has it in hand.
    fn paced(&self, name: &UnitName) -> Option<&Unit> {
        let (unit, record) = (self.store.unit(name)?, rollout(&self.store)?);
        let rolling = unit.book.rolling.as_ref()?;
        let current = (rolling.serial, rolling.since) == (unit.serial, record.since)
            && !record.stage.is_over();
        (current && rolling.paced && unit.desired == State::Launched).then_some(unit)
    }

    fn took_turn(&mut self, m: M, name: &UnitName, serial: Serial, seen: u64) -> Verdict {
        let serves = |m, name: &UnitName| {
            let order = self.store.assignment(m, name);
            // A restored store does not know which versions the machine runs.
            let hold = self.store.hold(m);
            let known = self.store.written(&Key::Status(m, name.clone())) <= seen
                && hold.is_none_or(|hold| hold.cause != fleet_model::HoldCause::OlderStore);
            let status = self.store.status(m, name).filter(|_| known);
            order.is_some_and(|order| recipe(&order.unit.text).traits.program == Program::Daemon)
                && status.is_some_and(|status| {
                    status.progress == Progress::Settled && status.active == "active"
                })
        };
        let blamed = rollout(&self.store).and_then(|record| record.failure.as_ref());
        let is_free = !serves(m, name) || blamed.is_some_and(|failure| failure.copy.unit == *name);
        let unproven = self.turns.iter().find(|turn| {
            let same_kind =
                turn.name.prefix() == name.prefix() && (turn.m, &turn.name) != (m, name);
            let failed = self
                .store
                .status(turn.m, &turn.name)
                .is_some_and(|status| matches!(status.progress, Progress::Blocked(_)));
            same_kind
                && self.now < turn.at + READY
                && !failed
                && self.store.hold(turn.m).is_none()
                && self.is_live(turn.m, &turn.name)
                && self.store.get(&Key::Presence(turn.m)).is_some()
                && self
                    .paced(&turn.name)
                    .is_some_and(|unit| unit.serial == turn.serial)
        });
        let early = unproven.filter(|_| !is_free && name.prefix() != "aide");
        self.require(early.is_none(), Promise::Rollouts, || {
            format!(
                "{name} is changed on m{m} before {} is ready",
                early.map_or("", |turn| turn.name.as_str())
            )
        })?;
        self.turns.push(Turn {
            m,
            name: name.clone(),
            serial,
            at: self.now,
        });
        Ok(())
    }

    pub(super) fn rollouts_settled(&self) -> Verdict {
        let open = rollout(&self.store).filter(|record| !record.stage.is_over());
        self.require(open.is_none(), Promise::Rollouts, || {
            format!("{open:?} never ends")
        })
    }
}
