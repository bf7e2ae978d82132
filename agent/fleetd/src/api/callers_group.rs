//! Which units wait for the job that follows a drain or a rebalance.

use super::view::{ReadView, View, at, keys_under};
use crate::schema::{Key, PEERS};
use crate::store::{self, Store};
use fleet_model::moves::Follow;
use fleet_model::readiness::Role;
use fleet_model::{Unit, UnitName};
use fleet_planner::health::is_global;
use fleet_planner::verdict::group_of;
use std::collections::BTreeSet;

/// The caller, the units that it needs, and their groups. No move waits for any caller but a job
/// of fleet's.
pub fn read(store: &dyn Store, follow: &Follow) -> store::Result<BTreeSet<UnitName>> {
    let Some(caller) = follow.caller.as_ref().map(|caller| &caller.name) else {
        return Ok(BTreeSet::new());
    };
    let key = |name: &UnitName| Key::Unit(name.clone());
    let unit = |view: &View, name: &UnitName| view.get::<Unit>(&key(name)).ok().flatten();
    let mut view = View::read(store, [at(key(caller)), keys_under(PEERS)])?;
    if unit(&view, caller).is_none_or(|it| Role::of(caller, &it.file()) != Role::Job) {
        return Ok(BTreeSet::new());
    }
    let link = |key| match key {
        Key::Peer { peer, follower } => Some((peer, follower)),
        _ => None,
    };
    let mut links: Vec<_> = view.keys(PEERS).filter_map(link).collect();
    let firsts = || follow.needs.iter().chain([caller]);
    // A global peer joins no units. Only its record shows that it is one.
    let near = group_of(firsts(), &links);
    links.retain(|(peer, _)| near.contains(peer));
    let peers: BTreeSet<&UnitName> = links.iter().map(|(peer, _)| peer).collect();
    view.add(store, peers.into_iter().map(key).map(at))?;
    links.retain(|(peer, _)| unit(&view, peer).is_some_and(|it| !is_global(peer, &it)));
    Ok(group_of(firsts(), &links))
}
