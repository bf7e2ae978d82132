//! Operators at maintenance: drains that may be called off, and rebalances.

use crate::engine;
use crate::history::Writer;
use crate::store::{Key, Value};
use crate::world::{CALM, M, World};
use fleet_model::moves::Rebalance;

/// Half of the runs have none, so that it hides no other fault.
pub fn schedule(world: &mut World) {
    let count = world.rng.usize(..6) * world.rng.usize(..2);
    for _ in 0..count {
        let (at, m) = (
            world.rng.u64(2_000..CALM),
            world.rng.usize(..world.machines.len()),
        );
        let undo_at = world.rng.u64(at..=CALM);
        let kind = world.rng.u8(..4);
        if kind > 0 {
            world.after(at, move |world| drain(world, m, true));
        }
        if kind > 1 {
            world.after(undo_at, move |world| drain(world, m, false));
        }
        if matches!(kind, 0 | 3) {
            world.after(undo_at, rebalance);
        }
    }
}

fn drain(world: &mut World, m: M, drained: bool) {
    if world.store_is_up() {
        let value = Value::Number(drained.into());
        world.write(Writer::Client, vec![(Key::Drain(m), Some(value))]);
    }
}

fn rebalance(world: &mut World) {
    let records = &world.store.records;
    if !world.store_is_up() || records.get(&Key::Rebalance).is_some() {
        return;
    }
    let (transfers, _) = fleet_planner::place::rebalance(engine::load(records), usize::MAX);
    let value = Value::Rebalance(Rebalance { transfers });
    world.write(Writer::Client, vec![(Key::Rebalance, Some(value))]);
}
