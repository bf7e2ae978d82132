//! P9: at most `UpdateBatch=` instances of a template are down, or not yet ready again, on account
//! of planned changes.
//!
//! The engine's writes only tell which stops are planned. When a copy went down, and when it had
//! been up again for `ReadySec=`, comes from systemd.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Program, Recipe, recipe};
use crate::history::{Fact, Local, Writer};
use crate::store::{Key, Revision, Value, Write};
use crate::world::{M, Ms, TTL};
use fleet_model::deploy::Stage;
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, Cause, HoldCause, HoldStage, Reason, Rule, State, Unit, UnitName};
use std::collections::BTreeMap;

/// The default `ReadySec=`.
const READY: Ms = 5_000;

/// A unit, or a global unit on one machine.
type Instance = (UnitName, Option<M>);

#[derive(Default)]
pub(super) struct Disruptions {
    /// Planned changes to copies that serve, which their machines have yet to carry out.
    decided: BTreeMap<(M, UnitName), Disruption>,
    /// Instances that a planned change has stopped, and that have not been ready since.
    down: BTreeMap<Instance, Disruption>,
    /// For each instance that a planned change has touched, when the store heard that it was ready
    /// again. Until the engine can know that, a further change to it is part of the same one.
    heard_ready: BTreeMap<Instance, Revision>,
    /// When each copy that runs began to.
    began: BTreeMap<(M, UnitName), Ms>,
    absent_since: BTreeMap<M, Ms>,
}

#[derive(Clone, Copy, Debug)]
struct Disruption {
    kind: Kind,
    /// The machine that has the instance, or last had it.
    on: M,
    since: Ms,
    /// The write that decided it, unless the store has lost that.
    revision: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Update,
    Drain { from: M },
    Rebalance,
    Metadata,
}

fn instance(m: M, text: &Recipe) -> Instance {
    (text.name.clone(), text.traits.global.then_some(m))
}

fn are_kin(one: &UnitName, other: &UnitName) -> bool {
    one == other || (one.instance().is_some() && one.prefix() == other.prefix())
}

fn batch(text: &Recipe) -> usize {
    let mut lines = text.text.as_str().lines();
    let stated = lines.find_map(|line| line.strip_prefix("UpdateBatch=")?.parse().ok());
    stated.unwrap_or(1)
}

/// Whether the unit's last write was made by `apply`, or by going back.
pub(super) fn is_rolled(unit: &Unit) -> bool {
    let part = unit.book.rolling.as_ref();
    part.is_some_and(|part| part.serial == unit.serial)
}

impl Picture {
    /// Called before the fact is applied.
    pub(super) fn keeps_budget(&mut self, fact: &Fact) -> Verdict {
        self.end_disruptions();
        match fact {
            Fact::Wrote(writer, revision, writes) => {
                for write in writes {
                    self.note_write(*writer, *revision, write);
                }
            }
            Fact::On(m, Local::Stopping(name)) => return self.stops(*m, name),
            Fact::On(m, Local::Began(text)) => {
                let began = &mut self.disruptions.began;
                began.insert((*m, text.name.clone()), self.now);
            }
            Fact::On(m, Local::Ended(name)) => {
                self.disruptions.began.remove(&(*m, name.clone()));
            }
            Fact::On(m, Local::PoweredOff) => {
                self.disruptions.began.retain(|(on, _), _| on != m);
                self.disruptions.decided.retain(|(on, _), _| on != m);
            }
            // What the store has forgotten is not carried out. What is down stays down.
            Fact::Rewound(records) => {
                self.disruptions.decided.clear();
                let is_same = records.get(&Key::Cluster) == self.store.get(&Key::Cluster);
                for down in self.disruptions.down.values_mut() {
                    down.revision
                        .take_if(|it| !is_same || *it > records.revision);
                }
                let heard = self.disruptions.heard_ready.values_mut();
                heard.for_each(|revision| *revision = Revision::MAX);
                for m in (0..self.hosts.len()).filter(|m| records.get(&Key::Presence(*m)).is_none())
                {
                    self.disruptions.absent_since.entry(m).or_insert(self.now);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note_write(&mut self, writer: Writer, revision: Revision, write: &Write) {
        let state = &mut self.disruptions;
        match (writer, write) {
            (_, (Key::Presence(m), None)) => {
                state.absent_since.insert(*m, self.now);
            }
            (_, (Key::Presence(m), Some(_))) => {
                state.absent_since.remove(m);
            }
            (
                Writer::Engine { seen, .. },
                (Key::Assignment(m, name), Some(Value::Assignment(new))),
            ) => {
                if let Some(down) = state.down.get_mut(&(name.clone(), None)) {
                    down.on = *m;
                }
                self.decided(*m, name, new, seen, revision);
            }
            (_, (Key::Assignment(m, name), None)) => {
                state.decided.remove(&(*m, name.clone()));
            }
            (_, (Key::Status(m, name), Some(Value::Status(status)))) => {
                let answered = self.store.assignment(*m, name);
                let answered =
                    answered.filter(|it| it.unit.serial == status.serial && it.withdrawn.is_none());
                if let Some(answered) = answered
                    && status.readiness(&answered.unit) == Readiness::Ready
                {
                    // A change that was taken back before the machine saw it stops nothing.
                    state.decided.remove(&(*m, name.clone()));
                    let heard = state
                        .heard_ready
                        .get_mut(&instance(*m, recipe(&answered.unit.text)));
                    heard.into_iter().for_each(|it| *it = revision.min(*it));
                }
            }
            // From an operator's own stop, restart or replacement on, the unit is down for that.
            (Writer::Client, (Key::Unit(name), Some(Value::Unit(new)))) => {
                let old = self.store.unit(name);
                let is_rollout = is_rolled(new) && old.is_some_and(|old| old.text != new.text);
                if !is_rollout && old.is_none_or(|old| old.stop != new.stop) {
                    state.decided.retain(|(_, other), _| other != name);
                    state.down.retain(|(other, _), _| other != name);
                }
            }
            _ => {}
        }
    }

    fn decided(
        &mut self,
        m: M,
        name: &UnitName,
        new: &Assignment,
        seen: Revision,
        revision: Revision,
    ) {
        let old = self.store.assignment(m, name);
        let Some((old, unit)) = old
            .filter(|it| it.withdrawn.is_none())
            .zip(self.wanted(name))
        else {
            return;
        };
        let text = recipe(&old.unit.text);
        let updates = is_rolled(unit) && unit.text != old.unit.text;
        let record = self.store.rollout().filter(|it| it.restart);
        let restarts = is_rolled(unit) && record.is_some_and(|it| it.asked == unit.stop);
        let kind = match &new.withdrawn {
            None if updates && new.unit.text != old.unit.text => Kind::Update,
            None if restarts && new.unit.stop != old.unit.stop => Kind::Update,
            Some(Cause::Drained) => Kind::Drain { from: m },
            Some(Cause::Rebalanced) => Kind::Rebalance,
            Some(Cause::Ineligible {
                rule: Rule::Metadata { .. },
            }) if !text.traits.global && (updates || unit.stop == old.unit.stop) => Kind::Metadata,
            _ => return,
        };
        let serves = unit.desired == State::Launched && self.serves(m, name);
        let state = &mut self.disruptions;
        // Of a change that the store has lost, the engine can learn only from a machine's hold.
        state.down.retain(|(unit, _), down| {
            let hold = self
                .store
                .hold(down.on)
                .filter(|_| self.store.written(&Key::Hold(down.on)) <= seen);
            let hold = hold
                .filter(|it| it.cause == HoldCause::OlderStore && it.stage != HoldStage::Released);
            down.revision.is_some() || hold.is_some_and(|it| it.units.contains(unit))
        });
        // An instance that is not ready again is down for the latest change from now on.
        if let Some(down) = state.down.get_mut(&instance(m, text)) {
            down.kind = kind;
        }
        let heard = state.heard_ready.insert(instance(m, text), Revision::MAX);
        if serves && heard.is_none_or(|heard| heard <= seen) {
            let (on, since, revision) = (m, self.now, Some(revision));
            state.decided.insert(
                (m, name.clone()),
                Disruption {
                    kind,
                    on,
                    since,
                    revision,
                },
            );
        }
    }

    fn serves(&self, m: M, name: &UnitName) -> bool {
        let copy = self.find(m, name).and_then(|spot| spot.copy.as_ref());
        copy.is_some_and(|it| it.recipe.traits.program == Program::Daemon && !it.is_stopping)
            && self.answers(m, name)
    }

    fn stops(&mut self, m: M, name: &UnitName) -> Verdict {
        let decided = self.disruptions.decided.remove(&(m, name.clone()));
        let copy = self.find(m, name).and_then(|spot| spot.copy.as_ref());
        let Some((decided, text)) = decided.zip(copy.map(|copy| copy.recipe)) else {
            return Ok(());
        };
        let down = &mut self.disruptions.down;
        let since = self.now;
        down.insert(instance(m, text), Disruption { since, ..decided });
        let kin: Vec<_> = self
            .disruptions
            .down
            .iter()
            .filter(|((other, _), _)| are_kin(name, other))
            .collect();
        self.require(kin.len() <= batch(text), Promise::P9, || {
            format!("{name} is stopped on m{m}, and so these are down at once: {kin:?}")
        })
    }

    fn end_disruptions(&mut self) {
        let mut down = std::mem::take(&mut self.disruptions.down);
        down.retain(|instance, it| {
            !self.is_ready_again(instance, it) && !self.is_void(&instance.0, it)
        });
        self.disruptions.down = down;
        let mut decided = std::mem::take(&mut self.disruptions.decided);
        decided.retain(|(_, name), it| !self.is_void(name, it));
        self.disruptions.decided = decided;
    }

    fn is_ready_again(&self, (name, only_on): &Instance, down: &Disruption) -> bool {
        let mut machines = (0..self.hosts.len()).filter(|m| only_on.is_none_or(|on| on == *m));
        machines.any(|m| {
            let began = self.disruptions.began.get(&(m, name.clone()));
            // A machine that was cut off may have kept a copy, and be given it back.
            let counts = |at: Ms| at >= down.since || self.is_live(m, name);
            let wait = if name.kind() == "socket" { 0 } else { READY };
            began.is_some_and(|at| counts(*at) && self.now >= at + wait) && self.serves(m, name)
        })
    }

    /// Whether another copy that serves has yet to get the version of a rollout.
    fn may_spread(&self, name: &UnitName) -> bool {
        self.store.assignments().any(|(m, other, it)| {
            let unit = self.wanted(other).filter(|unit| is_rolled(unit));
            are_kin(name, other)
                && self.serves(m, other)
                && unit.is_some_and(|unit| {
                    unit.text != it.unit.text
                        || self.find(m, other).and_then(|it| it.loaded) != Some(recipe(&unit.text))
                })
        })
    }

    /// Whether it has stopped, and its zone has no machine that takes units. The plan that says so
    /// may come a transaction later than the next change.
    fn has_left_last_zone(&self, name: &UnitName, unit: &Unit) -> bool {
        let Some(zone) = recipe(&unit.text).traits.zone.map(Value::Zone) else {
            return false;
        };
        let takes_it = |m| self.store.get(&Key::Zone(m)) == Some(&zone) && !self.is_drained(m);
        !(0..self.hosts.len()).any(|m| takes_it(m) || self.store.assignment(m, name).is_some())
    }

    /// Whether it has moved during a pause, and so has an earlier version, which does not work.
    fn fails_until_promoted(&self, name: &UnitName) -> bool {
        let mut copies = self.store.assignments().filter(|it| it.1 == name);
        let is_earlier = |it: &Unit| self.wanted(name).is_some_and(|new| new.text != it.text);
        let fails = |it: &Unit| recipe(&it.text).traits.program.always_fails();
        self.is_paused(name) && copies.any(|(_, _, it)| is_earlier(&it.unit) && fails(&it.unit))
    }

    /// Whether the instance would be down by now without the planned change, too.
    fn is_void(&self, name: &UnitName, disruption: &Disruption) -> bool {
        let unit = self.wanted(name).filter(|it| it.desired == State::Launched);
        let Some(unit) = unit else { return true };
        let stage = self.store.rollout().map(|record| record.stage);
        let may_go_back = is_rolled(unit) && matches!(stage, Some(Stage::Rolling | Stage::Failed));
        let never_serves = match recipe(&unit.text).traits.program {
            Program::Daemon => false,
            Program::Crasher | Program::Hung => {
                !may_go_back && (disruption.kind != Kind::Update || !self.may_spread(name))
            }
            _ => true,
        };
        let absent_since = self.disruptions.absent_since.get(&disruption.on);
        let is_gone = absent_since.is_some_and(|since| self.now >= since + TTL);
        let plan = self.plan(name);
        let has_no_machine = plan.is_some_and(|plan| match &plan.pending {
            // Nothing suited it when it had stopped, though a later move may make room.
            Some(Reason::NoEligibleMachine { .. }) if plan.travel.is_none() => true,
            pending => pending.as_ref().is_some_and(|it| !it.is_transient()),
        });
        never_serves
            || match disruption.kind {
                Kind::Update => is_gone || (has_no_machine && absent_since.is_none()),
                // The operator has said that it must not stay, or no longer wants it to go.
                Kind::Metadata => has_no_machine || self.has_left_last_zone(name, unit),
                Kind::Drain { from } => {
                    (has_no_machine || self.fails_until_promoted(name)) && !self.is_drained(from)
                }
                Kind::Rebalance => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;
    use crate::script::Script;

    /// Goes on past what the other checks reject.
    fn breaks_budget(history: &History) -> bool {
        let mut picture = Picture::default();
        picture
            .hosts
            .resize_with(history.machines, Default::default);
        history.facts.iter().any(|(at, fact)| {
            picture.now = *at;
            picture
                .take(fact)
                .is_err_and(|it| it.promise == Promise::P9)
        })
    }

    #[test]
    fn it_believes_systemd_and_not_the_statuses() {
        let script = Script::new(0, 3).apply(2_000, ("shop@1", 0));
        let mut history = script.drain(10_000, 1, true).drain(10_000, 2, true).run();
        assert!(!breaks_budget(&history));

        let starts = |fact: &Fact| matches!(fact, Fact::On(_, Local::Began(_)));
        history.facts.retain(|(at, it)| *at < 10_000 || !starts(it));
        assert!(breaks_budget(&history));
    }
}
