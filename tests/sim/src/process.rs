//! Steps one of an agent's processes, and carries its requests over the network.

use crate::agent::{self, Agent};
use crate::history::Writer;
use crate::world::{M, Ms, World};
use fleet_planner::Time;
use fleet_protocol::link::Now;
use fleet_protocol::process::{Input, Next, Process};
use fleet_protocol::store::Result;

pub trait Role: Sized + 'static {
    type Message: 'static;
    type Action: 'static;

    fn runner(agent: &mut Agent) -> &mut Runner<Self>;
    fn writer(world: &mut World, m: M) -> Writer;
    fn act(world: &mut World, m: M, action: Self::Action) -> Result<()>;
    fn ended(_world: &mut World, _m: M) {}
}

pub struct Runner<R: Role> {
    process: Process<R::Message, R::Action>,
    inbox: Vec<R::Message>,
    /// It waits for messages, and has not been woken.
    asleep: bool,
    alarm: Option<Ms>,
}

impl<R: Role> Runner<R> {
    pub fn new(process: Process<R::Message, R::Action>) -> Self {
        Self {
            process,
            inbox: Vec::new(),
            asleep: false,
            alarm: None,
        }
    }
}

pub fn ms(time: Time) -> Ms {
    time.as_nanos().div_ceil(1_000_000) as Ms
}

/// Leaves the process a message, if there is an agent.
pub fn send<R: Role>(world: &mut World, m: M, message: R::Message) {
    if let Some(agent) = &mut world.machines[m].agent {
        R::runner(agent).inbox.push(message);
        wake::<R>(world, m);
    }
}

fn wake<R: Role>(world: &mut World, m: M) {
    if std::mem::take(&mut R::runner(agent::of(world, m)).asleep) {
        let delay = world.rng.u64(1..3);
        world.agent_after(m, delay, move |world| {
            let messages = std::mem::take(&mut R::runner(agent::of(world, m)).inbox);
            step::<R>(world, m, Input::Messages(messages));
        });
    }
}

pub fn step<R: Role>(world: &mut World, m: M, input: Input<R::Message>) {
    let now = world.clocks();
    let agent = agent::of(world, m);
    let contact_since = agent.member.contact.unbroken_since(now.time);
    let effects = R::runner(agent).process.step(
        input,
        Now {
            contact_since,
            ..now
        },
    );
    let mut outcome = Ok(());
    for action in effects.actions {
        outcome = R::act(world, m, action);
    }
    match effects.next {
        Next::Request(_) if world.mishap() && world.rng.u8(..4) == 0 => agent::crash(world, m),
        Next::Request(request) => {
            let writer = R::writer(world, m);
            world.call(m, writer, request, move |world, reply| {
                step::<R>(world, m, Input::Reply(reply))
            });
        }
        Next::Outcome => world.agent_after(m, 1, move |world| {
            step::<R>(world, m, Input::Outcome(outcome))
        }),
        Next::Messages(until) => sleep::<R>(world, m, until.map(ms)),
        Next::End => R::ended(world, m),
    }
}

fn sleep<R: Role>(world: &mut World, m: M, until: Option<Ms>) {
    let (now, runner) = (world.now, R::runner(agent::of(world, m)));
    runner.asleep = true;
    if !runner.inbox.is_empty() || until.is_some_and(|at| at <= now) {
        return wake::<R>(world, m);
    }
    if std::mem::replace(&mut runner.alarm, until) != until
        && let Some(at) = until
    {
        world.agent_after(m, at - now, move |world| {
            if R::runner(agent::of(world, m)).alarm == until {
                wake::<R>(world, m);
            }
        });
    }
}
