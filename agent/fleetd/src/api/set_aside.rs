//! Lets a read go on past a record that cannot be read, and say so.

use super::view::View;
use crate::http::reply::{self, Failure, Response};
use crate::schema::Key;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;

/// A header is no place for a long list.
const NAMED: usize = 3;

/// The keys of the records that an answer had to do without.
#[derive(Debug, Default)]
pub struct SetAside(BTreeSet<String>);

impl SetAside {
    /// The record, or `None` if it is absent or cannot be read.
    pub fn get<T: DeserializeOwned>(&mut self, view: &View, key: &Key) -> Option<T> {
        view.get(key).unwrap_or_else(|_| {
            self.0.insert(key.to_string());
            None
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The answer, with a warning that names them if there are any.
    pub fn warn(&self, mut response: Response) -> Response {
        if let Some(words) = self.words() {
            reply::warn(&mut response, &words);
        }
        response
    }

    /// For when nothing is left to answer with.
    pub fn failure(&self) -> Option<Failure> {
        self.words().map(Failure::unavailable)
    }

    fn words(&self) -> Option<String> {
        let mut keys: Vec<String> = self.0.iter().take(NAMED).cloned().collect();
        if let more @ 1.. = self.0.len() - keys.len() {
            keys.push(format!("and {more} more"));
        }
        let keys = Some(keys.join(", ")).filter(|keys| !keys.is_empty())?;
        Some(format!(
            "records that cannot be read are set aside: {keys}; `fleetctl health` says what to do"
        ))
    }
}

impl FromIterator<String> for SetAside {
    fn from_iter<Keys: IntoIterator<Item = String>>(keys: Keys) -> Self {
        Self(keys.into_iter().collect())
    }
}

/// For a request about the very record that cannot be read.
pub fn unreadable(key: &str, error: &str) -> Failure {
    Failure::unavailable(format!(
        "the store's record {key} cannot be read ({error}); restore or delete that key"
    ))
}
