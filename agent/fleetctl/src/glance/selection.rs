//! The units and the machines that a command is asked to show.

use crate::client::Client;
use crate::{machines, out};
use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use fleet_model::overview::{Filter, MachineRow, Overview};
use fleet_model::{Glob, MachineId};

#[derive(Debug, clap::Args)]
pub struct Selection {
    /// Only these units. The type may be left out, and a template stands for its instances
    #[arg(value_name = "GLOB", value_parser = Glob::checked)]
    patterns: Vec<Glob>,
    /// Only on the machine with this hostname, or whose id starts with this; may be repeated
    #[arg(long, value_name = "MACHINE")]
    machine: Vec<String>,
    /// Only the units that `apply` made from the directory of this name; may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    owner: Vec<String>,
}

impl Selection {
    pub fn filter(&self, client: &Client) -> Result<Filter> {
        let rows = match self.machine.is_empty() {
            true => Vec::new(),
            false => overview(client, &only_machines())?.machines,
        };
        let machines = self.machine.iter().map(|typed| machine(&rows, typed));
        Ok(Filter {
            patterns: self.patterns.clone(),
            machines: machines.collect::<Result<_>>()?,
            owners: self.owner.iter().cloned().collect(),
            ..Filter::default()
        })
    }

    /// An empty table must not hide a typing error.
    pub fn note_if_none(&self, found: usize, what: &str) {
        if found == 0 && self.names_units() {
            out::note(format_args!(
                "No {what} matches; `fleetctl ps` shows all units"
            ));
        }
    }

    /// Whether it asks for some units only, wherever they are.
    pub fn names_units(&self) -> bool {
        !self.patterns.is_empty() || !self.owner.is_empty()
    }
}

pub fn overview(client: &Client, filter: &Filter) -> Result<Overview> {
    (client.overview(filter)).context("Error retrieving the overview")
}

pub fn only_machines() -> Filter {
    Filter {
        only_machines: true,
        ..Filter::default()
    }
}

/// It may be absent.
fn machine(rows: &[MachineRow], typed: &str) -> Result<MachineId> {
    let has_address = |row: &&MachineRow| row.address.as_deref() == Some(typed);
    if let [row] = Vec::from_iter(rows.iter().filter(has_address))[..] {
        return Ok(row.machine.id.clone());
    }
    let found = machines::find_named(typed, rows.iter().map(|row| &row.machine));
    let refusal = |error| anyhow!("Cannot show {typed:?}: {error}; see `fleetctl machines`");
    found.cloned().map_err(refusal)
}
