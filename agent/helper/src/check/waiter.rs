//! The one place where a check blocks. So a signal interrupts any attempt, and a verdict that was
//! held back goes out on time even while an attempt hangs.

use super::announcer::Announcer;
use crate::signals::Signals;
use crate::verdict::Verdict;
use crate::{Fatal, net, report};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal::{SIGCHLD, SIGINT, SIGTERM};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM.
    Leave,
    /// SIGINT.
    Now,
}

#[derive(PartialEq, Eq)]
pub enum Woken {
    /// The descriptor is ready.
    Ready,
    /// A child may have ended.
    Child,
    Deadline,
}

pub struct Waiter {
    signals: Signals,
    announcer: Announcer,
}

impl Waiter {
    pub fn new() -> Result<Self, Fatal> {
        Ok(Self {
            signals: Signals::catch(&[SIGTERM, SIGINT, SIGCHLD])?,
            announcer: Announcer::new(Instant::now()),
        })
    }

    pub fn announce(&mut self, verdict: Verdict) {
        send(self.announcer.offer(verdict, Instant::now()));
    }

    pub fn announce_now(&mut self, verdict: Verdict) {
        send(self.announcer.force(verdict, Instant::now()));
    }

    pub fn sleep(&mut self, until: Option<Instant>) -> Result<(), Stop> {
        while self.wait(None, until)? != Woken::Deadline {}
        Ok(())
    }

    /// The deadline wins over a descriptor that is always ready.
    pub fn wait(
        &mut self,
        fd: Option<(BorrowedFd, PollFlags)>,
        deadline: Option<Instant>,
    ) -> Result<Woken, Stop> {
        loop {
            let now = Instant::now();
            send(self.announcer.take_due(now));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(Woken::Deadline);
            }
            let signals = (self.signals.as_fd(), PollFlags::POLLIN);
            let mut fds =
                [signals, fd.unwrap_or(signals)].map(|(fd, flags)| PollFd::new(fd, flags));
            let until = deadline.into_iter().chain(self.announcer.due()).min();
            // It fails only when interrupted or short of memory, and then reports nothing as ready.
            let _ = poll(&mut fds, net::timeout(until));
            let [signalled, ready] = fds.map(|fd| fd.any().unwrap_or(true));
            match signalled.then(|| self.signals.take()).flatten() {
                Some(SIGTERM) => return Err(Stop::Leave),
                Some(SIGINT) => return Err(Stop::Now),
                Some(_) => return Ok(Woken::Child),
                None if ready && fd.is_some() => return Ok(Woken::Ready),
                None => {}
            }
        }
    }
}

fn send(verdict: Option<Verdict>) {
    if let Some(verdict) = verdict {
        report::status(verdict);
    }
}
