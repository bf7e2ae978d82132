//! The channel that each of the agent's loops reads, and the clock that they share.

#[allow(deprecated)]
pub use crate::compat::Backoff;

use crate::shared::lock;
use fleet_planner::Time;
use nix::time::{ClockId, clock_gettime};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The same clock as systemd's timestamps, which an `Instant` would not let us compare with.
pub fn now() -> Time {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Time::ZERO, Time::from)
}

/// The time since the epoch, which is for people to read and never decides anything.
pub fn wall_clock() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn channel<T>() -> (Mailbox<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::channel();
    let pulse = Pulse::default();
    (Mailbox(sender), Inbox { receiver, pulse })
}

pub struct Mailbox<T>(mpsc::Sender<T>);

impl<T> Mailbox<T> {
    /// A loop ends only when the agent does, and then a message no longer matters.
    pub fn send(&self, message: T) {
        let _ = self.0.send(message);
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub struct Inbox<T> {
    receiver: Receiver<T>,
    pulse: Pulse,
}

impl<T> Inbox<T> {
    /// Everything that has arrived, after waiting for something until `deadline`.
    pub fn wait(&self, deadline: Option<Time>) -> Vec<T> {
        *lock(&self.pulse.0) = None;
        let first = match deadline {
            Some(at) => self.receiver.recv_timeout(at.saturating_sub(now())).ok(),
            None => self.receiver.recv().ok(),
        };
        first.into_iter().chain(self.drain()).collect()
    }

    pub fn drain(&self) -> Vec<T> {
        *lock(&self.pulse.0) = Some(now());
        self.receiver.try_iter().collect()
    }

    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }
}

/// When a loop last looked at its inbox, unless it is waiting on it. The watchdog reads this.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Mutex<Option<Time>>>);

impl Pulse {
    pub fn away_for(&self) -> Duration {
        lock(&self.0).map_or(Duration::ZERO, |since| now().saturating_sub(since))
    }
}
