//! What the agent has seen of the runs that `Restart=` makes.

use super::nature::Nature;
use super::observed::Seen;
use crate::Time;
use fleet_model::readiness::ActiveState;
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Restarts {
    /// The state that systemd announced at the end of a run, until the next run is active.
    ended_as: Option<ActiveState>,
    /// The last run that `Restart=` followed ended well.
    pub ended_well: bool,
    /// Since when each run has ended well, but too soon to be ready, as a poller's do.
    pub cycling_since: Option<Time>,
}

impl Restarts {
    /// As the ledger has it.
    pub fn recovered(cycling_since: Option<Time>) -> Self {
        Self {
            ended_as: None,
            ended_well: cycling_since.is_some(),
            cycling_since,
        }
    }

    pub fn entered(&mut self, state: ActiveState) {
        match state {
            ActiveState::Active => self.ended_as = None,
            ActiveState::Failed => self.ended_as = Some(state),
            // A service also passes through this state on its way from a failure to the next run.
            ActiveState::Inactive => self.ended_as = self.ended_as.or(Some(state)),
            _ => {}
        }
    }

    /// systemd has announced that it will run the service again.
    pub fn announced(&mut self, ran_for: Option<Duration>, nature: &Nature, now: Time) {
        let clean = self.ended_as == Some(ActiveState::Inactive);
        self.ended(clean, ran_for, nature, now);
    }

    pub fn inspected(&mut self, seen: &Seen, nature: &Nature, now: Time) {
        if seen.failure.is_some() {
            (self.ended_well, self.cycling_since) = (false, None);
        // An announcement is better evidence: the next run may begin between two questions.
        } else if seen.awaits_restart && self.ended_as.is_none() {
            let run = seen.up_since.zip(seen.ended_at);
            let ran_for = run.and_then(|(from, to)| to.checked_sub(from));
            self.ended(true, ran_for, nature, now);
        }
    }

    fn ended(&mut self, well: bool, ran_for: Option<Duration>, nature: &Nature, now: Time) {
        let ran_for = ran_for.unwrap_or_default();
        let since = self.cycling_since.unwrap_or(now.saturating_sub(ran_for));
        self.ended_well = well;
        self.cycling_since = (well && ran_for < nature.recovery_time()).then_some(since);
    }
}
