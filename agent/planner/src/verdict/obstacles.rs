//! What keeps the whole cluster, or one machine, from doing what it was asked.

use crate::Time;
use fleet_model::{Machine, MachineId, Reason};
use std::collections::BTreeMap;
use std::time::Duration;

/// A dead leader's key lasts `agent_ttl`; this much more is for the election.
const ELECTION: Duration = Duration::from_secs(2);
/// A machine is unfit for a moment whenever D-Bus restarts, and a damaged status or plan is soon
/// written again. Neither should fail a command.
const PASSING_TROUBLE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Obstacles {
    /// No machine has led for so long that none is about to.
    pub no_engine: bool,
    /// That the store is full, and how to recover.
    pub store_full: Option<String>,
    /// The present machines that cannot act.
    pub unfit: BTreeMap<MachineId, Reason>,
    /// An unfit machine or an unreadable record has lasted for too long to be waited out.
    pub trouble_lasts: bool,
}

impl Obstacles {
    pub fn set_machine(&mut self, id: &MachineId, machine: Option<&Machine>) {
        match machine.and_then(|machine| machine.unfit.clone()) {
            Some(reason) => self.unfit.insert(id.clone(), reason),
            None => self.unfit.remove(id),
        };
    }

    pub(super) fn store_full(&self) -> Option<Reason> {
        let error = self.store_full.clone()?;
        Some(Reason::StoreFull { error })
    }

    /// Why a job cannot end on this machine. A full disk keeps no job from ending, and the machine
    /// says for itself what it cannot begin.
    pub(super) fn stalls_jobs(&self, id: &MachineId) -> Option<&Reason> {
        let reason = self.unfit.get(id);
        reason.filter(|reason| !matches!(reason, Reason::DiskTrouble { .. }))
    }
}

/// Times the obstacles that may pass by themselves.
#[derive(Debug)]
pub struct Timer {
    agent_ttl: Duration,
    leaderless_since: Option<Time>,
    troubled_since: Option<Time>,
}

impl Timer {
    pub fn new(agent_ttl: Duration) -> Self {
        Self {
            agent_ttl,
            leaderless_since: None,
            troubled_since: None,
        }
    }

    /// Notes in `obstacles` what has lasted until `now`, and returns whether that changed them.
    pub fn tick(
        &mut self,
        obstacles: &mut Obstacles,
        has_leader: bool,
        has_unreadable: bool,
        now: Time,
    ) -> bool {
        let lasts = |since: &mut Option<Time>, holds: bool, patience: Duration| {
            *since = holds.then(|| since.unwrap_or(now));
            since.is_some_and(|since| now.saturating_sub(since) >= patience)
        };
        let is_troubled = has_unreadable || !obstacles.unfit.is_empty();
        let before = (obstacles.no_engine, obstacles.trouble_lasts);
        let election = self.agent_ttl.saturating_add(ELECTION);
        obstacles.no_engine = lasts(&mut self.leaderless_since, !has_leader, election);
        obstacles.trouble_lasts = lasts(&mut self.troubled_since, is_troubled, PASSING_TROUBLE);
        before != (obstacles.no_engine, obstacles.trouble_lasts)
    }
}
