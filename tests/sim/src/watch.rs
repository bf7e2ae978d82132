//! Watches on the store: in order, late at times, and ended by a gap.

use crate::world::{M, Ms, TIMEOUT, World};
use fleet_protocol::store::{Change, Error, Notice, Result};

/// Hands a notice, with the number of its watch, to a process of the machine's agent.
pub type Sink = fn(&mut World, M, u64, Notice);

pub struct Watch {
    pub m: M,
    id: u64,
    /// The agent that made it.
    run: Option<u64>,
    owner: &'static str,
    number: u64,
    prefix: String,
    sink: Sink,
    /// A delivery is on its way exactly when this is not empty.
    pending: Vec<Change>,
}

pub fn open(
    world: &mut World,
    m: M,
    owner: &'static str,
    number: u64,
    prefix: String,
    sink: Sink,
) -> Result<()> {
    if !world.reaches_store(m) {
        return Err(Error::Unavailable("no connection".into()));
    }
    let (id, run, pending) = (world.unique(), world.machines[m].run(), Vec::new());
    world
        .etcd
        .watches
        .retain(|watch| watch.m != m || watch.run == run);
    world.etcd.watches.push(Watch {
        m,
        id,
        run,
        owner,
        number,
        prefix,
        sink,
        pending,
    });
    Ok(())
}

pub fn close(world: &mut World, m: M, owner: &str) {
    world
        .etcd
        .watches
        .retain(|watch| (watch.m, watch.owner) != (m, owner));
}

pub fn end(world: &mut World, m: M, owner: &str, number: u64) {
    let watches = &mut world.etcd.watches;
    watches.retain(|watch| (watch.m, watch.owner, watch.number) != (m, owner, number));
}

pub fn publish<'a>(world: &mut World, changes: impl Iterator<Item = &'a Change> + Clone) {
    for at in 0..world.etcd.watches.len() {
        let watch = &mut world.etcd.watches[at];
        if watch.run != world.machines[watch.m].run() {
            continue;
        }
        let was_idle = watch.pending.is_empty();
        let seen = changes
            .clone()
            .filter(|change| change.key.starts_with(&watch.prefix));
        watch.pending.extend(seen.cloned());
        if was_idle && !watch.pending.is_empty() {
            let (m, id, count) = (watch.m, watch.id, watch.pending.len());
            send(world, m, id, count);
        }
    }
}

/// The first `count` pending changes set out. Later ones follow when these have arrived.
fn send(world: &mut World, m: M, id: u64, count: usize) {
    let lag = world.machines[m].lagging_until.saturating_sub(world.now);
    let delay: Ms = lag + world.latency(m);
    world.agent_after(m, delay, move |world| {
        let reaches = world.reaches_store(m);
        let Some(watch) = world.etcd.watches.iter_mut().find(|watch| watch.id == id) else {
            return;
        };
        if !reaches {
            // The connection outlasts the trouble, or is given up.
            return match world.rng.u8(..4) {
                0 => break_all(world, |watch| watch.id == id),
                _ => world.agent_after(m, TIMEOUT, move |world| send(world, m, id, count)),
            };
        }
        let changes = watch.pending.drain(..count).collect();
        let (sink, number, left) = (watch.sink, watch.number, watch.pending.len());
        if left > 0 {
            send(world, m, id, left);
        }
        sink(world, m, number, Notice::Changes(changes));
    });
}

pub fn break_all(world: &mut World, breaks: impl Fn(&Watch) -> bool) {
    let broken: Vec<Watch> = world
        .etcd
        .watches
        .extract_if(.., |watch| breaks(watch))
        .collect();
    for Watch {
        m,
        run,
        number,
        sink,
        ..
    } in broken
    {
        if run == world.machines[m].run() {
            let delay = world.latency(m);
            world.agent_after(m, delay, move |world| sink(world, m, number, Notice::Gap));
        }
    }
}
