//! Keeps a large unit updatable.
//!
//! During a rollout a unit's record also holds the version to go back to. JSON takes up to six
//! bytes for one of text, so two versions that each fit in a record may not fit in one together.
//! The older one is then stored under `previous/NAME`, which is written and deleted only together
//! with the unit's record.

use crate::schema::{self, Key};
use crate::store::{self, Limits, Op};
use crate::view::View;
use fleet_model::{Unit, UnitName, feature};
use fleet_planner::change::{Changed, Changes, Need, Refusal};
use std::collections::BTreeMap;

/// Bytes that the same content may take more in an assignment or the history, with its key.
const HEADROOM: usize = 2048;

pub fn is_apart(unit: &Unit) -> bool {
    let rolling = unit.book.rolling.as_ref();
    rolling.is_some_and(|rolling| rolling.previous_apart)
}

/// Puts back into each unit the previous version that `view` has for it.
pub fn join(view: &View, units: &mut BTreeMap<UnitName, Unit>) -> store::Result<()> {
    for (name, unit) in units.iter_mut().filter(|(_, unit)| is_apart(unit)) {
        if let Some(rolling) = &mut unit.book.rolling {
            rolling.previous = view.get(&Key::Previous(name.clone()))?;
        }
    }
    Ok(())
}

/// The write that removes a previous version to which the unit's record no longer points.
pub fn drop_unused(name: &UnitName, Changed { before, after, .. }: &Changed) -> Option<Op> {
    let unused = before.as_ref().is_some_and(is_apart) && !after.as_ref().is_some_and(is_apart);
    unused.then(|| Key::Previous(name.clone()).delete())
}

/// Makes each record fit the store, and refuses content that cannot. Returns the writes of what it
/// took out, and adds to `needs` if there are any.
pub fn make_fit(
    changes: &mut Changes,
    limits: Limits,
    needs: &mut Vec<Need>,
) -> Result<Vec<Op>, Refusal> {
    let room = limits.bytes.saturating_sub(HEADROOM);
    let mut ops = Vec::new();
    for (name, changed) in changes {
        let is_new = changed.with_new_content().is_some();
        let Some(unit) = &mut changed.after else {
            continue;
        };
        if is_apart(unit)
            && let Some(rolling) = &mut unit.book.rolling
        {
            // It was joined for the decision, and has not changed.
            rolling.previous = None;
        }
        if !is_new && changed.before.as_ref().map(|it| &it.book) == Some(&unit.book)
            || schema::encode(unit).len() <= room
        {
            continue;
        }
        let alone = schema::encode(&unit.content()).len();
        if is_new && alone > room {
            return Err(too_large(name, alone, room));
        }
        let serial = unit.serial;
        // A later write has taken it out of the rollout, so it cannot go back.
        unit.book.rolling.take_if(|it| it.serial != serial);
        if let Some(rolling) = &mut unit.book.rolling
            && let Some(previous) = rolling.previous.take()
        {
            rolling.previous_apart = true;
            ops.push(Key::Previous(name.clone()).put(&previous));
            needs.extend((ops.len() == 1).then(|| Need {
                feature: feature::LARGE_UNITS,
                unit: name.clone(),
                cause: "rolling out a unit of this size".into(),
            }));
        }
    }
    Ok(ops)
}

fn too_large(name: &UnitName, bytes: usize, room: usize) -> Refusal {
    Refusal::Invalid(format!(
        "{name}: its text, drop-ins and files take {} KiB in JSON, where a control character takes \
         six bytes, and the store's limit is {} KiB; move such data to a file of its own",
        bytes.div_ceil(1024),
        room >> 10
    ))
}
