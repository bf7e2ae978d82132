//! The modelled disk and systemd, as the planner's driver asks for them.
//!
//! The agent may die after any one action. The driver then runs on to the end of its turn, but
//! nothing that it asks for happens, and it is thrown away.

use crate::agent;
use crate::history::Local;
use crate::systemd::Manager;
use crate::world::{CALM, M, Ms, World};
use fleet_generator::Entry;
use fleet_model::UnitName;
use fleet_planner::Time;
use fleet_planner::converge::{
    Dependents, Disk, History, Inquiry, Ledger, Lost, NodeReport, Notice, Refusable, Seen, Shell,
    Source, Start, Stop, StopMode, Systemd,
};
use std::collections::{BTreeMap, BTreeSet};

const RELOAD: Ms = 200;

pub struct SimShell<'a> {
    world: &'a mut World,
    m: M,
    pub died: bool,
    pub took: Ms,
    /// For the member.
    pub outputs: Vec<Output>,
}

pub enum Output {
    Arm(u64),
    Report(NodeReport),
}

impl<'a> SimShell<'a> {
    pub fn new(world: &'a mut World, m: M) -> Self {
        Self {
            world,
            m,
            died: false,
            took: 0,
            outputs: Vec::new(),
        }
    }

    fn manager(&mut self) -> Manager<'_> {
        Manager(self.world, self.m)
    }

    /// What may happen between two actions.
    fn acted(&mut self) {
        self.manager().dispatch();
        if self.world.mishap() {
            self.manager().reload();
        }
        self.died |= self.world.mishap();
    }

    fn reach_systemd(&mut self) -> Result<(), Lost> {
        match !self.died && agent::of(self.world, self.m).connected {
            true => Ok(()),
            false => Err(Lost("no connection".into())),
        }
    }

    fn reach_disk(&mut self) -> Result<(), String> {
        let full = self.world.now < self.world.machines[self.m].disk_full_until;
        match self.died || full || self.world.mishap() {
            true => Err("full".into()),
            false => Ok(()),
        }
    }

    /// Has systemd do something, whose answer may be lost along with the connection.
    fn call<T>(&mut self, call: impl FnOnce(&mut Manager) -> T) -> Result<T, Lost> {
        self.reach_systemd()?;
        let answer = call(&mut self.manager());
        if self.world.mishap() {
            agent::notify(self.world, self.m, Notice::Lost);
        }
        self.acted();
        self.reach_systemd().map(|()| answer)
    }
}

impl Shell for SimShell<'_> {
    fn now(&self) -> Time {
        self.world.time()
    }

    fn arm(&mut self, sequence: u64) {
        self.outputs
            .extend((!self.died).then_some(Output::Arm(sequence)));
    }

    fn report(&mut self, report: NodeReport) {
        self.outputs
            .extend((!self.died).then_some(Output::Report(report)));
    }

    fn free_port(&mut self, _: &UnitName, taken: &BTreeSet<u16>) -> Option<u16> {
        (61_000..).find(|port| !taken.contains(port))
    }
}

impl Systemd for SimShell<'_> {
    fn connect(&mut self) -> Result<(), Lost> {
        let bus_is_up = self.world.now >= self.world.machines[self.m].bus_down_until;
        let agent = agent::of(self.world, self.m);
        agent.take_notices();
        agent.connected = bus_is_up;
        self.reach_systemd()
    }

    fn subscribe(&mut self) -> Result<(), Lost> {
        self.reach_systemd()
    }

    fn drain_signals(&mut self) -> Vec<Notice> {
        agent::of(self.world, self.m).take_notices()
    }

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>, Lost> {
        self.reach_systemd()?;
        let systemd = &self.world.machines[self.m].systemd;
        Ok(inquiries.iter().map(|it| systemd.inspect(it)).collect())
    }

    fn history(&mut self, name: &UnitName, requires: &[UnitName]) -> Result<History, Lost> {
        self.call(|Manager(world, m)| world.machines[*m].systemd.history(name, requires))
    }

    /// The modelled systemd forgets no start.
    fn logged_starts(&mut self, _: &[&UnitName]) -> BTreeMap<UnitName, Time> {
        BTreeMap::new()
    }

    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>, Lost> {
        let settled = |Manager(world, _): &mut Manager| world.now >= CALM || world.rng.u8(..4) != 0;
        names.iter().map(|_| self.call(settled)).collect()
    }

    fn start(&mut self, starts: &[Start]) -> Vec<Refusable<u32>> {
        let start = |Start { name, reset, .. }: &Start| {
            self.call(|manager| {
                if *reset {
                    manager.reset_failed(name);
                }
                manager
                    .0
                    .note_on(manager.1, Local::AskedStart(name.clone()));
                manager.start(name)
            })
        };
        starts.iter().map(start).collect()
    }

    fn stop(&mut self, stops: &[Stop]) -> Vec<Refusable<u32>> {
        let stop = |Stop { name, mode, .. }: &Stop| {
            self.call(|manager| {
                manager.0.note_on(manager.1, Local::AskedStop(name.clone()));
                Ok(manager.stop(name, *mode == StopMode::Irreversible))
            })
        };
        stops.iter().map(stop).collect()
    }

    fn reset_failed(&mut self, names: &[UnitName]) -> Result<(), Lost> {
        let mut names = names.iter();
        names.try_for_each(|name| self.call(|manager| manager.reset_failed(name)))
    }

    fn reload(&mut self) -> Refusable<()> {
        self.took += RELOAD;
        self.call(|manager| manager.reload()).map(Ok)
    }

    fn is_shutting_down(&mut self) -> Result<bool, Lost> {
        self.reach_systemd()?;
        Ok(self.world.machines[self.m].shutting_down)
    }

    fn fence_has_tripped(&mut self) -> Result<bool, Lost> {
        self.reach_systemd()?;
        Ok(self.world.machines[self.m].systemd.lease_failed)
    }

    fn start_lease_unit(&mut self) -> Result<(), Lost> {
        self.reach_systemd()?;
        let machine = &mut self.world.machines[self.m];
        machine.systemd.lease_failed &= self.world.now >= machine.fence_until;
        Ok(())
    }

    fn dependents(&mut self, names: &[UnitName]) -> Result<Vec<Dependents>, Lost> {
        self.reach_systemd()?;
        let systemd = &self.world.machines[self.m].systemd;
        Ok(names.iter().map(|it| systemd.dependents(it)).collect())
    }

    fn refresh(&mut self, names: &[&UnitName]) -> Vec<Refusable<u32>> {
        let refresh = |name: &&UnitName| self.call(|manager| manager.refresh(name));
        names.iter().map(refresh).collect()
    }

    fn has_in_memory(&mut self, names: &[&UnitName]) -> Result<Vec<bool>, Lost> {
        let ask = |name: &&UnitName| self.call(|manager| !manager.try_dropping(name));
        names.iter().map(ask).collect()
    }
}

impl Disk for SimShell<'_> {
    fn save(&mut self, entries: &[&Entry]) -> Result<(), String> {
        self.reach_disk()?;
        let new = entries.iter().map(|&it| (it.name.clone(), it.clone()));
        let snapshot = &mut self.world.machines[self.m].snapshot;
        let mut old = std::mem::replace(snapshot, new.collect());
        for &entry in entries {
            if old.remove(&entry.name).as_ref() != Some(entry) {
                let saved = Local::Saved(entry.name.clone(), Some((entry.start, entry.stop)));
                self.world.note_on(self.m, saved);
                if entry.stopping {
                    let marked = Local::MarkedStopping(entry.name.clone());
                    self.world.note_on(self.m, marked);
                }
            }
        }
        for name in old.into_keys() {
            self.world.note_on(self.m, Local::Saved(name, None));
        }
        self.acted();
        Ok(())
    }

    fn snapshot_is_intact(&mut self) -> bool {
        true
    }

    fn write_credentials(&mut self, _: &Entry) -> Result<(), String> {
        self.reach_disk()
    }

    /// The model has no credentials.
    fn remove_credentials(&mut self, _: &UnitName) {}

    /// The ledger is in memory, and a full disk does not affect it.
    fn record(&mut self, name: &UnitName, page: Option<&Ledger>) -> Result<(), String> {
        if self.died {
            return Err("dead".into());
        }
        let ledger = &mut self.world.machines[self.m].ledger;
        match page {
            Some(page) => ledger.insert(name.clone(), page.clone()),
            None => ledger.remove(name),
        };
        self.acted();
        Ok(())
    }

    fn add_files(&mut self, entries: &[&Entry]) {
        for entry in entries {
            if !(self.died || self.world.mishap() || self.world.mishap()) {
                self.manager().add_file(&entry.name);
                self.acted();
            }
        }
    }

    /// The model has no unit directory: systemd reads the snapshot when it has dropped a unit.
    fn swap_files(&mut self, _: &[(&Entry, Option<&Entry>)]) -> bool {
        let swapped = !(self.died || self.world.mishap());
        self.acted();
        swapped
    }

    fn unlink(&mut self, name: &UnitName) -> Result<(), String> {
        unreachable!("{name} cannot be fleet 1.0's in the model")
    }

    fn try_writing(&mut self) -> Result<(), String> {
        self.reach_disk()
    }
}
