//! Operators who apply directories, and roll units back.

use crate::catalog::{FAMILIES, Family};
use crate::command;
use crate::store::DIRECTORY;
use crate::world::{CALM, World};
use fleet_model::deploy::{Apply, Rollback};
use fleet_model::{Content, Extras, UnitName};
use fleet_protocol::command as api;

/// Half of the runs have none, so that it hides no other fault.
pub fn schedule(world: &mut World) {
    if world.rng.bool() {
        return;
    }
    let rolled = FAMILIES.iter().filter(|family| {
        let name = family[0][0].name.as_str();
        name.starts_with("shop") || name.starts_with("everywhere")
    });
    let rolled: Vec<&'static Family> = rolled.collect();
    let family = rolled[world.rng.usize(..rolled.len())];
    world.after(2_000, move |world| apply(world, family, 0));
    for _ in 0..world.rng.usize(1..4) {
        let (at, edition) = (world.rng.u64(4_000..CALM), world.rng.usize(..12));
        let unit = family[edition % family.len()][0].name.clone();
        match world.rng.u8(..5) {
            0 => world.after(at, move |world| rollback(world, unit)),
            _ => world.after(at, move |world| apply(world, family, edition)),
        }
    }
}

pub fn apply(world: &mut World, family: &Family, edition: usize) {
    let units = family.iter().map(|editions| {
        let recipe = &editions[edition % editions.len()];
        let (text, extras) = (recipe.text.clone(), Extras::default());
        (recipe.name.clone(), Content { text, extras })
    });
    let apply = Apply {
        name: DIRECTORY.into(),
        units: units.collect(),
        prune: false,
        dry_run: false,
    };
    command::deploy(world, |context| api::apply(context, apply));
}

/// Only for a unit of the directory, since the checker follows one rollout.
pub fn rollback(world: &mut World, unit: UnitName) {
    if world
        .etcd
        .records
        .unit(&unit)
        .is_some_and(|unit| unit.book.owner.is_some())
    {
        let rollback = Rollback {
            unit,
            version: None,
            dry_run: false,
        };
        command::deploy(world, |context| api::rollback(context, rollback));
    }
}
