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

const KEYS: [Key; 7] = [
    MACHINE_ID, MACHINE_OF, CONFLICTS, METADATA, GLOBAL, REPLACES, FAILOVER,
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
        let longest = self.name.map_or(0, |name| name.as_str().len());
        let values = self.file.section(SECTION).map(|(_, value)| value);
        values
            .map(|value| value.len() + value.matches('%').count() * longest)
            .sum()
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
