//! The calls about releases, and about what there is to wait for.

use super::error::Error;
use super::http::{Client, Result, encode, json};
use super::maintain::WHOLE_CLUSTER;
use fleet_model::deploy::Deployed;
use fleet_model::release::{Conclude, Goals, Listing, Rollback, Subject};

impl Client {
    pub fn releases(&self, name: &str) -> Result<Listing> {
        let route = format!("/releases/{}", encode(name));
        self.read(&route, None, WHOLE_CLUSTER).map_err(older_agent)
    }

    pub fn goals(&self, subject: &Subject) -> Result<Goals> {
        let goals = self.read("/goals", Some(&json(subject)?), WHOLE_CLUSTER);
        goals.map_err(older_agent)
    }

    pub fn rollback_release(&self, route: &str, request: &Rollback) -> Result<Deployed> {
        self.deploy(route, request).map_err(older_agent)
    }

    pub fn conclude(&self, request: &Conclude) -> Result<()> {
        let sent = self.send("/release-verdict", Some(&json(request)?), self.timeout);
        sent.map(drop)
    }
}

fn older_agent(error: Error) -> Error {
    match error {
        Error::Refused { code: 404, message } if message.starts_with("no resource at") => {
            let message = "this agent is too old for releases and `wait`; upgrade fleet-node on \
                           its machine, or use an upgraded one";
            let (code, message) = (404, message.into());
            Error::Refused { code, message }
        }
        other => other,
    }
}
