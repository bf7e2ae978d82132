//! The template `web@`, which the tests of rollouts change.

use crate::world::{World, service};
use fleet_model::Reason;

pub fn apply(world: &mut World, program: &str, rules: &str) {
    world.apply(&[("web@", service(program, rules))]);
}

/// `web@` with these rules is ready on version `v1`.
pub fn running(machines: usize, rules: &str) -> World {
    let mut world = World::new(machines);
    apply(&mut world, "v1", rules);
    world.run(7);
    world.starts.clear();
    world
}

pub fn blocked(world: &World) -> Option<Reason> {
    Some(world.store.rollout.clone()?.blocked?.reason)
}

pub const TWO: &str = "Instances=2";
pub const APART: &str = "Instances=2\nConflicts=web@*";
pub const GLOBAL: &str = "Instances=1\nGlobal=true";
