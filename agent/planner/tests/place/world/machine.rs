//! The machines of a [`World`]. A stop takes one second and a start another.

use super::{READY, World, program, put};
use crate::rig::{id, name};
use fleet_model::readiness::Readiness;
use fleet_model::{
    Assignment, Cause, Hold, HoldCause, HoldStage, Machine, MachineId, Progress, Reason, State,
    Status, Step, Unit, UnitName, feature,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It hands its movable units over, and is back after a few seconds.
    Reboot,
    PowerCut,
    /// Its units run on, out of the store's sight.
    Partition,
    /// It can stop units, but not load any.
    FullDisk,
    NoBus,
    Hold,
}

/// How long a machine takes to notice that it is unfit, and to come back from a reboot.
const NOTICE: u64 = 2;
const BOOT: u64 = 8;

#[derive(Default)]
pub struct Host {
    /// With the second at which it began.
    fault: Option<(Fault, u64)>,
    copies: BTreeMap<UnitName, Copy>,
    is_older: bool,
    is_unreported: bool,
}

struct Copy {
    unit: Unit,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It starts at the next second, if it should.
    Loaded,
    Up {
        since: u64,
    },
    Stopping,
    Skipped,
    Failed,
}

impl Host {
    pub fn up(&self) -> impl Iterator<Item = (&UnitName, &Unit)> {
        let up = self
            .copies
            .iter()
            .filter(|it| matches!(it.1.phase, Phase::Up { .. }));
        up.map(|(name, copy)| (name, &copy.unit))
    }

    pub fn off_since(&self) -> Option<u64> {
        match self.fault? {
            (Fault::PowerCut | Fault::Partition, since) => Some(since),
            _ => None,
        }
    }
}

impl World {
    fn host(&mut self, id: &MachineId) -> &mut Host {
        self.hosts.get_mut(id).unwrap()
    }

    /// An older machine only says that it is.
    pub fn set_older(&mut self, machine: &str, is_older: bool) {
        self.host(&id(machine)).is_older = is_older;
        self.publish(&id(machine));
    }

    /// Its agent has started again, and has yet to say how its copies are.
    pub fn set_unreported(&mut self, machine: &str, is_unreported: bool) {
        self.host(&id(machine)).is_unreported = is_unreported;
        self.publish(&id(machine));
    }

    /// Does nothing to a machine that has a fault already.
    pub fn break_machine(&mut self, machine: &str, fault: Fault) {
        let (id, now) = (id(machine), self.second);
        let host = self.host(&id);
        if host.fault.is_some() {
            return;
        }
        host.fault = Some((fault, now));
        match fault {
            Fault::PowerCut => host
                .copies
                .values_mut()
                .for_each(|it| it.phase = Phase::Loaded),
            Fault::Hold => {
                let hold = Hold {
                    cause: HoldCause::OtherCluster,
                    stage: HoldStage::Held,
                    units: host.copies.keys().cloned().collect(),
                    receipt: now,
                    unknown: Default::default(),
                };
                self.write_hold(&id, Some(hold));
            }
            _ => {}
        }
        self.publish(&id);
    }

    /// Every copy of the unit fails.
    pub fn crash(&mut self, unit: &str) {
        let copies = self.hosts.values_mut();
        let copies = copies.filter_map(|it| it.copies.get_mut(&name(unit)));
        copies.for_each(|it| it.phase = Phase::Failed);
    }

    /// Puts the machine on hold, with a unit that the store does not know it to have.
    pub fn hold_with(&mut self, machine: &str, unit: &str) {
        self.break_machine(machine, Fault::Hold);
        let mut hold = self.store.holds[&id(machine)].clone();
        hold.units.insert(name(unit));
        self.write_hold(&id(machine), Some(hold));
    }

    pub fn mend(&mut self, machine: &str) {
        let id = id(machine);
        match self.store.holds.get(&id).cloned() {
            Some(hold) if hold.stage == HoldStage::Held => {
                let stage = HoldStage::Accepted;
                self.write_hold(&id, Some(Hold { stage, ..hold }));
            }
            Some(_) => {}
            None => self.host(&id).fault = None,
        }
        // A machine reads its assignments as soon as it is present, and then reports.
        self.publish(&id);
    }

    fn write_hold(&mut self, id: &MachineId, hold: Option<Hold>) {
        put(&mut self.store.holds, id.clone(), hold.clone());
        self.cluster.set_hold(id, hold);
    }

    pub fn write_status(&mut self, id: &MachineId, name: &UnitName, status: Option<Status>) {
        self.cluster.set_status(id, name, status.as_ref());
        put(&mut self.store.statuses, (id.clone(), name.clone()), status);
    }

    fn trouble(&self, id: &MachineId) -> Option<Reason> {
        let error = "it is broken".to_owned();
        match self.hosts[id].fault?.0 {
            Fault::FullDisk => Some(Reason::DiskTrouble { error }),
            Fault::NoBus => Some(Reason::SystemdTrouble { error }),
            _ => None,
        }
    }

    pub(super) fn publish(&mut self, id: &MachineId) {
        let fault = self.hosts[id].fault;
        let fault = fault.map(|(fault, since)| (fault, self.second - since));
        let presence = match fault {
            Some((Fault::PowerCut | Fault::Partition, _) | (Fault::Reboot, 2..)) => None,
            _ => Some(Machine {
                metadata: [("role".into(), "web".into())].into(),
                features: (feature::ALL
                    .iter()
                    .filter(|_| !self.hosts[id].is_older)
                    .map(|it| it.to_string()))
                .collect(),
                unreported: self.hosts[id].is_unreported,
                leaving: matches!(fault, Some((Fault::Reboot, _))),
                unfit: self
                    .trouble(id)
                    .filter(|_| matches!(fault, Some((_, NOTICE..)))),
                capacity: fleet_model::Resources {
                    memory: 4 << 30,
                    cpu: 0,
                },
                ..Machine::default()
            }),
        };
        put(&mut self.store.machines, id.clone(), presence.clone());
        self.cluster.set_machine(id, presence);
    }

    pub(super) fn tick(&mut self, id: &MachineId) {
        let now = self.second;
        let released = self
            .store
            .holds
            .get(id)
            .is_some_and(|it| it.stage == HoldStage::Released);
        if released {
            self.write_hold(id, None);
        }
        let fault = &mut self.host(id).fault;
        fault.take_if(|it| released || *it == (Fault::Reboot, now - BOOT));
        let fault = fault.map(|(fault, _)| fault);
        if !matches!(fault, Some(Fault::Reboot | Fault::PowerCut)) {
            self.let_programs_run(id);
        }
        let assigned = self.store.assignments.iter().filter(|it| it.0.0 == *id);
        let assigned: BTreeMap<_, _> = assigned.map(|it| (it.0.1.clone(), it.1.clone())).collect();
        match fault {
            Some(Fault::PowerCut | Fault::Partition | Fault::Hold) => {}
            Some(Fault::Reboot) => {
                let copies = self.host(id).copies.values_mut();
                copies.for_each(|copy| copy.phase = Phase::Loaded);
                for (name, assignment) in assigned {
                    let is_present = self.store.machines.contains_key(id);
                    if is_present && assignment.needs_lease() {
                        self.give_back(id, &name);
                    } else if is_present {
                        let (unit, stopping) =
                            (&assignment.unit, Progress::Working(Step::Stopping));
                        let held = self.hosts[id].copies.get(&name).map(|it| &it.unit);
                        let status = status(unit, held, stopping, Readiness::Leaving);
                        self.write_status(id, &name, Some(status));
                    }
                }
            }
            _ => {
                let copies = &mut self.host(id).copies;
                copies.retain(|name, _| assigned.contains_key(name));
                for (name, assignment) in &assigned {
                    self.carry_out(id, name, assignment, fault);
                }
            }
        }
        self.publish(id);
    }

    /// What systemd does needs no agent.
    fn let_programs_run(&mut self, id: &MachineId) {
        for (name, copy) in &mut self.hosts.get_mut(id).unwrap().copies {
            let Phase::Up { since } = copy.phase else {
                continue;
            };
            if self.second == since + 2 && program(&copy.unit) == "bad" {
                copy.phase = Phase::Failed;
            } else if self.second == since + READY {
                let is_this = |on: &Option<_>| on.as_ref().is_none_or(|on| on == id);
                self.down
                    .retain(|(other, on), _| other != name || !is_this(on));
            }
        }
    }

    fn give_back(&mut self, id: &MachineId, name: &UnitName) {
        self.host(id).copies.remove(name);
        self.store.assignments.remove(&(id.clone(), name.clone()));
        self.cluster.set_assignment(id, name, None);
        self.write_status(id, name, None);
    }

    fn carry_out(
        &mut self,
        id: &MachineId,
        name: &UnitName,
        Assignment {
            unit,
            withdrawn,
            start_held,
            ..
        }: &Assignment,
        fault: Option<Fault>,
    ) {
        let copy = self.hosts[id].copies.get(name);
        let said = self.store.statuses.get(&(id.clone(), name.clone()));
        let is_at_rest = copy.zip(said).is_some_and(|(copy, status)| {
            matches!(copy.phase, Phase::Up { since } if self.second > since + READY)
                && (status.serial, &status.readiness) == (unit.serial, &Some(Readiness::Ready))
        });
        if is_at_rest && withdrawn.is_none() && fault.is_none() {
            return;
        }
        let (held, phase) = (copy.map(|it| it.unit.clone()), copy.map(|it| it.phase));
        let is_same = |held: &Unit| held.stop == unit.stop && held.version() == unit.version();
        let changes = withdrawn.is_some() || !held.as_ref().is_some_and(is_same);
        let is_stuck = match fault {
            Some(Fault::NoBus) => withdrawn.is_none() || held.is_some(),
            Some(_) => changes && withdrawn.is_none(),
            None => false,
        };
        if let Some(reason) = self.trouble(id).filter(|_| is_stuck) {
            let status = status(
                unit,
                held.as_ref(),
                Progress::Blocked(reason),
                Readiness::Unknown,
            );
            return self.write_status(id, name, Some(status));
        }
        let phase = match (phase, &held) {
            (Some(Phase::Up { since }), Some(held)) if changes => {
                let is_planned = !matches!(withdrawn, Some(Cause::Destroyed | Cause::Unloaded));
                let is_down_already = self.second < since + READY && self.is_down(id, name);
                // An instance serves nobody while it, or the peer of this sidekick, has a bad version.
                let copies = self.hosts[id].copies.iter();
                let mut instance = copies.filter(|it| it.0.instance() == name.instance());
                let is_broken = instance.any(|it| program(&it.1.unit) == "bad");
                if is_planned && !is_down_already && !is_broken {
                    self.stopped(id, name, held);
                }
                self.take_down_dependents(id, name);
                Phase::Stopping
            }
            _ if withdrawn.is_some() => return self.give_back(id, name),
            (Some(phase), _) if !changes && !matches!(phase, Phase::Loaded | Phase::Stopping) => {
                phase
            }
            _ if unit.desired != State::Launched || *start_held => Phase::Loaded,
            _ if self.awaits_dependency(id, unit) => Phase::Loaded,
            _ => self.start(id, name, unit),
        };
        let held = held.filter(|_| phase == Phase::Stopping);
        let held = held.unwrap_or(unit.clone());
        let (progress, readiness) = match phase {
            Phase::Loaded if *start_held => (Progress::Working(Step::Loading), Readiness::Starting),
            _ => self.judge(phase, &held),
        };
        self.write_status(
            id,
            name,
            Some(status(unit, Some(&held), progress, readiness)),
        );
        let copy = Copy { unit: held, phase };
        self.host(id).copies.insert(name.clone(), copy);
    }

    fn take_down_dependents(&mut self, id: &MachineId, root: &UnitName) {
        let up = self.hosts[id].up();
        let falling = up.filter(|(_, unit)| falls_with(unit).as_ref() == Some(root));
        let falling: Vec<_> = falling
            .map(|(name, unit)| (name.clone(), unit.clone()))
            .collect();
        for (name, unit) in falling {
            self.stopped(id, &name, &unit);
            self.host(id).copies.get_mut(&name).unwrap().phase = Phase::Loaded;
        }
    }

    fn awaits_dependency(&self, id: &MachineId, unit: &Unit) -> bool {
        let root = falls_with(unit).and_then(|root| self.hosts[id].copies.get(&root));
        root.is_some_and(|root| root.phase == Phase::Stopping)
    }

    fn is_down(&self, id: &MachineId, name: &UnitName) -> bool {
        let mut down = self.down.keys();
        down.any(|(other, on)| other == name && on.as_ref().is_none_or(|on| on == id))
    }

    fn start(&mut self, id: &MachineId, name: &UnitName, unit: &Unit) -> Phase {
        if program(unit).starts_with("gpu") && id.as_str() != "m1" {
            return Phase::Skipped;
        }
        let start = format!("{} {} {id}", name.stem(), program(unit));
        self.starts.push(start);
        if let Some(on) = self.down.get_mut(&(name.clone(), None)) {
            *on = id.clone();
        }
        Phase::Up { since: self.second }
    }

    fn judge(&self, phase: Phase, unit: &Unit) -> (Progress, Readiness) {
        let failure = Reason::Failed {
            detail: "exit-code".into(),
            restarting: false,
        };
        let runs_once = unit.text.as_str().contains("RunOnce=");
        match phase {
            Phase::Up { since }
                if runs_once && self.second >= since + READY && program(unit) != "hang" =>
            {
                (Progress::Settled, Readiness::Done)
            }
            Phase::Failed if runs_once => {
                let detail = "exit-code".into();
                let failure = Reason::RunFailed { detail };
                (
                    Progress::Blocked(failure.clone()),
                    Readiness::Unhealthy(failure),
                )
            }
            Phase::Up { .. } if program(unit) == "hang" => {
                (Progress::Working(Step::Starting), Readiness::Starting)
            }
            Phase::Up { since } if self.second < since + READY => {
                (Progress::Settled, Readiness::Starting)
            }
            Phase::Up { .. } => (Progress::Settled, Readiness::Ready),
            Phase::Loaded => (Progress::Settled, Readiness::Stopped),
            Phase::Skipped => (Progress::Settled, Readiness::Skipped),
            Phase::Stopping => (Progress::Working(Step::Stopping), Readiness::Leaving),
            Phase::Failed => (
                Progress::Blocked(failure.clone()),
                Readiness::Unhealthy(failure),
            ),
        }
    }
}

/// A test says itself what systemd would stop a unit with, in a key that the planner does not read.
fn falls_with(unit: &Unit) -> Option<UnitName> {
    let file = unit.file();
    file.values("Unit", "X-FallsWith").next()?.parse().ok()
}

fn status(unit: &Unit, held: Option<&Unit>, progress: Progress, readiness: Readiness) -> Status {
    let runs = matches!(
        readiness,
        Readiness::Starting | Readiness::Ready | Readiness::Leaving
    );
    Status {
        serial: unit.serial,
        hash: held.map(|held| held.text.hash()),
        current: unit.desired,
        load: String::new(),
        active: if runs { "active" } else { "inactive" }.into(),
        sub: String::new(),
        progress,
        restarts: 0,
        readiness: Some(readiness),
        finish: None,
        last_run: None,
        waits_for: None,
        check_failures: 0,
        next_artifact: None,
        up_since: None,
    }
}
