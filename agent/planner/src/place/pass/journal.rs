//! The only ways in which a pass changes the state. Each notes what was there before, for the
//! decisions that the pass returns, and for trials.

use super::Pass;
use crate::place::state::State;
use crate::place::{Decision, Edit};
use fleet_model::moves::{MoveState, Stay};
use fleet_model::{Assignment, Cause, MachineId, Plan, Reason, UnitName};
use foldhash::HashMap;

#[derive(Default)]
pub struct Journal {
    /// In the order in which the units were first touched.
    entries: Vec<Entry>,
    places: HashMap<UnitName, usize>,
    /// How to undo the trial in hand.
    trial: Option<Vec<(MachineId, UnitName, Option<Assignment>)>>,
}

/// A unit's records as they were before the pass, as far as it has touched them.
struct Entry {
    name: UnitName,
    plan: Option<Edit<Plan>>,
    /// Sorted. `after` is filled in at the end.
    assignments: Vec<(MachineId, Edit<Assignment>)>,
}

impl Journal {
    fn entry(&mut self, name: &UnitName) -> &mut Entry {
        let at = *self.places.entry(name.clone()).or_insert_with(|| {
            self.entries.push(Entry {
                name: name.clone(),
                plan: None,
                assignments: Vec::new(),
            });
            self.entries.len() - 1
        });
        &mut self.entries[at]
    }

    pub fn into_decisions(self, state: &State) -> Vec<Decision> {
        let decision = |mut entry: Entry| {
            entry.assignments.retain_mut(|(id, edit)| {
                edit.after = state.assignment(id, &entry.name).cloned();
                edit.before != edit.after
            });
            entry.assignments.sort_by_key(|(_, it)| it.after.is_some());
            let after = state.plan(&entry.name).cloned();
            let before = entry.plan.map_or_else(|| after.clone(), |it| it.before);
            (before != after || !entry.assignments.is_empty()).then_some(Decision {
                name: entry.name,
                plan: Edit { before, after },
                assignments: entry.assignments,
            })
        };
        self.entries.into_iter().filter_map(decision).collect()
    }
}

fn from<T>(before: Option<T>) -> Edit<T> {
    Edit {
        before,
        after: None,
    }
}

impl Pass<'_> {
    /// Tries some assignments out. Unless `attempt` returns `Ok`, they are undone, and they wake
    /// nobody. Trials do not nest, and change no plan.
    pub(super) fn trial<T, E>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let events = self.state.events().len();
        self.journal.trial = Some(Vec::new());
        let outcome = attempt(self);
        let undo = self.journal.trial.take().unwrap_or_default();
        if outcome.is_err() {
            for (id, name, old) in undo.into_iter().rev() {
                self.state.set_assignment(&id, &name, old);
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
        if old == new.as_ref() || self.state.is_aside(name) {
            return;
        }
        let old = self.state.set_assignment(id, name, new);
        if let Some(undo) = &mut self.journal.trial {
            undo.push((id.clone(), name.clone(), old.clone()));
        }
        let touched = &mut self.journal.entry(name).assignments;
        if let Err(at) = touched.binary_search_by(|(other, _)| other.cmp(id)) {
            // Most units have one machine, and a vector would make room for four.
            touched.reserve_exact(usize::from(touched.is_empty()));
            touched.insert(at, (id.clone(), from(old)));
        }
    }

    pub(super) fn withdraw(&mut self, id: &MachineId, name: &UnitName, cause: Cause) {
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

    /// Drops the tombstones of machines that will never confirm them.
    pub(super) fn drop_unconfirmed(&mut self, name: &UnitName) {
        let copies = self.state.copies(name);
        let lost =
            copies.filter(|(_, machine, it)| !it.is_live() && machine.has_lost(&it.assignment));
        for id in lost.map(|(id, _, _)| id.clone()).collect::<Vec<_>>() {
            self.assign(&id, name, None);
        }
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
            travel: wanted.and(old).and_then(|old| old.travel.clone()),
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
        let waits = plan.pending.is_some() || matches!(plan.stays(), Some(Stay::Nowhere { .. }));
        let plan = (wanted.is_some() || !plan.leaving.is_empty()).then_some(plan);
        if old != plan.as_ref() {
            self.replace_plan(name, plan);
        }
        waits
    }

    fn replace_plan(&mut self, name: &UnitName, plan: Option<Plan>) {
        debug_assert!(self.journal.trial.is_none(), "a trial changes no plan");
        let old = self.state.set_plan(name, plan);
        self.journal.entry(name).plan.get_or_insert(from(old));
    }
}
