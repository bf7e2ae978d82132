//! The least role that a change to a unit takes, which the route alone does not tell.

use super::{Ask, Edit};
use fleet_model::access::Role;
use fleet_model::api::Verb;
use fleet_model::{Unit, UnitName, run};

/// A role, and what it is needed for, in words that go before the unit's name.
pub type Needed = (Role, &'static str);

/// For any change to this unit.
pub fn to_change(name: &UnitName) -> Needed {
    match run::is_run(name) {
        true => (Role::Admin, "the one-off command"),
        false => (Role::Operate, "changing"),
    }
}

/// `stored` is the unit's record, and `template` that of its template if the edit has a text.
pub fn to_edit(edit: &Edit, stored: Option<&Unit>, template: Option<&Unit>) -> Needed {
    let Edit { name, ask, text } = edit;
    let lowers = matches!(ask, Ask::Verb(Verb::Stop | Verb::Unload));
    let is_new_text = match (text, stored) {
        (None, _) => false,
        (Some(text), Some(stored)) => !text.is_stored_in(stored),
        (Some(text), None) => template.is_none_or(|it| it.text != *text.text()),
    };
    let may_create = stored.is_none() && (text.is_some() || !lowers);
    if run::is_run(name) {
        to_change(name)
    } else if *ask == Ask::Verb(Verb::Destroy) {
        (Role::Deploy, "destroying")
    } else if is_new_text {
        (Role::Deploy, "storing a text for")
    } else if may_create && name.template().is_some() && !is_numbered(name) {
        // The name reaches the template's commands as `%i`, so it is as good as text.
        (Role::Deploy, "making an instance that is not numbered,")
    } else {
        to_change(name)
    }
}

/// As `scale` names them.
fn is_numbered(name: &UnitName) -> bool {
    let instance = name.instance().unwrap_or_default();
    !instance.starts_with('0') && instance.bytes().all(|byte| byte.is_ascii_digit())
}
