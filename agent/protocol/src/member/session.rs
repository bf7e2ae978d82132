//! The machine's part of the store, read under a lease and followed without a gap.

use super::lists::Watches;
use super::runs::KnownRuns;
use super::{Action, Message};
use crate::process::Port;
use crate::schema::{Key, Receipt, decode};
use crate::store::{Change, Lease, Revision};
use fleet_model::serving::{Endpoint, Serving};
use fleet_model::{
    Assignment, Hold, HoldCause, HoldStage, Machine, MachineId, Rules, RulesVersion, Sparse,
    Status, UnitName, UnknownWord,
};
use fleet_planner::trust::Trust;
use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Session {
    pub id: MachineId,
    pub lease: Lease,
    pub cluster: String,
    pub read_at: Revision,
    /// The store has lost something that this agent has seen in it.
    pub rewound: bool,
    /// `None` if it cannot be read, and so is to be written again.
    pub presence: Option<Machine>,
    pub presence_at: Revision,
    pub assignments: BTreeMap<UnitName, Known>,
    /// Units whose assignments cannot be read.
    pub unreadable: BTreeSet<UnitName>,
    pub half_written: bool,
    pub hold: Option<(Hold, Revision)>,
    /// With the revision that wrote it.
    pub receipt: Option<(Receipt, Revision)>,
    pub published: BTreeMap<UnitName, Box<Status>>,
    /// The machine's endpoints in the store. `None` is one that cannot be read.
    pub listed: BTreeMap<UnitName, Option<Endpoint>>,
    pub watches: Watches,
    pub runs: BTreeMap<UnitName, KnownRuns>,
    /// The jobs whose records are watched, since they could not be read.
    pub watched_runs: BTreeSet<UnitName>,
    /// `None` until the store is judged, and again when its hold changes.
    pub trust: Option<Trust>,
    /// The node has not had the assignments as they are now.
    pub unsent: bool,
    /// The number of the first assignments that were sent with this trust.
    pub first_sequence: u64,
    /// The leader knows of this session.
    pub announced: bool,
}

pub(super) struct Known {
    pub assignment: Box<Assignment>,
    pub revision: Revision,
    /// The number of the first assignments sent to the node that have it.
    pub sequence: u64,
    pub serving: Sparse<Serving>,
    pub runs_once: bool,
}

impl Known {
    fn new(
        name: &UnitName,
        assignment: Box<Assignment>,
        revision: Revision,
        sequence: u64,
    ) -> Self {
        let unit = Some(&assignment.unit).filter(|it| it.extras.rules >= RulesVersion::SERVING);
        let rules = unit
            .map(|it| Rules::of(name, &it.file()))
            .unwrap_or_default();
        Self {
            assignment,
            revision,
            sequence,
            runs_once: rules.start.once,
            serving: rules.serving,
        }
    }
}

/// A change that no agent makes while the machine is present. It is no instruction to stop
/// anything: the store must be read and judged afresh.
pub(super) enum Surprise {
    /// The machine's presence is gone.
    Absent,
    /// Its receipt is not the one that this session wrote.
    Receipt,
    /// A live assignment is gone, with no tombstone.
    Robbed,
}

impl Session {
    pub fn is_followed(&self) -> bool {
        matches!(self.trust, Some(Trust::Follow | Trust::Adopt))
    }

    pub fn has_news_for_node(&self) -> bool {
        self.is_followed() && !self.half_written && self.unsent
    }

    pub fn receipt_number(&self) -> u64 {
        self.receipt.map_or(0, |(receipt, _)| receipt.number)
    }

    /// Looks at whole commits before any of them is applied, since `etcdctl del --prefix` takes
    /// the assignments and the receipt in one.
    pub fn surprise(&self, changes: &[Change]) -> Option<Surprise> {
        let receipt_at = self.receipt.map_or(0, |(_, revision)| revision);
        let mut robbed = false;
        let mut may_be_held = self.trust != Some(Trust::Follow);
        for change in changes {
            match (Key::parse(&change.key), &change.value) {
                (Some(Key::Machine(id)), None) if id == self.id => return Some(Surprise::Absent),
                (Some(Key::Receipt(_)), _) if change.revision > receipt_at => {
                    return Some(Surprise::Receipt);
                }
                (Some(Key::Hold(_)), _) => may_be_held = true,
                // From a machine on hold the leader takes what it says it does not have.
                (Some(Key::Assignment(_, name)), None) if !may_be_held => {
                    let known = self.assignments.get(&name);
                    robbed |= known.is_some_and(|known| known.assignment.withdrawn.is_none());
                }
                _ => {}
            }
        }
        robbed.then_some(Surprise::Robbed)
    }

    /// `sequence` is the number that the node's next assignments will have.
    pub fn apply(&mut self, change: Change, sequence: u64, port: &Port<Message, Action>) {
        let Change {
            key,
            value,
            revision,
        } = &change;
        match (Key::parse(key), value) {
            (Some(Key::Assignment(_, name)), Some(value)) => match decode(key, value) {
                Ok(assignment) => {
                    self.unreadable.remove(&name);
                    let known = Known::new(&name, assignment, *revision, sequence);
                    self.assignments.insert(name, known);
                }
                Err(error) => {
                    port.act(Action::Warn(format!("leaving {name} as it is: {error}")));
                    self.assignments.remove(&name);
                    self.unreadable.insert(name);
                }
            },
            (Some(Key::Assignment(_, name)), None) => {
                self.assignments.remove(&name);
                self.unreadable.remove(&name);
                self.published.remove(&name);
                self.listed.remove(&name);
            }
            (Some(Key::Runs(name)), _)
                if self.runs.get(&name).is_some_and(|it| it.is_unreadable) =>
            {
                self.runs.remove(&name);
            }
            (Some(Key::Open(_)), value) => self.half_written = value.is_some(),
            (Some(Key::Hold(_)), value) => {
                let hold = value
                    .as_ref()
                    .map(|value| decode(key, value).unwrap_or_else(|_| unreadable_hold()));
                (self.hold, self.trust) = (hold.map(|hold| (hold, *revision)), None);
            }
            (Some(Key::Machine(id)), Some(value)) if id == self.id => {
                // Not an echo, but damage, or a write that had been given up.
                if *revision > self.presence_at {
                    (self.presence, self.presence_at) = (decode(key, value).ok(), *revision);
                }
                return;
            }
            (Some(_), _) => return,
            (None, _) => return port.act(Action::Foreign(change)),
        }
        self.unsent = true;
    }
}

/// Whatever a hold says that cannot be read, it is safe to wait.
fn unreadable_hold() -> Hold {
    Hold {
        cause: HoldCause::Other(UnknownWord::from("unreadable").unwrap_or_default()),
        stage: HoldStage::Held,
        units: BTreeSet::new(),
        receipt: 0,
        unknown: Default::default(),
    }
}
