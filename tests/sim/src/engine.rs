//! The shell around `place`: it leads, mirrors the store, and writes decisions in order.

use crate::catalog::capacity;
use crate::history::Writer;
use crate::store::{Key, Records, Revision, Txn, Value, Write};
use crate::world::{FENCE_GRACE, M, Ms, TTL, World};
use crate::{agent, deploy, member};
use fleet_model::{Hold, HoldStage, Machine, MachineId, Overrides, Resources};
use fleet_planner::place::{Clock, Cluster, Decision, Settings, place};
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub struct Engine {
    term: u64,
    cluster: Cluster,
    mirror: Records,
    /// The store's epoch, and how much of its log is mirrored.
    cursor: (u64, usize),
    stale: bool,
    working: bool,
    alarm: Option<Ms>,
}

/// The transactions of one pass, each with the decisions that it stores.
type Pass = VecDeque<(Txn, Vec<Decision>)>;

fn id(m: M) -> MachineId {
    format!("m{m}").parse().expect("this is a valid id")
}

fn number(id: &MachineId) -> M {
    id.as_str()[1..]
        .parse()
        .expect("the planner invents no machines")
}

fn of(world: &mut World, m: M) -> Option<&mut Engine> {
    world.machines[m].agent.as_mut()?.engine.as_mut()
}

/// Takes the lead if it is vacant, or was this machine's before its contact broke.
pub fn campaign(world: &mut World, m: M, vacant: bool) {
    let leader = world.store.records.number(&Key::Leader);
    let agent = agent::of(world, m);
    let Some(lease) = agent.member.lease else {
        return;
    };
    if agent.engine.is_some() || !(vacant || leader == lease) {
        return;
    }
    let serve = move |world: &mut World| {
        if world.store.leases.contains_key(&lease)
            && world.store.records.get(&Key::Leader).is_none()
        {
            let lead = Value::Leased {
                lease,
                leaving: false,
            };
            world.write(Writer::Machine(m), vec![(Key::Leader, Some(lead))]);
        }
        let store = &world.store;
        let leads = store.records.number(&Key::Leader) == lease;
        leads.then(|| (store.records.clone(), (store.epoch, store.log.len())))
    };
    world.call(m, serve, move |world, answer| match answer {
        Some(Some((records, cursor))) if of(world, m).is_none() => begin(world, m, records, cursor),
        Some(_) => {}
        None => member::break_off(world, m),
    });
}

pub fn load(mirror: &Records) -> Cluster {
    let mut cluster = Cluster::new(Settings {
        alone: false,
        agent_ttl: Duration::from_millis(TTL),
        fence_grace: Duration::from_millis(FENCE_GRACE),
    });
    for (key, (_, value)) in &mirror.entries {
        reflect(&mut cluster, mirror, (key.clone(), Some(value.clone())));
    }
    cluster
}

fn begin(world: &mut World, m: M, mirror: Records, cursor: (u64, usize)) {
    let (term, cluster) = (world.unique(), load(&mirror));
    agent::of(world, m).engine = Some(Engine {
        term,
        cluster,
        mirror,
        cursor,
        stale: true,
        working: false,
        alarm: None,
    });
    notify(world, m);
}

/// `mirror` already has the write.
fn reflect(cluster: &mut Cluster, mirror: &Records, write: Write) {
    match write {
        (Key::Unit(name), Some(Value::Unit(unit))) => cluster.set_unit(&name, Some(unit)),
        (Key::Unit(name), _) => cluster.set_unit(&name, None),
        (Key::Plan(name), Some(Value::Plan(plan))) => cluster.set_plan(&name, Some(plan)),
        (Key::Plan(name), _) => cluster.set_plan(&name, None),
        (Key::Assignment(m, name), Some(Value::Assignment(order))) => {
            cluster.set_assignment(&id(m), &name, Some(order));
        }
        (Key::Assignment(m, name), _) => cluster.set_assignment(&id(m), &name, None),
        (Key::Presence(m), Some(Value::Leased { leaving, .. })) => {
            cluster.set_machine(
                &id(m),
                Some(Machine {
                    leaving,
                    capacity: Resources {
                        memory: capacity(m) << 30,
                        cpu: 0,
                    },
                    ..Machine::default()
                }),
            );
        }
        (Key::Presence(m), _) => cluster.set_machine(&id(m), None),
        (Key::Hold(m), Some(Value::Hold(hold))) => cluster.set_hold(&id(m), Some(hold)),
        (Key::Hold(m), _) => cluster.set_hold(&id(m), None),
        (Key::Zone(m) | Key::Drain(m), _) => {
            let mut overrides = Overrides {
                drained: mirror.number(&Key::Drain(m)) == 1,
                ..Overrides::default()
            };
            if let Some(&Value::Zone(zone)) = mirror.get(&Key::Zone(m)) {
                overrides.metadata.insert("zone".into(), Some(zone.into()));
            }
            cluster.set_overrides(&id(m), overrides);
        }
        (Key::Status(m, name), _) => cluster.set_status(&id(m), &name, mirror.status(m, &name)),
        (Key::Rebalance, Some(Value::Rebalance(moves))) => cluster.set_rebalance(Some(moves)),
        (Key::Rebalance, _) => cluster.set_rebalance(None),
        (Key::Rollout, _) => cluster.set_rollout(deploy::NAME, deploy::rollout(mirror).cloned()),
        _ => {}
    }
}

/// Asks the store, and goes on only in the same term. An unknown outcome ends the term.
fn request<T: 'static>(
    world: &mut World,
    m: M,
    serve: impl FnOnce(&mut World) -> Option<T> + 'static,
    then: impl FnOnce(&mut World, T) + 'static,
) {
    let term = of(world, m).map(|engine| engine.term);
    world.call(m, serve, move |world, answer| {
        if of(world, m).map(|engine| engine.term) == term {
            match answer.flatten() {
                Some(answer) => then(world, answer),
                None => member::break_off(world, m),
            }
        }
    });
}

/// The watch has news.
pub fn notify(world: &mut World, m: M) {
    let Some(engine) = of(world, m) else { return };
    engine.stale = true;
    if !std::mem::replace(&mut engine.working, true) {
        catch_up(world, m);
    }
}

fn catch_up(world: &mut World, m: M) {
    let Some(engine) = of(world, m) else { return };
    engine.working = std::mem::take(&mut engine.stale);
    if !engine.working {
        return;
    }
    let ((epoch, from), lead) = (engine.cursor, engine.mirror.written(&Key::Leader));
    let read = move |world: &mut World| {
        let store = &world.store;
        let leads = store.epoch == epoch && store.records.written(&Key::Leader) == lead;
        leads.then(|| store.log[from..].to_vec())
    };
    request(
        world,
        m,
        read,
        move |world, changes: Vec<(Revision, Write)>| {
            let Some(engine) = of(world, m) else { return };
            engine.cursor.1 += changes.len();
            for (revision, write) in changes {
                engine.mirror.apply(revision, write.clone());
                reflect(&mut engine.cluster, &engine.mirror, write);
            }
            decide(world, m);
        },
    );
}

fn decide(world: &mut World, m: M) {
    let (now, number, size) = (world.now, world.unique(), world.rng.usize(1..6));
    let contact_since = agent::of(world, m)
        .member
        .contact_since
        .map(Duration::from_millis);
    let clock = Clock {
        now: world.time(),
        contact_since,
    };
    let Some(engine) = of(world, m) else { return };
    let placement = place(&mut engine.cluster, clock);
    let mut pass = pack(
        &engine.mirror,
        &placement.decisions,
        &placement.release,
        size,
    );
    if placement.rebalanced {
        let guards = [Key::Leader, Key::Rebalance]
            .map(|key| engine.mirror.unchanged(key))
            .into();
        let writes = vec![(Key::Rebalance, None)];
        pass.push_back((Txn { guards, writes }, Vec::new()));
    }
    for (_, record) in placement.rollouts.records {
        let guards = [Key::Leader, Key::Rollout]
            .map(|key| engine.mirror.unchanged(key))
            .into();
        let writes = vec![(Key::Rollout, Some(Value::Rollout(record)))];
        pass.push_back((Txn { guards, writes }, Vec::new()));
    }
    if !placement.rollouts.go_back.is_empty() {
        pass.extend(deploy::go_back(&engine.mirror, number).map(|txn| (txn, Vec::new())));
    }
    let writer = Writer::Engine {
        pass: number,
        seen: engine.mirror.revision,
    };
    let alarm = placement.wake_at.map(|at| at.as_millis() as Ms);
    if let Some(at) = alarm.filter(|_| std::mem::replace(&mut engine.alarm, alarm) != alarm) {
        world.agent_after(m, at - now, move |world| notify(world, m));
    }
    store(world, m, writer, pass);
}

/// `size` decisions fit in a transaction.
fn pack(mirror: &Records, decisions: &[Decision], release: &[MachineId], size: usize) -> Pass {
    let txn = || Txn {
        guards: vec![mirror.unchanged(Key::Leader)],
        writes: Vec::new(),
    };
    let mut open: BTreeSet<Key> = mirror
        .entries
        .keys()
        .filter(|key| matches!(key, Key::Open(_)))
        .cloned()
        .collect();
    let mut pass = Pass::new();
    let mut chunks = decisions.chunks(size).peekable();
    while let Some(chunk) = chunks.next() {
        let mut txn = txn();
        for Decision {
            name,
            plan,
            assignments,
        } in chunk
        {
            txn.guards.push(mirror.unchanged(Key::Unit(name.clone())));
            txn.writes
                .push((Key::Plan(name.clone()), plan.after.clone().map(Value::Plan)));
            for (id, edit) in assignments {
                let m = number(id);
                let order = edit.after.clone().map(Value::Assignment);
                txn.writes.push((Key::Assignment(m, name.clone()), order));
                if edit.after.is_none() {
                    txn.writes.push((Key::Status(m, name.clone()), None));
                    if mirror.get(&Key::Presence(m)).is_none() {
                        txn.guards.push((Key::Presence(m), 0));
                    }
                }
                if chunks.peek().is_some() && open.insert(Key::Open(m)) {
                    txn.writes.push((Key::Open(m), Some(Value::Number(1))));
                }
            }
        }
        pass.push_back((txn, chunk.to_vec()));
    }
    let closing = (!open.is_empty()).then(|| open.into_iter().map(|key| (key, None)).collect());
    pass.extend(closing.map(|writes| (Txn { writes, ..txn() }, Vec::new())));
    for (m, hold) in release
        .iter()
        .map(number)
        .filter_map(|m| Some((m, mirror.hold(m)?)))
    {
        let mut txn = txn();
        let released = Hold {
            stage: HoldStage::Released,
            ..hold.clone()
        };
        txn.guards.push(mirror.unchanged(Key::Hold(m)));
        txn.writes.push((Key::Hold(m), Some(Value::Hold(released))));
        pass.push_back((txn, Vec::new()));
    }
    pass
}

fn store(world: &mut World, m: M, writer: Writer, mut pass: Pass) {
    let Some((txn, decisions)) = pass.pop_front() else {
        return catch_up(world, m);
    };
    if world.mishap() {
        return agent::crash(world, m);
    }
    let releases = txn
        .writes
        .iter()
        .any(|(key, _)| matches!(key, Key::Hold(_)));
    request(
        world,
        m,
        move |world| Some(world.commit(writer, txn)),
        move |world, stored| {
            let Some(engine) = of(world, m) else { return };
            engine.stale = true;
            if !stored && !releases {
                let later = pass.drain(..).flat_map(|(_, decisions)| decisions);
                for decision in decisions.into_iter().chain(later) {
                    engine.cluster.revert(&decision);
                }
            }
            store(world, m, writer, pass);
        },
    );
}
