//! The one policy for trying a lost connection again.

use crate::Time;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    /// Well under the shortest `agent_ttl`: a machine must be back within one after an outage.
    const SLOWEST: Duration = Duration::from_millis(800);

    /// When to try next.
    pub fn next_try(&mut self, now: Time) -> Time {
        self.0 = (self.0 * 2).clamp(Self::FIRST, Self::SLOWEST);
        now + self.0
    }
}
