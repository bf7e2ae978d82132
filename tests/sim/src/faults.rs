//! What goes wrong, and when.

use crate::etcd::{self, Backup};
use crate::history::{Fact, Local, Writer};
use crate::store::Key;
use crate::world::{CALM, M, Ms, TIMEOUT, TTL, World};
use crate::{agent, machine, member, watch};
use fleet_protocol::store::{Entry, Lease, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Partition,
    /// Requests are slow, and half of the replies are lost.
    Flakiness,
    /// Watches fall behind, while requests are answered.
    SlowWatch,
    /// Writes time out, and take effect long afterwards if their guards let them.
    LateWrites,
    /// The etcd member in use has a stalled disk, until the agent notices and changes member.
    StalledMember,
    /// etcd ends the machine's lease early, as a leader does that wakes from a stall.
    LeaseRevoked,
    Outage,
    FullStore,
    /// A backup is taken, and later restored, or everything is lost.
    Rewind,
    /// `etcdctl del --prefix`.
    Emptied,
    /// One record is garbled, and later mended.
    Unreadable,
    PowerCut,
    Shutdown,
    /// The first machine is spared, so that there is always a leader in the end.
    Death,
    AgentCrash,
    AgentRestart,
    AgentFreeze,
    Reload,
    FullDisk,
    NoBus,
}

use Fault::*;

const FAULTS: [Fault; 20] = [
    Partition,
    Flakiness,
    SlowWatch,
    LateWrites,
    StalledMember,
    LeaseRevoked,
    Outage,
    FullStore,
    Rewind,
    Emptied,
    Unreadable,
    PowerCut,
    Shutdown,
    Death,
    AgentCrash,
    AgentRestart,
    AgentFreeze,
    Reload,
    FullDisk,
    NoBus,
];

/// Each run has only some kinds of fault, so that no kind hides another.
pub fn schedule(world: &mut World) {
    let kinds: Vec<Fault> = FAULTS
        .into_iter()
        .filter(|_| world.rng.u8(..3) == 0)
        .collect();
    for _ in 0..world.rng.usize(..12) {
        let (at, m) = (
            world.rng.u64(1_000..CALM),
            world.rng.usize(..world.machines.len()),
        );
        // A blip, a stall near the TTL, or a long absence.
        let longest = [TTL / 2, TTL * 3 / 2, TTL * 3][world.rng.usize(..3)];
        let span = world.rng.u64(100..longest);
        if let Some(&fault) = world.rng.choice(&kinds) {
            world.after(at, move |world| strike(world, fault, m, span));
        }
    }
}

/// `span` is how long the fault lasts, if it is one that does.
pub fn strike(world: &mut World, fault: Fault, m: M, span: Ms) {
    let (until, machine) = (world.now + span, &mut world.machines[m]);
    let (is_on, shuts_down) = (machine.boot.is_some(), machine.shutting_down);
    let (what, field) = match fault {
        Partition => ("is cut off", &mut machine.cut_until),
        Flakiness => ("loses replies", &mut machine.flaky_until),
        SlowWatch => ("has slow watches", &mut machine.lagging_until),
        LateWrites => ("has its writes held up", &mut machine.writes_held_until),
        AgentFreeze => ("has a frozen agent", &mut machine.frozen_until),
        StalledMember => {
            let noticed = span.min(TTL / 4 + TIMEOUT);
            world.after(noticed, move |world| {
                watch::break_all(world, |watch| watch.m == m)
            });
            return strike(world, Partition, m, noticed);
        }
        LeaseRevoked => return revoke_lease(world, m),
        Outage => return outage(world, span),
        FullStore => {
            world.etcd.full_until = world.etcd.full_until.max(until);
            return world.note(Fact::Full { until });
        }
        Rewind => return rewind(world, span),
        Emptied if world.store_is_up() => return etcd::delete_all(world),
        Unreadable => return garble_any(world, span),
        PowerCut if is_on => return machine::cut_power(world, m, Some(span)),
        Shutdown if is_on && !shuts_down => return machine::shut_down(world, m, span),
        Death if is_on && m > 0 => return machine::cut_power(world, m, None),
        AgentCrash => return agent::crash(world, m),
        AgentRestart => return member::stop(world, m),
        Reload if is_on => return agent::foreign_reload(world, m),
        FullDisk => return machine::fill_disk(world, m, until),
        NoBus => return machine::break_bus(world, m, until),
        Emptied | PowerCut | Shutdown | Death | Reload => return,
    };
    *field = until.max(*field);
    world.note_on(m, Local::Impaired { what, until });
    match fault {
        SlowWatch | AgentFreeze => world.note_on(m, Local::Deaf { until }),
        LateWrites => world.note_on(m, Local::Mute { until }),
        _ => {}
    }
}

fn revoke_lease(world: &mut World, m: M) {
    let lease = world.etcd.records.number(&Key::Presence(m));
    if lease != 0 && world.store_is_up() {
        let (what, until) = ("loses its lease", world.now);
        world.note_on(m, Local::Impaired { what, until });
        etcd::revoke(world, Writer::Lease, Lease(lease as i64));
    }
}

/// A frozen store ends every lease as it thaws. A restarted one renews them all.
fn outage(world: &mut World, span: Ms) {
    let until = (world.now + TIMEOUT + span).max(world.etcd.down_until);
    world.etcd.down_until = until;
    if world.rng.bool() {
        world
            .etcd
            .leases
            .values_mut()
            .for_each(|(end, ttl)| *end = until + *ttl);
        watch::break_all(world, |_| true);
    }
    world.note(Fact::Outage { until });
}

fn rewind(world: &mut World, span: Ms) {
    let backup = match world.rng.u8(..3) {
        0 => Backup::default(),
        _ => world.etcd.backup(),
    };
    world.after(span.min(CALM - world.now), move |world| {
        let span = world.rng.u64(100..TTL * 2);
        outage(world, span);
        // A record that was garbled then is mended in the backup too.
        etcd::restore(world, backup);
        mend_all(world);
    });
}

/// What a garbled record begins with. The rest is what it was.
const GARBLED: u8 = b'?';

fn garble_any(world: &mut World, span: Ms) {
    let data = world.etcd.data.borrow();
    let kinds = [
        "units/",
        "node/",
        "plans/",
        "status/",
        "machines/",
        "overrides/",
        "rollouts/",
        "rebalance",
        "endpoints/",
        "runs/",
    ];
    let readable = data.entries.values().filter(|entry| {
        entry.value.first() == Some(&b'{') && kinds.iter().any(|kind| entry.key.starts_with(kind))
    });
    let keys: Vec<String> = readable.map(|entry| entry.key.clone()).collect();
    drop(data);
    if let Some(key) = world.rng.choice(keys) {
        garble(world, &key, span);
    }
}

pub fn garble(world: &mut World, key: &str, span: Ms) {
    let entry = world.etcd.data.borrow().entries.get(key).cloned();
    if let Some(entry) = entry.filter(|_| world.store_takes_writes()) {
        let (key, until) = (entry.key.clone(), world.now + span);
        world.note(Fact::Unreadable { key, until });
        let garbled = [&[GARBLED], &entry.value[..]].concat();
        etcd::change(world, vec![put(&entry, garbled)]);
        world.after(span, mend_all);
    }
}

fn mend_all(world: &mut World) {
    let data = world.etcd.data.borrow();
    let mend = |entry: &Entry| Some(put(entry, entry.value.strip_prefix(&[GARBLED])?.to_vec()));
    let ops = data.entries.values().filter_map(mend).collect();
    drop(data);
    etcd::change(world, ops);
}

fn put(entry: &Entry, value: Vec<u8>) -> Op {
    match entry.lease {
        Some(lease) => Op::PutLeased(entry.key.clone(), value, lease),
        None => Op::Put(entry.key.clone(), value),
    }
}
