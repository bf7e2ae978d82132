//! How to reach etcd, and the client options that follow from it.

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};
use tonic::transport::{Endpoint, Uri};

/// The silence after which a connection with a watch is pinged. etcd hangs up on a client that
/// pings more often than every 5 s, or with no stream open. With the default `agent_ttl` a renewal
/// comes every 7.5 s, so an idle agent needs no ping.
const PING_INTERVAL: Duration = Duration::from_secs(8);
/// How many request timeouts the answer to a ping may take.
const PING_TIMEOUTS: u32 = 3;

#[derive(Clone, PartialEq)]
pub struct EtcdSettings {
    /// `http://` or `https://` URLs of the members of one cluster.
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// How long a member may take to show that it is alive.
    pub timeout: Duration,
    pub username: Option<String>,
    pub password: Option<String>,
    /// Without one, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// It is the cluster's own etcd, and none of this comes from `fleet.conf`.
    pub own: bool,
}

impl Default for EtcdSettings {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            prefix: "/_coreos.com/fleet/".to_owned(),
            timeout: Duration::from_secs(1),
            username: None,
            password: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            own: false,
        }
    }
}

impl fmt::Debug for EtcdSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdSettings")
            .field("endpoints", &self.endpoints)
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("username", &self.username)
            .field("password", &self.password.as_ref().map(|_| "(hidden)"))
            .field("ca_file", &self.ca_file)
            .field("cert_file", &self.cert_file)
            .field("key_file", &self.key_file)
            .field("own", &self.own)
            .finish()
    }
}

impl EtcdSettings {
    /// Says what is wrong with an endpoint, without repeating a password that it may hold.
    pub fn check_endpoint(endpoint: &str) -> Result<(), String> {
        parse_endpoint(endpoint).map(drop)
    }

    /// Reads the TLS files anew, so that each connection picks up renewed certificates.
    pub(super) fn options(&self, endpoint: &str) -> Result<ConnectOptions, String> {
        let uri = parse_endpoint(endpoint)?;
        let options = ConnectOptions::new()
            .with_require_leader(true)
            .with_keep_alive(PING_INTERVAL, self.timeout.saturating_mul(PING_TIMEOUTS))
            .with_keep_alive_while_idle(false);
        if uri.scheme_str() != Some("https") {
            return Ok(options);
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = self.tls()?.domain_name(host);
        match Endpoint::from(uri).tls_config(tls.clone()) {
            Ok(_) => Ok(options.with_tls(tls)),
            Err(error) => Err(format!(
                "TLS cannot be set up: {}; check etcd_cafile, etcd_certfile and etcd_keyfile",
                super::fault::root_cause(&error)
            )),
        }
    }

    fn tls(&self) -> Result<TlsOptions, String> {
        let tls = match &self.ca_file {
            Some(path) => {
                let pem = read_pem::<CertificateDer>("etcd_cafile", path, "certificate")?;
                fleet_tls::check_authorities(&certificates(&pem))
                    .map_err(|flaw| format!("etcd_cafile {} {flaw}", path.display()))?;
                TlsOptions::new().ca_certificate(Certificate::from_pem(pem))
            }
            None => TlsOptions::new().with_native_roots(),
        };
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(tls),
            (Some(cert), Some(key)) => {
                let chain = read_pem::<CertificateDer>("etcd_certfile", cert, "certificate")?;
                fleet_tls::check_own(&certificates(&chain))
                    .map_err(|flaw| format!("etcd_certfile {} {flaw}", cert.display()))?;
                let key =
                    read_pem::<PrivateKeyDer>("etcd_keyfile", key, "unencrypted private key")?;
                Ok(tls.identity(Identity::from_pem(chain, key)))
            }
            _ => Err("set both etcd_certfile and etcd_keyfile, or neither".to_owned()),
        }
    }
}

fn parse_endpoint(endpoint: &str) -> Result<Uri, String> {
    if endpoint.contains('@') {
        return Err(
            "a URL must not hold a user or password; use etcd_username and etcd_password".into(),
        );
    }
    let names_only_a_server = |uri: &Uri| {
        uri.authority().is_some_and(|authority| {
            let host = authority.host();
            !host.is_empty() && (authority.port().is_some() || authority.as_str() == host)
        }) && uri.path() == "/"
            && uri.query().is_none()
    };
    Some(endpoint)
        .filter(|url| url.starts_with("http://") || url.starts_with("https://"))
        .and_then(|url| url.parse().ok())
        .filter(names_only_a_server)
        .ok_or_else(|| {
            format!("{endpoint:?} is not of the form http://HOST:PORT or https://HOST:PORT")
        })
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect()
}

fn read_pem<T: PemObject>(key: &str, path: &Path, what: &str) -> Result<Vec<u8>, String> {
    let shown = path.display();
    let bytes = fs::read(path).map_err(|error| format!("cannot read {key} {shown}: {error}"))?;
    let pem = fleet_model::bom::strip_bytes(&bytes);
    match T::from_pem_slice(pem) {
        Ok(_) => Ok(pem.to_vec()),
        Err(_) => Err(format!("{key} {shown} holds no {what} in PEM form")),
    }
}
