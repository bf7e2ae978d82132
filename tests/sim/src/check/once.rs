//! `RunOnce=`: by systemd's account, a version runs once for each request of a person's, and never
//! after the store has heard that it is done.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Recipe, family, recipe};
use crate::history::{Fact, Local, Writer};
use crate::store::{Key, Records, Value};
use crate::world::M;
use fleet_model::once::{Attempt, Outcome};
use fleet_model::{Hash, Serial, UnitName};
use fleet_protocol::schema::RUNS;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Jobs {
    versions: BTreeMap<Hash, Version>,
    /// The start counters that operators have written.
    requests: BTreeSet<(UnitName, Serial)>,
    /// Those of them that a rollback wrote, which asks for no run.
    waived: BTreeSet<(UnitName, Serial)>,
}

#[derive(Default)]
struct Version {
    /// The requests that its runs have used up.
    answered: BTreeSet<Serial>,
    runs: u32,
    successes: u32,
    /// A rollback has brought it back, and so it counts as done with no run.
    is_waived: bool,
    /// The store has had it as done, and has not been told to forget that.
    is_done: bool,
    /// A machine has claimed it, and has yet to begin.
    claimed_by: Option<M>,
    /// The same, and a restore has lost that claim.
    lost_claims: BTreeSet<M>,
    /// The machine whose claim has no outcome yet.
    open_on: Option<M>,
    /// A fault has met such a claim.
    was_disturbed: bool,
    /// An operator's stop or destroy has met the latest claim.
    was_stopped: bool,
    /// The machine where a run has ended well, with no fault or stop to hide that from it.
    seen_done_on: Option<M>,
}

fn attempt<'a>(records: &'a Records, job: &Recipe) -> Option<&'a Attempt> {
    records.runs(&job.name)?.of(job.version())
}

fn jobs(name: &UnitName) -> impl Iterator<Item = &'static Recipe> {
    family(name).filter(move |it| it.name == *name && it.traits.once)
}

impl Jobs {
    fn of(&mut self, job: &Recipe) -> &mut Version {
        self.versions.entry(job.version()).or_default()
    }

    fn disturb(&mut self, is_hit: impl Fn(M) -> bool) {
        for version in self.versions.values_mut() {
            version.was_disturbed |= version.open_on.is_some_and(&is_hit);
            version.seen_done_on.take_if(|m| is_hit(*m));
        }
    }
}

impl Picture {
    /// Called before the fact is applied.
    pub(super) fn runs_once(&mut self, fact: &Fact) -> Verdict {
        match fact {
            Fact::Wrote(writer, _, writes) => {
                for (key, value) in writes {
                    self.note_job_record(*writer, key, value.as_ref())?;
                }
            }
            Fact::On(m, Local::Began(job)) if job.traits.once => return self.job_began(*m, job),
            Fact::On(m, Local::Succeeded(name)) => {
                if let Some(job) = self.copy(*m, name).map(|it| it.recipe) {
                    let version = self.jobs.of(job);
                    version.successes += 1;
                    version.seen_done_on =
                        Some(*m).filter(|_| !version.was_disturbed && !version.was_stopped);
                }
            }
            Fact::On(m, Local::Impaired { .. } | Local::FenceTripped) => {
                self.jobs.disturb(|on| on == *m);
            }
            Fact::Unreadable { key, .. } => {
                let name = key.strip_prefix(RUNS).and_then(|it| it.parse().ok());
                for job in name.iter().flat_map(jobs) {
                    let version = self.jobs.of(job);
                    version.was_disturbed |= version.open_on.is_some();
                }
            }
            Fact::Rewound(records) => self.forget_runs(records),
            _ => {}
        }
        Ok(())
    }

    fn note_job_record(&mut self, writer: Writer, key: &Key, value: Option<&Value>) -> Verdict {
        match (writer, key, value) {
            (Writer::Client, Key::Unit(name), Some(Value::Unit(unit))) => {
                if self
                    .store
                    .unit(name)
                    .is_some_and(|old| old.stop != unit.stop)
                {
                    for job in jobs(name) {
                        let version = self.jobs.of(job);
                        version.was_stopped |= version.open_on.is_some();
                        version.seen_done_on = None;
                    }
                }
                let job = recipe(&unit.text);
                if job.traits.once {
                    assert_eq!(job.version(), unit.version(), "the version of {job:?}");
                    self.jobs.requests.insert((name.clone(), unit.start));
                    self.jobs.waived.remove(&(name.clone(), unit.start));
                    if unit.is_start_waived() {
                        self.jobs.waived.insert((name.clone(), unit.start));
                        self.jobs.of(job).is_waived = true;
                    }
                }
            }
            (_, Key::Unit(name), None) => {
                for job in jobs(name) {
                    let version = self.jobs.of(job);
                    (version.is_done, version.seen_done_on) = (false, None);
                    version.was_stopped |= version.open_on.is_some();
                }
            }
            (Writer::Machine(m), Key::Runs(name), Some(Value::Runs(runs))) => {
                for job in jobs(name) {
                    let new = runs.of(job.version());
                    if let Some(new) = new.filter(|_| new != attempt(&self.store, job)) {
                        self.note_attempt(m, job, new)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note_attempt(&mut self, m: M, job: &Recipe, new: &Attempt) -> Verdict {
        let is_impaired = self.now < self.hosts[m].impaired_until;
        let unit = self.store.unit(&job.name);
        let is_overtaken = unit.is_some_and(|it| it.stop > new.start);
        let is_new = attempt(&self.store, job).is_none_or(|old| old.token != new.token);
        let version = self.jobs.of(job);
        let is_claim = new.outcome == Outcome::Claimed;
        version.was_stopped &= !(is_claim && is_new);
        version.was_stopped |= is_claim && is_overtaken;
        version.open_on = is_claim.then_some(m);
        version.was_disturbed |= is_claim && is_impaired;
        version.claimed_by = version.open_on.or(version.claimed_by);
        version.is_done |= new.outcome == Outcome::Done;
        let is_true = !version.is_done || version.successes > 0 || version.is_waived;
        self.require(is_true, Promise::Once, || {
            format!("m{m} calls {job:?} done, and no run of it has ended well")
        })
    }

    fn job_began(&mut self, m: M, job: &Recipe) -> Verdict {
        let spot = self.spot(m, &job.name);
        let (start, _) = spot.counters.unwrap_or_default();
        // A machine that was cut off may act on its claim after a person has asked another.
        let is_late = spot.dismissed && spot.forsaken.is_some();
        let request = (job.name.clone(), start);
        let is_asked =
            self.jobs.requests.contains(&request) && !self.jobs.waived.contains(&request);
        let version = self.jobs.of(job);
        version.runs += 1;
        version.claimed_by.take_if(|on| *on == m);
        if version.lost_claims.remove(&m) {
            return Ok(());
        }
        let is_newest = version.answered.last().is_none_or(|last| *last < start);
        let is_new = version.answered.insert(start);
        let is_done = version.is_done || version.seen_done_on == Some(m);
        let may_run = is_asked && is_new && (is_late || (is_newest && !is_done));
        self.require(may_run, Promise::Once, || {
            format!("{job:?} runs again on m{m}, with no new request")
        })
    }

    /// A restored store forgets the attempts that came after its backup.
    fn forget_runs(&mut self, restored: &Records) {
        let names = self.jobs.requests.iter().map(|(name, _)| name);
        let names = BTreeSet::from_iter(names.cloned());
        for job in names.iter().flat_map(jobs) {
            let (old, new) = (attempt(&self.store, job), attempt(restored, job));
            let version = self.jobs.of(job);
            version.is_done = new.is_some_and(|it| it.outcome == Outcome::Done);
            version.was_disturbed |= new.is_some_and(|it| it.outcome == Outcome::Claimed);
            if new.is_none() || old.map(|it| it.token) != new.map(|it| it.token) {
                let last = new.map(|it| it.start);
                version.answered.retain(|it| Some(*it) <= last);
                version.lost_claims.extend(version.claimed_by.take());
            }
        }
        self.jobs.disturb(|_| true);
    }

    fn job(&self, job: &Recipe, test: impl Fn(&Version) -> bool) -> bool {
        self.jobs.versions.get(&job.version()).is_some_and(test)
    }

    pub(super) fn has_succeeded(&self, job: &Recipe) -> bool {
        self.job(job, |it| it.successes > 0 || it.is_waived)
    }

    pub(super) fn has_failed_once(&self, job: &Recipe) -> bool {
        self.job(job, |it| {
            (it.runs > it.successes || it.was_stopped) && !it.is_done
        })
    }

    /// Whether there is cause to call the outcome unknown.
    pub(super) fn is_in_doubt(&self, job: &Recipe) -> bool {
        self.job(job, |it| it.was_disturbed && !it.is_done)
    }
}
