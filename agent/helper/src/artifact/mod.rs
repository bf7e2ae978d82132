//! Fetching and unpacking a unit's code.

pub mod layout;
