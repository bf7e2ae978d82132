//! What the verbs and an import do about secrets, and which ones a limited caller may touch.

use super::Changes;
use fleet_model::secret::{Pins, SecretName};
use fleet_model::{Unit, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// The units that name each secret.
pub type Users = BTreeMap<SecretName, Vec<UnitName>>;

pub fn users<'a>(units: impl IntoIterator<Item = (&'a UnitName, &'a Unit)>) -> Users {
    let mut users = Users::new();
    for (name, unit) in units {
        for secret in unit.secrets(name) {
            users.entry(secret).or_default().push(name.clone());
        }
    }
    users
}

/// The secrets that the new content names.
pub fn named(changes: &Changes) -> BTreeSet<SecretName> {
    let new = changes.iter();
    let new = new.filter_map(|(name, it)| Some(it.with_new_content()?.secrets(name)));
    new.flatten().collect()
}

/// Gives the new content the current generations, whatever it has brought along.
pub fn pin(changes: &mut Changes, current: &Pins) {
    for (name, changed) in changes {
        let may_differ = |it: &&Unit| !current.is_empty() || !it.extras.secrets.is_empty();
        if let Some(unit) = changed.with_new_content().filter(may_differ) {
            let mut content = unit.content();
            content.pin(name, current);
            changed.after = Some(unit.set_content(content, unit.desired, unit.serial));
        }
    }
}

/// A caller that is limited to the units that `covers` accepts.
pub struct Limited<'a> {
    pub covers: &'a dyn Fn(&UnitName) -> bool,
    pub users: &'a Users,
}

impl Limited<'_> {
    /// Whether it may set or remove the secret. One that no unit uses yet may be meant for any, so
    /// its name decides, as if it were a service's.
    pub fn may_change(&self, secret: &SecretName) -> bool {
        match self.users.get(secret) {
            Some(users) => users.iter().all(self.covers),
            None => (format!("{secret}.service").parse()).is_ok_and(|it| (self.covers)(&it)),
        }
    }

    /// Whether it may give the secret to a unit. One that its units have already is no news to it.
    pub fn may_use(&self, secret: &SecretName) -> bool {
        let mut users = self.users.get(secret).into_iter().flatten();
        users.any(self.covers) || self.may_change(secret)
    }
}
