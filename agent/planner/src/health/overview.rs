//! The cluster as rows: one for each machine, and one for each copy.

use super::problem::Finding;
use super::records::Records;
use super::release_numbers::ReleaseNumbers;
use super::{machines, units};
use crate::cluster::Roster;
use crate::place::Cluster;
use fleet_model::overview::{Condition, Filter, MachineRow, Overview, TemplateRow, UnitRow};
use fleet_model::readiness::{ActiveState, Readiness};
use fleet_model::why::{Counts, NamedMachine, ProblemKind as Kind};
use fleet_model::{
    Assignment, MachineId, Naming, Plan, Progress, Reason, State, Status, Unit, UnitName,
    by_short_id,
};
use std::collections::{BTreeMap, BTreeSet};

/// All but its revision and its time. The `roster` names machines that are absent.
pub fn overview(
    records: &Records,
    cluster: &Cluster,
    roster: &Roster,
    filter: &Filter,
) -> Overview {
    let mut overview = Overview {
        machines: machine_rows(records, cluster, roster),
        rollouts: records.rollouts.clone(),
        ..Overview::default()
    };
    if filter.only_machines {
        return overview;
    }
    let named = (overview.machines.iter()).map(|row| (&row.machine.id, &row.machine));
    let rows = Rows {
        records,
        named: named.collect(),
        releases: ReleaseNumbers::of(records),
    };
    // A destroyed unit keeps its plan until its last copy has stopped.
    let names: BTreeSet<&UnitName> = records.units.keys().chain(records.plans.keys()).collect();
    let (mut units, mut templates) = (Vec::new(), Vec::new());
    for name in names.into_iter().filter(|name| filter.takes_name(name)) {
        let unit = records.units.get(name);
        let owner = unit.and_then(|unit| unit.book.owner.as_ref());
        if !filter.takes_owner(owner) {
            continue;
        }
        if name.is_template() {
            templates.extend(unit.map(|unit| TemplateRow {
                unit: name.clone(),
                owner: owner.cloned(),
                count: unit.book.count,
            }));
            continue;
        }
        let is_wanted = |copy: &Judged| {
            (copy.failed || !filter.only_failed) && filter.takes_machine(copy.machine)
        };
        let copies = judge(records, name, unit, &|id| rows.hostname(id));
        let copies = copies.into_iter().filter(is_wanted);
        units.extend(copies.map(|copy| rows.row(name, unit, copy)));
    }
    (overview.units, overview.templates) = (units, templates);
    overview
}

/// Each stored unit once, by the worst of its copies.
pub fn counts(records: &Records) -> Counts {
    let mut counts = Counts::default();
    for (name, unit) in &records.units {
        let group = match unit.desired {
            State::Launched => &mut counts.launched,
            _ if name.is_template() => {
                counts.templates += 1;
                continue;
            }
            _ => &mut counts.others,
        };
        let copies = judge(records, name, Some(unit), &by_short_id).into_iter();
        let worst = copies.map(|copy| copy.condition).max();
        *group
            .entry(worst.unwrap_or(Condition::Inactive))
            .or_default() += 1;
    }
    counts
}

/// The readiness of each of a unit's copies, as its row has it.
pub(super) fn conditions<'a>(
    records: &'a Records,
    name: &UnitName,
) -> BTreeMap<&'a MachineId, Condition> {
    let copies = judge(records, name, records.units.get(name), &by_short_id).into_iter();
    BTreeMap::from_iter(copies.filter_map(|copy| Some((copy.machine?, copy.condition))))
}

/// A copy, or a unit that is on no machine.
struct Judged<'a> {
    machine: Option<&'a MachineId>,
    condition: Condition,
    failed: bool,
    reason: Option<String>,
}

impl<'a> Judged<'a> {
    /// The findings are those of `health`, so that the two agree.
    fn new(machine: Option<&'a MachineId>, condition: Condition, finding: Option<Finding>) -> Self {
        let passes = |it: &Finding| matches!(it.kind, Kind::Starting | Kind::Stopping);
        Self {
            machine,
            condition,
            failed: finding.as_ref().is_some_and(|it| !passes(it)),
            reason: finding.map(|it| it.what),
        }
    }
}

fn judge<'a>(
    records: &'a Records,
    name: &UnitName,
    unit: Option<&Unit>,
    called: Naming,
) -> Vec<Judged<'a>> {
    let plan = records.plans.get(name);
    let mut waits = unit.and_then(|unit| units::of_wait(records, name, unit, plan, called));
    let machines = |plan: &'a Plan| [&plan.machines, &plan.companions, &plan.leaving];
    let pending = plan.and_then(|it| it.pending.as_ref());
    // That is said of a unit that runs, too.
    let names_nothing = matches!(
        pending,
        Some(Reason::NoSuchUnit { .. } | Reason::NoSuchPort { .. })
    );
    let (mut copies, mut is_held) = (Vec::new(), false);
    for id in plan.into_iter().flat_map(machines).flatten() {
        let Some(assignment) = records.assignment(name, id) else {
            continue;
        };
        let is_current = records.is_current(id);
        let held_by = waits
            .as_ref()
            .filter(|_| assignment.start_held && is_current);
        is_held |= held_by.is_some();
        copies.push(match held_by {
            Some(wait) => Judged::new(Some(id), Condition::Pending, Some(wait.clone())),
            None if is_current => judge_copy(records, name, id, assignment),
            None => Judged::new(Some(id), Condition::Unknown, Some(silence(records, id))),
        });
    }
    waits.take_if(|_| is_held);
    let stays = |it: &&mut Judged| it.condition != Condition::Leaving;
    if let Some(copy) = copies.iter_mut().find(stays)
        && let Some(wait) = waits.take_if(|_| names_nothing)
        && !copy.failed
    {
        *copy = Judged::new(copy.machine, copy.condition, Some(wait));
    }
    // A copy on a silent machine says why the unit waits.
    let is_told = copies.iter().any(|it| it.condition == Condition::Unknown);
    let is_late = |it: &Finding| it.kind == Kind::Starting && !copies.is_empty();
    match waits.filter(|it| !is_told && !is_late(it)) {
        Some(wait) => copies.push(Judged::new(None, Condition::Pending, Some(wait))),
        None if copies.is_empty() => copies.extend(unit.map(|unit| unplaced(unit, plan))),
        None => {}
    }
    copies
}

/// A unit with no copy, of which the engine has given no reason.
fn unplaced<'a>(unit: &Unit, plan: Option<&Plan>) -> Judged<'a> {
    if unit.desired == State::Inactive || plan.is_some_and(|it| it.only_companion) {
        return Judged::new(None, Condition::Inactive, None);
    }
    Judged {
        machine: None,
        condition: Condition::Pending,
        failed: false,
        reason: Some("no machine has it yet".into()),
    }
}

fn silence(records: &Records, id: &MachineId) -> Finding {
    let (kind, what) = match records.is_present(id) {
        false => (Kind::Absent, "its machine is absent"),
        true if records.is_on_hold(id) => (Kind::Hold, "its machine is on hold"),
        true => (Kind::Starting, "its machine has yet to report on it"),
    };
    Finding::new(kind, what, "")
}

fn judge_copy<'a>(
    records: &Records,
    name: &UnitName,
    id: &'a MachineId,
    assignment: &Assignment,
) -> Judged<'a> {
    let status = records.status(name, id);
    let answer = status.filter(|status| status.serial >= assignment.unit.serial);
    let condition = match answer {
        _ if assignment.withdrawn.is_some() => Condition::Leaving,
        None if assignment.unit.desired == State::Launched => Condition::Starting,
        None if status.is_some_and(|it| it.is_running()) => Condition::Leaving,
        None => Condition::Stopped,
        Some(it) => condition(&it.readiness(records.assigned(name, assignment)), it),
    };
    let finding = units::of_copy(records, name, id, assignment);
    Judged::new(Some(id), condition, finding)
}

/// What `ps` and the metrics call a copy with this status and its verdict.
pub fn condition(readiness: &Readiness, status: &Status) -> Condition {
    match readiness {
        Readiness::Starting => Condition::Starting,
        Readiness::Ready => Condition::Ready,
        Readiness::Done => Condition::Done,
        Readiness::Skipped => Condition::Skipped,
        Readiness::Unhealthy(_) => Condition::Unhealthy,
        Readiness::Leaving => Condition::Leaving,
        // A machine passes no verdict on a run that a timer or a socket has begun.
        Readiness::Stopped => match status.state() {
            Some(ActiveState::Activating) => Condition::Starting,
            Some(ActiveState::Deactivating) => Condition::Leaving,
            _ => Condition::Stopped,
        },
        Readiness::Unknown | Readiness::Other(_) => Condition::Unknown,
    }
}

struct Rows<'a> {
    records: &'a Records,
    named: BTreeMap<&'a MachineId, &'a NamedMachine>,
    releases: ReleaseNumbers<'a>,
}

impl Rows<'_> {
    fn hostname(&self, id: &MachineId) -> String {
        let named = self.named.get(id);
        named.map_or_else(|| by_short_id(id), |it| it.name().to_owned())
    }

    fn row(&self, name: &UnitName, unit: Option<&Unit>, judged: Judged) -> UnitRow {
        let records = self.records;
        let copy = judged.machine.map(|id| (name.clone(), id.clone()));
        let assignment = copy.as_ref().and_then(|it| records.assignments.get(it));
        let current = copy.as_ref().filter(|(_, id)| records.is_current(id));
        let status = current.and_then(|it| records.statuses.get(it));
        let booted_at = current.and_then(|(_, id)| records.machines.get(id)?.booted_at);
        let up_since = status.and_then(|it| it.up_since);
        let outdated = unit.zip(assignment).is_some_and(|(unit, assignment)| {
            match unit.serial == assignment.unit.serial {
                true => status.is_some_and(|it| is_being_replaced(records, unit, assignment, it)),
                false => !unit.has_content_of(&assignment.unit),
            }
        });
        UnitRow {
            unit: name.clone(),
            machine: (judged.machine).and_then(|id| Some((*self.named.get(id)?).clone())),
            desired_state: unit.map(|unit| unit.desired).unwrap_or_default(),
            readiness: judged.condition,
            failed: judged.failed,
            reason: judged.reason,
            since: (booted_at.zip(up_since)).map(|(boot, up)| boot.saturating_add(up.into())),
            restarts: status.map_or(0, |it| it.restarts),
            owner: unit.and_then(|unit| unit.book.owner.clone()),
            release: unit.and_then(|unit| self.releases.of_copy(name, unit, outdated)),
            outdated,
            address: current.and_then(|it| records.endpoints.get(it)?.socket(None)),
        }
    }
}

/// Whether the copy has had its turn in a rollout, and what runs is still the version before.
fn is_being_replaced(
    records: &Records,
    unit: &Unit,
    assignment: &Assignment,
    status: &Status,
) -> bool {
    let part = unit.book.rolling.as_ref().filter(|part| part.paced);
    let rollout = part.and_then(|part| {
        let rollout = records.rollouts.get(&part.rollout)?;
        unit.is_in(&part.rollout, rollout).then_some(rollout)
    });
    let Some(rollout) = rollout.filter(|it| !it.stage.is_over()) else {
        return false;
    };
    if status.hash.is_some_and(|held| held != unit.text.hash()) {
        return true;
    }
    // A status does not tell versions apart that differ only in drop-ins or in what they ship.
    let previous = part.and_then(|part| part.previous.as_ref());
    previous.is_none_or(|it| it.content.text == unit.text)
        && !rollout.restart
        && unit.desired == State::Launched
        && assignment.withdrawn.is_none()
        && matches!(status.progress, Progress::Working(_))
        && status.readiness(unit) == Readiness::Leaving
}

fn machine_rows(records: &Records, cluster: &Cluster, roster: &Roster) -> Vec<MachineRow> {
    let known = (records.machines.keys().chain(&records.joined))
        .chain(records.overrides.keys().chain(records.holds.keys()))
        .chain(roster.machines.keys());
    let mut loads: BTreeMap<&MachineId, usize> = known.map(|id| (id, 0)).collect();
    for (name, id) in records.assignments.keys() {
        *loads.entry(id).or_default() += usize::from(!name.is_template());
    }
    let row = |(id, units): (&MachineId, usize)| {
        let (presence, enrolment) = (records.machines.get(id), roster.machines.get(id));
        let configured = presence.map(|it| it.metadata.clone()).unwrap_or_default();
        let hold = records.holds.get(id).filter(|_| records.is_on_hold(id));
        let address = presence.map(|it| it.ip.clone()).filter(|it| !it.is_empty());
        MachineRow {
            machine: match enrolment.filter(|_| presence.is_none()) {
                Some(it) => NamedMachine {
                    id: id.clone(),
                    hostname: it.hostname.clone(),
                },
                None => records.named(id),
            },
            present: presence.is_some(),
            leader: records.leader.as_ref() == Some(id),
            drained: records.is_drained(id),
            hold: hold.map(|it| it.cause.to_string()),
            unfit: presence.and_then(machines::unfitness).map(|it| it.0),
            address: address.or_else(|| Some(enrolment?.address.to_string())),
            version: presence.map(|it| it.version.clone()),
            units,
            reserved: cluster.reserved(id),
            capacity: presence.map(|it| it.capacity).unwrap_or_default(),
            metadata: match records.overrides.get(id) {
                Some(overrides) => overrides.metadata_over(&configured),
                None => configured,
            },
        }
    };
    let mut rows: Vec<MachineRow> = loads.into_iter().map(row).collect();
    rows.sort_by(|a, b| a.machine.hostname.cmp(&b.machine.hostname));
    rows
}
