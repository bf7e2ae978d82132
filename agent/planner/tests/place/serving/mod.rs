//! Units that serve, and units that wait for them.

mod ports;
mod start_after;

use crate::world::{World, service};
use fleet_model::{Reason, State};

fn start(world: &mut World, unit: &str, program: &str, rules: &str) {
    world.want(unit, Some(&service(program, rules)), State::Launched);
}

fn why(world: &World, unit: &str) -> String {
    String::from_iter(world.plan(unit).pending.iter().map(Reason::to_string))
}

/// The starts since the last call, without their machines.
pub fn starts(world: &mut World) -> String {
    let starts = world.starts.drain(..);
    Vec::from_iter(starts.map(|it| it.rsplit_once(' ').unwrap().0.to_owned())).join(", ")
}
