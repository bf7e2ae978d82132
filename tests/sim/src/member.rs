//! A machine's side of the store: its lease, `judge`, orders in and status out.

use crate::history::{Local, Writer};
use crate::store::{Key, Lease, Records, Revision, Txn, Value, Write};
use crate::world::{M, Ms, TTL, World};
use crate::{agent, engine, machine};
use fleet_model::{Assignment, Hold, UnitName};
use fleet_planner::converge::{NodeReport, Report};
use fleet_planner::trust::{StoreObservation, Trust, judge};
use std::collections::BTreeMap;
use std::rc::Rc;

const RETRY: Ms = 100;

#[derive(Default)]
pub struct Member {
    pub lease: Option<Lease>,
    pub contact_since: Option<Ms>,
    /// When the last acknowledged renewal was sent.
    renewed: Ms,
    /// Renewals of this lease keep fenced units alive.
    armed: bool,
    /// The store's epoch at the last read. Another one is a gap in the watch.
    epoch: u64,
    /// The highest revision seen from the cluster that the machine remembers.
    revision: Revision,
    stale: bool,
    /// It has one request under way at most, besides renewals.
    calling: bool,
    /// The last reading, if it is one to follow.
    following: Option<Orders>,
    report: Option<Report>,
    sequence: u64,
}

/// One reading of the machine's part of the store.
#[derive(Clone)]
pub struct Orders {
    view: Rc<Records>,
    adopting: bool,
}

fn of(world: &mut World, m: M) -> &mut Member {
    &mut agent::of(world, m).member
}

/// Keeps the machine present, for as long as its agent lives.
pub fn renew(world: &mut World, m: M) {
    let (sent, old) = (world.now, of(world, m).lease);
    let serve = move |world: &mut World| match old {
        Some(lease) => world.store.renew(lease, world.now).then_some(lease),
        None => Some(appear(world, m)),
    };
    world.call(m, serve, move |world, answer| {
        let (now, epoch, member) = (world.now, world.store.epoch, of(world, m));
        let delay = if let Some(Some(lease)) = answer {
            member.stale |= member.contact_since.is_none() || member.epoch != epoch;
            member.contact_since.get_or_insert(now);
            (member.lease, member.renewed) = (Some(lease), sent);
            extend_fence(world, m);
            step(world, m);
            (sent + TTL / 4).saturating_sub(now)
        } else {
            if answer.is_some() {
                (member.lease, member.armed) = (None, false);
            }
            break_off(world, m);
            RETRY
        };
        world.agent_after(m, delay, move |world| renew(world, m));
    });
}

fn appear(world: &mut World, m: M) -> Lease {
    let lease = world.unique();
    let old = world.store.records.number(&Key::Presence(m));
    world.store.leases.insert(lease, world.now + TTL);
    let mut writes = world.store.revoke(old);
    writes.retain(|(key, _)| *key != Key::Presence(m));
    let leaving = world.machines[m].shutting_down;
    writes.push((Key::Presence(m), Some(Value::Leased { lease, leaving })));
    if world.store.records.get(&Key::Cluster).is_none() {
        writes.push((Key::Cluster, Some(Value::Number(lease))));
    }
    world.write(Writer::Machine(m), writes);
    lease
}

fn extend_fence(world: &mut World, m: M) {
    let member = of(world, m);
    if member.armed {
        let until = member.renewed + TTL * 2 / 3;
        machine::extend_fence(world, m, until);
    }
}

/// Nothing is known of the store until a renewal succeeds.
pub fn break_off(world: &mut World, m: M) {
    let agent = agent::of(world, m);
    (agent.engine, agent.member.contact_since) = (None, None);
    stop_following(world, m);
}

fn stop_following(world: &mut World, m: M) {
    let agent = agent::of(world, m);
    (agent.member.following, agent.member.report) = (None, None);
    agent::lose_contact(world, m);
}

/// The watch has news.
pub fn notify(world: &mut World, m: M) {
    of(world, m).stale = true;
    world.agent_after(m, 1, move |world| step(world, m));
}

pub fn arm(world: &mut World, m: M, sequence: u64) {
    let member = of(world, m);
    if member.following.is_some() && member.sequence == sequence {
        member.armed = true;
        extend_fence(world, m);
    }
}

pub fn report(world: &mut World, m: M, news: NodeReport) {
    let member = of(world, m);
    let complete = |orders: &Orders| news.at_rest || !orders.adopting;
    if member.following.as_ref().is_some_and(complete) && member.sequence == news.sequence {
        member.report = Some(Report::clone(&news.report));
        step(world, m);
    }
}

fn step(world: &mut World, m: M) {
    let member = of(world, m);
    if member.calling || member.contact_since.is_none() {
        return;
    }
    if std::mem::take(&mut member.stale) {
        let read = move |world: &mut World| {
            let vacant = world.store.records.get(&Key::Leader).is_none();
            (world.store.epoch, vacant, world.store.records.part_of(m))
        };
        request(world, m, read, move |world, (epoch, vacant, view)| {
            if std::mem::replace(&mut of(world, m).epoch, epoch) != epoch {
                break_off(world, m);
                of(world, m).contact_since = Some(world.now);
            }
            engine::campaign(world, m, vacant);
            take_in(world, m, view);
        });
    } else if let (Some(report), Some(orders)) = (member.report.take(), member.following.clone()) {
        publish(world, m, &orders, report);
    }
}

fn request<T: 'static>(
    world: &mut World,
    m: M,
    serve: impl FnOnce(&mut World) -> T + 'static,
    then: impl FnOnce(&mut World, T) + 'static,
) {
    let member = of(world, m);
    let session = (member.lease, member.contact_since);
    member.calling = true;
    world.call(m, serve, move |world, answer| {
        let member = of(world, m);
        member.calling = false;
        match answer.filter(|_| session == (member.lease, member.contact_since)) {
            Some(answer) => then(world, answer),
            None => break_off(world, m),
        }
        step(world, m);
    });
}

fn take_in(world: &mut World, m: M, view: Records) {
    if of(world, m).lease != Some(view.number(&Key::Presence(m))) {
        return break_off(world, m);
    }
    let (cluster, receipt) = (
        view.number(&Key::Cluster).to_string(),
        view.number(&Key::Receipt(m)),
    );
    let holdings = agent::holdings(world, m);
    let agent = agent::of(world, m);
    let rewound = view.revision < agent.member.revision;
    let showing = StoreObservation {
        cluster: &cluster,
        receipt,
        hold: view.hold(m),
        rewound,
    };
    let adopting = match judge(&world.machines[m].membership, showing, &holdings) {
        Trust::Publish(hold) => return publish_hold(world, m, view, hold),
        Trust::Wait(_) => {
            // Nothing stops on hold.
            of(world, m).armed = true;
            extend_fence(world, m);
            return stop_following(world, m);
        }
        trust => trust == Trust::Adopt,
    };
    remember(world, m, &view, receipt);
    world.machines[m].membership.hold = None;
    let half_written = view.get(&Key::Open(m)).is_some();
    let assignments: BTreeMap<UnitName, Assignment> = view
        .assignments()
        .map(|(_, name, order)| (name.clone(), order.clone()))
        .collect();
    let orders = (!half_written).then(|| Orders {
        view: Rc::new(view),
        adopting,
    });
    let agent = agent::of(world, m);
    (agent.member.following, agent.member.report) = (orders.clone(), None);
    if orders.is_some() {
        agent.member.sequence += 1;
        let sequence = agent.member.sequence;
        agent::assign(
            world,
            m,
            assignments,
            Default::default(),
            adopting,
            sequence,
        );
    }
}

fn remember(world: &mut World, m: M, view: &Records, receipt: u64) {
    of(world, m).revision = view.revision;
    let membership = &mut world.machines[m].membership;
    membership.cluster = Some(view.number(&Key::Cluster).to_string());
    if std::mem::replace(&mut membership.receipt, receipt) != receipt {
        world.note_on(m, Local::Remembered(receipt));
    }
}

fn publish_hold(world: &mut World, m: M, view: Records, hold: Hold) {
    stop_following(world, m);
    world.machines[m].membership.hold = Some(hold.cause);
    let receipt = hold.receipt;
    let txn = Txn {
        guards: Vec::new(),
        writes: vec![(Key::Hold(m), Some(Value::Hold(hold)))],
    };
    commit(world, m, Rc::new(view), txn, receipt);
}

fn publish(world: &mut World, m: M, Orders { view, adopting }: &Orders, report: Report) {
    let mut txn = Txn::default();
    for (_, name, _) in view.assignments() {
        let (order, status) = (
            Key::Assignment(m, name.clone()),
            Key::Status(m, name.clone()),
        );
        let news = report
            .units
            .get(name)
            .filter(|new| view.status(m, name) != Some(new));
        let writes: Vec<Write> = match news {
            _ if report.released.contains(name) => vec![(order.clone(), None), (status, None)],
            Some(news) => vec![(status, Some(Value::Status(news.clone())))],
            None => continue,
        };
        txn.guards.push(view.unchanged(order));
        txn.writes.extend(writes);
    }
    if *adopting {
        txn.writes.push((Key::Hold(m), None));
    }
    let lease = view.number(&Key::Presence(m));
    let presence = Value::Leased {
        lease,
        leaving: report.shutting_down,
    };
    if view.get(&Key::Presence(m)) != Some(&presence) {
        txn.writes.push((Key::Presence(m), Some(presence)));
    }
    let stays = |(_, _, order): (M, _, &Assignment)| order.needs_lease();
    if !txn.writes.is_empty() {
        commit(
            world,
            m,
            view.clone(),
            txn,
            view.number(&Key::Receipt(m)) + 1,
        );
    } else if report.shutting_down && !view.assignments().any(stays) {
        let revoke = move |world: &mut World| {
            let writes = world.store.revoke(lease);
            world.write(Writer::Machine(m), writes);
        };
        world.call(m, revoke, |_, _| {});
        world.machines[m].agent = None;
    }
}

fn commit(world: &mut World, m: M, view: Rc<Records>, mut txn: Txn, receipt: u64) {
    txn.guards
        .extend([Key::Presence(m), Key::Hold(m)].map(|key| view.unchanged(key)));
    txn.writes
        .push((Key::Receipt(m), Some(Value::Number(receipt))));
    let serve = move |world: &mut World| world.commit(Writer::Machine(m), txn);
    request(world, m, serve, move |world, stored| {
        of(world, m).stale = true;
        if stored {
            remember(world, m, &view, receipt);
        }
    });
}
