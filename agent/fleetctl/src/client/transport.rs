//! Carries ureq's HTTP over a Unix socket, which leads to the agent or to an ssh that does.

use super::endpoint::Endpoint;
use super::error::Error;
use crate::ssh::Ssh;
use std::io::{self, ErrorKind, Read, Write};
use std::os::{fd::OwnedFd, unix::net::UnixStream};
use std::{process::Child, sync::Arc, time::Duration};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{config::Config, http::Uri};

#[derive(Debug)]
pub enum Route {
    Socket(String),
    Tunnel(Arc<Ssh>, Endpoint),
}

impl Connector for Route {
    type Out = Stream;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Stream>, ureq::Error> {
        let opened = match self {
            Self::Socket(path) => connect(path).map(|socket| (socket, None)),
            Self::Tunnel(ssh, endpoint) => tunnel(ssh, endpoint).map_err(|error| {
                Error::Unreachable(format!("failed initializing SSH client: {error:#}"))
            }),
        };
        let (socket, tunnel) = opened.map_err(Error::into_ureq)?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Stream {
            socket,
            buffers,
            tunnel,
        }))
    }
}

/// Connects to the agent's socket, or says what to try.
pub fn connect(path: &str) -> Result<UnixStream, Error> {
    UnixStream::connect(path).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::NotFound => {
                "on a fleet machine run `systemctl start fleet.socket`; from elsewhere give \
                 --tunnel or --endpoint"
            }
            ErrorKind::PermissionDenied => {
                "run fleetctl as root, or join the group fleet (`usermod -aG fleet USER`) and log \
                 in again"
            }
            _ => "check `systemctl status fleet.socket fleet.service`",
        };
        Error::Unreachable(format!(
            "cannot reach the agent at {path}: {error}; {advice}"
        ))
    })
}

fn tunnel(ssh: &Ssh, endpoint: &Endpoint) -> anyhow::Result<(UnixStream, Option<Tunnel>)> {
    // A socket pair, because pipes have no timeouts.
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = match endpoint {
        Endpoint::Unix { path } => ssh.to_socket(path)?,
        Endpoint::Tcp { host, port, .. } => ssh.to_port(host, *port)?,
    };
    command
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs));
    let child = crate::ssh::spawn(&mut command)?;
    Ok((
        ours,
        Some(Tunnel {
            child,
            login: Some(ssh.login_allowance()),
        }),
    ))
}

#[derive(Debug)]
struct Tunnel {
    child: Child,
    /// Time on top of a request's own. `None` once the far end has spoken.
    login: Option<Duration>,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // Either call fails only if ssh is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Stream {
    socket: UnixStream,
    buffers: LazyBuffers,
    tunnel: Option<Tunnel>,
}

impl Stream {
    fn login(&self) -> Option<Duration> {
        self.tunnel.as_ref()?.login
    }

    fn limit(&self, timeout: NextTimeout) -> Option<Duration> {
        let limit = timeout.not_zero()?;
        Some(limit.saturating_add(self.login().unwrap_or_default()))
    }

    fn failure(&self, error: io::Error, timeout: NextTimeout) -> ureq::Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => ureq::Error::Timeout(timeout.reason),
            _ if self.login().is_some() => Error::Unreachable(
                "failed initializing SSH client: the tunnel ended before the agent answered; \
                 check --tunnel, --ssh-username and --endpoint, and that fleetctl works on that host"
                    .into(),
            )
            .into_ureq(),
            _ => error.into(),
        }
    }
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        let timeout = timeout.for_write();
        self.socket.set_write_timeout(self.limit(timeout))?;
        let written = self.socket.write_all(&self.buffers.output()[..amount]);
        written.map_err(|error| self.failure(error, timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        let timeout = timeout.for_read();
        self.socket.set_read_timeout(self.limit(timeout))?;
        let amount = loop {
            match self.socket.read(self.buffers.input_append_buf()) {
                Ok(0) if self.login().is_some() => {
                    return Err(self.failure(ErrorKind::UnexpectedEof.into(), timeout));
                }
                Ok(amount) => break amount,
                // Suspending and resuming the process interrupts a read that has a timeout.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failure(error, timeout)),
            }
        };
        if let Some(tunnel) = &mut self.tunnel {
            tunnel.login = None;
        }
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.socket.set_nonblocking(true).is_ok()
            && matches!(self.socket.read(&mut [0]), Err(e) if e.kind() == ErrorKind::WouldBlock)
            && self.socket.set_nonblocking(false).is_ok()
    }
}

/// A [`Route`] needs no address, and a tunnel's far end resolves names itself.
#[derive(Debug)]
pub struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}
