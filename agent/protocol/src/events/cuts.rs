//! Which cuts of a job are news. A status goes on saying `cut` long after the cut.

use super::failures::Copy;
use fleet_model::why::{Event, EventKind};
use fleet_model::{Hash, Parting, Serial, Status, UnitName};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Cuts {
    /// The copies whose statuses say `cut`.
    seen: BTreeMap<Copy, Seen>,
    /// Until [`Cuts::resume`]: the cuts in partings, and the units whose plans have a change.
    parted: Vec<(Copy, Serial)>,
    changing: BTreeSet<UnitName>,
}

struct Seen {
    serial: Serial,
    hash: Option<Hash>,
    is_stopping: bool,
}

impl Cuts {
    /// Follows a status, and says whether it tells of a new cut.
    pub fn see(&mut self, copy: &Copy, status: Option<&Status>) -> bool {
        let before = self.seen.remove(copy);
        let Some(status) = status.filter(|status| status.was_cut()) else {
            return false;
        };
        let now = Seen {
            serial: status.serial,
            hash: status.hash,
            is_stopping: status.is_stopping(),
        };
        // With `FinishSec=0`, no other status need come between the cuts of two updates.
        let is_new = before.is_none_or(|old| {
            old.serial != now.serial
                && !old.is_stopping
                && (old.hash != now.hash || now.is_stopping)
        });
        self.seen.insert(copy.clone(), now);
        is_new
    }

    /// The same for a parting, which is written just before the status is deleted.
    pub fn see_parting(&self, name: &UnitName, parting: &Parting) -> bool {
        let seen = self.seen.get(&(name.clone(), parting.machine.clone()));
        parting.cut && !seen.is_some_and(|seen| seen.is_stopping)
    }

    pub fn found_parting(&mut self, name: &UnitName, parting: &Parting) {
        let copy = (name.clone(), parting.machine.clone());
        self.parted
            .extend(parting.cut.then_some((copy, parting.serial)));
    }

    pub fn found_changing(&mut self, name: &UnitName) {
        self.changing.insert(name.clone());
    }

    /// The cuts that no earlier leader has logged. A leader that had seen the change to its end
    /// had seen the cut too, though the history may have forgotten it.
    pub fn resume(&mut self, history: &[Event]) -> Vec<(Copy, Serial)> {
        let mut logged = BTreeMap::new();
        for event in history {
            if let (Some(unit), Some(machine)) = (&event.unit, &event.machine) {
                let copy = (unit.clone(), machine.id.clone());
                match event.kind {
                    EventKind::JobCut => drop(logged.insert(copy, event.serial)),
                    EventKind::Removed => drop(logged.remove(&copy)),
                    _ => {}
                }
            }
        }
        let changing = std::mem::take(&mut self.changing);
        let mut cuts = std::mem::take(&mut self.parted);
        cuts.extend(self.seen.iter().map(|(copy, it)| (copy.clone(), it.serial)));
        cuts.retain(|(copy, serial)| {
            changing.contains(&copy.0) && logged.get(copy) != Some(&Some(*serial))
        });
        cuts
    }
}
