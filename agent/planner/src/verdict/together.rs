//! Goals that are judged together, as those of a directory are.
//!
//! A command that leaves a unit's record alone gets no new answer about it. So the obstacle in its
//! plan or its status may be the very one that the command has removed, by writing another unit.

use fleet_model::Serial;
use fleet_model::api::{Goal, Verdict};

const UNANSWERED: Verdict = Verdict::Waiting {
    step: None,
    why: None,
};

/// The latest write that the engine or a machine has yet to answer.
#[derive(Clone, Copy, Debug)]
pub struct Unanswered(Serial);

impl Unanswered {
    pub fn among<'a>(verdicts: impl IntoIterator<Item = (&'a Goal, &'a Verdict)>) -> Self {
        let open = verdicts.into_iter().filter(|(_, it)| **it == UNANSWERED);
        Self(open.map(|(goal, _)| goal.serial).max().unwrap_or(0))
    }

    /// What to say instead, if the verdict tells of an obstacle that this write may have removed.
    pub fn overrules(self, goal: &Goal, verdict: &Verdict) -> Option<Verdict> {
        (goal.serial < self.0 && matches!(verdict, Verdict::Blocked { .. })).then_some(UNANSWERED)
    }
}
