//! The real systemd.

use super::bus::{Bus, MANAGER, MANAGER_PATH, answered, pipeline};
use super::jobs::{self, JOBS_PER_CONNECTION};
use super::signals::{self, Flusher};
use super::steady::Steady;
use super::{Fault, Result, Sink, Systemd, inspect, journal, probe, relations, template};
use crate::log::{self, Topic};
use fleet_model::UnitName;
use fleet_planner::Time;
use fleet_planner::converge::{Dependents, History, Inquiry, Seen, Source, Start, Stop, StopMode};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub struct Manager {
    runtime: Handle,
    /// Where fleet 1.0 kept its units.
    legacy: PathBuf,
    link: Option<(Bus, Flusher)>,
    /// The connection for jobs, and how many more it may ask for.
    for_jobs: Option<(Bus, usize)>,
    steady: Steady,
}

impl Manager {
    pub fn new(runtime: Handle, legacy: PathBuf) -> Self {
        Self {
            runtime,
            legacy,
            link: None,
            for_jobs: None,
            steady: Steady::default(),
        }
    }

    fn bus(&self) -> Result<&Bus> {
        let bus = self.link.as_ref().map(|(bus, _)| bus);
        bus.ok_or_else(|| Fault::Lost("not connected to the system bus".into()))
    }

    /// Asks for a job for each item, on as many connections as that takes.
    fn queue<T, R>(
        &mut self,
        items: &[T],
        ask: impl AsyncFn(&Bus, &T) -> Result<R>,
    ) -> Vec<Result<R>> {
        let mut answers = Vec::new();
        for chunk in items.chunks(JOBS_PER_CONNECTION) {
            match self.connection_for(chunk.len()) {
                Ok(bus) => {
                    let calls = pipeline(chunk.iter().map(|item| ask(&bus, item)));
                    answers.extend(self.runtime.block_on(calls));
                }
                Err(lost) => answers.extend(chunk.iter().map(|_| Err(lost.clone()))),
            }
        }
        answers
    }

    /// Stops a template's instances, or a unit and its dependents. Answers with the last job.
    fn stop_one_by_one(&mut self, stop: &Stop) -> Result<u32> {
        let (bus, name) = (self.bus()?, &stop.name);
        let running = match name.is_template() {
            true => {
                let instances = self.runtime.block_on(template::running(bus, name))?;
                Vec::from_iter(instances.into_iter().map(|(name, _)| name))
            }
            false => self.runtime.block_on(relations::still_running(bus, name))?,
        };
        let ask = async |bus: &Bus, name: &String| jobs::stop(bus, name, stop.mode).await;
        let mut answers = self.queue(&running, ask).into_iter();
        // A connection may end, and its instance go, at any moment.
        answers.try_fold(0, |last, answer| Ok(answered(answer)?.unwrap_or(last)))
    }

    fn connection_for(&mut self, jobs: usize) -> Result<Bus> {
        self.bus()?;
        let (bus, room) = match self.for_jobs.take() {
            Some((bus, room)) if room >= jobs => (bus, room),
            spent => self.runtime.block_on(async {
                if let Some((Bus(connection), _)) = spent {
                    connection.close().await?;
                }
                Ok::<_, Fault>((Bus::connect().await?, JOBS_PER_CONNECTION))
            })?,
        };
        self.for_jobs = Some((bus.clone(), room - jobs));
        Ok(bus)
    }
}

impl Systemd for Manager {
    fn connect(&mut self, sink: Sink) -> Result<()> {
        let _context = self.runtime.enter();
        (self.link, self.for_jobs) = (None, None);
        self.link = Some(self.runtime.block_on(async {
            let bus = Bus::connect().await?;
            let flusher = signals::listen(&bus, sink).await?;
            Ok::<_, Fault>((bus, flusher))
        })?);
        self.subscribe()
    }

    fn subscribe(&mut self) -> Result<()> {
        match self.runtime.block_on(self.bus()?.manager("Subscribe", &())) {
            Err(refusal) if refusal.is("AlreadySubscribed") => Ok(()),
            other => other.map(drop),
        }
    }

    fn flush(&mut self) {
        let (done, flushed) = oneshot::channel();
        if self
            .link
            .as_ref()
            .is_some_and(|(_, flusher)| flusher.send(done).is_ok())
        {
            // An error means that the pump has ended, and has said so to the sink.
            let _ = flushed.blocking_recv();
        }
    }

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>> {
        let bus = self.bus()?.clone();
        let answers = inspect::inspect(&bus, inquiries, &self.legacy, &mut self.steady);
        self.runtime.block_on(answers)
    }

    fn history(&mut self, name: &UnitName, requires: &[UnitName]) -> Result<History> {
        self.runtime
            .block_on(inspect::history(self.bus()?, name, requires))
    }

    fn logged_starts(&mut self, names: &[&UnitName]) -> BTreeMap<UnitName, Time> {
        journal::last_starts(names).unwrap_or_else(|error| {
            let message =
                format_args!("cannot run journalctl, so a start may be repeated: {error}");
            log::warning(Topic::Agent, message).send();
            BTreeMap::new()
        })
    }

    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>> {
        let bus = self.bus()?;
        let probes = pipeline(names.iter().map(|name| probe::probe(bus, name)));
        self.runtime.block_on(probes).into_iter().collect()
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Result<u32>> {
        self.queue(starts, jobs::start)
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Result<u32>> {
        let is_simple = |it: &Stop| !it.name.is_template() && it.mode != StopMode::SparingDeferred;
        let (simple, others): (Vec<_>, Vec<_>) = stops.iter().partition(|it| is_simple(it));
        let stop = async |bus: &Bus, it: &&Stop| {
            if let Some(unit) = &it.unless_running {
                relations::refuse_while_running(bus, unit).await?;
            }
            jobs::stop(bus, it.name.as_str(), it.mode).await
        };
        let mut simple = self.queue(&simple, stop).into_iter();
        let mut others = others.into_iter().map(|it| self.stop_one_by_one(it));
        let answers = stops.iter().filter_map(|stop| match is_simple(stop) {
            true => simple.next(),
            false => others.next(),
        });
        answers.collect()
    }

    fn reset_failed(&mut self, names: &[UnitName]) -> Result<()> {
        let bus = self.bus()?;
        let resets = pipeline(names.iter().map(|it| jobs::reset_failed(bus, it.as_str())));
        self.runtime.block_on(resets).into_iter().collect()
    }

    fn dependents(&mut self, names: &[UnitName]) -> Result<Vec<Dependents>> {
        (self.runtime).block_on(relations::dependents(self.bus()?, names))
    }

    fn turned_away(&mut self, names: &[UnitName]) -> Result<Vec<Vec<UnitName>>> {
        (self.runtime).block_on(relations::turned_away(self.bus()?, names))
    }

    fn defer(&mut self, name: &UnitName, others: &[UnitName]) -> Result<()> {
        let bus = self.connection_for(1)?;
        self.runtime.block_on(jobs::defer(&bus, name, others))
    }

    fn resume(&mut self, name: &UnitName) -> Result<()> {
        // A second start joins the first, and pulls in what the unit needs by now.
        let waiting = self
            .runtime
            .block_on(relations::deferred(self.bus()?, name))?;
        let starts = waiting.into_iter().map(|name| Start {
            name,
            reset: false,
            as_dependency: true,
        });
        for answer in self.start(&Vec::from_iter(starts)) {
            answered(answer)?;
        }
        let bus = self.connection_for(1)?;
        self.runtime.block_on(jobs::resume(&bus, name))
    }

    fn refresh(&mut self, names: &[&UnitName]) -> Vec<Result<u32>> {
        // It must not take the place of a stop that somebody has just queued.
        self.queue(names, async |bus, name| {
            jobs::queue(bus, "ReloadUnit", name.as_str(), "fail").await
        })
    }

    fn has_in_memory(&mut self, names: &[&UnitName]) -> Result<Vec<bool>> {
        (self.runtime).block_on(relations::has_in_memory(self.bus()?, names))
    }

    fn ordered_before_agent(&mut self) -> Result<BTreeSet<UnitName>> {
        (self.runtime).block_on(relations::ordered_before_agent(self.bus()?))
    }

    fn reload(&mut self) -> Result<()> {
        self.runtime
            .block_on(self.bus()?.manager("Reload", &()))
            .map(drop)
    }

    fn is_stopping(&mut self) -> Result<bool> {
        let state = self
            .bus()?
            .get::<String>(MANAGER_PATH, MANAGER, "SystemState");
        Ok(self.runtime.block_on(state)? == "stopping")
    }
}
