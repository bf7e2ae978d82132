//! The calls behind `drain`, `undrain`, `rebalance` and `set-metadata`.

use super::http::{Client, HEARTBEAT, Result, json};
use fleet_model::cluster::{Roster, RosterEntry};
use fleet_model::moves::{Follow, Forecast, News, Rebalancing, SetMetadata};
use fleet_model::{MachineId, api};

/// For its answer the agent reads the whole cluster, which gets as long as this many units do.
pub(super) const WHOLE_CLUSTER: usize = 300;

impl Client {
    pub fn drained(&self) -> Result<Vec<MachineId>> {
        self.read("/drain", None, 0)
            .map(|drained: api::Machines| drained.machines)
    }

    /// Empty unless `fleetd init` made the cluster.
    pub fn roster(&self) -> Result<Vec<RosterEntry>> {
        self.read("/cluster", None, 0)
            .map(|roster: Roster| roster.machines)
    }

    /// Safe to send twice, like a read.
    pub fn drain(&self, machines: Vec<MachineId>) -> Result<Follow> {
        self.read("/drain", Some(&json(&api::Machines { machines })?), 0)
    }

    pub fn preview_drain(&self, machines: Vec<MachineId>) -> Result<Forecast> {
        let body = json(&api::Machines { machines })?;
        self.read("/preview-drain", Some(&body), WHOLE_CLUSTER)
    }

    pub fn undrain(&self, machines: Vec<MachineId>) -> Result<()> {
        self.post_machines("/undrain", machines)
    }

    /// A second request joins the rebalance that the first began.
    pub fn rebalance(&self, dry_run: bool) -> Result<Rebalancing> {
        self.read("/rebalance", (!dry_run).then_some(b"{}"), WHOLE_CLUSTER)
    }

    pub fn set_metadata(&self, request: &SetMetadata, dry_run: bool) -> Result<Forecast> {
        let route = if dry_run {
            "/preview-metadata"
        } else {
            "/set-metadata"
        };
        self.read(route, Some(&json(request)?), WHOLE_CLUSTER)
    }

    /// The news, with a `None` for each heartbeat.
    pub fn moves(&self, follow: &Follow) -> Result<impl Iterator<Item = Result<Option<News>>>> {
        let silence = self.limit(WHOLE_CLUSTER).map(|limit| limit + HEARTBEAT);
        Ok(self.json_lines(self.send("/moves", Some(&json(follow)?), silence)?))
    }
}
