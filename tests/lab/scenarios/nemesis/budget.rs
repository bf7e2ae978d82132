//! P9, by the units' own logs: planned changes take one instance of a template down at a time.

use super::check::{Findings, LATE, RECOVERY};
use super::clients::{WEB, is_doomed};
use super::history::{History, Run, Span};

/// How long a run must have lasted to be surely ready: `ReadySec=`, and a second to report it.
const SURELY_READY: f64 = 3.0;
/// How soon after its first note a run can be ready. systemd counts `ReadySec=` from earlier.
const SOONEST_READY: f64 = 0.5;

/// From the planned stop of an instance that served, until it can be ready again.
#[derive(Debug)]
struct Outage<'a> {
    after: &'a Run,
    from: f64,
    to: f64,
}

impl History {
    pub(super) fn check_budget(&self, found: &mut Findings) {
        let runs = self.runs.iter().filter(|run| WEB.contains(&&*run.unit));
        let outages: Vec<_> = runs.filter_map(|run| self.outage_after(run)).collect();
        for first in &outages {
            let during = |second: &&Outage| {
                second.after.unit != first.after.unit
                    && (first.from..first.to).contains(&second.from)
            };
            for second in outages.iter().filter(during) {
                found.add("P9", format!("two down at once: {first:?} and {second:?}"));
            }
        }
    }

    /// How many stops the budget was checked on.
    pub fn planned_stops(&self) -> usize {
        let runs = self.runs.iter().filter(|run| WEB.contains(&&*run.unit));
        runs.filter_map(|run| self.outage_after(run)).count()
    }

    fn outage_after<'a>(&'a self, run: &'a Run) -> Option<Outage<'a>> {
        let &(from, _) = run.stops.first()?;
        let destroyed_at = |since: f64| {
            let records = self.records_for(&run.unit);
            let mut destroyed = records.filter(|record| record.version.is_none());
            destroyed.find(|it| it.seen >= since).map(|it| it.seen)
        };
        // A machine acts on a destroy, or stops a copy that has failed over, once it is back.
        let destroyed = destroyed_at(run.first - LATE).unwrap_or(f64::INFINITY);
        let was_lost = |span: &Span| span.host == run.host && span.meets(from - RECOVERY, from);
        let others = || {
            let runs = self.runs.iter();
            runs.filter(|other| other.unit == run.unit && other.first > run.first)
        };
        let replaced = others().any(|other| other.first < from);
        if is_doomed(run.version)
            || from - run.first < SURELY_READY
            || destroyed <= from + LATE
            || (replaced && self.absences.iter().any(was_lost))
        {
            return None;
        }

        let next = others().find(|other| !is_doomed(other.version));
        let ready = next.map_or(self.end, |next| next.first + SOONEST_READY);
        // Once its machine is lost, it is down on that account. No log names the machine that a
        // move was bound for, so for a move each one counts.
        let moved = next.is_none_or(|next| next.host != run.host) || self.drained(run, from);
        let losses = self.absences.iter().filter(|span| {
            (moved || span.host == run.host) && span.meets(from - LATE, ready + LATE)
        });
        let ends = losses
            .map(|span| span.from - LATE)
            .chain([destroyed - LATE]);
        let to = ends.fold(ready, f64::min);
        (from < to).then_some(Outage {
            after: run,
            from,
            to,
        })
    }
}
