//! What a write does to units, decided without touching the store.

use super::reply::{Failure, Result};
use super::view::{View, at};
use crate::schema::Key;
use crate::store::{Op, Range, Txn};
use fleet_model::api::{Goal, Receipt, Verb};
use fleet_model::{Peer, Plan, Rules, Serial, State, Unit, UnitFile, UnitName, UnitText, limits};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug)]
pub struct Edit {
    pub name: UnitName,
    pub ask: Ask,
    pub text: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Verb(Verb),
    /// `PUT /units/NAME`, with its `desiredState`.
    Put(Option<State>),
}

/// A text that may be stored under the name that it was checked for.
#[derive(Debug)]
pub struct Text {
    pub text: UnitText,
    pub ties: Ties,
}

impl Text {
    pub fn checked(name: &UnitName, file: &UnitFile) -> Result<Self, String> {
        Rules::validate(name, file).map_err(|error| error.to_string())?;
        let ties = Ties::of(name, file);
        if ties.peers.len() > limits::GROUP {
            return Err(format!(
                "MachineOf= names {} units, and the limit for a group is {}",
                ties.peers.len(),
                limits::GROUP
            ));
        }
        let text = file.text();
        Ok(Self { text, ties })
    }
}

/// How a unit is tied to others.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    pub global: bool,
    /// The units that `MachineOf=` names outright. A template has none, as it never runs.
    pub peers: Box<[UnitName]>,
}

impl Ties {
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        let Rules { global, peers, .. } = Rules::of(name, file);
        let literal = |peer| match peer {
            Peer::Unit(peer) if !name.is_template() && peer != *name => Some(peer),
            _ => None,
        };
        let peers: BTreeSet<UnitName> = peers.into_iter().filter_map(literal).collect();
        let peers = peers.into_iter().collect();
        Self { global, peers }
    }
}

pub fn is_global(name: &UnitName, unit: &Unit) -> bool {
    Rules::of(name, &unit.text.file()).global
}

/// A unit before and after a write.
pub struct Changed {
    before: Option<Unit>,
    tied_before: Ties,
    pub after: Option<Unit>,
    pub ties: Ties,
    /// The machines that it is on.
    plan: Plan,
}

impl Changed {
    fn read(view: &View, name: &UnitName) -> Result<Self> {
        let unit: Option<Unit> = view.get(&Key::Unit(name.clone()))?;
        let ties = unit.as_ref().map(|unit| Ties::of(name, &unit.text.file()));
        Ok(Self {
            before: unit.clone(),
            tied_before: ties.clone().unwrap_or_default(),
            after: unit,
            ties: ties.unwrap_or_default(),
            plan: view.get(&Key::Plan(name.clone()))?.unwrap_or_default(),
        })
    }

    pub fn has_new_text(&self) -> bool {
        has_new_text(self.before.as_ref(), self.after.as_ref())
    }
}

fn has_new_text(before: Option<&Unit>, after: Option<&Unit>) -> bool {
    after.is_some_and(|after| before.is_none_or(|before| before.text != after.text))
}

pub struct Decision {
    pub receipts: Vec<Receipt>,
    pub units: BTreeMap<UnitName, Changed>,
}

/// What [`decide`] needs to have been read.
pub fn ranges(edits: &[Edit]) -> Vec<Range> {
    let names: BTreeSet<&UnitName> = edits.iter().map(|edit| &edit.name).collect();
    let keys = |name: &UnitName| [Key::Unit(name.clone()), Key::Plan(name.clone())];
    names.into_iter().flat_map(keys).map(at).collect()
}

pub fn decide(view: &View, edits: &[Edit]) -> Result<Decision> {
    let (mut receipts, mut units) = (Vec::new(), BTreeMap::new());
    for edit in edits {
        let unit = match units.entry(edit.name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Changed::read(view, &edit.name)?),
        };
        // After a restore from a backup, serials may be ahead of the store's revision.
        let last = unit.before.as_ref().map_or(0, |unit| unit.serial);
        let serial = view.revision.max(last).max(unit.plan.serial) + 1;
        let next = apply(edit, unit.after.as_ref(), serial)?;
        let previous = std::mem::replace(&mut unit.after, next);
        if let (Some(text), Some(_)) = (&edit.text, &unit.after) {
            unit.ties = text.ties.clone();
        }
        receipts.push(Receipt {
            goal: Goal {
                name: edit.name.clone(),
                serial: unit.after.as_ref().map_or(serial, |unit| unit.serial),
                state: unit.after.as_ref().map(|unit| unit.desired),
                from: [&unit.plan.machines[..], &unit.plan.leaving].concat(),
                stop: edit.ask == Ask::Verb(Verb::Stop),
            },
            previous: previous.as_ref().map(|unit| unit.desired),
            created: has_new_text(previous.as_ref(), unit.after.as_ref()),
            global: unit.ties.global,
        });
    }
    Ok(Decision { receipts, units })
}

/// The unit after one edit; `None` if it does not exist then.
fn apply(edit: &Edit, unit: Option<&Unit>, serial: Serial) -> Result<Option<Unit>> {
    let Edit { name, ask, text } = edit;
    let text = text.as_ref().map(|text| &text.text);
    let Some(text) = text.or(unit.map(|unit| &unit.text)) else {
        return match ask {
            Ask::Verb(Verb::Stop | Verb::Unload | Verb::Destroy) => Ok(None),
            Ask::Verb(_) => Err(Failure::conflict(format!(
                "unit {name} does not exist; submit its file first"
            ))),
            Ask::Put(_) => Err(Failure::conflict(
                "unit does not exist and options field empty",
            )),
        };
    };
    let held = unit.map_or(State::Inactive, |unit| unit.desired);
    let desired = match *ask {
        Ask::Verb(Verb::Destroy) => return Ok(None),
        Ask::Verb(Verb::Submit) => held,
        Ask::Verb(Verb::Stop) => held.min(State::Loaded),
        Ask::Verb(Verb::Unload) => State::Inactive,
        Ask::Verb(Verb::Load) => State::Loaded,
        Ask::Verb(Verb::Start | Verb::Restart) => State::Launched,
        Ask::Put(Some(state)) => state,
        Ask::Put(None) if unit.is_some_and(|unit| unit.text == *text) => {
            return Err(Failure::conflict(
                "must provide DesiredState to update existing unit",
            ));
        }
        Ask::Put(None) => State::Inactive,
    };
    if name.is_template() && desired != State::Inactive {
        return Err(Failure::bad(format!("cannot activate template \"{name}\"")));
    }
    let next = match unit {
        Some(unit) => unit.set(text, desired, serial),
        None => Unit::new(text.clone(), desired, serial),
    };
    Ok(Some(match ask {
        Ask::Verb(Verb::Start) => next.started(serial),
        Ask::Verb(Verb::Restart) => next.restarted(serial),
        _ => next,
    }))
}

/// The writes for the units that differ, with the `peers/` index kept in step.
pub fn transaction(view: &View, units: BTreeMap<UnitName, Changed>) -> Txn {
    let mut txn = Txn::default();
    for (name, unit) in units {
        let key = Key::Unit(name.clone());
        txn.guards.push(view.unchanged(&key));
        let peers: &[UnitName] = match &unit.after {
            _ if unit.after == unit.before => continue,
            Some(after) => {
                txn.ops.push(key.put(after));
                &unit.ties.peers
            }
            None => {
                txn.ops.push(key.delete());
                &[]
            }
        };
        if unit.before.is_none() {
            // A namesake that came and went since the read may have had this very serial. It
            // matters only if it reached a machine, and then it has left a plan.
            txn.guards.push(view.unchanged(&Key::Plan(name.clone())));
        }
        let link = |peer: &UnitName| {
            let (peer, follower) = (peer.clone(), name.clone());
            Key::Peer { peer, follower }.to_string()
        };
        let old = &unit.tied_before.peers;
        let gone = old.iter().filter(|peer| !peers.contains(peer));
        txn.ops.extend(gone.map(link).map(Op::Delete));
        let new = peers.iter().filter(|peer| !old.contains(peer));
        txn.ops
            .extend(new.map(|peer| Op::Put(link(peer), Vec::new())));
    }
    txn
}
