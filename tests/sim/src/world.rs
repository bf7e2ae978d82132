//! The clock, the queue of things to come, and the network between machines and the store.

use crate::catalog::Theme;
use crate::etcd::{self, Etcd};
use crate::history::{Fact, History, Local, Writer};
use crate::machine::Machine;
use crate::process::ms;
use crate::safeguard::Safeguard;
use crate::{client, deploy, faults, health, machine, maintain};
use fastrand::Rng;
use fleet_protocol::link::Now;
use fleet_protocol::store::{Error, Reply, Request, Result};
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

/// Milliseconds.
pub type Ms = u64;
/// A machine, by its number.
pub type M = usize;

pub const TTL: Ms = 6_000;
/// Longer than the last third of the TTL, so that the margin does not hide a missing wait.
pub const FENCE_GRACE: Ms = 4_000;
/// How long a caller waits for the store.
pub const TIMEOUT: Ms = 500;
/// Clients and faults are at work until then.
pub const CALM: Ms = 60_000;
/// Leaves time for the longest fault, a hold, paced changes in a row and the slowest retry.
const REST: Ms = CALM + 120_000;
const END: Ms = REST + 20_000;

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Ms,
    pub rng: Rng,
    pub etcd: Etcd,
    pub machines: Vec<Machine>,
    /// How often small things go wrong, in 10,000.
    pub mishaps: u32,
    /// When each action is due, a number that keeps equal times in order, and its slot.
    queue: BinaryHeap<Reverse<(Ms, u64, usize)>>,
    actions: Slab<Action>,
    last_id: u64,
    facts: Vec<(Ms, Fact)>,
}

/// The same seed always gives the same history.
pub fn simulate(seed: u64) -> History {
    random(seed).run()
}

/// The same, on a store that ignores one kind of guard.
pub fn simulate_without(seed: u64, safeguard: Safeguard) -> History {
    let mut world = random(seed);
    world.etcd.without = Some(safeguard);
    world.run()
}

fn random(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let (machines, ops) = (rng.usize(2..=4), [5, 8, 128, 128][rng.usize(..4)]);
    let mut world = World::new(rng, machines, ops);
    world.mishaps = [0, 20, 150][world.rng.usize(..3)];
    let theme = match seed % 3 {
        2 => Theme::Serving,
        _ => Theme::Placement,
    };
    client::schedule(&mut world, theme);
    faults::schedule(&mut world);
    maintain::schedule(&mut world);
    deploy::schedule(&mut world, theme);
    world
}

impl World {
    pub fn new(rng: Rng, machines: usize, ops: usize) -> Self {
        Self {
            now: 0,
            mishaps: 0,
            rng,
            etcd: Etcd::new(ops),
            machines: (0..machines).map(|_| Machine::default()).collect(),
            queue: BinaryHeap::new(),
            actions: Slab::new(),
            last_id: 0,
            facts: Vec::new(),
        }
    }

    pub fn run(mut self) -> History {
        let machines = self.machines.len();
        (0..machines).for_each(|m| machine::boot(&mut self, m));
        etcd::expire_leases(&mut self);
        client::tend_holds(&mut self, BTreeMap::new());
        health::schedule(&mut self, REST);
        self.after(REST, |world| world.note(Fact::Rest));
        while let Some(Reverse((at, _, slot))) = self.queue.pop()
            && at < END
        {
            self.now = at;
            self.actions.remove(slot)(&mut self);
        }
        History {
            machines,
            facts: self.facts,
        }
    }

    pub fn clocks(&self) -> Now {
        Now {
            time: self.time(),
            since_epoch: self.time(),
            contact_since: None,
        }
    }

    pub fn time(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    /// A number that is greater than all before it.
    pub fn unique(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn note(&mut self, fact: Fact) {
        self.facts.push((self.now, fact));
    }

    pub fn note_on(&mut self, m: M, fact: Local) {
        self.note(Fact::On(m, fact));
    }

    pub fn mishap(&mut self) -> bool {
        self.now < CALM && self.rng.u32(..10_000) < self.mishaps
    }

    pub fn after(&mut self, delay: Ms, action: impl FnOnce(&mut Self) + 'static) {
        let (number, slot) = (self.unique(), self.actions.insert(Box::new(action)));
        self.queue.push(Reverse((self.now + delay, number, slot)));
    }

    /// The same, unless the machine's agent has ended by then. A frozen one does it as it thaws.
    pub fn agent_after(&mut self, m: M, delay: Ms, action: impl FnOnce(&mut Self) + 'static) {
        let run = self.machines[m].run();
        self.after(delay, move |world| {
            if run.is_some() && world.machines[m].run() == run {
                match world.machines[m].frozen_until.saturating_sub(world.now) {
                    0 => action(world),
                    left => world.thaw(m, left, Box::new(action)),
                }
            }
        });
    }

    /// An agent's threads wake in any order.
    fn thaw(&mut self, m: M, left: Ms, action: Action) {
        let delay = left + self.rng.u64(..5);
        self.agent_after(m, delay, action);
    }

    pub fn store_is_up(&self) -> bool {
        self.now >= self.etcd.down_until
    }

    pub fn store_takes_writes(&self) -> bool {
        self.store_is_up() && self.now >= self.etcd.full_until
    }

    pub fn reaches_store(&self, m: M) -> bool {
        self.store_is_up() && self.now >= self.machines[m].cut_until
    }

    /// Of one way between the machine and the store.
    pub fn latency(&mut self, m: M) -> Ms {
        let flaky = self.now < self.machines[m].flaky_until;
        self.rng.u64(1..if flaky { TIMEOUT / 2 } else { 12 })
    }

    /// Sends a request to the store. With no answer, it may have been served, or may yet be.
    pub fn call(
        &mut self,
        m: M,
        writer: Writer,
        request: Request,
        then: impl FnOnce(&mut Self, Result<Reply>) + 'static,
    ) {
        let silence = match &request {
            Request::Pause(time) => {
                return self.agent_after(m, ms(*time), |world| then(world, Ok(Reply::Done)));
            }
            Request::Commit(_) => Error::UnknownOutcome(String::new()),
            _ => Error::Unavailable(String::new()),
        };
        let (run, epoch) = (self.machines[m].run(), self.etcd.epoch);
        let held_until = self.machines[m].writes_held_until;
        if self.now < held_until && matches!(request, Request::Commit(_)) {
            let late = held_until - self.now + self.rng.u64(..TIMEOUT);
            self.after(late, move |world| {
                if world.store_is_up() && world.etcd.epoch == epoch {
                    let _ = etcd::serve(world, writer, request);
                }
            });
            return self.agent_after(m, TIMEOUT, |world| then(world, Err(silence)));
        }
        let (there, back) = (self.latency(m), self.latency(m));
        let lost = self.now < self.machines[m].flaky_until && self.rng.bool();
        self.after(there, move |world| {
            let arrives = world.reaches_store(m) && world.etcd.epoch == epoch;
            let (delay, reply) = match arrives.then(|| etcd::serve(world, writer, request)) {
                Some(reply) if !lost => (back, reply),
                _ => (TIMEOUT - there, Err(silence)),
            };
            if world.machines[m].run() == run {
                world.agent_after(m, delay, |world| then(world, reply));
            }
        });
    }
}
