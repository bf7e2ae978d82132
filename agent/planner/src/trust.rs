//! Whether a machine may take a store's word for what it should run.

use fleet_model::{Hold, HoldCause, HoldStage, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[allow(deprecated)]
pub use crate::compat::Showing;

/// What a machine remembers, on its own disk, of the store that gave it its units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: Option<String>,
    /// The last receipt that the store acknowledged.
    pub receipt: u64,
    pub hold: Option<HoldCause>,
}

/// What the store shows now.
#[derive(Clone, Copy, Debug)]
pub struct StoreObservation<'a> {
    pub cluster: &'a str,
    pub receipt: u64,
    pub hold: Option<&'a Hold>,
    /// Its revision is below one that this agent has seen from the same cluster.
    pub rewound: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Follow the assignments.
    Follow,
    /// Follow them without restarting anything, then delete the hold.
    Adopt,
    /// Keep everything as it is, and wait for the hold to be released.
    Wait(HoldCause),
    /// The same, after noting the hold on disk and publishing it with its receipt.
    Publish(Hold),
}

pub fn judge(
    membership: &Membership,
    store: StoreObservation,
    holdings: &BTreeSet<UnitName>,
) -> Trust {
    let same_cluster = membership.cluster.as_deref() == Some(store.cluster);
    let older = same_cluster && (store.receipt < membership.receipt || store.rewound);
    // A hold from an earlier episode, brought back by a restore, releases nothing.
    let answered = store.hold.filter(|_| same_cluster && !older);
    let cause = match answered {
        Some(hold) if hold.stage == HoldStage::Released => return Trust::Adopt,
        Some(hold) => return Trust::Wait(hold.cause),
        None if older => HoldCause::OlderStore,
        None if same_cluster => match membership.hold {
            Some(cause) if !holdings.is_empty() => cause,
            _ => return Trust::Follow,
        },
        None => match store.hold {
            // An import is no order to stop a unit that came after its export.
            Some(hold) if hold.cause == HoldCause::Imported && holdings.is_subset(&hold.units) => {
                return match hold.stage {
                    HoldStage::Released => Trust::Adopt,
                    _ => Trust::Wait(hold.cause),
                };
            }
            None if holdings.is_empty() => return Trust::Follow,
            _ => HoldCause::OtherCluster,
        },
    };
    // With nothing to lose, a machine needs no operator. The hold still tells the engine that
    // the machine's assignments are out of date.
    let stage = match holdings.is_empty() {
        true => HoldStage::Accepted,
        false => HoldStage::Held,
    };
    Trust::Publish(Hold {
        cause,
        stage,
        units: holdings.clone(),
        receipt: store.receipt.max(membership.receipt) + 1,
        unknown: Default::default(),
    })
}
