//! The connection to an agent: sending a request, and reading its answer.

use super::error::Error;
use super::failover::Failover;
use super::target::{self, Target};
use crate::{args::Globals, out, ssh::Ssh};
use anyhow::bail;
use fleet_model::{MachineId, api, limits};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{sync::Arc, time::Duration};
use ureq::{Body, http::Response};

/// The stream of `/wait` is never silent for longer.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A request gets `--request-timeout` once more for every so many units.
const UNITS_PER_TIMEOUT: usize = 100;
/// Keeps a server that never stops talking from filling the memory.
const LARGEST_ANSWER: u64 = 1 << 30;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Client {
    agents: Failover,
    has_credentials: bool,
    pub(super) timeout: Option<Duration>,
    stale: OnceLock<String>,
    /// The warnings that have been printed, since one command makes several requests.
    warned: Mutex<BTreeSet<String>>,
}

impl Client {
    pub fn new(globals: &Globals, ssh: &Arc<Ssh>) -> anyhow::Result<Self> {
        match globals.driver.as_str() {
            "API" => {}
            "etcd" => bail!(
                "--driver=etcd is gone: fleetctl talks only to an agent. Drop --driver (or \
                 FLEETCTL_DRIVER) and etcd's --endpoint, then run fleetctl on a fleet machine, or \
                 give --tunnel HOST, or the agent's own --endpoint"
            ),
            other => bail!("unrecognized driver {other:?}; leave --driver out"),
        }
        let (targets, has_credentials) = target::all(globals, ssh)?;
        Ok(Self {
            agents: Failover::new(targets, globals.request_timeout.0),
            has_credentials,
            timeout: globals.request_timeout.0,
            stale: OnceLock::new(),
            warned: Mutex::default(),
        })
    }

    /// The one in use, or last tried.
    pub fn endpoint(&self) -> &impl std::fmt::Display {
        &self.agents.latest().endpoint
    }

    /// Whether it is likely far from the machines, with no way to them but the API.
    pub fn has_credentials(&self) -> bool {
        self.has_credentials
    }

    /// For a failure to read an answer that has begun.
    pub(super) fn broken(&self, error: ureq::Error) -> Error {
        let target = self.agents.latest();
        self.agents.failed(target, target.error(error))
    }

    /// Why an answer so far came from the agent's own machine alone.
    pub fn stale(&self) -> Option<&str> {
        self.stale.get().map(String::as_str)
    }

    /// One value a line, and `None` for an empty one.
    pub(super) fn json_lines<T: DeserializeOwned>(
        &self,
        response: Response<Body>,
    ) -> impl Iterator<Item = Result<Option<T>>> {
        let lines = BufReader::new(response.into_body().into_reader()).split(b'\n');
        lines.map(|line| {
            let line = line.map_err(|error| self.broken(error.into()))?;
            if line.trim_ascii().is_empty() {
                return Ok(None);
            }
            serde_json::from_slice(&line).map(Some).map_err(|error| {
                let kind = if error.is_eof() {
                    Error::Broken
                } else {
                    Error::Garbled
                };
                kind(error.to_string())
            })
        })
    }

    pub(super) fn post_machines(&self, route: &str, machines: Vec<MachineId>) -> Result<()> {
        self.send(
            route,
            Some(&json(&api::Machines { machines })?),
            self.timeout,
        )
        .map(drop)
    }

    pub(super) fn list<P: DeserializeOwned, T>(
        &self,
        route: &str,
        open: impl Fn(P) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>> {
        let (mut items, mut token) = open(self.read(route, None, 0)?);
        while let Some(next) = token.filter(|token| !token.is_empty()) {
            let more;
            (more, token) =
                open(self.read(&format!("{route}&nextPageToken={}", encode(&next)), None, 0)?);
            items.extend(more);
        }
        Ok(items)
    }

    /// A request that changes nothing. It gets a second try, in case the first met an agent
    /// that was just exiting, or there is another to ask.
    pub(super) fn read<T: DeserializeOwned>(
        &self,
        route: &str,
        body: Option<&[u8]>,
        units: usize,
    ) -> Result<T> {
        self.read_within(route, body, self.limit(units))
    }

    pub(super) fn read_within<T: DeserializeOwned>(
        &self,
        route: &str,
        body: Option<&[u8]>,
        silence: Option<Duration>,
    ) -> Result<T> {
        let attempt = |target| self.decode(self.send_to(target, route, body, silence)?);
        match attempt(self.agents.pick()?) {
            Err(Error::Broken(_)) => attempt(self.agents.pick()?),
            Err(error) if error.blames_machine() && self.agents.has_choice() => {
                attempt(self.agents.pick()?)
            }
            other => other,
        }
    }

    pub(super) fn limit(&self, units: usize) -> Option<Duration> {
        let factor = u32::try_from(1 + units / UNITS_PER_TIMEOUT).ok()?;
        self.timeout?.checked_mul(factor)
    }

    pub(super) fn send(
        &self,
        route: &str,
        body: Option<&[u8]>,
        silence: Option<Duration>,
    ) -> Result<Response<Body>> {
        self.send_to(self.agents.pick()?, route, body, silence)
    }

    pub(super) fn put(
        &self,
        route: &str,
        size: u64,
        body: &mut dyn Read,
        silence: Option<Duration>,
    ) -> Result<()> {
        let target = self.agents.pick()?;
        let sent = target.put(route, size, body, silence);
        (sent.map(drop)).map_err(|error| self.agents.failed(target, error))
    }

    fn send_to(
        &self,
        target: &Target,
        route: &str,
        body: Option<&[u8]>,
        silence: Option<Duration>,
    ) -> Result<Response<Body>> {
        let sent = target.send(route, body, silence);
        let response = sent.map_err(|error| self.agents.failed(target, error))?;
        if let Some(why) = response.headers().get(api::STALE_HEADER) {
            self.stale
                .get_or_init(|| String::from_utf8_lossy(why.as_bytes()).into());
        }
        for warning in response.headers().get_all(api::WARNING_HEADER) {
            self.warn_once(
                percent_decode(warning.as_bytes())
                    .decode_utf8_lossy()
                    .into(),
            );
        }
        Ok(response)
    }

    fn warn_once(&self, warning: String) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if !warned.contains(&warning) {
            out::warn(&warning);
            warned.insert(warning);
        }
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<T> {
        serde_json::from_slice(&self.whole(response)?)
            .map_err(|error| Error::Garbled(error.to_string()))
    }

    pub(super) fn whole(&self, response: Response<Body>) -> Result<Vec<u8>> {
        let body = response
            .into_body()
            .into_with_config()
            .limit(LARGEST_ANSWER)
            .read_to_vec();
        body.map_err(|error| self.broken(error))
    }
}

pub fn json(body: &impl Serialize) -> Result<Vec<u8>> {
    match serde_json::to_vec(body) {
        Ok(bytes) if bytes.len() <= limits::REQUEST_BODY => Ok(bytes),
        // The agent would hang up in the middle, and its refusal would be lost.
        Ok(_) => Err(Error::Unreachable(format!(
            "the request is over the limit of {} MiB; give fewer units at a time",
            limits::REQUEST_BODY >> 20
        ))),
        Err(error) => Err(Error::Unreachable(format!(
            "cannot encode the request: {error}"
        ))),
    }
}

pub fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}
