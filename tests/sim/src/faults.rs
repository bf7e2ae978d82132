//! What goes wrong, and when.

use crate::history::{Fact, Local};
use crate::store::Records;
use crate::world::{CALM, M, Ms, TIMEOUT, TTL, World};
use crate::{agent, machine};

type Fault = fn(&mut World, M);

const FAULTS: [Fault; 11] = [
    partition,
    flakiness,
    outage,
    rewind,
    power_cut,
    shutdown,
    death,
    agent::crash,
    reload,
    full_disk,
    no_bus,
];

/// Each run has only some kinds of fault, so that no kind hides another.
pub fn schedule(world: &mut World) {
    let kinds: Vec<Fault> = FAULTS.into_iter().filter(|_| world.rng.bool()).collect();
    for _ in 0..world.rng.usize(..12) {
        let (at, m) = (
            world.rng.u64(1_000..CALM),
            world.rng.usize(..world.machines.len()),
        );
        if let Some(&fault) = world.rng.choice(&kinds) {
            world.after(at, move |world| fault(world, m));
        }
    }
}

/// A blip, a stall near the TTL, or a long absence.
fn span(world: &mut World) -> Ms {
    let longest = [TTL / 2, TTL * 3 / 2, TTL * 3][world.rng.usize(..3)];
    world.rng.u64(100..longest)
}

fn partition(world: &mut World, m: M) {
    let until = world.now + span(world);
    world.machines[m].cut_until = until;
    world.note_on(
        m,
        Local::Impaired {
            what: "is cut off",
            until,
        },
    );
}

/// Requests are slow, and half of the replies are lost.
fn flakiness(world: &mut World, m: M) {
    let until = world.now + span(world);
    world.machines[m].flaky_until = until;
    world.note_on(
        m,
        Local::Impaired {
            what: "loses replies",
            until,
        },
    );
}

/// A frozen store ends every lease as it thaws. A restarted one renews them all.
fn outage(world: &mut World, _: M) {
    let until = (world.now + TIMEOUT + span(world)).max(world.store.down_until);
    world.store.down_until = until;
    if world.rng.bool() {
        world
            .store
            .leases
            .values_mut()
            .for_each(|end| *end = until + TTL);
    }
    world.note(Fact::Outage { until });
}

/// Takes a backup, and later restores it or loses everything.
fn rewind(world: &mut World, m: M) {
    let backup = match world.rng.u8(..3) {
        0 => Records::default(),
        _ => world.store.records.clone(),
    };
    let delay = span(world).min(CALM - world.now);
    world.after(delay, move |world| {
        outage(world, m);
        world.store.replace(backup.clone());
        world.note(Fact::Rewound(backup));
    });
}

fn power_cut(world: &mut World, m: M) {
    if world.machines[m].boot.is_some() {
        let off = span(world);
        machine::cut_power(world, m, Some(off));
    }
}

fn shutdown(world: &mut World, m: M) {
    if world.machines[m].boot.is_some() && !world.machines[m].shutting_down {
        let off = span(world);
        machine::shut_down(world, m, off);
    }
}

/// The first machine is spared, so that there is always an engine in the end.
fn death(world: &mut World, m: M) {
    if m > 0 && world.machines[m].boot.is_some() {
        machine::cut_power(world, m, None);
    }
}

fn full_disk(world: &mut World, m: M) {
    let until = world.now + span(world);
    machine::fill_disk(world, m, until);
}

fn no_bus(world: &mut World, m: M) {
    let until = world.now + span(world);
    machine::break_bus(world, m, until);
}

fn reload(world: &mut World, m: M) {
    if world.machines[m].boot.is_some() {
        agent::foreign_reload(world, m);
    }
}
