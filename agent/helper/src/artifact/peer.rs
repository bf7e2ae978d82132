//! What one machine asks of another about an archive, inside mutual TLS on the port of its API. The
//! handshake names [`PROTOCOL`], and so never reaches HTTP.
//!
//! The client sends a [`Question`] and the server an [`Answer`], each as a line of JSON. After the
//! answer to `Send` come that many bytes. Until it answers, the server sends empty lines.

use fleet_model::artifact::Sha256;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub const PROTOCOL: &[u8] = b"fleet-artifact/1";
/// Bytes in a question or an answer.
pub const LINE_LIMIT: usize = 8 << 10;
const CONNECT_TIME: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Send(Sha256),
    /// Fetch it, and become one of its holders.
    Hold(Sha256),
}

/// The archive's size, or else why the machine has none.
pub type Answer = Result<u64, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub address: SocketAddr,
    /// An operator's certificate may have this, and not the address.
    pub hostname: String,
}

/// The files by which this machine knows others, and is known to them.
#[derive(Clone)]
pub struct Identity {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is our one provider"
    )]
    fn client(&self) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let chain = |path| CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain(&self.authority)?);
        let key = PrivateKeyDer::from_pem_file(&self.key)?;
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain(&self.certificate)?, key)?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        Ok(config.into())
    }
}

type Stream = StreamOwned<ClientConnection, TcpStream>;

impl Peer {
    /// Returns the archive's size, and for `Send` its bytes.
    pub fn ask(&self, own: &Identity, question: Question) -> io::Result<(u64, impl Read + use<>)> {
        let config = own.client().map_err(io::Error::other)?;
        let by_address = self.connect(&config, self.address.ip().into());
        let mut stream = match (by_address, ServerName::try_from(self.hostname.clone())) {
            (Err(error), Ok(name)) if error.kind() == ErrorKind::InvalidData => {
                self.connect(&config, name).map_err(|_| error)?
            }
            (connected, _) => connected?,
        };
        if stream.conn.alpn_protocol() != Some(PROTOCOL) {
            return Err(io::Error::other("it serves no artifacts; upgrade it"));
        }
        stream.write_all(&[serde_json::to_vec(&question)?, b"\n".into()].concat())?;
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        while line.trim_ascii().is_empty() {
            line.clear();
            if (&mut stream)
                .take(LINE_LIMIT as u64)
                .read_until(b'\n', &mut line)?
                == 0
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        let size = serde_json::from_slice::<Answer>(&line)?.map_err(io::Error::other)?;
        Ok((size, stream.take(size)))
    }

    fn connect(&self, config: &Arc<ClientConfig>, name: ServerName<'static>) -> io::Result<Stream> {
        let mut socket = TcpStream::connect_timeout(&self.address, CONNECT_TIME)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(SILENCE))?;
        socket.set_write_timeout(Some(SILENCE))?;
        let mut tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        tls.complete_io(&mut socket)?;
        Ok(StreamOwned::new(tls, socket))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.hostname.escape_debug(), self.address)
    }
}
