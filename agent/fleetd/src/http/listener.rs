//! Accepts connections on each socket, up to a limit.

use super::access::{Access, Caller};
use super::reply::Failure;
use super::server::Server;
use super::tls::{self, TlsCache};
use super::{cluster, connection};
use crate::log::{self, Topic};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{SockaddrLike, SockaddrStorage, getsockname, getsockopt, sockopt};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// For each socket, so that a crowd on a public one cannot shut out the local one.
const CONNECTIONS: usize = 2048;
/// Connections past the limit that are being told so. Any more are closed unanswered.
const REFUSALS: usize = 64;
/// How long such a connection has to ask, and to read the refusal.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// Descriptors that connections must leave for the store, the bus and the snapshot.
const RESERVED_FDS: usize = 128;
/// How long requests in hand may delay the agent's exit.
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// After a failed `accept`, which would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Serves `sockets`, each with its `FileDescriptorName=`, until the stop is requested and the
/// requests in hand are answered. Connections still queued in a socket stay for the next agent.
pub async fn serve(server: Server, sockets: Vec<(OwnedFd, String)>) {
    let limit = connection_limit(sockets.len());
    let (server, tls) = (Arc::new(server), Arc::new(TlsCache::default()));
    let mut listeners = JoinSet::new();
    for (fd, name) in sockets {
        match Listener::new(fd, &name) {
            Ok(listener) => drop(listeners.spawn(listener.run(server.clone(), tls.clone(), limit))),
            Err(error) => log::error(
                Topic::Agent,
                format!(
                    "cannot serve the API on socket {name}: {error}; its unit needs \
                     ListenStream= and Accept=no"
                ),
            )
            .send(),
        }
    }
    server.stop.requested().await;
    listeners.join_all().await;
}

/// Raises the soft limit on descriptors, which systemd leaves at 1,024, and returns how many
/// connections each socket may then have.
fn connection_limit(sockets: usize) -> usize {
    let wanted = (sockets * (CONNECTIONS + REFUSALS) + RESERVED_FDS) as u64;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return CONNECTIONS;
    };
    let raised = wanted.clamp(soft, hard);
    let fds = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    let each = (fds.min(wanted) as usize).saturating_sub(RESERVED_FDS) / sockets.max(1);
    each.saturating_sub(REFUSALS).max(REFUSALS)
}

struct Listener {
    socket: Socket,
    name: String,
}

enum Socket {
    Unix(UnixListener),
    Tcp(TcpListener),
}

enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream, SocketAddr),
    Cluster(TcpStream, SocketAddr),
}

impl Listener {
    fn new(fd: OwnedFd, name: &str) -> io::Result<Self> {
        use nix::sys::socket::AddressFamily::{Inet, Inet6, Unix};
        if !getsockopt(&fd, sockopt::AcceptConn)? {
            return Err(io::Error::other("it is not listening"));
        }
        let socket = match getsockname::<SockaddrStorage>(fd.as_raw_fd())?.family() {
            Some(Unix) => {
                let listener = std::os::unix::net::UnixListener::from(fd);
                listener.set_nonblocking(true)?;
                Socket::Unix(UnixListener::from_std(listener)?)
            }
            Some(Inet | Inet6) => {
                let listener = std::net::TcpListener::from(fd);
                listener.set_nonblocking(true)?;
                Socket::Tcp(TcpListener::from_std(listener)?)
            }
            _ => return Err(io::Error::other("it is neither a Unix nor a TCP socket")),
        };
        let name = name.to_owned();
        Ok(Self { socket, name })
    }

    async fn run(self, server: Arc<Server>, tls: Arc<TlsCache>, limit: usize) {
        let access = match self.name.as_str() {
            "readonly" => Access::ReadOnly("this socket"),
            _ => Access::Full,
        };
        let (mut served, mut refused) = (JoinSet::new(), JoinSet::new());
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                () = server.stop.requested() => break,
                Some(_) = served.join_next() => continue,
                Some(_) = refused.join_next() => continue,
                accepted = self.accept() => accepted,
            };
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match accepted {
                Ok(stream) if served.len() < limit => {
                    served.spawn(stream.serve(server.clone(), tls.clone(), access.clone()));
                }
                Ok(stream) if refused.len() < REFUSALS => {
                    let full = Access::Refused(Failure::unavailable(format!(
                        "this socket has {limit} connections, which is the limit; try again"
                    )));
                    refused.spawn(timeout(
                        REFUSAL_TIME,
                        stream.serve(server.clone(), tls.clone(), full),
                    ));
                }
                Ok(_) => {}
                Err(error) => {
                    if !was_failing {
                        let message = format!("cannot accept on socket {}: {error}", self.name);
                        log::warning(Topic::Request, message).send();
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        let _ = timeout(DRAIN_TIME, served.join_all()).await;
    }

    async fn accept(&self) -> io::Result<Stream> {
        match &self.socket {
            Socket::Unix(listener) => Ok(Stream::Unix(listener.accept().await?.0)),
            Socket::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                // Only latency depends on it.
                let _ = stream.set_nodelay(true);
                Ok(match self.name.as_str() {
                    cluster::SOCKET_NAME => Stream::Cluster(stream, address),
                    _ => Stream::Tcp(stream, address),
                })
            }
        }
    }
}

impl Stream {
    async fn serve(self, server: Arc<Server>, tls: Arc<TlsCache>, access: Access) {
        let admitted = match self {
            Self::Unix(stream) => {
                let caller = Caller::local(&stream, access);
                Some((Box::new(stream) as _, caller))
            }
            // Boxed, or every connection would carry the room for a TLS handshake.
            Self::Tcp(stream, from) => {
                Box::pin(tls::admit(&server, &tls, stream, from, access)).await
            }
            Self::Cluster(stream, from) => {
                Box::pin(cluster::serve(&server, stream, from, access)).await;
                None
            }
        };
        if let Some((stream, caller)) = admitted {
            connection::serve(&server, stream, caller).await;
        }
    }
}
