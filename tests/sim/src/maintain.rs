//! Operators at maintenance: drains that may be called off, rebalances and metadata.

use crate::history::Writer;
use crate::store::id;
use crate::world::{CALM, M, World};
use crate::{engine, etcd};
use fleet_model::Overrides;
use fleet_model::moves::Rebalance;
use fleet_protocol::mirror::Mirror;
use fleet_protocol::schema::Key;
use fleet_protocol::view::{View, at};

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

pub fn drain(world: &mut World, m: M, drained: bool) {
    set_overrides(world, m, |overrides| overrides.drained = drained);
}

pub fn set_zone(world: &mut World, m: M, zone: &str) {
    set_overrides(world, m, |overrides| {
        overrides.metadata.insert("zone".into(), Some(zone.into()));
    });
}

fn set_overrides(world: &mut World, m: M, change: impl FnOnce(&mut Overrides)) {
    let key = Key::Overrides(id(m));
    let view = View::from(world.etcd.data.borrow().read(&[at(key.clone())]));
    if let (Ok(overrides), true) = (view.get(&key), world.store_takes_writes()) {
        let mut overrides = overrides.unwrap_or_default();
        change(&mut overrides);
        etcd::write(world, Writer::Client, vec![key.put(&overrides)]);
    }
}

pub fn rebalance(world: &mut World) {
    let listing = world.etcd.data.borrow().read(&Mirror::ranges());
    let running = listing
        .entries
        .iter()
        .any(|entry| Key::parse(&entry.key) == Some(Key::Rebalance));
    if running || !world.store_takes_writes() {
        return;
    }
    let mut mirror = Mirror::new(engine::SETTINGS);
    listing
        .entries
        .into_iter()
        .for_each(|entry| mirror.apply(&entry.into()));
    let (transfers, _) = fleet_planner::place::rebalance(mirror.cluster, usize::MAX);
    etcd::write(
        world,
        Writer::Client,
        vec![Key::Rebalance.put(&Rebalance { transfers })],
    );
}
