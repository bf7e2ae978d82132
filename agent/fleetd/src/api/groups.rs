//! Refuses a write that would make a `MachineOf=` group too large.
//!
//! Only peers that are named outright count here. The engine holds back a group that grows too
//! large through a glob, or through two writes at once.

use super::change::{Changed, Ties};
use super::view::{ReadView, View, at, keys_under};
use crate::http::reply::{Failure, Result};
use crate::schema::{Key, PEERS};
use crate::store::Store;
use fleet_model::{Unit, UnitName, limits};
use std::collections::{BTreeMap, BTreeSet};

/// Each unit that can be in a group, with the peers that it names.
type Members = BTreeMap<UnitName, Box<[UnitName]>>;

pub fn check(store: &dyn Store, units: &BTreeMap<UnitName, Changed>) -> Result<()> {
    let new = units.iter().filter(|(_, unit)| unit.has_new_text());
    let new: BTreeSet<UnitName> = new.map(|(name, _)| name.clone()).collect();
    let members = surroundings(store, units, new.clone())?;
    match oversize(&members, &new) {
        None => Ok(()),
        Some((name, size)) => Err(Failure::bad(format!(
            "{name} would be in a MachineOf= group of {size} units, and the limit is {}; split \
             the group, or destroy some of it",
            limits::GROUP
        ))),
    }
}

/// All that is linked to `next` once the write is made, read one ring at a time.
fn surroundings(
    store: &dyn Store,
    written: &BTreeMap<UnitName, Changed>,
    mut next: BTreeSet<UnitName>,
) -> Result<Members> {
    // The index does not have the links that this write makes, so all of it is a starting point.
    if !next.is_empty() {
        let linking = written.iter().filter(|(_, u)| !u.ties.peers.is_empty());
        next.extend(linking.map(|(name, _)| name.clone()));
    }
    let (mut members, mut seen) = (Members::new(), next.clone());
    while !next.is_empty() {
        let unread = next.iter().filter(|name| !written.contains_key(*name));
        let stored = View::read(store, unread.map(|name| at(Key::Unit(name.clone()))))?;
        let (mut linked, mut followers) = (Vec::new(), Vec::new());
        for name in next {
            let ties = match written.get(&name) {
                Some(unit) => unit.after.as_ref().map(|_| unit.ties.clone()),
                None => stored
                    .get(&Key::Unit(name.clone()))?
                    .map(|unit: Unit| Ties::of(&name, &unit.file())),
            };
            if let Some(ties) = ties.filter(|ties| !ties.global && !name.is_template()) {
                linked.extend_from_slice(&ties.peers);
                followers.push(keys_under(format!("{PEERS}{name}/")));
                members.insert(name, ties.peers);
            }
        }
        for key in View::read(store, followers)?.keys(PEERS) {
            if let Key::Peer { follower, .. } = key {
                linked.push(follower);
            }
        }
        linked.retain(|name| seen.insert(name.clone()));
        next = linked.into_iter().collect();
    }
    Ok(members)
}

/// One of `new` whose group is past the limit, and that group's size.
fn oversize<'a>(members: &Members, new: &'a BTreeSet<UnitName>) -> Option<(&'a UnitName, usize)> {
    let mut links: BTreeMap<&UnitName, Vec<&UnitName>> = BTreeMap::new();
    for (name, peers) in members {
        for peer in peers.iter().filter(|peer| members.contains_key(*peer)) {
            links.entry(name).or_default().push(peer);
            links.entry(peer).or_default().push(name);
        }
    }
    new.iter().find_map(|name| {
        let (mut size, mut open) = (0, vec![name]);
        while let Some(member) = open.pop() {
            if let Some(linked) = links.remove(member) {
                size += 1;
                open.extend(linked);
            }
        }
        (size > limits::GROUP).then_some((name, size))
    })
}
