//! What both the forwarder and the check need of sockets.

use nix::errno::Errno;
use nix::poll::PollTimeout;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// Returns a non-blocking socket that turns writable once the outcome is known.
pub fn begin_connect(address: SocketAddr) -> io::Result<Socket> {
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    match socket.connect(&address.into()) {
        Err(error) if errno(&error) != Errno::EINPROGRESS => return Err(error),
        _ => {}
    }
    // If nothing listens on a port of this machine, the kernel may choose that same port as the
    // source, and TCP then connects the socket to itself. A reset frees the port at once.
    let local = socket.local_addr()?.as_socket();
    if local.is_some_and(|local| is_same_end(local, address)) {
        reset_on_close(&socket);
        return Err(Errno::ECONNREFUSED.into());
    }
    Ok(socket)
}

fn is_same_end(local: SocketAddr, remote: SocketAddr) -> bool {
    local.port() == remote.port() && (local.ip() == remote.ip() || remote.ip().is_unspecified())
}

/// This does nothing for a Unix socket, which has no such thing.
pub fn reset_on_close(socket: &Socket) {
    let _ = socket.set_linger(Some(Duration::ZERO));
}

pub fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

/// Whether this process or machine has run out of something, so that a later try may work.
pub fn is_shortage(error: &io::Error) -> bool {
    use Errno::{EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    matches!(errno(error), EMFILE | ENFILE | ENOBUFS | ENOMEM | ENOSPC)
}

/// Rounds up, since a wait that ended early would be repeated in a spin.
pub fn timeout(until: Option<Instant>) -> PollTimeout {
    until.map_or(PollTimeout::NONE, |until| {
        let left = until.saturating_duration_since(Instant::now());
        PollTimeout::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_reached_itself_is_told_from_one_that_shares_a_port_number() {
        let same = |a: &str, b: &str| is_same_end(a.parse().unwrap(), b.parse().unwrap());
        assert!(same("127.0.0.1:40000", "127.0.0.1:40000"));
        assert!(same("127.0.0.1:40000", "0.0.0.0:40000"));
        assert!(!same("127.0.0.1:40000", "127.0.0.2:40000"));
        assert!(!same("127.0.0.1:40002", "127.0.0.1:40000"));
    }
}
