//! Secrets: their names, how a unit asks for one, and what a machine makes of that.
//!
//! A unit carries a name and a generation, and never the value.

pub mod api;
pub mod records;

use crate::{Content, Rules, RulesVersion, Unit, UnitFile, UnitName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

/// Has this machine's key, and the credentials that its units load.
pub const SECRETS_DIR: &str = "/var/lib/fleet/secrets";
/// Of a secret or a variable. The two must fit in one file name.
pub const LONGEST_NAME: usize = 100;

/// Names one value of a secret. It is the time at which the value was first set, in milliseconds,
/// so that a machine which meets another store never takes one value for another.
pub type Generation = u64;

/// The generation of each secret that a version names. One that is not set has none.
pub type Pins = BTreeMap<SecretName, Generation>;

/// It is safe in a key of the store, in a file name and in a unit file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl SecretName {
    pub const RULE: &str = "name a secret with up to 100 letters, digits, '-', '_' and '.', \
                            beginning with a letter or a digit";

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SecretName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_valid = name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_plain);
        is_valid.then_some(Self(name)).ok_or(Self::RULE)
    }
}

impl FromStr for SecretName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An item of `Secret=`, or with a variable one of `SecretEnvironment=`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretUse {
    pub name: SecretName,
    pub variable: Option<String>,
}

impl SecretUse {
    /// Its name in `$CREDENTIALS_DIRECTORY`. No secret and no `File=` has an `@` in its name.
    pub fn credential(&self) -> String {
        match &self.variable {
            Some(variable) => format!("{variable}@env"),
            None => self.name.to_string(),
        }
    }

    /// The file in [`SECRETS_DIR`] that has the credential, encrypted.
    pub fn file(&self, generation: Generation) -> String {
        match &self.variable {
            Some(variable) => format!("{}@{generation}@{variable}", self.name),
            None => format!("{}@{generation}", self.name),
        }
    }

    /// What the credential holds: the value, or a file for `EnvironmentFile=`. `None` if no variable
    /// can have the value. systemd would write such a one to the journal, as it refuses it.
    pub fn contents(&self, value: &[u8]) -> Option<Vec<u8>> {
        let Some(variable) = &self.variable else {
            return Some(value.to_vec());
        };
        let mut line = format!("{variable}=\"");
        for c in std::str::from_utf8(value).ok()?.chars() {
            match c {
                '\0' | '\u{fdd0}'..='\u{fdef}' => return None,
                _ if u32::from(c) & 0xfffe == 0xfffe => return None,
                '\\' | '"' | '$' | '`' => line.extend(['\\', c]),
                _ => line.push(c),
            }
        }
        Some((line + "\"\n").into_bytes())
    }
}

fn named_in(name: &UnitName, file: &UnitFile) -> BTreeSet<SecretName> {
    let rules = Rules::of(name, file);
    let uses = rules.assets.secrets.iter();
    uses.map(|it| it.name.clone()).collect()
}

impl Content {
    /// The secrets that it names, set or not.
    pub fn secrets(&self, name: &UnitName) -> BTreeSet<SecretName> {
        match self.extras.rules >= RulesVersion::ASSETS {
            true => named_in(name, &self.file()),
            false => BTreeSet::new(),
        }
    }

    /// Gives it these generations of the secrets that it names, whatever it had.
    pub fn pin(&mut self, name: &UnitName, current: &Pins) {
        let pin = |secret: SecretName| current.get(&secret).map(|it| (secret, *it));
        self.extras.secrets = self.secrets(name).into_iter().filter_map(pin).collect();
    }

    /// As the history and an export have it. They bring back a text, and never an old secret.
    pub fn unpinned(mut self) -> Self {
        self.extras.secrets.clear();
        self
    }
}

impl Unit {
    /// The secrets that it names, set or not.
    pub fn secrets(&self, name: &UnitName) -> BTreeSet<SecretName> {
        match self.extras.rules >= RulesVersion::ASSETS {
            true => named_in(name, &self.file()),
            false => BTreeSet::new(),
        }
    }

    /// A secret without which no machine takes this version.
    pub fn missing_secret(&self, name: &UnitName) -> Option<SecretName> {
        let mut named = self.secrets(name).into_iter();
        named.find(|it| !self.extras.secrets.contains_key(it))
    }

    /// Whether at most the generations of their secrets differ.
    pub fn has_files_of(&self, other: &Self) -> bool {
        self.has_content_of(other)
            || (self.extras.secrets != other.extras.secrets
                && self.content().unpinned() == other.content().unpinned())
    }
}
