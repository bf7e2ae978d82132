//! Connections in the order of a time, with at most one time for each.

use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Default)]
pub struct Agenda {
    order: BTreeSet<(Instant, usize)>,
    by_slot: Vec<Option<Instant>>,
}

impl Agenda {
    pub fn get(&self, slot: usize) -> Option<Instant> {
        self.by_slot.get(slot).copied().flatten()
    }

    pub fn set(&mut self, slot: usize, time: Option<Instant>) {
        let old = self.get(slot);
        if old == time {
            return;
        }
        if let Some(old) = old {
            self.order.remove(&(old, slot));
        }
        self.order.extend(time.map(|time| (time, slot)));
        if self.by_slot.len() <= slot {
            self.by_slot.resize(slot + 1, None);
        }
        self.by_slot[slot] = time;
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.order.first().map(|&(time, _)| time)
    }

    /// Removes the earliest of those whose time has come.
    pub fn take(&mut self, now: Instant, most: usize) -> Vec<usize> {
        let due = self.order.iter().take_while(|&&(time, _)| time <= now);
        let slots: Vec<usize> = due.take(most).map(|&(_, slot)| slot).collect();
        for &slot in &slots {
            self.set(slot, None);
        }
        slots
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_slot_comes_up_once_at_its_latest_setting() {
        let (mut agenda, began) = (Agenda::default(), Instant::now());
        let at = |s| began + Duration::from_secs(s);
        for (slot, s) in [(4, 1), (2, 3), (9, 2), (7, 1), (4, 9)] {
            agenda.set(slot, Some(at(s)));
        }
        agenda.set(7, None);
        assert_eq!(agenda.take(at(5), 1), [9]);
        assert_eq!(agenda.take(at(5), 9), [2]);
        assert_eq!(agenda.earliest(), Some(at(9)));
    }
}
