//! Carries out one round, and tells the node how each action went.

use super::node::{Event, Node, Task};
use super::shell::{Lost, Refusable, Shell};
use super::{Round, Start, Stop};
use fleet_generator::Entry;
use fleet_model::{Hash, Link, Reason, UnitName};
use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Actor<'a, S> {
    pub node: &'a mut Node,
    pub shell: &'a mut S,
}

impl<S: Shell> Actor<'_, S> {
    /// The actions that come before any job.
    pub fn prepare(&mut self, round: &Round) -> Result<(), Lost> {
        self.recall(&round.history)?;
        self.ask_dependents(&round.dependents)?;
        self.ask_turned_away(&round.turned_away)?;
        for (name, assets) in &round.fetch {
            self.tell(name, Event::Fetching(assets.clone()));
            if self.shell.fetch(name, assets) {
                self.tell(name, Event::Fetched(assets.clone(), Ok(())));
            }
        }
        for (name, asset) in &round.fetch_ahead {
            let assets = vec![asset.clone()];
            self.tell(name, Event::FetchingAhead(asset.clone()));
            if self.shell.fetch(name, &assets) {
                self.tell(name, Event::Fetched(assets, Ok(())));
            }
        }
        self.save(&round.save);
        for (name, ledger) in &round.record {
            let done = self.shell.record(name, ledger.as_ref());
            self.tell_of_disk(name, Task::Record, done, Event::Recorded(ledger.clone()));
        }
        self.add_files(&round.write);
        for name in &round.unlink {
            let done = self.shell.unlink(name);
            self.tell_of_disk(name, Task::Write, done, Event::Unlinked);
        }
        self.swap(&round.swap)?;
        for (name, others) in &round.defer {
            let event = match self.shell.defer(name, others)? {
                Ok(()) => Event::Deferred,
                Err(error) => Event::Failed(Task::Stop, Reason::StopRefused { error }),
            };
            self.tell(name, event);
        }
        for name in &round.resume {
            self.shell.resume(name)?;
            self.tell(name, Event::Resumed);
        }
        Ok(())
    }

    pub fn stop(&mut self, stops: &[Stop]) -> Result<(), Lost> {
        let answers = self.shell.stop(stops);
        let names = stops.iter().map(|stop| &stop.name);
        self.queued(names.zip(answers), |error| {
            Event::Failed(Task::Stop, Reason::StopRefused { error })
        })
        .map(drop)
    }

    /// Says whether systemd refused any.
    pub fn start(&mut self, starts: &[Start]) -> Result<bool, Lost> {
        let mut ready = Vec::new();
        for start @ Start { name, .. } in starts {
            self.set_last_run(name);
            ready.extend(self.mend_files(name, Task::Start).then(|| start.clone()));
        }
        let (answers, starts) = (self.shell.start(&ready), ready);
        let names = starts.iter().map(|start| &start.name);
        self.queued(names.zip(answers), |error| {
            Event::Failed(Task::Start, refused_start(error))
        })
    }

    /// Each start is asked for once. One that systemd refuses or fails is that unit's own affair.
    pub fn bring_back(&mut self, units: &[(UnitName, Vec<UnitName>)]) -> Result<(), Lost> {
        for (name, others) in units {
            let starts = others.iter().cloned().map(|name| Start {
                name,
                reset: true,
                as_dependency: true,
            });
            let answers = self.shell.start(&Vec::from_iter(starts));
            answers
                .into_iter()
                .try_for_each(|answer| answer.map(drop))?;
            self.tell(name, Event::BroughtBack);
        }
        Ok(())
    }

    pub fn reset_failed(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        self.shell.reset_failed(names)?;
        for name in names {
            self.tell(name, Event::Reset);
        }
        Ok(())
    }

    pub fn refresh(&mut self, units: &[(UnitName, Hash)]) -> Result<(), Lost> {
        if units.is_empty() {
            return Ok(());
        }
        let units = Vec::from_iter(
            units
                .iter()
                .filter(|it| self.mend_files(&it.0, Task::Refresh)),
        );
        let answers = (self.shell).refresh(&Vec::from_iter(units.iter().map(|(name, _)| name)));
        for (&(ref name, digest), answer) in units.into_iter().zip(answers) {
            let event = match answer? {
                Ok(job) => Event::Refreshing { job, digest },
                Err(result) => Event::RefreshRefused(result),
            };
            self.tell(name, event);
        }
        Ok(())
    }

    pub fn probe(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        for (name, settled) in names.iter().zip(self.shell.probe(names)?) {
            self.tell(name, Event::Probed { settled });
        }
        Ok(())
    }

    /// Says whether systemd has reloaded.
    pub fn reload(&mut self, waiting: &[UnitName]) -> Result<bool, Lost> {
        if waiting.is_empty() {
            return Ok(false);
        }
        if waiting.iter().any(|name| self.node.binds_running(name)) {
            self.shell.start_lease_unit()?;
        }
        // A reload from a damaged snapshot would take the files of other units away.
        let reason = if !self.mend_snapshot() {
            Reason::DiskTrouble {
                error: "the snapshot is damaged and cannot be written".into(),
            }
        } else if let Err(refusal) = self.shell.reload()? {
            Reason::SystemdTrouble {
                error: format!("daemon-reload: {refusal}"),
            }
        } else {
            return Ok(true);
        };
        for name in waiting {
            self.tell(name, Event::Failed(Task::Reload, reason.clone()));
        }
        Ok(false)
    }

    /// Writes the snapshot again if someone has removed or damaged it, and says if it is intact.
    pub fn mend_snapshot(&mut self) -> bool {
        if self.shell.snapshot_is_intact() {
            return true;
        }
        let entries = Vec::from_iter(self.node.entries());
        let rebuilt = self.shell.rebuild_snapshot(&entries).is_ok();
        match rebuilt {
            true => self.node.snapshot_rebuilt(),
            false => self.node.fitness.suspect_disk(),
        }
        rebuilt
    }

    /// Makes the trial write, if one is due.
    pub fn try_disk(&mut self) {
        let due = self.node.fitness.trial_at();
        if due.is_some_and(|at| at <= self.shell.now()) {
            let outcome = self.shell.try_writing();
            self.node.disk_tried(outcome, self.shell.now());
        }
    }

    fn recall(&mut self, units: &[(UnitName, Vec<UnitName>)]) -> Result<(), Lost> {
        let (mut histories, mut in_doubt) = (Vec::new(), Vec::new());
        for (name, requires) in units {
            let history = self.shell.history(name, requires)?;
            // Only a start under way has a time that tells its entry from an earlier unit's.
            if history.ran_at.is_none() && self.node.is_starting(name) {
                in_doubt.push(name);
            }
            histories.push((name, history));
        }
        let logged = self.shell.logged_starts(&in_doubt);
        for (name, mut history) in histories {
            history.ran_at = history.ran_at.or(logged.get(name).copied());
            self.tell(name, Event::History(history));
        }
        Ok(())
    }

    fn ask_dependents(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        if names.is_empty() {
            return Ok(());
        }
        for (name, dependents) in names.iter().zip(self.shell.dependents(names)?) {
            self.tell(name, Event::Dependents(dependents));
        }
        Ok(())
    }

    fn ask_turned_away(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        if names.is_empty() {
            return Ok(());
        }
        for (name, others) in names.iter().zip(self.shell.turned_away(names)?) {
            self.tell(name, Event::TurnedAway(others));
        }
        Ok(())
    }

    /// systemd drops a stopped unit that nothing refers to, and reads its files again when it is
    /// next named. It reads a link only along with the unit at the link's far end.
    fn swap(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        if names.is_empty() {
            return Ok(());
        }
        let node = &*self.node;
        let swaps = names
            .iter()
            .filter_map(|it| Some((node.superseded(it)?, node.entry(it))));
        let swapped = self.shell.swap_files(&Vec::from_iter(swaps));
        let affected = |name| {
            let links = node.entry(name).into_iter().flat_map(|it| &it.links);
            let versions = node.superseded(name).into_iter().chain(node.entry(name));
            let helpers = versions.flat_map(|it| it.helpers.keys());
            links.map(Link::other).chain(helpers).chain([name])
        };
        let asked = Vec::from_iter(names.iter().flat_map(affected));
        let answers = asked.iter().zip(self.shell.has_in_memory(&asked)?);
        let kept = BTreeSet::from_iter(answers.filter(|(_, kept)| *kept).map(|(name, _)| *name));
        let is_dropped = |name| swapped && !affected(name).any(|it| kept.contains(it));
        for (name, dropped) in names
            .iter()
            .zip(Vec::from_iter(names.iter().map(is_dropped)))
        {
            self.tell(name, Event::Swapped { dropped });
        }
        Ok(())
    }

    /// A change that was cut short may have left another version's. Says whether the task can go on.
    fn mend_files(&mut self, name: &UnitName, task: Task) -> bool {
        let entry = self.node.entry(name).filter(|it| it.ships_files());
        let written = entry.map_or(Ok(()), |entry| self.shell.write_credentials(entry));
        written
            .map_err(|error| self.disk_failed(name, task, error))
            .is_ok()
    }

    fn set_last_run(&mut self, name: &UnitName) {
        if let Some(micros) = self.node.inherited_run(name) {
            self.shell.set_last_run(name, micros);
        }
    }

    /// Credentials are written before the snapshot names them, and removed after it no longer does.
    fn save(&mut self, changes: &[(UnitName, Option<Entry>)]) {
        let has_staged = |name| self.node.entry(name).is_some_and(|it| it.next.is_some());
        let uses_room = changes.iter().any(|(name, _)| has_staged(name));
        if uses_room {
            self.shell.release_room();
        }
        let staged = changes
            .iter()
            .filter_map(|(_, it)| it.as_ref()?.next.as_deref());
        let staged = Vec::from_iter(staged);
        let room = (!staged.is_empty()).then(|| self.reserve_room(staged));
        let saved = self.save_prepared(changes, room.as_ref());
        // Other units may still be stopping.
        if uses_room || (room.is_some() && !saved) {
            self.shell.release_room();
            self.reserve_room(Vec::new()).ok();
        }
    }

    /// The disk may fill up while an old version stops. This keeps room for all that are staged.
    fn reserve_room(&mut self, more: Vec<&Entry>) -> Result<(), String> {
        let staged = self.node.entries().filter_map(|it| it.next.as_deref());
        let staged = Vec::from_iter(staged.chain(more));
        match staged.is_empty() {
            true => Ok(()),
            false => self.shell.reserve_room(&staged),
        }
    }

    /// Says whether the snapshot was written.
    fn save_prepared(
        &mut self,
        changes: &[(UnitName, Option<Entry>)],
        room: Option<&Result<(), String>>,
    ) -> bool {
        let mut ready = Vec::new();
        for change @ (name, entry) in changes {
            let prepared = entry.as_ref().map(|entry| match (&entry.next, room) {
                (Some(_), Some(room)) => room.clone(),
                _ => self.write_credentials(entry),
            });
            match prepared {
                Some(Err(error)) => self.disk_failed(name, Task::Save, error),
                _ => ready.push(change),
            }
        }
        if ready.is_empty() {
            return false;
        }
        let held = self.node.entries().map(|entry| (&entry.name, entry));
        let mut entries: BTreeMap<&UnitName, &Entry> = held.collect();
        for (name, entry) in &ready {
            match entry {
                Some(entry) => entries.insert(name, entry),
                None => entries.remove(name),
            };
        }
        let done = self.shell.save(&Vec::from_iter(entries.into_values()));
        if done.is_ok() {
            self.node.fitness.saved();
        }
        for (name, entry) in ready {
            if entry.is_none() && done.is_ok() {
                self.shell.remove_credentials(name);
            }
            self.tell_of_disk(name, Task::Save, done.clone(), Event::Saved(entry.clone()));
        }
        done.is_ok()
    }

    fn write_credentials(&mut self, new: &Entry) -> Result<(), String> {
        let differs = match self.node.entry(&new.name) {
            // A replacement that was cut short may have left the files of another version.
            Some(old) => !old.ships_the_same_as(new) || (old.stopping && !new.stopping),
            None => new.ships_files(),
        };
        match differs {
            true => self.shell.write_credentials(new),
            false => Ok(()),
        }
    }

    fn add_files(&mut self, names: &[UnitName]) {
        if names.is_empty() {
            return;
        }
        // A neighbour may pull a timer in before the agent starts it.
        names.iter().for_each(|name| self.set_last_run(name));
        let entries = names.iter().filter_map(|name| self.node.entry(name));
        self.shell.add_files(&Vec::from_iter(entries));
        for name in names {
            self.tell(name, Event::Written);
        }
    }

    /// Says whether systemd refused any.
    fn queued<'n>(
        &mut self,
        answers: impl Iterator<Item = (&'n UnitName, Refusable<u32>)>,
        refused: impl Fn(String) -> Event,
    ) -> Result<bool, Lost> {
        let mut outcome = Ok(false);
        for (name, answer) in answers {
            let event = match answer {
                Ok(Ok(job)) => Event::Queued(job),
                Ok(Err(refusal)) => {
                    outcome = outcome.and(Ok(true));
                    refused(refusal)
                }
                Err(lost) => {
                    outcome = outcome.and(Err(lost));
                    Event::Unanswered
                }
            };
            self.tell(name, event);
        }
        outcome
    }

    fn tell(&mut self, name: &UnitName, event: Event) {
        self.node.observe(name, event, self.shell.now());
    }

    fn tell_of_disk(&mut self, name: &UnitName, task: Task, done: Result<(), String>, ok: Event) {
        match done {
            Ok(()) => self.tell(name, ok),
            Err(error) => self.disk_failed(name, task, error),
        }
    }

    fn disk_failed(&mut self, name: &UnitName, task: Task, error: String) {
        self.node.fitness.suspect_disk();
        self.tell(name, Event::Failed(task, Reason::DiskTrouble { error }));
    }
}

fn refused_start(error: String) -> Reason {
    let missing = error.strip_prefix("Unit ");
    match missing.and_then(|rest| rest.strip_suffix(" not found.")) {
        Some(dependency) => Reason::MissingDependency {
            dependency: dependency.to_owned(),
        },
        None => Reason::StartRefused { error },
    }
}
