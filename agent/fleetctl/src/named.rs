//! Finds the unit or the template that a person means.

use crate::client::Client;
use crate::units::{self, Argument};
use anyhow::{Context, Result};
use fleet_model::UnitName;

pub fn existing(client: &Client, typed: &str) -> Result<UnitName> {
    units::unit_or_template(client, typed)?.with_context(|| {
        format!("Unit {typed} not found; `fleetctl list-unit-files` shows the units")
    })
}

/// It need not exist.
pub fn any(client: &Client, typed: &str) -> Result<UnitName> {
    let found = units::unit_or_template(client, typed)?;
    Ok(found.unwrap_or(Argument::parse(typed)?.name))
}
