//! epoll, and the names that its events carry.

use crate::net;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

/// Tells apart the sockets of one connection. No two of them ever have the same tag, so an event
/// that is left over from an abandoned attempt matches nothing.
pub type Tag = u32;
pub const CLIENT: Tag = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Signals,
    Routes,
    Listener(usize),
    /// With the slot of its connection.
    Socket(usize, Tag),
}

impl Token {
    fn pack(self) -> u64 {
        let (high, low) = match self {
            Self::Signals => (0, 0),
            Self::Routes => (1, 0),
            Self::Listener(index) => (2, index as u64),
            Self::Socket(slot, tag) => (3 + slot as u64, tag.into()),
        };
        high << 32 | low
    }

    fn unpack(data: u64) -> Self {
        match ((data >> 32) as usize, data as u32) {
            (0, _) => Self::Signals,
            (1, _) => Self::Routes,
            (2, index) => Self::Listener(index as usize),
            (high, tag) => Self::Socket(high - 3, tag),
        }
    }
}

pub struct Poller(Epoll);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
    }

    /// Reports it for as long as it has input.
    pub fn watch_input(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        self.add(fd, token, EpollFlags::EPOLLIN)
    }

    /// Reports each change once, so that a socket costs one call here in its whole life.
    pub fn watch_changes(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        let input = EpollFlags::EPOLLIN | EpollFlags::EPOLLPRI | EpollFlags::EPOLLRDHUP;
        self.add(
            fd,
            token,
            input | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET,
        )
    }

    fn add(&self, fd: impl AsFd, token: Token, flags: EpollFlags) -> io::Result<()> {
        Ok(self.0.add(fd, EpollEvent::new(flags, token.pack()))?)
    }

    pub fn wait<'a>(
        &self,
        events: &'a mut [EpollEvent],
        until: Option<Instant>,
    ) -> io::Result<impl Iterator<Item = (Token, EpollFlags)> + use<'a>> {
        let count = match self.0.wait(events, net::timeout(until)) {
            Err(Errno::EINTR) => 0,
            outcome => outcome?,
        };
        let events = events.iter().take(count);
        Ok(events.map(|event| (Token::unpack(event.data()), event.events())))
    }
}
