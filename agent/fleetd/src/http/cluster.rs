//! Who gets in on the port of a cluster of its own: holders of a credential of `fleetctl`.

use super::access::{Access, Caller};
use super::reply::Failure;
use super::server::{HEADER_TIME, Io, Server};
use super::tls;
use crate::cluster::files;
use crate::log::{self, Topic};
use hyper::StatusCode;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

/// The `FileDescriptorName=` of `fleet-cluster.socket`.
pub const SOCKET_NAME: &str = "cluster";

/// `None` if the connection has ended.
pub async fn admit(
    server: &Server,
    stream: TcpStream,
    from: SocketAddr,
) -> Option<(Box<dyn Io>, Caller)> {
    server.shared.config().cluster.as_ref()?;
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Default::default(), stream)
            .await
            .ok()?;
        let config = server_config()
            .inspect_err(|error| {
                log::error(Topic::Request, format!("refused {from}: {error:#}")).send();
            })
            .ok()?;
        match hello.into_stream(Arc::new(config)).into_fallible().await {
            Ok(stream) => Some(stream),
            Err((error, stream)) => {
                tls::refuse(from, &error, stream).await;
                None
            }
        }
    };
    let stream = tokio::select! {
        ended = timeout(HEADER_TIME, handshake) => ended.ok()??,
        () = server.stop.overdue() => return None,
    };
    // The client's certificate is verified. Here it becomes a caller.
    let access = Access::Refused(Failure::new(StatusCode::FORBIDDEN, "unknown credential"));
    Some((Box::new(stream), Caller::new(from.to_string(), access)))
}

/// Made for each connection, since the certificate is renewed under the same name.
fn server_config() -> anyhow::Result<rustls::ServerConfig> {
    let clients = tls::client_verifier(Path::new(files::CLIENTS_ROOT))?.build()?;
    // With the root, which a joining machine knows only by its digest.
    let mut chain = tls::certificates(Path::new(files::CERTIFICATE))?;
    chain.extend(tls::certificates(Path::new(files::MACHINES_ROOT))?);
    Ok(rustls::ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, tls::private_key(Path::new(files::KEY))?)?)
}
