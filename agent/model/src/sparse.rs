//! Parts of a record that are mostly empty.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Behaves as a `T`, but takes one word while it is empty, and its clones share the rest. An agent
/// holds several copies of each unit.
#[derive(Clone, Debug, Default)]
pub struct Sparse<T>(Option<Arc<T>>);

pub trait Empty: Clone + PartialEq + 'static {
    fn empty() -> &'static Self;
}

impl<T: Empty> Sparse<T> {
    pub fn is_empty(&self) -> bool {
        **self == *T::empty()
    }
}

impl<T: Empty> From<T> for Sparse<T> {
    fn from(value: T) -> Self {
        Self((value != *T::empty()).then(|| Arc::new(value)))
    }
}

impl<T: Empty> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::empty())
    }
}

impl<T: Empty> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(self.0.get_or_insert_with(|| Arc::new(T::empty().clone())))
    }
}

impl<T: Empty> PartialEq for Sparse<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other) || **self == **other
    }
}

impl<T: Empty + Eq> Eq for Sparse<T> {}

impl<T: Empty + Serialize> Serialize for Sparse<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(to)
    }
}

impl<'de, T: Empty + Deserialize<'de>> Deserialize<'de> for Sparse<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(from).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::DeployMetadata;

    #[test]
    fn a_change_leaves_the_clones_alone_and_can_be_undone() {
        let mut book = Sparse::from(DeployMetadata::default());
        book.earlier = 1;
        let copy = book.clone();
        book.earlier = 0;
        assert_eq!(copy.earlier, 1);
        assert!(book.is_empty() && book == Sparse::default() && book != copy);
    }
}
