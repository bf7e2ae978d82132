//! What `apply`, `scale`, `rollback`, `promote` and `restart --rolling` do to the units' records.

mod alone;
mod difference;
mod expand;
mod history;
mod once;
mod pace;
pub mod release;
mod report;
mod request;
mod secrets;

pub use alone::check_alone;
pub use expand::family;
pub use fleet_model::TRIGGER_DROP_IN;
pub use history::Versions;
pub use pace::is_unproven;
pub use report::{
    add_older_machines_restarts, copies_changing_in_place, copies_going_back,
    drop_needless_restarts, foresee, report,
};
pub use request::{Request, RolloutEdit};
pub use secrets::users_by_rollout;

use crate::change::new_record;
use expand::Want;
use fleet_model::deploy::{Previous, Rolling, Rollout, Stage};
use fleet_model::secret::{Pins, SecretName};
use fleet_model::{Content, Peer, Rules, Serial, State, Unit, UnitName, Warning, Wiring};
use release::Back;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

#[derive(Clone, Debug)]
pub enum Ask {
    Apply {
        owner: String,
        sources: BTreeMap<UnitName, Content>,
        prune: bool,
    },
    Scale {
        template: UnitName,
        count: u32,
    },
    Rollback {
        unit: UnitName,
        content: Content,
    },
    Promote {
        unit: UnitName,
    },
    Restart {
        unit: UnitName,
    },
    /// Gives these units the secret's current value.
    Secret {
        secret: SecretName,
        units: BTreeSet<UnitName>,
        /// That is an earlier one, which units have gone back to.
        is_back: bool,
    },
}

/// The part of the store that a request bears on.
pub struct Stored {
    /// The units that it names, every instance of its templates, for a scale the template's
    /// [`family`], and for a prune all that the directory owns.
    pub units: BTreeMap<UnitName, Unit>,
    /// Those of them that have a machine, or are moving to one.
    pub placed: BTreeSet<UnitName>,
    pub rollout_name: String,
    pub rollout: Option<Rollout>,
    pub serial: Serial,
    /// The current generations of the secrets that the request's units name.
    pub secrets: Pins,
}

#[derive(Debug, Default)]
pub struct Deployment {
    /// Every unit that the request covers, changed or not; `None` if it is destroyed.
    pub units: BTreeMap<UnitName, Option<Unit>>,
    /// The rollout that is under way afterwards.
    pub rollout: Option<Rollout>,
    /// Units that are not destroyed while the rollout lasts.
    pub spared: Vec<UnitName>,
    pub warnings: Vec<Warning>,
}

pub fn deploy(stored: &Stored, ask: &Ask) -> Result<Deployment, String> {
    deploy_above(stored, ask, None, 0)
}

/// The same, but a lower count spares enough instances for one to serve through the rollout.
pub fn deploy_keeping_one_up(stored: &Stored, ask: &Ask) -> Result<Deployment, String> {
    keeping_one_up(stored, ask, None)
}

fn keeping_one_up(stored: &Stored, ask: &Ask, back: Option<&Back>) -> Result<Deployment, String> {
    let asked = deploy_above(stored, ask, back, 0)?;
    let Some(floor) = least_to_keep_one_up(stored, &asked) else {
        return Ok(asked);
    };
    let mut kept = deploy_above(stored, ask, back, floor)?;
    let stays = |name: &&UnitName| matches!(kept.units.get(*name), Some(Some(_)));
    let destroyed = asked.units.iter().filter(|(_, unit)| unit.is_none());
    let spared = destroyed.map(|(name, _)| name).filter(stays).cloned();
    kept.spared.extend(spared.collect::<Vec<_>>());
    Ok(kept)
}

/// One more than the batch, if the rollout may take down all instances that a lower count leaves.
fn least_to_keep_one_up(stored: &Stored, deployment: &Deployment) -> Option<u32> {
    let rollout = deployment.rollout.as_ref()?;
    let least = |(name, unit): (&UnitName, &Option<Unit>)| {
        let unit = unit.as_ref()?;
        let is_paced = unit.book.rolling.as_ref()?.paced;
        let template = name.template()?;
        let before = stored.units.get(&template)?.book.count?;
        let count = deployment.units.get(&template)?.as_ref()?.book.count?;
        if count >= before || !(is_paced && unit.is_in(&stored.rollout_name, rollout)) {
            return None;
        }
        let batch = u32::try_from(Rules::of(name, &unit.file()).update.batch).ok()?;
        (count <= batch).then(|| batch.saturating_add(1))
    };
    deployment.units.iter().filter_map(least).max()
}

/// With `back`, the request is an `apply` of an earlier release.
fn deploy_above(
    stored: &Stored,
    ask: &Ask,
    back: Option<&Back>,
    floor: u32,
) -> Result<Deployment, String> {
    match ask {
        Ask::Promote { unit } => return pace::promote(stored, unit),
        Ask::Restart { unit } => return pace::restart(stored, unit),
        _ => {}
    }
    let (mut wants, warnings) = expand::wants(&stored.units, ask, back, floor)?;
    let goes_back = back.is_some() || matches!(ask, Ask::Rollback { .. });
    secrets::pin(stored, ask, &mut wants);
    let running = stored
        .rollout
        .as_ref()
        .filter(|rollout| !rollout.stage.is_over());
    let since = running.map_or(stored.serial, |rollout| rollout.since);
    let case = Case {
        stored,
        running,
        since,
        wants: &wants,
    };
    let next = |(name, want): (&UnitName, &Option<Want>)| {
        (
            name.clone(),
            want.as_ref().map(|want| case.unit(name, want)),
        )
    };
    let mut units: BTreeMap<UnitName, Option<Unit>> = wants.iter().map(next).collect();
    once::settle(stored, goes_back, &mut units)?;

    let joins = |unit: &Unit| {
        unit.serial == stored.serial
            && unit
                .book
                .rolling
                .as_ref()
                .is_some_and(|rolling| rolling.paced)
    };
    let rollout = match units.values().flatten().any(joins) {
        true => Some(pace::rollout(stored, goes_back, &units)),
        false => running.cloned(),
    };
    let mut spared = Vec::new();
    if let (Some(rollout), Ask::Apply { prune: true, .. }) = (&rollout, ask) {
        spared = still_needed(stored, &units, rollout);
        units.retain(|name, _| !spared.contains(name));
    }
    if rollout.is_none() {
        // With nothing to pace there is no rollout, and so no going back.
        for unit in units
            .values_mut()
            .flatten()
            .filter(|unit| unit.serial == stored.serial)
        {
            unit.book.rolling = None;
        }
    }
    Ok(Deployment {
        units,
        rollout,
        spared,
        warnings,
    })
}

/// The units to be pruned that an outgoing version depends on. Without them its instances would
/// all stop at once, and there would be nothing to go back to.
fn still_needed(
    stored: &Stored,
    units: &BTreeMap<UnitName, Option<Unit>>,
    rollout: &Rollout,
) -> Vec<UnitName> {
    let outgoing = units.iter().filter_map(|(name, unit)| {
        let unit = unit
            .as_ref()
            .filter(|unit| unit.is_in(&stored.rollout_name, rollout))?;
        Some((
            name.clone(),
            unit.book
                .rolling
                .as_ref()?
                .previous
                .as_ref()?
                .content
                .file(),
        ))
    });
    let (mut unvisited, mut spared) = (Vec::from_iter(outgoing), BTreeSet::new());
    let mut expanded = BTreeSet::new();
    while let Some((name, file)) = unvisited.pop() {
        let Wiring {
            requires,
            wants,
            stops_with,
            slices,
            handlers,
            mounts,
            ..
        } = Wiring::of(&name, &file);
        let rules = Rules::of(&name, &file);
        let peers = rules.peers.iter().filter_map(|peer| match peer {
            Peer::Unit(peer) => Some(peer.clone()),
            Peer::Matching(_) => None,
        });
        let targets = rules.serving.targets().map(|(_, it)| it.unit);
        let named = targets.chain(rules.start.after.iter().cloned());
        let named = named.filter(|it| expanded.insert(it.clone()));
        let named = named.flat_map(|it| with_instances(stored, it));
        let needed = [requires, wants, stops_with, slices, handlers, mounts]
            .into_iter()
            .flatten()
            .chain(peers)
            .chain(named);
        for other in needed.flat_map(|other| other.template().into_iter().chain([other])) {
            if let (Some(None), Some(unit)) = (units.get(&other), stored.units.get(&other))
                && spared.insert(other.clone())
            {
                unvisited.push((other, unit.file()));
            }
        }
    }
    spared.into_iter().collect()
}

fn with_instances(stored: &Stored, name: UnitName) -> Vec<UnitName> {
    let all = stored
        .units
        .range::<str, _>((Bound::Included(name.stem()), Bound::Unbounded));
    let near = all.take_while(|(it, _)| name.is_template() && it.as_str().starts_with(name.stem()));
    let instances = near.filter(|(it, _)| it.kind() == name.kind());
    let instances = Vec::from_iter(instances.map(|(it, _)| it.clone()));
    [instances, vec![name]].concat()
}

struct Case<'a> {
    stored: &'a Stored,
    running: Option<&'a Rollout>,
    since: Serial,
    wants: &'a BTreeMap<UnitName, Option<Want>>,
}

impl Case<'_> {
    fn unit(&self, name: &UnitName, want: &Want) -> Unit {
        let (old, serial) = (self.stored.units.get(name), self.stored.serial);
        let state = want
            .state
            .or(old.map(|old| old.desired))
            .unwrap_or_default();
        let mut unit = match old {
            Some(old) => old.set_content(want.content.clone(), state, serial),
            None => new_record(want.content.clone(), state, serial),
        };
        // What `start` or `restart` had launched is left to its trigger, and goes on running.
        if let Some(old) = old.filter(|old| old.version() == unit.version())
            && (old.desired, state) == (State::Launched, State::Loaded)
        {
            unit.stop = old.stop;
        }
        unit.book.owner = want.owner.clone().or(unit.book.owner.take());
        (unit.book.count, unit.book.derived) = (want.count, want.derived);
        unit.book.triggered = want.triggered;
        if unit.serial != serial {
            return unit;
        }
        let part = old.and_then(|old| self.part(old));
        // No machine has taken a version that lacks a secret, so it is nothing to go back to.
        if part.is_none() && old.is_some_and(|old| old.missing_secret(name).is_some()) {
            unit.book.rolling = None;
            return unit;
        }
        let new_version = old.is_none_or(|old| old.version() != unit.version());
        if let Some(old) = old.filter(|_| new_version) {
            unit.book.by_itself = want.owner.is_none() && unit.book.owner.is_some();
            if part.is_none_or(|part| part.previous.is_none()) {
                unit.book.previous_by_itself = old.book.by_itself;
            }
        }
        let previous = match (part.and_then(|part| part.previous.clone()), old) {
            (Some(previous), _) => Some(previous),
            (None, Some(old)) => new_version.then(|| Previous {
                content: old.content(),
                start: old.start,
                stop: old.stop,
                unknown: Default::default(),
            }),
            (None, None) => self.previous_of_template(name, &unit),
        };
        if let Some(previous) = &previous
            && old.is_some_and(|old| old.desired == state)
            && new_version
            && previous.content.version() == unit.version()
        {
            (unit.start, unit.stop) = (previous.start, previous.stop);
        }
        let paced = (new_version && self.stored.placed.contains(name))
            || part.is_some_and(|part| part.paced);
        unit.book.rolling = (previous.is_some() || paced).then(|| {
            let rollout = self.stored.rollout_name.clone();
            Box::new(Rolling {
                rollout,
                since: self.since,
                serial,
                paced: paced && state != State::Inactive,
                previous,
                previous_apart: false,
                unknown: part.map(|part| part.unknown.clone()).unwrap_or_default(),
            })
        });
        unit
    }

    fn part<'u>(&self, unit: &'u Unit) -> Option<&'u Rolling> {
        unit.book.rolling.as_deref().filter(|_| {
            self.running
                .is_some_and(|rollout| unit.is_in(&self.stored.rollout_name, rollout))
        })
    }

    /// An instance that is born during a rollout goes back with the others.
    fn previous_of_template(&self, name: &UnitName, unit: &Unit) -> Option<Previous> {
        let template = name.template().filter(|_| unit.book.derived)?;
        let old = self.stored.units.get(&template)?;
        let good = self.part(old).and_then(|part| part.previous.as_ref());
        let good = good.map_or_else(|| old.content(), |previous| previous.content.clone());
        let new = self.wants.get(&template)?.as_ref()?;
        let mut content = expand::instance_of(&good, name, Some(unit));
        // Its own drop-ins may name secrets that the template does not.
        let mut pins = self.stored.secrets.clone();
        pins.extend(good.extras.secrets.clone());
        content.pin(name, &pins);
        (good.version() != new.content.version()).then(|| Previous {
            content,
            start: unit.start,
            stop: unit.stop,
            unknown: Default::default(),
        })
    }
}

/// The units of a failed rollout with their old versions back, and its record afterwards.
pub fn go_back(
    name: &str,
    rollout: &Rollout,
    units: &BTreeMap<UnitName, Unit>,
    serial: Serial,
) -> (BTreeMap<UnitName, Unit>, Rollout) {
    let restored = units
        .iter()
        .filter(|(_, unit)| unit.is_in(name, rollout))
        .filter_map(|(name, unit)| {
            let mut unit = unit.clone();
            let rolling = unit.book.rolling.as_mut()?;
            let Previous {
                content,
                start,
                stop,
                ..
            } = rolling.previous.take()?;
            (rolling.serial, rolling.previous_apart) = (serial, false);
            unit.book.by_itself = std::mem::take(&mut unit.book.previous_by_itself);
            // With the version back already, older counters would only run it once more.
            let (start, stop) = match content.version() == unit.version() {
                true => (unit.start, unit.stop),
                false => (start, stop),
            };
            let Content { text, extras } = content;
            Some((
                name.clone(),
                Unit {
                    text,
                    extras: extras.into(),
                    serial,
                    start,
                    stop,
                    ..unit
                },
            ))
        });
    (
        restored.collect(),
        Rollout {
            stage: Stage::GoingBack,
            blocked: None,
            ..rollout.clone()
        },
    )
}
