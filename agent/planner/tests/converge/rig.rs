//! One machine whose jobs end at once, and whose units do only what a test makes them do.

use fleet_generator::Entry;
use fleet_model::readiness::{ActiveState, LoadState, Readiness};
use fleet_model::{Assignment, Cause, State, Status, Unit, UnitName, UnitText};
use fleet_planner::Time;
use fleet_planner::converge::{
    Dependents, Disk, Driver, Event, History, Inquiry, Job, JobKind, Ledger, Lost, Node,
    NodeReport, Notice, Origin, Refusable, Seen, Shell, Source, Start, Stop, Systemd,
};
use std::collections::{BTreeMap, BTreeSet};

pub fn ms(count: u64) -> Time {
    Time::from_millis(count)
}

/// A name without a type is a service's.
pub fn name(stem: &str) -> UnitName {
    let suffix = if stem.contains('.') { "" } else { ".service" };
    format!("{stem}{suffix}").parse().unwrap()
}

#[derive(Default)]
pub struct Rig {
    pub driver: Driver,
    pub machine: Machine,
    assignments: BTreeMap<UnitName, Assignment>,
    aside: BTreeSet<UnitName>,
    sequence: u64,
    pub wake_at: Option<Time>,
}

#[derive(Default)]
pub struct Machine {
    pub now: Time,
    pub snapshot: Vec<Entry>,
    pub reports: Vec<NodeReport>,
    pub disk_is_full: bool,
    pub run_is_full: bool,
    pub credentials_fail: bool,
    /// Only the generator can write a unit's files.
    pub files_fail: bool,
    /// The units that systemd finds only on a reload.
    pub needs_reload: BTreeSet<UnitName>,
    pub loaded_at_last_start: BTreeSet<UnitName>,
    pub shutting_down: bool,
    /// The fence trips at the next start, and cancels it.
    pub fence_trips: bool,
    pub fence_has_tripped: bool,
    /// So many of the next starts fail for a dependency.
    pub failing_starts: usize,
    /// Every start meets a condition that is not met.
    pub skips: bool,
    pub trials: usize,
    /// Inspections of a running unit that asked for its restarts and its timestamp.
    pub full_inspections: usize,
    /// What the agent has had systemd do, such as `stop web.service`.
    pub log: Vec<String>,
    pub reloads: usize,
    /// For a unit, the machine's own that stops with it.
    pub dependents: BTreeMap<UnitName, UnitName>,
    /// What systemd keeps in memory even when it has stopped.
    pub referred_to: BTreeSet<UnitName>,
    pub before_agent: BTreeSet<UnitName>,
    pub no_room_to_spare: bool,
    /// The new versions that room is kept for.
    pub reserved: usize,
    ledger: BTreeMap<UnitName, Ledger>,
    files: BTreeSet<UnitName>,
    units: BTreeMap<UnitName, Seen>,
    pub ran_at: Option<Time>,
    notices: Vec<Notice>,
    jobs: u32,
}

impl Rig {
    /// Assigns a launched, movable service with these `[X-Fleet]` lines.
    pub fn launch(&mut self, stem: &str, rules: &str) {
        self.launch_with(stem, rules, |_| {});
    }

    pub fn launch_with(&mut self, stem: &str, rules: &str, change: impl FnOnce(&mut Assignment)) {
        let text = format!("[Service]\nExecStart=/bin/a\n[X-Fleet]\n{rules}\n");
        self.send(stem, &text, change);
    }

    /// Assigns a launched, movable unit with this text.
    pub fn send(&mut self, stem: &str, text: &str, change: impl FnOnce(&mut Assignment)) {
        let text = UnitText::stored(text);
        let mut assignment = Assignment {
            unit: Unit::new(text, State::Launched, self.sequence + 1),
            movable: true,
            fenced: false,
            withdrawn: None,
            last_run: None,
            start_held: false,
            next_artifact: None,
            unknown: Default::default(),
        };
        change(&mut assignment);
        self.assignments.insert(name(stem), assignment);
        self.assign();
    }

    pub fn withdraw(&mut self, stem: &str) {
        self.edit(stem, |it| it.withdrawn = Some(Cause::Drained));
    }

    pub fn edit(&mut self, stem: &str, change: impl FnOnce(&mut Assignment)) {
        change(self.assignments.get_mut(&name(stem)).unwrap());
        self.assign();
    }

    /// Takes the assignment away with no tombstone, as the leader does once the machine is lost.
    pub fn unassign(&mut self, stem: &str) {
        self.assignments.remove(&name(stem));
        self.assign();
    }

    pub fn set_aside(&mut self, stem: &str) {
        self.assignments.remove(&name(stem));
        self.aside.insert(name(stem));
        self.assign();
    }

    pub fn restart_agent(&mut self) {
        self.restart_agent_with_no_store();
        self.assign();
    }

    pub fn restart_agent_with_no_store(&mut self) {
        let node = Node::recover(self.machine.snapshot.clone(), self.machine.ledger.clone());
        self.driver = Driver::new(node, self.machine.now);
        self.wake_at = Some(self.machine.now);
    }

    pub fn assign(&mut self) {
        self.sequence += 1;
        let now = self.machine.now;
        self.driver
            .assign(&self.assignments, &self.aside, false, self.sequence, now);
        self.wake_at = Some(now);
    }

    /// Takes the turns that are due in this many milliseconds, and no others.
    pub fn pass(&mut self, span: u64) {
        let end = self.machine.now + ms(span);
        for _ in 0..10_000 {
            for notice in self.machine.drain_signals() {
                self.driver.notice(notice, self.machine.now);
                self.wake_at = Some(Time::ZERO);
            }
            let Some(at) = self.wake_at.filter(|at| *at <= end) else {
                return self.machine.now = end;
            };
            self.machine.now = self.machine.now.max(at);
            self.wake_at = self.driver.turn(&mut self.machine);
        }
        panic!("the driver never rests");
    }

    /// Takes this many turns, due or not, and reports after each.
    pub fn take_turns(&mut self, count: usize) {
        for _ in 0..count {
            self.machine.now += ms(500);
            for notice in self.machine.drain_signals() {
                self.driver.notice(notice, self.machine.now);
            }
            self.wake_at = self.driver.turn(&mut self.machine);
        }
    }

    /// The service ends, and awaits a restart.
    pub fn end(&mut self, stem: &str, failure: Option<&str>) {
        let now = self.machine.now;
        let seen = self.machine.enter(&name(stem), "activating");
        (seen.awaits_restart, seen.ended_at) = (true, Some(now));
        seen.failure = failure.map(str::to_owned);
    }

    pub fn run_again(&mut self, stem: &str) {
        self.machine.enter(&name(stem), "active").restarts += 1;
    }

    /// The service stops or starts because a unit that it requires does.
    pub fn follow(&mut self, stem: &str, up: bool) {
        self.machine
            .enter(&name(stem), if up { "active" } else { "activating" });
    }

    /// Something else starts the oneshot. It ends as soon as the agent's start has joined it.
    pub fn begin_job(&mut self, stem: &str) {
        let (id, kind) = (1_000, JobKind::Start);
        self.machine.enter(&name(stem), "activating").job = Some(Job { id, kind });
    }

    pub fn end_job(&mut self, stem: &str) {
        self.machine.enter(&name(stem), "inactive").job = None;
    }

    /// A stop of the unit begins, and lasts until [`Self::end_job`].
    pub fn begin_stop(&mut self, stem: &str) {
        let (id, kind) = (1_001, JobKind::Stop);
        self.machine.enter(&name(stem), "deactivating").job = Some(Job { id, kind });
    }

    /// Something else starts the unit.
    pub fn activate(&mut self, stem: &str) {
        self.machine.enter(&name(stem), "active");
    }

    pub fn lose_signals(&mut self) {
        self.machine.notices.clear();
    }

    /// Takes the log.
    pub fn actions(&mut self) -> String {
        self.machine.log.dedup();
        std::mem::take(&mut self.machine.log).join(", ")
    }

    /// The fence has stopped the unit, and the agent has the first signal before any other.
    pub fn fence(&mut self, stem: &str, first: Notice) {
        self.machine.notices.push(Notice::FenceTripped);
        self.machine.enter(&name(stem), "inactive");
        if matches!(first, Notice::FenceTripped) {
            self.machine.notices.remove(0);
        }
        self.driver.notice(first, self.machine.now);
        for _ in 0..3 {
            self.wake_at = self.driver.turn(&mut self.machine);
        }
    }

    /// The agent dies as soon as it has asked for the start, and the fence then stops the unit.
    pub fn die_before_fence(&mut self, stem: &str) {
        self.die_on_asking(stem);
        self.machine.fence_has_tripped = true;
    }

    /// The agent dies as soon as it has asked for the start, and is back once the unit has ended.
    pub fn die_on_asking(&mut self, stem: &str) {
        while self.machine.jobs == 0 {
            self.driver.turn(&mut self.machine);
        }
        self.machine.enter(&name(stem), "inactive");
        self.machine.notices.clear();
        self.machine.ran_at = Some(self.machine.now);
        self.machine.now += ms(1);
        self.restart_agent();
    }

    /// The machine's last unit stops at shutdown, and the agent ends before it has the signal.
    pub fn shut_down(&mut self, stem: &str) {
        self.machine.shutting_down = true;
        self.machine.enter(&name(stem), "inactive");
        self.machine.notices.clear();
        std::mem::take(&mut self.driver).end(&mut self.machine);
    }

    pub fn fail(&mut self, stem: &str) {
        self.machine.enter(&name(stem), "failed").failure = Some("signal".into());
    }

    pub fn last(&self) -> &NodeReport {
        self.machine.reports.last().unwrap()
    }

    pub fn readiness(&self, stem: &str) -> Readiness {
        self.last().report.units[&name(stem)]
            .readiness
            .clone()
            .unwrap()
    }

    pub fn has_released(&self, stem: &str) -> bool {
        self.last().report.released.contains(&name(stem))
    }

    /// Each status that the store would have been given.
    pub fn statuses(&self, stem: &str) -> Vec<&Status> {
        let reports = self.machine.reports.iter();
        let mut all = Vec::from_iter(reports.filter_map(|it| it.report.units.get(&name(stem))));
        all.dedup();
        all
    }
}

impl Machine {
    fn enter(&mut self, name: &UnitName, active: &str) -> &mut Seen {
        let (sub, job, state) = (String::new(), 0, ActiveState::of(active));
        let active = active.to_owned();
        let seen = self.units.entry(name.clone()).or_default();
        (seen.state, seen.active) = (state, active.clone());
        (seen.awaits_restart, seen.failure, seen.ended_at) = (false, None, None);
        if state == ActiveState::Active {
            seen.up_since = Some(self.now);
        }
        let events = [Event::Entered(state), Event::Changed { active, sub, job }];
        self.notices
            .extend(events.map(|event| Notice::Unit(name.clone(), event)));
        seen
    }

    fn job(&mut self, name: &UnitName, active: &str) -> Refusable<u32> {
        let joined = self.units.get_mut(name).and_then(|seen| seen.job.take());
        let active = joined.map_or(active, |_| "inactive");
        let result = if std::mem::take(&mut self.fence_trips) {
            self.notices.push(Notice::FenceTripped);
            "canceled"
        } else if self.failing_starts > 0 {
            self.failing_starts -= 1;
            "dependency"
        } else {
            self.enter(name, active);
            "done"
        };
        self.jobs += 1;
        let (id, result) = (self.jobs, result.into());
        let ended = Event::JobEnded { id, result };
        self.notices.push(Notice::Unit(name.clone(), ended));
        Ok(Ok(id))
    }
}

fn unless(full: bool) -> Result<(), String> {
    if full { Err("full".into()) } else { Ok(()) }
}

impl Shell for Machine {
    fn now(&self) -> Time {
        self.now
    }

    fn arm(&mut self, _: u64) {}

    fn report(&mut self, report: NodeReport) {
        self.reports.push(report);
    }

    fn free_port(&mut self, _: &UnitName, taken: &BTreeSet<u16>) -> Option<u16> {
        (61_000..61_003).find(|port| !taken.contains(port))
    }
}

impl Systemd for Machine {
    fn connect(&mut self) -> Result<(), Lost> {
        Ok(())
    }

    fn subscribe(&mut self) -> Result<(), Lost> {
        Ok(())
    }

    fn drain_signals(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>, Lost> {
        let answer = |inquiry: &Inquiry| {
            let mut seen = self.units.get(&inquiry.name).cloned().unwrap_or_default();
            let origin;
            (seen.load_state, origin) = match self.files.contains(&inquiry.name) {
                true => (LoadState::Loaded, Origin::Ours),
                false => (LoadState::NotFound, Origin::Nobody),
            };
            match inquiry.brief {
                true => (seen.restarts, seen.up_since) = (0, None),
                false => self.full_inspections += usize::from(seen.is_busy()),
            }
            let source = Source {
                origin,
                outdated: false,
                error: String::new(),
            };
            (seen, inquiry.source.then_some(source))
        };
        Ok(inquiries.iter().map(answer).collect())
    }

    fn history(&mut self, _: &UnitName, _: &[UnitName]) -> Result<History, Lost> {
        Ok(History {
            ran_at: self.ran_at,
            ..History::default()
        })
    }

    fn logged_starts(&mut self, _: &[&UnitName]) -> BTreeMap<UnitName, Time> {
        BTreeMap::new()
    }

    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>, Lost> {
        Ok(vec![true; names.len()])
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Refusable<u32>> {
        let start = |Start { name, .. }: &Start| {
            self.log.push(format!("start {name}"));
            self.loaded_at_last_start = self.files.clone();
            self.job(name, if self.skips { "inactive" } else { "active" })
        };
        starts.iter().map(start).collect()
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Refusable<u32>> {
        let stop = |Stop { name, .. }: &Stop| {
            self.log.push(format!("stop {name}"));
            if let Some(dependent) = self.dependents.get(name).cloned() {
                self.enter(&dependent, "inactive");
            }
            self.job(name, "inactive")
        };
        stops.iter().map(stop).collect()
    }

    fn dependents(&mut self, names: &[UnitName]) -> Result<Vec<Dependents>, Lost> {
        let runs = |name: &UnitName| self.units.get(name).is_some_and(Seen::is_busy);
        let answer = |name: &UnitName| {
            let all = Vec::from_iter(self.dependents.get(name).cloned());
            let is_trigger = |it: &UnitName| ["socket", "timer", "path"].contains(&it.kind());
            let mut triggers = self.files.iter().filter(|it| is_trigger(it) && *it != name);
            Dependents {
                running: all.iter().filter(|it| runs(it)).cloned().collect(),
                triggered: triggers.any(|it| {
                    all.iter()
                        .chain([name])
                        .any(|unit| unit.stem() == it.stem())
                }),
                all,
            }
        };
        Ok(names.iter().map(answer).collect())
    }

    fn defer(&mut self, name: &UnitName, _: &[UnitName]) -> Refusable<()> {
        self.log.push(format!("defer {name}"));
        Ok(Ok(()))
    }

    fn resume(&mut self, name: &UnitName) -> Result<(), Lost> {
        self.log.push(format!("resume {name}"));
        Ok(())
    }

    fn refresh(&mut self, names: &[&UnitName]) -> Vec<Refusable<u32>> {
        let reload = |name: &&UnitName| {
            self.log.push(format!("reload {name}"));
            self.job(name, "active")
        };
        names.iter().map(reload).collect()
    }

    fn has_in_memory(&mut self, names: &[&UnitName]) -> Result<Vec<bool>, Lost> {
        let runs = |name: &UnitName| self.units.get(name).is_some_and(Seen::is_busy);
        let is_kept = |name: &&UnitName| self.referred_to.contains(*name) || runs(name);
        Ok(names.iter().map(is_kept).collect())
    }

    fn ordered_before_agent(&mut self) -> Result<BTreeSet<UnitName>, Lost> {
        Ok(self.before_agent.clone())
    }

    fn reset_failed(&mut self, _: &[UnitName]) -> Result<(), Lost> {
        Ok(())
    }

    fn reload(&mut self) -> Refusable<()> {
        self.reloads += 1;
        self.files = self.snapshot.iter().map(|it| it.name.clone()).collect();
        Ok(Ok(()))
    }

    fn is_shutting_down(&mut self) -> Result<bool, Lost> {
        Ok(self.shutting_down)
    }

    fn fence_has_tripped(&mut self) -> Result<bool, Lost> {
        Ok(self.fence_has_tripped)
    }

    fn start_lease_unit(&mut self) -> Result<(), Lost> {
        Ok(())
    }
}

impl Disk for Machine {
    fn save(&mut self, entries: &[&Entry]) -> Result<(), String> {
        unless(self.disk_is_full)?;
        self.snapshot = entries.iter().copied().cloned().collect();
        Ok(())
    }

    fn snapshot_is_intact(&mut self) -> bool {
        true
    }

    fn write_credentials(&mut self, _: &Entry) -> Result<(), String> {
        unless(self.credentials_fail)
    }

    fn remove_credentials(&mut self, _: &UnitName) {}

    fn record(&mut self, name: &UnitName, ledger: Option<&Ledger>) -> Result<(), String> {
        unless(self.run_is_full)?;
        match ledger {
            Some(ledger) => self.ledger.insert(name.clone(), ledger.clone()),
            None => self.ledger.remove(name),
        };
        Ok(())
    }

    fn add_files(&mut self, entries: &[&Entry]) {
        if !self.files_fail {
            let names = entries.iter().map(|it| it.name.clone());
            (self.files).extend(names.filter(|it| !self.needs_reload.contains(it)));
        }
    }

    fn swap_files(&mut self, swaps: &[(&Entry, Option<&Entry>)]) -> bool {
        for (old, _) in swaps.iter().filter(|(_, new)| new.is_none()) {
            self.files.remove(&old.name);
        }
        true
    }

    fn reserve_room(&mut self, entries: &[&Entry]) -> Result<(), String> {
        unless(self.no_room_to_spare).map(|()| self.reserved = entries.len())
    }

    fn release_room(&mut self) {
        self.reserved = 0;
    }

    fn set_last_run(&mut self, timer: &UnitName, _: u64) {
        self.log.push(format!("stamp {timer}"));
    }

    fn unlink(&mut self, _: &UnitName) -> Result<(), String> {
        Ok(())
    }

    fn try_writing(&mut self) -> Result<(), String> {
        self.trials += 1;
        unless(self.disk_is_full || self.run_is_full || self.no_room_to_spare)
    }
}
