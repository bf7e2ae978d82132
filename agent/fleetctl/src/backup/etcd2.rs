//! fleet 1.0's registry in a live etcd, over the v2 API.

use super::fleet1;
use crate::args::{Etcd2, Limit};
use crate::client::tls;
use crate::out;
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::http::{Method, Request, Uri, header};

const PASSWORD: &str = "FLEETCTL_SOURCE_PASSWORD";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'_').remove(b'.');
/// Keeps a server that never stops talking from filling the memory.
const LARGEST_ANSWER: u64 = 1 << 30;

pub struct Registry {
    agent: Agent,
    members: Vec<String>,
    authorization: Option<String>,
    pub prefix: String,
}

impl Registry {
    pub fn new(urls: &str, options: &Etcd2, Limit(timeout): Limit) -> Result<Self> {
        let members: Vec<String> = urls.split(',').map(member).collect::<Result<_>>()?;
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout);
        if members.iter().any(|url| url.starts_with("https:")) {
            let files = [
                &options.source_ca_file,
                &options.source_cert_file,
                &options.source_key_file,
            ];
            config = config.tls_config(tls::from_files("--source-", files)?);
        }
        let login = |user: &String| {
            let password = std::env::var(PASSWORD)
                .with_context(|| format!("--source-username needs its password in {PASSWORD}"))?;
            let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
            anyhow::Ok(format!("Basic {pair}"))
        };
        let prefix = options.source_prefix.as_deref().unwrap_or(fleet1::PREFIX);
        Ok(Self {
            agent: Agent::new_with_config(config.build()),
            members,
            authorization: options.source_username.as_ref().map(login).transpose()?,
            prefix: format!("/{}", prefix.trim_matches('/')),
        })
    }

    /// All of it, as it stood at one moment.
    pub fn read(&self) -> Result<Vec<u8>> {
        self.ask(&Method::GET, "?recursive=true&quorum=true")
    }

    /// Sets a key that exists, so that a wrong prefix is an error. `value` must need no escaping.
    pub fn replace(&self, key: &str, value: &str) -> Result<()> {
        let rest = format!("/{key}?prevExist=true&value={value}");
        self.ask(&Method::PUT, &rest).map(drop)
    }

    /// Tries each member in turn.
    fn ask(&self, method: &Method, rest: &str) -> Result<Vec<u8>> {
        let prefix = utf8_percent_encode(self.prefix.trim_end_matches('/'), ESCAPED);
        let mut failures = Vec::new();
        for member in &self.members {
            match self.ask_at(method, &format!("{member}/v2/keys{prefix}{rest}")) {
                Ok(body) => return Ok(body),
                Err(error) => failures.push(format!("etcd at {member}: {error:#}")),
            }
        }
        bail!(failures.join("; "))
    }

    fn ask_at(&self, method: &Method, url: &str) -> Result<Vec<u8>> {
        out::debug(format_args!("{method} {url}"));
        let mut request = Request::builder().method(method).uri(url);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let unreachable = |error: ureq::Error| match url.starts_with("https:") {
            true => anyhow!(
                "{error}; check the URL, --source-ca-file, --source-cert-file and --source-key-file"
            ),
            false => anyhow!("{error}; check the URL, and whether it takes https"),
        };
        let response = self.agent.run(request.body("")?).map_err(unreachable)?;
        let status = response.status();
        let body = response.into_body().into_with_config();
        let body = body.limit(LARGEST_ANSWER).read_to_vec();
        let body = body.map_err(unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        let error: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status.as_u16(), error["message"].as_str()) {
            (401, _) => bail!("it refused access; check --source-username and {PASSWORD}"),
            (404, Some(_)) => bail!(
                "it has no registry of fleet 1.0 under {}; give fleet.conf's etcd_key_prefix as \
                 --source-prefix",
                self.prefix
            ),
            (404, None) => bail!("it does not serve the v2 API; etcd 3.4 and 3.5 need --enable-v2"),
            (_, message) => bail!("it answered {status} {}", message.unwrap_or_default()),
        }
    }
}

fn member(url: &str) -> Result<String> {
    // Not quoted, since it would show the password.
    ensure!(
        !url.contains('@'),
        "the URL has a user in it; give --source-username, and the password in {PASSWORD}"
    );
    let uri = url.trim().parse::<Uri>().ok();
    let parts = uri.as_ref().filter(|uri| uri.path() == "/");
    match parts.map(|uri| (uri.scheme_str(), uri.authority())) {
        Some((Some(scheme @ ("http" | "https")), Some(host))) => Ok(format!("{scheme}://{host}")),
        _ => bail!("{url:?} is not an etcd member's URL, such as http://10.0.0.1:2379"),
    }
}
