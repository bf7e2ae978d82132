//! How far a drain or a rebalance has come, read off the units' plans.

use super::jobs::Jobs;
use super::obstacles::Obstacles;
use fleet_model::api::Explained;
use fleet_model::moves::{Follow, News, Origin, Stage, Stay};
use fleet_model::{
    Assignment, Hold, HoldStage, MachineId, Parting, Plan, Reason, Status, UnitName,
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub struct Moves {
    /// Whether each of the machines that are followed is drained. With none, it is the rebalance.
    machines: BTreeMap<MachineId, bool>,
    stages: BTreeMap<UnitName, BTreeMap<MachineId, Stage>>,
    /// What those of them that are on hold have. The plans may know of none of it.
    held: BTreeMap<MachineId, BTreeSet<UnitName>>,
    unsaid: BTreeSet<Origin>,
    is_rebalancing: bool,
    jobs: Jobs,
    /// The units that the engine has looked at, and that wait for their turn.
    queued: BTreeSet<UnitName>,
    /// The machine of the job that follows the moves, if one does.
    callers_machine: Option<MachineId>,
    /// The units that cannot leave that machine before the job has ended.
    callers_group: BTreeSet<UnitName>,
}

impl Moves {
    pub fn new(follow: Follow) -> Self {
        let mut moves = Self {
            machines: follow.machines.into_iter().map(|id| (id, false)).collect(),
            callers_machine: follow.caller.map(|caller| caller.from),
            ..Self::default()
        };
        for origin in follow.units {
            moves.set_stage(origin, Stage::Gone);
        }
        moves
    }

    /// Whether a drain reports on the copy. A companion copy does not move: it goes by its users,
    /// whatever becomes of its unit elsewhere. `None` is an assignment that cannot be read.
    pub fn concern(assignment: Option<&Assignment>) -> bool {
        assignment.is_none_or(|it| !it.unit.book.companion)
    }

    pub fn set_rebalancing(&mut self, is_rebalancing: bool) {
        self.is_rebalancing = is_rebalancing;
    }

    pub fn follows(&self, id: &MachineId) -> bool {
        self.machines.contains_key(id)
    }

    pub fn set_drained(&mut self, id: &MachineId, is_drained: bool) {
        if let Some(known) = self.machines.get_mut(id) {
            *known = is_drained;
        }
    }

    pub fn set_hold(&mut self, id: &MachineId, hold: Option<Hold>) {
        match hold.filter(|hold| hold.stage != HoldStage::Released) {
            Some(hold) => self.held.insert(id.clone(), hold.units),
            None => self.held.remove(id),
        };
    }

    pub fn set_callers_group(&mut self, group: BTreeSet<UnitName>) {
        self.callers_group = group;
    }

    pub fn set_status(&mut self, copy: Origin, status: Option<&Status>) {
        let is_waiting = status.is_some_and(Status::awaits_job);
        if self.jobs.set_waiting(copy.clone(), is_waiting) {
            self.unsaid.insert(copy);
        }
    }

    pub fn set_parting(&mut self, name: &UnitName, parting: Option<Parting>) {
        self.unsaid.extend(self.jobs.set_parting(name, parting));
    }

    pub fn set_plan(&mut self, name: &UnitName, plan: Option<&Plan>) {
        match plan.and_then(Plan::stays) {
            Some(Stay::Queued) => self.queued.insert(name.clone()),
            _ => self.queued.remove(name),
        };
        let named = plan.into_iter().flat_map(|plan| {
            let left = plan.moving().map(|moving| &moving.from);
            plan.machines.iter().chain(&plan.leaving).chain(left)
        });
        let known = self.stages.get(name).into_iter().flat_map(BTreeMap::keys);
        let followed = named.filter(|id| self.follows(id)).chain(known);
        for from in followed.cloned().collect::<BTreeSet<_>>() {
            let old = self.stages.get(name).and_then(|stages| stages.get(&from));
            let is_back = plan.is_some_and(|plan| plan.machines.contains(&from));
            let origin = Origin {
                name: name.clone(),
                from,
            };
            let new = Stage::of(&origin, plan);
            // What becomes of a unit after it has moved is no part of the move. And the end of a
            // rebalance takes the reasons out of the plans.
            let is_kept = match old {
                Some(Stage::Moved { .. }) => !is_back,
                Some(Stage::Stays { .. }) => new == Stage::Waiting && self.machines.is_empty(),
                _ => false,
            };
            if !is_kept && old != Some(&new) {
                self.set_stage(origin, new);
            }
        }
    }

    /// For a unit whose plan cannot be read: it is not gone, and the engine writes the plan again.
    pub fn set_plan_unknown(&mut self, name: &UnitName) {
        let stages = self
            .stages
            .get_mut(name)
            .into_iter()
            .flat_map(BTreeMap::values_mut);
        for stage in stages.filter(|stage| **stage == Stage::Gone) {
            *stage = Stage::Waiting;
        }
    }

    /// The moves that are not over, each with the machine that has the unit.
    pub fn unfinished(&self) -> Vec<(Origin, MachineId)> {
        let each = self.stages.iter().flat_map(|(name, stages)| {
            let transient = stages.iter().filter(|(_, stage)| stage.is_transient());
            transient.map(|(from, stage)| {
                let on = match stage {
                    Stage::Starting { to } => to,
                    _ => from,
                };
                let (name, from) = (name.clone(), from.clone());
                (Origin { name, from }, on.clone())
            })
        });
        each.collect()
    }

    /// The engine leaves the unit as it is while this record cannot be read, and its plan too.
    pub fn set_unreadable(&mut self, origin: Origin, key: String) {
        let (stages, reason) = (self.stages.get(&origin.name), Reason::Unreadable { key });
        if let Some(stage) = stages.and_then(|stages| stages.get(&origin.from)) {
            let stage = ended(&origin, stage, reason);
            self.set_stage(origin, stage);
        }
    }

    /// What has not been said yet, and whether the last of it ends the stream.
    pub fn news(&mut self, obstacles: &Obstacles) -> (Vec<News>, bool) {
        if self.machines.is_empty() && !self.is_rebalancing {
            self.replace_stages(|_, stage| {
                (*stage == Stage::Waiting).then(|| Stage::stays(Stay::Overtaken))
            });
        }
        self.keep_held_units();
        let is_stuck = self.give_up(obstacles) || self.leave_rest_to_caller();
        let end = (self.end(is_stuck)).or(obstacles.no_engine.then_some(News::NoEngine));
        let say = |origin: Origin| {
            let stage = self.stages.get(&origin.name)?.get(&origin.from)?.clone();
            let finish = self.jobs.finish(&origin, &stage);
            Some(News::Unit {
                origin,
                stage,
                finish,
            })
        };
        let unsaid = std::mem::take(&mut self.unsaid).into_iter();
        let is_over = end.is_some();
        (unsaid.filter_map(say).chain(end).collect(), is_over)
    }

    fn keep_held_units(&mut self) {
        for (from, names) in self.held.clone() {
            for name in names {
                let stage = self.stages.get(&name).and_then(|it| it.get(&from));
                if !matches!(stage, Some(Stage::Stays { .. })) {
                    let (machine, from) = (from.clone(), from.clone());
                    let reason = Reason::MachineOnHold { machine };
                    let stays = Stage::stays(Stay::Nowhere { reason });
                    self.set_stage(Origin { name, from }, stays);
                }
            }
        }
    }

    /// Ends the moves that are left if none of them can go on, and says whether it did.
    fn give_up(&mut self, obstacles: &Obstacles) -> bool {
        let obstacle = |from: &MachineId, stage: &Stage| {
            let machine = match stage {
                Stage::Starting { to } => to,
                _ => from,
            };
            let unfit = obstacles
                .stalls_jobs(machine)
                .filter(|_| obstacles.trouble_lasts);
            obstacles.store_full().or(unfit.cloned())
        };
        let (mut is_blocked, mut is_moving) = (false, false);
        for (from, stage) in self
            .stages
            .values()
            .flatten()
            .filter(|(_, it)| it.is_transient())
        {
            match obstacle(from, stage) {
                Some(_) => is_blocked = true,
                None => is_moving |= *stage != Stage::Waiting,
            }
        }
        if !is_blocked || is_moving {
            return false;
        }
        self.replace_stages(|origin, stage| {
            let stage = Some(stage).filter(|stage| stage.is_transient())?;
            Some(match obstacle(&origin.from, stage) {
                Some(reason) => ended(origin, stage, reason),
                None => Stage::stays(Stay::Queued),
            })
        });
        true
    }

    /// Says whether all the moves that are left wait for the job that follows them. Its own group
    /// keeps its stages, and the units that are queued behind it are said to stay.
    fn leave_rest_to_caller(&mut self) -> bool {
        let (Some(machine), group) = (&self.callers_machine, &self.callers_group) else {
            return false;
        };
        let is_own = |name: &UnitName, from: &MachineId| from == machine && group.contains(name);
        let stage = |it: &Origin| self.stages.get(&it.name)?.get(&it.from);
        // An update that waits for the job keeps a rollout going, and with it any unit in the queue.
        let holds_rollout = (self.jobs.waiting())
            .any(|it| is_own(&it.name, &it.from) && stage(it) != Some(&Stage::Stopping));
        let (mut own, mut queued) = (BTreeSet::new(), Vec::new());
        for (name, stages) in &self.stages {
            for (from, stage) in stages.iter().filter(|(_, it)| it.is_transient()) {
                let is_queued = *stage == Stage::Waiting && self.queued.contains(name);
                if is_own(name, from) && (is_queued || *stage == Stage::Stopping) {
                    own.insert(name.template());
                } else if is_queued {
                    let (name, from) = (name.clone(), from.clone());
                    queued.push(Origin { name, from });
                } else {
                    return false;
                }
            }
        }
        let shares_budget =
            |name: &UnitName| name.instance().is_some() && own.contains(&name.template());
        let is_behind = |it: &Origin| holds_rollout || shares_budget(&it.name);
        if (own.is_empty() && queued.is_empty()) || !queued.iter().all(is_behind) {
            return false;
        }
        for origin in queued {
            self.set_stage(origin, Stage::stays(Stay::Queued));
        }
        true
    }

    fn end(&self, is_stuck: bool) -> Option<News> {
        if let Some((machine, _)) = self.machines.iter().find(|(_, drained)| !**drained) {
            let machine = machine.clone();
            return Some(News::Undrained { machine });
        }
        let mut stages = self.stages.values().flat_map(BTreeMap::values);
        let is_busy =
            (self.machines.is_empty() && self.is_rebalancing) || stages.any(Stage::is_transient);
        (is_stuck || !is_busy).then_some(News::Rest)
    }

    fn set_stage(&mut self, origin: Origin, stage: Stage) {
        let stages = self.stages.entry(origin.name.clone()).or_default();
        stages.insert(origin.from.clone(), stage);
        self.unsaid.insert(origin);
    }

    fn replace_stages(&mut self, replacement: impl Fn(&Origin, &Stage) -> Option<Stage>) {
        for (name, stages) in &mut self.stages {
            for (from, stage) in stages {
                let (name, from) = (name.clone(), from.clone());
                let origin = Origin { name, from };
                if let Some(new) = replacement(&origin, stage) {
                    *stage = new;
                    self.unsaid.insert(origin);
                }
            }
        }
    }
}

/// The last stage of a move that can go no further than `stage`.
fn ended(origin: &Origin, stage: &Stage, reason: Reason) -> Stage {
    match stage {
        Stage::Starting { to } => Stage::Failed {
            why: Explained::new(&origin.name, reason, Some(to.clone())),
        },
        _ => Stage::stays(Stay::Nowhere { reason }),
    }
}
