//! Operators who apply directories, roll units back, promote canaries and restart in turns.

use crate::catalog::{Family, Theme, template};
use crate::command;
use crate::store::DIRECTORY;
use crate::world::{CALM, World};
use fleet_model::deploy::{Apply, Named, Rollback};
use fleet_model::{Content, Extras, UnitName};
use fleet_protocol::command as api;

/// Half of the runs have none, so that it hides no other fault.
pub fn schedule(world: &mut World, theme: Theme) {
    if world.rng.bool() {
        return;
    }
    let rolled = theme.families().filter(|family| {
        let name = family[0][0].name.as_str();
        ["shop", "everywhere", "migrate", "booth"]
            .iter()
            .any(|it| name.starts_with(it))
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
    if let Some(template) = template(family) {
        // Some pauses last to the end.
        let at = world.rng.u64(4_000..CALM * 3 / 2);
        world.after(at, move |world| promote(world, template.name.clone()));
        if world.rng.bool() {
            let at = world.rng.u64(4_000..CALM);
            world.after(at, move |world| restart(world, template.name.clone()));
        }
    }
}

pub fn promote(world: &mut World, unit: UnitName) {
    let dry_run = false;
    command::deploy(world, move |it| api::promote(it, Named { unit, dry_run }));
}

/// Only for a template of the directory, since the checker follows one rollout.
pub fn restart(world: &mut World, unit: UnitName) {
    let record = world.etcd.records.unit(&unit);
    if record.is_some_and(|unit| unit.book.owner.is_some()) {
        let dry_run = false;
        command::deploy(world, move |it| api::restart(it, Named { unit, dry_run }));
    }
}

pub fn apply(world: &mut World, family: &Family, edition: usize) {
    let recipes = family.iter().map(|it| &it[edition % it.len()]);
    let units = recipes.chain(template(family)).map(|recipe| {
        let (text, extras) = (recipe.text.clone(), Extras::default());
        (recipe.name.clone(), Content { text, extras })
    });
    let apply = Apply {
        name: DIRECTORY.into(),
        units: units.collect(),
        prune: false,
        dry_run: false,
        message: None,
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
