//! A systemd whose jobs succeed at once. It prints each unit that it starts.

use fleet_generator::{LATE_DIR, materialize, snapshot};
use fleet_model::UnitName;
use fleet_model::readiness::{ActiveState, LoadState};
use fleet_planner::Time;
use fleet_planner::converge::{History, Inquiry, Origin, Seen, Source, Start, Stop};
use fleetd::node::under;
use fleetd::systemd::{Result, Signal, Sink, Systemd};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

#[derive(Default)]
pub struct StandIn {
    root: PathBuf,
    sink: Option<Sink>,
    /// With the time of each one's start.
    active: HashMap<UnitName, Time>,
    jobs: u32,
}

impl StandIn {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            ..Self::default()
        }
    }

    fn job(&mut self, name: &UnitName, start: bool) -> Result<u32> {
        if !start {
            self.active.remove(name);
        } else if !self.active.contains_key(name) {
            self.active.insert(name.clone(), fleetd::inbox::now());
            println!("{name}");
        }
        self.jobs += 1;
        if let Some(sink) = &self.sink {
            sink(Signal::JobEnded {
                unit: name.clone(),
                id: self.jobs,
                result: "done".into(),
            });
        }
        Ok(self.jobs)
    }

    fn look_at(&self, Inquiry { name, source, .. }: &Inquiry) -> (Seen, Option<Source>) {
        let (load, origin) = match under(&self.root, LATE_DIR).join(name).exists() {
            true => ("loaded", Origin::Ours),
            false => ("not-found", Origin::Nobody),
        };
        let (active, sub) = match self.active.contains_key(name) {
            true => ("active", "running"),
            false => ("inactive", "dead"),
        };
        let seen = Seen {
            load_state: LoadState::of(load),
            state: ActiveState::of(active),
            up_since: self.active.get(name).copied(),
            load: load.into(),
            active: active.into(),
            sub: sub.into(),
            ..Seen::default()
        };
        let source = source.then(|| Source {
            origin,
            outdated: false,
            error: String::new(),
        });
        (seen, source)
    }
}

impl Systemd for StandIn {
    fn connect(&mut self, sink: Sink) -> Result<()> {
        self.sink = Some(sink);
        Ok(())
    }

    fn subscribe(&mut self) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) {}

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>> {
        Ok(inquiries.iter().map(|one| self.look_at(one)).collect())
    }

    fn history(&mut self, _: &UnitName, _: &[UnitName]) -> Result<History> {
        Ok(History::default())
    }

    fn logged_starts(&mut self, _: &[&UnitName]) -> BTreeMap<UnitName, Time> {
        BTreeMap::new()
    }

    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>> {
        Ok(vec![true; names.len()])
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Result<u32>> {
        starts.iter().map(|one| self.job(&one.name, true)).collect()
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Result<u32>> {
        stops.iter().map(|one| self.job(&one.name, false)).collect()
    }

    fn reset_failed(&mut self, _: &[UnitName]) -> Result<()> {
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        let late = under(&self.root, LATE_DIR);
        // It does not exist before the first unit.
        let _ = std::fs::remove_dir_all(&late);
        materialize(&snapshot::load(&self.root).entries, &self.root, &late);
        Ok(())
    }

    fn is_stopping(&mut self) -> Result<bool> {
        Ok(false)
    }
}
