//! What one machine does next.
//!
//! A turn goes: tell the [`Node`] what happened, answer its [`Node::inquiries`], call
//! [`converge`], and carry out the [`Round`] in the order of its fields, telling the node how
//! each action went. Turns repeat until a round has no actions. Each unit takes one small step a
//! round, chosen from durable state, so an agent may die between any two actions.
//!
//! The [`Driver`] takes those turns against a [`Shell`]: the agent's, or the simulator's.

mod act;
mod driver;
mod files;
mod fitness;
mod keep;
mod leave;
mod links;
mod local;
mod nature;
mod node;
mod observed;
mod pace;
mod readiness;
mod report;
mod shell;
mod unit;

pub use driver::{Driver, NodeReport, Turn};
pub use files::{
    CONFIRMED_DIR, CREDENTIALS_DIR, DROP_IN, LEASE_UNIT, STOPPING_DIR, credentials_of,
};
pub use node::{Event, Node, Task};
pub use observed::{History, Inquiry, Job, JobKind, Ledger, Origin, Reached, Run, Seen, Source};
pub use report::{Report, report};
pub use shell::{Disk, Lost, Notice, Refusable, Shell, Systemd};

use crate::Time;
use fleet_generator::Entry;
use fleet_model::{Cause, UnitName};
use links::Links;
use unit::Next;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Round {
    /// Ask systemd about a unit's past, given the units that it requires.
    pub history: Vec<(UnitName, Vec<UnitName>)>,
    /// Changes to the snapshot, made in one atomic write. `None` removes the unit.
    pub save: Vec<(UnitName, Option<Entry>)>,
    /// Changes to the ledger, and so to the gates. `None` removes the unit.
    pub record: Vec<(UnitName, Option<Ledger>)>,
    /// Add these units' files from the snapshot, then make systemd look.
    pub write: Vec<UnitName>,
    /// Remove fleet 1.0's links to these units.
    pub unlink: Vec<UnitName>,
    pub stop: Vec<Stop>,
    pub start: Vec<Start>,
    pub reset_failed: Vec<UnitName>,
    /// Ask whether the main process has got past starting up.
    pub probe: Vec<UnitName>,
    /// The units that wait for a daemon-reload. One serves them all.
    pub reload: Vec<UnitName>,
    /// When to take a turn even if nothing happens.
    pub wake_at: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Stop {
    pub name: UnitName,
    /// Why the unit is being removed or replaced; then no start may cancel the stop.
    /// `None` for a stop that leaves the unit loaded.
    pub removal: Option<Cause>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Start {
    pub name: UnitName,
    /// Clear the start limit first: it guards against crash loops, not against operators.
    pub reset: bool,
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
        let name = name.clone();
        match next {
            Next::History(requires) => round.history.push((name, requires)),
            Next::Save(entry) => round.save.push((name, entry)),
            Next::Record(ledger) => round.record.push((name, ledger)),
            Next::Write => round.write.push(name),
            Next::Unlink => round.unlink.push(name),
            Next::Stop(removal) => round.stop.push(Stop { name, removal }),
            Next::Start { reset } => round.start.push(Start { name, reset }),
            Next::ResetFailed => round.reset_failed.push(name),
            Next::Probe => round.probe.push(name),
            Next::Reload => round.reload.push(name),
            Next::Rest(_, Some(at)) => {
                round.wake_at = Some(round.wake_at.map_or(at, |other| other.min(at)));
            }
            Next::Rest(_, None) | Next::Gone => {}
        }
    }
    // A unit that a stop takes down must have noted that first, or nothing would bring it back.
    let noting = |(name, _): &(UnitName, _)| links.falls_with(name).is_some();
    if !round.stop.is_empty() && round.record.iter().any(noting) {
        round.stop.clear();
    }
    // Units that are a quick step behind may need the reload too.
    if !(round.save.is_empty() && round.record.is_empty() && round.unlink.is_empty()) {
        round.reload.clear();
    }
    round
}
