//! The only ways in which a pass changes the state. Each notes what was there before, for the
//! decisions that the pass returns, and for trials.

use super::Pass;
use crate::place::state::State;
use crate::place::{Decision, Edit};
use fleet_model::moves::{MoveState, Stay};
use fleet_model::{Assignment, Cause, MachineId, Plan, Reason, UnitName};
use foldhash::HashMap;

/// Flat lists, because an allocation for each unit of a large pass would leave the heap in pieces.
#[derive(Default)]
pub struct Journal {
    /// The units in the order in which they were first touched.
    units: Vec<Touched>,
    places: HashMap<UnitName, usize>,
    /// Every assignment that was replaced, oldest first, with its unit's place in `units`.
    replaced: Vec<(usize, MachineId, Option<Assignment>)>,
}

struct Touched {
    name: UnitName,
    plan: Before,
}

enum Before {
    Unchanged,
    Was(Option<Plan>),
}

impl Journal {
    fn place(&mut self, name: &UnitName) -> usize {
        *self.places.entry(name.clone()).or_insert_with(|| {
            let (name, plan) = (name.clone(), Before::Unchanged);
            self.units.push(Touched { name, plan });
            self.units.len() - 1
        })
    }

    pub fn into_decisions(mut self, state: &State) -> Vec<Decision> {
        let decision = |Touched { name, plan }| {
            let after = state.plan(&name).cloned();
            let before = match plan {
                Before::Unchanged => after.clone(),
                Before::Was(plan) => plan,
            };
            Decision {
                name,
                plan: Edit { before, after },
                assignments: Vec::new(),
            }
        };
        let mut decisions: Vec<Decision> = self.units.into_iter().map(decision).collect();
        // The sort is stable, so what is left of each copy is what it had before the pass.
        self.replaced.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        self.replaced.dedup_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
        for (place, id, before) in self.replaced {
            let Decision {
                name, assignments, ..
            } = &mut decisions[place];
            let after = state.assignment(&id, name).cloned();
            if before != after {
                // Most units have one machine, and a vector would make room for four.
                assignments.reserve_exact(usize::from(assignments.is_empty()));
                assignments.push((id, Edit { before, after }));
            }
        }
        decisions.retain_mut(|decision| {
            decision.assignments.sort_by_key(|it| it.1.after.is_some());
            decision.plan.before != decision.plan.after || !decision.assignments.is_empty()
        });
        decisions
    }
}

impl Pass<'_> {
    /// Tries some assignments out. Unless `attempt` returns `Ok`, they are undone, and they wake
    /// nobody. It must change no plan.
    pub(super) fn trial<T, E>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let (events, replaced) = (self.state.events().len(), self.journal.replaced.len());
        let outcome = attempt(self);
        if outcome.is_err() {
            for (place, id, old) in self.journal.replaced.drain(replaced..).rev() {
                let name = &self.journal.units[place].name;
                self.state.set_assignment(&id, name, old);
            }
            self.state.events().truncate(events);
        }
        outcome
    }

    /// A trial that is always undone.
    pub(super) fn suppose<T>(&mut self, question: impl FnOnce(&mut Self) -> T) -> T {
        let Err(answer) = self.trial(|pass| Err::<std::convert::Infallible, _>(question(pass)));
        answer
    }

    pub(super) fn assign(&mut self, id: &MachineId, name: &UnitName, mut new: Option<Assignment>) {
        let old = self.state.assignment(id, name);
        if let Some((new, old)) = new.as_mut().zip(old) {
            new.unknown = old.unknown.clone();
        }
        if let Some(new) = &mut new {
            new.next_artifact = None;
            new.start_held = self.may_hold_start(name, old, new);
        }
        self.put_assignment(id, name, new);
    }

    pub(super) fn put_assignment(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        new: Option<Assignment>,
    ) {
        if self.state.assignment(id, name) == new.as_ref() || self.state.is_aside(name) {
            return;
        }
        let old = self.state.set_assignment(id, name, new);
        let place = self.journal.place(name);
        self.journal.replaced.push((place, id.clone(), old));
    }

    /// A companion copy is not withdrawn in this way: it goes by its users.
    pub(super) fn withdraw(&mut self, id: &MachineId, name: &UnitName, cause: Cause) {
        let copy = self.state.machine(id).and_then(|it| it.copy(name));
        match copy.is_some_and(|copy| copy.is_live()) {
            true if self.state.stays_for_users(id, name) => self.assign_companion(id, name),
            true => self.leave_tombstone(id, name, cause),
            false => {}
        }
    }

    pub(super) fn leave_tombstone(&mut self, id: &MachineId, name: &UnitName, cause: Cause) {
        let old = self.state.assignment(id, name);
        let Some(mut tombstone) = old.filter(|old| old.withdrawn.is_none()).cloned() else {
            return;
        };
        tombstone.withdrawn = Some(cause);
        // The machine's status then answers the write that asked for the removal.
        if let Some(spec) = self.state.unit(name) {
            tombstone.unit.serial = spec.unit.serial;
        }
        self.assign(id, name, Some(tombstone));
    }

    /// Drops the unit's tombstones on machines that will never confirm them, and brings the others
    /// up to date.
    pub(super) fn tend_tombstones(&mut self, name: &UnitName) {
        let leaving = self.state.copies(name).filter(|(_, _, it)| !it.is_live());
        let leaving =
            leaving.map(|(id, machine, it)| (id.clone(), machine.has_lost(&it.assignment)));
        for (id, is_lost) in Vec::from_iter(leaving) {
            match is_lost {
                true => self.assign(&id, name, None),
                false => self.overtake_move(&id, name, self.state.wanted(name).is_some()),
            }
        }
    }

    /// A move waits for a running job, and a stop, an unload or a destroy does not. So the machine
    /// must hear of one that comes while the unit is leaving.
    pub(super) fn overtake_move(&mut self, id: &MachineId, name: &UnitName, is_wanted: bool) {
        let may_wait =
            |it: &&Assignment| it.withdrawn.as_ref().is_some_and(Cause::lets_jobs_finish);
        let Some(mut tombstone) = self.state.assignment(id, name).filter(may_wait).cloned() else {
            return;
        };
        let unit = self.state.unit(name).map(|spec| &spec.unit);
        match unit {
            None => tombstone.withdrawn = Some(Cause::Destroyed),
            Some(_) if !is_wanted => tombstone.withdrawn = Some(Cause::Unloaded),
            Some(it) if it.is_stopped_since(tombstone.unit.stop) => tombstone.unit.stop = it.stop,
            Some(_) => return,
        }
        tombstone.unit.serial = unit.map_or(tombstone.unit.serial, |it| it.serial);
        self.assign(id, name, Some(tombstone));
    }

    /// Changes what the unit's plan says of its moves and updates.
    pub(super) fn amend(&mut self, name: &UnitName, change: impl FnOnce(&mut MoveState)) {
        let old = self.state.move_state(name).cloned().unwrap_or_default();
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            let mut plan = self.state.plan(name).cloned().unwrap_or_default();
            plan.travel = (new != MoveState::default()).then(|| Box::new(new));
            self.replace_plan(name, Some(plan));
        }
    }

    /// Writes the unit's plan from its assignments, and says whether the unit waits for a machine.
    pub(super) fn conclude(&mut self, name: &UnitName, pending: Option<Reason>) -> bool {
        let (old, wanted) = (self.state.plan(name), self.state.wanted(name));
        let spec = wanted.or_else(|| self.state.unit(name));
        let mut plan = Plan {
            serial: spec.map_or(0, |spec| spec.unit.serial),
            pending,
            // A leader of the last release leaves an empty one where it has dropped an update.
            travel: wanted
                .and(old)
                .and_then(|old| old.travel.clone())
                .filter(|it| **it != MoveState::default()),
            unknown: old.map(|old| old.unknown.clone()).unwrap_or_default(),
            ..Plan::default()
        };
        for (id, _, copy) in self.state.copies(name) {
            let list = match copy.is_live() {
                true => &mut plan.machines,
                false => &mut plan.leaving,
            };
            list.reserve_exact(usize::from(list.is_empty()));
            list.push(id.clone());
        }
        let companions = self.state.companion_copies(name);
        plan.companions = companions.map(|(id, _, _)| id.clone()).collect();
        plan.only_companion = plan.machines.is_empty() && self.state.is_only_companion(name);
        let waits = plan.pending.is_some() || matches!(plan.stays(), Some(Stay::Nowhere { .. }));
        let has_copies = !plan.leaving.is_empty() || !plan.companions.is_empty();
        let plan = (wanted.is_some() || has_copies).then_some(plan);
        if old != plan.as_ref() {
            self.replace_plan(name, plan);
        }
        waits
    }

    fn replace_plan(&mut self, name: &UnitName, plan: Option<Plan>) {
        let old = self.state.set_plan(name, plan);
        let place = self.journal.place(name);
        if let plan @ Before::Unchanged = &mut self.journal.units[place].plan {
            *plan = Before::Was(old);
        }
    }
}
