//! What a write does to units.

use fleet_model::{Peer, Rules, UnitFile, UnitName};
use std::collections::BTreeSet;

/// How a unit is tied to others.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    pub global: bool,
    /// The units that `MachineOf=` names outright. A template has none, as it never runs.
    pub peers: Box<[UnitName]>,
}

impl Ties {
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        let Rules { global, peers, .. } = Rules::of(name, file);
        let literal = |peer| match peer {
            Peer::Unit(peer) if !name.is_template() && peer != *name => Some(peer),
            _ => None,
        };
        let peers: BTreeSet<UnitName> = peers.into_iter().filter_map(literal).collect();
        let peers = peers.into_iter().collect();
        Self { global, peers }
    }
}
