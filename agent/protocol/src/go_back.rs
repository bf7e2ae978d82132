//! Gives the units of a failed rollout their old versions back.

use crate::batch;
use crate::edit::{changes, stored, transaction};
use crate::link::Link;
use crate::previous;
use crate::schema::Key;
use crate::store::{self, Guard, Txn};
use crate::view::{View, at};
use fleet_model::UnitName;
use fleet_model::deploy::Stage;
use fleet_planner::deploy;

/// Only the leader does this, so the write holds only while `leading` does.
pub async fn go_back(
    link: &Link,
    rollout: &str,
    units: &[UnitName],
    leading: &Guard,
) -> store::Result<()> {
    let key = Key::Rollout(rollout.to_owned());
    let keys = units
        .iter()
        .flat_map(|name| [Key::Unit, Key::Plan, Key::Previous].map(|key| key(name.clone())));
    let ranges = keys.chain([key.clone()]).map(at).collect();
    batch::write_while(link, Some(leading), ranges, &mut |listing| {
        let view = View::from(listing);
        let mut stored = stored(&view, rollout)?;
        previous::join(&view, &mut stored.units)?;
        let Some(failed) = stored
            .rollout
            .filter(|record| record.stage == Stage::Failed)
        else {
            return Ok(Txn::default());
        };
        let (units, record) = deploy::go_back(rollout, &failed, &stored.units, stored.serial);
        let units = units.into_iter().map(|(name, unit)| (name, Some(unit)));
        let mut txn = transaction(&view, changes(&view, units, true)?, link.now().since_epoch);
        txn.guards.push(view.unchanged(&key));
        txn.ops.push(key.put(&record));
        Ok(txn)
    })
    .await
}
