//! Finds out whether a port's connections pass this network namespace by, as those do that address
//! translation leads to a container.
//!
//! A missing listener does not tell, since Docker and Podman keep one that those connections never
//! reach. So this connects, and looks for the server's end of its own connection.

use super::sockets;
use socket2::SockRef;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

/// For the connection, which stays on this machine, and again for the server to close it.
const PATIENCE: Duration = Duration::from_millis(100);
/// One look can miss a socket, since the kernel's table changes while it is read.
const LOOKS: usize = 3;

/// A port that accepts nothing hides nothing.
pub fn hides_connections(address: SocketAddr) -> bool {
    let Ok(stream) = TcpStream::connect_timeout(&address, PATIENCE) else {
        return false;
    };
    let is_hidden = is_hidden(&stream, address.port()).unwrap_or(false);
    // A plain close would leave it in a frozen server, where it would count as open.
    if close(&stream).is_err() {
        crate::net::reset_on_close(&SockRef::from(&stream));
    }
    is_hidden
}

fn is_hidden(stream: &TcpStream, port: u16) -> io::Result<bool> {
    let own = stream.local_addr()?.port();
    for _ in 0..LOOKS {
        if sockets::has_end(port, own)? {
            return Ok(false);
        }
    }
    // A server that has reset the connection has no end of it either.
    Ok(stream.take_error()?.is_none())
}

/// Lets the server close first, since many log a reset as an error.
fn close(mut stream: &TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    match stream.read(&mut [0])? {
        0 => Ok(()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
