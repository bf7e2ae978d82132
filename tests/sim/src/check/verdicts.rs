//! A machine's verdict on a copy is true to what its systemd did.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, recipe};
use crate::history::{Fact, Local, Writer};
use crate::store::{Key, Value};
use crate::world::{M, Ms};
use fleet_model::readiness::Readiness;
use fleet_model::{Reason, State, Status, UnitName};
use std::collections::BTreeMap;

/// The default of `ReadySec=`.
const READY: Ms = 5_000;

/// The last two runs of each copy, the latest first. A status may be on its way while one ends.
#[derive(Default)]
pub(super) struct Runs(BTreeMap<(M, UnitName), [Option<Run>; 2]>);

#[derive(Clone, Copy)]
struct Run {
    recipe: &'static Recipe,
    began: Ms,
    ended: Option<Ms>,
    has_passed: bool,
}

impl Picture {
    /// Called before the fact is applied.
    pub(super) fn judges_truly(&mut self, fact: &Fact) -> Verdict {
        match fact {
            Fact::On(m, Local::Began(recipe)) => {
                let runs = self.past.0.entry((*m, recipe.name.clone())).or_default();
                let (began, ended) = (self.now, None);
                *runs = [
                    Some(Run {
                        recipe,
                        began,
                        ended,
                        has_passed: recipe.traits.port.is_none(),
                    }),
                    runs[0],
                ];
            }
            Fact::On(m, Local::Ended(name)) => {
                if let Some([Some(run), _]) = self.past.0.get_mut(&(*m, name.clone())) {
                    run.ended = Some(self.now);
                }
            }
            Fact::On(m, Local::Checked(name, true)) => {
                if let Some([Some(run), _]) = self.past.0.get_mut(&(*m, name.clone())) {
                    run.has_passed = true;
                }
            }
            Fact::Wrote(Writer::Machine(_), _, writes) => {
                for write in writes {
                    if let (Key::Status(m, name), Some(Value::Status(status))) = write {
                        self.is_true(*m, name, status)?;
                    }
                }
            }
            Fact::Rest => {
                for (m, name, _) in self.store.assignments() {
                    if let Some(status) = self.store.status(m, name).filter(|_| self.hosts[m].is_up)
                    {
                        self.is_final(m, name, status)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The text of the launched unit that the status answers, if that is still assigned.
    fn answered(&self, m: M, name: &UnitName, status: &Status) -> Option<&'static Recipe> {
        let unit = &self.store.assignment(m, name)?.unit;
        (unit.serial == status.serial && unit.desired == State::Launched)
            .then(|| recipe(&unit.text))
    }

    fn is_true(&self, m: M, name: &UnitName, status: &Status) -> Verdict {
        let Some(text) = self.answered(m, name, status) else {
            return Ok(());
        };
        let (program, stands_alone) = (text.traits.program, !text.needs_others());
        let runs = self.past.0.get(&(m, name.clone())).into_iter().flatten();
        let mut runs = runs.flatten().filter(|run| run.recipe == text);
        let holds = match &status.readiness {
            Some(Readiness::Ready) => {
                let wait = if text.is_socket() { 0 } else { READY };
                runs.any(|it| it.has_passed && it.ended.unwrap_or(self.now) >= it.began + wait)
            }
            Some(Readiness::Done) if text.traits.once => self.has_succeeded(text),
            // What became of the one run has a check of its own.
            Some(Readiness::Unhealthy(Reason::RunFailed { .. } | Reason::RunUnknown { .. })) => {
                text.traits.once
            }
            Some(Readiness::Done) => program == Program::Oneshot && runs.next().is_some(),
            Some(Readiness::Skipped) => program == Program::Skipped,
            Some(Readiness::Unhealthy(_)) => program.may_fail() || !stands_alone,
            Some(Readiness::Starting | Readiness::Leaving | Readiness::Unknown) => true,
            _ => false,
        };
        self.require(holds, Promise::Readiness, || {
            format!("m{m} calls {text:?} {:?}", status.readiness)
        })
    }

    /// At rest, nothing is left starting, leaving or unknown.
    fn is_final(&self, m: M, name: &UnitName, status: &Status) -> Verdict {
        let (launched, runs) = (self.answered(m, name, status).is_some(), self.runs(m, name));
        let holds = match status.readiness {
            Some(Readiness::Ready) => self.answers(m, name),
            Some(Readiness::Unhealthy(Reason::CheckFailed { .. })) => {
                runs && !self.answers(m, name)
            }
            Some(Readiness::Starting) => !runs && self.is_held(m, name),
            Some(Readiness::Stopped) => !launched && !runs,
            Some(Readiness::Done | Readiness::Skipped | Readiness::Unhealthy(_)) => !runs,
            _ => false,
        };
        self.require(holds, Promise::Readiness, || {
            format!(
                "{name} on m{m} is left {:?}; running: {runs}",
                status.readiness
            )
        })
    }
}
