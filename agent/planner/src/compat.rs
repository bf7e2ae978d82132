//! The names that earlier releases had for public items.

#[deprecated = "renamed to `StoreObservation`"]
pub type Showing<'a> = crate::trust::StoreObservation<'a>;
