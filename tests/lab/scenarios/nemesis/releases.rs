//! `RunOnce=`, `StartAfter=` and the endpoints, by the units' own logs.

use std::collections::BTreeSet;

use super::check::{Findings, LATE};
use super::clients::{JOB, RELEASE, is_doomed};
use super::faults::Kind;
use super::history::{Fault, History, Run, Span, Write};

/// How long a stop waits for its machine to unlist the copy.
const UNLISTING_LIMIT: f64 = 5.0;

impl History {
    pub(super) fn check_releases(&self, found: &mut Findings) {
        for (index, job) in self.jobs.iter().enumerate() {
            self.check_once(&self.jobs[..index], job, found);
        }
        for run in self.runs.iter().filter(|run| RELEASE.contains(&&*run.unit)) {
            self.check_order(run, found);
        }
        for run in self.stops_that_could_unlist() {
            if run.stopped_listed {
                found.add("endpoints", format!("stopped while it was listed: {run:?}"));
            }
        }
    }

    /// Each run has a command of its own. None repeats a success that its machine could report.
    fn check_once(&self, earlier: &[Run], job: &Run, found: &mut Findings) {
        let earlier: Vec<_> = (earlier.iter().filter(|it| it.version == job.version)).collect();
        let asks = |write: &&Write| {
            write.units.contains(&JOB) && write.version == job.version && write.sent <= job.first
        };
        let is_known = |it: &&Run| {
            it.succeeded.is_some() && self.power_cut(it).is_none() && !self.lost(it, it.last)
        };
        if earlier.len() >= self.writes.iter().filter(asks).count() || earlier.iter().any(is_known)
        {
            found.add("once", format!("{job:?} ran after {earlier:?}"));
        }
    }

    pub(super) fn had_succeeded(&self, version: u32, time: f64) -> bool {
        let mut jobs = self.jobs.iter().filter(|job| job.version == version);
        jobs.any(|job| job.succeeded.is_some_and(|at| at <= time))
    }

    /// Whether the job of a release that came after the run's own had succeeded by `time`.
    fn is_overtaken(&self, run: &Run, time: f64) -> bool {
        let records = self.records_for(JOB).filter(|it| it.seen <= time + LATE);
        let versions = records.filter_map(|record| record.version);
        let mut since = versions.skip_while(|version| *version != run.version);
        since.any(|version| version != run.version && self.had_succeeded(version, time))
    }

    fn check_order(&self, run: &Run, found: &mut Findings) {
        let may_start = self.had_succeeded(run.version, run.first)
            || (!is_doomed(run.version) && self.is_overtaken(run, run.first));
        if !may_start {
            found.add("order", format!("started before its job: {run:?}"));
        }
        if let Some(&(time, _)) = run.stops.first()
            && !(self.is_overtaken(run, time) || self.lost(run, time) || self.drained(run, time))
        {
            found.add("order", format!("stopped before the next job: {run:?}"));
        }
    }

    /// The runs with a port that stopped while their machine could write to etcd.
    pub fn stops_that_could_unlist(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| {
            let Some(&(time, _)) = run.stops.first().filter(|_| run.port.is_some()) else {
                return false;
            };
            let meets = |span: &Span| span.meets(time - UNLISTING_LIMIT - LATE, time);
            let is_here = |span: &Span| span.host == run.host && meets(span);
            let hinders = |Fault { kind, span }: &Fault| match kind {
                Kind::Reload | Kind::Compaction => false,
                _ if kind.is_of_etcd() => meets(span),
                _ => is_here(span),
            };
            !self.faults.iter().any(hinders) && !self.absences.iter().any(is_here)
        })
    }

    pub(super) fn check_endpoints(&self, alive: &[&Run], found: &mut Findings) {
        let ready: BTreeSet<_> =
            (alive.iter().filter_map(|it| Some((it.host, it.port?)))).collect();
        let lists = self.lists.iter().map(|(name, list)| (&**name, list));
        for (name, list) in lists.chain([("etcd", &self.endpoints)]) {
            if *list != ready {
                found.add(
                    "endpoints",
                    format!("{ready:?} serve, and {name} has {list:?}"),
                );
            }
        }
    }
}
