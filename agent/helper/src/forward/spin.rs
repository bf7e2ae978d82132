//! Whether to look for events for a moment before going to sleep.
//!
//! Whoever sends to a sleeping thread pays for waking it. Under load that slows the service and its
//! clients, though the next event is only microseconds away. Spinning is given up when it does not
//! pay, as with light load or when the sender needs this core.

use std::time::Duration;

/// About what a sleep and a wake-up cost.
pub const SPIN: Duration = Duration::from_micros(15);
const MOST_SKIPPED: u8 = 127;

#[derive(Default)]
pub struct Spin {
    /// How many waits go without a spin after the next miss.
    penalty: u8,
    skipped: u8,
}

impl Spin {
    /// Asked once for each wait.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.skipped == 0;
        self.skipped = self.skipped.saturating_sub(1);
        is_due
    }

    pub fn hit(&mut self) {
        self.penalty = 0;
    }

    pub fn missed(&mut self) {
        self.skipped = self.penalty;
        self.penalty = (2 * self.penalty + 1).min(MOST_SKIPPED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spins(spin: &mut Spin, waits: usize, outcome: fn(&mut Spin)) -> usize {
        let wait = |_: &usize| spin.is_due().then(|| outcome(spin)).is_some();
        (0..waits).filter(wait).count()
    }

    #[test]
    fn spinning_becomes_rare_while_it_misses_and_is_back_after_one_hit() {
        let mut spin = Spin::default();
        assert_eq!(spins(&mut spin, 127, Spin::missed), 7);
        assert_eq!(spins(&mut spin, 1280, Spin::missed), 10);
        assert_eq!(spins(&mut spin, 100, Spin::hit), 100);
        assert_eq!(spins(&mut spin, 2, Spin::missed), 2);
    }
}
