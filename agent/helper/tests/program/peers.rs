//! Servers and clients, which each test works by hand.

use crate::process::PATIENCE;
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub struct Server {
    pub socket: Socket,
    pub address: SocketAddr,
}

impl Server {
    /// Holds a port, and refuses connections until it listens.
    pub fn refusing_on(address: &str) -> Option<Self> {
        let address: SocketAddr = address.parse().unwrap();
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).ok()?;
        socket.bind(&address.into()).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        Some(Self { socket, address })
    }

    pub fn refusing() -> Self {
        Self::refusing_on("127.0.0.1:0").unwrap()
    }

    pub fn new() -> Self {
        let server = Self::refusing();
        server.listen();
        server
    }

    /// Its queue is full, so the kernel ignores each SYN, as a machine without power would.
    pub fn silent() -> (Self, TcpStream) {
        let server = Self::refusing();
        server.socket.listen(0).unwrap();
        let filler = connect(server.address);
        (server, filler)
    }

    pub fn listen(&self) {
        self.socket.listen(512).unwrap();
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn accept(&self) -> TcpStream {
        patient(self.socket.accept().expect("no connection came").0.into())
    }

    pub fn assert_no_connection(&self) {
        self.socket.set_nonblocking(true).unwrap();
        assert_eq!(
            self.socket.accept().unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
        self.socket.set_nonblocking(false).unwrap();
    }
}

pub fn connect(address: SocketAddr) -> TcpStream {
    patient(TcpStream::connect(address).unwrap())
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn reset(stream: TcpStream) {
    SockRef::from(&stream)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

pub fn expect(mut stream: impl Read, expected: &[u8]) {
    let mut bytes = vec![0; expected.len()];
    stream.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes, expected);
}

/// Shows that the two are the ends of one connection.
pub fn talk(mut client: &TcpStream, mut served: &TcpStream) {
    client.write_all(b"ping").unwrap();
    expect(served, b"ping");
    served.write_all(b"pong").unwrap();
    expect(client, b"pong");
}

pub fn until_end(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn until_reset(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let end = stream.read_to_end(&mut bytes).map_err(|error| error.kind());
    assert_eq!(end, Err(ErrorKind::ConnectionReset));
    bytes
}
