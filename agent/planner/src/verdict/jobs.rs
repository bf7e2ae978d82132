//! The jobs that moves wait for, or have cut.

use fleet_model::moves::{Origin, Stage};
use fleet_model::{Finish, Parting, UnitName};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub(super) struct Jobs {
    waiting: BTreeSet<Origin>,
    /// For each unit, the machine that it last left with a cut.
    cut: BTreeMap<UnitName, Origin>,
}

impl Jobs {
    /// Says whether that is a change.
    pub fn set_waiting(&mut self, copy: Origin, is_waiting: bool) -> bool {
        match is_waiting {
            true => self.waiting.insert(copy),
            false => self.waiting.remove(&copy),
        }
    }

    fn is_waiting(&self, copy: &Origin) -> bool {
        self.waiting.contains(copy)
    }

    /// Returns the copy that was cut, if one was.
    pub fn set_parting(&mut self, name: &UnitName, parting: Option<Parting>) -> Option<Origin> {
        self.cut.remove(name);
        let from = parting.filter(|parting| parting.cut)?.machine;
        let name = name.clone();
        let origin = Origin { name, from };
        self.cut.insert(origin.name.clone(), origin.clone());
        Some(origin)
    }

    /// The copies whose move or update waits.
    pub fn waiting(&self) -> impl Iterator<Item = &Origin> {
        self.waiting.iter()
    }

    pub fn finish(&self, origin: &Origin, stage: &Stage) -> Option<Finish> {
        match stage {
            Stage::Waiting | Stage::Stopping => self.is_waiting(origin).then_some(Finish::Waiting),
            // Until the unit has left, its parting is that of an earlier move.
            Stage::Stays { .. } => None,
            _ => (self.cut.get(&origin.name) == Some(origin)).then_some(Finish::Cut),
        }
    }
}

/// These units and all that `MachineOf=` joins to them, given each peer with a follower.
pub fn group_of<'a>(
    names: impl IntoIterator<Item = &'a UnitName>,
    links: &'a [(UnitName, UnitName)],
) -> BTreeSet<UnitName> {
    let mut neighbours: BTreeMap<&UnitName, Vec<&UnitName>> = BTreeMap::new();
    for (one, other) in links.iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        neighbours.entry(one).or_default().push(other);
    }
    let (mut group, mut unvisited) = (BTreeSet::new(), Vec::from_iter(names));
    while let Some(member) = unvisited.pop() {
        group.insert(member.clone());
        unvisited.extend(neighbours.remove(member).unwrap_or_default());
    }
    group
}
