//! A copy with prerequisites is assigned like any other, with its start held until they are met.
//! So a group is placed whole even if one member starts after another, and once a start has been
//! let go, no reboot waits for the leader again.

use super::Pass;
use crate::place::agenda::Topic;
use crate::place::state::template_or_self;
use fleet_model::{Assignment, MachineId, Reason, RulesVersion, State, UnitName};

impl Pass<'_> {
    /// Whether `new` may carry a start that has to wait. [`Pass::review_starts`] decides if it does.
    pub(super) fn may_hold_start(
        &self,
        name: &UnitName,
        old: Option<&Assignment>,
        new: &Assignment,
    ) -> bool {
        let unit = &new.unit;
        let may_have_keys = unit.extras.rules >= RulesVersion::SERVING;
        if !may_have_keys || unit.desired != State::Launched || new.is_companion() {
            return false;
        }
        let Some(old) = old.filter(|old| old.withdrawn.is_none()) else {
            return new.withdrawn.is_none();
        };
        let is_new_start = (old.unit.start, old.unit.desired) != (unit.start, unit.desired);
        old.start_held || (is_new_start && !self.state.is_returning(name))
    }

    /// Lets go of the starts that need wait no longer, and says why the unit is pending, if it is.
    pub(super) fn review_starts(&mut self, name: &UnitName) -> Option<Reason> {
        let spec = self.state.wanted(name)?;
        // Most units have no such keys, and no earlier version that a copy could have them from.
        if spec.unit.extras.rules < RulesVersion::SERVING && spec.unit.book.is_empty() {
            return None;
        }
        let rules = spec.rules.clone();
        // A rollout there may be about to drop the port.
        for (_, target) in rules.serving.targets() {
            let topic = Topic::Template(template_or_self(&target.unit));
            self.agenda.wake_rollouts_for(&topic);
        }
        let is_launched = spec.unit.desired == State::Launched;
        let held = self
            .state
            .live_copies(name)
            .filter(|it| it.2.assignment.start_held);
        let held =
            Vec::from_iter(held.map(|(id, _, copy)| {
                (id.clone(), (copy.rules.clone(), copy.assignment.unit.start))
            }));
        let mut pending = None;
        // The copies of a global unit mostly have one version, and so one answer.
        for same in held.chunk_by(|(_, one), (_, other)| one == other) {
            let Some((_, (rules, start))) = same.first() else {
                continue;
            };
            let unmet = self.state.unmet_prerequisite(name, rules, *start);
            let mut waits = false;
            for (id, _) in same {
                let is_condemned = self.state.start_is_condemned(id, name);
                // The start of a copy that is ready already has nothing to wait for.
                match (unmet.is_some() || is_condemned) && !self.state.was_ready(id, name) {
                    true => waits = true,
                    false => self.release_start(id, name),
                }
            }
            if waits {
                self.awaited.extend(self.state.prerequisite_topics(rules));
                self.awaited.extend(self.state.circle_topics(name, rules));
                self.awaited.push(Topic::Template(template_or_self(name)));
                pending = pending.or(unmet);
            }
        }
        if !is_launched || !rules.has_prerequisites() {
            return pending;
        }
        // A target that goes stops nothing, but all is not well.
        self.awaited.extend(self.state.target_topics(&rules));
        pending.or_else(|| self.state.missing_target(&rules))
    }

    fn release_start(&mut self, id: &MachineId, name: &UnitName) {
        let released = self.state.assignment(id, name).map(|old| Assignment {
            start_held: false,
            ..old.clone()
        });
        self.put_assignment(id, name, released);
    }

    /// Why a unit that moved now could not start at its new place.
    pub(super) fn start_obstacle(
        &mut self,
        names: &[UnitName],
        from: &MachineId,
    ) -> Option<Reason> {
        names.iter().find_map(|name| {
            let spec = self.state.to_place(name)?;
            let rules = &spec.rules;
            let runs = |it: &Assignment| it.unit.desired == State::Launched && !it.start_held;
            if !rules.has_prerequisites() || !self.state.assignment(from, name).is_some_and(runs) {
                return None;
            }
            self.awaited.extend(self.state.prerequisite_topics(rules));
            self.awaited.extend(self.state.circle_topics(name, rules));
            self.state.unmet_prerequisite(name, rules, spec.unit.start)
        })
    }
}
