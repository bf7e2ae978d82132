//! Where each instance of a rollout stands, read from assignments, plans and statuses.

use crate::Time;
use crate::place::budget::{Instance, instance_of};
use crate::place::state::{Condition, State, template_or_self};
use fleet_model::deploy::{Blocked, Copy, Rolling, Rollout, Stage};
use fleet_model::moves::Update;
use fleet_model::{MachineId, Reason, Rules, State as Desired, UnitName};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Survey {
    /// Without those on a lost machine, which take their turn when it is back, and those
    /// on a machine on hold.
    pub instances: BTreeMap<Instance, Standing>,
    /// The first copy whose failure condemns the version.
    pub failure: Option<(Copy, Reason)>,
    /// The first copy that the rollout needs, on a machine that is on hold.
    pub held: Option<Blocked>,
    /// For each template whose new version can be tried only on lost machines, the first such copy.
    /// Were the rollout to end, a bad version could not go back once they return.
    pub untried: BTreeMap<UnitName, Untried>,
    pub changes_at: Option<Time>,
}

pub struct Untried {
    pub blocked: Blocked,
    /// The machine has only just gone.
    pub may_reboot: bool,
}

#[derive(Default)]
pub struct Standing {
    /// The copies that can have their turn, each lead before its sidekicks.
    pub outdated: Vec<(UnitName, MachineId)>,
    /// A copy that has the version, and is not ready yet.
    pub changing: Option<Copy>,
    /// A copy that has not got the version must wait for a machine, which is expected back.
    pub waits: bool,
    pub blocked: Option<Blocked>,
    /// A global copy that the new version takes off its machine.
    pub leaves: bool,
    /// Other units keep a global copy's new version off every machine. Their own new versions may
    /// yet make room for it.
    pub misfit: Option<(Copy, Reason)>,
}

impl Standing {
    pub fn is_done(&self) -> bool {
        self.outdated.is_empty()
            && self.changing.is_none()
            && !self.waits
            && self.blocked.is_none()
            && self.misfit.is_none()
    }
}

/// What one copy means for the rollout.
enum Finding {
    Irrelevant,
    Done,
    Outdated(MachineId),
    Leaves(MachineId),
    Misfit(Reason),
    /// Its machine was lost before the version was tried there.
    Untried(MachineId),
    Changing(Option<Time>),
    Waits(Option<Time>),
    Blocked(Reason),
    Failed(Reason),
}

impl Survey {
    pub fn of(state: &State, rollout: &Rollout, members: &[UnitName]) -> Self {
        let mut survey = Self::default();
        for name in members {
            let part = state.rollout_of(name).map(|(_, part)| part);
            if part.is_none() && !state.is_aside(name) {
                continue;
            }
            let case = Case {
                state,
                name,
                going_back: rollout.stage == Stage::GoingBack,
                only_restarts: rollout.restart,
                is_born: part.is_some_and(|it| !it.paced && !was_between_machines(state, name, it)),
            };
            if state.is_aside(name) {
                let what = name.to_string();
                let finding = Finding::Blocked(Reason::SetAside { what });
                survey.note(&case, state.home(name), finding);
                continue;
            }
            for (id, _, _) in state.live_copies(name) {
                let update = state.update_of(id, name);
                let finding = match update.filter(|it| !state.has_failed_before_delay(name, it)) {
                    Some(update) => case.updating(update),
                    None if state.is_outdated(id, name) => case.outdated(id, &survey),
                    None => case.up_to_date(Some(id), state.condition(id, name)),
                };
                survey.note(&case, Some(id), finding);
            }
            // A companion copy needs no turn, and gets the version whenever its machine can act.
            for (id, machine, copy) in state.companion_copies(name) {
                if copy.is_live() && machine.can_act() {
                    let finding = case.up_to_date(Some(id), state.condition(id, name));
                    survey.note(&case, Some(id), finding);
                }
            }
            for (other, fall) in state.fallen_with(name) {
                if let Some(Condition::Starting(at) | Condition::Away(at)) =
                    state.fall_condition(other, fall)
                {
                    survey.note(&case, Some(&fall.machine), Finding::Changing(at));
                }
            }
            let is_homeless = state.home(name).is_none() && !state.is_only_companion(name);
            for update in state.updates(name) {
                let here = state.assignment(&update.machine, name);
                let has_left = here.is_none_or(|it| it.withdrawn.is_some());
                if is_homeless || (has_left && state.is_global(name)) {
                    survey.note(&case, None, case.updating(update));
                }
            }
            if is_homeless && state.updates(name).is_empty() {
                let finding = case.up_to_date(None, state.unit_condition(name));
                survey.note(&case, None, finding);
            }
        }
        survey.conclude();
        survey
    }

    fn conclude(&mut self) {
        if !self.untried.is_empty() {
            for (lead, _) in self.instances.keys() {
                self.untried.remove(&template_or_self(lead));
            }
        }
        let mut standings = self.instances.values();
        if standings
            .clone()
            .all(|it| it.is_done() || it.misfit.is_some())
        {
            let misfit = standings.find_map(|it| it.misfit.clone());
            self.failure = self.failure.take().or(misfit);
        }
    }

    fn note(&mut self, case: &Case, id: Option<&MachineId>, finding: Finding) {
        let (state, name) = (case.state, case.name);
        let copy = Copy {
            unit: name.clone(),
            machine: id.cloned(),
        };
        match finding {
            Finding::Irrelevant => return,
            Finding::Blocked(reason @ Reason::MachineOnHold { .. }) => {
                self.held.get_or_insert(Blocked::new(copy, reason));
                return;
            }
            Finding::Untried(machine) => {
                let wait = state.while_it_may_reboot(&machine);
                self.expect_change(wait.as_ref().and_then(Condition::changes_at));
                let blocked = Blocked::new(copy, Reason::MachineAway { machine });
                let template = self.untried.entry(template_or_self(state.lead(name)));
                let may_reboot = false;
                template
                    .or_insert(Untried {
                        blocked,
                        may_reboot,
                    })
                    .may_reboot |= wait.is_some();
                return;
            }
            Finding::Changing(at) | Finding::Waits(at) => self.expect_change(at),
            _ => {}
        }
        let instance = instance_of(state, name, id);
        let is_lead = instance.0 == *name;
        let standing = self.instances.entry(instance).or_default();
        match finding {
            Finding::Irrelevant | Finding::Untried(_) | Finding::Done => {}
            Finding::Leaves(id) => {
                standing.outdated.push((name.clone(), id));
                standing.leaves = true;
            }
            Finding::Misfit(reason) => standing.misfit = Some((copy, reason)),
            Finding::Outdated(id) if is_lead => standing.outdated.insert(0, (name.clone(), id)),
            Finding::Outdated(id) => standing.outdated.push((name.clone(), id)),
            // The rest of the instance waits for it, and its job may be following the rollout.
            Finding::Changing(_) if awaits_job(state, name, id) => standing.changing = Some(copy),
            Finding::Changing(_) => drop(standing.changing.get_or_insert(copy)),
            Finding::Waits(_) => standing.waits = true,
            Finding::Blocked(reason) => {
                standing.blocked.get_or_insert(Blocked::new(copy, reason));
            }
            // There is nothing further to go back to.
            Finding::Failed(_) if case.going_back => {}
            Finding::Failed(reason) if case.only_restarts => {
                standing.blocked.get_or_insert(Blocked::new(copy, reason));
            }
            Finding::Failed(reason) => drop(self.failure.get_or_insert((copy, reason))),
        }
    }

    fn expect_change(&mut self, at: Option<Time>) {
        self.changes_at = self.changes_at.into_iter().chain(at).min();
    }
}

/// Whether it leaves the copy's version untried, and need not hinder another version.
fn is_of_the_version(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::UnitNotReady { .. }
            | Reason::StartCycle { .. }
            | Reason::NoSuchUnit { .. }
            | Reason::NoSuchPort { .. }
            | Reason::SecretMissing { .. }
            | Reason::RunUnknown { .. }
    )
}

/// Without a machine, it asks about one that the unit is leaving.
fn awaits_job(state: &State, name: &UnitName, id: Option<&MachineId>) -> bool {
    match id {
        Some(id) => state.last_report(id, name).is_some_and(|it| it.awaits_job),
        None => state.awaiting_job(name).next().is_some(),
    }
}

/// Whether an instance that had no machine when the rollout began had run before. One that is new
/// has no earlier counters to go back to.
fn was_between_machines(state: &State, name: &UnitName, part: &Rolling) -> bool {
    let both = part.previous.as_ref().zip(state.unit(name));
    let has_run = both.is_some_and(|(previous, spec)| previous.stop != spec.unit.stop);
    state.moving(name).is_some() || (has_run && name.instance().is_some())
}

struct Case<'a> {
    state: &'a State,
    name: &'a UnitName,
    going_back: bool,
    only_restarts: bool,
    /// It began with the new version. It may fail for a cause of its own, and so is no test of it.
    is_born: bool,
}

impl Case<'_> {
    fn updating(&self, update: &Update) -> Finding {
        match self.state.update_condition(self.name, update) {
            None => Finding::Irrelevant,
            Some(Condition::Ready | Condition::Skipped | Condition::Stopped) => Finding::Done,
            Some(Condition::Starting(at) | Condition::Away(at)) => Finding::Changing(at),
            Some(Condition::Stranded(reason)) => Finding::Blocked(reason),
            Some(Condition::Failed(reason)) => Finding::Failed(reason),
        }
    }

    /// A copy whose update is over, or that came by the version in another way, such as a failover.
    fn up_to_date(&self, id: Option<&MachineId>, condition: Condition) -> Finding {
        let is_new = self.state.has_new_version(self.name);
        let has_restarted = id.is_some_and(|id| self.state.has_restarted(id, self.name));
        let is_untried = |id| !self.state.was_ready(id, self.name);
        match condition {
            _ if self.is_born && !self.going_back => Finding::Irrelevant,
            Condition::Starting(_) if is_new && has_restarted => {
                self.up_to_date(id, Condition::restarted())
            }
            Condition::Starting(at) | Condition::Away(at) => Finding::Changing(at),
            Condition::Failed(reason) if is_new => Finding::Failed(reason),
            // Were the rollout to end, a bad version that is tried later could not go back.
            Condition::Stranded(
                reason @ (Reason::MachineUnfit { .. }
                | Reason::DiskTrouble { .. }
                | Reason::SystemdTrouble { .. }),
            ) if is_new && !self.going_back => Finding::Blocked(reason),
            Condition::Stranded(
                reason @ (Reason::SetAside { .. }
                | Reason::MachineOnHold { .. }
                | Reason::StopRefused { .. }),
            ) if is_new && !self.going_back && id.is_some_and(is_untried) => {
                Finding::Blocked(reason)
            }
            Condition::Stranded(reason)
                if is_of_the_version(&reason) && is_new && !self.going_back && id.is_some() =>
            {
                Finding::Blocked(reason)
            }
            Condition::Stranded(_) => match id.filter(|_| is_new) {
                Some(id) if self.state.machine(id).is_some_and(|it| it.is_lost()) => {
                    match is_untried(id) {
                        true => self.untried(id),
                        false => Finding::Irrelevant,
                    }
                }
                _ => Finding::Irrelevant,
            },
            _ => Finding::Done,
        }
    }

    fn untried(&self, id: &MachineId) -> Finding {
        // A unit that is only loaded would not try the version when its machine is back, either.
        let spec = self.state.unit(self.name);
        match !self.going_back && spec.is_some_and(|it| it.unit.desired == Desired::Launched) {
            true => Finding::Untried(id.clone()),
            false => Finding::Irrelevant,
        }
    }

    fn outdated(&self, id: &MachineId, so_far: &Survey) -> Finding {
        let state = self.state;
        let (Some(machine), Some(spec)) = (state.machine(id), state.unit(self.name)) else {
            return Finding::Irrelevant;
        };
        if machine.is_lost() {
            let old = state.assignment(id, self.name);
            return match old.is_some_and(|it| machine.awaits_fence(it)) {
                true => Finding::Waits(None),
                false => self.untried(id),
            };
        }
        if let Some(reason) = machine.obstacle(id) {
            return Finding::Blocked(reason);
        }
        if machine.unfit().is_some() {
            let machine = id.clone();
            return Finding::Blocked(Reason::MachineUnfit { machine });
        }
        if !machine.is_present() || machine.is_shutting_down() {
            return Finding::Waits(None);
        }
        if let Condition::Stranded(reason) = state.condition(id, self.name)
            && !is_of_the_version(&reason)
        {
            return Finding::Blocked(reason);
        }
        if !machine.is_named(id, self.name, &spec.rules)
            && let Some(reason) = state.freezes(&state.members(self.name))
        {
            return Finding::Blocked(reason);
        }
        let suited = machine.copy(self.name);
        let suited =
            suited.is_some_and(|old| machine.mismatch(id, self.name, &old.rules).is_none());
        let may_fail = !self.going_back && so_far.failure.is_none();
        let unsuited = may_fail && suited && machine.mismatch(id, self.name, &spec.rules).is_some();
        let hopeless = unsuited.then(|| self.suits_no_machine(&spec.rules));
        match hopeless.flatten() {
            Some(finding) => finding,
            None if spec.rules.global && !machine.may_suit(id, self.name, &spec.rules, &[]) => {
                self.leaves(id, &spec.rules)
            }
            None => Finding::Outdated(id.clone()),
        }
    }

    /// No copy of a global unit looks for another machine, so none would find out that there is none.
    fn leaves(&self, id: &MachineId, rules: &Rules) -> Finding {
        let (state, name) = (self.state, self.name);
        let mut present = state.present();
        match self.going_back || present.any(|(id, it)| it.may_suit(id, name, rules, &[])) {
            true => Finding::Leaves(id.clone()),
            false => {
                Finding::Misfit(state.exclusions_by(|id, it| it.objection(id, name, rules, &[])))
            }
        }
    }

    /// That no machine meets a `MachineID=` or `MachineMetadata=` is known before anything stops.
    fn suits_no_machine(&self, rules: &Rules) -> Option<Finding> {
        let state = self.state;
        let mut rebooting = None;
        for (id, machine) in state.machines() {
            if machine.is_aside()
                || (machine.is_present() && machine.mismatch(id, self.name, rules).is_none())
            {
                return None;
            }
            // The metadata of an absent machine is not in the store.
            if !machine.is_present() && rules.may_name_machine(id) {
                rebooting = rebooting.or(state.while_it_may_reboot(id));
            }
        }
        Some(match rebooting {
            Some(condition) => Finding::Waits(condition.changes_at()),
            None => {
                Finding::Failed(state.exclusions_by(|id, it| it.mismatch(id, self.name, rules)))
            }
        })
    }
}
