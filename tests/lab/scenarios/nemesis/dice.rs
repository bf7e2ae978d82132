//! Choices that a seed repeats.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

pub struct Dice {
    seed: (u64, &'static str),
    throws: u64,
}

impl Dice {
    /// Dice with different purposes are independent, so one's timing cannot shift the other.
    pub fn new(seed: u64, purpose: &'static str) -> Self {
        let seed = (seed, purpose);
        Self { seed, throws: 0 }
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        self.throws += 1;
        let mut hasher = DefaultHasher::new();
        (self.seed, self.throws).hash(&mut hasher);
        range.start + hasher.finish() as usize % range.len()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.within(0..count) == 0
    }

    /// Takes a card from `deck`, which is refilled only when empty, so that each gets its turn.
    pub fn draw<T: Copy>(&mut self, deck: &mut Vec<T>, full: &[T]) -> T {
        if deck.is_empty() {
            deck.extend(full);
        }
        deck.swap_remove(self.within(0..deck.len()))
    }
}
