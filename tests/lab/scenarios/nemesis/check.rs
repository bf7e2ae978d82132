//! Holds a history to the promises. It knows nothing of the lab, and blames the product only for
//! what no timing can explain.

use std::collections::BTreeSet;

use super::clients::{FENCED, GLOBAL, JOB, PINNED, is_doomed};
use super::history::{HOSTS, History, Record, Run, Span, Verb, Write};

/// How late a busy machine may write a note, or see a change in etcd.
pub const LATE: f64 = 10.0;
/// Time enough, between faults, for a machine to stop a copy that it should not have.
pub const RECOVERY: f64 = 45.0;
/// No fault lasts for a quarter of this, so no command has a reason to.
const LONGEST_COMMAND: f64 = 240.0;
/// How long the store must go without a write at the end: more than a lease and a fence.
const QUIET: f64 = 15.0;

#[derive(Debug)]
pub struct Violation {
    pub promise: &'static str,
    pub what: String,
}

#[derive(Default)]
pub struct Findings(Vec<Violation>);

impl Findings {
    pub fn add(&mut self, promise: &'static str, what: String) {
        self.0.push(Violation { promise, what });
    }
}

/// What must never happen.
pub fn safety(history: &History) -> Vec<Violation> {
    let mut found = Findings::default();
    for write in &history.writes {
        history.check_write(write, &mut found);
    }
    for unit in history.units() {
        history.check_records(unit, &mut found);
    }
    for (index, run) in history.runs.iter().enumerate() {
        history.check_run(run, &mut found);
        let later = history.runs[index + 1..].iter();
        for next in later.filter(|next| next.unit == run.unit) {
            history.check_pair(run, next, &mut found);
        }
    }
    history.check_boots(&mut found);
    history.check_budget(&mut found);
    history.check_health(&mut found);
    history.check_releases(&mut found);
    found.0
}

/// What must hold some time after the last fault: all that is wanted runs, and `health` says so.
pub fn rest(history: &History) -> Vec<Violation> {
    let mut found = Findings(caught_up(history));
    if let Some(answer) = history.answers.last().filter(|answer| !answer.all_well) {
        found.add("P5", format!("health still objects: {}", answer.said));
    }
    if history.last_change > history.end - QUIET {
        let at = history.last_change;
        found.add("P8", format!("etcd is still written to, last at {at}"));
    }
    found.0
}

/// The part of [`rest`] that holds as soon as the last change is carried out.
pub fn caught_up(history: &History) -> Vec<Violation> {
    let mut found = Findings::default();
    for write in history.writes.iter().filter(|w| w.returned.is_none()) {
        found.add("P5", format!("a command still waits: {write:?}"));
    }
    for span in history.absences.iter().filter(|span| span.to > history.end) {
        found.add("P5", format!("a machine has not come back: {span:?}"));
    }
    let alive = |run: &&Run| run.ends.is_empty() && run.last > history.end - LATE;
    let alive: Vec<_> = history.runs.iter().filter(alive).collect();
    for unit in history.units() {
        let record = history.records_for(unit).last();
        let copies = if unit == GLOBAL { HOSTS } else { 1 };
        let wanted = record.filter(|o| o.launched).and_then(|o| o.version);
        if wanted.is_some_and(is_doomed) {
            found.add("P9", format!("a version that fails has stayed: {record:?}"));
        }
        if unit == JOB {
            if wanted.is_some_and(|version| !history.had_succeeded(version, history.end)) {
                found.add("once", format!("no run has succeeded for {record:?}"));
            }
            continue;
        }
        let wanted = wanted.map_or(Vec::new(), |version| vec![version; copies]);
        let runs: Vec<_> = alive.iter().filter(|run| run.unit == unit).collect();
        if !runs.iter().map(|run| run.version).eq(wanted) {
            found.add("P5", format!("after {record:?} there are {runs:?}"));
        }
    }
    let running: BTreeSet<_> = alive.iter().map(|r| (r.unit.clone(), r.host)).collect();
    let listed = &history.listed;
    if running != *listed {
        found.add("P5", format!("{running:?} run, but {listed:?} are listed"));
    }
    history.check_endpoints(&alive, &mut found);
    found.0
}

fn may_move(unit: &str) -> bool {
    unit != GLOBAL && unit != PINNED
}

impl Record {
    fn wants(&self, version: u32) -> bool {
        self.launched && self.version == Some(version)
    }
}

impl Span {
    pub fn meets(&self, from: f64, to: f64) -> bool {
        self.from <= to && from <= self.to
    }
}

impl History {
    pub fn units(&self) -> BTreeSet<&str> {
        self.records.iter().map(|record| &*record.unit).collect()
    }

    pub fn records_for<'a>(&'a self, unit: &'a str) -> impl Iterator<Item = &'a Record> {
        self.records
            .iter()
            .filter(move |record| record.unit == unit)
    }

    /// The records for a run's unit, from the first that asked for its version.
    fn records_since<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Record> {
        let records = self.records_for(&run.unit);
        records.skip_while(|record| !record.wants(run.version))
    }

    /// Whether, by `time`, the store may have asked for something other than this run.
    fn withdrawn(&self, run: &Run, time: f64) -> bool {
        let mut records = self.records_since(run);
        records.any(|record| !record.wants(run.version) && record.seen <= time + LATE)
    }

    /// Whether its machine may have been lost, between the record for this run and `time`.
    pub fn lost(&self, run: &Run, time: f64) -> bool {
        let asked = self.records_since(run).next().map_or(run.first, |o| o.seen);
        let mut spans = self.absences.iter().filter(|span| span.host == run.host);
        spans.any(|span| span.meets(asked.min(run.first) - LATE, time + LATE))
    }

    /// Whether a drain may have begun to move this run by `time`.
    pub fn drained(&self, run: &Run, time: f64) -> bool {
        // A move that has begun outlasts the drain, and a machine in trouble acts on it late.
        let from = (run.first - LATE).max(time - RECOVERY);
        let mut spans = self.drains.iter().filter(|span| span.host == run.host);
        spans.any(|span| span.meets(from, time + LATE))
    }

    /// The first power cut that this run can have met.
    pub fn power_cut(&self, run: &Run) -> Option<Span> {
        let cuts = self.faults.iter().filter(|fault| fault.kind.cuts_power());
        let mut spans = cuts.map(|fault| fault.span);
        spans.find(|span| span.host == run.host && span.meets(run.last, run.last + LATE))
    }

    /// An acknowledged write was stored, and had the effect that its command reported.
    fn check_write(&self, write: &Write, found: &mut Findings) {
        let returned = write.returned.unwrap_or(self.end);
        if returned - write.sent > LONGEST_COMMAND {
            found.add("P5", format!("a command was stuck: {write:?}"));
        }
        for unit in write.units.iter().filter(|_| write.acknowledged) {
            let (before, during): (Vec<_>, Vec<_>) = self
                .records_for(unit)
                .filter(|record| record.seen <= returned + LATE)
                .partition(|record| record.seen < write.sent);
            let before = before.last().copied();
            let changed = !during.is_empty();
            let mut states = during.into_iter().map(Some).chain([before]);
            let stored = states.any(|record| match write.verb {
                Verb::Submit => record.is_some_and(|record| record.version.is_some()),
                Verb::Start | Verb::Apply => {
                    record.is_some_and(|record| record.wants(write.version))
                }
                Verb::Rollback => changed || record.is_none_or(|record| record.version.is_none()),
                Verb::Drain => true,
                Verb::Destroy => record.is_none_or(|record| record.version.is_none()),
            });
            if !stored {
                found.add("writes", format!("{unit} never had {write:?}"));
            }
            let mut runs = self.runs.iter().filter(|run| run.unit == *unit);
            let confirmed = !write.said.contains("unconfirmed");
            if write.said.contains(&format!("Destroyed {unit}")) && confirmed {
                let outlives = |run: &&Run| run.first < write.sent && run.last > returned;
                for run in runs.filter(outlives).filter(|r| !self.lost(r, returned)) {
                    found.add("P7", format!("{run:?} outlived {write:?}"));
                }
            } else if write.said.contains(&format!("{unit} launched on"))
                && confirmed
                && write.verb != Verb::Rollback
                && *unit != JOB
                && !runs.any(|run| run.version == write.version && run.first <= returned + LATE)
            {
                found.add("P5", format!("{unit} had not run after {write:?}"));
            }
        }
    }

    /// Each change of a unit's text has a command of its own behind it, so none comes back.
    fn check_records(&self, unit: &str, found: &mut Findings) {
        let for_unit = |write: &&Write| write.units.contains(&unit);
        let mut unused: Vec<_> = self.writes.iter().filter(for_unit).collect();
        let mut had = vec![None];
        for record in self.records_for(unit) {
            if had.last() == Some(&record.version) {
                continue;
            }
            let is_back = record.version.is_some() && had.contains(&record.version);
            let earlier = record.by_rollout && is_back;
            let asks = |write: &&Write| {
                let is_running = write.returned.is_none_or(|at| record.seen <= at + LATE);
                write.sent <= record.seen
                    && match write.verb {
                        // With no instance on a machine, a rollback has nothing to roll out.
                        Verb::Rollback => earlier || (is_back && is_running),
                        Verb::Destroy => record.version.is_none(),
                        _ => record.version == Some(write.version),
                    }
            };
            if earlier && had.last().copied().flatten().is_some_and(is_doomed) {
                // The rollout of a version that fails went back.
            } else if let Some(index) = unused.iter().position(asks) {
                unused.remove(index);
            } else if earlier {
                found.add("P9", format!("a sound version was taken back: {record:?}"));
            } else {
                found.add("writes", format!("nobody asked for {record:?}"));
            }
            had.push(record.version);
        }
    }

    fn check_run(&self, run: &Run, found: &mut Findings) {
        let record = self.records_since(run).next();
        if record.is_none_or(|record| record.seen > run.first + LATE) {
            found.add("writes", format!("nobody started {run:?}"));
        }
        // A group that is already leaving may lose one unit before the other has looked.
        if run.alone.is_some_and(|time| run.last > time + LATE) {
            found.add("P1", format!("its group was incomplete: {run:?}"));
        }

        let commands = || run.stops.iter().chain(&run.ends);
        let over = !run.ends.is_empty() || run.last < self.end - RECOVERY;
        // The fence kills what is too slow, and systemd skips `ExecStop=` after a failure.
        let cut_short =
            run.unit == FENCED || is_doomed(run.version) || self.power_cut(run).is_some();
        let counts = [run.stops.len(), run.ends.len()];
        if commands().any(|(_, version)| *version != run.version)
            || counts.iter().any(|count| *count > 1)
            || (over && !cut_short && counts != [1, 1])
        {
            found.add("P2", format!("not its own stop commands, once: {run:?}"));
        }

        // A fenced unit stops whenever a renewal is late, which load alone can cause.
        if let Some(&(time, _)) = commands().next().filter(|_| run.unit != FENCED)
            && !self.withdrawn(run, time)
            && !is_doomed(run.version)
            && !(may_move(&run.unit) && (self.lost(run, time) || self.drained(run, time)))
        {
            let resent = self.writes.iter().any(|write| {
                write.units.contains(&&*run.unit) && (run.first..time).contains(&write.sent)
            });
            let promise = if resent { "P4" } else { "P3" };
            found.add(promise, format!("stopped for no reason: {run:?}"));
        }
    }

    /// `old` and `new` are runs of one unit, and began in that order.
    fn check_pair(&self, old: &Run, new: &Run, found: &mut Findings) {
        if old.unit == GLOBAL && old.host != new.host {
            return;
        }
        let both = || format!("{old:?} and {new:?}");
        let moved = old.host != new.host && old.version == new.version;
        if old.unit == PINNED && moved && !self.withdrawn(old, new.first) {
            found.add("P3", format!("Failover=no moved: {}", both()));
        }
        if old.last <= new.first {
            return;
        }
        let lost = self.lost(old, new.first) || self.lost(new, new.first);
        if old.unit == FENCED || old.host == new.host || !lost {
            found.add("P7", format!("two at once: {}", both()));
        } else if self.longest_calm([old.host, new.host], new.first, old.last.min(new.last))
            > RECOVERY
        {
            found.add("P3", format!("an old copy stayed: {}", both()));
        }
    }

    /// The longest time within `from..to` in which these hosts were present and left in peace.
    fn longest_calm(&self, hosts: [usize; 2], from: f64, to: f64) -> f64 {
        let spans = self.faults.iter().map(|f| &f.span).chain(&self.absences);
        let troubles = |span: &&Span| hosts.contains(&span.host) && span.meets(from, to);
        let mut spans: Vec<_> = spans.filter(troubles).collect();
        spans.sort_by(|a, b| a.from.total_cmp(&b.from));
        let (mut longest, mut since) = (0.0_f64, from);
        for span in spans {
            longest = longest.max(span.from - since);
            since = since.max(span.to);
        }
        longest.max(to - since)
    }

    /// Without a network, a boot starts the units that cannot have moved, and no others.
    fn check_boots(&self, found: &mut Findings) {
        for boot in &self.boots {
            if boot.active.iter().any(|unit| may_move(unit)) {
                found.add("P6", format!("a unit may have moved: {boot:?}"));
            }
            let Span { host, from, .. } = boot.span;
            for run in self.runs.iter().filter(|run| run.host == host) {
                if !may_move(&run.unit)
                    && (run.first..run.last + LATE).contains(&from)
                    && !self.withdrawn(run, from)
                    && !boot.active.contains(&run.unit)
                {
                    found.add("P6", format!("{run:?} was not back after {boot:?}"));
                }
            }
        }
    }
}
