//! P10: when `health` names no problem, there is none that the cluster could have known of.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, recipe};
use crate::store::{Key, Value};
use crate::world::{Ms, TTL};
use fleet_model::State;

/// A machine that has died stays present for this long, and nothing can tell sooner. It
/// counts from when the store last could not have been told.
const DETECTION: Ms = TTL + 1_000;

impl Picture {
    pub(super) fn all_is_well(&self) -> Verdict {
        self.require(self.now >= self.full_until, Promise::P10, || {
            "all is well with a full store".into()
        })?;
        let known_by =
            |since: Ms, at: Ms| at >= since.max(self.down_until).max(self.full_until) + DETECTION;
        for (key, (_, value)) in &self.store.entries {
            let (Key::Unit(name), Value::Unit(unit)) = (key, value) else {
                continue;
            };
            let text = recipe(&unit.text);
            if unit.desired != State::Launched
                || text.traits.program.is_job()
                || text.traits.program == Program::Skipped
            {
                continue;
            }
            let homes: Vec<_> = (0..self.hosts.len())
                .filter(|m| self.is_live(*m, name))
                .collect();
            let is_down = |m: &usize| {
                let ended = self.find(*m, name).map_or(0, |spot| spot.ended_at);
                let since = self
                    .copy(*m, name)
                    .map_or(Some(ended), |it| it.unwell_since);
                let mute = &self.hosts[*m].mute;
                let could_tell = |since: Ms| match known_by(since, mute.start) {
                    true => since,
                    false => since.max(mute.end),
                };
                since.is_some_and(|since| known_by(could_tell(since), self.now))
            };
            let serves = (text.traits.global || !homes.is_empty()) && !homes.iter().any(is_down);
            self.require(serves, Promise::P10, || {
                format!("all is well, and {name} does not run")
            })?;
        }
        Ok(())
    }
}
