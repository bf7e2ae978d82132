//! The files that an assignment comes to: the unit, its gates and its links.

use fleet_generator::Entry;
use fleet_model::{Assignment, Hash, Peer, Rules, State, UnitName, UnitText, Wiring};
use std::collections::BTreeMap;

/// While a file with the unit's name is here, nothing can start the unit.
pub const STOPPING_DIR: &str = "/run/fleet/stopping";
/// A unit that may have moved starts only while a file with its name is here.
pub const CONFIRMED_DIR: &str = "/run/fleet/confirmed";
/// Sorts last, so that no other drop-in resets the gates.
pub const DROP_IN: &str = "zz-fleet.conf";
/// Fenced units are bound to it.
pub const LEASE_UNIT: &str = "fleet-lease.service";

/// A snapshot entry, with what can be read from it.
#[derive(Clone, Debug)]
pub(super) struct Files {
    pub entry: Entry,
    pub text: Hash,
    /// Covers what systemd reads besides the text. A change needs a reload, but no restart.
    pub extras: Hash,
    pub wiring: Wiring,
    pub peers: Vec<UnitName>,
    pub global: bool,
}

impl Files {
    pub fn stored(entry: Entry) -> Self {
        let text = UnitText::stored(entry.text.clone());
        let file = text.file();
        let rules = Rules::of(&entry.name, &file);
        let literal = |peer: Peer| match peer {
            Peer::Unit(name) => Some(name),
            Peer::Matching(_) => None,
        };
        Self {
            text: text.hash(),
            extras: extras(&entry),
            wiring: Wiring::of(&entry.name, &file),
            peers: rules.peers.into_iter().filter_map(literal).collect(),
            global: rules.global,
            entry,
        }
    }

    pub fn assigned(name: &UnitName, assignment: &Assignment) -> Self {
        let unit = &assignment.unit;
        let mut files = Self::stored(Entry {
            name: name.clone(),
            text: unit.text.shared(),
            drop_ins: BTreeMap::from([(DROP_IN.to_owned(), drop_in(name, assignment))]),
            links: Vec::new(),
            boot: unit.desired == State::Launched && !needs_confirming(assignment),
            stopping: false,
            start: unit.start,
            stop: unit.stop,
        });
        files.entry.links = files.wiring.links.clone();
        files
    }
}

/// Whether the unit may run only once the store has confirmed that it is still here.
pub(super) fn needs_confirming(assignment: &Assignment) -> bool {
    assignment.movable || assignment.fenced
}

/// The links follow from the text, so the drop-ins are all there is to cover.
fn extras(entry: &Entry) -> Hash {
    let drop_ins = entry.drop_ins.iter();
    let all: String = drop_ins
        .flat_map(|(file, text)| [file, "\0", text, "\0"])
        .collect();
    Hash::of(all.as_bytes())
}

// Asserts, because an unmet condition would count as a successful start.
fn drop_in(name: &UnitName, assignment: &Assignment) -> String {
    let mut text = format!("[Unit]\nAssertPathExists=!{STOPPING_DIR}/%n\n");
    if needs_confirming(assignment) {
        text += &format!("AssertPathExists={CONFIRMED_DIR}/%n\n");
    }
    // The agent outlasts the unit at shutdown, and hands it over. On a socket, path or mount
    // unit this order would make a cycle.
    if assignment.movable && name.kind() == "service" {
        text += "After=fleet.service\n";
    }
    if assignment.fenced {
        text += &format!("BindsTo={LEASE_UNIT}\n");
        if name.kind() == "service" {
            text += &format!("After={LEASE_UNIT}\n");
        }
    }
    text
}
