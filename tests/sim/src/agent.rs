//! Runs the planner's [`Driver`] in the world: it gets its turns, and may die in any of them.

use crate::engine::Engine;
use crate::history::{Fact, Local};
use crate::machine::in_this_boot;
use crate::member::{self, Member};
use crate::shell::{Output, SimShell};
use crate::systemd::Manager;
use crate::world::{M, Ms, World};
use fleet_model::{Hash, UnitName};
use fleet_planner::Time;
use fleet_planner::converge::{Driver, Event, Node, Notice, Turn};
use fleet_protocol::member::Assignments;
use std::collections::BTreeMap;

/// No honest piece of work takes this many rounds in a row.
const LIVELOCK: u32 = 1_000;

pub struct Agent {
    pub run: u64,
    pub member: Member,
    pub engine: Engine,
    driver: Driver,
    inbox: Vec<Message>,
    /// The digests that the driver was last sent.
    lists: BTreeMap<UnitName, Hash>,
    /// It has a connection to systemd.
    pub connected: bool,
    /// A turn is due or under way.
    turning: bool,
    rounds: u32,
    alarm: Option<Ms>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is a notice"
)]
enum Message {
    Assignments(Assignments),
    Lists(BTreeMap<UnitName, Hash>),
    NoContact,
    Notice(Notice),
}

impl Agent {
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for message in std::mem::take(&mut self.inbox) {
            match message {
                Message::Notice(notice) => notices.push(notice),
                other => self.inbox.push(other),
            }
        }
        notices
    }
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
        let (run, now) = (world.unique(), world.time());
        let machine = &world.machines[m];
        if machine.shutting_down {
            return;
        }
        let node = Node::recover(machine.snapshot.values().cloned(), machine.ledger.clone());
        let member = Member::new(world, m, node.holdings().cloned().collect());
        let mut driver = Driver::new(node, now);
        driver.suspect_disk();
        world.machines[m].agent = Some(Agent {
            run,
            member,
            engine: Engine::new(world, m),
            driver,
            inbox: Vec::new(),
            lists: BTreeMap::new(),
            connected: false,
            turning: false,
            rounds: 0,
            alarm: None,
        });
        wake(world, m);
        member::start(world, m);
    });
}

pub fn crash(world: &mut World, m: M) {
    if world.machines[m].agent.take().is_some() {
        let longest = [300, 2_000, 2_000, 12_000][world.rng.usize(..4)];
        let delay = world.rng.u64(1..longest);
        start_after(world, m, delay);
    }
}

pub fn assign(world: &mut World, m: M, assignments: Assignments) {
    send(world, m, Message::Assignments(assignments));
}

pub fn set_lists(world: &mut World, m: M, digests: BTreeMap<UnitName, Hash>) {
    if std::mem::replace(&mut of(world, m).lists, digests.clone()) != digests {
        send(world, m, Message::Lists(digests));
    }
}

pub fn lose_contact(world: &mut World, m: M) {
    send(world, m, Message::NoContact);
}

/// Sends a signal of systemd's, if an agent is connected to hear it.
pub fn notify(world: &mut World, m: M, notice: Notice) {
    let agent = world.machines[m].agent.as_mut();
    if let Some(agent) = agent.filter(|agent| agent.connected) {
        agent.connected = !matches!(notice, Notice::Lost);
        send(world, m, Message::Notice(notice));
    }
}

pub fn signal(world: &mut World, m: M, name: &UnitName, event: Event) {
    notify(world, m, Notice::Unit(name.clone(), event));
}

pub fn foreign_reload(world: &mut World, m: M) {
    Manager(world, m).reload();
}

fn send(world: &mut World, m: M, message: Message) {
    if let Some(agent) = &mut world.machines[m].agent {
        agent.inbox.push(message);
        wake(world, m);
    }
}

fn wake(world: &mut World, m: M) {
    if !std::mem::replace(&mut of(world, m).turning, true) {
        let delay = world.rng.u64(1..4);
        world.agent_after(m, delay, move |world| begin_turn(world, m));
    }
}

fn begin_turn(world: &mut World, m: M) {
    let (now, agent) = (world.time(), of(world, m));
    for message in agent.inbox.drain(..) {
        match message {
            Message::Assignments(it) => {
                (agent.driver).assign(&it.assignments, &it.aside, it.adopting, it.sequence, now);
                agent.driver.set_runs(it.runs);
            }
            Message::Lists(digests) => agent.driver.set_lists(digests),
            Message::NoContact => agent.driver.lose_contact(),
            Message::Notice(notice) => agent.driver.notice(notice, now),
        }
    }
    let Some((turn, _)) = drive(world, m, |driver, shell| driver.decide(shell)) else {
        return;
    };
    let agent = of(world, m);
    if !turn.has_actions() {
        agent.rounds = 0;
        return end_turn(world, m, turn);
    }
    agent.rounds += 1;
    if agent.rounds == LIVELOCK {
        return world.note(Fact::Livelock);
    }
    // systemd moves on between the decision and the deed.
    let delay = world.rng.u64(1..8);
    world.agent_after(m, delay, move |world| end_turn(world, m, turn));
}

fn end_turn(world: &mut World, m: M, turn: Turn) {
    let Some((wake_at, took)) = drive(world, m, |driver, shell| driver.carry_out(turn, shell))
    else {
        return;
    };
    let alarm = wake_at.map(|at: Time| at.as_nanos().div_ceil(1_000_000) as Ms);
    let (now, agent) = (world.now, of(world, m));
    if !agent.inbox.is_empty() || alarm.is_some_and(|at| at <= now) {
        return world.agent_after(m, took.max(1), move |world| begin_turn(world, m));
    }
    agent.turning = false;
    if std::mem::replace(&mut agent.alarm, alarm) != alarm
        && let Some(at) = alarm
    {
        world.agent_after(m, at - now, move |world| {
            if of(world, m).alarm == alarm {
                wake(world, m);
            }
        });
    }
}

/// Lets the driver work, and says how long that took. `None` if the agent has ended meanwhile.
fn drive<T>(
    world: &mut World,
    m: M,
    work: impl FnOnce(&mut Driver, &mut SimShell) -> T,
) -> Option<(T, Ms)> {
    let mut driver = std::mem::take(&mut of(world, m).driver);
    let mut shell = SimShell::new(world, m);
    let result = work(&mut driver, &mut shell);
    let (outputs, took, died) = (shell.outputs, shell.took, shell.died);
    of(world, m).driver = driver;
    for output in outputs {
        match output {
            _ if world.machines[m].agent.is_none() => {}
            Output::Arm(sequence) => member::arm(world, m, sequence),
            Output::Report(report) => member::report(world, m, report),
        }
    }
    if died {
        crash(world, m);
    }
    world.machines[m].agent.as_ref().map(|_| (result, took))
}
