//! One socket of a connection, with what is known of it. epoll tells each change only once.

use super::pipes::{self, Pipe};
use crate::net;
use nix::errno::Errno;
use nix::fcntl::{SpliceFFlags, splice};
use nix::libc::{MSG_MORE, MSG_NOSIGNAL};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::EpollFlags;
use socket2::{Socket, TcpKeepalive};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

/// With the probes below, an idle connection to a dead peer is dropped after a minute.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
/// Three probes this far apart outlast a short break in the network.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;

const SPLICE: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;

pub fn set_tcp_options(socket: &Socket) -> io::Result<()> {
    let keepalive = TcpKeepalive::new()
        .with_time(KEEPALIVE_IDLE)
        .with_interval(KEEPALIVE_INTERVAL)
        .with_retries(KEEPALIVE_PROBES);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&keepalive)
}

pub struct End {
    pub socket: Socket,
    readable: bool,
    writable: bool,
    /// The peer sends nothing beyond what is queued.
    peer_done: bool,
    /// A read can stop short of what is queued: at urgent data, or at a descriptor that was passed.
    stops_short: bool,
    /// All that the peer sent has been read.
    exhausted: bool,
    /// Nothing more can be sent to it. What it sent before can still be read.
    failed: bool,
    /// It failed before its stream had ended. The kernel says so only once, perhaps to a write, and
    /// a read after that looks like a clean end.
    truncated: bool,
}

impl End {
    pub fn tcp(socket: Socket) -> Self {
        Self {
            socket,
            readable: false,
            writable: true,
            peer_done: false,
            stops_short: false,
            exhausted: false,
            failed: false,
            truncated: false,
        }
    }

    pub fn unix(socket: Socket) -> Self {
        Self {
            stops_short: true,
            ..Self::tcp(socket)
        }
    }

    pub fn note(&mut self, flags: EpollFlags) {
        let over = EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR;
        self.readable |= flags.intersects(EpollFlags::EPOLLIN | EpollFlags::EPOLLRDHUP | over);
        self.writable |= flags.intersects(EpollFlags::EPOLLOUT | over);
        self.peer_done |= flags.contains(EpollFlags::EPOLLRDHUP);
        self.stops_short |= flags.contains(EpollFlags::EPOLLPRI);
        self.failed |= flags.contains(EpollFlags::EPOLLERR);
    }

    pub fn may_have_input(&self) -> bool {
        self.readable && !self.exhausted
    }

    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    pub fn has_ended_cleanly(&self) -> bool {
        self.exhausted && !self.truncated
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        match (&self.socket).read(buffer) {
            Ok(0) => self.exhausted = true,
            Ok(count) => {
                // A short read emptied the queue, which saves the call that would only say so.
                if count < buffer.len() && !self.stops_short && !self.failed {
                    (self.readable, self.exhausted) = (false, self.peer_done);
                }
                return count;
            }
            Err(error) => self.read_failed(net::errno(&error)),
        }
        0
    }

    /// Returns nothing where only `read` can tell: `splice` stops at urgent data as at the end.
    pub fn read_into(&mut self, pipe: &Pipe) -> Option<usize> {
        match splice(
            &self.socket,
            None,
            &pipe.writer,
            None,
            pipes::CAPACITY,
            SPLICE,
        ) {
            Ok(0) => None,
            Ok(count) => Some(count),
            Err(Errno::EAGAIN) if self.stops_short => None,
            Err(error) => {
                self.read_failed(error);
                Some(0)
            }
        }
    }

    fn read_failed(&mut self, error: Errno) {
        match error {
            Errno::EINTR => {}
            Errno::EAGAIN if !self.failed => self.readable = false,
            _ => (self.exhausted, self.failed, self.truncated) = (true, true, true),
        }
    }

    /// Returns how many bytes it took. The `last` ones are held back to share a packet with the FIN.
    pub fn write(&mut self, bytes: &[u8], last: bool) -> usize {
        let flags = MSG_NOSIGNAL | if last { MSG_MORE } else { 0 };
        let mut written = 0;
        while written < bytes.len() && self.writable && !self.failed {
            match self.socket.send_with_flags(&bytes[written..], flags) {
                Ok(count) => written += count,
                Err(error) => match net::errno(&error) {
                    // As the first error, this means that the peer's FIN came before its reset.
                    Errno::EPIPE => (self.failed, self.readable) = (true, true),
                    error => self.write_failed(error),
                },
            }
        }
        written
    }

    /// Goes on after a short `splice`, which may have swallowed the socket's error.
    pub fn write_from(&mut self, pipe: &Pipe, length: usize) -> usize {
        let mut written = 0;
        while written < length && self.writable && !self.failed {
            match splice(
                &pipe.reader,
                None,
                &self.socket,
                None,
                length - written,
                SPLICE,
            ) {
                Ok(0) => self.write_failed(Errno::EIO),
                Ok(count) => written += count,
                Err(error) => self.write_failed(error),
            }
        }
        written
    }

    fn write_failed(&mut self, error: Errno) {
        match error {
            Errno::EINTR => {}
            Errno::EAGAIN => self.writable = false,
            _ => (self.failed, self.truncated, self.readable) = (true, true, true),
        }
    }

    /// Whether the kernel has sent all that was written. If not, an event follows once it has.
    pub fn has_sent_all(&self) -> bool {
        // With this mark a socket is writable only when nothing is unsent. A Unix socket refuses
        // it, and has handed everything over already.
        if self.socket.set_tcp_notsent_lowat(1).is_err() {
            return true;
        }
        let mut asked = [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)];
        poll(&mut asked, PollTimeout::ZERO) != Ok(0)
    }
}
