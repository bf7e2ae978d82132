//! Assignments: which machines have a copy of which unit.

use super::machine::Assigned;
use super::units::Spec;
use super::{Event, MachineState, State};
use fleet_model::{Assignment, MachineId, UnitName};
use foldhash::HashMap;

#[derive(Debug, Default)]
pub(super) struct Copies {
    /// For each unit, the machines that have an assignment for it, sorted.
    machines: HashMap<UnitName, Vec<MachineId>>,
    /// For each template, how many live instances each machine has or keeps room for.
    instances: HashMap<UnitName, HashMap<MachineId, usize>>,
}

impl State {
    /// Returns the assignment that the machine had.
    pub fn set_assignment(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        new: Option<Assignment>,
    ) -> Option<Assignment> {
        let new = new.map(|assignment| self.read_assignment(name, assignment));
        let is_companion = |it: Option<&Assigned>| it.is_some_and(Assigned::is_companion);
        let (after, accompanies) = (
            new.as_ref().and_then(Assigned::footprint),
            is_companion(new.as_ref()),
        );
        let uses = new.as_ref().map(Assigned::as_user);
        let old = self.machines.entry(id).replace(name, new);
        let before = old.as_ref().and_then(Assigned::footprint);
        if accompanies || is_companion(old.as_ref()) {
            self.index_companion_copy(id, name, accompanies);
        } else if self.is_used_on(id, name) {
            self.events.push(Event::Companions(id.clone()));
        }
        let used = old.as_ref().map(Assigned::as_user);
        if used != uses {
            // A move that waits for its turn would now take this copy down with it.
            if let Some((relations, _)) = uses.as_ref().filter(|_| !self.is_still()) {
                let needed = relations.stops_with.iter().chain(&relations.companions);
                self.events.extend(needed.cloned().map(Event::Progress));
            }
            uses.inspect(|it| self.index_user(id, it, true));
            used.inspect(|it| self.index_user(id, it, false));
        }
        if before.is_some() != after.is_some() {
            self.copies.list(id, name, after.is_some());
        }
        let [was_live, live] = [&before, &after].map(|it| it.as_ref().is_some_and(|it| it.live));
        match was_live == live {
            true => self.rerank(id),
            false => self.count_on(id, name, live),
        }
        self.keep_version(name);
        self.index_aside(name);
        self.events.push(match before == after {
            true => Event::Progress(name.clone()),
            false => Event::Copy {
                name: name.clone(),
                machine: id.clone(),
                before,
                after,
            },
        });
        old.map(|old| old.assignment)
    }

    /// An assignment of the unit's present version shares its text and its rules.
    fn read_assignment(&self, name: &UnitName, mut assignment: Assignment) -> Assigned {
        let same = self.unit(name);
        let (rules, relations) =
            match same.filter(|spec| spec.unit.has_content_of(&assignment.unit)) {
                Some(spec) => {
                    assignment.unit.text = spec.unit.text.clone();
                    assignment.unit.extras = spec.unit.extras.clone();
                    (spec.rules.clone(), spec.relations.clone())
                }
                None => {
                    let spec = Spec::read(name, assignment.unit.clone());
                    (spec.rules, spec.relations)
                }
            };
        Assigned {
            assignment,
            rules,
            relations,
        }
    }

    /// It may be that of a companion copy.
    pub fn assignment(&self, id: &MachineId, name: &UnitName) -> Option<&Assignment> {
        Some(&self.machine(id)?.any_copy(name)?.assignment)
    }

    /// The unit's copies in order of machine, with the withdrawn ones and without companion copies.
    pub fn copies<'a>(
        &'a self,
        name: &UnitName,
    ) -> impl Iterator<Item = (&'a MachineId, &'a MachineState, &'a Assigned)> + use<'a> {
        let listed = self.copies.machines.get_key_value(name).into_iter();
        listed.flat_map(move |(name, ids)| {
            ids.iter().filter_map(move |id| {
                let machine = self.machine(id)?;
                Some((id, machine, machine.copy(name)?))
            })
        })
    }

    pub fn live_copies<'a>(
        &'a self,
        name: &UnitName,
    ) -> impl Iterator<Item = (&'a MachineId, &'a MachineState, &'a Assigned)> + use<'a> {
        self.copies(name).filter(|(_, _, copy)| copy.is_live())
    }

    /// The machine that the unit is assigned to, and not withdrawn from.
    pub fn home(&self, name: &UnitName) -> Option<&MachineId> {
        self.live_copies(name).next().map(|(id, _, _)| id)
    }

    /// How many instances of the template the machine has, or keeps room for.
    pub fn count(&self, template: Option<&UnitName>, id: &MachineId) -> usize {
        let counts = template.and_then(|template| self.copies.instances.get(template));
        counts.and_then(|counts| counts.get(id)).map_or(0, |it| *it)
    }

    /// [`State::count`] for each machine where it is not zero, in no order.
    pub fn counts(
        &self,
        template: &UnitName,
    ) -> impl Iterator<Item = (&MachineId, usize)> + use<'_> {
        let counts = self.copies.instances.get(template).into_iter().flatten();
        counts.map(|(id, count)| (id, *count))
    }

    /// Counts the unit in the machine's load, or no longer.
    pub(super) fn count_on(&mut self, id: &MachineId, name: &UnitName, counted: bool) {
        let step = |count: usize| if counted { count + 1 } else { count - 1 };
        self.machines.change_load(id, step);
        self.rerank(id);
        if let Some(template) = name.template() {
            let counts = self.copies.instances.entry(template.clone()).or_default();
            let count = counts.entry(id.clone()).or_default();
            *count = step(*count);
            if *count == 0 && counts.remove(id).is_some() && counts.is_empty() {
                self.copies.instances.remove(&template);
            }
        }
    }
}

impl Copies {
    fn list(&mut self, id: &MachineId, name: &UnitName, assigned: bool) {
        let ids = self.machines.entry(name.clone()).or_default();
        match (ids.binary_search(id), assigned) {
            (Err(at), true) => {
                // Most units have one machine, and a vector would make room for four.
                ids.reserve_exact(usize::from(ids.is_empty()));
                ids.insert(at, id.clone());
            }
            (Ok(at), false) => drop(ids.remove(at)),
            _ => {}
        }
        if ids.is_empty() {
            self.machines.remove(name);
        }
    }
}
