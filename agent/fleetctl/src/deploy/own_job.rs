//! When a job that follows a rollout must go on, because the rollout waits for the job.

use crate::own_unit::OwnUnit;
use fleet_model::deploy::{Copy, Rollout, Stage};

/// Whether nothing is under way but what waits for jobs, and this job is one of them. The others
/// may be following the same rollout, so it does not wait for them.
pub fn holds_up(own: &OwnUnit, rollout: &Rollout) -> bool {
    // A launched job is not ready for as long as it runs.
    let is_namesake = |copy: &Copy| copy.unit == own.name;
    let is_own = |copy: &Copy| is_namesake(copy) && copy.machine.as_ref() == Some(&own.machine);
    // One that leaves its machine for the new version is named without it.
    let awaits_job = |copy: &Copy| {
        let is_same = |it: &Copy| it == copy || (it.unit == copy.unit && copy.machine.is_none());
        rollout.awaiting_job.iter().any(is_same)
    };
    let awaits_own = |copy: &Copy| own.stops_with(&copy.unit, copy.machine.as_ref());
    matches!(rollout.stage, Stage::Rolling | Stage::GoingBack)
        && (rollout.current.iter()).all(|it| is_namesake(it) || awaits_job(it))
        && (rollout.current.iter().any(is_own) || rollout.awaiting_job.iter().any(awaits_own))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `STEM` or `STEM/MACHINE`.
    fn copies(words: &str) -> Vec<Copy> {
        let copy = |word: &str| {
            let mut parts = word.split('/');
            Copy {
                unit: format!("{}.service", parts.next().unwrap())
                    .parse()
                    .unwrap(),
                machine: parts.next().map(|id| id.parse().unwrap()),
            }
        };
        words.split_whitespace().map(copy).collect()
    }

    #[test]
    fn a_job_waits_for_all_that_does_not_wait_for_a_job() {
        let own = OwnUnit::made_up("sync.service", "m1", &["db.service"]);
        for (current, waiting, expected) in [
            ("", "", false),
            ("sync/m1", "", true),
            ("sync/m1", "sync/m1", true),
            ("sync", "sync/m1", true),
            ("sync/m1 web/m1", "sync/m1", false),
            ("sync/m1 sync/m2", "sync/m1 sync/m2", true),
            ("sync/m2", "sync/m2", false),
            ("db/m1", "db/m1", true),
            ("db/m1", "", false),
            ("db/m2", "db/m2", false),
            ("backup/m1", "backup/m1", false),
        ] {
            let rollout = Rollout {
                current: copies(current),
                awaiting_job: copies(waiting),
                ..Rollout::new(1, 1)
            };
            assert_eq!(holds_up(&own, &rollout), expected, "{current}; {waiting}");
        }
    }
}
