//! systemd, as far as fleet can tell: loaded units, jobs, `Requires=` with `After=`, the gates,
//! conditions, `Restart=always`, timestamps, `ExecReload=` and the lease unit.

mod check;

use crate::catalog::{Program, Recipe, recipe};
use crate::history::Local;
use crate::world::{CALM, M, Ms, World};
use crate::{agent, machine};
use check::CheckUnit;
use fleet_generator::Entry;
use fleet_model::readiness::{ActiveState, LoadState};
use fleet_model::{UnitName, UnitText};
use fleet_planner::converge::{
    CONFIRMED_DIR, Dependents, Event, HELD_DIR, History, Inquiry, Job, JobKind, LEASE_UNIT, Notice,
    ONCE_DIR, Origin, Reached, STOPPING_DIR, Seen, Source,
};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Systemd {
    units: BTreeMap<UnitName, Service>,
    last_job: u32,
    /// The lease unit stays failed until something starts it, even if the lease is renewed.
    pub lease_failed: bool,
}

#[derive(Default)]
struct Service {
    file: Option<File>,
    phase: Phase,
    /// Tells the timers of this phase from those of earlier ones.
    stint: u64,
    job: Option<Job>,
    irreversible: bool,
    ran_at: Option<Ms>,
    reached: Reached,
    up_since: Option<Ms>,
    changed_at: Ms,
    restarts: u32,
    check: Option<CheckUnit>,
}

#[derive(Clone, Copy)]
struct File {
    recipe: &'static Recipe,
    stopping_gate: bool,
    confirmed_gate: bool,
    held_gate: bool,
    once_gate: bool,
    /// `$PORT`.
    port: Option<u16>,
    has_check: bool,
    fenced: bool,
    /// It has a condition, and in the model none is ever met.
    conditional: bool,
    restarts: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Inactive,
    Activating,
    Active,
    Deactivating,
    /// It has failed, and waits for `Restart=`.
    Restarting,
    Failed,
}

impl Service {
    fn has_processes(&self) -> bool {
        !matches!(
            self.phase,
            Phase::Inactive | Phase::Restarting | Phase::Failed
        )
    }

    fn is_busy(&self) -> bool {
        self.has_processes() || self.phase == Phase::Restarting || self.job.is_some()
    }

    fn has_job(&self, kind: JobKind) -> bool {
        self.job.is_some_and(|job| job.kind == kind)
    }

    fn requires(&self) -> Option<&'static UnitName> {
        self.file?.recipe.traits.requires.as_ref()
    }

    fn is_fenced(&self) -> bool {
        self.file.is_some_and(|file| file.fenced)
    }

    fn states(&self) -> (String, String) {
        let (active, sub) = match self.phase {
            Phase::Inactive => ("inactive", "dead"),
            Phase::Activating => ("activating", "start"),
            Phase::Active => ("active", "running"),
            Phase::Deactivating => ("deactivating", "stop"),
            Phase::Restarting => ("activating", "auto-restart"),
            Phase::Failed => ("failed", "failed"),
        };
        (active.into(), sub.into())
    }
}

impl Systemd {
    pub fn inspect(&self, inquiry: &Inquiry) -> (Seen, Option<Source>) {
        let unknown = Service::default();
        let unit = self.units.get(&inquiry.name).unwrap_or(&unknown);
        let (load, origin) = match unit.file {
            Some(_) => ("loaded", Origin::Ours),
            None => ("not-found", Origin::Nobody),
        };
        let (active, sub) = unit.states();
        let failed = matches!(unit.phase, Phase::Failed | Phase::Restarting);
        let whole = !inquiry.brief && (unit.is_busy() || failed);
        let up_since = unit
            .up_since
            .filter(|_| whole && unit.phase == Phase::Active);
        let seen = Seen {
            starts_an_instance: false,
            load_state: LoadState::of(load),
            state: ActiveState::of(&active),
            awaits_restart: unit.phase == Phase::Restarting,
            load: load.into(),
            active,
            sub,
            job: unit.job,
            failure: failed.then(|| "exit-code".into()),
            restarts: if whole { unit.restarts } else { 0 },
            up_since: up_since.map(Duration::from_millis),
            ended_at: failed.then(|| Duration::from_millis(unit.changed_at)),
            last_run: None,
            check: (inquiry.check && unit.phase == Phase::Active).then(|| unit.verdict().into()),
        };
        let source = inquiry.source.then(|| Source {
            origin,
            outdated: false,
            error: String::new(),
        });
        (seen, source)
    }

    pub fn history(&self, name: &UnitName, requires: &[UnitName]) -> History {
        let failed = |name| {
            self.units
                .get(name)
                .is_some_and(|unit| unit.phase == Phase::Failed)
        };
        History {
            ran_at: self
                .units
                .get(name)
                .and_then(|unit| unit.ran_at)
                .map(Duration::from_millis),
            dependency_failed: requires.iter().any(failed),
            reached: (self.units.get(name)).and_then(|unit| unit.ran_at.map(|_| unit.reached)),
        }
    }

    pub fn dependents(&self, name: &UnitName) -> Dependents {
        let mut all = self.select(|unit| unit.requires() == Some(name));
        for direct in all.clone() {
            all.extend(self.dependents(&direct).all);
        }
        let runs = |name: &&UnitName| {
            let unit = &self.units[*name];
            unit.is_busy() && unit.phase != Phase::Deactivating && !unit.has_job(JobKind::Stop)
        };
        Dependents {
            running: all.iter().filter(runs).cloned().collect(),
            triggered: false,
            all,
        }
    }

    pub fn busy(&self) -> Vec<UnitName> {
        self.select(Service::is_busy)
    }

    pub fn busy_and_fenced(&self) -> Vec<UnitName> {
        self.select(|unit| unit.is_busy() && unit.is_fenced())
    }

    fn select(&self, test: impl Fn(&Service) -> bool) -> Vec<UnitName> {
        let chosen = self.units.iter().filter(|(_, unit)| test(unit));
        chosen.map(|(name, _)| name.clone()).collect()
    }
}

/// One machine's systemd, at work in the world.
pub struct Manager<'a>(pub &'a mut World, pub M);

impl Manager<'_> {
    fn systemd(&mut self) -> &mut Systemd {
        &mut self.0.machines[self.1].systemd
    }

    fn unit(&mut self, name: &UnitName) -> &mut Service {
        self.systemd().units.entry(name.clone()).or_default()
    }

    /// The generator runs, and systemd reads what it wrote.
    pub fn reload(&mut self) {
        self.0.note_on(self.1, Local::Reloaded);
        let snapshot = self.0.machines[self.1].snapshot.clone();
        for name in self.systemd().select(|unit| unit.file.is_some()) {
            if !snapshot.contains_key(&name) {
                self.unload(&name);
            }
        }
        snapshot.values().for_each(|entry| self.load(entry));
        agent::notify(self.0, self.1, Notice::Reloaded);
        let machine = &self.0.machines[self.1];
        if self.0.now >= machine.fence_until && !machine.systemd.busy_and_fenced().is_empty() {
            machine::trip_fence(self.0, self.1);
        }
    }

    /// systemd drops a unit that nothing in use refers to, and reads it anew when it is next named.
    pub fn try_dropping(&mut self, name: &UnitName) -> bool {
        let systemd = self.systemd();
        let in_use = systemd.select(|unit| unit.is_busy() || unit.phase == Phase::Failed);
        let users = systemd.dependents(name).all;
        // A unit of the machine's own may refer to it too.
        if in_use.iter().any(|it| it == name || users.contains(it)) || self.0.rng.u8(..4) == 0 {
            return false;
        }
        match self.0.machines[self.1].snapshot.get(name).cloned() {
            Some(entry) => self.load(&entry),
            None if self.unit(name).file.is_some() => self.unload(name),
            None => {}
        }
        true
    }

    fn unload(&mut self, name: &UnitName) {
        self.unit(name).file = None;
        let requires_it = |other: &Service| other.requires() == Some(name);
        if self.systemd().select(requires_it).is_empty() {
            self.unit(name).ran_at = None;
        }
        self.0.note_on(self.1, Local::Loaded(name.clone(), None));
    }

    /// A new file is seen without a reload, but a changed one is not.
    pub fn add_file(&mut self, name: &UnitName) {
        let entry = self.0.machines[self.1].snapshot.get(name).cloned();
        if let Some(entry) = entry.filter(|_| self.unit(name).file.is_none()) {
            self.load(&entry);
        }
    }

    fn load(&mut self, entry: &Entry) {
        let has = |word| entry.drop_ins.values().any(|text| text.contains(word));
        let mut lines = entry.drop_ins.values().flat_map(|text| text.lines());
        let port = lines.find_map(|line| line.strip_prefix("Environment=PORT=")?.parse().ok());
        let recipe = recipe(&UnitText::stored(entry.text.clone()));
        let old = self.unit(&entry.name).file.replace(File {
            recipe,
            stopping_gate: has(STOPPING_DIR),
            confirmed_gate: has(CONFIRMED_DIR),
            held_gate: has(HELD_DIR),
            once_gate: has(ONCE_DIR),
            port,
            has_check: !entry.helpers.is_empty() && !recipe.is_socket(),
            fenced: has(LEASE_UNIT),
            conditional: entry.text.contains("\nCondition"),
            restarts: entry.text.contains("\nRestart=always"),
        });
        if old.is_none_or(|old| old.recipe != recipe) {
            self.0
                .note_on(self.1, Local::Loaded(entry.name.clone(), Some(recipe)));
        }
    }

    /// Queues a start job, for the unit and for all that it requires.
    pub fn start(&mut self, name: &UnitName) -> Result<u32, String> {
        let (mut chain, mut next) = (Vec::new(), Some(name));
        let shutting_down = self.0.machines[self.1].shutting_down;
        while let Some(name) = next {
            let unit = self.unit(name);
            if unit.file.is_none() {
                return Err(format!("Unit {name} not found."));
            }
            if shutting_down || (unit.has_job(JobKind::Stop) && unit.irreversible) {
                return Err("the transaction is destructive".into());
            }
            chain.push(name);
            next = unit.requires();
        }
        let job = self.queue(name, JobKind::Start);
        for required in &chain[1..] {
            self.queue(required, JobKind::Start);
        }
        Ok(job)
    }

    /// Queues a stop job, for the unit and for all that require it.
    pub fn stop(&mut self, name: &UnitName, irreversible: bool) -> u32 {
        self.0.note_on(self.1, Local::Stopping(name.clone()));
        let job = self.queue(name, JobKind::Stop);
        self.unit(name).irreversible |= irreversible;
        for other in self
            .systemd()
            .select(|unit| unit.is_busy() && unit.requires() == Some(name))
        {
            self.stop(&other, irreversible);
        }
        job
    }

    /// Queues a reload job. The service reads its list some time before that ends.
    pub fn refresh(&mut self, name: &UnitName) -> Result<u32, String> {
        let unit = self.unit(name);
        match (unit.job, unit.phase) {
            (Some(job), _) if job.kind == JobKind::Other => return Ok(job.id),
            (None, Phase::Active) => {}
            _ => return Err("it is not active".into()),
        }
        let (m, name, id) = (self.1, name.clone(), self.queue(name, JobKind::Other));
        self.read_list(&name);
        let delay = self.0.rng.u64(1..600);
        machine::in_this_boot(self.0, m, delay, move |world| {
            let mut manager = Manager(world, m);
            if manager.unit(&name).job.is_some_and(|job| job.id == id) {
                manager.end_job(&name, "done");
                manager.dispatch();
            }
        });
        Ok(id)
    }

    fn read_list(&mut self, name: &UnitName) {
        let service = self.unit(name).file.filter(|it| !it.recipe.is_socket());
        if let Some(target) = service.and_then(|it| it.recipe.traits.target.as_ref()) {
            let list = self.0.machines[self.1].lists.get(target).cloned();
            (self.0).note_on(self.1, Local::Read(name.clone(), list.unwrap_or_default()));
        }
    }

    pub fn kill(&mut self, name: &UnitName) {
        if self.unit(name).phase == Phase::Deactivating || self.unit(name).has_job(JobKind::Stop) {
            self.enter(name, Phase::Failed);
        }
    }

    pub fn reset_failed(&mut self, name: &UnitName) {
        self.unit(name).restarts = 0;
        if self.unit(name).phase == Phase::Failed {
            self.enter(name, Phase::Inactive);
        }
    }

    fn queue(&mut self, name: &UnitName, kind: JobKind) -> u32 {
        match self.unit(name).job {
            Some(job) if job.kind == kind => return job.id,
            // A start joins a reload.
            Some(job) if (job.kind, kind) == (JobKind::Other, JobKind::Start) => return job.id,
            Some(_) => self.end_job(name, "canceled"),
            None => {}
        }
        self.systemd().last_job += 1;
        let id = self.systemd().last_job;
        self.unit(name).job = Some(Job { id, kind });
        self.announce(name);
        id
    }

    fn end_job(&mut self, name: &UnitName, result: &str) {
        let unit = self.unit(name);
        let Some(job) = unit.job.take() else { return };
        unit.irreversible = false;
        let event = Event::JobEnded {
            id: job.id,
            result: result.into(),
        };
        agent::signal(self.0, self.1, name, event);
        if job.kind == JobKind::Start && !matches!(result, "done" | "canceled") {
            let waits =
                |unit: &Service| unit.has_job(JobKind::Start) && unit.requires() == Some(name);
            for other in self.systemd().select(waits) {
                self.end_job(&other, "dependency");
            }
        }
    }

    /// Runs every job that waits for no other.
    pub fn dispatch(&mut self) {
        while self
            .systemd()
            .select(|unit| unit.job.is_some())
            .iter()
            .any(|name| self.run_job(name))
        {}
    }

    fn run_job(&mut self, name: &UnitName) -> bool {
        let machine = &self.0.machines[self.1];
        let units = &machine.systemd.units;
        let unit = &units[name];
        if unit.has_job(JobKind::Other) {
            return false;
        }
        if unit.has_job(JobKind::Stop) {
            let first =
                |other: &Service| other.has_job(JobKind::Stop) && other.requires() == Some(name);
            match unit.phase {
                Phase::Deactivating => return false,
                _ if units.values().any(first) => return false,
                Phase::Inactive | Phase::Failed => self.end_job(name, "done"),
                Phase::Restarting => self.enter(name, Phase::Inactive),
                Phase::Active if unit.check.is_some() => return self.stop_check(name),
                Phase::Active | Phase::Activating => {
                    self.0.note_on(self.1, Local::Signalled(name.clone()));
                    let slowest = [20, 20, 500, 7_000][self.0.rng.usize(..4)];
                    self.enter(name, Phase::Deactivating);
                    self.later(name, slowest, Phase::Inactive);
                }
            }
            return true;
        }
        let required = unit.requires().and_then(|other| units.get(other));
        let ledger = machine.ledger.get(name);
        let barred = |file: &File| {
            (file.stopping_gate && ledger.is_some_and(|ledger| ledger.closed))
                || (file.confirmed_gate && !ledger.is_some_and(|ledger| ledger.confirmed))
        };
        let is_skipped = |file: &File| {
            file.conditional
                || (file.held_gate && ledger.is_some_and(|ledger| ledger.start_held))
                || (file.once_gate && !ledger.is_some_and(|ledger| ledger.may_run))
        };
        match (unit.phase, unit.file) {
            (Phase::Activating | Phase::Deactivating | Phase::Restarting, _) => return false,
            _ if required.is_some_and(|other| other.job.is_some()) => return false,
            (Phase::Active, _) => self.end_job(name, "done"),
            (_, None) => self.end_job(name, "failed"),
            (_, Some(file)) if file.fenced && self.0.now >= machine.fence_until => {
                self.end_job(name, "dependency");
            }
            (_, Some(file)) if is_skipped(&file) => {
                let now = self.0.now;
                let unit = self.unit(name);
                (unit.ran_at, unit.reached) = (Some(now), Reached::Nothing);
                self.end_job(name, "done");
            }
            (_, Some(file)) if barred(&file) => self.end_job(name, "assert"),
            (_, Some(file)) => {
                self.systemd().lease_failed &= !file.fenced;
                self.execute(file.recipe);
            }
        }
        true
    }

    fn execute(&mut self, recipe: &'static Recipe) {
        let name = &recipe.name;
        self.unit(name).ran_at = Some(self.0.now);
        self.unit(name).reached = Reached::Activating;
        self.0.note_on(self.1, Local::Began(recipe));
        if let Some(port) = self.unit(name).file.and_then(|it| it.port) {
            self.0.note_on(self.1, Local::Listens(name.clone(), port));
        }
        self.read_list(name);
        let (now, later) = match recipe.traits.program {
            Program::Looper if self.0.now < CALM => (Phase::Active, Some(Phase::Failed)),
            Program::Daemon | Program::Looper | Program::Skipped => (Phase::Active, None),
            Program::Hung | Program::Flapper => (Phase::Active, None),
            Program::Crasher => (Phase::Active, Some(Phase::Failed)),
            Program::BrokenJob => (Phase::Activating, Some(Phase::Failed)),
            Program::FlakyJob if self.0.now < CALM && self.0.rng.bool() => {
                (Phase::Activating, Some(Phase::Failed))
            }
            Program::Oneshot | Program::FlakyJob => (Phase::Activating, Some(Phase::Inactive)),
            Program::Notify if self.0.now < CALM && self.0.rng.u8(..6) == 0 => {
                (Phase::Activating, Some(Phase::Failed))
            }
            Program::Notify => (Phase::Activating, Some(Phase::Active)),
        };
        self.enter(name, now);
        if let Some(phase) = later {
            self.later(name, 1_500, phase);
        }
    }

    fn later(&mut self, name: &UnitName, slowest: Ms, phase: Phase) {
        let (m, name, stint) = (self.1, name.clone(), self.unit(name).stint);
        let delay = self.0.rng.u64(1..slowest);
        self.0.after(delay, move |world| {
            let mut manager = Manager(world, m);
            if manager.unit(&name).stint == stint {
                manager.move_on(&name, phase);
                manager.dispatch();
            }
        });
    }

    /// The unit's program, or its pause before a restart, has run its course.
    fn move_on(&mut self, name: &UnitName, phase: Phase) {
        let unit = self.unit(name);
        let restarts = unit.file.is_some_and(|it| it.restarts) && !unit.has_job(JobKind::Stop);
        if restarts && phase == Phase::Failed {
            self.enter(name, Phase::Restarting);
            self.later(name, 500, Phase::Inactive);
        } else if restarts && unit.phase == Phase::Restarting {
            unit.restarts += 1;
            self.queue(name, JobKind::Start);
            self.enter(name, Phase::Inactive);
        } else {
            if (unit.phase, phase) == (Phase::Activating, Phase::Inactive) {
                self.0.note_on(self.1, Local::Succeeded(name.clone()));
            }
            self.enter(name, phase);
        }
    }

    fn enter(&mut self, name: &UnitName, phase: Phase) {
        let (stint, now) = (self.0.unique(), self.0.now);
        let unit = self.unit(name);
        let (was, had_processes) = (unit.phase, unit.has_processes());
        (unit.phase, unit.stint, unit.changed_at) = (phase, stint, now);
        match phase {
            Phase::Active => (unit.up_since, unit.reached) = (Some(now), Reached::Active),
            Phase::Deactivating => unit.restarts = 0,
            _ => {}
        }
        let started =
            unit.has_job(JobKind::Start) && (was == Phase::Activating || phase == Phase::Active);
        if had_processes && !unit.has_processes() {
            self.0.note_on(self.1, Local::Ended(name.clone()));
        }
        self.unit(name).check = None;
        self.uphold_check(name);
        // systemd announces a state before the end of the job that led to it.
        self.announce(name);
        if started {
            self.end_job(
                name,
                if matches!(phase, Phase::Failed | Phase::Restarting) {
                    "failed"
                } else {
                    "done"
                },
            );
        }
    }

    fn announce(&mut self, name: &UnitName) {
        let unit = self.unit(name);
        let ((active, sub), job) = (unit.states(), unit.job.map_or(0, |job| job.id));
        agent::signal(
            self.0,
            self.1,
            name,
            Event::Entered(ActiveState::of(&active)),
        );
        agent::signal(self.0, self.1, name, Event::Changed { active, sub, job });
    }
}
