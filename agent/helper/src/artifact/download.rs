//! Gets an artifact from its URL, through the proxy that the environment names.

use super::layout::{Layout, Work};
use fleet_model::artifact::Sha256;
use fleet_model::limits;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::time::Duration;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Before each further try. A rollout waits for all of them.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
];
const CONNECT_TIME: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(30);
/// A server that only trickles must not hold a rollout for ever.
const LONGEST: Duration = Duration::from_secs(3600);

pub fn run(layout: Layout, work: &Work, url: &str, sha256: Sha256) -> io::Result<PathBuf> {
    let (agent, mut pauses) = (agent(), PAUSES.into_iter());
    loop {
        let error = match attempt(&agent, layout, work, url, sha256) {
            Ok(file) => return Ok(file),
            Err(error) => error,
        };
        let is_final = matches!(
            error.kind(),
            ErrorKind::InvalidData | ErrorKind::StorageFull
        );
        match pauses.next().filter(|_| !is_final) {
            Some(pause) => std::thread::sleep(pause),
            None => return Err(io::Error::other(format!("{}: {error}", shown(url)))),
        }
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is our one provider"
)]
fn agent() -> ureq::Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(roots.iter().map(|it| Certificate::from_der(it).to_owned()));
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::new_with_certs(&roots));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("fleet-helper/", env!("CARGO_PKG_VERSION")))
        .timeout_global(Some(LONGEST))
        .timeout_resolve(Some(CONNECT_TIME))
        .timeout_connect(Some(CONNECT_TIME))
        .timeout_per_read(Some(SILENCE));
    config.build().into()
}

fn attempt(
    agent: &ureq::Agent,
    layout: Layout,
    work: &Work,
    url: &str,
    sha256: Sha256,
) -> io::Result<PathBuf> {
    let is_passing = |status| matches!(status, 408 | 429 | 500..);
    let body = match agent.get(url).call() {
        Ok(response) => response.into_body(),
        Err(ureq::Error::StatusCode(status)) => {
            let kind = match is_passing(status) {
                true => ErrorKind::Other,
                false => ErrorKind::InvalidData,
            };
            return Err(io::Error::new(
                kind,
                format!("the server answers HTTP {status}"),
            ));
        }
        // Its words would repeat the URL, with any password.
        Err(ureq::Error::BadUri(_)) => return Err(io::Error::other("it is no valid URL")),
        Err(error) => return Err(error.into_io()),
    };
    let too_large = || {
        let why = format!("it exceeds the limit of {} GiB", limits::ARTIFACT >> 30);
        io::Error::new(ErrorKind::InvalidData, why)
    };
    match body.content_length().unwrap_or(0) {
        size if size > limits::ARTIFACT => return Err(too_large()),
        size => layout.check_room(size)?,
    }
    let mut body = body.into_reader().take(limits::ARTIFACT + 1);
    let received = work.receive(&mut body, sha256);
    match body.limit() {
        0 => Err(too_large()),
        _ => Ok(received?.0),
    }
}

/// Without a password or a query, which may be a token.
fn shown(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (server, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = server.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{host}/{path}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_is_shown_without_what_may_be_secret() {
        let shown = super::shown("https://ci:pass@word@example.org:8/a/b@1.tgz?token=x#y");
        assert_eq!(shown, "https://example.org:8/a/b@1.tgz");
    }
}
