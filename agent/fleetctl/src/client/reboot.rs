//! The calls behind `reboot`.

use super::http::{Client, Result, json};
use super::maintain::WHOLE_CLUSTER;
use fleet_model::reboot::{Latest, Preview, Request};

impl Client {
    pub fn latest_reboot(&self) -> Result<Latest> {
        self.read("/reboot", None, 0)
    }

    pub fn preview_reboot(&self, request: &Request) -> Result<Preview> {
        self.read("/preview-reboot", Some(&json(request)?), WHOLE_CLUSTER)
    }

    /// Never sent twice: the first might be over by then, and the second begin another.
    pub fn reboot(&self, request: &Request) -> Result<Latest> {
        self.decode(self.send("/reboot", Some(&json(request)?), self.limit(WHOLE_CLUSTER))?)
    }

    pub fn cancel_reboot(&self) -> Result<Latest> {
        self.read("/cancel-reboot", Some(b"{}"), 0)
    }
}
