//! What may happen on a machine.

use super::{Copy, Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, family, recipe};
use crate::history::Local;
use crate::world::{M, Ms};
use fleet_model::{Progress, State, UnitName};
use std::ops::Range;

/// Begins a new spell, unless the last is not over.
fn prolong(spell: &mut Range<Ms>, now: Ms, until: Ms) {
    let since = if spell.contains(&now) {
        spell.start
    } else {
        now
    };
    *spell = since..spell.end.max(until);
}

impl Picture {
    pub(super) fn happened(&mut self, m: M, fact: &Local) -> Verdict {
        match fact {
            Local::Impaired { until, .. } => {
                self.hosts[m].impaired_until = self.hosts[m].impaired_until.max(*until);
            }
            Local::Deaf { until } => prolong(&mut self.hosts[m].deaf, self.now, *until),
            Local::Mute { until } => prolong(&mut self.hosts[m].mute, self.now, *until),
            Local::Booted(started) => return self.booted(m, started),
            Local::PoweredOff => {
                self.hosts[m].is_up = false;
                for (_, spot) in self.spots.iter_mut().filter(|((at, _), _)| *at == m) {
                    spot.end(self.now);
                    (spot.loaded, spot.ran_for) = (None, None);
                }
            }
            Local::Remembered(receipt) => self.hosts[m].receipt = *receipt,
            Local::Saved(name, counters) => {
                let spot = self.spot(m, name);
                // A stop ends a run even if the unit had failed, so that there was no job for it.
                let stop = |counters: Option<(_, _)>| counters.map(|(_, stop)| stop);
                let before = std::mem::replace(&mut spot.counters, *counters);
                if stop(before) != stop(*counters) {
                    spot.ran_for = None;
                }
            }
            // So does a replacement that was asked for, though it be called off afterwards.
            Local::MarkedStopping(name) => {
                let asked = self.stop_asked.get(name).copied();
                let spot = self.spot(m, name);
                let last_stop = spot.counters.map(|(_, stop)| stop);
                spot.ran_for.take_if(|_| asked > last_stop);
            }
            Local::Loaded(name, text) => {
                let spot = self.spot(m, name);
                spot.loaded = *text;
                spot.is_unread &= text.is_none();
                let kept = spot
                    .copy
                    .as_ref()
                    .is_none_or(|copy| Some(copy.recipe) == *text);
                return self.require(kept, Promise::P2, || {
                    format!("{name} loses its text on m{m} before it has stopped")
                });
            }
            Local::AskedStart(name) => return self.asked_start(m, name),
            Local::AskedStop(name) => return self.asked_stop(m, name),
            Local::Stopping(name) => {
                let spot = self.spot(m, name);
                spot.ran_for = None;
                spot.copy
                    .iter_mut()
                    .for_each(|copy| copy.is_stopping = true);
            }
            Local::Began(recipe) => return self.began(m, recipe),
            Local::Ended(name) => {
                let now = self.now;
                self.spot(m, name).end(now)
            }
            Local::Listens(name, port) => {
                (self.spot(m, name).copy.iter_mut()).for_each(|it| it.port = Some(*port));
            }
            Local::Checked(name, passes) => {
                let since = (!passes).then_some(self.now);
                (self.spot(m, name).copy.iter_mut()).for_each(|it| it.unwell_since = since);
            }
            Local::Reloaded | Local::FenceTripped => {}
            Local::Succeeded(_) | Local::Signalled(_) | Local::Lists(_) | Local::Read(..) => {}
        }
        Ok(())
    }

    /// Whatever the machine had reported as done is back, and runs if it cannot have moved.
    fn booted(&mut self, m: M, started: &[UnitName]) -> Verdict {
        (self.hosts[m].is_up, self.hosts[m].booted_at) = (true, self.now);
        for (_, name, order) in self.store.assignments().filter(|(at, ..)| *at == m) {
            let done = self.store.status(m, name).is_some_and(|status| {
                status.serial == order.unit.serial && status.progress == Progress::Settled
            });
            let spot = self.find(m, name).filter(|spot| !spot.rewound);
            let Some(spot) = spot.filter(|_| done && order.withdrawn.is_none()) else {
                continue;
            };
            let text = recipe(&order.unit.text);
            self.require(spot.loaded == Some(text), Promise::P6, || {
                format!("m{m} boots without {name}")
            })?;
            let may_be_fenced =
                text.is_fenced() || (order.fenced && family(name).any(Recipe::is_fenced));
            let regrouped = family(name).any(|other| other.name != *name && other.is_fenced());
            // A job with `RunOnce=` runs only on the store's word.
            if text.is_tied() && !may_be_fenced && !regrouped && !text.traits.once {
                let right = started.contains(name) == (order.unit.desired == State::Launched);
                self.require(right, Promise::P6, || {
                    format!("m{m} boots with the wrong job for {name}")
                })?;
            }
        }
        Ok(())
    }

    fn asked_start(&mut self, m: M, name: &UnitName) -> Verdict {
        let live = self.is_live(m, name);
        let spot = self.spot(m, name);
        spot.dismissed &= !live;
        let (pass, loaded, counters) = (spot.pass, spot.loaded, spot.counters);
        // A machine on hold may try an earlier command's start again, before it has heard of the
        // pass that adopted the unit. Until then, that command may be another store's, and so
        // have any serial.
        let asked_for = self.store.assignment(m, name).map(|it| it.unit.start);
        let is_from_before = counters.zip(asked_for).is_some_and(|((start, _), asked)| {
            (start < asked && self.hosts[m].was_held)
                || (start != asked && self.store.hold(m).is_some())
        });
        let missing = |other: &UnitName| {
            self.require(false, Promise::P1, || {
                format!("{name} is started on m{m} without {other}")
            })
        };
        let Some(text) = loaded else {
            return missing(name);
        };
        // Units that the engine placed together arrive together.
        for other in
            family(name).filter(|other| self.is_live(m, &other.name) && live && !is_from_before)
        {
            let linked = [&text.traits.peer, &text.traits.requires]
                .contains(&&Some(other.name.clone()))
                || (other.traits.peer.as_ref() == Some(name)
                    && !text.traits.global
                    && !self.find(m, &other.name).is_some_and(|it| it.is_unread));
            let together = self
                .find(m, &other.name)
                .filter(|spot| spot.pass == pass && !spot.rewound);
            if linked && together.is_some_and(|spot| spot.loaded.is_none() && !spot.dismissed) {
                return missing(&other.name);
            }
        }
        Ok(())
    }

    fn asked_stop(&self, m: M, name: &UnitName) -> Verdict {
        let Some(spot) = self.find(m, name) else {
            return Ok(());
        };
        let Some(copy) = spot.copy.as_ref().filter(|copy| !copy.is_stopping) else {
            return Ok(());
        };
        let commanded = self
            .stop_asked
            .get(name)
            .is_some_and(|serial| *serial > copy.after_stop);
        // A copy that moved during a pause has the old version, under the new one's counters.
        let record = self.store.unit(name);
        let commanded = commanded || record.is_some_and(|it| recipe(&it.text) != copy.recipe);
        let accepted = spot.rewound && self.hosts[m].may_follow;
        let promise = if self.is_live(m, name) {
            Promise::P4
        } else {
            Promise::P3
        };
        self.require(commanded || spot.dismissed || accepted, promise, || {
            format!("{name} is stopped on m{m}, and nobody asked for that")
        })
    }

    fn began(&mut self, m: M, recipe: &'static Recipe) -> Verdict {
        let (name, booted_at) = (&recipe.name, self.hosts[m].booted_at);
        let unwell_since = recipe.traits.port.map(|_| self.now);
        let spot = self.spot(m, name);
        let (start, after_stop) = spot.counters.unwrap_or_default();
        spot.copy = Some(Copy {
            recipe,
            after_stop,
            is_stopping: false,
            port: None,
            unwell_since,
            forsaken: None,
        });
        let finishes = recipe.traits.program.is_job() || recipe.traits.program == Program::Crasher;
        let again = spot.ran_for.replace(start) == Some(start)
            && finishes
            && !spot.dismissed
            && !spot.rewound;
        let (forsaken, pass) = (spot.forsaken, spot.pass);
        let moved = forsaken.is_some_and(|forsaken| forsaken.at < booted_at) && !spot.was_tied;
        self.require(!again, Promise::P4, || {
            format!("{name} is run again on m{m}")
        })?;
        self.require(!moved, Promise::P6, || {
            format!("m{m} starts {name}, which moved before it booted")
        })?;
        for other in (0..self.hosts.len()).filter(|other| *other != m) {
            let Some(spot) = self.find(other, name) else {
                continue;
            };
            let Some(copy) = &spot.copy else { continue };
            let fenced = recipe.is_fenced() && copy.recipe.is_fenced();
            // That machine was still lost when this one got the unit.
            let left_over = copy.forsaken.filter(|_| pass < spot.pass);
            let excuses = [forsaken, spot.forsaken, left_over].into_iter().flatten();
            let excused = recipe.traits.global
                || copy.recipe.traits.global
                || excuses
                    .into_iter()
                    .any(|forsaken| !(fenced && forsaken.fenced));
            self.require(excused, Promise::P7, || {
                format!("{name} runs on m{other} and on m{m}")
            })?;
        }
        Ok(())
    }
}
