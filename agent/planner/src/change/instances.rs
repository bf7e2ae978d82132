//! Makes an instance that comes without a text from its stored template.

use super::{Ask, Edit, Refusal, Text};
use fleet_model::api::Verb;
use fleet_model::{Rules, Unit, UnitName, limits};
use std::collections::{BTreeMap, BTreeSet};

/// The templates that the edits may make instances of. `stored` has those of their units that exist.
pub fn templates_to_read(edits: &[Edit], stored: &BTreeMap<UnitName, Unit>) -> BTreeSet<UnitName> {
    let destroys = edits.iter().filter(|it| it.ask == Ask::Verb(Verb::Destroy));
    let destroyed = BTreeSet::from_iter(destroys.map(|edit| &edit.name));
    let may_be_new = |it: &&Edit| !stored.contains_key(&it.name) || destroyed.contains(&it.name);
    let templates = edits.iter().filter(may_be_new).filter_map(template_to_copy);
    templates.filter(|it| !stored.contains_key(it)).collect()
}

/// The template whose text the edit takes if its unit does not exist.
pub(super) fn template_to_copy(edit: &Edit) -> Option<UnitName> {
    let lowers = matches!(
        edit.ask,
        Ask::Verb(Verb::Stop | Verb::Unload | Verb::Destroy)
    );
    (edit.name.template()).filter(|_| edit.text.is_none() && !lowers)
}

/// Counts what one request copies, since a few bytes of it can ask for a large template.
#[derive(Default)]
pub(super) struct Copier {
    bytes: usize,
    effort: usize,
}

impl Copier {
    /// The edit as it would be had the client sent the template's text along.
    pub fn with_text(&mut self, edit: &Edit, template: &Unit) -> Result<Edit, Refusal> {
        let (name, file) = (edit.name.clone(), template.text.file());
        self.bytes += template.text.as_str().len() + template.extras.size();
        self.effort += Rules::effort(&name, &file);
        if self.bytes > limits::REQUEST_BODY || self.effort > limits::REQUEST_EFFORT {
            return Err(Refusal::Invalid(format!(
                "with their templates' texts the new instances exceed the limit of {} MiB, or of \
                 what can be checked quickly; send them in parts",
                limits::REQUEST_BODY >> 20
            )));
        }
        let text = Text::checked(&name, &file);
        let text = Some(text.map_err(|why| Refusal::Invalid(format!("{name}: {why}")))?);
        let ask = edit.ask;
        Ok(Edit { name, ask, text })
    }
}
