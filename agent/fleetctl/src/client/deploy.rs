//! The calls about deployments, their history and their endpoints.

use super::http::{Client, Result, encode, json};
use fleet_model::UnitName;
use fleet_model::deploy::{Deployed, History, RolloutState};
use fleet_model::serving::Endpoints;
use serde::Serialize;
use std::time::Duration;

/// How long the agent may hold back the answer about a rollout that has not changed.
const LONG_POLL: Duration = Duration::from_secs(10);
/// One template may stand for this many units.
const MANY_UNITS: usize = 1000;

impl Client {
    pub fn deploy(&self, route: &str, request: &impl Serialize) -> Result<Deployed> {
        let answer = self.send(route, Some(&json(request)?), self.limit(MANY_UNITS))?;
        let deployed: Deployed = self.decode(answer)?;
        crate::warnings::show_new(&deployed.warnings);
        Ok(deployed)
    }

    pub fn history(&self, name: &UnitName, diff: bool) -> Result<History> {
        let query = if diff { "?diff=true" } else { "" };
        self.read(
            &format!("/history/{}{query}", encode(name.as_str())),
            None,
            0,
        )
    }

    pub fn endpoints(&self, name: &UnitName, port: Option<&str>) -> Result<Endpoints> {
        let query: String = port
            .iter()
            .map(|it| format!("?port={}", encode(it)))
            .collect();
        self.read(
            &format!("/endpoints/{}{query}", encode(name.as_str())),
            None,
            0,
        )
    }

    /// Waits a while for a revision other than `after`.
    pub fn rollout(&self, name: &str, after: Option<u64>) -> Result<RolloutState> {
        let query = after
            .map(|revision| format!("?after={revision}"))
            .unwrap_or_default();
        let route = format!("/rollouts/{}{query}", encode(name));
        self.decode(self.send(&route, None, self.timeout.map(|limit| limit + LONG_POLL))?)
    }
}
