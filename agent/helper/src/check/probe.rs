//! One attempt of a check, and the kinds that go over TCP.

use super::judge::Outcome;
use super::response::Response;
use super::waiter::{Stop, Waiter, Woken};
use super::{Options, exec};
use crate::{net, words};
use nix::poll::PollFlags;
use socket2::{Domain, Socket, Type};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// Between attempts before the first pass, at most. Each step of a rollout loses half of it.
const START_PAUSE: Duration = Duration::from_millis(250);
/// The same for a command, which costs far more than a connection.
const EXEC_START_PAUSE: Duration = Duration::from_secs(1);
/// In bytes: more than any address takes.
const LONGEST_ADDRESS: u64 = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Probe {
    Accept(u16),
    Tcp(u16),
    Http(u16, String),
    Exec(Vec<OsString>),
}

impl Probe {
    pub fn longest_start_pause(&self) -> Duration {
        match self {
            Self::Exec(_) => EXEC_START_PAUSE,
            _ => START_PAUSE,
        }
    }
}

pub fn attempt(options: &Options, timeout: Duration, waiter: &mut Waiter) -> Result<Outcome, Stop> {
    let (port, path) = match &options.probe {
        Probe::Exec(command) => return exec::attempt(command, timeout, waiter),
        Probe::Accept(port) | Probe::Tcp(port) => (*port, None),
        Probe::Http(port, path) => (*port, Some(path.as_str())),
    };
    let address = SocketAddr::new(address(options.address_file.as_deref()), port);
    let failure = |error| Err(format!("{} at {address}", words::cause(error)));
    let mut exchange = match net::begin_connect(address) {
        Ok(socket) => Exchange {
            socket,
            deadline: Instant::now() + timeout,
            waiter,
            response: Response::new(),
        },
        Err(error) => return Ok(failure(error)),
    };
    let error = match exchange.run(address, path) {
        Ok(outcome) => return Ok(outcome),
        Err(error) => error,
    };
    // A plain close would leave the connection in a frozen server, or count as open in the leaving.
    net::reset_on_close(&exchange.socket);
    let limit = words::span(timeout);
    match error {
        Unfinished::Stopped(stop) => Err(stop),
        Unfinished::Failed(error) => Ok(failure(error)),
        Unfinished::TimedOut if exchange.response.has_good_status() => {
            Ok(Err(format!("the answer's body did not end within {limit}")))
        }
        Unfinished::TimedOut => Ok(Err(format!("no answer within {limit}"))),
    }
}

/// The address that other machines use is the one to check, since a server that listens only on
/// loopback serves none of them. Behind NAT this machine does not have that address.
pub fn address(file: Option<&Path>) -> IpAddr {
    let read = |path| io::read_to_string(File::open(path).ok()?.take(LONGEST_ADDRESS)).ok();
    let ip = file
        .and_then(read)
        .and_then(|text| text.trim().parse().ok());
    ip.filter(|&ip| is_local(ip))
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
}

fn is_local(ip: IpAddr) -> bool {
    let address = SocketAddr::new(ip, 0);
    // A TCP socket would take, for a moment, a port that a server may want.
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None);
    socket
        .and_then(|socket| socket.bind(&address.into()))
        .is_ok()
}

enum Unfinished {
    Stopped(Stop),
    TimedOut,
    Failed(io::Error),
}

impl From<io::Error> for Unfinished {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

struct Exchange<'a> {
    socket: Socket,
    deadline: Instant,
    waiter: &'a mut Waiter,
    response: Response,
}

impl Exchange<'_> {
    fn run(&mut self, address: SocketAddr, path: Option<&str>) -> Result<Outcome, Unfinished> {
        self.wait(PollFlags::POLLOUT)?;
        match (self.socket.take_error()?, path) {
            // It was accepted, and then closed with a reset before this process looked.
            (Some(error), None) if is_reset(&error) => Ok(Ok(())),
            (Some(error), _) => Err(error.into()),
            (None, None) => Ok(Ok(())),
            (None, Some(path)) => {
                self.request(address, path)?;
                self.receive()
            }
        }
    }

    fn request(&mut self, address: SocketAddr, path: &str) -> Result<(), Unfinished> {
        let version = env!("CARGO_PKG_VERSION");
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: fleet-helper/{version}\r\n\
             Accept: */*\r\nConnection: close\r\n\r\n"
        );
        let mut left = request.as_bytes();
        while !left.is_empty() {
            match self.socket.write(left) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait(PollFlags::POLLOUT)?
                }
                written => left = &left[written?..],
            }
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Outcome, Unfinished> {
        let mut buffer = [0; 8 << 10];
        loop {
            self.wait(PollFlags::POLLIN)?;
            match self.socket.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) if self.response.has_good_status() => return Ok(Ok(())),
                Ok(0) => return Err(io::Error::other("connection closed with no answer").into()),
                count => {
                    if let Some(outcome) = self.response.feed(&buffer[..count?]) {
                        return Ok(outcome);
                    }
                }
            }
        }
    }

    fn wait(&mut self, flags: PollFlags) -> Result<(), Unfinished> {
        loop {
            let woken = self
                .waiter
                .wait(Some((self.socket.as_fd(), flags)), Some(self.deadline));
            match woken.map_err(Unfinished::Stopped)? {
                Woken::Ready => return Ok(()),
                Woken::Deadline => return Err(Unfinished::TimedOut),
                Woken::Child => {}
            }
        }
    }
}

fn is_reset(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_of_this_machine_is_used() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("address");
        assert_eq!(address(Some(&file)), Ipv4Addr::LOCALHOST);
        // No machine can bind a link-local address without naming the link.
        for (text, expected) in [
            ("127.0.0.2\n", "127.0.0.2"),
            ("fe80::1", "127.0.0.1"),
            ("x", "127.0.0.1"),
        ] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(address(Some(&file)).to_string(), expected);
        }
    }
}
