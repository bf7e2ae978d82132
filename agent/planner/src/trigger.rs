//! What `trigger` runs and where, and when it is refused. It changes no record.

use crate::change::Refusal;
use fleet_model::once::Runs;
use fleet_model::readiness::Role;
use fleet_model::trigger::MACHINES;
use fleet_model::why::NamedMachine;
use fleet_model::{
    Assignment, Machine, MachineId, Plan, Progress, Reason, Serial, State, Status, Step, Unit,
    UnitName, Wiring, feature, run,
};

/// The service that a request names: itself, or the one that the timer starts.
pub fn service(name: &UnitName, unit: Option<&Unit>) -> Result<UnitName, Refusal> {
    let unit = existing(name, unit)?;
    if name.is_template() {
        return Err(Refusal::Invalid(format!(
            "{name} is a template; name one of its instances"
        )));
    }
    let service = match name.kind() {
        "timer" => Wiring::of(name, &unit.file()).triggers,
        _ => Some(name.clone()),
    };
    (service.filter(|it| it.kind() == "service" && !run::is_run(it))).ok_or_else(|| no_job(name))
}

/// Whoever triggers a migration means the one of the latest release, not the one before it.
pub fn check_version(
    name: &UnitName,
    unit: &Unit,
    runs: &Runs,
    copies: &[Copy],
) -> Result<(), Refusal> {
    let mut given = copies.iter().filter_map(|it| it.assignment.as_ref());
    let (state, step) =
        if given.any(|it| runs.is_done(it.unit.version()) && it.unit.version() != unit.version()) {
            ("waits for its turn", "see `fleetctl health` for why")
        } else if runs.has_gone_back_to(unit.version()) {
            ("went wrong and was taken back", "apply the release again")
        } else {
            return Ok(());
        };
    Err(Refusal::Conflict(format!(
        "the latest version of {name} {state}, and its machine has an earlier one, which has run \
         already; {step}, or give --force to run the earlier one"
    )))
}

/// Whether the service is a job by its own text. Any other needs a timer.
pub fn is_oneshot(name: &UnitName, unit: &Unit) -> bool {
    Role::of(name, &unit.file()) == Role::Job
}

/// What the store says about the service on one of its machines.
#[derive(Debug)]
pub struct Copy {
    pub machine: MachineId,
    pub presence: Option<Machine>,
    pub assignment: Option<Assignment>,
    /// The timers that are assigned to the machine. Needed unless the service [`is_oneshot`].
    pub timers: Vec<(UnitName, Unit)>,
}

/// A machine that is to run the job.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    pub machine: NamedMachine,
    /// The write that the machine must have acted on first, or why it cannot be asked.
    pub serial: Result<Serial, String>,
}

/// The machines that have the service, or the one of them that was asked for. A handler that is only
/// where its users are runs on the first of their machines.
pub fn machines(
    name: &UnitName,
    unit: Option<&Unit>,
    plan: &Plan,
    only: Option<&MachineId>,
) -> Result<Vec<MachineId>, Refusal> {
    let refuse = |why: String| Err(Refusal::Conflict(why));
    if existing(name, unit)?.desired == State::Inactive {
        return refuse(format!(
            "{name} is on no machine; `fleetctl load {name}` places it without running it"
        ));
    }
    let own = match plan.companions.first() {
        Some(first) if plan.only_companion => std::slice::from_ref(first),
        _ => &plan.machines[..],
    };
    match (only, own, &plan.pending) {
        (Some(id), ..) if plan.companions.contains(id) => Ok(vec![id.clone()]),
        (_, [], Some(reason)) => refuse(format!(
            "{name} is on no machine: {reason}; see `fleetctl explain {name}`"
        )),
        (_, [], None) => refuse(format!(
            "{name} is on no machine yet; try again, or see `fleetctl explain {name}`"
        )),
        (Some(id), all, _) if all.contains(id) => Ok(vec![id.clone()]),
        (Some(id), ..) => refuse(format!(
            "{name} is not on machine {}; `fleetctl explain {name}` says where it is",
            id.short()
        )),
        (None, all, _) if all.len() > MACHINES => refuse(format!(
            "{name} is on {} machines, and the limit is {MACHINES} at once; give --machine",
            all.len()
        )),
        (None, all, _) => Ok(all.to_vec()),
    }
}

/// One machine of an older release refuses the whole request, so that it runs nowhere (P11). A
/// machine that is absent keeps no other from running the job.
pub fn targets(name: &UnitName, copies: Vec<Copy>) -> Result<Vec<Target>, Refusal> {
    copies.into_iter().map(|it| target(name, it)).collect()
}

fn target(name: &UnitName, copy: Copy) -> Result<Target, Refusal> {
    let assignment = copy.assignment.filter(|it| it.withdrawn.is_none());
    let starts_it = |(timer, unit): &(UnitName, Unit)| {
        Wiring::of(timer, &unit.file()).triggers.as_ref() == Some(name)
    };
    // In a rollout, the copy's own version counts.
    if let Some(Assignment { unit, .. }) = &assignment
        && !is_oneshot(name, unit)
        && !copy.timers.iter().any(starts_it)
    {
        return Err(no_job(name));
    }
    let machine = NamedMachine {
        id: copy.machine,
        hostname: (copy.presence.as_ref()).map_or_else(String::new, |it| it.hostname.clone()),
    };
    let serial = match (copy.presence, assignment) {
        (None, _) => Err(format!(
            "machine {machine} is absent; see `fleetctl explain {name}`"
        )),
        (Some(presence), _) if !presence.features.contains(feature::TRIGGER) => {
            return Err(Refusal::Conflict(format!(
                "{name}: trigger needs the feature {:?}, which machine {} ({}) lacks; upgrade \
                 fleet-node there",
                feature::TRIGGER,
                machine.id,
                machine.hostname
            )));
        }
        (Some(_), None) => Err(format!(
            "{name} is arriving at machine {machine} or leaving it; try again"
        )),
        (Some(_), Some(assignment)) => Ok(assignment.unit.serial),
    };
    Ok(Target { machine, serial })
}

/// Why a machine must not start its copy now.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It passes in a moment, as a rule.
    Changing,
    Blocked(Reason),
}

/// `status` is the machine's own, and `serial` that of the copy's assignment. It keeps a trigger
/// from starting an outgoing version, or a unit of the machine's own that has the job's name.
pub fn obstacle(status: Option<&Status>, serial: Serial) -> Option<Obstacle> {
    let Some(status) = status.filter(|status| status.serial >= serial) else {
        return Some(Obstacle::Changing);
    };
    match &status.progress {
        Progress::Settled | Progress::Working(Step::Starting) => None,
        Progress::Working(_) | Progress::Other(_) => Some(Obstacle::Changing),
        // These speak of an earlier start. The next may go better.
        Progress::Blocked(
            Reason::Failed { .. }
            | Reason::RunFailed { .. }
            | Reason::RunUnknown { .. }
            | Reason::StartCancelled
            | Reason::StartRefused { .. }
            | Reason::StoppedWith { .. }
            | Reason::MissingDependency { .. }
            | Reason::DependencyFailed
            | Reason::AssertionFailed,
        ) => None,
        Progress::Blocked(reason) => Some(Obstacle::Blocked(reason.clone())),
    }
}

fn existing<'u>(name: &UnitName, unit: Option<&'u Unit>) -> Result<&'u Unit, Refusal> {
    unit.ok_or_else(|| {
        Refusal::NotFound(format!(
            "unit {name} does not exist; `fleetctl load FILE` places a job without running it"
        ))
    })
}

fn no_job(name: &UnitName) -> Refusal {
    Refusal::Invalid(format!(
        "{name} is no job: only a oneshot, or the service of a timer on its machine, can be \
         triggered; use `fleetctl start` or `fleetctl restart`"
    ))
}
