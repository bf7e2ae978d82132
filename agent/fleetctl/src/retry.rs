//! Carries a command that waits or follows over a restart of the agent, or an election in etcd.

use crate::{client, out, outcome};
use std::time::{Duration, Instant};

/// Long enough for an upgrade of the agent, or for etcd to elect a leader.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Paces the attempts to reconnect.
#[derive(Debug, Default)]
pub struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// How long to pause after a failure at `now`; `None` to give up. Whoever gives `--timeout`
    /// has said how long to try.
    pub fn pause(&mut self, now: Instant) -> Option<Duration> {
        let lasted = now - *self.since.get_or_insert(now);
        (lasted < LONGEST_OUTAGE || outcome::is_timed())
            .then(|| lasted.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}

/// For a command that follows a log or the events, and retries at a steady pace.
#[derive(Default)]
pub struct Patience(Option<Instant>);

impl Patience {
    const PAUSE: Duration = Duration::from_millis(250);

    pub fn restore(&mut self) {
        self.0 = None;
    }

    /// Pauses before another try, or gives the error back.
    pub fn bear(&mut self, error: client::Error) -> Result<(), client::Error> {
        // A machine whose lease has lapsed may be back in a moment.
        let passing = error.may_pass() || matches!(error, client::Error::Refused { code: 404, .. });
        if !passing || self.0.get_or_insert_with(Instant::now).elapsed() > LONGEST_OUTAGE {
            return Err(error);
        }
        out::debug(error);
        std::thread::sleep(Self::PAUSE);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_retried_ever_more_slowly_and_then_given_up() {
        let (mut outage, began) = (Outage::default(), Instant::now());
        let pauses = [0, 400, 29_000, 30_000].map(|ms| {
            outage
                .pause(began + Duration::from_millis(ms))
                .map(|pause| pause.as_millis())
        });
        assert_eq!(pauses, [Some(50), Some(400), Some(1000), None]);
    }
}
