//! The clock, the queue of things to come, and the network between machines and the store.

use crate::history::{Fact, History, Local, Writer};
use crate::machine::Machine;
use crate::store::{Key, Store, Txn, Write};
use crate::{client, engine, faults, machine, maintain, member};
use fastrand::Rng;
use std::collections::BTreeMap;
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
/// Leaves time for the longest fault, a hold, slow stops in a row and the slowest retry.
const REST: Ms = CALM + 75_000;
const END: Ms = REST + 20_000;

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Ms,
    pub rng: Rng,
    pub store: Store,
    pub machines: Vec<Machine>,
    /// How often small things go wrong, in 10,000.
    pub mishaps: u32,
    queue: BTreeMap<(Ms, u64), Action>,
    last_id: u64,
    facts: Vec<(Ms, Fact)>,
}

/// The same seed always gives the same history.
pub fn simulate(seed: u64) -> History {
    let mut rng = Rng::with_seed(seed);
    let machines = rng.usize(2..=4);
    let mut world = World {
        now: 0,
        mishaps: [0, 20, 150][rng.usize(..3)],
        rng,
        store: Store::default(),
        machines: (0..machines).map(|_| Machine::default()).collect(),
        queue: BTreeMap::new(),
        last_id: 0,
        facts: Vec::new(),
    };
    (0..machines).for_each(|m| machine::boot(&mut world, m));
    client::schedule(&mut world);
    faults::schedule(&mut world);
    maintain::schedule(&mut world);
    crate::deploy::schedule(&mut world);
    world.expire_leases();
    world.after(REST, |world| world.note(Fact::Rest));
    while let Some(((at, _), action)) = world.queue.pop_first().filter(|((at, _), _)| *at < END) {
        world.now = at;
        action(&mut world);
    }
    History {
        machines,
        facts: world.facts,
    }
}

impl World {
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
        let place = (self.now + delay, self.unique());
        self.queue.insert(place, Box::new(action));
    }

    /// The same, unless the machine's agent has ended by then.
    pub fn agent_after(&mut self, m: M, delay: Ms, action: impl FnOnce(&mut Self) + 'static) {
        let run = self.machines[m].run();
        self.after(delay, move |world| {
            if run.is_some() && world.machines[m].run() == run {
                action(world);
            }
        });
    }

    pub fn store_is_up(&self) -> bool {
        self.now >= self.store.down_until
    }

    /// Sends a request to the store. With no answer, it may or may not have been served.
    pub fn call<T: 'static>(
        &mut self,
        m: M,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        then: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) {
        let (run, epoch) = (self.machines[m].run(), self.store.epoch);
        let flaky = self.now < self.machines[m].flaky_until;
        let slowest = if flaky { TIMEOUT / 2 } else { 12 };
        let (there, back) = (self.rng.u64(1..slowest), self.rng.u64(1..slowest));
        let lost = flaky && self.rng.bool();
        self.after(there, move |world| {
            let linked = world.now >= world.machines[m].cut_until && world.store.epoch == epoch;
            let answer = (linked && world.store_is_up())
                .then(|| serve(world))
                .filter(|_| !lost);
            let delay = if answer.is_some() {
                back
            } else {
                TIMEOUT - there
            };
            if world.machines[m].run() == run {
                world.agent_after(m, delay, |world| then(world, answer));
            }
        });
    }

    pub fn commit(&mut self, writer: Writer, txn: Txn) -> bool {
        let allowed = self.store.allows(&txn);
        if allowed {
            self.write(writer, txn.writes);
        }
        allowed
    }

    pub fn write(&mut self, writer: Writer, writes: Vec<Write>) {
        if writes.is_empty() {
            return;
        }
        let revision = self.store.records.revision + 1;
        for write in &writes {
            self.store.records.apply(revision, write.clone());
            self.store.log.push((revision, write.clone()));
        }
        let for_engine = |(key, _): &Write| !matches!(key, Key::Receipt(_));
        for m in 0..self.machines.len() {
            if self.machines[m].agent.is_none() {
                continue;
            }
            if writes
                .iter()
                .any(|(key, _)| key.machine() == Some(m) || *key == Key::Leader)
            {
                member::notify(self, m);
            }
            if writes.iter().any(for_engine) {
                engine::notify(self, m);
            }
        }
        self.note(Fact::Wrote(writer, revision, writes));
    }

    fn expire_leases(&mut self) {
        if self.store_is_up() {
            let ended = self
                .store
                .leases
                .iter()
                .filter(|(_, end)| **end <= self.now);
            for lease in ended.map(|(lease, _)| *lease).collect::<Vec<_>>() {
                let writes = self.store.revoke(lease);
                self.write(Writer::Lease, writes);
            }
        }
        self.after(250, Self::expire_leases);
    }
}
