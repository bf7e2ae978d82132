//! What a machine has to do for the reboot.

use fleet_model::MachineId;
use fleet_model::reboot::{Reboot, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty<'a> {
    /// Say whether etcd can do without the machine, for as long as the stage lasts.
    JudgeQuorum,
    /// Run this unless it has been begun in this boot, and say how it ended.
    Run(&'a str),
    /// Judge the quorum once more, and reboot.
    Reboot,
    /// Say that the statuses in the store are those of the new boot.
    Report,
}

pub fn duty<'a>(reboot: &'a Reboot, id: &MachineId, boot_id: &str) -> Option<Duty<'a>> {
    let target = reboot.target().filter(|it| it.machine.id == *id)?;
    if !reboot.is_under_way() || !reboot.is_understood() {
        return None;
    }
    match (reboot.stage, target.boot_id == boot_id) {
        (Stage::AwaitingCommand | Stage::AwaitingReboot, true) => Some(Duty::JudgeQuorum),
        _ if reboot.answer.is_some() => None,
        (Stage::Command, true) => reboot.before.as_deref().map(Duty::Run),
        (Stage::Rebooting, true) => Some(Duty::Reboot),
        (Stage::Returning, false) => Some(Duty::Report),
        _ => None,
    }
}
