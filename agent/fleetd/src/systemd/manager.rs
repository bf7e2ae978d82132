//! The real systemd.

use super::bus::{Bus, MANAGER, MANAGER_PATH, answered, pipeline};
use super::signals::{self, Flusher};
use super::{Fault, Result, Sink, Systemd, inspect, journal, template};
use crate::log::{self, Topic};
use fleet_model::UnitName;
use fleet_planner::Time;
use fleet_planner::converge::{History, Inquiry, Seen, Source, Start, Stop};
use std::collections::BTreeMap;
use std::path::PathBuf;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use zbus::ObjectPath;

pub struct Manager {
    runtime: Handle,
    /// Where fleet 1.0 kept its units.
    legacy: PathBuf,
    link: Option<(Bus, Flusher)>,
}

impl Manager {
    pub fn new(runtime: Handle, legacy: PathBuf) -> Self {
        Self {
            runtime,
            legacy,
            link: None,
        }
    }

    fn bus(&self) -> Result<&Bus> {
        let bus = self.link.as_ref().map(|(bus, _)| bus);
        bus.ok_or_else(|| Fault::Lost("not connected to the system bus".into()))
    }

    async fn job(&self, method: &str, name: &str, mode: &str) -> Result<u32> {
        let body = self.bus()?.manager(method, &(name, mode)).await?.body();
        let path: ObjectPath = body.deserialize()?;
        let id = path
            .as_str()
            .rsplit('/')
            .next()
            .and_then(|id| id.parse().ok());
        id.ok_or_else(|| Fault::Lost(format!("{method} answered with {path}, which is no job")))
    }

    async fn stop_one(&self, name: &UnitName, mode: &str) -> Result<u32> {
        if !name.is_template() {
            return self.job("StopUnit", name.as_str(), mode).await;
        }
        let mut last = 0;
        for (instance, _) in template::running(self.bus()?, name).await? {
            // A connection may end, and its instance go, at any moment.
            last = answered(self.job("StopUnit", &instance, mode).await)?.unwrap_or(last);
        }
        Ok(last)
    }

    /// systemd refuses this for a unit that it has dropped, which then has nothing to reset.
    async fn reset(&self, name: &UnitName) -> Result<()> {
        answered(self.bus()?.manager("ResetFailedUnit", &name.as_str()).await).map(drop)
    }
}

impl Systemd for Manager {
    fn connect(&mut self, sink: Sink) -> Result<()> {
        let _context = self.runtime.enter();
        self.link = None;
        self.link = Some(self.runtime.block_on(async {
            let bus = Bus::connect().await?;
            let flusher = signals::listen(&bus, sink).await?;
            Ok::<_, Fault>((bus, flusher))
        })?);
        self.subscribe()
    }

    fn subscribe(&mut self) -> Result<()> {
        match self.runtime.block_on(self.bus()?.manager("Subscribe", &())) {
            Err(Fault::Refused { name, .. }) if name.ends_with(".AlreadySubscribed") => Ok(()),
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
        self.runtime
            .block_on(inspect::inspect(self.bus()?, inquiries, &self.legacy))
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
        let probes = pipeline(names.iter().map(|name| inspect::probe(bus, name)));
        self.runtime.block_on(probes).into_iter().collect()
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Result<u32>> {
        let this = &*self;
        self.runtime
            .block_on(pipeline(starts.iter().map(|start| async move {
                if start.reset {
                    this.reset(&start.name).await?;
                }
                this.job("StartUnit", start.name.as_str(), "replace").await
            })))
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Result<u32>> {
        self.runtime.block_on(pipeline(stops.iter().map(|stop| {
            let mode = if stop.removal.is_some() {
                "replace-irreversibly"
            } else {
                "replace"
            };
            self.stop_one(&stop.name, mode)
        })))
    }

    fn reset_failed(&mut self, names: &[UnitName]) -> Result<()> {
        let resets = pipeline(names.iter().map(|name| self.reset(name)));
        self.runtime.block_on(resets).into_iter().collect()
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
