//! Carries out the leader's actions in the world.

use crate::agent::{self, Agent};
use crate::history::Writer;
use crate::member::Member;
use crate::process::{Role, Runner, send};
use crate::store::id;
use crate::watch;
use crate::world::{FENCE_GRACE, M, TTL, World};
use fleet_planner::place::Settings;
use fleet_protocol::leader::{self, Action, Message};
use fleet_protocol::member;
use fleet_protocol::store::Result;
use std::time::Duration;

pub const SETTINGS: Settings = Settings {
    alone: false,
    agent_ttl: Duration::from_millis(TTL),
    fence_grace: Duration::from_millis(FENCE_GRACE),
};

pub struct Engine {
    runner: Runner<Self>,
    /// Its latest pass.
    writer: Writer,
}

impl Engine {
    pub fn new(world: &World, m: M) -> Self {
        Self {
            runner: Runner::new(leader::start(world.etcd.info(), id(m), SETTINGS)),
            writer: Writer::Engine { pass: 0, seen: 0 },
        }
    }
}

impl Role for Engine {
    type Message = Message;
    type Action = Action;

    fn runner(agent: &mut Agent) -> &mut Runner<Self> {
        &mut agent.engine.runner
    }

    fn writer(world: &mut World, m: M) -> Writer {
        agent::of(world, m).engine.writer
    }

    fn act(world: &mut World, m: M, action: Action) -> Result<()> {
        match action {
            Action::Watch(number, prefix) => {
                watch::close(world, m, "engine");
                watch::open(
                    world,
                    m,
                    "engine",
                    number,
                    prefix,
                    |world, m, number, notice| {
                        send::<Self>(world, m, Message::Store(number, notice));
                    },
                )?;
            }
            Action::Unwatch => watch::close(world, m, "engine"),
            Action::Doubt => send::<Member>(world, m, member::Message::Doubt),
            Action::Pass(seen) => {
                let pass = world.unique();
                agent::of(world, m).engine.writer = Writer::Engine { pass, seen };
            }
            // The rest is for the journal and the metrics.
            _ => {}
        }
        Ok(())
    }
}
