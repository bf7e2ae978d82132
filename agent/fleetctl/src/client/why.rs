//! The calls that show why: logs, explanations, health and events.

use super::{Client, Result, json};
use fleet_model::logs::{self, Logs};
use serde::{Serialize, de::DeserializeOwned};
use std::time::Duration;

impl Client {
    /// A unit's journal on one machine, read by that machine's agent.
    pub fn logs(&self, request: &logs::Request) -> Result<Logs> {
        self.ask("/logs", request, request.wait_ms)
    }

    /// A request that changes nothing, and whose answer may take `wait_ms` longer.
    fn ask<T: DeserializeOwned>(
        &self,
        route: &str,
        request: &impl Serialize,
        wait_ms: Option<u64>,
    ) -> Result<T> {
        let wait = Duration::from_millis(wait_ms.unwrap_or(0));
        let silence = self.timeout.map(|limit| limit + wait);
        self.decode(self.send(route, Some(&json(request)?), silence)?)
    }
}
