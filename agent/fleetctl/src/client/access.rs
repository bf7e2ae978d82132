//! The calls behind `access` and `token`. None that changes something is ever sent twice.

use super::error::Error;
use super::http::{Client, Result, json};
use fleet_model::access::{
    Credentials, IssuedCredential, IssuedToken, ListedCredential, ListedToken, NewCredential,
    NewToken, RevokeCredential, RevokeToken, Tokens,
};
use serde::Serialize;
use ureq::{Body, http::Response};

impl Client {
    pub fn add_credential(&self, request: &NewCredential) -> Result<IssuedCredential> {
        self.decode(self.post("/access", request)?)
    }

    pub fn credentials(&self) -> Result<Vec<ListedCredential>> {
        let all: Credentials = self.read("/access", None, 0).map_err(with_advice)?;
        Ok(all.credentials)
    }

    pub fn revoke_credential(&self, name: String) -> Result<()> {
        self.post("/revoke-access", &RevokeCredential { name })
            .map(drop)
    }

    pub fn add_token(&self, request: &NewToken) -> Result<IssuedToken> {
        self.decode(self.post("/tokens", request)?)
    }

    pub fn tokens(&self) -> Result<Vec<ListedToken>> {
        let all: Tokens = self.read("/tokens", None, 0).map_err(with_advice)?;
        Ok(all.tokens)
    }

    pub fn revoke_token(&self, id: String) -> Result<()> {
        self.post("/revoke-token", &RevokeToken { id }).map(drop)
    }

    fn post(&self, route: &str, request: &impl Serialize) -> Result<Response<Body>> {
        (self.send(route, Some(&json(request)?), self.timeout)).map_err(with_advice)
    }
}

fn with_advice(error: Error) -> Error {
    match error {
        Error::Refused { code: 404, message } if message.starts_with("no resource") => {
            let message = "the agent is of a release that lacks this command; upgrade fleet-node \
                           there, and run `fleetd init`";
            Error::Refused {
                code: 404,
                message: message.into(),
            }
        }
        other => other,
    }
}
