//! What `submit`, `load`, `start`, `restart`, `stop`, `unload`, `destroy` and a `PUT` mean.

use super::instances::{Copier, template_to_copy};
use super::{Changed, Changes, Refusal, Ties, has_new_content};
use fleet_model::api::{Goal, Receipt, Verb};
use fleet_model::{
    Content, Extras, Flaw, Plan, RulesVersion, Serial, State, Unit, UnitFile, UnitName, UnitText,
    ValidContent, Warning, WayIn,
};
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Edit {
    pub name: UnitName,
    pub ask: Ask,
    /// Creates the unit, or replaces its text.
    pub text: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Verb(Verb),
    /// `PUT /units/NAME`, with its `desiredState`.
    Put(Option<State>),
}

/// A text that came alone, and has passed the validator. A batch holds thousands, so it is small.
#[derive(Debug)]
pub struct Text {
    text: UnitText,
    rules: RulesVersion,
    ties: Ties,
    /// They take many times the room of their lines, and so are found again when they are wanted.
    has_warnings: bool,
}

impl Text {
    pub fn checked(name: &UnitName, file: &UnitFile) -> Result<Self, String> {
        let valid = ValidContent::text(name, file)?;
        let has_warnings = !valid.warnings().is_empty();
        let Content { text, extras } = valid.into_content();
        Ok(Self {
            text,
            rules: extras.rules,
            ties: Ties::of(name, file),
            has_warnings,
        })
    }

    pub fn text(&self) -> &UnitText {
        &self.text
    }

    pub fn ties(&self) -> &Ties {
        &self.ties
    }

    /// Whether sending it leaves the unit's content as it is.
    pub(super) fn is_stored_in(&self, unit: &Unit) -> bool {
        unit.text == self.text && unit.extras.rules >= self.rules
    }

    fn warnings(&self, name: &UnitName) -> Vec<Warning> {
        let again = (self.has_warnings).then(|| ValidContent::text(name, &self.text.file()));
        again
            .into_iter()
            .flatten()
            .flat_map(|it| it.warnings().to_vec())
            .collect()
    }
}

/// The part of the store that some edits bear on, as one read saw it.
#[derive(Debug, Default)]
pub struct Records {
    pub revision: u64,
    /// The units that the edits name, and the template of each that comes with a text or is new.
    pub units: BTreeMap<UnitName, Unit>,
    pub plans: BTreeMap<UnitName, Plan>,
}

#[derive(Debug, Default)]
pub struct Decision {
    /// One for each edit, in order.
    pub receipts: Vec<Receipt>,
    pub units: Changes,
    pub warnings: Vec<Warning>,
}

/// Takes the edits in order. If one is refused, all are.
pub fn decide(records: &Records, edits: &[Edit]) -> Result<Decision, Refusal> {
    let mut decision = Decision::default();
    let mut copier = Copier::default();
    for edit in edits {
        let name = &edit.name;
        let now = |name: &UnitName| match decision.units.get(name) {
            Some(unit) => unit.after.as_ref(),
            None => records.units.get(name),
        };
        let source = template_to_copy(edit).filter(|_| now(name).is_none());
        let source = source.and_then(|template| now(&template)).cloned();
        let copied = source
            .as_ref()
            .map(|it| copier.with_text(edit, it))
            .transpose()?;
        let edit = copied.as_ref().unwrap_or(edit);
        let unit = decision.units.entry(name.clone()).or_insert_with(|| {
            let plan = records.plans.get(name).cloned().unwrap_or_default();
            Changed::unchanged(name, records.units.get(name).cloned(), plan)
        });
        // After a restore from a backup, serials may be ahead of the store's revision.
        let last = unit.before.as_ref().map_or(0, |unit| unit.serial);
        let serial = records.revision.max(last).max(unit.plan.serial) + 1;
        let old = unit.after.take();
        if let Some(desired) = desired_state(edit, old.as_ref())? {
            let template = name.template().and_then(|it| records.units.get(&it));
            let template = source.as_ref().or(template);
            let content = new_content(edit, old.as_ref(), template, &mut decision.warnings)?;
            unit.after = next_record(edit, old.as_ref(), content, desired, serial);
        }
        if let (Some(text), Some(after)) = (&edit.text, &unit.after) {
            unit.ties = match after.extras.drop_ins.is_empty() {
                true => text.ties.clone(),
                false => Ties::of(name, &after.file()),
            };
        }
        decision.receipts.push(Receipt {
            goal: Goal {
                name: name.clone(),
                serial: unit.after.as_ref().map_or(serial, |unit| unit.serial),
                state: unit.after.as_ref().map(|unit| unit.desired),
                from: unit.machines(),
                stop: edit.ask == Ask::Verb(Verb::Stop),
            },
            previous: old.as_ref().map(|unit| unit.desired),
            created: has_new_content(old.as_ref(), unit.after.as_ref()),
            global: unit.ties.global,
            was_running: false,
        });
    }
    Ok(decision)
}

/// `None` if the unit does not exist after the edit.
fn desired_state(edit: &Edit, unit: Option<&Unit>) -> Result<Option<State>, Refusal> {
    let Edit { name, ask, text } = edit;
    let text = text.as_ref().map(Text::text);
    let Some(text) = text.or(unit.map(|unit| &unit.text)) else {
        return match ask {
            Ask::Verb(Verb::Stop | Verb::Unload | Verb::Destroy) => Ok(None),
            Ask::Verb(_) => Err(Refusal::Conflict(format!(
                "unit {name} does not exist; submit its file first"
            ))),
            Ask::Put(_) => Err(Refusal::Conflict(
                "unit does not exist and options field empty".into(),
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
            return Err(Refusal::Conflict(
                "must provide DesiredState to update existing unit".into(),
            ));
        }
        Ask::Put(None) => State::Inactive,
    };
    if name.is_template() && desired > held {
        return Err(Refusal::Invalid(format!(
            "cannot activate template \"{name}\""
        )));
    }
    Ok(Some(desired))
}

/// The content that the edit's text comes to; `None` if the unit keeps its own.
///
/// A unit keeps its drop-ins and files. An instance with its template's text gets the template's.
fn new_content(
    edit: &Edit,
    old: Option<&Unit>,
    template: Option<&Unit>,
    warnings: &mut Vec<Warning>,
) -> Result<Option<Content>, Refusal> {
    let (name, Some(sent @ Text { text, rules, .. })) = (&edit.name, &edit.text) else {
        return Ok(None);
    };
    let template = template.filter(|template| template.text == *text);
    // `Instances=` is then the template's business.
    let is_news = |it: &Warning| template.is_none() || it.rule != Flaw::NOT_APPLIED.name;
    Warning::gather(warnings, sent.warnings(name).into_iter().filter(is_news));
    if old.is_some_and(|old| sent.is_stored_in(old)) {
        return Ok(None);
    }
    let instance = name.instance().unwrap_or_default();
    let inherited = template.filter(|template| !template.extras.is_empty());
    let inherited = inherited.map(|template| template.extras.for_instance(instance));
    let kept = inherited.or_else(|| old.map(|old| Extras::clone(&old.extras)));
    let mut content = Content {
        text: text.clone(),
        extras: kept.unwrap_or_default(),
    };
    let may_ship = text.as_str().contains("File=") || *rules >= RulesVersion::ASSETS;
    if content.extras.is_empty() && !may_ship {
        content.extras.rules = *rules;
        return Ok(Some(content));
    }
    let whole = ValidContent::new(name, content, WayIn::TextOverStored)
        .map_err(|why| Refusal::Invalid(format!("{name}: {why}")))?;
    Warning::gather(warnings, whole.warnings().iter().cloned());
    Ok(Some(whole.into_content()))
}

fn next_record(
    edit: &Edit,
    old: Option<&Unit>,
    content: Option<Content>,
    desired: State,
    serial: Serial,
) -> Option<Unit> {
    let next = match (old, content) {
        (Some(old), None) => old.set(&old.text, desired, serial),
        (Some(old), Some(content)) => {
            let mut next = old.set_content(content, desired, serial);
            next.book.derived = false;
            next
        }
        (None, content) => super::new_record(content?, desired, serial),
    };
    let may_run = desired == State::Loaded && !edit.name.is_template();
    Some(match edit.ask {
        // Whatever its status says, which may be a moment behind.
        Ask::Verb(Verb::Stop) if may_run => next.stopped(serial),
        Ask::Verb(Verb::Start) => next.started(serial),
        Ask::Verb(Verb::Restart) => next.restarted(serial),
        _ => next,
    })
}
