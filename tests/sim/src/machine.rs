//! One machine: what is on its disk, what lasts until a reboot, and its power and fence.

use crate::agent::{self, Agent};
use crate::history::{Lists, Local};
use crate::systemd::{Manager, Systemd};
use crate::world::{FENCE_GRACE, M, Ms, World};
use fleet_generator::Entry;
use fleet_model::UnitName;
use fleet_planner::converge::{Ledger, Notice};
use fleet_protocol::member::Remembered;
use std::collections::{BTreeMap, BTreeSet};

/// How long an agent goes on trying to hand over, once the units have stopped.
const HAND_OVER: Ms = 2_000;

#[derive(Default)]
pub struct Machine {
    pub snapshot: BTreeMap<UnitName, Entry>,
    pub membership: Remembered,
    pub kept_lists: Lists,
    pub cut_until: Ms,
    pub flaky_until: Ms,
    /// Its watches bring nothing until then, though its requests are answered.
    pub lagging_until: Ms,
    /// Its writes time out, and reach the store then.
    pub writes_held_until: Ms,
    pub frozen_until: Ms,
    pub disk_full_until: Ms,

    /// Names this boot; `None` while the power is off.
    pub boot: Option<u64>,
    pub ledger: BTreeMap<UnitName, Ledger>,
    pub lists: Lists,
    /// How often each has been written.
    pub list_writings: BTreeMap<UnitName, u64>,
    /// The copies whose checks take the store to list them.
    pub listed: BTreeSet<UnitName>,
    pub systemd: Systemd,
    pub bus_down_until: Ms,
    pub shutting_down: bool,
    /// When the lease unit ends; 0 if it has not run in this boot.
    pub fence_until: Ms,
    pub agent: Option<Agent>,
}

impl Machine {
    pub fn run(&self) -> Option<u64> {
        self.agent.as_ref().map(|agent| agent.run)
    }
}

/// Does something later, unless the machine has lost power by then.
pub fn in_this_boot(world: &mut World, m: M, delay: Ms, action: impl FnOnce(&mut World) + 'static) {
    let boot = world.machines[m].boot;
    world.after(delay, move |world| {
        if boot.is_some() && world.machines[m].boot == boot {
            action(world);
        }
    });
}

pub fn boot(world: &mut World, m: M) {
    world.machines[m].boot = Some(world.unique());
    set_lists(world, m, world.machines[m].kept_lists.clone());
    let entries = world.machines[m].snapshot.values();
    let wanted = entries.filter(|entry| entry.boot && !entry.stopping);
    let wanted: Vec<UnitName> = wanted.map(|entry| entry.name.clone()).collect();
    Manager(world, m).reload();
    world.note_on(m, Local::Booted(wanted.clone()));
    for name in &wanted {
        // A unit that is merely wanted is left out if it cannot start.
        Manager(world, m).start(name).ok();
    }
    Manager(world, m).dispatch();
    let delay = world.rng.u64(1..1_500);
    agent::start_after(world, m, delay);
}

pub fn set_lists(world: &mut World, m: M, lists: Lists) {
    let machine = &mut world.machines[m];
    for (name, list) in &lists {
        let is_new = machine.lists.get(name) != Some(list);
        *machine.list_writings.entry(name.clone()).or_default() += u64::from(is_new);
    }
    if std::mem::replace(&mut machine.lists, lists.clone()) != lists {
        world.note_on(m, Local::Lists(lists));
    }
}

/// `off` is how long the machine stays off; `None` is for good.
pub fn cut_power(world: &mut World, m: M, off: Option<Ms>) {
    let Machine {
        snapshot,
        membership,
        kept_lists,
        disk_full_until,
        ..
    } = std::mem::take(&mut world.machines[m]);
    world.machines[m] = Machine {
        snapshot,
        membership,
        kept_lists,
        disk_full_until,
        ..Machine::default()
    };
    world.note_on(m, Local::PoweredOff);
    let until = off.map_or(Ms::MAX, |off| world.now + off);
    world.note_on(
        m,
        Local::Impaired {
            what: "is off",
            until,
        },
    );
    if let Some(off) = off {
        world.after(off, move |world| boot(world, m));
    }
}

pub fn shut_down(world: &mut World, m: M, off: Ms) {
    world.machines[m].shutting_down = true;
    world.note_on(
        m,
        Local::Impaired {
            what: "shuts down",
            until: world.now + 30_000,
        },
    );
    for name in world.machines[m].systemd.busy() {
        Manager(world, m).stop(&name, true);
    }
    // The jobs that a shutdown cancels end before it is announced.
    agent::notify(world, m, Notice::MayBeStopping);
    Manager(world, m).dispatch();
    power_off_when_idle(world, m, off);
}

fn power_off_when_idle(world: &mut World, m: M, off: Ms) {
    match world.machines[m].systemd.busy().is_empty() {
        true => {
            in_this_boot(world, m, HAND_OVER / 4, move |world| {
                crate::member::stop(world, m)
            });
            in_this_boot(world, m, HAND_OVER, move |world| {
                cut_power(world, m, Some(off))
            });
        }
        false => in_this_boot(world, m, 200, move |world| {
            power_off_when_idle(world, m, off)
        }),
    }
}

/// The snapshot cannot be written until then, also after a reboot.
pub fn fill_disk(world: &mut World, m: M, until: Ms) {
    let machine = &mut world.machines[m];
    machine.disk_full_until = machine.disk_full_until.max(until);
    let what = "has a full disk";
    world.note_on(m, Local::Impaired { what, until });
}

/// The agent cannot reach systemd until then, or the next boot. Units run on.
pub fn break_bus(world: &mut World, m: M, until: Ms) {
    let machine = &mut world.machines[m];
    machine.bus_down_until = machine.bus_down_until.max(until);
    let what = "has no D-Bus";
    world.note_on(m, Local::Impaired { what, until });
    agent::notify(world, m, Notice::Lost);
}

pub fn extend_fence(world: &mut World, m: M, until: Ms) {
    if until > world.now.max(world.machines[m].fence_until) {
        world.machines[m].fence_until = until;
        in_this_boot(world, m, until - world.now, move |world| {
            if world.machines[m].fence_until == until {
                trip_fence(world, m);
            }
        });
    }
}

pub fn trip_fence(world: &mut World, m: M) {
    world.note_on(m, Local::FenceTripped);
    world.machines[m].systemd.lease_failed = true;
    agent::notify(world, m, Notice::FenceTripped);
    let fenced = world.machines[m].systemd.busy_and_fenced();
    for name in &fenced {
        Manager(world, m).stop(name, false);
        Manager(world, m).kill_check(name);
    }
    Manager(world, m).dispatch();
    in_this_boot(world, m, FENCE_GRACE, move |world| {
        fenced.iter().for_each(|name| Manager(world, m).kill(name));
        Manager(world, m).dispatch();
    });
}
