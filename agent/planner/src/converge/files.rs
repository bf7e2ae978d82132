//! The files that an assignment comes to: the unit, its gates and its links.

use super::nature::Nature;
use fleet_generator::Entry;
use fleet_model::{
    Assignment, Extras, FileBytes, Hash, Peer, Rules, State, UnitFile, UnitName, UnitText, Wiring,
};

/// While a file with the unit's name is here, nothing can start the unit.
pub const STOPPING_DIR: &str = "/run/fleet/stopping";
/// A unit that may have moved starts only while a file with its name is here.
pub const CONFIRMED_DIR: &str = "/run/fleet/confirmed";
/// Holds the files of `File=`, for root alone.
pub const CREDENTIALS_DIR: &str = "/var/lib/fleet/credentials";
/// Sorts last, so that no other drop-in resets the gates.
pub const DROP_IN: &str = fleet_model::AGENT_DROP_IN;
/// Fenced units are bound to it.
pub const LEASE_UNIT: &str = "fleet-lease.service";

/// A snapshot entry, with what can be read from it.
#[derive(Clone, Debug)]
pub(super) struct Files {
    pub entry: Entry,
    pub text: Hash,
    /// A change of version needs a restart.
    pub version: Hash,
    /// Covers all that systemd reads. A change within one version needs only a reload.
    pub extras: Hash,
    pub wiring: Wiring,
    pub peers: Vec<UnitName>,
    pub global: bool,
    pub nature: Nature,
}

impl Files {
    pub fn stored(entry: Entry) -> Self {
        let text = UnitText::stored(entry.text.clone());
        let own = entry.drop_ins.iter().filter(|(name, _)| *name != DROP_IN);
        let files = entry.files.iter();
        let shipped = Extras {
            drop_ins: own
                .map(|(name, text)| (name.clone(), UnitText::stored(text.as_str())))
                .collect(),
            files: files
                .map(|(name, bytes)| (name.clone(), FileBytes::from_base64(bytes.clone())))
                .collect(),
            rules: rules_version(&entry),
            ..Extras::default()
        };
        let file = shipped.file_over(&text);
        let rules = Rules::of(&entry.name, &file);
        let literal = |peer: Peer| match peer {
            Peer::Unit(name) => Some(name),
            Peer::Matching(_) => None,
        };
        Self {
            text: text.hash(),
            version: shipped.version_over(&text),
            extras: extras(text.hash(), &entry),
            wiring: Wiring::of(&entry.name, &file),
            nature: Nature::of(&entry.name, &file, &rules),
            peers: rules.peers.into_iter().filter_map(literal).collect(),
            global: rules.global,
            entry,
        }
    }

    /// Most changes leave the texts alone, and reading those is the costly part.
    pub fn after(entry: Entry, last: Option<&Self>) -> Self {
        let is_same = |it: &Entry| {
            (&it.text, &it.drop_ins, &it.files) == (&entry.text, &entry.drop_ins, &entry.files)
        };
        match last.filter(|last| is_same(&last.entry)) {
            Some(last) => Self {
                entry,
                wiring: last.wiring.clone(),
                peers: last.peers.clone(),
                nature: last.nature,
                ..*last
            },
            None => Self::stored(entry),
        }
    }

    pub fn file(&self) -> UnitFile {
        let drop_ins = self.entry.drop_ins.values().map(String::as_str);
        UnitText::stored(
            Vec::from_iter([&*self.entry.text].into_iter().chain(drop_ins)).join("\n\n"),
        )
        .file()
    }

    /// Nothing starts it, not even a boot, until a store has confirmed that it belongs here.
    pub fn needs_confirming(&self) -> bool {
        let gates = self.entry.drop_ins.get(DROP_IN);
        gates.is_some_and(|gates| gates.contains(CONFIRMED_DIR))
    }

    pub fn assigned(name: &UnitName, assignment: &Assignment, last: Option<&Self>) -> Self {
        let unit = &assignment.unit;
        let drop_ins = unit.extras.drop_ins.iter();
        let drop_ins = drop_ins.map(|(name, text)| (name.clone(), text.as_str().to_owned()));
        let entry = Entry {
            name: name.clone(),
            text: unit.text.shared(),
            drop_ins: drop_ins
                .chain([(DROP_IN.to_owned(), drop_in(name, assignment))])
                .collect(),
            files: unit
                .extras
                .files
                .iter()
                .map(|(name, file)| (name.clone(), file.base64()))
                .collect(),
            links: Vec::new(),
            boot: unit.desired == State::Launched && !needs_confirming(assignment),
            stopping: false,
            start: unit.start,
            stop: unit.stop,
        };
        let mut files = Self::after(entry, last);
        files.entry.links = files.wiring.links.clone();
        files
    }
}

/// Whether the unit may run only once the store has confirmed that it is still here.
pub(super) fn needs_confirming(assignment: &Assignment) -> bool {
    assignment.movable || assignment.fenced
}

/// The links follow from the text and the drop-ins.
fn extras(text: Hash, entry: &Entry) -> Hash {
    let drop_ins = entry.drop_ins.iter();
    let all: String = drop_ins
        .flat_map(|(file, text)| [file, "\0", text, "\0"])
        .collect();
    Hash::of(format!("{text}{all}").as_bytes())
}

// Asserts, because an unmet condition would count as a successful start.
fn drop_in(name: &UnitName, assignment: &Assignment) -> String {
    // The instances of a socket's template all pass through the template's gates.
    let own = if name.is_template() {
        "%p@.service"
    } else {
        "%n"
    };
    let mut text = format!("[Unit]\nAssertPathExists=!{STOPPING_DIR}/{own}\n");
    if needs_confirming(assignment) {
        text += &format!("AssertPathExists={CONFIRMED_DIR}/{own}\n");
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
    // Not `SetCredential=`, whose value any user can ask systemd for.
    for file in assignment.unit.extras.files.keys() {
        let directory = credentials_of(name);
        text += &format!("[Service]\nLoadCredential={file}:{CREDENTIALS_DIR}/{directory}/{file}\n");
    }
    if let Some(version) = assignment.unit.extras.rules.stored() {
        text += &format!("{RULES_NOTE}{version}\n");
    }
    text
}

/// Begins the comment by which the snapshot keeps the version of a unit's rules.
const RULES_NOTE: &str = "# [X-Fleet] rules version ";

fn rules_version(entry: &Entry) -> fleet_model::RulesVersion {
    let mut lines = entry
        .drop_ins
        .get(DROP_IN)
        .into_iter()
        .flat_map(|it| it.lines());
    let number = lines.find_map(|line| line.strip_prefix(RULES_NOTE)?.parse().ok());
    fleet_model::RulesVersion::from_stored(number)
}

/// The unit's directory in [`CREDENTIALS_DIR`]. A hash needs no escaping in a drop-in.
pub fn credentials_of(name: &UnitName) -> String {
    Hash::of(name.as_str().as_bytes()).to_string()
}
