//! The names that earlier releases had for public items.

use crate::drive;
use crate::store::{self, Guard, Store};
use fleet_model::UnitName;

#[deprecated = "renamed to `NodeReport`"]
pub type Account = crate::node::NodeReport;
#[deprecated = "renamed to `Assignments`"]
pub type Orders = crate::node::Assignments;

#[deprecated = "moved to `fleet_protocol::go_back`"]
pub fn go_back(
    store: &dyn Store,
    rollout: &str,
    units: &[UnitName],
    leading: &Guard,
) -> store::Result<()> {
    drive::run(store, async |link| {
        fleet_protocol::go_back::go_back(&link, rollout, units, leading).await
    })
}
