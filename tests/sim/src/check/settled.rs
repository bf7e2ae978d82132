//! Once faults and commands have ended, each unit is as it was asked to be, or has a true reason.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, family, recipe};
use crate::store::{Key, Value};
use crate::world::M;
use fleet_model::deploy::Stage;
use fleet_model::moves::Stay;
use fleet_model::{Assignment, Plan, Progress, Reason, State, Step, Unit, UnitName};

impl Picture {
    pub(super) fn settled(&self) -> Verdict {
        for (key, (_, value)) in &self.store.entries {
            let left_over = match (key, value) {
                (Key::Unit(name), Value::Unit(unit)) if unit.desired != State::Inactive => {
                    self.placed(name, unit)?;
                    false
                }
                (Key::Assignment(m, name), Value::Assignment(order)) => {
                    if self.hosts[*m].is_up {
                        self.carried_out(*m, name, order)?;
                    }
                    let wanted = self.wanted(name).map(Unit::for_machine);
                    // A larger reservation waits for the machine's word on its capacity.
                    let reserve = |unit: &Unit| recipe(&unit.text).traits.reserve;
                    let grows = wanted.as_ref().map(reserve) > Some(reserve(&order.unit));
                    // So does a port that another copy there has.
                    let is_taken = |unit: &Unit| {
                        let mut here = self.store.assignments().filter(|it| it.0 == *m);
                        here.any(|it| recipe(&it.2.unit.text).shares_port_with(recipe(&unit.text)))
                    };
                    let needs_word = grows || wanted.as_ref().is_some_and(is_taken);
                    let waits = (needs_word && !self.hosts[*m].is_up) || self.awaits_turn(*m, name);
                    order.withdrawn.is_some() || (wanted.as_ref() != Some(&order.unit) && !waits)
                }
                (Key::Plan(name), _) => self.wanted(name).is_none(),
                (Key::Runs(name), _) => self.store.unit(name).is_none(),
                (Key::Status(m, name), _) => self.store.assignment(*m, name).is_none(),
                _ => matches!(key, Key::Open(_) | Key::Hold(_) | Key::Commit),
            };
            self.expect(!left_over, || format!("{key:?} is left over"))?;
        }
        for ((m, name), spot) in self.spots.iter().filter(|((m, _), _)| self.hosts[*m].is_up) {
            let here = spot.loaded.is_some() || spot.counters.is_some() || spot.copy.is_some();
            self.expect(!here || self.is_live(*m, name), || {
                format!("{name} is left on m{m}")
            })?;
        }
        Ok(())
    }

    fn expect(&self, holds: bool, what: impl FnOnce() -> String) -> Verdict {
        self.require(holds, Promise::P5, what)
    }

    pub(super) fn wanted(&self, name: &UnitName) -> Option<&Unit> {
        self.store
            .unit(name)
            .filter(|unit| unit.desired != State::Inactive)
    }

    pub(super) fn suits(&self, m: M, unit: &Recipe) -> bool {
        let mut here = self.store.assignments().filter(|(at, ..)| *at == m);
        let zone = |zone| self.store.get(&Key::Zone(m)) == Some(&Value::Zone(zone));
        self.hosts[m].is_up
            && unit.traits.pinned.is_none_or(|pinned| pinned == m)
            && self.admits(m, unit)
            && unit.traits.zone.is_none_or(zone)
            && unit
                .traits
                .peer
                .as_ref()
                .is_none_or(|peer| self.is_live(m, peer))
            && !here.any(|(_, _, other)| unit.clashes_with(recipe(&other.unit.text)))
    }

    pub(super) fn suits_none(&self, unit: &Recipe) -> bool {
        !(0..self.hosts.len()).any(|m| self.suits(m, unit))
    }

    fn placed(&self, name: &UnitName, unit: &Unit) -> Verdict {
        let all = || 0..self.hosts.len();
        // A copy that waits for its turn keeps the port of its old version. One whose machine is
        // down has no turn to wait for once the rollout is over, or goes back.
        let is_rolling = (self.store.rollout()).is_some_and(|it| it.stage == Stage::Rolling);
        let keeps = |m: M| self.hosts[m].is_up || (is_rolling && self.paced(name).is_some());
        let old = all().find(|m| self.is_live(*m, name) && self.awaits_turn(*m, name) && keeps(*m));
        let old = old.and_then(|m| self.store.assignment(m, name));
        let old = old.map(|it| recipe(&it.unit.text));
        let text = (old.filter(|it| it.traits.port.is_some())).unwrap_or(recipe(&unit.text));
        let homes = || all().filter(|m| self.is_live(*m, name));
        let running: Vec<M> = homes().filter(|m| self.hosts[*m].is_up).collect();
        let suited: Vec<M> = all().filter(|m| self.suits(*m, text)).collect();
        let waits = homes().any(|m| {
            self.store
                .assignment(m, name)
                .is_some_and(|order| !order.movable)
        });
        // It leaves a machine whose zone has changed in its turn. Another check holds that to be true.
        let stays = self.plan(name).and_then(Plan::stays);
        let is_behind = matches!(stays, Some(Stay::Paused { .. } | Stay::Behind { .. }));
        let right = match running[..] {
            _ if text.traits.global => running == suited,
            [] => {
                let mut earlier = self.versions_to_place(name).into_iter();
                suited.is_empty() || waits || earlier.any(|it| self.suits_none(it))
            }
            [m] => (suited.contains(&m) || is_behind) && homes().count() == 1,
            _ => false,
        };
        self.expect(right, || {
            format!("{text:?} is on {running:?}, and {suited:?} suit it")
        })?;
        let Some(Value::Plan(plan)) = self.store.get(&Key::Plan(name.clone())) else {
            return self.expect(false, || format!("{name} has no plan"));
        };
        let told = match &plan.pending {
            Some(reason) if !running.is_empty() => self.truly_waits(name, reason),
            Some(reason) => !reason.is_transient(),
            None if running.iter().any(|m| self.is_held(*m, name)) => false,
            None if !running.is_empty() && self.names_nothing(name) => false,
            None => !running.is_empty() || (text.traits.global && waits),
        };
        self.expect(told && plan.serial == unit.serial, || {
            format!("{name} has the plan {plan:?}")
        })
    }

    fn carried_out(&self, m: M, name: &UnitName, order: &Assignment) -> Verdict {
        let text = recipe(&order.unit.text);
        let loaded = |name| self.find(m, name).and_then(|spot| spot.loaded);
        self.expect(loaded(name) == Some(text), || {
            format!("{text:?} is not loaded on m{m}")
        })?;
        let status = self
            .store
            .status(m, name)
            .filter(|status| status.serial == order.unit.serial);
        let runs = self.runs(m, name);
        let chain = || {
            std::iter::successors(text.traits.requires.as_ref(), |other| {
                loaded(other)?.traits.requires.as_ref()
            })
        };
        let may_fail =
            |name| loaded(name).is_some_and(|unit| unit.traits.program != Program::Daemon);
        let true_to_life = match status.map(|status| &status.progress) {
            Some(Progress::Working(Step::Loading)) => order.start_held && !runs,
            Some(Progress::Settled) if order.unit.desired == State::Launched => {
                runs != (text.traits.program.is_job() || text.traits.program == Program::Skipped)
            }
            Some(Progress::Blocked(Reason::CheckFailed { .. })) => runs && !self.answers(m, name),
            Some(Progress::Blocked(Reason::RunFailed { .. })) => {
                !runs && self.has_failed_once(text)
            }
            Some(Progress::Blocked(Reason::RunUnknown { .. })) => !runs && self.is_in_doubt(text),
            Some(Progress::Settled) => !runs || may_be_pulled_in(name),
            Some(Progress::Blocked(Reason::Failed { .. })) => !runs && may_fail(name),
            Some(Progress::Blocked(Reason::MissingDependency { .. })) => {
                chain().any(|other| loaded(other).is_none())
            }
            Some(Progress::Blocked(Reason::StoppedWith { dependency })) => {
                !runs && !self.runs(m, dependency)
            }
            _ => false,
        };
        let status = status.map(|status| &status.progress);
        self.expect(true_to_life, || {
            format!("{text:?} on m{m} reports {status:?}; running: {runs}")
        })
    }
}

fn may_be_pulled_in(name: &UnitName) -> bool {
    family(name).any(|other| other.traits.requires.as_ref() == Some(name))
}
