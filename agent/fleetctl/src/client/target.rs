//! One agent's endpoint, and the way to it that the options ask for.

use super::credentials::CredentialsFile;
use super::endpoint::Endpoint;
use super::error::{Advice, Error};
use super::http::Result;
use super::tls;
use super::transport::{NoResolver, Route};
use crate::{args::Globals, out, ssh::Ssh};
use anyhow::{Context, ensure};
use std::io::Read;
use std::{sync::Arc, time::Duration};
use ureq::SendBody;
use ureq::tls::TlsConfig;
use ureq::unversioned::transport::{Connector, RustlsConnector};
use ureq::{Agent, Body, http::Response};

const LOCAL: &str = "unix:///var/run/fleet.sock";

/// Its clones share their connections.
#[derive(Clone)]
pub struct Target {
    pub endpoint: Endpoint,
    agent: Agent,
    advice: &'static Advice,
}

/// At least one, and whether they come with credentials.
pub fn all(globals: &Globals, ssh: &Arc<Ssh>) -> anyhow::Result<(Vec<Target>, bool)> {
    match globals.credentials.as_deref() {
        // As from a secret that CI lacks. The local agent may be another cluster's.
        Some("") => {
            anyhow::bail!("--credentials or FLEETCTL_CREDENTIALS is empty; set it, or unset it")
        }
        Some(given) => Ok((from_credentials(given, globals, ssh)?, true)),
        None => Ok((vec![from_flags(globals, ssh)?], false)),
    }
}

fn from_flags(globals: &Globals, ssh: &Arc<Ssh>) -> anyhow::Result<Target> {
    let mut url = globals.endpoint.as_deref().unwrap_or(LOCAL);
    if let Some((first, _)) = url.split_once(',') {
        out::warn(format_args!(
            "multiple endpoints provided but only the first ({first}) is used"
        ));
        url = first;
    }
    let endpoint = Endpoint::parse(url)?;
    let tls = endpoint.has_tls().then(|| tls::config(globals));
    Ok(Target::new(
        endpoint,
        tls.transpose()?,
        &Advice::FLAGS,
        globals,
        ssh,
    ))
}

fn from_credentials(given: &str, globals: &Globals, ssh: &Arc<Ssh>) -> anyhow::Result<Vec<Target>> {
    let files = [&globals.ca_file, &globals.cert_file, &globals.key_file];
    ensure!(
        files.into_iter().flatten().all(String::is_empty),
        "--credentials takes the place of --ca-file, --cert-file and --key-file; drop one or the \
         others, and check their FLEETCTL_ variables"
    );
    let file = CredentialsFile::load(given)?;
    let tls = tls::from_credentials(&file)?;
    let urls = match &globals.endpoint {
        Some(urls) => Vec::from_iter(urls.split(',')),
        None => Vec::from_iter(file.endpoints.iter().map(String::as_str)),
    };
    let target = |url: &str| {
        // Anywhere else the credential would go unused, and so would its limits.
        let endpoint = Endpoint::parse(url.trim()).ok().filter(Endpoint::has_tls);
        let endpoint = endpoint.with_context(|| {
            format!(
                "--credentials needs endpoints of the form https://HOST:PORT, and {url:?} is not \
                 one; check --endpoint, FLEETCTL_ENDPOINT and the file"
            )
        })?;
        Ok(Target::new(
            endpoint,
            Some(tls.clone()),
            &Advice::CREDENTIALS,
            globals,
            ssh,
        ))
    };
    urls.into_iter().map(target).collect()
}

impl Target {
    fn new(
        endpoint: Endpoint,
        tls: Option<TlsConfig>,
        advice: &'static Advice,
        globals: &Globals,
        ssh: &Arc<Ssh>,
    ) -> Self {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .user_agent(concat!("fleetctl/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(globals.request_timeout.0)
            .timeout_connect(globals.request_timeout.0);
        if let Some(tls) = tls {
            config = config.tls_config(tls);
        }
        let config = config.build();
        let agent = match &endpoint {
            _ if ssh.has_tunnel() => {
                let route = Route::Tunnel(ssh.clone(), endpoint.clone());
                let connector = route.chain(RustlsConnector::default());
                Agent::with_parts(config, connector, NoResolver)
            }
            Endpoint::Unix { path } => {
                Agent::with_parts(config, Route::Socket(path.clone()), NoResolver)
            }
            Endpoint::Tcp { .. } => Agent::new_with_config(config),
        };
        Self {
            endpoint,
            agent,
            advice,
        }
    }

    /// A `POST` if there is a body. Any answer but a success is an error.
    pub fn send(
        &self,
        route: &str,
        body: Option<&[u8]>,
        silence: Option<Duration>,
    ) -> Result<Response<Body>> {
        let url = self.endpoint.base() + route;
        let method = if body.is_some() { "POST" } else { "GET" };
        out::debug(format_args!("{method} {url}"));
        let sent = match body {
            None => {
                let config = self.agent.get(url).config();
                config.timeout_per_read(silence).build().call()
            }
            Some(body) => {
                let request = self.agent.post(url).content_type("application/json");
                let config = request.config().timeout_per_read(silence);
                config.timeout_per_write(silence).build().send(body)
            }
        };
        self.accepted(sent)
    }

    /// A `PUT` of `size` bytes.
    pub fn put(
        &self,
        route: &str,
        size: u64,
        body: &mut dyn Read,
        silence: Option<Duration>,
    ) -> Result<Response<Body>> {
        let url = self.endpoint.base() + route;
        out::debug(format_args!("PUT {url}"));
        let request = self.agent.put(url).header("Content-Length", size);
        let config = request.config().timeout_per_read(silence);
        let request = config.timeout_per_write(silence).build();
        self.accepted(request.send(SendBody::from_reader(body)))
    }

    fn accepted(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let response = sent.map_err(|error| self.error(error))?;
        let status = response.status();
        out::debug(status);
        if !status.is_success() {
            let body = response.into_body().read_to_vec().unwrap_or_default();
            return Err(Error::refusal(status.as_u16(), &body));
        }
        Ok(response)
    }

    pub fn error(&self, error: ureq::Error) -> Error {
        Error::from_ureq(error, &self.endpoint, self.advice)
    }
}
