//! Gives the units of a failed rollout their old versions back.

use crate::batch;
use crate::command::ranges_with_instances;
use crate::edit::{changes, stored, transaction};
use crate::link::Link;
use crate::previous;
use crate::schema::{Key, UNITS};
use crate::store::{self, Guard, Range, Txn};
use crate::view::{View, at};
use fleet_model::deploy::{Blocked, Copy, Previous, Rollout, Stage};
use fleet_model::{Reason, Unit, UnitName};
use fleet_planner::deploy;

/// Only the leader does this, so the write holds only while `leading` does.
pub async fn go_back(
    link: &Link,
    rollout: &str,
    units: &[UnitName],
    leading: &Guard,
) -> store::Result<()> {
    let key = Key::Rollout(rollout.to_owned());
    // A `scale` may have added instances since `units` was listed.
    let mut ranges: Vec<Range> = units.iter().flat_map(ranges_with_instances).collect();
    let previous = units.iter().cloned().map(Key::Previous);
    ranges.extend(previous.chain([key.clone()]).map(at));
    batch::write_while(link, Some(leading), ranges, &mut |listing| {
        let view = View::from(listing);
        let record = view.get::<Rollout>(&key)?;
        let has_failed = |it: &Rollout| matches!(it.stage, Stage::Failed | Stage::GoingBack);
        let Some(failed) = record.filter(has_failed) else {
            return Ok(Txn::default());
        };
        let is_member = |unit: &Unit| unit.is_in(rollout, &failed);
        let (mut txn, record) = match view
            .keys(UNITS)
            .find_map(|key| obstacle(&view, key, is_member))
        {
            None => {
                let mut stored = stored(&view, rollout)?;
                previous::join(&view, &mut stored.units)?;
                let (units, record) =
                    deploy::go_back(rollout, &failed, &stored.units, stored.serial);
                if units.is_empty() && failed.stage == Stage::GoingBack {
                    return Ok(Txn::default());
                }
                let units = units.into_iter().map(|(name, unit)| (name, Some(unit)));
                let changes = changes(&view, units, true)?;
                (transaction(&view, changes, link.now().since_epoch), record)
            }
            blocked if blocked == failed.blocked => return Ok(Txn::default()),
            blocked => (Txn::default(), Rollout { blocked, ..failed }),
        };
        txn.guards.push(view.unchanged(&key));
        txn.ops.push(key.put(&record));
        Ok(txn)
    })
    .await
}

/// A record that is damaged or gone, and without which the unit cannot get its old version.
fn obstacle(view: &View, own: Key, is_member: impl Fn(&Unit) -> bool) -> Option<Blocked> {
    let Key::Unit(name) = &own else { return None };
    let apart = Key::Previous(name.clone());
    let is_readable = |key| matches!(view.get::<Previous>(key), Ok(Some(_)));
    let key = match view.get::<Unit>(&own) {
        Err(_) => own.to_string(),
        Ok(Some(unit)) if previous::is_apart(&unit) && is_member(&unit) && !is_readable(&apart) => {
            apart.to_string()
        }
        Ok(_) => return None,
    };
    let (unit, machine) = (name.clone(), None);
    Some(Blocked::new(
        Copy { unit, machine },
        Reason::Unreadable { key },
    ))
}
