//! A store, an engine and machines that run by the second, for tests of whole planned changes.
//!
//! Every test on it also checks P9, from what the machines do: see [`World::stopped`].

mod machine;

pub use machine::Fault;

use crate::rig::{TTL, id, name};
use fleet_model::deploy::{Rollout, Stage};
use fleet_model::moves::Rebalance;
use fleet_model::{
    Assignment, Content, Extras, Hold, HoldStage, KEYS, Machine, MachineId, Overrides, Plan, Rules,
    State, Status, Unit, UnitFile, UnitName,
};
use fleet_planner::deploy::{Ask, Stored, deploy, go_back};
use fleet_planner::place::{Clock, Cluster, Placement, Settings, place, rebalance};
use machine::Host;
use std::collections::BTreeMap;
use std::time::Duration;

pub const APP: &str = "app";
/// The default `ReadySec=`.
pub const READY: u64 = 5;

type Key = (MachineId, UnitName);

#[derive(Default)]
pub struct Store {
    pub units: BTreeMap<UnitName, Unit>,
    pub plans: BTreeMap<UnitName, Plan>,
    pub assignments: BTreeMap<Key, Assignment>,
    pub statuses: BTreeMap<Key, Status>,
    machines: BTreeMap<MachineId, Machine>,
    pub overrides: BTreeMap<MachineId, Overrides>,
    holds: BTreeMap<MachineId, Hold>,
    pub rollout: Option<Rollout>,
    pub rebalance: Option<Rebalance>,
}

pub struct World {
    pub cluster: Cluster,
    pub store: Store,
    hosts: BTreeMap<MachineId, Host>,
    pub second: u64,
    serial: u64,
    /// Instances that a planned change has stopped and that have not been ready since, with the
    /// machine that last had each. A global unit has one on each machine.
    down: BTreeMap<(UnitName, Option<MachineId>), MachineId>,
    /// The most instances of one template that have been down at once.
    pub most_down: usize,
    /// Off where operators stop and replace units by hand, which looks the same to a machine.
    pub checks_budget: bool,
    /// Whether any rollout has failed.
    pub blamed: bool,
    /// Each start: the unit, its program and its machine.
    pub starts: Vec<String>,
}

pub fn content(text: &str) -> Content {
    let file = UnitFile::parse(text.as_bytes()).unwrap();
    Content {
        text: file.text(),
        extras: Extras {
            rules: KEYS.version_for(&file),
            ..Extras::default()
        },
    }
}

/// `/bad` fails soon after it starts, `/hang` never gets that far, `/gpu` is skipped but on `m1`, and
/// any other program serves.
pub fn service(program: &str, rules: &str) -> String {
    format!("[Service]\nExecStart=/{program}\n[X-Fleet]\n{rules}\n")
}

fn program(unit: &Unit) -> String {
    let file = unit.file();
    let start = file.values("Service", "ExecStart").collect::<String>();
    start.trim_start_matches('/').to_owned()
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl World {
    /// Machines `m1` and up, with `role=web`.
    pub fn new(machines: usize) -> Self {
        let mut world = Self {
            cluster: Cluster::new(SETTINGS),
            store: Store::default(),
            hosts: BTreeMap::new(),
            second: TTL.as_secs(),
            serial: 0,
            down: BTreeMap::new(),
            most_down: 0,
            checks_budget: true,
            blamed: false,
            starts: Vec::new(),
        };
        (1..=machines).for_each(|number| world.join(&format!("m{number}")));
        world
    }

    pub fn join(&mut self, machine: &str) {
        self.hosts.insert(id(machine), Host::default());
        self.publish(&id(machine));
    }

    /// The files are named without their `.service`.
    pub fn apply(&mut self, files: &[(&str, String)]) {
        let sources = files.iter().map(|(unit, text)| (name(unit), content(text)));
        self.ask(&Ask::Apply {
            owner: APP.into(),
            sources: sources.collect(),
            prune: false,
        });
    }

    pub fn ask(&mut self, ask: &Ask) {
        self.try_ask(ask).unwrap();
    }

    pub fn try_ask(&mut self, ask: &Ask) -> Result<(), String> {
        self.serial += 1;
        let live = self
            .store
            .assignments
            .iter()
            .filter(|it| it.1.withdrawn.is_none());
        let moving = self.store.plans.iter().filter(|it| it.1.moving().is_some());
        let stored = Stored {
            secrets: Default::default(),
            units: self.store.units.clone(),
            placed: (live.map(|((_, name), _)| name).chain(moving.map(|it| it.0)))
                .cloned()
                .collect(),
            rollout_name: APP.into(),
            rollout: self.store.rollout.clone(),
            serial: self.serial,
        };
        let deployment = deploy(&stored, ask).map_err(|it| it.to_string())?;
        for (name, unit) in deployment.units {
            self.write_unit(&name, unit);
        }
        deployment
            .rollout
            .into_iter()
            .for_each(|it| self.write_rollout(it));
        Ok(())
    }

    /// As `start --replace`, `load` and `unload` do. With no text, it destroys the unit.
    pub fn want(&mut self, unit: &str, text: Option<&str>, desired: State) {
        self.serial += 1;
        let old = self.store.units.get(&name(unit));
        let new = text.map(content).map(|Content { text, extras }| Unit {
            extras: extras.into(),
            ..match old {
                Some(old) => old.set(&text, desired, self.serial),
                None => Unit::new(text, desired, self.serial),
            }
        });
        self.write_unit(&name(unit), new);
    }

    pub fn drain(&mut self, machine: &str, drained: bool) {
        self.edit_overrides(machine, |overrides| overrides.drained = drained);
    }

    pub fn set_metadata(&mut self, machine: &str, key: &str, value: &str) {
        self.edit_overrides(machine, |overrides| {
            overrides.metadata.insert(key.into(), Some(value.into()));
        });
    }

    /// Follows the one that is under way, if there is one.
    pub fn rebalance(&mut self) {
        if self.store.rebalance.is_none() {
            let (transfers, _) = rebalance(self.reload(), usize::MAX);
            self.store.rebalance = Some(Rebalance { transfers });
            self.cluster.set_rebalance(self.store.rebalance.clone());
        }
    }

    fn edit_overrides(&mut self, machine: &str, edit: impl FnOnce(&mut Overrides)) {
        let overrides = self.store.overrides.entry(id(machine)).or_default();
        edit(overrides);
        self.cluster.set_overrides(&id(machine), overrides.clone());
    }

    pub fn write_unit(&mut self, name: &UnitName, unit: Option<Unit>) {
        if put(&mut self.store.units, name.clone(), unit.clone()) != unit {
            self.cluster.set_unit(name, unit);
        }
    }

    pub fn write_rollout(&mut self, rollout: Rollout) {
        self.blamed |= rollout.stage == Stage::Failed;
        self.cluster.set_rollout(APP, Some(rollout.clone()));
        self.store.rollout = Some(rollout);
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.settle();
            self.run_machines();
        }
        self.settle();
    }

    /// One second, in which the engine does nothing.
    pub fn run_machines(&mut self) {
        self.second += 1;
        for id in self.hosts.keys().cloned().collect::<Vec<_>>() {
            self.tick(&id);
        }
        self.forget_the_gone();
    }

    fn clock(&self) -> Clock {
        Clock {
            now: Duration::from_secs(self.second),
            contact_since: Some(Duration::ZERO),
        }
    }

    /// Places and stores until nothing more is decided.
    pub fn settle(&mut self) {
        assert!((0..20).any(|_| !self.pass()), "the engine never rests");
    }

    fn pass(&mut self) -> bool {
        let clock = self.clock();
        let placement = place(&mut self.cluster, clock);
        let wakes_in = placement.wake_at.map(|at| at.saturating_sub(clock.now));
        assert!(
            wakes_in.is_none_or(|it| it.as_secs() > 0),
            "the pass did not finish"
        );
        let wrote = !is_empty(&placement);
        for decision in placement.decisions {
            let name = decision.name;
            let old = put(&mut self.store.plans, name.clone(), decision.plan.after);
            assert_eq!(old, decision.plan.before);
            for (id, edit) in decision.assignments {
                if edit.after.is_none() {
                    self.write_status(&id, &name, None);
                }
                let old = put(&mut self.store.assignments, (id, name.clone()), edit.after);
                assert_eq!(old, edit.before);
            }
        }
        for id in placement.release {
            let hold = self.store.holds.get_mut(&id).unwrap();
            hold.stage = HoldStage::Released;
            self.cluster.set_hold(&id, Some(hold.clone()));
        }
        if placement.rebalanced {
            self.store.rebalance = None;
            self.cluster.set_rebalance(None);
        }
        for (_, record) in placement.rollouts.records {
            self.write_rollout(record);
        }
        if !placement.rollouts.go_back.is_empty() {
            self.serial += 1;
            let failed = self.store.rollout.as_ref().unwrap();
            let (units, record) = go_back(APP, failed, &self.store.units, self.serial);
            units
                .into_iter()
                .for_each(|(name, unit)| self.write_unit(&name, Some(unit)));
            self.write_rollout(record);
        }
        wrote
    }

    /// What a new leader reads from the store.
    pub fn reload(&self) -> Cluster {
        let (mut next, store) = (Cluster::new(SETTINGS), &self.store);
        for ((id, name), status) in &store.statuses {
            next.set_status(id, name, Some(status));
        }
        for (name, plan) in &store.plans {
            next.set_plan(name, Some(plan.clone()));
        }
        for (name, unit) in &store.units {
            next.set_unit(name, Some(unit.clone()));
        }
        for ((id, name), assignment) in &store.assignments {
            next.set_assignment(id, name, Some(assignment.clone()));
        }
        for id in self.hosts.keys() {
            next.set_fence_grace(id, TTL);
            next.set_machine(id, store.machines.get(id).cloned());
            next.set_hold(id, store.holds.get(id).cloned());
            next.set_overrides(id, store.overrides.get(id).cloned().unwrap_or_default());
        }
        next.set_rollout(APP, store.rollout.clone());
        next.set_rebalance(store.rebalance.clone());
        next
    }

    #[track_caller]
    pub fn assert_a_new_leader_agrees(&self) {
        let placement = place(&mut self.reload(), self.clock());
        let Store { rollout, plans, .. } = &self.store;
        assert!(
            is_empty(&placement),
            "a new leader decides {placement:?}\nat {} s, given {rollout:?} and {plans:?}",
            self.second
        );
    }

    /// Called when a planned change stops a copy that is up.
    fn stopped(&mut self, id: &MachineId, name: &UnitName, unit: &Unit) {
        let rules = Rules::of(name, &unit.file());
        let instance = (name.clone(), rules.global.then(|| id.clone()));
        self.down.insert(instance, id.clone());
        let kin = self.down.keys().filter(|it| it.0.prefix() == name.prefix());
        let kin: Vec<_> = kin.collect();
        self.most_down = self.most_down.max(kin.len());
        // A sidekick keeps pace with its peer.
        let batches = self
            .store
            .units
            .iter()
            .map(|(name, it)| Rules::of(name, &it.file()).update.batch);
        let within = !self.checks_budget || Some(kin.len()) <= batches.max();
        assert!(within, "these are down at once: {kin:?}");
    }

    /// An instance is not down on account of a planned change if it is no longer wanted, or if its
    /// machine has been gone for `agent_ttl`.
    fn forget_the_gone(&mut self) {
        self.down.retain(|(name, _), on| {
            let off_since = self.hosts[on].off_since();
            self.store.units.contains_key(name)
                && off_since.is_none_or(|since| self.second < since + TTL.as_secs())
        });
    }

    pub fn stage(&self) -> Option<Stage> {
        self.store.rollout.as_ref().map(|rollout| rollout.stage)
    }

    pub fn plan(&self, unit: &str) -> &Plan {
        &self.store.plans[&name(unit)]
    }

    /// `PROGRAM MACHINE` for each copy that is up, of the units whose names begin so, by unit.
    pub fn up(&self, prefix: &str) -> Vec<String> {
        let copies = self
            .hosts
            .iter()
            .flat_map(|(id, host)| host.up().map(move |it| (it, id)));
        let mut copies: Vec<_> = copies
            .filter(|it| it.0.0.as_str().starts_with(prefix))
            .collect();
        copies.sort_by_key(|((name, _), id)| (*name, *id));
        let label = |((_, unit), id): ((_, &Unit), &MachineId)| format!("{} {id}", program(unit));
        copies.into_iter().map(label).collect()
    }
}

const SETTINGS: Settings = Settings {
    alone: false,
    agent_ttl: TTL,
    fence_grace: TTL,
};

fn is_empty(placement: &Placement) -> bool {
    placement.decisions.is_empty()
        && placement.release.is_empty()
        && placement.rollouts.records.is_empty()
        && placement.rollouts.go_back.is_empty()
        && !placement.rebalanced
}
