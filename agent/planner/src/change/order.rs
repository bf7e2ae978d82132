//! Refuses a write that would make `StartAfter=` lead in a circle.

use super::groups::Links;
use super::{Changes, Refusal};
use fleet_model::UnitName;
use std::collections::{BTreeMap, BTreeSet};

/// For each unit, those that it starts after.
type Graph = BTreeMap<UnitName, Box<[UnitName]>>;

pub fn check<L: Links>(store: &L, units: &Changes) -> Result<(), L::Error> {
    let is_new = |it: &super::Changed| !it.ties.after.is_empty() && it.with_new_content().is_some();
    let new = units.iter().filter(|(_, it)| is_new(it));
    let new = BTreeSet::from_iter(new.map(|(name, _)| name.clone()));
    let graph = reachable(store, units, new.clone())?;
    match circle(&graph, &new) {
        None => Ok(()),
        Some(circle) => Err(Refusal::Invalid(format!(
            "StartAfter= would lead in a circle: {}; remove it from one of these units",
            Vec::from_iter(circle.iter().map(|it| it.as_str())).join(" -> ")
        ))
        .into()),
    }
}

/// All that `next` leads to once the write is made, read one ring at a time.
fn reachable<L: Links>(
    store: &L,
    written: &Changes,
    mut next: BTreeSet<UnitName>,
) -> Result<Graph, L::Error> {
    let mut graph = Graph::new();
    while !next.is_empty() {
        let unread = next.iter().filter(|name| !written.contains_key(*name));
        let mut stored = store.ties(&Vec::from_iter(unread))?;
        let mut named = BTreeSet::new();
        for name in next {
            let ties = written.get(&name).map(|it| it.ties.clone());
            let after = ties
                .or_else(|| stored.remove(&name))
                .unwrap_or_default()
                .after;
            named.extend(after.iter().cloned());
            graph.insert(name, after);
        }
        named.retain(|name| !graph.contains_key(name));
        next = named;
    }
    Ok(graph)
}

/// The units of a circle that one of `roots` leads to, with the first one again at the end.
fn circle<'a>(graph: &'a Graph, roots: &'a BTreeSet<UnitName>) -> Option<Vec<&'a UnitName>> {
    let successors = |name| graph.get(name).into_iter().flatten();
    let (mut entered, mut left) = (BTreeSet::new(), BTreeSet::new());
    for root in roots {
        let mut path = Vec::from_iter(entered.insert(root).then(|| (root, successors(root))));
        while let Some((name, rest)) = path.last_mut() {
            match rest.next() {
                Some(next) if entered.insert(next) => path.push((next, successors(next))),
                Some(next) if left.contains(next) => {}
                Some(next) => {
                    let names = path.iter().map(|(it, _)| *it).skip_while(|it| *it != next);
                    return Some(names.chain([next]).collect());
                }
                None => {
                    left.insert(*name);
                    path.pop();
                }
            }
        }
    }
    None
}
