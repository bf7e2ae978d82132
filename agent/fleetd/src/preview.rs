//! The cluster as the leader would see it now, for asking the planner "what if".

use crate::shared::Shared;
use crate::store;
use fleet_planner::place::Cluster;
use fleet_protocol::mirror::Mirror;

pub fn cluster(shared: &Shared) -> store::Result<Cluster> {
    let mut mirror = Mirror::new(shared.place_settings());
    for entry in shared.store.read(&Mirror::ranges())?.entries {
        mirror.apply(&entry.into());
    }
    Ok(mirror.cluster)
}
