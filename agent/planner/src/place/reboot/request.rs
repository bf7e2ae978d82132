//! Whether a request for a reboot is taken.

use super::waits::held;
use crate::change::Refusal;
use crate::place::Cluster;
use crate::place::state::State;
use crate::quorum::{self, Member, Site};
use fleet_model::reboot::{Reboot, Request, TIMEOUT_SEC, Target};
use fleet_model::{Machine, MachineId, feature};

/// The record holds the command, and is written at each step.
const COMMAND_BYTES: usize = 16 * 1024;
const LONGEST_TIMEOUT_SEC: u64 = 7 * 24 * 3600;

/// The record that the store has.
pub struct Earlier {
    pub reboot: Reboot,
    /// Nobody has written the overrides of its machine in hand since it ended.
    pub is_untouched: bool,
}

#[derive(Debug)]
pub enum Admitted {
    New(Reboot),
    /// The one that is under way does all that is asked.
    Running(Reboot),
}

/// `asked` is the machine that has the request. With `all` it goes last, so that the client can
/// follow for as long as possible. `etcd` lists the members, and is `None` on an embedded store.
pub fn admit(
    cluster: &Cluster,
    request: &Request,
    earlier: Option<Earlier>,
    (asked, now_ms): (&MachineId, u64),
    etcd: Option<&[Member]>,
) -> Result<Admitted, Refusal> {
    validate(request).map_err(Refusal::Invalid)?;
    let state = cluster.state();
    let mut ids: Vec<&MachineId> = request.machines.iter().collect();
    if request.all {
        ids.extend(state.present().map(|it| it.0).filter(|id| *id != asked));
        ids.push(asked);
    }
    if let Some(running) = earlier.as_ref().filter(|it| it.reboot.is_under_way()) {
        return join(&running.reboot, request, &ids);
    }
    check_features(state).map_err(Refusal::Conflict)?;
    // Its drain is that of a reboot which ended early, and this one takes it over.
    let left_drained = earlier.as_ref().filter(|it| it.is_untouched);
    let left_drained = left_drained.and_then(|it| it.reboot.target().filter(|it| it.undrain));
    let mut machines: Vec<Target> = Vec::new();
    for id in ids {
        let presence = state.machine(id).and_then(|it| it.presence());
        let presence = presence.ok_or_else(|| {
            Refusal::NotFound(format!(
                "machine {id} is not present; see `fleetctl list-machines`"
            ))
        })?;
        let machine = state.named(id);
        check_machine(state, id, presence, etcd).map_err(|why| {
            Refusal::Conflict(format!("machine {machine} cannot be rebooted: {why}"))
        })?;
        if machines.iter().all(|it| it.machine.id != *id) {
            machines.push(Target {
                machine,
                boot_id: presence.boot_id.clone(),
                undrain: state.is_drained(id)
                    && left_drained.is_some_and(|it| it.machine.id == *id),
                unknown: Default::default(),
            });
        }
    }
    Ok(Admitted::New(Reboot {
        format: Reboot::FORMAT,
        id: now_ms.max(earlier.map_or(0, |it| it.reboot.id.saturating_add(1))),
        machines,
        before: request.before.clone(),
        timeout_sec: request.timeout_sec.unwrap_or(TIMEOUT_SEC),
        ..Reboot::default()
    }))
}

fn validate(request: &Request) -> Result<(), String> {
    let is_unfit =
        |it: &String| it.trim().is_empty() || it.len() > COMMAND_BYTES || it.contains('\0');
    if request.all != request.machines.is_empty() {
        Err("give either \"machines\" or \"all\"".into())
    } else if request.before.as_ref().is_some_and(is_unfit) {
        let limit = COMMAND_BYTES >> 10;
        Err(format!(
            "the command must not be empty, have a NUL, or exceed {limit} KiB"
        ))
    } else if !(1..=LONGEST_TIMEOUT_SEC).contains(&request.timeout_sec.unwrap_or(TIMEOUT_SEC)) {
        Err(format!(
            "the timeout must be from 1 to {LONGEST_TIMEOUT_SEC} seconds"
        ))
    } else {
        Ok(())
    }
}

fn join(running: &Reboot, request: &Request, ids: &[&MachineId]) -> Result<Admitted, Refusal> {
    let is_listed = |id: &&MachineId| running.machines.iter().any(|it| it.machine.id == **id);
    match ids.iter().all(is_listed) && request.before == running.before {
        true => Ok(Admitted::Running(running.clone())),
        false => Err(Refusal::Conflict(
            "a reboot of other machines, or with another command, is under way; follow it with \
             `fleetctl reboot --follow`, or end it with `fleetctl reboot --cancel`"
                .into(),
        )),
    }
}

/// Any present machine may come to lead.
fn check_features(state: &State) -> Result<(), String> {
    for (id, machine) in state.present() {
        if (machine.presence()).is_some_and(|it| !it.features.contains(feature::REBOOT)) {
            return Err(format!(
                "a reboot needs the feature {:?}, which machine {} lacks; upgrade fleet-node there",
                feature::REBOOT,
                state.named(id)
            ));
        }
    }
    Ok(())
}

/// Only the address that it publishes is known here. It judges the quorum itself in its turn.
fn check_machine(
    state: &State,
    id: &MachineId,
    presence: &Machine,
    etcd: Option<&[Member]>,
) -> Result<(), String> {
    if let Some(held) = held(state, id) {
        let held = state.named(held);
        return Err(format!(
            "machine {held} is on hold; see `fleetctl accept-store`"
        ));
    }
    let site = Site {
        addresses: Vec::from_iter(presence.ip.parse().ok()),
        runs_etcd: false,
    };
    etcd.map_or(Ok(()), |members| quorum::check(members, &site))
}
