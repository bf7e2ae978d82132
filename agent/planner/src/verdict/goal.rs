//! Whether a goal has been reached, as a pure function of what the store says.

use super::obstacles::Obstacles;
use crate::health::{is_global, prevents_stop};
use fleet_model::api::{self, Explained, Goal, Verdict};
use fleet_model::readiness::Readiness;
use fleet_model::{MachineId, Plan, Progress, Reason, Serial, State, Status, Step, Unit, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// What the store says about one unit.
#[derive(Debug, Default)]
pub struct Facts {
    pub unit: Option<Wanted>,
    /// The write that last asked for its stop or its replacement.
    pub stop: Serial,
    pub plan: Option<Plan>,
    pub statuses: BTreeMap<MachineId, Status>,
    /// Every machine that the goal, or a plan seen since, has named.
    pub seen: BTreeSet<MachineId>,
    /// The rollout that its last write was made for.
    pub rollout: Option<String>,
    /// Machines whose assignments are known to be older than the goal.
    pub behind: BTreeSet<MachineId>,
    /// The keys of its records that cannot be read, with the machine of each that has one.
    pub unreadable: BTreeMap<String, Option<MachineId>>,
}

impl Facts {
    pub fn set_plan(&mut self, plan: Option<Plan>) {
        let named = plan.iter().flat_map(|plan| {
            plan.machines
                .iter()
                .chain(&plan.leaving)
                .chain(&plan.companions)
        });
        self.seen.extend(named.cloned());
        self.plan = plan;
    }

    /// The machines that a verdict may depend on.
    pub fn machines(&self) -> impl Iterator<Item = &MachineId> {
        let awaited = match self.plan.as_ref().and_then(|plan| plan.pending.as_ref()) {
            Some(Reason::AwaitingStop { machine, .. }) => Some(machine),
            _ => None,
        };
        self.seen.iter().chain(awaited)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub desired: State,
    pub serial: Serial,
    pub global: bool,
}

impl Wanted {
    pub fn of(name: &UnitName, unit: &Unit) -> Self {
        Self {
            desired: unit.desired,
            serial: unit.serial,
            global: is_global(name, unit),
        }
    }
}

/// What the store says about the machines in [`Facts::machines`], and about itself.
#[derive(Debug, Default)]
pub struct Cluster {
    pub present: BTreeMap<MachineId, api::Machine>,
    pub held: BTreeSet<MachineId>,
    /// The keys of those machines' records that cannot be read.
    pub unreadable: BTreeMap<String, MachineId>,
    /// The rollouts that are known to need help.
    pub stalled: BTreeSet<String>,
    pub obstacles: Obstacles,
}

pub fn verdict(goal: &Goal, facts: &Facts, cluster: &Cluster) -> Verdict {
    let case = Case {
        goal,
        facts,
        cluster,
    };
    let wanted = facts.unit.filter(|unit| unit.desired != State::Inactive);
    // Without its record or its plan, a unit would look as if it were gone.
    if let Some((key, _)) = facts.unreadable.iter().find(|(_, on)| on.is_none()) {
        return case.unreadable(key);
    }
    let verdict = match (goal.state, wanted) {
        (None | Some(State::Inactive), None) => case.gone(),
        // A unit that is older than the goal comes from a backup, and will never catch up.
        (_, Some(unit)) if unit.serial < goal.serial => Verdict::Superseded,
        (None, Some(_)) => case.namesake_gone(),
        (Some(state), Some(unit)) if state == unit.desired => case.placed(unit),
        (Some(_), _) => Verdict::Superseded,
    };
    match (verdict, cluster.obstacles.store_full()) {
        // Neither the engine nor a machine can store its answer.
        (Verdict::Waiting { .. }, Some(full)) => case.because(&full, None),
        (verdict, _) => verdict,
    }
}

struct Case<'a> {
    goal: &'a Goal,
    facts: &'a Facts,
    cluster: &'a Cluster,
}

impl Case<'_> {
    /// For a unit that is unloaded or destroyed.
    fn gone(&self) -> Verdict {
        let Some(plan) = &self.facts.plan else {
            return self.reached(&[], &self.facts.seen);
        };
        if let Some(reason @ (Reason::MachineOnHold { .. } | Reason::SetAside { .. })) =
            &plan.pending
        {
            return self.because(reason, None);
        }
        let staying = plan.machines.iter().map(|id| {
            let held = self.on_hold(id);
            held.unwrap_or_else(|| self.unless_unreadable(id, self.awaiting_engine()))
        });
        // A template is loaded beside its users for as long as it exists.
        let accompanies = self.goal.name.is_template() && self.facts.unit.is_some();
        if accompanies && plan.machines.is_empty() && plan.leaving.is_empty() {
            return self.reached(&[], &[]);
        }
        let leaving = plan.leaving.iter().chain(&plan.companions);
        let leaving = leaving.map(|id| self.leaving(id));
        first(staying.chain(leaving)).unwrap_or_else(|| self.awaiting_engine())
    }

    /// For a unit that was destroyed, and has since been created again and is wanted.
    fn namesake_gone(&self) -> Verdict {
        let Some(plan) = &self.facts.plan else {
            return self.reached(&[], &self.facts.seen);
        };
        if plan.serial < self.goal.serial {
            return self.awaiting_engine();
        }
        // The engine may never have seen the gap. The machine then replaces the unit in place.
        let kept = plan.machines.iter().filter(|id| {
            let status = self.facts.statuses.get(*id);
            self.goal.from.contains(id)
                && self.is_present(id)
                && status.is_some_and(|status| {
                    status.serial < self.goal.serial
                        || matches!(
                            status.progress,
                            Progress::Working(Step::Stopping | Step::Removing)
                                | Progress::Blocked(Reason::StopRefused { .. })
                        )
                })
        });
        first(kept.chain(&plan.leaving).map(|id| self.leaving(id)))
            .unwrap_or_else(|| self.reached(&[], &self.goal.from))
    }

    /// For a unit that is loaded or launched.
    fn placed(&self, unit: Wanted) -> Verdict {
        let plan = self.facts.plan.as_ref();
        let Some(plan) = plan.filter(|plan| plan.serial >= self.goal.serial) else {
            let machines = plan.into_iter().flat_map(|plan| &plan.machines);
            let each = |verdict, id| self.unless_unreadable(id, verdict);
            return machines.fold(self.awaiting_engine(), each);
        };
        if self.goal.stop && plan.machines.is_empty() && plan.companions.is_empty() {
            return first(plan.leaving.iter().map(|id| self.leaving(id)))
                .unwrap_or_else(|| self.reached(&[], &self.facts.seen));
        }
        let is_stopped_at_home = self.goal.stop && plan.machines.is_empty();
        if let Some(reason) = plan.pending.as_ref().filter(|_| !is_stopped_at_home) {
            let verdict = match reason {
                Reason::AwaitingStop { machine, .. } => match self.prevented_stop(machine) {
                    // A machine's own trouble may pass, which is for `unless_stuck` to judge.
                    Some(cause @ (Reason::StopRefused { .. } | Reason::Shadowed { .. })) => {
                        self.because(cause, Some(machine))
                    }
                    _ if self.awaits_job(machine) => self.awaiting_job(machine),
                    _ => self.because(reason, None),
                },
                _ => self.because(reason, None),
            };
            return match verdict {
                // It is the engine that would notice the cause passing.
                Verdict::Waiting { .. } if self.cluster.obstacles.no_engine => {
                    self.awaiting_engine()
                }
                verdict => match reason {
                    Reason::AwaitingStop { machine, .. } => self.unless_stuck(machine, verdict),
                    _ => verdict,
                },
            };
        }
        if plan.machines.is_empty() && !(unit.global || plan.only_companion || is_stopped_at_home) {
            return self.awaiting_engine();
        }
        let all = [&plan.machines[..], &plan.companions].concat();
        let open = all.iter().filter_map(|id| {
            if self.is_present(id) {
                let open = self.on_hold(id).or_else(|| self.progress(id));
                open.map(|verdict| self.unless_stuck(id, verdict))
            } else {
                (!unit.global && plan.machines.contains(id)).then(|| self.silent(id))
            }
        });
        let leaving = plan.leaving.iter().filter(|_| is_stopped_at_home);
        first(open.chain(leaving.map(|id| self.leaving(id))))
            .unwrap_or_else(|| self.reached(&all, &all))
    }

    /// Whether the goal asks for no more than that the unit is loaded on this machine.
    fn is_only_loaded(&self, id: &MachineId) -> bool {
        let plan = self.facts.plan.as_ref();
        let is_handler =
            self.goal.name.kind() != "slice" && plan.is_some_and(|it| it.companions.contains(id));
        is_handler || self.goal.state == Some(State::Loaded)
    }

    /// What keeps a present machine from the goal, if anything does.
    fn progress(&self, id: &MachineId) -> Option<Verdict> {
        let status = self.facts.statuses.get(id);
        let Some(status) = status.filter(|status| status.serial >= self.goal.serial) else {
            let rollout = self.facts.rollout.as_ref();
            let stalled = rollout.filter(|it| self.cluster.stalled.contains(*it));
            return Some(
                match stalled.filter(|_| self.facts.behind.contains(id)).cloned() {
                    Some(rollout) => self.because(&Reason::RolloutStalled { rollout }, Some(id)),
                    None => waiting(None),
                },
            );
        };
        match &status.progress {
            Progress::Settled => match &status.readiness {
                // Between two crashes of a loop it looks like any unit that runs.
                Some(Readiness::Unhealthy(reason))
                    if self.must_run() && status.is_up() && status.restarts > 1 =>
                {
                    Some(self.because(reason, Some(id)))
                }
                _ => None,
            },
            Progress::Other(_) => Some(waiting(None)),
            Progress::Working(_) if status.awaits_job() => Some(self.awaiting_job(id)),
            Progress::Working(step) => Some(Verdict::Waiting {
                step: Some(*step).filter(|it| !matches!(it, Step::Other(_))),
                why: (status.waits_for.clone())
                    .map(|it| Explained::new(&self.goal.name, *it, Some(id.clone()))),
            }),
            Progress::Blocked(Reason::Failed { .. }) if self.is_only_loaded(id) => None,
            // fleet does not stop a unit that another file hides, so it may still be running.
            Progress::Blocked(reason @ Reason::Shadowed { .. }) => {
                Some(self.because(reason, Some(id)))
            }
            Progress::Blocked(_) if self.goal.stop && status.current != State::Launched => None,
            Progress::Blocked(reason) => Some(self.because(reason, Some(id))),
        }
    }

    fn awaits_job(&self, id: &MachineId) -> bool {
        self.is_present(id) && self.facts.statuses.get(id).is_some_and(Status::awaits_job)
    }

    fn awaiting_job(&self, id: &MachineId) -> Verdict {
        let why = Explained::new(&self.goal.name, Reason::AwaitingJob, Some(id.clone()));
        let (step, why) = (Some(Step::Stopping), Some(why));
        Verdict::Waiting { step, why }
    }

    /// A status goes on telling of a cut after later writes, which stopped nothing.
    fn was_cut(&self, id: &MachineId) -> bool {
        let status = self.facts.statuses.get(id);
        self.facts.stop >= self.goal.serial
            && status.is_some_and(|it| it.serial >= self.goal.serial && it.was_cut())
    }

    fn must_run(&self) -> bool {
        self.goal.state == Some(State::Launched) && !self.goal.stop
    }

    /// For a machine that has yet to confirm a stop.
    fn leaving(&self, id: &MachineId) -> Verdict {
        if let Some(held) = self.on_hold(id) {
            return held;
        }
        if !self.is_present(id) {
            return self.silent(id);
        }
        // A machine that never got to hold the unit is about to confirm, whatever its trouble.
        let status = self.facts.statuses.get(id).filter(|s| s.hash.is_some());
        let verdict = match status.map(|status| &status.progress) {
            Some(Progress::Working(_)) if self.awaits_job(id) => self.awaiting_job(id),
            Some(Progress::Working(step)) => waiting(Some(*step)),
            _ => (self.prevented_stop(id)).map_or(waiting(None), |it| self.because(it, Some(id))),
        };
        self.unless_stuck(id, verdict)
    }

    fn prevented_stop(&self, id: &MachineId) -> Option<&Reason> {
        let status = self.facts.statuses.get(id).filter(|it| it.hash.is_some())?;
        let reason = prevents_stop(status).filter(|_| self.is_present(id))?;
        // An unload or a destroy is about to end a move's wait for a hidden unit.
        let is_wanted = self.goal.state.is_some_and(|it| it != State::Inactive);
        (is_wanted || !matches!(reason, Reason::Shadowed { .. })).then_some(reason)
    }

    /// The same verdict, unless it waits for a machine that will not answer without help.
    fn unless_stuck(&self, id: &MachineId, verdict: Verdict) -> Verdict {
        let obstacles = &self.cluster.obstacles;
        let unfit = match verdict {
            Verdict::Waiting {
                step: None,
                why: None,
            } => obstacles.unfit.get(id),
            Verdict::Waiting { .. } => obstacles.stalls_jobs(id),
            _ => None,
        };
        match unfit {
            Some(reason) => self.obstacle(reason.clone(), Some(id)),
            None => self.unless_unreadable(id, verdict),
        }
    }

    fn unless_unreadable(&self, id: &MachineId, verdict: Verdict) -> Verdict {
        let of_copy = (self.facts.unreadable.iter()).find(|(_, on)| on.as_ref() == Some(id));
        let of_machine = self.cluster.unreadable.iter().find(|(_, of)| *of == id);
        let key = (of_copy.map(|(key, _)| key)).or(of_machine.map(|(key, _)| key));
        match (verdict, key) {
            (Verdict::Waiting { step: None, .. }, Some(key)) => self.unreadable(key),
            (verdict, _) => verdict,
        }
    }

    fn unreadable(&self, key: &str) -> Verdict {
        self.obstacle(Reason::Unreadable { key: key.into() }, None)
    }

    /// For trouble that may pass in a moment, and otherwise needs help.
    fn obstacle(&self, reason: Reason, machine: Option<&MachineId>) -> Verdict {
        let why = Explained::new(&self.goal.name, reason, machine.cloned());
        match self.cluster.obstacles.trouble_lasts {
            true => Verdict::Blocked { why },
            false => Verdict::Waiting {
                step: None,
                why: Some(why),
            },
        }
    }

    fn is_present(&self, id: &MachineId) -> bool {
        self.cluster.present.contains_key(id)
    }

    fn on_hold(&self, id: &MachineId) -> Option<Verdict> {
        let machine = self.cluster.held.get(id)?.clone();
        Some(self.because(&Reason::MachineOnHold { machine }, None))
    }

    /// Only the engine can declare the machine lost.
    fn silent(&self, id: &MachineId) -> Verdict {
        if self.cluster.obstacles.no_engine {
            return self.awaiting_engine();
        }
        let machine = id.clone();
        self.because(&Reason::MachineSilent { machine }, None)
    }

    fn awaiting_engine(&self) -> Verdict {
        if self.cluster.obstacles.no_engine {
            self.because(&Reason::NoEngine, None)
        } else {
            waiting(None)
        }
    }

    fn because(&self, reason: &Reason, machine: Option<&MachineId>) -> Verdict {
        let why = Explained::new(&self.goal.name, reason.clone(), machine.cloned());
        if reason.is_transient() {
            let (step, why) = (None, Some(why));
            Verdict::Waiting { step, why }
        } else {
            Verdict::Blocked { why }
        }
    }

    fn reached<'m>(
        &self,
        on: &[MachineId],
        involved: impl IntoIterator<Item = &'m MachineId>,
    ) -> Verdict {
        let present = on.iter().filter_map(|id| self.cluster.present.get(id));
        let absent = involved.into_iter().filter(|id| !self.is_present(id));
        Verdict::Reached {
            machines: present.cloned().collect(),
            unconfirmed: absent.cloned().collect(),
            cut: on.iter().filter(|id| self.was_cut(id)).cloned().collect(),
        }
    }
}

pub(super) fn waiting(step: Option<Step>) -> Verdict {
    // An older client cannot read a step that a newer machine has published.
    let step = step.filter(|step| !matches!(step, Step::Other(_)));
    Verdict::Waiting { step, why: None }
}

/// One verdict for several machines: none is final while any machine is still at work.
fn first(open: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    let mut blocked = None;
    for verdict in open {
        match verdict {
            Verdict::Waiting { .. } => return Some(verdict),
            _ => blocked = blocked.or(Some(verdict)),
        }
    }
    blocked
}
