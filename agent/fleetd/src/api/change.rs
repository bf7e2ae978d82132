//! What a write does to units, decided without touching the store.

use super::view::{View, at};
use crate::http::reply::{Failure, Result};
use crate::schema::Key;
use crate::store::{Range, Txn};
use fleet_model::api::{Goal, Receipt, Verb};
use fleet_model::{Rules, Serial, State, Unit, UnitFile, UnitName, UnitText, UpdateRules, limits};
pub use fleet_planner::change::Ties;
pub use fleet_protocol::edit::Changed;
use fleet_protocol::edit::{self, has_new_text};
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

pub struct Decision {
    pub receipts: Vec<Receipt>,
    pub units: BTreeMap<UnitName, Changed>,
}

/// What [`decide`] needs to have been read.
pub fn ranges(edits: &[Edit]) -> Vec<Range> {
    let names: BTreeSet<&UnitName> = edits.iter().map(|edit| &edit.name).collect();
    let keys = |name: &UnitName| [Key::Unit(name.clone()), Key::Plan(name.clone())];
    let created = edits.iter().filter(|edit| edit.text.is_some());
    let templates: BTreeSet<UnitName> = created.filter_map(|edit| edit.name.template()).collect();
    let templates = templates.into_iter().map(Key::Unit);
    names
        .into_iter()
        .flat_map(keys)
        .chain(templates)
        .map(at)
        .collect()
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
        let mut next = apply(edit, unit.after.as_ref(), serial)?;
        if let Some(next) = next
            .as_mut()
            .filter(|next| has_new_text(unit.after.as_ref(), Some(next)))
        {
            complete(view, &edit.name, next)?;
        }
        let previous = std::mem::replace(&mut unit.after, next);
        if let (Some(text), Some(after)) = (&edit.text, &unit.after) {
            unit.ties = match after.extras.is_empty() {
                true => text.ties.clone(),
                false => Ties::of(&edit.name, &after.file()),
            };
        }
        receipts.push(Receipt {
            goal: Goal {
                name: edit.name.clone(),
                serial: unit.after.as_ref().map_or(serial, |unit| unit.serial),
                state: unit.after.as_ref().map(|unit| unit.desired),
                from: unit.machines(),
                stop: edit.ask == Ask::Verb(Verb::Stop),
            },
            previous: previous.as_ref().map(|unit| unit.desired),
            created: has_new_text(previous.as_ref(), unit.after.as_ref()),
            global: unit.ties.global,
        });
    }
    Ok(Decision { receipts, units })
}

/// A text that comes alone may need the drop-ins and files that `apply` gave its template.
fn complete(view: &View, name: &UnitName, unit: &mut Unit) -> Result<()> {
    let template: Option<Unit> = match name.template() {
        Some(template) => view.get(&Key::Unit(template))?,
        None => None,
    };
    unit.book.derived = false;
    if let Some(template) =
        template.filter(|template| template.text == unit.text && !template.extras.is_empty())
    {
        unit.extras = template
            .extras
            .for_instance(name.instance().unwrap_or_default())
            .into();
    }
    if !unit.text.as_str().contains("File=") {
        return Ok(());
    }
    let files = Rules::of(name, &unit.file()).update.files;
    match files.iter().find(|path| {
        !unit
            .extras
            .files
            .contains_key(UpdateRules::credential(path))
    }) {
        Some(path) => Err(Failure::bad(format!(
            "{name}: File={path} is shipped only by `fleetctl apply DIR`"
        ))),
        None => Ok(()),
    }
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
    if name.is_template() && desired > held {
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

/// The writes for the units that differ, dated now.
pub fn transaction(view: &View, units: BTreeMap<UnitName, Changed>) -> Txn {
    edit::transaction(view, units, crate::inbox::wall_clock())
}
