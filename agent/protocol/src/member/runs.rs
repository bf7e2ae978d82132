//! The records of the machine's jobs with `RunOnce=`. Only the machine that has a job writes its
//! record, so it needs no watch.

use super::{Action, Broken, Member, Session};
use crate::schema::{Key, decode};
use crate::store::{Guard, Revision, Txn};
use crate::view::at;
use fleet_model::once::{Attempt, Outcome, Runs};
use fleet_model::{Unit, UnitName};
use std::collections::BTreeMap;

pub(super) struct KnownRuns {
    runs: Runs,
    /// 0 if there is no record.
    written_at: Revision,
    /// The revision of the assignment that it was read for. A destroy may lie between two.
    read_for: Revision,
}

impl Member {
    /// The records for the session's assignments, read afresh for each that has changed.
    pub(super) async fn read_runs(
        &self,
        session: &mut Session,
    ) -> Result<BTreeMap<UnitName, Runs>, Broken> {
        (session.runs).retain(|name, _| session.assignments.contains_key(name));
        for (name, known) in session.assignments.iter().filter(|(_, it)| it.runs_once) {
            if (session.runs.get(name)).is_some_and(|it| it.read_for == known.revision) {
                continue;
            }
            let listing = self.port.read(vec![at(Key::Runs(name.clone()))]).await?;
            let entry = listing.entries.first();
            let runs = entry.map_or(Ok(Runs::default()), |it| decode(&it.key, &it.value));
            let runs = runs.unwrap_or_else(|error| {
                (self.port).act(Action::Warn(format!("not running {name}: {error}")));
                may_have_run(&known.assignment.unit)
            });
            let known = KnownRuns {
                runs,
                written_at: entry.map_or(0, |it| it.revision),
                read_for: known.revision,
            };
            session.runs.insert(name.clone(), known);
        }
        let all = session.runs.iter();
        Ok(all
            .map(|(name, it)| (name.clone(), it.runs.clone()))
            .collect())
    }

    /// Stores the node's claims and outcomes. It hears of them with its next assignments.
    pub(super) async fn publish_runs(&mut self, session: &mut Session) -> Result<(), Broken> {
        let Some(answer) = self.answer(session).cloned() else {
            return Ok(());
        };
        for (name, attempt) in &answer.report.attempts {
            let (Some(known), Some(old)) = (session.assignments.get(name), session.runs.get(name))
            else {
                continue;
            };
            let is_asked = answer.sequence >= known.sequence
                && known.assignment.withdrawn.is_none()
                && known.assignment.unit.start == attempt.start;
            let Some(runs) = old.runs.with(attempt, &self.id, is_asked) else {
                continue;
            };
            let (key, read_for) = (Key::Runs(name.clone()), old.read_for);
            let assignment = Key::Assignment(self.id.clone(), name.clone());
            let is_empty = runs == Runs::default();
            let txn = Txn {
                guards: vec![
                    Guard::WrittenAt(key.to_string(), old.written_at),
                    Guard::WrittenAt(assignment.to_string(), known.revision),
                ],
                ops: vec![if is_empty {
                    key.delete()
                } else {
                    key.put(&runs)
                }],
            };
            self.write(session, 0, txn).await?;
            let written = session.receipt.filter(|_| !is_empty);
            let known = KnownRuns {
                runs,
                written_at: written.map_or(0, |(_, revision)| revision),
                read_for,
            };
            session.runs.insert(name.clone(), known);
            session.unsent = true;
        }
        Ok(())
    }
}

/// What stands in for a record that cannot be read. A person then decides.
fn may_have_run(unit: &Unit) -> Runs {
    let attempt = Attempt {
        version: unit.version(),
        start: unit.start,
        token: 0,
        machine: None,
        outcome: Outcome::Unknown,
    };
    Runs {
        attempts: vec![attempt],
        ..Runs::default()
    }
}
