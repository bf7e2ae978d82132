//! `endpoints`: where the ready copies of a unit serve.

use crate::client::Client;
use crate::format::{self, Format};
use crate::{named, out};
use anyhow::{Context, Result};

#[derive(Debug, clap::Args)]
pub struct Endpoints {
    /// A unit, or a template for all of its instances
    unit: String,
    /// The name of a port [default: the unit's first]
    port: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn endpoints(client: &Client, Endpoints { unit, port, format }: &Endpoints) -> Result<()> {
    let name = named::any(client, unit)?;
    let list = client.endpoints(&name, port.as_deref());
    let list = list.context("Error retrieving endpoints")?;
    if format.is_json() {
        return format::json(&list);
    }
    list.endpoints.iter().for_each(out::line);
    if list.endpoints.is_empty() {
        out::note(format_args!(
            "No copy of {name} is ready; see `fleetctl explain {name}`"
        ));
    }
    Ok(())
}
