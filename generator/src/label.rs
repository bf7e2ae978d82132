//! Shared text that is cheap to compare.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::{fmt, ops::Deref, sync::Arc};

/// Compares and hashes as its text does. The first bytes are kept beside the pointer, and settle
/// most comparisons: in a large cluster, fetching the text from memory is the greater cost.
#[derive(Clone)]
pub struct Label {
    head: u64,
    text: Arc<str>,
}

/// Up to eight first bytes of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start {
    head: u64,
    mask: u64,
}

#[inline]
fn head_of(bytes: impl Iterator<Item = u8>) -> u64 {
    let mut head = [0; 8];
    head.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
    u64::from_be_bytes(head)
}

impl Start {
    pub fn of(text: &str) -> Self {
        Self {
            head: head_of(text.bytes()),
            mask: head_of(text.bytes().map(|_| u8::MAX)),
        }
    }

    /// True if `label` starts with the text, and seldom otherwise.
    #[inline]
    pub fn may_begin(self, label: &Label) -> bool {
        label.head & self.mask == self.head
    }
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self {
            head: head_of(text.bytes()),
            text: text.into(),
        }
    }
}

impl Deref for Label {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.text
    }
}

impl Ord for Label {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match self.head.cmp(&other.head) {
            Ordering::Equal if !Arc::ptr_eq(&self.text, &other.text) => self.text.cmp(&other.text),
            settled => settled,
        }
    }
}

impl PartialOrd for Label {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Label {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head && (Arc::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Eq for Label {}

impl Hash for Label {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl serde::Serialize for Label {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_behave_as_their_texts() {
        let texts = [
            "",
            "a",
            "a\0",
            "ab",
            "b",
            "é",
            "1234567",
            "12345678",
            "12345678a",
            "12345678b",
        ];
        for (a, b) in texts.iter().flat_map(|a| texts.map(|b| (*a, b))) {
            let (left, right) = (Label::from(a), Label::from(b));
            assert_eq!(
                (left.cmp(&right), left == right),
                (a.cmp(b), a == b),
                "{a:?} {b:?}"
            );
            assert!(
                Start::of(a).may_begin(&right) || !b.starts_with(a),
                "{a:?} {b:?}"
            );
        }
        assert!(!Start::of("ab").may_begin(&Label::from("ac")));
    }
}
