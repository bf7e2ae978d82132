//! The shell around `converge`: it takes turns, and may die between any two actions.

use crate::engine::Engine;
use crate::history::{Fact, Local};
use crate::machine::in_this_boot;
use crate::member::{self, Member, Orders};
use crate::systemd::Manager;
use crate::world::{CALM, M, Ms, World};
use fleet_model::{Reason, UnitName};
use fleet_planner::converge::{Event, Node, Round, Task, converge, report};

/// No honest piece of work takes this many rounds in a row.
const LIVELOCK: u32 = 1_000;
const RELOAD: Ms = 200;

type Message = Box<dyn FnOnce(&mut Node)>;

pub struct Agent {
    pub run: u64,
    pub member: Member,
    pub engine: Option<Engine>,
    pub node: Node,
    inbox: Vec<Message>,
    /// The last orders in the inbox, or taken from it.
    pub orders: Option<Orders>,
    /// A turn is due or under way.
    turning: bool,
    rounds: u32,
    alarm: Option<Ms>,
}

pub fn of(world: &mut World, m: M) -> &mut Agent {
    world.machines[m]
        .agent
        .as_mut()
        .expect("only a live agent's actions run")
}

pub fn start_after(world: &mut World, m: M, delay: Ms) {
    world.note_on(
        m,
        Local::Impaired {
            what: "has no agent",
            until: world.now + delay,
        },
    );
    in_this_boot(world, m, delay, move |world| {
        let (run, now) = (world.unique(), world.now);
        let machine = &mut world.machines[m];
        if machine.shutting_down {
            return;
        }
        let mut node = Node::recover(machine.snapshot.values().cloned(), machine.ledger.clone());
        if (1..=now).contains(&machine.fence_until) {
            node.fence_tripped();
        }
        machine.agent = Some(Agent {
            run,
            member: Member::default(),
            engine: None,
            node,
            inbox: Vec::new(),
            orders: None,
            turning: false,
            rounds: 0,
            alarm: None,
        });
        wake(world, m);
        member::renew(world, m);
    });
}

pub fn crash(world: &mut World, m: M) {
    if world.machines[m].agent.take().is_some() {
        let longest = [300, 2_000, 2_000, 12_000][world.rng.usize(..4)];
        let delay = world.rng.u64(1..longest);
        start_after(world, m, delay);
    }
}

/// Leaves the node a message, if there is an agent to hear it.
pub fn tell(world: &mut World, m: M, message: impl FnOnce(&mut Node) + 'static) {
    if let Some(agent) = &mut world.machines[m].agent {
        agent.inbox.push(Box::new(message));
        wake(world, m);
    }
}

pub fn signal(world: &mut World, m: M, name: &UnitName, event: Event) {
    let (name, now) = (name.clone(), world.time());
    tell(world, m, move |node| node.observe(&name, event, now));
}

fn wake(world: &mut World, m: M) {
    if !std::mem::replace(&mut of(world, m).turning, true) {
        let delay = world.rng.u64(1..4);
        world.agent_after(m, delay, move |world| turn(world, m));
    }
}

fn turn(world: &mut World, m: M) {
    let (now, machine) = (world.time(), &mut world.machines[m]);
    let Some(agent) = &mut machine.agent else {
        return;
    };
    for message in agent.inbox.drain(..) {
        message(&mut agent.node);
    }
    for inquiry in agent.node.inquiries() {
        let (seen, source) = machine.systemd.inspect(&inquiry.name);
        let event = Event::Inspected(seen, inquiry.source.then_some(source));
        agent.node.observe(&inquiry.name, event, now);
    }
    let round = converge(&agent.node, now);
    if !round.has_actions() {
        (agent.turning, agent.rounds) = (false, 0);
        let account = agent
            .orders
            .clone()
            .map(|orders| (orders, report(&agent.node, now)));
        set_alarm(world, m, round.wake_at.map(|at| at.as_millis() as Ms));
        return member::settled(world, m, account);
    }
    agent.rounds += 1;
    if agent.rounds == LIVELOCK {
        return world.note(Fact::Livelock);
    }
    // systemd moves on between the decision and the deed.
    let delay = world.rng.u64(1..8);
    world.agent_after(m, delay, move |world| match act(world, m, round) {
        Some(delay) => world.agent_after(m, delay, move |world| turn(world, m)),
        None => crash(world, m),
    });
}

fn set_alarm(world: &mut World, m: M, alarm: Option<Ms>) {
    let old = std::mem::replace(&mut of(world, m).alarm, alarm);
    if let Some(at) = alarm.filter(|_| old != alarm) {
        world.agent_after(m, at - world.now, move |world| {
            if of(world, m).alarm == alarm {
                wake(world, m);
            }
        });
    }
}

pub fn foreign_reload(world: &mut World, m: M) {
    Manager(world, m).reload();
    tell(world, m, Node::systemd_reloaded);
}

/// Tells the node how an action went. `None` if the agent dies first.
fn done(world: &mut World, m: M, name: &UnitName, event: Event) -> Option<()> {
    Manager(world, m).dispatch();
    if world.mishap() {
        foreign_reload(world, m);
    }
    let now = world.time();
    (!world.mishap()).then(|| of(world, m).node.observe(name, event, now))
}

/// Carries out a round, and says how long that took. `None` if the agent dies meanwhile.
fn act(world: &mut World, m: M, round: Round) -> Option<Ms> {
    for (name, requires) in &round.history {
        let history = world.machines[m].systemd.history(name, requires);
        done(world, m, name, Event::History(history))?;
    }
    let disk_full = world.mishap();
    for (name, entry) in round.save.iter().filter(|_| !disk_full) {
        let snapshot = &mut world.machines[m].snapshot;
        match entry {
            Some(entry) => snapshot.insert(name.clone(), entry.clone()),
            None => snapshot.remove(name),
        };
        let counters = entry.as_ref().map(|entry| (entry.start, entry.stop));
        world.note_on(m, Local::Saved(name.clone(), counters));
    }
    for (name, entry) in round.save {
        let event = match disk_full {
            true => Event::Failed(
                Task::Save,
                Reason::DiskTrouble {
                    error: "full".into(),
                },
            ),
            false => Event::Saved(entry),
        };
        done(world, m, &name, event)?;
    }
    for (name, record) in round.record {
        let ledger = &mut world.machines[m].ledger;
        match &record {
            Some(record) => ledger.insert(name.clone(), record.clone()),
            None => ledger.remove(&name),
        };
        done(world, m, &name, Event::Recorded(record))?;
    }
    for name in &round.write {
        let event = if world.mishap() || world.mishap() {
            Event::Failed(
                Task::Write,
                Reason::DiskTrouble {
                    error: "full".into(),
                },
            )
        } else {
            Manager(world, m).add_file(name);
            Event::Written
        };
        done(world, m, name, event)?;
    }
    for stop in &round.stop {
        world.note_on(m, Local::AskedStop(stop.name.clone()));
        let job = Manager(world, m).stop(&stop.name, stop.removal.is_some());
        let event = answer(world, job);
        done(world, m, &stop.name, event)?;
    }
    for start in &round.start {
        if start.reset {
            Manager(world, m).reset_failed(&start.name);
        }
        world.note_on(m, Local::AskedStart(start.name.clone()));
        let event = match Manager(world, m).start(&start.name) {
            Ok(job) => answer(world, job),
            Err(reason) => Event::Failed(Task::Start, reason),
        };
        done(world, m, &start.name, event)?;
    }
    for name in &round.reset_failed {
        Manager(world, m).reset_failed(name);
        done(world, m, name, Event::Reset)?;
    }
    for name in &round.probe {
        let settled = world.now >= CALM || world.rng.u8(..4) != 0;
        done(world, m, name, Event::Probed { settled })?;
    }
    if round.reload.is_empty() {
        return Some(1);
    }
    Manager(world, m).reload();
    let now = world.time();
    (!world.mishap()).then(|| of(world, m).node.reload_done(now))?;
    Some(RELOAD)
}

fn answer(world: &mut World, job: u32) -> Event {
    match world.mishap() {
        true => Event::Unanswered,
        false => Event::Queued(job),
    }
}
