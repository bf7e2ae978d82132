//! Puts the store's changes and the leader's decisions into words. No I/O and no clock.

use super::cuts::Cuts;
use super::failures::{Copy, Failures, Trouble};
use super::requests;
use crate::record::Record;
use crate::schema::{ASKED, decode};
use crate::store::Change;
use fleet_model::asked::Asked;
use fleet_model::deploy::{Rollout, Stage};
use fleet_model::why::{Event, EventKind as Kind, NamedMachine};
use fleet_model::{
    Assignment, Cause, HoldStage, Machine, MachineId, Reason, Serial, State, UnitName,
};
use fleet_planner::place::Decision;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Events of one pass. A larger burst would push all else out of the history.
const BURST: usize = 200;
const CAUSE_CHARS: usize = 500;

/// It only takes notes until [`EventBuilder::resume`], since what a leader reads at first is not news.
#[derive(Default)]
pub struct EventBuilder {
    resumed: bool,
    /// The one machine of an embedded store comes and goes with its agent, which is no event.
    alone: bool,
    now_ms: u64,
    present: BTreeMap<MachineId, Machine>,
    hostnames: HashMap<MachineId, String>,
    /// Machines that have assignments when the term begins.
    assigned: BTreeSet<MachineId>,
    held: BTreeSet<MachineId>,
    rollouts: BTreeMap<String, Rollout>,
    /// The latest request when the term begins.
    asked: Option<Asked>,
    failures: Failures,
    cuts: Cuts,
    /// Units that were taken off a machine and have yet to get another.
    moving: HashMap<UnitName, (MachineId, String)>,
    events: Vec<Event>,
    skipped: usize,
}

impl EventBuilder {
    /// Adds what has happened since the last leader's last event.
    pub fn resume(&mut self, history: &[Event], alone: bool, now_ms: u64) {
        (self.resumed, self.alone, self.now_ms) = (true, alone, now_ms);
        let (mut was_present, mut stages) = (BTreeMap::new(), BTreeMap::new());
        for event in history {
            if let Some(NamedMachine { id, hostname }) = &event.machine {
                if !hostname.is_empty() && !self.present.contains_key(id) {
                    self.hostnames.insert(id.clone(), hostname.clone());
                }
                if matches!(event.kind, Kind::MachineJoined | Kind::MachineLeft) {
                    was_present.insert(id.clone(), event.kind == Kind::MachineJoined);
                }
            }
            stages.extend(
                event
                    .rollout
                    .clone()
                    .map(|name| (name, (event.serial, event.kind))),
            );
        }
        let whole = history.first().is_none_or(|first| first.id == 1);
        let assigned = std::mem::take(&mut self.assigned);
        let known = self
            .present
            .keys()
            .chain(was_present.keys())
            .chain(&assigned);
        for id in known.cloned().collect::<BTreeSet<_>>() {
            match (
                was_present.get(&id).copied().unwrap_or(!whole),
                self.present.contains_key(&id),
            ) {
                (false, true) => {
                    self.machine_event(Kind::MachineJoined, &id, "its agent is in touch")
                }
                (true, false) => {
                    self.machine_event(Kind::MachineLeft, &id, "it shut down or fell silent")
                }
                _ => {}
            }
        }
        if let Some(asked) = (self.asked.take()).filter(|it| !requests::is_told(it, history)) {
            self.push(requests::event(asked, now_ms));
        }
        for (copy, trouble) in self.failures.resume(history) {
            self.failure(&copy, &trouble);
        }
        for (copy, serial) in self.cuts.resume(history) {
            self.cut(&copy, serial);
        }
        for (name, rollout) in self.rollouts.clone() {
            let unlogged = match stages.get(&name) {
                Some(logged) => *logged != (Some(rollout.since), stage(&rollout)),
                None => !rollout.stage.is_over(),
            };
            if unlogged {
                self.rollout_event(&name, &rollout);
            }
        }
    }

    pub fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    pub fn take(&mut self) -> Vec<Event> {
        let skipped = std::mem::take(&mut self.skipped);
        let mut events = std::mem::take(&mut self.events);
        events.extend((skipped > 0).then(|| Event {
            time_ms: self.now_ms,
            kind: Kind::Skipped,
            message: format!("{skipped} more events are left out"),
            cause: format!("over {BURST} came at once"),
            ..Event::default()
        }));
        events
    }

    /// Takes note of a request, if the change is one. No [`Record`] stands for it, as placement
    /// does not depend on it, and one that cannot be read costs only its event.
    pub fn see_request(&mut self, change: &Change) {
        let value = change.value.as_ref().filter(|_| change.key == ASKED);
        match value.and_then(|value| decode(ASKED, value).ok()) {
            Some(asked) if self.resumed => self.push(requests::event(asked, self.now_ms)),
            Some(asked) => self.asked = Some(asked),
            None => {}
        }
    }

    pub fn observe(&mut self, change: &Change) {
        self.see_request(change);
        if let Ok(record) = Record::read(&change.key, change.value.as_deref()) {
            self.see(&record);
        }
    }

    pub fn see(&mut self, record: &Record) {
        match record {
            Record::Machine(id, machine) => self.presence(id, machine.clone()),
            Record::Assignment(id, ..) if !self.resumed => drop(self.assigned.insert(id.clone())),
            Record::Status(name, id, status) => {
                let copy = (name.clone(), id.clone());
                let trouble = self.failures.see(&copy, status.as_ref());
                if let Some(trouble) = trouble.filter(|_| self.resumed) {
                    self.failure(&copy, &trouble);
                }
                if self.cuts.see(&copy, status.as_ref())
                    && let Some(status) = status
                {
                    self.cut(&copy, status.serial);
                }
            }
            Record::Parting(name, Some(parting)) if !self.resumed => {
                self.cuts.found_parting(name, parting);
            }
            Record::Parting(name, Some(parting)) if self.cuts.see_parting(name, parting) => {
                self.cut(&(name.clone(), parting.machine.clone()), parting.serial);
            }
            Record::Plan(name, Some(plan)) if !self.resumed => {
                let travel = plan.travel.as_ref();
                if travel.is_some_and(|it| it.moving.is_some() || !it.updates.is_empty()) {
                    self.cuts.found_changing(name);
                }
            }
            Record::Hold(id, hold) => {
                match hold.as_ref().filter(|it| it.stage == HoldStage::Held) {
                    Some(hold) if self.held.insert(id.clone()) => {
                        self.machine_event(Kind::MachineHeld, id, &hold.cause.to_string());
                    }
                    Some(_) => {}
                    None => drop(self.held.remove(id)),
                }
            }
            Record::Rollout(name, rollout) => {
                let before = self
                    .rollouts
                    .remove(name)
                    .map(|old| (old.since, stage(&old)));
                if let Some(rollout) = rollout {
                    if before != Some((rollout.since, stage(rollout))) {
                        self.rollout_event(name, rollout);
                    }
                    self.rollouts.insert(name.clone(), rollout.clone());
                }
            }
            _ => {}
        }
    }

    /// For a decision that is stored.
    pub fn decided(&mut self, decision: &Decision) {
        let Decision {
            name,
            plan,
            assignments,
        } = decision;
        let is_live = |assignment: &Option<Assignment>| {
            assignment
                .as_ref()
                .is_some_and(|assignment| assignment.withdrawn.is_none())
        };
        let (before, after) = (
            plan.before.clone().unwrap_or_default(),
            plan.after.clone().unwrap_or_default(),
        );
        // A machine that shuts down gives its units back by itself.
        for id in before
            .machines
            .iter()
            .filter(|id| !after.machines.contains(id) && !after.only_companion)
        {
            if !assignments.iter().any(|(edited, _)| edited == id) {
                self.moving.insert(
                    name.clone(),
                    (id.clone(), format!("{} shut down", self.named(id))),
                );
            }
        }
        for (id, edit) in assignments {
            let machine = self.named(id);
            match (is_live(&edit.before), &edit.after) {
                (true, None) => {
                    let cause = match self.present.contains_key(id) {
                        true => format!("{machine} does not have it"),
                        false => format!("{machine} is lost"),
                    };
                    if after.machines.is_empty() {
                        self.add(
                            Kind::Removed,
                            Some(name),
                            Some(id),
                            format!("{name} leaves {machine}"),
                            &cause,
                        );
                    }
                    if !before.companions.contains(id) {
                        self.moving.insert(name.clone(), (id.clone(), cause));
                    }
                }
                (
                    true,
                    Some(Assignment {
                        withdrawn: Some(cause),
                        ..
                    }),
                ) => {
                    let words = cause.to_string();
                    self.add(
                        Kind::Removed,
                        Some(name),
                        Some(id),
                        format!("{name} leaves {machine}"),
                        &words,
                    );
                    if !matches!(cause, Cause::Destroyed | Cause::Unloaded | Cause::Unused)
                        && after.machines.is_empty()
                    {
                        self.moving.insert(
                            name.clone(),
                            (
                                id.clone(),
                                words.replace("this machine", &machine.to_string()),
                            ),
                        );
                    }
                }
                (false, Some(assignment)) if assignment.withdrawn.is_none() => {
                    let asked = before.serial != after.serial;
                    let cause = match (&before.pending, assignment.unit.desired) {
                        _ if assignment.is_companion() => "a unit there uses it".into(),
                        (_, State::Launched) if asked => "it was started".into(),
                        _ if asked => "it was loaded".into(),
                        (Some(reason), _) => format!("it no longer waits ({reason})"),
                        (None, _) => "the machine has become eligible".to_owned(),
                    };
                    self.arrival(name, id, &cause);
                }
                _ => {}
            }
        }
        let kind = |reason: &Option<Reason>| reason.as_ref().map(std::mem::discriminant);
        match &after.pending {
            // That is a step of every move.
            None | Some(Reason::AwaitingStop { .. }) => {}
            // The details change with each machine that comes or goes.
            Some(_) if kind(&before.pending) == kind(&after.pending) => {}
            Some(reason) => self.add(
                Kind::Pending,
                Some(name),
                None,
                format!("{name} is pending"),
                &reason.to_string(),
            ),
        }
        if plan.after.is_none() || !after.machines.is_empty() {
            self.moving.remove(name);
        }
    }

    fn arrival(&mut self, name: &UnitName, id: &MachineId, cause: &str) {
        let machine = self.named(id);
        match self.moving.remove(name).filter(|(from, _)| from != id) {
            Some((from, cause)) => {
                let message = format!("{name} moved from {} to {machine}", self.named(&from));
                self.add(Kind::Moved, Some(name), Some(id), message, &cause);
            }
            None => self.add(
                Kind::Placed,
                Some(name),
                Some(id),
                format!("{name} placed on {machine}"),
                cause,
            ),
        }
    }

    fn presence(&mut self, id: &MachineId, machine: Option<Machine>) {
        self.hostnames.extend(
            machine
                .iter()
                .map(|machine| (id.clone(), machine.hostname.clone())),
        );
        match (self.present.remove(id), &machine) {
            (None, Some(_)) => self.machine_event(Kind::MachineJoined, id, "its agent is in touch"),
            (Some(old), Some(new)) if old.boot_id != new.boot_id => {
                self.machine_event(Kind::MachineJoined, id, "it rebooted");
            }
            (Some(old), None) if old.leaving => {
                self.machine_event(Kind::MachineLeft, id, "it shut down")
            }
            (Some(_), None) => {
                self.machine_event(Kind::MachineLeft, id, "it was silent for agent_ttl")
            }
            _ => {}
        }
        self.present
            .extend(machine.map(|machine| (id.clone(), machine)));
    }

    fn machine_event(&mut self, kind: Kind, id: &MachineId, cause: &str) {
        let what = match kind {
            Kind::MachineHeld => "is on hold",
            _ if self.alone => return,
            Kind::MachineJoined => "joined",
            _ => "left",
        };
        self.add(
            kind,
            None,
            Some(id),
            format!("machine {} {what}", self.named(id)),
            cause,
        );
    }

    fn failure(&mut self, copy: &Copy, trouble: &Trouble) {
        if !self.failures.admit(copy, trouble, self.now_ms) {
            return;
        }
        let (name, id) = copy;
        let mut cause = match &trouble.reason {
            Some(reason) => reason.to_string(),
            None => "it ended, and systemd restarted it".into(),
        };
        if trouble.restarts > 0 {
            cause += &format!("; restarts so far: {}", trouble.restarts);
        }
        let what = if trouble.kind() == Kind::Crashed {
            "crashed"
        } else {
            "failed"
        };
        let message = format!("{name} {what} on {}", self.named(id));
        let event = self.event(trouble.kind(), Some(name), Some(id), message, &cause);
        self.push(Event {
            serial: Some(trouble.serial),
            ..event
        });
    }

    fn cut(&mut self, (name, id): &Copy, serial: Serial) {
        let message = format!("a job was cut short for {name} on {}", self.named(id));
        let cause = "it was still running when its FinishSec= ran out";
        let event = self.event(Kind::JobCut, Some(name), Some(id), message, cause);
        let serial = Some(serial);
        self.push(Event { serial, ..event });
    }

    fn rollout_event(&mut self, name: &str, rollout: &Rollout) {
        let failure = rollout.failure.as_ref();
        let blame = failure.map(|failure| format!("{}: {}", failure.copy.unit, failure.reason));
        let (what, cause) = match stage(rollout) {
            Kind::RolloutBegan if rollout.restart => ("began", "a restart was asked for".into()),
            Kind::RolloutBegan => ("began", "a new version was stored".into()),
            Kind::RolloutDone if rollout.restart => {
                ("is done", "every restarted unit became ready".into())
            }
            Kind::RolloutDone => ("is done", "every updated unit became ready".into()),
            Kind::RolloutFailed => ("failed", blame.unwrap_or_default()),
            _ => ("was rolled back", blame.unwrap_or_default()),
        };
        let unit = failure.map(|failure| &failure.copy.unit);
        let machine = failure.and_then(|failure| failure.copy.machine.as_ref());
        let event = self.event(
            stage(rollout),
            unit,
            machine,
            format!("rollout {name} {what}"),
            &cause,
        );
        self.push(Event {
            rollout: Some(name.to_owned()),
            serial: Some(rollout.since),
            ..event
        });
    }

    fn named(&self, id: &MachineId) -> NamedMachine {
        let hostname = self.hostnames.get(id).cloned().unwrap_or_default();
        NamedMachine {
            id: id.clone(),
            hostname,
        }
    }

    fn event(
        &self,
        kind: Kind,
        unit: Option<&UnitName>,
        machine: Option<&MachineId>,
        message: String,
        cause: &str,
    ) -> Event {
        Event {
            time_ms: self.now_ms,
            kind,
            unit: unit.cloned(),
            machine: machine.map(|id| self.named(id)),
            message,
            cause: cause.chars().take(CAUSE_CHARS).collect(),
            ..Event::default()
        }
    }

    pub(crate) fn add(
        &mut self,
        kind: Kind,
        unit: Option<&UnitName>,
        machine: Option<&MachineId>,
        message: String,
        cause: &str,
    ) {
        self.push(self.event(kind, unit, machine, message, cause));
    }

    fn push(&mut self, event: Event) {
        match self.events.len() {
            _ if !self.resumed => {}
            ..BURST => self.events.push(event),
            _ => self.skipped += 1,
        }
    }
}

fn stage(rollout: &Rollout) -> Kind {
    match rollout.stage {
        Stage::Rolling | Stage::Other(_) => Kind::RolloutBegan,
        Stage::Done => Kind::RolloutDone,
        Stage::Failed | Stage::GoingBack => Kind::RolloutFailed,
        Stage::RolledBack => Kind::RolledBack,
    }
}
