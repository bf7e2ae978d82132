//! The calls that list and change units, end holds, and make and restore backups.

use super::error::Error;
use super::http::{Client, HEARTBEAT, Result, encode, json};
use anyhow::bail;
use fleet_model::{MachineId, UnitName, api, backup, trigger};
use std::collections::BTreeMap;
use std::time::Duration;

/// Units as the cluster has them.
pub type Units = BTreeMap<UnitName, api::Unit>;

impl Client {
    /// Fails on a stale answer, in which no holds would pass for none.
    pub fn holds(&self) -> anyhow::Result<Vec<api::MachineHold>> {
        let holds = self.reasons()?.holds;
        match self.stale() {
            Some(why) => bail!("{why}"),
            None => Ok(holds),
        }
    }

    pub fn units(&self) -> Result<Vec<api::Unit>> {
        self.list("/units?all=true", |page: api::UnitPage| {
            (page.units, page.next_page_token)
        })
    }

    pub fn states(&self, only: Option<&UnitName>) -> Result<Vec<api::UnitState>> {
        let filter = only.map(|name| format!("&unitName={}", encode(name.as_str())));
        let route = format!("/state?all=true{}", filter.unwrap_or_default());
        self.list(&route, |page: api::StatePage| {
            (page.states, page.next_page_token)
        })
    }

    pub fn machines(&self) -> Result<Vec<api::Machine>> {
        self.list("/machines?all=true", |page: api::MachinePage| {
            (page.machines, page.next_page_token)
        })
    }

    pub fn reasons(&self) -> Result<api::Reasons> {
        self.read("/reasons", None, 0)
    }

    pub fn lookup(&self, mut names: Vec<UnitName>) -> Result<Units> {
        names.sort();
        names.dedup();
        let count = names.len();
        let found: api::Found =
            self.read("/lookup", Some(&json(&api::Lookup { names })?), count)?;
        Ok(found
            .units
            .into_iter()
            .map(|unit| (unit.name.clone(), unit))
            .collect())
    }

    /// Never sent twice: a second restart or start is not the same as one.
    pub fn batch(&self, changes: Vec<api::Change>) -> Result<Vec<api::Receipt>> {
        let count = changes.len();
        let body = json(&api::Batch { changes })?;
        let accepted: api::Accepted =
            self.decode(self.send("/batch", Some(&body), self.limit(count))?)?;
        if accepted.receipts.len() != count {
            return Err(Error::Garbled(format!(
                "{} receipts for {count} changes",
                accepted.receipts.len()
            )));
        }
        crate::warnings::show_new(&accepted.warnings);
        Ok(accepted.receipts)
    }

    /// Never sent twice either.
    pub fn trigger(&self, request: &trigger::Request) -> Result<trigger::Triggered> {
        self.decode(self.send("/trigger", Some(&json(request)?), self.timeout)?)
    }

    /// The updates on `goals`, with a `None` for each heartbeat. Silence is an error after
    /// `--request-timeout`, or after `patience` if that is shorter.
    pub fn wait(
        &self,
        goals: Vec<api::Goal>,
        patience: Option<Duration>,
    ) -> Result<impl Iterator<Item = Result<Option<api::Update>>>> {
        let silence = self.limit(goals.len()).into_iter().chain(patience).min();
        let body = json(&api::Wait { goals })?;
        let response = self.send("/wait", Some(&body), silence.map(|limit| limit + HEARTBEAT))?;
        Ok(self.json_lines(response))
    }

    pub fn accept_store(&self, machines: Vec<MachineId>) -> Result<()> {
        self.post_machines("/accept-store", machines)
    }

    pub fn forget_machines(&self, machines: Vec<MachineId>) -> Result<()> {
        self.post_machines("/forget-machines", machines)
    }

    /// Also says whether it is whole. The agent warns of each record that it leaves out.
    pub fn export(&self) -> Result<(Vec<u8>, bool)> {
        let response = self.send("/export?partial=true", None, self.timeout)?;
        let is_whole = !response.headers().contains_key(api::WARNING_HEADER);
        Ok((self.whole(response)?, is_whole))
    }

    /// Safe to send twice, like a read.
    pub fn import(&self, step: &backup::Import) -> Result<backup::Imported> {
        let items = step.units.len() + step.machines.len() + step.release.len();
        self.read("/import", Some(&json(step)?), items)
    }
}
