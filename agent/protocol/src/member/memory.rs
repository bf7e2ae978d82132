//! What a machine keeps on its own disk about the store that it belongs to.

use crate::store::Lease;
use fleet_model::{MachineId, UnknownFields};
use fleet_planner::trust::Membership;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    format: u32,
    machine: Option<MachineId>,
    #[serde(flatten)]
    pub membership: Membership,
    /// Lets the machine take its presence over after a reboot, before that lease has lapsed.
    pub lease: Option<Lease>,
    /// The machine is on hold in the very store that it belonged to, which was emptied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub emptied: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Remembered {
    pub const FORMAT: u32 = 1;
}

pub(super) struct Memory {
    on_disk: Remembered,
    pub now: Remembered,
}

impl Memory {
    pub fn new(on_disk: Remembered, id: &MachineId) -> Self {
        let mut now = on_disk.clone();
        // The disk was cloned, or the id changed. The receipt and the lease are another machine's.
        if now.machine.replace(id.clone()).as_ref() != Some(id) {
            (now.membership.receipt, now.lease) = (0, None);
        }
        now.format = Remembered::FORMAT;
        Self { on_disk, now }
    }

    pub fn is_saved(&self) -> bool {
        self.now == self.on_disk
    }

    pub fn saved(&mut self) {
        self.on_disk = self.now.clone();
    }
}
