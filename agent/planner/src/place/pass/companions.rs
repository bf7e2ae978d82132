//! Gives each machine the companions of its units, in the same pass as the units themselves.

use super::Pass;
use fleet_model::{Assignment, Cause, MachineId, State, UnitName};

impl Pass<'_> {
    pub(super) fn settle_companions(&mut self, id: &MachineId) {
        let Some(machine) = self.state.machine(id) else {
            return;
        };
        let needed = self.state.companions_needed(machine);
        let had = machine.companions().map(|(name, _)| name);
        let spare: Vec<UnitName> = had.filter(|it| !needed.contains(*it)).cloned().collect();
        self.agenda.add_work(needed.len() + spare.len());
        for name in &needed {
            if self.takes_companion(id, name) {
                self.assign_companion(id, name);
            }
        }
        let mut lingers = false;
        for name in &spare {
            lingers |= self.dismiss(id, name).is_none();
        }
        self.agenda.watch_machine(id, lingers);
    }

    fn takes_companion(&self, id: &MachineId, name: &UnitName) -> bool {
        let machine = self.state.machine(id).filter(|it| !it.is_frozen());
        machine.is_some_and(|machine| match machine.companion(name) {
            // One that is leaving is called back, or its new user would start without it.
            Some(copy) => !copy.is_live() || !self.state.is_in_rollout_aside(name),
            None => machine.knows_companions(),
        })
    }

    /// A new version stops no user, so every companion copy gets it at once.
    pub(super) fn assign_companion(&mut self, id: &MachineId, name: &UnitName) {
        let Some(mut unit) = self.state.to_place(name).map(|it| it.unit.for_machine()) else {
            return;
        };
        unit.book.companion = true;
        // A handler that is launched runs on its own machine alone.
        if name.kind() != "slice" {
            unit.desired = State::Loaded;
        }
        let assignment = Assignment {
            unit,
            movable: false,
            fenced: false,
            withdrawn: None,
            last_run: None,
            start_held: false,
            next_artifact: None,
            unknown: Default::default(),
        };
        self.assign(id, name, Some(assignment));
    }

    /// Takes the companion off the machine. `None` if it must wait for what may still use it.
    fn dismiss(&mut self, id: &MachineId, name: &UnitName) -> Option<()> {
        let state = &*self.state;
        let machine = state.machine(id)?;
        let copy = machine.companion(name)?;
        if machine.has_lost(&copy.assignment) {
            self.assign(id, name, None);
            return Some(());
        }
        if !copy.is_live() {
            self.overtake_move(id, name, state.may_accompany(name));
            return Some(());
        }
        let cause = match state.unit(name) {
            None => Cause::Destroyed,
            Some(_) if state.may_accompany(name) => Cause::Unused,
            Some(_) => Cause::Unloaded,
        };
        let mut copies = machine.copies();
        let waits = match cause {
            // A tombstone would keep a machine that shuts down from giving up its lease.
            Cause::Unused if !machine.can_judge() || machine.is_shutting_down() => true,
            Cause::Unused => {
                machine.has_unread()
                    || (name.kind() == "slice" && state.is_used_on(id, name))
                    || copies.any(|(other, it)| it.is_live() && state.may_run_older(id, other))
            }
            // Users that are to stay would keep an operator waiting for ever.
            _ => copies.any(|(_, it)| {
                !it.is_live() && it.relations.companion_names().any(|other| other == *name)
            }),
        };
        drop(copies);
        (!waits).then(|| self.leave_tombstone(id, name, cause))
    }

    /// For a unit that needs no machine of its own. What it has of one becomes a companion copy.
    pub(super) fn settle_only_companion(&mut self, name: &UnitName) {
        let homes = self.state.live_copies(name).map(|(id, _, _)| id.clone());
        for id in homes.collect::<Vec<_>>() {
            self.assign_companion(&id, name);
        }
        self.tend_tombstones(name);
        self.amend(name, |state| *state = Default::default());
        self.conclude(name, None);
        self.agenda.wait(name, Vec::new());
    }
}
