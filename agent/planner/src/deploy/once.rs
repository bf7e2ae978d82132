//! What a request means for the jobs with `RunOnce=` that it writes.

use super::Stored;
use fleet_model::{Rules, RulesVersion, Unit, UnitName};
use std::collections::BTreeMap;

/// A rollback runs no job, not even a version that failed or never had its turn.
pub(super) fn settle(
    stored: &Stored,
    goes_back: bool,
    units: &mut BTreeMap<UnitName, Option<Unit>>,
) -> Result<(), String> {
    let written = units
        .iter_mut()
        .filter_map(|(name, it)| Some((name, it.as_mut()?)));
    for (name, unit) in written.filter(|(_, it)| it.serial == stored.serial) {
        if unit.extras.rules < RulesVersion::SERVING || !Rules::of(name, &unit.file()).start.once {
            continue;
        }
        if unit.book.triggered {
            return Err(format!(
                "{name} has RunOnce=, so only fleet starts it, and a trigger or a handler's line \
                 here could not; remove one or the other"
            ));
        }
        if goes_back {
            unit.book.waived_start = Some(unit.start);
        }
    }
    Ok(())
}
