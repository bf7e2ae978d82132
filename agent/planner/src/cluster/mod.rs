//! The decisions of a cluster that looks after its own etcd.

use fleet_model::MachineId;
use fleet_model::cluster::Enrolment;
use std::collections::{BTreeMap, BTreeSet};

/// The machines of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub machines: BTreeMap<MachineId, Enrolment>,
    pub present: BTreeSet<MachineId>,
    /// Those whose records cannot be read, and why. They keep what they have.
    pub unreadable: BTreeMap<MachineId, String>,
}
