//! The calls behind `secret`.

use super::error::Error;
use super::http::{Client, Result, json};
use fleet_model::secret::api::{SecretSet, Secrets, SetSecret};
use serde::Serialize;

/// A secret may have this many users, and a new key this many values.
const MANY: usize = 1000;

impl Client {
    pub fn set_secret(&self, request: &SetSecret) -> Result<SecretSet> {
        let answer = self.send("/secrets", Some(&json(request)?), self.limit(MANY));
        self.decode(answer.map_err(with_advice)?)
    }

    pub fn secrets(&self) -> Result<Secrets> {
        self.read("/secrets", None, 0).map_err(with_advice)
    }

    /// For the routes whose answer has no body.
    pub fn change_secrets(&self, route: &str, request: &impl Serialize) -> Result<()> {
        let answer = self.send(route, Some(&json(request)?), self.limit(MANY));
        answer.map(drop).map_err(with_advice)
    }
}

fn with_advice(error: Error) -> Error {
    match error {
        Error::Refused { code: 404, message } if message.starts_with("no resource") => {
            let message = "the agent is of a release that has no secrets; upgrade fleet-node there";
            Error::Refused {
                code: 404,
                message: message.into(),
            }
        }
        other => other,
    }
}
