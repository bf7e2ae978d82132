//! Operators: their commands on units, their metadata changes, and their answers to holds.

use crate::catalog::{Editions, FAMILIES, Family};
use crate::history::Writer;
use crate::store::{Key, Value, Write};
use crate::world::{CALM, World};
use fleet_model::{Hold, HoldStage, State, Unit};
use std::collections::BTreeMap;

/// Each run works with a few families, so that commands meet.
pub fn schedule(world: &mut World) {
    let mut families: Vec<&'static Family> = FAMILIES.iter().collect();
    world.rng.shuffle(&mut families);
    families.truncate(world.rng.usize(1..=4));
    let mut at = 0;
    for &family in &families {
        world.after(2_000, move |world| command(world, family, launch));
    }
    for _ in 0..world.rng.usize(..30) {
        // Half of the commands come hard on the heels of the last.
        at = match world.rng.bool() {
            true => world.rng.u64(2_000..CALM),
            false => (at + world.rng.u64(..400)).clamp(2_000, CALM),
        };
        let family = families[world.rng.usize(..families.len())];
        let one = std::slice::from_ref(&family[world.rng.usize(..family.len())]);
        match world.rng.u8(..10) {
            0 => world.after(at, set_zone),
            1 | 2 => world.after(at, move |world| command(world, family, launch)),
            3 => world.after(at, move |world| command(world, family, anything)),
            _ => world.after(at, move |world| command(world, one, anything)),
        }
    }
    world.after(1_000, set_zone);
    tend_holds(world, BTreeMap::new());
}

/// Gives the unit's next record, from its editions and its present record.
type Verb = fn(&mut World, &Editions, Option<Unit>) -> Option<Unit>;

fn command(world: &mut World, units: &[Editions], verb: Verb) {
    if !world.store_is_up() {
        return;
    }
    let mut writes = Vec::new();
    for editions in units {
        let name = &editions[0].name;
        let old = world.store.records.unit(name).cloned();
        let new = verb(world, editions, old.clone());
        if new != old {
            writes.push((Key::Unit(name.clone()), new.map(Value::Unit)));
        }
    }
    world.write(Writer::Client, writes);
}

/// Sidekicks are often only loaded.
fn launch(world: &mut World, editions: &Editions, old: Option<Unit>) -> Option<Unit> {
    let loaded = editions[0].traits.peer.is_some() && world.rng.bool();
    let desired = if loaded {
        State::Loaded
    } else {
        State::Launched
    };
    set(world, editions, old, desired)
}

fn anything(world: &mut World, editions: &Editions, old: Option<Unit>) -> Option<Unit> {
    let serial = world.unique();
    match (world.rng.u8(..10), old) {
        (0, _) => None,
        (1, old) => set(world, editions, old, State::Inactive),
        (2 | 3, old) => set(world, editions, old, State::Loaded),
        (4 | 5, Some(old)) => Some(old.started(serial)),
        (6, Some(old)) => Some(old.restarted(serial)),
        (7 | 8, Some(old)) => {
            let edition = &editions[world.rng.usize(..editions.len())];
            Some(old.set(&edition.text, old.desired, serial))
        }
        (_, old) => set(world, editions, old, State::Launched),
    }
}

fn set(world: &mut World, editions: &Editions, old: Option<Unit>, desired: State) -> Option<Unit> {
    let (serial, edition) = (world.unique(), &editions[world.rng.usize(..editions.len())]);
    Some(match old {
        Some(old) => old.set(&old.text, desired, serial),
        None => Unit::new(edition.text.clone(), desired, serial),
    })
}

fn set_zone(world: &mut World) {
    if world.store_is_up() {
        let (m, zone) = (
            world.rng.usize(..world.machines.len()),
            ["a", "a", "b"][world.rng.usize(..3)],
        );
        world.write(
            Writer::Client,
            vec![(Key::Zone(m), Some(Value::Zone(zone)))],
        );
    }
}

/// Now and then an operator puts back what the store lacks and accepts it. `files` is every unit
/// that the operator has seen.
fn tend_holds(world: &mut World, mut files: BTreeMap<Key, Unit>) {
    for (key, (_, value)) in &world.store.records.entries {
        if let Value::Unit(unit) = value {
            files.insert(key.clone(), unit.clone());
        }
    }
    for m in 0..world.machines.len() {
        let Some(hold) = world
            .store
            .records
            .hold(m)
            .cloned()
            .filter(|_| world.store_is_up())
        else {
            continue;
        };
        if world.machines[m].boot.is_none() && world.now > CALM + 30_000 {
            world.write(Writer::Client, vec![(Key::Hold(m), None)]);
        } else if hold.stage == HoldStage::Held && (world.now > CALM || world.rng.bool()) {
            let lacking = files
                .iter()
                .filter(|(key, _)| world.store.records.get(key).is_none());
            let mut writes: Vec<Write> = Vec::new();
            for (key, old) in lacking.collect::<Vec<_>>() {
                let unit = Unit::new(old.text.clone(), old.desired, world.unique());
                writes.extend(
                    (world.rng.u8(..5) != 0).then(|| (key.clone(), Some(Value::Unit(unit)))),
                );
            }
            if writes.is_empty() || world.now > CALM {
                let accepted = Hold {
                    stage: HoldStage::Accepted,
                    ..hold
                };
                writes.push((Key::Hold(m), Some(Value::Hold(accepted))));
            }
            world.write(Writer::Client, writes);
        }
    }
    world.after(2_500, |world| tend_holds(world, files));
}
