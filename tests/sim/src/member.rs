//! Carries out the member's actions in the world, and renews its lease.

use crate::agent::{self, Agent};
use crate::catalog::capacity;
use crate::engine::Engine;
use crate::history::{Local, Writer};
use crate::process::{self, Role, Runner, ms, send};
use crate::store::{address, id};
use crate::world::{FENCE_GRACE, M, TTL, World};
use crate::{machine, watch};
use fleet_model::{Hash, Machine, Resources, UnitName};
use fleet_planner::converge::NodeReport;
use fleet_protocol::leader;
use fleet_protocol::lease::{Contact, LeaseChange};
use fleet_protocol::member::{self, Action, Message, Setup};
use fleet_protocol::process::Input;
use fleet_protocol::store::{Error, Lease, Request, Result};
use std::collections::BTreeSet;
use std::time::Duration;

pub struct Member {
    runner: Runner<Self>,
    pub contact: Contact,
    /// The lease of each set of assignments that the node has had, from the first on.
    leases: Vec<Lease>,
    /// A renewal is due or under way.
    renewing: bool,
}

impl Member {
    pub fn new(world: &World, m: M, holdings: BTreeSet<UnitName>) -> Self {
        let (machine, ttl) = (&world.machines[m], Duration::from_millis(TTL));
        let setup = Setup {
            id: id(m),
            alone: false,
            ttl,
            fence_grace: Duration::from_millis(FENCE_GRACE),
            machine: Machine {
                ip: address(m).to_string(),
                boot_id: machine.boot.unwrap_or(0).to_string(),
                capacity: Resources {
                    memory: capacity(m) << 30,
                    cpu: 0,
                },
                ..Machine::default()
            },
            remembered: machine.membership.clone(),
            holdings,
        };
        Self {
            runner: Runner::new(member::start(world.etcd.info(), setup)),
            contact: Contact::new(ttl),
            leases: Vec::new(),
            renewing: false,
        }
    }
}

impl Role for Member {
    type Message = Message;
    type Action = Action;

    fn runner(agent: &mut Agent) -> &mut Runner<Self> {
        &mut agent.member.runner
    }

    fn writer(_: &mut World, m: M) -> Writer {
        Writer::Machine(m)
    }

    fn act(world: &mut World, m: M, action: Action) -> Result<()> {
        match action {
            Action::Watch(number, prefix) => {
                watch::open(
                    world,
                    m,
                    "member",
                    number,
                    prefix,
                    |world, m, number, notice| {
                        send::<Self>(world, m, Message::Store(number, notice));
                    },
                )?;
            }
            Action::EndWatch(number) => watch::end(world, m, "member", number),
            Action::Lists(lists) => write_lists(world, m, lists),
            Action::Listed(names) => world.machines[m].listed = names,
            Action::Unwatch => watch::close(world, m, "member"),
            Action::Save(_) if world.now < world.machines[m].disk_full_until => {
                return Err(Error::Full("the disk is full".into()));
            }
            Action::Save(remembered) => {
                world.note_on(m, Local::Remembered(remembered.membership.receipt));
                world.machines[m].membership = remembered;
            }
            Action::Lease(change) => change_lease(world, m, change),
            Action::Assign(sent) => {
                agent::of(world, m).member.leases.push(sent.lease);
                agent::assign(world, m, sent);
            }
            Action::NoContact => agent::lose_contact(world, m),
            Action::Session(lease) => send::<Engine>(world, m, leader::Message::Session(lease)),
            // These are for questions, the journal and the status line.
            Action::Foreign(_)
            | Action::Standing(_)
            | Action::Hold(_)
            | Action::Retrying(_)
            | Action::Released(..)
            | Action::Warn(_) => {}
        }
        Ok(())
    }

    fn ended(world: &mut World, m: M) {
        agent::crash(world, m);
    }
}

/// A boot begins with the last lists that had a copy.
fn write_lists(world: &mut World, m: M, lists: member::Lists) {
    let discovered = Vec::from_iter(lists.discovered.keys().cloned());
    let routes = lists.forwarded.into_iter().map(|(name, it)| (name, it.1));
    let mut files = lists.discovered;
    files.extend(routes);
    let machine = &mut world.machines[m];
    if lists.is_partial {
        files = machine.lists.clone().into_iter().chain(files).collect();
    }
    if !lists.is_shutting_down && world.now >= machine.disk_full_until {
        let kept = &mut machine.kept_lists;
        kept.retain(|name, _| files.contains_key(name));
        kept.extend(files.clone().into_iter().filter(|it| !it.1.is_empty()));
    }
    machine::set_lists(world, m, files);
    let digest = |name: UnitName| {
        let writing = world.machines[m].list_writings[&name];
        (name, Hash::of(&writing.to_le_bytes()))
    };
    let digests = discovered.into_iter().map(digest).collect();
    agent::set_lists(world, m, digests);
}

pub fn start(world: &mut World, m: M) {
    world.agent_after(m, 1, move |world| {
        process::step::<Engine>(world, m, Input::Start)
    });
    world.agent_after(m, 1, move |world| {
        process::step::<Member>(world, m, Input::Start)
    });
}

/// The agent is asked to end. Unless the machine is shutting down, systemd starts it again.
pub fn stop(world: &mut World, m: M) {
    send::<Engine>(world, m, leader::Message::Stop);
    send::<Member>(world, m, Message::Stop);
}

/// The node has closed the gates for the assignments with this number.
pub fn arm(world: &mut World, m: M, sequence: u64) {
    let lease = agent::of(world, m).member.leases[sequence as usize - 1];
    change_lease(world, m, LeaseChange::Arm(lease));
}

pub fn report(world: &mut World, m: M, report: NodeReport) {
    send::<Member>(world, m, Message::Report(report));
}

fn change_lease(world: &mut World, m: M, change: LeaseChange) {
    let now = world.time();
    agent::of(world, m).member.contact.change(change, now);
    follow_contact(world, m);
}

fn follow_contact(world: &mut World, m: M) {
    let (now, member) = (world.now, &mut agent::of(world, m).member);
    let fence_until = member.contact.fence_until();
    if let Some((lease, at)) = member.contact.due().filter(|_| !member.renewing) {
        member.renewing = true;
        world.agent_after(m, ms(at).saturating_sub(now), move |world| {
            renew(world, m, lease)
        });
    }
    if let Some(until) = fence_until {
        machine::extend_fence(world, m, ms(until));
    }
}

fn renew(world: &mut World, m: M, lease: Lease) {
    let sent = world.time();
    let member = &mut agent::of(world, m).member;
    if member.contact.lease() != Some(lease) {
        member.renewing = false;
        return follow_contact(world, m);
    }
    world.call(
        m,
        Writer::Machine(m),
        Request::Renew(lease),
        move |world, reply| {
            let (now, answer, member) = (
                world.time(),
                reply.map(drop),
                &mut agent::of(world, m).member,
            );
            member.renewing = false;
            if member.contact.renewed(lease, sent, &answer, now) {
                send::<Engine>(world, m, leader::Message::Wake);
            }
            send::<Member>(world, m, Message::Renewed(lease, answer));
            follow_contact(world, m);
        },
    );
}
