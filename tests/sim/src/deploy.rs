//! Operators who apply directories, and the engine's part in going back.

use crate::catalog::{FAMILIES, Family};
use crate::history::Writer;
use crate::store::{Key, Records, Txn, Value, Write};
use crate::world::{CALM, World};
use fleet_model::{Content, Extras, Rollout, Unit, UnitName};
use fleet_planner::deploy::{self, Ask, Stored};
use std::collections::BTreeMap;

/// Every directory has this name, so one rollout takes another over.
pub const NAME: &str = "app";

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
        world.after(at, move |world| apply(world, family, edition));
    }
}

fn units(records: &Records) -> BTreeMap<UnitName, Unit> {
    let units = records.entries.iter().filter_map(|entry| match entry {
        (Key::Unit(name), (_, Value::Unit(unit))) => Some((name.clone(), unit.clone())),
        _ => None,
    });
    units.collect()
}

pub fn rollout(records: &Records) -> Option<&Rollout> {
    match records.get(&Key::Rollout)? {
        Value::Rollout(rollout) => Some(rollout),
        _ => None,
    }
}

fn apply(world: &mut World, family: &Family, edition: usize) {
    if !world.store_is_up() {
        return;
    }
    let sources = family.iter().map(|editions| {
        let recipe = &editions[edition % editions.len()];
        let (text, extras) = (recipe.text.clone(), Extras::default());
        (recipe.name.clone(), Content { text, extras })
    });
    let ask = Ask::Apply {
        owner: NAME.into(),
        sources: sources.collect(),
        prune: false,
    };
    let (serial, records) = (world.unique(), &world.store.records);
    let live = records
        .assignments()
        .filter(|(.., order)| order.withdrawn.is_none());
    let stored = Stored {
        units: units(records),
        placed: live.map(|(_, name, _)| name.clone()).collect(),
        rollout_name: NAME.into(),
        rollout: rollout(records).cloned(),
        serial,
    };
    let deployment = deploy::deploy(&stored, &ask).expect("the catalog can be applied");
    let changed = deployment
        .units
        .into_iter()
        .filter(|(name, unit)| stored.units.get(name) != unit.as_ref());
    let mut writes: Vec<Write> = changed
        .map(|(name, unit)| (Key::Unit(name), unit.map(Value::Unit)))
        .collect();
    let begun = deployment
        .rollout
        .filter(|new| Some(new) != stored.rollout.as_ref());
    writes.extend(begun.map(|new| (Key::Rollout, Some(Value::Rollout(new)))));
    world.write(Writer::Client, writes);
}

/// The transaction that gives a failed rollout's units their old versions back.
pub fn go_back(mirror: &Records, serial: u64) -> Option<Txn> {
    let (units, record) = deploy::go_back(NAME, rollout(mirror)?, &units(mirror), serial);
    let keys = units
        .keys()
        .cloned()
        .map(Key::Unit)
        .chain([Key::Leader, Key::Rollout]);
    let guards = keys.map(|key| mirror.unchanged(key)).collect();
    let writes = units
        .into_iter()
        .map(|(name, unit)| (Key::Unit(name), Some(Value::Unit(unit))));
    let writes = writes
        .chain([(Key::Rollout, Some(Value::Rollout(record)))])
        .collect();
    Some(Txn { guards, writes })
}
