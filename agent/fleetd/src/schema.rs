//! The keys of the store, which [`fleet_protocol::schema`] lists.

pub use fleet_protocol::schema::*;

#[cfg(test)]
pub(crate) mod tests;
