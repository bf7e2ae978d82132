//! A rolling reboot is a note while it is under way, and a problem once it has failed.

use super::problem::Finding;
use super::records::Records;
use fleet_model::reboot::{End, Stage};
use fleet_model::why::{Problem, ProblemKind as Kind};

pub fn problem(records: &Records) -> Option<Problem> {
    let reboot = records.reboot.as_ref()?;
    let id = &reboot.target()?.machine.id;
    if reboot.is_under_way() && !reboot.is_understood() {
        let what = "is part of a reboot that this release cannot carry on";
        let advice = "upgrade fleet-node here, or run `fleetctl reboot --cancel`";
        return Some(Finding::new(Kind::Unknown, what, advice).of_machine(records, id));
    }
    // Whoever undrains the machine has seen to it.
    let stands = reboot.stage == Stage::Queued || records.is_drained(id);
    (reboot.end == Some(End::Failed) && stands).then(|| {
        let what = format!("has stopped the rolling reboot: {}", reboot.reason);
        Finding::new(Kind::Reboot, what, reboot.advice()).of_machine(records, id)
    })
}

pub fn note(records: &Records) -> Option<String> {
    let reboot = records.reboot.as_ref().filter(|it| it.is_under_way())?;
    let (machine, number) = (&reboot.target()?.machine, reboot.done + 1);
    let count = reboot.machines.len();
    let mut note = format!("a rolling reboot is at {machine}, machine {number} of {count}");
    if !reboot.reason.is_empty() {
        note += &format!(", and waits for {}", reboot.reason);
    }
    Some(note)
}
