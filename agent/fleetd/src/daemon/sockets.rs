//! The sockets that systemd passes.

use fleet_model::api;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// They stay open under their first numbers, so that the agent can re-execute with them.
pub struct Sockets(Vec<(OwnedFd, String)>);

impl Sockets {
    /// Call it once.
    pub fn inherit() -> Self {
        let passed =
            libsystemd::activation::receive_descriptors_with_names(false).unwrap_or_default();
        let own = passed
            .into_iter()
            .map(|(descriptor, name)| (adopt(descriptor.into_raw_fd()), name));
        Self(own.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first on TCP that other machines can reach, but for that of a cluster of its own.
    pub fn public_tcp(&self) -> Option<SocketAddr> {
        let own = self
            .0
            .iter()
            .filter(|(_, name)| name != crate::http::CLUSTER_SOCKET);
        let addresses = own.map(|(it, _)| TcpListener::from(it.try_clone()?).local_addr());
        addresses.flatten().find(|it| !it.ip().is_loopback())
    }

    pub fn copies(&self) -> io::Result<Vec<(OwnedFd, String)>> {
        self.0
            .iter()
            .map(|(socket, name)| Ok((socket.try_clone()?, name.clone())))
            .collect()
    }

    /// Receiving them has marked them close-on-exec.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        for (socket, _) in &self.0 {
            nix::fcntl::fcntl(socket, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::empty()))?;
        }
        Ok(())
    }

    /// Tells the clients that are waiting why the agent cannot start. Left in the queue, they
    /// would hang, and have systemd start it again and again.
    pub fn turn_away(&self, message: &str) {
        let error = api::Error {
            code: 503,
            message: format!("the fleet agent cannot start: {message}"),
        };
        let body = serde_json::to_string(&api::ErrorBody { error }).unwrap_or_default();
        let reply = format!(
            "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        for (socket, _) in &self.0 {
            if nix::fcntl::fcntl(socket, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))
                .is_err()
            {
                continue;
            }
            while let Ok(client) = nix::sys::socket::accept(socket) {
                // Reading and writing are the same for every kind of stream socket.
                let _ = answer(UnixStream::from(client), &reply);
            }
        }
    }
}

fn answer(mut client: UnixStream, reply: &str) -> io::Result<()> {
    client.write_all(reply.as_bytes())?;
    client.shutdown(Shutdown::Write)?;
    // Closing on an unread request would reset the connection before the client has the reply.
    client.set_read_timeout(Some(Duration::from_millis(200)))?;
    io::copy(&mut client.take(1 << 20), &mut io::sink()).map(drop)
}

#[allow(unsafe_code)]
fn adopt(descriptor: i32) -> OwnedFd {
    // SAFETY: systemd has handed the descriptor over, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}
