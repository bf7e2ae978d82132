//! The query of a URL.

use percent_encoding::percent_decode_str;

#[derive(Debug, Default)]
pub struct Query(String);

impl Query {
    pub fn of(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// Every value of `key`, decoded.
    pub fn values(&self, key: &'static str) -> impl Iterator<Item = String> {
        let pairs = self.0.split('&');
        pairs
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .filter(move |(name, _)| *name == key)
            .map(|(_, value)| decode(value))
    }

    /// The first value of `key`, unless that is empty.
    pub fn get(&self, key: &'static str) -> Option<String> {
        self.values(key).next().filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, key: &'static str) -> bool {
        self.get(key).is_some_and(|value| value == "true")
    }
}

/// Undoes the percent-encoding of one part of a URL.
pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
