//! Whether every machine can act, and one of them leads.

use super::problem::Finding;
use super::records::Records;
use fleet_model::why::{Problem, ProblemKind as Kind};
use fleet_model::{Machine, MachineId, Reason};
use std::collections::BTreeMap;

pub fn problems(records: &Records) -> Vec<Problem> {
    let held = (records.holds.iter()).filter(|(id, _)| records.is_on_hold(id));
    let held = held.map(|(id, hold)| {
        let advice = "`fleetctl accept-store` shows what is at stake";
        let what = format!("is on hold: {}", hold.cause);
        (id, Finding::new(Kind::Hold, what, advice))
    });
    let unfit = (records.machines.iter()).filter_map(|(id, machine)| Some((id, unfit(machine)?)));
    let unreported =
        (records.machines.iter()).filter_map(|(id, it)| Some((id, unreported(records, id, it)?)));
    let found = held.chain(absent(records)).chain(unfit).chain(unreported);
    let boots = (records.machines.iter()).filter_map(|(id, machine)| Some((id, boot(machine)?)));
    let found = found.chain(boots);
    let problems = found.map(|(id, finding)| finding.of_machine(records, id));
    no_engine(records).into_iter().chain(problems).collect()
}

/// The statuses of such a machine are from another boot, or from a backup.
fn unreported(records: &Records, id: &MachineId, machine: &Machine) -> Option<Finding> {
    let what = match records.holds.contains_key(id) {
        _ if records.is_on_hold(id) => return None,
        true => "has yet to catch up with the store that was accepted",
        false if machine.unreported => "has just joined, and has yet to report on its units",
        false => return None,
    };
    let advice = "ask again; if it lasts, see `journalctl -u fleet` there";
    Some(Finding::new(Kind::Starting, what, advice))
}

fn boot(machine: &Machine) -> Option<Finding> {
    let cause = machine.boot_trouble.as_ref()?;
    let what = format!("would boot without its units until its agent runs: {cause}");
    let advice = "make /etc/fleet/snapshot a writable directory on its root file system, and run \
                  `systemctl restart fleet` there";
    Some(Finding::new(Kind::Boot, what, advice))
}

fn no_engine(records: &Records) -> Option<Problem> {
    let advice = "wait one agent_ttl if the leader has just died; otherwise run fleet on a machine \
                  that does not set disable_engine";
    let finding = || Finding::new(Kind::NoEngine, Reason::NoEngine, advice).of_cluster();
    records.leader.is_none().then(finding)
}

/// An absent machine that holds nothing is not missed.
fn absent(records: &Records) -> impl Iterator<Item = (&MachineId, Finding)> {
    let mut counts: BTreeMap<&MachineId, usize> = BTreeMap::new();
    for (_, id) in records.assignments.keys() {
        if !records.is_present(id) {
            *counts.entry(id).or_default() += 1;
        }
    }
    counts.into_iter().map(|(id, count)| {
        let units = if count == 1 { "unit" } else { "units" };
        let what = format!("is absent, and holds {count} {units}");
        let advice = format!(
            "bring it back, or if it is gone for good run `fleetctl forget-machine {id}`, and its \
             units start elsewhere without their data, if their rules allow it"
        );
        (id, Finding::new(Kind::Absent, what, advice))
    })
}

/// Why the machine cannot act, and the cure.
pub fn unfitness(machine: &Machine) -> Option<(String, &'static str)> {
    Some(match &machine.unfit {
        Some(Reason::DiskTrouble { error }) => (
            format!("it cannot write to its disk ({error})"),
            "make room on its disk",
        ),
        Some(reason) => (reason.to_string(), "see `journalctl -u fleet` there"),
        None if machine.leaving => ("it is shutting down".into(), "wait for it to come back"),
        None => return None,
    })
}

fn unfit(machine: &Machine) -> Option<Finding> {
    let (cause, cure) = unfitness(machine)?;
    let what = format!("cannot act, and takes no new units: {cause}");
    let advice = format!("{cure}; it then takes units again by itself");
    Some(Finding::new(Kind::Unfit, what, advice))
}
