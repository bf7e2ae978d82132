//! What one machine does next.
//!
//! A turn goes: tell the [`Node`] what happened, answer its [`Node::inquiries`], call
//! [`converge`], and carry out the [`Round`] in the order of its fields, telling the node how
//! each action went. Turns repeat until a round has no actions. Each unit takes one small step a
//! round, chosen from durable state, so an agent may die between any two actions.
//!
//! The [`Driver`] takes those turns against a [`Shell`]: the agent's, or the simulator's.

mod act;
mod assets;
pub mod change;
mod check;
mod containers;
mod dependents;
mod driver;
mod files;
mod finish;
mod fitness;
mod helpers;
mod in_place;
mod keep;
mod leave;
mod links;
mod local;
mod nature;
mod node;
mod observed;
mod once;
mod order;
mod pace;
mod ports;
mod readiness;
mod refresh;
mod report;
mod restarts;
mod secrets;
mod shell;
mod triggers;
mod unit;

pub use driver::{Driver, NodeReport, Turn};
pub use files::{
    CONFIRMED_DIR, CREDENTIALS_DIR, DROP_IN, HELD_DIR, LEASE_UNIT, ONCE_DIR, STOPPING_DIR,
    credentials_of, deferrer_of,
};
pub use helpers::{ADDRESS_FILE, ENDPOINTS_DIR, LISTED_DIR, ROUTES_DIR};
pub use node::{Event, Node, Task};
pub use observed::{
    Check, CheckState, Dependents, Fallen, History, Inquiry, Job, JobKind, Ledger, Origin, Reached,
    Reloading, Run, Seen, Source,
};
pub use report::{Report, report};
pub use shell::{Disk, Lost, Notice, Refusable, Shell, Systemd};

use crate::Time;
use fleet_generator::Entry;
use fleet_model::assets::Asset;
use fleet_model::{Cause, Hash, UnitName};
use links::Links;
use unit::Next;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Round {
    /// Ask systemd about a unit's past, given the units that it requires.
    pub history: Vec<(UnitName, Vec<UnitName>)>,
    /// Ask systemd what would stop along with these units.
    pub dependents: Vec<UnitName>,
    /// Ask systemd which units failed to start at boot for these units' gates.
    pub turned_away: Vec<UnitName>,
    /// Get these units' assets onto the machine. That may take long, and ends with an event.
    pub fetch: Vec<(UnitName, Vec<Asset>)>,
    /// The same, for versions that the units are yet to be given.
    pub fetch_ahead: Vec<(UnitName, Asset)>,
    /// Changes to the snapshot, made in one atomic write. `None` removes the unit.
    pub save: Vec<(UnitName, Option<Entry>)>,
    /// Changes to the ledger, and so to the gates. `None` removes the unit.
    pub record: Vec<(UnitName, Option<Ledger>)>,
    /// Add these units' files from the snapshot, then make systemd look.
    pub write: Vec<UnitName>,
    /// Remove fleet 1.0's links to these units.
    pub unlink: Vec<UnitName>,
    /// Replace or remove these units' files, and ask whether systemd still has the old ones.
    pub swap: Vec<UnitName>,
    /// Defer the starts of each unit, and of the units listed with it.
    pub defer: Vec<(UnitName, Vec<UnitName>)>,
    pub resume: Vec<UnitName>,
    pub stop: Vec<Stop>,
    pub start: Vec<Start>,
    /// Start what each unit's stop took down.
    pub bring_back: Vec<(UnitName, Vec<UnitName>)>,
    pub reset_failed: Vec<UnitName>,
    /// Run these services' `ExecReload=`, for the lists and settings that have this digest.
    pub refresh: Vec<(UnitName, Hash)>,
    /// Ask whether these services have got past starting up.
    pub probe: Vec<UnitName>,
    /// The units that wait for a daemon-reload. One serves them all.
    pub reload: Vec<UnitName>,
    /// When to take a turn even if nothing happens.
    pub wake_at: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Stop {
    pub name: UnitName,
    /// Why the unit is being removed or replaced. `None` for a stop that leaves the unit loaded.
    pub removal: Option<Cause>,
    pub mode: StopMode,
    /// Refuse the stop while this unit of the machine's own runs. The start after it would fail.
    pub unless_running: Option<UnitName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    Plain,
    /// No start may cancel the stop.
    Irreversible,
    /// A deferred start has cancelled the last stop. This one reaches only the dependents that
    /// still run, or it would cancel that start in turn, and the trigger would fire again.
    SparingDeferred,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub name: UnitName,
    /// Clear the start limit first: it guards against crash loops, not against operators.
    pub reset: bool,
    /// It had been pulled in, so `RefuseManualStart=` does not bind this start.
    pub as_dependency: bool,
}

impl Round {
    pub fn has_actions(&self) -> bool {
        let rest = Self {
            wake_at: self.wake_at,
            ..Self::default()
        };
        *self != rest
    }
}

pub fn converge(node: &Node, now: Time) -> Round {
    let links = Links::of(node);
    let mut round = Round::default();
    for (name, local) in &node.units {
        let next = unit::next(name, local, node, &links, now);
        (round.fetch_ahead).extend(local.to_fetch_ahead().map(|it| (name.clone(), it)));
        let name = name.clone();
        match next {
            Next::History(requires) => round.history.push((name, requires)),
            Next::Fetch(assets) => round.fetch.push((name, assets)),
            Next::Save(entry) => round.save.push((name, entry)),
            Next::Record(ledger) => round.record.push((name, ledger)),
            Next::Write => round.write.push(name),
            Next::Unlink => round.unlink.push(name),
            Next::Stop(removal) => {
                let is_overtaken =
                    (local.seen.as_ref()).is_some_and(|it| it.has_job(JobKind::Start));
                let mode = match (local.memo.deferred, &removal) {
                    (true, _) if is_overtaken => StopMode::SparingDeferred,
                    // systemd fails a trigger whose start meets an irreversible stop.
                    (true, _) | (false, None) => StopMode::Plain,
                    (false, Some(_)) => StopMode::Irreversible,
                };
                let own = removal
                    .as_ref()
                    .and(triggers::own_unit_in_the_way(local, node));
                round.stop.push(Stop {
                    name,
                    removal,
                    mode,
                    unless_running: own.cloned(),
                });
            }
            Next::AskDependents => round.dependents.push(name),
            Next::AskTurnedAway => round.turned_away.push(name),
            Next::Defer(others) => round.defer.push((name, others)),
            Next::Resume => round.resume.push(name),
            Next::BringBack(others) => round.bring_back.push((name, others)),
            Next::Swap => round.swap.push(name),
            Next::Start { reset } => round.start.push(Start {
                name,
                reset,
                as_dependency: false,
            }),
            Next::ResetFailed => round.reset_failed.push(name),
            Next::Refresh(digest) => round.refresh.push((name, digest)),
            Next::Probe => round.probe.push(name),
            Next::Reload => round.reload.push(name),
            Next::Rest(_, Some(at)) => {
                round.wake_at = Some(round.wake_at.map_or(at, |other| other.min(at)));
            }
            Next::Rest(_, None) | Next::AwaitItsUnit | Next::Gone => {}
        }
    }
    // A unit that a stop takes down must have noted that first, or nothing would bring it back.
    let noting = |(name, _): &(UnitName, _)| links.falls_with(name).is_some();
    if !round.stop.is_empty() && round.record.iter().any(noting) {
        round.stop.clear();
    }
    // Units that are a quick step behind may need the reload too.
    let is_writing = !(round.save.is_empty() && round.record.is_empty() && round.unlink.is_empty());
    if is_writing || !(round.swap.is_empty() && round.reset_failed.is_empty()) {
        round.reload.clear();
    }
    round
}
