//! The keys of `[X-Fleet]`, and fleet 1.0's way of splitting and expanding their values.

use crate::{UnitFile, UnitName};

const SECTION: &str = "X-Fleet";

/// A key's name, followed by its legacy aliases.
type Key = &'static [&'static str];

pub const MACHINE_ID: Key = &[
    "MachineID",
    "X-ConditionMachineID",
    "X-ConditionMachineBootID",
];
pub const MACHINE_OF: Key = &["MachineOf", "X-ConditionMachineOf"];
pub const CONFLICTS: Key = &["Conflicts", "X-Conflicts"];
pub const METADATA: Key = &["MachineMetadata", "X-ConditionMachineMetadata"];
pub const GLOBAL: Key = &["Global"];
pub const REPLACES: Key = &["Replaces"];
pub const FAILOVER: Key = &["Failover"];
pub const INSTANCES: Key = &["Instances"];
pub const UPDATE_BATCH: Key = &["UpdateBatch"];
pub const READY_SEC: Key = &["ReadySec"];
pub const FILE: Key = &["File"];
pub const SPREAD: Key = &["Spread"];
pub const RESERVE_MEMORY: Key = &["ReserveMemory"];
pub const RESERVE_CPU: Key = &["ReserveCPU"];
pub const MOVE_AFTER_FAILURES: Key = &["MoveAfterFailures"];

pub const KEYS: &[Key] = &[
    SPREAD,
    RESERVE_MEMORY,
    RESERVE_CPU,
    MOVE_AFTER_FAILURES,
    MACHINE_ID,
    MACHINE_OF,
    CONFLICTS,
    METADATA,
    GLOBAL,
    REPLACES,
    FAILOVER,
    INSTANCES,
    UPDATE_BATCH,
    READY_SEC,
    FILE,
];

/// The `[X-Fleet]` section of one unit.
pub struct Section<'a> {
    pub file: &'a UnitFile,
    /// The name that specifiers stand for. With `None` they stay as they are.
    pub name: Option<&'a UnitName>,
}

impl Section<'_> {
    /// The items under the key's own name, then those under each alias.
    pub fn items(&self, key: Key) -> Vec<String> {
        key.iter()
            .flat_map(|spelling| self.file.values(SECTION, spelling))
            .flat_map(split)
            .map(|item| self.expand(item))
            .collect()
    }

    /// An upper bound on the bytes in all items, found without expanding them.
    pub fn expanded_size(&self) -> usize {
        let values = self.file.section(SECTION);
        values.map(|(_, value)| self.size(value)).sum()
    }

    /// Each byte is copied, each word may become a glob, and each glob is tried on each peer.
    pub fn effort(&self) -> usize {
        let (mut reading, mut peers, mut globs) = (0, 0, 0_usize);
        for (key, value) in self.file.section(SECTION) {
            let size = self.size(value);
            reading += 16 * size + 1024 * value.split_whitespace().count().max(1);
            if MACHINE_OF.contains(&key) {
                peers += size;
            } else if CONFLICTS.contains(&key) || REPLACES.contains(&key) {
                globs += size;
            }
        }
        globs.saturating_mul(peers).saturating_add(reading)
    }

    fn size(&self, value: &str) -> usize {
        let longest = self.name.map_or(0, |name| name.as_str().len());
        value.len() + value.matches('%').count() * longest
    }

    fn expand(&self, item: String) -> String {
        match self.name {
            Some(name) if item.contains('%') => item
                .replace("%n", name.as_str())
                .replace("%N", name.stem())
                .replace("%p", name.prefix())
                .replace("%i", name.instance().unwrap_or_default()),
            _ => item,
        }
    }
}

pub fn unknown_keys(file: &UnitFile) -> impl Iterator<Item = &str> {
    let names = file.section(SECTION).map(|(name, _)| name);
    names.filter(|name| !KEYS.iter().any(|key| key.contains(name)))
}

/// A value is a list only if it starts and ends with a quote.
fn split(value: &str) -> Vec<String> {
    if !(value.starts_with('"') && value.ends_with('"')) {
        return vec![value.into()];
    }
    let mut quoted = false;
    let separates = |c: char| {
        quoted ^= c == '"';
        !quoted && (c == ' ' || c == '\t')
    };
    let items = value.split(separates).filter(|item| !item.is_empty());
    items.map(|item| item.replace('"', "")).collect()
}
