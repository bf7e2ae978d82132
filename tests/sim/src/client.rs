//! Operators: their commands on units, their metadata changes, and their answers to holds.

use crate::catalog::{Editions, Family, Theme};
use crate::catalog::{Recipe, has_template, recipe};
use crate::command::{self, edit};
use crate::history::Writer;
use crate::store::{Key, Value, ZONES, id};
use crate::world::{CALM, World};
use crate::{etcd, maintain};
use fleet_model::api::Verb;
use fleet_model::{Hold, HoldStage, State, UnitName};
use fleet_planner::change::Edit;
use fleet_protocol::schema;
use std::collections::BTreeMap;

/// Each run works with a few families, so that commands meet.
pub fn schedule(world: &mut World, theme: Theme) {
    let mut families: Vec<&'static Family> = theme.families().collect();
    world.rng.shuffle(&mut families);
    let most = match theme {
        Theme::Placement => 4,
        Theme::Serving => 2,
    };
    families.truncate(world.rng.usize(1..=most));
    let mut at = 0;
    for &family in &families {
        world.after(2_000, move |world| send(world, family, launch));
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
            1 | 2 => world.after(at, move |world| send(world, family, launch)),
            3 => world.after(at, move |world| send(world, family, anything)),
            _ => world.after(at, move |world| send(world, one, anything)),
        }
    }
    world.after(1_000, set_zone);
}

/// Gives the edit for a unit, from its editions and its present state.
type Whim = fn(&mut World, &Editions, Option<State>) -> Edit;

fn send(world: &mut World, units: &[Editions], whim: Whim) {
    let each = |editions: &Editions| {
        let state = world
            .etcd
            .records
            .unit(&editions[0].name)
            .map(|unit| unit.desired);
        whim(world, editions, state)
    };
    let edits = units.iter().map(each).collect();
    command::change(world, edits);
}

/// Sidekicks are often only loaded.
fn launch(world: &mut World, editions: &Editions, state: Option<State>) -> Edit {
    let verb = match editions[0].traits.peer.is_some() && world.rng.bool() {
        true => Verb::Load,
        false => Verb::Start,
    };
    edit(
        &editions[world.rng.usize(..editions.len())],
        verb,
        state.is_none(),
    )
}

fn anything(world: &mut World, editions: &Editions, state: Option<State>) -> Edit {
    let edition = &editions[world.rng.usize(..editions.len())];
    let verb = match world.rng.u8(..10) {
        // The next command would make an instance from its template, which has no recipe for it.
        0 if !has_template(&edition.name) => return edit(edition, Verb::Destroy, false),
        0 | 1 => Verb::Unload,
        2 => Verb::Load,
        3 => Verb::Stop,
        6 => Verb::Restart,
        7 | 8 if state.is_some() => return edit(edition, Verb::Submit, true),
        _ => Verb::Start,
    };
    edit(edition, verb, state.is_none())
}

fn set_zone(world: &mut World) {
    let m = world.rng.usize(..world.machines.len());
    let zone = ZONES[world.rng.usize(..3) / 2];
    maintain::set_zone(world, m, zone);
}

/// Now and then an operator puts back what the store lacks, and accepts it. `files` is every unit
/// that the operator has seen.
pub fn tend_holds(world: &mut World, mut files: BTreeMap<UnitName, (&'static Recipe, State)>) {
    let records = &world.etcd.records;
    for (key, (_, value)) in &records.entries {
        if let (Key::Unit(name), Value::Unit(unit)) = (key, value)
            && world.now < CALM
        {
            files.insert(name.clone(), (recipe(&unit.text), unit.desired));
        }
    }
    for m in 0..world.machines.len() {
        let hold = world.etcd.records.hold(m).cloned();
        let Some(hold) = hold.filter(|_| world.store_takes_writes()) else {
            continue;
        };
        let key = schema::Key::Hold(id(m));
        if world.machines[m].boot.is_none() && world.now > CALM + 30_000 {
            etcd::write(world, Writer::Client, vec![key.delete()]);
        } else if hold.stage == HoldStage::Held && (world.now > CALM || world.rng.bool()) {
            let mut edits = Vec::new();
            for (name, (text, state)) in &files {
                if world.etcd.records.unit(name).is_none() && world.rng.u8(..5) != 0 {
                    let verb = match state {
                        State::Inactive => Verb::Submit,
                        State::Loaded => Verb::Load,
                        State::Launched => Verb::Start,
                    };
                    edits.push(edit(text, verb, true));
                }
            }
            if edits.is_empty() || world.now > CALM + 20_000 {
                let stage = HoldStage::Accepted;
                etcd::write(
                    world,
                    Writer::Client,
                    vec![key.put(&Hold { stage, ..hold })],
                );
            } else {
                command::change(world, edits);
            }
        }
    }
    world.after(2_500, |world| tend_holds(world, files));
}
