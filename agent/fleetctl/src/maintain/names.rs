//! Finds the machines that a person names, and names them in the output.

use crate::client::Client;
use crate::machines;
use anyhow::{Context, Result, bail};
use fleet_model::{MachineId, api::Machine};
use std::collections::BTreeMap;

/// The machines that are present.
pub struct Names(BTreeMap<MachineId, Machine>);

impl Names {
    pub fn read(client: &Client) -> Result<Self> {
        let all = client.machines().context("Error retrieving the machines")?;
        if let Some(why) = client.stale() {
            bail!("Error retrieving the machines: {why}");
        }
        Ok(Self(
            all.into_iter()
                .map(|machine| (machine.id.clone(), machine))
                .collect(),
        ))
    }

    /// `absent` are machines that may be meant too.
    pub fn find(&self, client: &Client, typed: &str, absent: &[MachineId]) -> Result<MachineId> {
        let found = machines::id_for(client, typed).and_then(|id| {
            // The agent knows of more absent machines than any list shows.
            let whole = id.len() == 32 && id.chars().all(|c| c.is_ascii_hexdigit());
            let listed = machines::resolve(&id, self.0.keys().chain(absent)).cloned();
            listed.or_else(|error| id.parse().ok().filter(|_| whole).ok_or(error))
        });
        found.map_err(|error| {
            anyhow::anyhow!(
                "Unable to find machine {typed:?}: {error}. See `fleetctl list-machines`; one \
                 that is away needs its whole id"
            )
        })
    }

    pub fn of(&self, id: &MachineId) -> String {
        let present = self
            .0
            .get(id)
            .map(|machine| machines::label(machine, false));
        present.unwrap_or_else(|| machines::id_label(id, false))
    }

    pub fn list(&self, ids: &[MachineId]) -> String {
        ids.iter()
            .map(|id| self.of(id))
            .collect::<Vec<_>>()
            .join(", ")
    }
}
