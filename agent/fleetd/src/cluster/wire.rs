//! What a joining machine and the cluster say to each other: lines of JSON inside TLS, on the API's
//! port. The handshake asks for [`PROTOCOL`], and so never reaches HTTP.
//!
//! | The machine | The cluster |
//! |---|---|
//! | [`Opening::Join`] | [`Cleared`], once all is checked that needs no change |
//! | its [`OwnUnit`]s | [`Admitted`], and only now is the token spent |
//!
//! Either answer may be a [`Refusal`] instead.

use fleet_model::cluster::{Issued, Seats};
use fleet_model::secret::Pins;
use fleet_model::{MachineId, UnitName};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const PROTOCOL: &[u8] = b"fleet-join/1";
/// Bytes that anybody may send, before a token is seen.
pub const OPENING_LIMIT: usize = 8 << 10;
pub const LINE_LIMIT: usize = fleet_model::limits::REQUEST_BODY;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Opening {
    Join(Box<Application>),
    /// From any machine, even one that was removed. The answer is [`Whereabouts`], or `null`.
    Whereabouts,
    /// From `fleetd restore`. The answer is the generation of the machine's store, if that works.
    Generation,
    /// The same, after a look for a later store at this address.
    Restored(IpAddr),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    pub token: String,
    pub secret: String,
    /// A secret of the machine's, by which it goes on after an interruption.
    pub attempt: String,
    pub machine: MachineId,
    pub hostname: String,
    pub address: IpAddr,
    /// All that its certificate should name.
    pub names: Vec<IpAddr>,
    pub public_key: String,
    pub store: bool,
    /// It listens on these at `address`, for the cluster to try.
    pub ports: Vec<u16>,
    /// Those of its embedded store.
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub secrets: Pins,
    /// What its clock says.
    pub time: u64,
}

/// The store, as a machine last knew it.
#[derive(Serialize, Deserialize)]
pub struct Whereabouts {
    pub generation: u64,
    pub members: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Cleared {
    /// For the machine to try.
    pub members: Vec<IpAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnUnit {
    pub name: UnitName,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
pub struct Admitted {
    pub certificate: String,
    pub terms: Issued,
    pub spare_serial: String,
    pub machines_root: String,
    pub clients_root: String,
    pub seal: String,
    pub seats: Seats,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub message: String,
    /// The trouble is the answering machine's, and another may do better.
    pub try_elsewhere: bool,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self {
            message,
            try_elsewhere: false,
        }
    }
}

pub type Answer<T> = Result<T, Refusal>;

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line).await?;
    to.flush().await
}

pub async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(limit as u64).read_until(b'\n', &mut line).await?;
    match line.last() {
        Some(b'\n') => Ok(serde_json::from_slice(&line)?),
        _ if line.len() >= limit => Err(io::Error::other(format!("a line exceeds {limit} bytes"))),
        _ => Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "the other side hung up",
        )),
    }
}
