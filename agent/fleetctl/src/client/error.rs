//! How a request can fail.

use super::endpoint::Endpoint;
use fleet_model::api::ErrorBody;
use rustls::AlertDescription;
use std::io::ErrorKind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request did not get there.
    #[error("{0}")]
    Unreachable(String),
    #[error("lost the connection to the agent ({0}); check `journalctl -u fleet` on its machine")]
    Broken(String),
    #[error(
        "the agent at {0} did not answer in time; check `systemctl status fleet` on its machine, \
         or raise --request-timeout"
    )]
    Timeout(String),
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String },
    #[error("cannot read the answer ({0}); check that --endpoint names a fleet agent")]
    Garbled(String),
}

/// What to check after a failure, which depends on where the endpoint came from.
#[derive(Debug)]
pub(super) struct Advice {
    tls: &'static str,
    address: &'static str,
    expired: &'static str,
}

impl Advice {
    pub const FLAGS: Self = Self {
        tls: "check --ca-file, --cert-file and --key-file, and that the endpoint speaks TLS",
        address: "check --endpoint, and that the agent listens there",
        expired: "the certificate of --cert-file has expired, or is not yet valid by the agent's clock",
    };
    pub const CREDENTIALS: Self = Self {
        tls: "check that the credentials are for this cluster, and this computer's clock",
        address: "check that the machine is up, and that no firewall closes the port",
        expired: "the credential has expired; an admin can make a new one with `fleetctl access add`",
    };

    /// In place of an error of rustls that says little.
    fn on(&self, error: &rustls::Error) -> Option<String> {
        match error {
            rustls::Error::AlertReceived(AlertDescription::CertificateExpired) => {
                Some(self.expired.into())
            }
            other => fleet_tls::explain(other, fleet_tls::Peer::Server),
        }
    }
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

impl Error {
    /// Whether the agent may have acted on the request all the same.
    pub fn outcome_is_unknown(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::Refused { .. })
    }

    /// Nothing listens at the endpoint, or fleet 1.0's daemon does.
    pub fn finds_no_agent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { code: 404, .. })
    }

    /// The fault is between here and the agent, and so not that of a machine which it was to ask.
    pub fn is_of_the_connection(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Broken(_))
    }

    pub fn is_store_full(&self) -> bool {
        matches!(self, Self::Refused { code: 507, .. })
    }

    /// Whether it may end by itself: the agent is restarting, busy, or without its store.
    pub fn may_pass(&self) -> bool {
        match self {
            _ if self.is_store_full() => false,
            Self::Refused { code, .. } => matches!(code, 429 | 500..),
            Self::Garbled(_) => false,
            Self::Unreachable(_) | Self::Broken(_) | Self::Timeout(_) => true,
        }
    }

    /// Whether another machine might do better.
    pub(super) fn blames_machine(&self) -> bool {
        !matches!(self, Self::Refused { code, .. } if *code != 503)
    }

    pub(super) fn refusal(code: u16, body: &[u8]) -> Self {
        let message = match serde_json::from_slice::<ErrorBody>(body) {
            Ok(body) if !body.error.message.is_empty() => body.error.message,
            _ if code == 404 => "the server lacks this route: --endpoint must name a fleet-node \
                                 agent, and fleet 1.0's daemon serves only the list commands"
                .into(),
            _ => {
                let start: String = String::from_utf8_lossy(body).chars().take(200).collect();
                format!("the server refused the request with {:?}", start.trim())
            }
        };
        Self::Refused { code, message }
    }

    /// Lets an error of our own transport pass through ureq.
    pub(super) fn into_ureq(self) -> ureq::Error {
        ureq::Error::Other(Box::new(self))
    }

    pub(super) fn from_ureq(error: ureq::Error, endpoint: &Endpoint, advice: &Advice) -> Self {
        let unreachable = |cause: &dyn std::fmt::Display, advice: &str| {
            Self::Unreachable(format!(
                "cannot reach the agent at {endpoint}: {cause}; {advice}"
            ))
        };
        if let Some(why) = tls_error(&error).and_then(|it| advice.on(it)) {
            return Self::Unreachable(format!("cannot reach the agent at {endpoint}: {why}"));
        }
        let Advice { tls, address, .. } = *advice;
        match error {
            ureq::Error::Other(other) => match other.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Broken(other.to_string()),
            },
            ureq::Error::Timeout(ureq::Timeout::Connect | ureq::Timeout::Resolve) => {
                unreachable(&"timed out", address)
            }
            ureq::Error::Timeout(_) => Self::Timeout(endpoint.to_string()),
            ureq::Error::Io(error) => match error.kind() {
                // The words of rustls for this suggest a fault of TLS.
                ErrorKind::UnexpectedEof => Self::Broken("the agent closed it".into()),
                ErrorKind::BrokenPipe
                | ErrorKind::ConnectionReset
                | ErrorKind::ConnectionAborted => Self::Broken(error.to_string()),
                ErrorKind::InvalidData => unreachable(&error, tls),
                _ => unreachable(&error, address),
            },
            ureq::Error::Rustls(_) | ureq::Error::Tls(_) => unreachable(&error, tls),
            ureq::Error::HostNotFound | ureq::Error::ConnectionFailed | ureq::Error::BadUri(_) => {
                unreachable(&error, address)
            }
            other => Self::Garbled(other.to_string()),
        }
    }
}
