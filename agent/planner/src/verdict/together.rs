//! Goals that are judged together, as those of a directory are.
//!
//! A command that leaves a unit's record alone gets no new answer about it. So the obstacle in its
//! plan or its status may be the very one that the command has removed, by writing another unit.

use super::goal::{Facts, waiting};
use fleet_model::api::{Explained, Goal, Verdict};
use fleet_model::{Reason, Serial};

/// The latest write that the engine or a machine has yet to answer.
#[derive(Debug, Default)]
pub struct Unanswered {
    serial: Serial,
    /// Why no answer will come without help.
    obstacle: Option<Reason>,
}

impl Unanswered {
    pub fn among<'a>(units: impl Iterator<Item = (&'a Goal, &'a Facts, &'a Verdict)>) -> Self {
        let open = units.filter_map(|(goal, facts, verdict)| Self::of(goal, facts, verdict));
        open.max_by_key(|it| it.serial).unwrap_or_default()
    }

    fn of(goal: &Goal, facts: &Facts, verdict: &Verdict) -> Option<Self> {
        let serial = goal.serial;
        let is_planned = facts.plan.as_ref().is_some_and(|it| it.serial >= serial);
        let awaits_its_turn = is_planned && !facts.behind.is_empty();
        let obstacle = match verdict {
            Verdict::Blocked { why }
                if matches!(why.reason, Reason::NoEngine | Reason::StoreFull { .. }) =>
            {
                Some(why.reason.clone())
            }
            _ if *verdict == waiting(None) && !awaits_its_turn => None,
            _ => return None,
        };
        Some(Self { serial, obstacle })
    }

    /// What to say instead, if the verdict tells of an obstacle that this write may have removed.
    pub fn overrules(&self, goal: &Goal, verdict: &Verdict) -> Option<Verdict> {
        let blocked = |reason| Verdict::Blocked {
            why: Explained::new(&goal.name, reason, None),
        };
        (goal.serial < self.serial && matches!(verdict, Verdict::Blocked { .. }))
            .then(|| self.obstacle.clone().map_or(waiting(None), blocked))
    }
}
