//! The scheduling rules in a unit's `[X-Fleet]` section.

mod demands;
mod metadata;
mod section;
mod update;

pub use demands::Demands;
pub use metadata::MetadataRules;
pub use update::{SOFT_KEYS, UpdateRules};

use crate::{Glob, MachineId, UnitFile, UnitName, limits};
use section::{CONFLICTS, FAILOVER, GLOBAL, MACHINE_ID, MACHINE_OF, METADATA, REPLACES, Section};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

/// Where a unit may run, with specifiers expanded and legacy aliases merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub machine_id: Option<String>,
    /// `MachineOf=`.
    pub peers: Vec<Peer>,
    pub conflicts: Vec<Glob>,
    pub replaces: Vec<Glob>,
    pub global: bool,
    pub failover: Failover,
    pub metadata: MetadataRules,
    pub update: UpdateRules,
    pub demands: Demands,
}

/// What a `MachineOf=` item asks to be beside.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Unit(UnitName),
    /// Any one unit that matches.
    Matching(Glob),
}

/// What becomes of a unit when its machine is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failover {
    /// It starts elsewhere, and may run twice for a time.
    #[default]
    Yes,
    /// It waits for its machine.
    No,
    /// It starts elsewhere once the old copy must have been killed.
    Fenced,
}

/// Why an `[X-Fleet]` section is refused. The first three keep fleet 1.0's wording.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    #[error("unresolvable requirements: peer {peer:?} matches conflict {glob:?}")]
    PeerConflicts { peer: String, glob: String },
    #[error("unresolvable requirements: peer {peer:?} matches replace {glob:?}")]
    PeerReplaced { peer: String, glob: String },
    #[error("{0} cannot be used with {1}")]
    Incompatible(&'static str, &'static str),
    #[error(
        "malformed MachineMetadata item {0:?}; write key=value, and quote each of several on one line: \"a=1\" \"b=2\""
    )]
    Metadata(String),
    #[error("invalid Failover value {0:?}; use yes, no or fenced")]
    Failover(String),
    #[error(
        "Failover=yes cannot be used with {0}, which ties the unit to its machine; remove one of them"
    )]
    CannotMove(&'static str),
    #[error("MachineOf names {0} units, but a group holds at most {max}, this unit included; split the group", max = limits::GROUP)]
    TooManyPeers(usize),
    #[error("with its specifiers expanded, [X-Fleet] is over the limit of {} KiB; shorten it", limits::UNIT_TEXT / 1024)]
    TooLarge,
    #[error(
        "[X-Fleet] is past the limit of what can be checked quickly; use fewer and shorter patterns"
    )]
    TooIntricate,
    #[error("{0}")]
    Update(String),
    #[error("{0}")]
    Demand(String),
}

impl Rules {
    /// Reads the rules of a stored unit. What [`Rules::validate`] calls malformed is ignored.
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        Self::read(&Section {
            file,
            name: Some(name),
        })
    }

    fn read(section: &Section) -> Self {
        let machine_id = section.items(MACHINE_ID).into_iter().next();
        let global = section
            .items(GLOBAL)
            .last()
            .is_some_and(|item| is_true(item));
        let stated = section
            .items(FAILOVER)
            .last()
            .and_then(|item| Failover::parse(item));
        let failover = match stated.unwrap_or_default() {
            Failover::Yes if global || machine_id.is_some() => Failover::No,
            failover => failover,
        };
        let conflicts = section.items(CONFLICTS);
        let conflicts = conflicts.iter().flat_map(|item| item.split_whitespace());
        Self {
            machine_id,
            peers: section
                .items(MACHINE_OF)
                .iter()
                .map(|item| Peer::new(item))
                .collect(),
            conflicts: conflicts.map(Glob::new).collect(),
            replaces: section
                .items(REPLACES)
                .iter()
                .map(|item| Glob::new(item))
                .collect(),
            global,
            failover,
            demands: Demands::read(section).0,
            update: UpdateRules::read(section).0,
            metadata: MetadataRules::of(&section.items(METADATA)),
        }
    }

    /// Checks the rules of a unit that is about to be stored.
    pub fn validate(name: &UnitName, file: &UnitFile) -> Result<(), RulesError> {
        // A template has no instance yet, and `host=%i` must not be judged as `host=`.
        let section = Section {
            file,
            name: Some(name).filter(|name| !name.is_template()),
        };
        if section.expanded_size() > limits::UNIT_TEXT {
            return Err(RulesError::TooLarge);
        }
        if section.effort() > limits::UNIT_EFFORT {
            return Err(RulesError::TooIntricate);
        }
        let rules = Self::read(&section);
        rules.check_peers()?;
        rules.check_combinations()?;
        if let Some(fault) = Demands::read(&section)
            .1
            .or_else(|| Demands::contradiction(name, &rules))
        {
            return Err(RulesError::Demand(fault));
        }
        if let (_, Some(fault)) = UpdateRules::read(&section) {
            return Err(RulesError::Update(fault));
        }

        let malformed = |item: &String| !item.is_empty() && !metadata::is_well_formed(item);
        if let Some(item) = section.items(METADATA).into_iter().find(malformed) {
            return Err(RulesError::Metadata(item));
        }
        let mut stated = None;
        for item in section.items(FAILOVER) {
            stated = Some(Failover::parse(&item).ok_or(RulesError::Failover(item))?);
        }
        match stated {
            Some(Failover::Yes) if rules.global => Err(RulesError::CannotMove("Global")),
            Some(Failover::Yes) if rules.machine_id.is_some() => {
                Err(RulesError::CannotMove("MachineID"))
            }
            _ => Ok(()),
        }
    }

    /// A bound on the work of [`Rules::validate`], in steps of about a nanosecond.
    pub fn effort(name: &UnitName, file: &UnitFile) -> usize {
        let name = Some(name).filter(|name| !name.is_template());
        Section { file, name }.effort()
    }

    fn check_peers(&self) -> Result<(), RulesError> {
        let mut seen = BTreeSet::new();
        let peers: Vec<_> = self
            .peers
            .iter()
            .filter(|peer| seen.insert(*peer))
            .collect();
        if peers.len() >= limits::GROUP {
            return Err(RulesError::TooManyPeers(peers.len()));
        }
        // What is longer than any name could only make the matching slow.
        let items = peers.into_iter().map(Peer::to_string);
        for peer in items.filter(|item| item.len() <= UnitName::MAX_LEN) {
            let matching = |globs: &[Glob]| {
                globs
                    .iter()
                    .find(|glob| glob.matches(&peer))
                    .map(Glob::to_string)
            };
            if let Some(glob) = matching(&self.conflicts) {
                return Err(RulesError::PeerConflicts { peer, glob });
            }
            if let Some(glob) = matching(&self.replaces) {
                return Err(RulesError::PeerReplaced { peer, glob });
            }
        }
        Ok(())
    }

    fn check_combinations(&self) -> Result<(), RulesError> {
        let id = ("MachineID", self.machine_id.is_some());
        let peers = ("Peers", !self.peers.is_empty());
        let conflicts = ("Conflicts", !self.conflicts.is_empty());
        let global = ("Global", self.global);
        let replaces = ("Replaces", !self.replaces.is_empty());
        let exclusive = [
            (id, peers),
            (id, conflicts),
            (id, global),
            (id, replaces),
            (global, peers),
            (global, replaces),
            (conflicts, replaces),
        ];
        exclusive.into_iter().try_for_each(|pair| match pair {
            ((one, true), (other, true)) => Err(RulesError::Incompatible(one, other)),
            _ => Ok(()),
        })
    }

    pub(crate) fn known_keys() -> impl Iterator<Item = &'static str> {
        section::KEYS.iter().flat_map(|key| key.iter().copied())
    }

    /// The keys in `[X-Fleet]` that mean nothing, sorted, each once.
    pub fn unknown_keys(file: &UnitFile) -> Vec<String> {
        let keys: BTreeSet<_> = section::unknown_keys(file).collect();
        keys.into_iter().map(String::from).collect()
    }

    /// Whether `MachineID=` allows this machine. Without one, any machine will do.
    pub fn names_machine(&self, id: &MachineId) -> bool {
        self.machine_id
            .as_deref()
            .is_none_or(|wanted| wanted == id.as_str() || wanted == id.short())
    }

    /// Whether `Conflicts=` matches `other`. The caller also asks the other way round, and leaves
    /// out the unit itself.
    #[inline]
    pub fn conflicts_with(&self, other: &UnitName) -> bool {
        self.conflicts.iter().any(|glob| glob.matches_unit(other))
    }

    pub fn replaces(&self, other: &UnitName) -> bool {
        self.replaces.iter().any(|glob| glob.matches_unit(other))
    }
}

impl Peer {
    fn new(item: &str) -> Self {
        item.parse()
            .map_or_else(|_| Self::Matching(Glob::new(item)), Self::Unit)
    }

    pub fn matches(&self, name: &UnitName) -> bool {
        match self {
            Self::Unit(peer) => peer == name,
            Self::Matching(glob) => glob.matches(name.as_str()),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(name) => name.fmt(f),
            Self::Matching(glob) => glob.fmt(f),
        }
    }
}

impl Failover {
    fn parse(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().as_str() {
            "yes" | "true" | "on" | "1" => Some(Self::Yes),
            "no" | "false" | "off" | "0" => Some(Self::No),
            "fenced" => Some(Self::Fenced),
            _ => None,
        }
    }
}

/// fleet 1.0's truth, which unlike systemd's lacks `y`.
fn is_true(word: &str) -> bool {
    ["true", "yes", "1", "on", "t"]
        .iter()
        .any(|truth| word.eq_ignore_ascii_case(truth))
}
