//! Records read from the store, by key.

use crate::schema::{self, Key};
use crate::store::{self, Entry, Guard, Listing, Range, Revision};
use fleet_model::{MachineId, Overrides};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::ops::Bound;

#[derive(Default)]
pub struct View {
    /// Of the first read; [`View::add`] may bring newer records.
    pub revision: Revision,
    entries: BTreeMap<String, (Vec<u8>, Revision)>,
}

impl From<Listing> for View {
    fn from(listing: Listing) -> Self {
        let entries = listing.entries.into_iter();
        let keyed = |entry: Entry| (entry.key, (entry.value, entry.revision));
        Self {
            revision: listing.revision,
            entries: entries.map(keyed).collect(),
        }
    }
}

impl View {
    /// Takes in the records of a later read.
    pub fn extend(&mut self, later: Self) {
        self.entries.extend(later.entries);
    }

    pub fn has(&self, key: &Key) -> bool {
        self.entries.contains_key(&key.to_string())
    }

    pub fn raw(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key).map(|(value, _)| &**value)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> store::Result<Option<T>> {
        let key = key.to_string();
        let entry = self.entries.get(&key);
        entry
            .map(|(value, _)| schema::decode(&key, value))
            .transpose()
    }

    /// Holds while the key is as it was read.
    pub fn unchanged(&self, key: &Key) -> Guard {
        self.unchanged_at(key.to_string())
    }

    pub fn unchanged_at(&self, key: String) -> Guard {
        let revision = self.entries.get(&key).map_or(0, |(_, revision)| *revision);
        Guard::WrittenAt(key, revision)
    }

    pub fn raw_keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let keys = self.entries.range::<str, _>(from).map(|(key, _)| &**key);
        keys.take_while(move |key| key.starts_with(prefix))
    }

    pub fn keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = Key> {
        self.raw_keys(prefix).filter_map(Key::parse)
    }

    pub fn is_drained(&self, id: &MachineId) -> store::Result<bool> {
        let overrides = self.get::<Overrides>(&Key::Overrides(id.clone()))?;
        Ok(overrides.is_some_and(|overrides| overrides.drained))
    }

    pub fn is_present(&self, id: &MachineId) -> bool {
        self.has(&Key::Machine(id.clone()))
    }
}

pub fn at(key: Key) -> Range {
    Range::Key(key.to_string())
}

pub fn under(prefix: impl Into<String>) -> Range {
    Range::Prefix(prefix.into())
}

pub fn keys_under(prefix: impl Into<String>) -> Range {
    Range::KeysUnder(prefix.into())
}
