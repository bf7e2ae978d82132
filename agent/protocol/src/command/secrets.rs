//! Reads the current generations for a command, and says what a changed secret asks for.

use super::{Context, Result, readable_units};
use crate::schema::UNITS;
use crate::secrets::{get, name_key};
use crate::store::{Guard, Range};
use crate::view::under;
use fleet_model::secret::records::Current;
use fleet_model::secret::{Pins, SecretName};
use fleet_model::{Unit, UnitName};
use fleet_planner::change::{Changes, secrets};
use fleet_planner::deploy::{Request, users_by_rollout};
use std::collections::{BTreeMap, BTreeSet};

/// All units that can be read.
pub fn all_units(context: Context) -> Result<BTreeMap<UnitName, Unit>> {
    Ok(readable_units(&context.read([under(UNITS)])?).collect())
}

/// The requests that give each of its users a secret's current value. Call it once that is stored: a
/// unit that is stored later gets it anyway. `is_back` is as in the planner's `Ask::Secret`.
pub fn renew_secret(context: Context, secret: &SecretName, is_back: bool) -> Result<Vec<Request>> {
    let rollouts = users_by_rollout(&all_units(context)?, secret).into_iter();
    let request = |(rollout, units)| Request::secret(secret, rollout, units, is_back);
    Ok(rollouts.map(request).collect())
}

impl Context<'_> {
    /// The generations of those that are set, and guards that hold while all of that is true.
    pub(super) fn generations(&self, names: &BTreeSet<SecretName>) -> Result<(Pins, Vec<Guard>)> {
        let view = self.read(names.iter().map(name_key).map(Range::Key))?;
        let (mut pins, mut guards) = (Pins::new(), Vec::new());
        for name in names {
            let key = name_key(name);
            pins.extend(get::<Current>(&view, &key)?.map(|it| (name.clone(), it.generation)));
            guards.push(view.unchanged_at(key));
        }
        Ok((pins, guards))
    }

    /// Gives new content the current generations. The write must have the guards.
    pub(super) fn pin(&self, changes: &mut Changes) -> Result<Vec<Guard>> {
        let (pins, guards) = self.generations(&secrets::named(changes))?;
        secrets::pin(changes, &pins);
        Ok(guards)
    }
}
