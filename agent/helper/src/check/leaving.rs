//! Decides when a copy that is to stop has had its last connection.

use super::sockets::Sample;
use std::time::{Duration, Instant};

/// For the agent to take the copy off the store's list. It may be down, and then never does.
const UNLISTING_LIMIT: Duration = Duration::from_secs(5);
/// From then until the forwarders of other machines have heard of it, several times over.
const SPREAD: Duration = Duration::from_millis(500);
/// One sample can miss a socket, since the kernel's table changes while it is read.
const QUIET_SAMPLES: u32 = 3;
/// Between samples. Every stop in a rollout waits for a few of these.
const PAUSE: Duration = Duration::from_millis(50);
/// By then only long-lived connections are left.
const SLOW_AFTER: Duration = Duration::from_secs(3);
/// Between samples of those, since each walks the kernel's whole table.
const SLOW_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait {
        until: Instant,
        /// The open connections, the first time that they alone hold up the stop.
        announce: Option<usize>,
    },
    Done,
    OutOfTime {
        open: usize,
    },
}

pub struct Leaving {
    began: Instant,
    out_of_traffic_at: Instant,
    quiet_samples: u32,
    announced: bool,
}

impl Leaving {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            out_of_traffic_at: now + UNLISTING_LIMIT + SPREAD,
            quiet_samples: 0,
            announced: false,
        }
    }

    /// Without a sample, connections may be open.
    pub fn step(
        &mut self,
        sample: Option<Sample>,
        listed: bool,
        linger: Duration,
        now: Instant,
    ) -> Step {
        let deadline = self.began + linger;
        if !listed {
            self.out_of_traffic_at = self.out_of_traffic_at.min(now + SPREAD);
        }
        let open = sample.map(|sample| sample.open);
        self.quiet_samples = if open == Some(0) {
            self.quiet_samples + 1
        } else {
            0
        };
        let out_of_traffic = now >= self.out_of_traffic_at;
        let crashed = sample.is_some_and(|sample| !sample.listening && sample.open == 0);
        if crashed || (out_of_traffic && self.quiet_samples >= QUIET_SAMPLES) {
            return Step::Done;
        }
        let open = open.filter(|&open| open > 0);
        if now >= deadline {
            return open.map_or(Step::Done, |open| Step::OutOfTime { open });
        }
        let announce = open.filter(|_| out_of_traffic && !self.announced);
        self.announced |= announce.is_some();
        let confirming = (1..QUIET_SAMPLES).contains(&self.quiet_samples);
        let slow = now >= self.began + SLOW_AFTER && !confirming;
        let until = deadline.min(now + if slow { SLOW_PAUSE } else { PAUSE });
        Step::Wait { until, announce }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the last step, its time in milliseconds, and what was announced.
    fn leave(
        unlisted_at: u128,
        sample: impl Fn(u128) -> Option<Sample>,
    ) -> (Step, u128, Vec<usize>) {
        let began = Instant::now();
        let mut leaving = Leaving::new(began);
        let (mut now, mut announced) = (began, Vec::new());
        loop {
            let ms = (now - began).as_millis();
            match leaving.step(sample(ms), ms < unlisted_at, Duration::from_secs(30), now) {
                Step::Wait { until, announce } => {
                    now = until;
                    announced.extend(announce);
                }
                last => return (last, ms, announced),
            }
        }
    }

    fn serving(open: usize) -> Option<Sample> {
        Some(Sample {
            listening: true,
            open,
        })
    }

    #[test]
    fn an_idle_copy_waits_only_until_it_is_out_of_traffic() {
        assert_eq!(leave(200, |_| serving(0)), (Step::Done, 700, vec![]));
        assert_eq!(leave(u128::MAX, |_| serving(0)), (Step::Done, 5500, vec![]));
    }

    #[test]
    fn one_quiet_sample_is_not_enough() {
        let sample = |ms| serving(if ms == 600 || ms >= 1000 { 0 } else { 3 });
        assert_eq!(leave(0, sample), (Step::Done, 1100, vec![3]));
    }

    #[test]
    fn the_linger_bounds_the_wait() {
        assert_eq!(
            leave(0, |_| serving(2)),
            (Step::OutOfTime { open: 2 }, 30_000, vec![2])
        );
        assert_eq!(leave(0, |_| None), (Step::Done, 30_000, vec![]));
    }

    #[test]
    fn a_copy_that_does_not_listen_is_done_with_its_last_connection() {
        let sample = |ms| {
            Some(Sample {
                listening: false,
                open: usize::from(ms < 100),
            })
        };
        assert_eq!(leave(u128::MAX, sample), (Step::Done, 100, vec![]));
    }
}
