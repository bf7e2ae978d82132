//! An operator who asks `health`, now and then and at rest.

use crate::history::Fact;
use crate::world::{CALM, Ms, World};
use fleet_planner::health::{Observer, Records, health};
use fleet_protocol::records;

pub fn schedule(world: &mut World, rest: Ms) {
    for _ in 0..3 {
        let at = world.rng.u64(..CALM + 20_000);
        world.after(at, ask);
    }
    world.after(rest - 1, ask);
}

pub fn ask(world: &mut World) {
    if !world.store_is_up() {
        return;
    }
    let mut read = Records::default();
    for entry in world.etcd.data.borrow().read(&records::ranges()).entries {
        records::apply(&mut read, &entry.key, Some(&entry.value));
    }
    let mut observer = Observer::default();
    observer.store.full = (!world.store_takes_writes()).then(String::new);
    let problems = health(&read, &observer).problems;
    world.note(Fact::Health(
        problems.into_iter().map(|it| it.message).collect(),
    ));
}
