//! A connection to the port of a machine whose cluster is known by the digest of its authority.

use crate::cluster::admit::reach;
use crate::cluster::authority::digest;
use crate::cluster::{now, wire};
use crate::http::tls::provider;
use anyhow::Result;
use fleet_model::cluster::API_PORT;
use fleet_planner::cluster::date;
use futures_util::stream::{self, StreamExt};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use serde::de::DeserializeOwned;
use std::future::ready;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::BufReader;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

/// For the name, the connection and the handshake together.
const CONNECT_TIME: Duration = Duration::from_secs(6);

/// For a machine to try its store, which may wait for an election.
const ANSWER_TIME: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 128;

pub type Connection = BufReader<tokio_rustls::client::TlsStream<TcpStream>>;
pub type Identity = (CertificateDer<'static>, PrivateKeyDer<'static>);

pub fn connector(pin: &str, identity: Option<Identity>) -> Result<TlsConnector> {
    let verifier = Pinned {
        pin: pin.into(),
        algorithms: provider().signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some((certificate, key)) => builder.with_client_auth_cert(vec![certificate], key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![wire::PROTOCOL.into()];
    Ok(Arc::new(config).into())
}

/// The error has the cause and the next step. Nothing but the handshake has been sent.
pub async fn connect(connector: &TlsConnector, server: &str) -> Result<Connection, String> {
    let connected = async {
        let found = lookup_host(server).await.ok().and_then(|mut it| it.next());
        let target = found.ok_or("that name has no address; check the line that was pasted")?;
        let stream = reach(target).await.map_err(|why| {
            format!(
                "{why}; check that the machine is up, and that its firewall lets TCP port {} in",
                target.port()
            )
        })?;
        let stream = connector.connect(target.ip().into(), stream).await;
        stream.map(BufReader::new).map_err(|error| explain(&error))
    };
    let late = |_| Err("it does not answer; see `systemctl status fleet` there".into());
    timeout(CONNECT_TIME, connected).await.unwrap_or_else(late)
}

/// Asks all the servers one question, and returns the answers that come.
pub async fn ask_all<T: DeserializeOwned>(
    connector: &TlsConnector,
    servers: impl IntoIterator<Item = String>,
    question: &wire::Opening,
) -> Vec<(String, T)> {
    let ask = |server: String| async move {
        let mut connection = connect(connector, &server).await.ok()?;
        wire::send(&mut connection, question).await.ok()?;
        let answer = wire::receive(&mut connection, wire::OPENING_LIMIT);
        Some((server, timeout(ANSWER_TIME, answer).await.ok()?.ok()?))
    };
    let answers = stream::iter(servers).map(ask).buffer_unordered(AT_ONCE);
    answers.filter_map(ready).collect().await
}

/// The server of the machine at this address.
pub fn server(address: IpAddr) -> String {
    SocketAddr::new(address, API_PORT).to_string()
}

fn explain(error: &std::io::Error) -> String {
    let clock = |fact: &str, time: &UnixTime| {
        format!(
            "its certificate {fact} {}, and this machine's clock says {}; if that is wrong, set it, \
             as with `timedatectl set-ntp true`, and otherwise see `fleetctl health` there",
            date(time.as_secs()),
            date(now())
        )
    };
    match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
            clock("expires at", not_after)
        }
        Some(Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. })) => {
            clock("is valid from", not_before)
        }
        Some(Error::InvalidCertificate(_)) => "it is not of the cluster that the token pins, and \
            was not shown the token; check the address, and make the token on the cluster that is meant"
            .into(),
        _ => format!("it is not a machine of a fleet cluster ({error}); check the address"),
    }
}

/// Takes any certificate from the pinned root, whatever its names: the root signs only the
/// cluster's machines, and any of them will do.
#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let root = chain.iter().find(|it| digest(it) == self.pin);
        let mut roots = rustls::RootCertStore::empty();
        roots.add(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let own = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(&own, &roots, &[], now, self.algorithms.all)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
