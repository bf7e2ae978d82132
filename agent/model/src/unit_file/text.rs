//! A unit's canonical text, and the hash that identifies it.

use super::UnitFile;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, str::FromStr, sync::Arc};

/// The SHA-1 of a unit's canonical text, as in fleet 1.0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Hash([u8; 20]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha1_smol::Sha1::from(bytes).digest().bytes())
    }

    /// The first seven digits, which tables show.
    pub fn short(&self) -> String {
        let mut digits = self.to_string();
        digits.truncate(7);
        digits
    }
}

impl FromStr for Hash {
    type Err = String;

    fn from_str(hex: &str) -> Result<Self, String> {
        let invalid = || format!("{hex:?} is not a unit hash, which has 40 hex digits");
        let mut digits = hex.chars().map(|c| c.to_digit(16));
        let mut bytes = [0; 20];
        for byte in &mut bytes {
            let mut digit = || digits.next().flatten().ok_or_else(invalid);
            *byte = (digit()? * 16 + digit()?) as u8;
        }
        match digits.next() {
            None => Ok(Self(bytes)),
            Some(_) => Err(invalid()),
        }
    }
}

impl TryFrom<String> for Hash {
    type Error = String;

    fn try_from(hex: String) -> Result<Self, String> {
        hex.parse()
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, rest @ ..] = self.0;
        let (head, rest) = (u32::from_be_bytes([a, b, c, d]), u128::from_be_bytes(rest));
        write!(f, "{head:08x}{rest:032x}")
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text of a unit as it is stored, hashed, printed by `fleetctl cat` and given to systemd.
/// Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitText {
    hash: Hash,
    text: Arc<str>,
}

impl UnitText {
    /// Takes text that is already stored as it is, so that its hash can never change.
    pub fn stored(text: impl Into<Arc<str>>) -> Self {
        let text = text.into();
        Self {
            hash: Hash::of(text.as_bytes()),
            text,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn shared(&self) -> Arc<str> {
        Arc::clone(&self.text)
    }

    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// The options in the text. Lines that make no sense are skipped.
    pub fn file(&self) -> UnitFile {
        UnitFile::lenient(&self.text)
    }
}

impl Serialize for UnitText {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for UnitText {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(Self::stored)
    }
}
