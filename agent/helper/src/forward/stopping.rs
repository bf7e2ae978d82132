//! Decides when a forwarder that is told to stop accepts connections, and when it exits.
//!
//! systemd keeps listening until the forwarder has gone, so a connection that is not accepted hangs.
//! The forwarder therefore goes on accepting while older connections last. But under constant load
//! some connection is always open, so it then pauses, for the newer ones to end.

use std::time::{Duration, Instant};

/// Most requests are over by then. It doubles each time that a connection outlasts it.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// No new connection waits for longer. It must be less than the margin in `TimeoutStopSec=`.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Counts the open connections by cohort. One begins with the stop, and one after each pause.
#[derive(Default)]
pub struct Cohorts {
    current: Cohort,
    open: Open,
}

pub type Cohort = u32;

#[derive(Clone, Copy, Default)]
struct Open {
    all: usize,
    before_stop: usize,
    in_current: usize,
}

impl Cohorts {
    pub fn join(&mut self) -> Cohort {
        self.open.all += 1;
        self.open.in_current += 1;
        self.open.before_stop += usize::from(self.current == 0);
        self.current
    }

    pub fn leave(&mut self, cohort: Cohort) {
        self.open.all -= 1;
        self.open.in_current -= usize::from(cohort == self.current);
        self.open.before_stop -= usize::from(cohort == 0);
    }

    fn begin_next(&mut self) {
        (self.current, self.open.in_current) = (self.current + 1, 0);
    }
}

pub struct Stopping {
    since: Instant,
    phase: Phase,
    next_pause: Duration,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Until all but the current cohort have ended.
    Accepting,
    Paused {
        until: Instant,
    },
    /// The linger is over, and only those that came during the stop are still waited for.
    Closing,
}

impl Stopping {
    pub fn begin(cohorts: &mut Cohorts, now: Instant) -> Self {
        cohorts.begin_next();
        Self {
            since: now,
            phase: Phase::Accepting,
            next_pause: FIRST_PAUSE,
        }
    }

    pub fn accepts(&self) -> bool {
        matches!(self.phase, Phase::Accepting)
    }

    pub fn next_turn(&self, linger: Duration) -> Instant {
        let deadline = self.since + linger;
        match self.phase {
            Phase::Accepting => deadline,
            Phase::Paused { until } => until.min(deadline),
            Phase::Closing => deadline + linger.min(LONGEST_PAUSE),
        }
    }

    /// Says whether it is time to exit.
    pub fn step(&mut self, cohorts: &mut Cohorts, linger: Duration, now: Instant) -> bool {
        let open = cohorts.open;
        match self.phase {
            _ if now >= self.since + linger => {
                self.phase = Phase::Closing;
                return open.all == open.before_stop || now >= self.next_turn(linger);
            }
            Phase::Accepting if open.all == open.in_current => {
                let until = now + self.next_pause;
                self.phase = Phase::Paused { until };
                self.next_pause = LONGEST_PAUSE.min(self.next_pause * 2);
            }
            Phase::Paused { until } if now >= until => {
                cohorts.begin_next();
                self.phase = Phase::Accepting;
            }
            _ => {}
        }
        open.all == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In tenths of a second.
    #[derive(Debug, PartialEq, Eq)]
    struct Outcome {
        exit: u32,
        longest_wait: u32,
        cut: usize,
    }

    /// A connection comes each tenth of a second, and `lasts` says for how long. The first is from
    /// before the stop.
    fn stop(lasts: impl Fn(u32) -> u32) -> Outcome {
        let (began, mut cohorts) = (Instant::now(), Cohorts::default());
        let mut open = vec![(lasts(0), cohorts.join())];
        let mut stopping = Stopping::begin(&mut cohorts, began);
        let (mut accepted, mut longest_wait) = (0, 0);
        for tick in 1.. {
            for (_, cohort) in open.extract_if(.., |(end, _)| *end <= tick) {
                cohorts.leave(cohort);
            }
            longest_wait = longest_wait.max(tick - accepted - 1);
            while stopping.accepts() && accepted < tick {
                accepted += 1;
                open.push((tick + lasts(accepted), cohorts.join()));
            }
            let now = began + Duration::from_millis(100) * tick;
            if stopping.step(&mut cohorts, Duration::from_secs(30), now) {
                return outcome(tick, longest_wait, open.len());
            }
        }
        unreachable!()
    }

    fn outcome(exit: u32, longest_wait: u32, cut: usize) -> Outcome {
        Outcome {
            exit,
            longest_wait,
            cut,
        }
    }

    const FOR_EVER: u32 = 9999;

    #[test]
    fn constant_load_does_not_hold_up_the_stop() {
        assert_eq!(stop(|_| 3), outcome(6, 2, 0));
    }

    #[test]
    fn the_pause_grows_until_slow_requests_fit() {
        assert_eq!(stop(|_| 30), outcome(120, 29, 0));
    }

    #[test]
    fn an_idle_connection_is_cut_alone_and_delays_no_other() {
        for idle in [0, 1] {
            let outcome = stop(|it| if it == idle { FOR_EVER } else { 3 });
            assert_eq!(outcome.cut, 1);
            assert_eq!(outcome.exit, [303, 350][idle as usize]);
            assert_eq!(outcome.longest_wait, [2, 49][idle as usize]);
        }
    }
}
