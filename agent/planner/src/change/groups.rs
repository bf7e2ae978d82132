//! Refuses a write that would make a `MachineOf=` group too large.
//!
//! Only peers that are named outright count here. The engine holds back a group that grows too
//! large through a glob, or through two writes at once.

use super::{Changes, Refusal, Ties};
use fleet_model::{UnitName, limits};
use std::collections::{BTreeMap, BTreeSet};

/// Each unit that can be in a group, with the peers that it names.
type Members = BTreeMap<UnitName, Box<[UnitName]>>;

/// The store's links between units, which are read only as far as they lead.
pub trait Links {
    type Error: From<Refusal>;

    /// The ties of those of these units that exist.
    fn ties(&self, names: &[&UnitName]) -> Result<BTreeMap<UnitName, Ties>, Self::Error>;

    /// The units whose `MachineOf=` names one of these.
    fn followers(&self, names: &[UnitName]) -> Result<Vec<UnitName>, Self::Error>;
}

pub fn check<L: Links>(store: &L, units: &Changes) -> Result<(), L::Error> {
    let new = units
        .iter()
        .filter(|(_, it)| it.with_new_content().is_some());
    let new: BTreeSet<UnitName> = new.map(|(name, _)| name.clone()).collect();
    let members = surroundings(store, units, new.clone())?;
    match oversize(&members, &new) {
        None => Ok(()),
        Some((name, size)) => Err(Refusal::Invalid(format!(
            "{name} would be in a MachineOf= group of {size} units, and the limit is {}; split \
             the group, or destroy some of it",
            limits::GROUP
        ))
        .into()),
    }
}

/// All that is linked to `next` once the write is made, read one ring at a time.
fn surroundings<L: Links>(
    store: &L,
    written: &Changes,
    mut next: BTreeSet<UnitName>,
) -> Result<Members, L::Error> {
    // The store does not have the links that this write makes, so all of it is a starting point.
    if !next.is_empty() {
        let linking = written.iter().filter(|(_, u)| !u.ties.peers.is_empty());
        next.extend(linking.map(|(name, _)| name.clone()));
    }
    let (mut members, mut seen) = (Members::new(), next.clone());
    while !next.is_empty() {
        let unread = next.iter().filter(|name| !written.contains_key(*name));
        let mut stored = store.ties(&Vec::from_iter(unread))?;
        let (mut linked, mut ring) = (Vec::new(), Vec::new());
        for name in next {
            let ties = match written.get(&name) {
                Some(unit) => unit.after.as_ref().map(|_| unit.ties.clone()),
                None => stored.remove(&name),
            };
            if let Some(ties) = ties.filter(|ties| !ties.global && !name.is_template()) {
                linked.extend_from_slice(&ties.peers);
                ring.push(name.clone());
                members.insert(name, ties.peers);
            }
        }
        linked.extend(store.followers(&ring)?);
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
