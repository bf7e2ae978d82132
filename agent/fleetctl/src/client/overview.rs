//! The calls that show the cluster at a glance.

use super::error::Error;
use super::http::{Client, Result, encode};
use fleet_model::MachineId;
use fleet_model::overview::{Filter, Overview};
use fleet_model::usage::{Sample, Timers};
use std::time::Duration;

impl Client {
    pub fn overview(&self, filter: &Filter) -> Result<Overview> {
        self.read(&route(filter), None, 0).map_err(name_older_agent)
    }

    /// Waits up to `wait` for the cluster to differ from the overview with this `revision`.
    pub fn overview_after(
        &self,
        filter: &Filter,
        revision: u64,
        wait: Duration,
    ) -> Result<Overview> {
        let route = format!(
            "{}&after={revision}&waitMs={}",
            route(filter),
            wait.as_millis()
        );
        let answer = self.read_within(&route, None, self.timeout.map(|limit| limit + wait));
        answer.map_err(name_older_agent)
    }

    pub fn usage(&self, machine: &MachineId) -> Result<Sample> {
        self.read(&format!("/usage/{machine}"), None, 0)
    }

    pub fn timers(&self, machine: &MachineId) -> Result<Timers> {
        self.read(&format!("/timers/{machine}"), None, 0)
    }
}

fn route(filter: &Filter) -> String {
    let mut pairs = vec![format!("units={}", !filter.only_machines)];
    pairs.extend((filter.patterns.iter()).map(|it| format!("unit={}", encode(it.as_str()))));
    pairs.extend(filter.machines.iter().map(|id| format!("machine={id}")));
    pairs.extend(
        filter
            .owners
            .iter()
            .map(|it| format!("owner={}", encode(it))),
    );
    pairs.extend(filter.only_failed.then(|| "failed=true".to_owned()));
    format!("/overview?{}", pairs.join("&"))
}

fn name_older_agent(error: Error) -> Error {
    match error {
        Error::Refused { code: 404, .. } => Error::Refused {
            code: 404,
            message: "this agent is too old to give an overview; upgrade fleet-node on its \
                      machine, or ask another, or use `fleetctl list-units`"
                .into(),
        },
        other => other,
    }
}
