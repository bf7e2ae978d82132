//! The decisions of a cluster that looks after its own etcd: who may join, and who has a seat.

pub mod admission;
pub mod seats;

use fleet_model::MachineId;
use fleet_model::cluster::Enrolment;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

/// The machines of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub machines: BTreeMap<MachineId, Enrolment>,
    pub present: BTreeSet<MachineId>,
    /// Those whose records cannot be read, and why. They keep what they have.
    pub unreadable: BTreeMap<MachineId, String>,
}

impl Roster {
    /// For people: `web1 (10.0.0.1)`.
    pub fn label(&self, id: &MachineId) -> String {
        match self.machines.get(id) {
            Some(machine) => format!("{} ({})", machine.hostname, machine.address),
            None => id.to_string(),
        }
    }
}

/// Seconds since the epoch, for people.
pub fn date(seconds: u64) -> String {
    /// The last second that RFC 3339 can write.
    const LAST: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Whether a member's file is worth the pause that defragmenting takes. Both sizes are in bytes.
pub fn needs_defragmenting(size: u64, in_use: u64) -> bool {
    const WORTH_IT: u64 = 32 << 20;
    size.saturating_sub(in_use) >= WORTH_IT.max(in_use)
}
