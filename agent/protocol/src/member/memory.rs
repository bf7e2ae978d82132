//! What a machine keeps on its own disk about the store that it belongs to.

use crate::store::{Lease, Revision};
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
    /// The revision at which the receipt was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) receipt_at: Option<Revision>,
    /// Lets the machine take its presence over after a reboot, before that lease has lapsed.
    pub lease: Option<Lease>,
    /// Those before it, latest first. A write may have failed, or the store been restored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_leases: Vec<Lease>,
    /// The machine is on hold in the very store that it belonged to, which was emptied.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub emptied: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Remembered {
    pub const FORMAT: u32 = 1;
    const EARLIER_LEASES: usize = 32;

    pub(super) fn hold_lease(&mut self, lease: Lease) {
        if let Some(last) = self.lease.replace(lease).filter(|last| *last != lease) {
            self.earlier_leases.insert(0, last);
            self.earlier_leases.truncate(Self::EARLIER_LEASES);
        }
    }

    pub(super) fn has_held(&self, lease: Lease) -> bool {
        self.lease == Some(lease) || self.earlier_leases.contains(&lease)
    }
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
            (now.membership.receipt, now.receipt_at, now.lease) = (0, None, None);
            now.earlier_leases.clear();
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
