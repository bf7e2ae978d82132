//! What a newer release wrote, and this one carries along without acting on it.
//!
//! Each record that another agent may rewrite has an [`UnknownFields`], and each stored enum an
//! `Other` variant. A variant does not grow: one that needs another field gets another name.

use crate::sparse::{Empty, Sparse};
use serde_json::{Map, Value};
use std::sync::LazyLock;

/// The fields of a record that this release has no name for.
pub type UnknownFields = Sparse<Map<String, Value>>;

/// A value of an enum whose variants are plain words.
pub type UnknownWord = arrayvec::ArrayString<32>;

/// A value of an enum whose variants have fields, as its JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnknownValue(Box<str>);

impl Empty for Map<String, Value> {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        &EMPTY
    }
}

impl serde::Serialize for UnknownValue {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let value: Value = serde_json::from_str(&self.0).map_err(serde::ser::Error::custom)?;
        value.serialize(to)
    }
}

impl<'de> serde::Deserialize<'de> for UnknownValue {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(Value::deserialize(from)?.to_string().into()))
    }
}
