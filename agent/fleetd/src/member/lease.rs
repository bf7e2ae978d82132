//! Keeps the machine's lease alive, on a thread that does nothing else.

use super::Message;
use crate::inbox::{Mailbox, now};
use crate::log::{self, Topic};
use crate::shared::{Shared, lock};
use crate::store::{self, Lease};
use crate::{engine, fence};
use fleet_planner::Time;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// With four renewals in a TTL, a stall of half a TTL costs nothing.
const RENEWALS_PER_TTL: u32 = 4;
const RETRY: Duration = Duration::from_millis(100);

/// The machine's contact with the store.
pub struct Contact {
    ttl: Duration,
    /// `None` where nothing is fenced.
    fence_grace: Option<Duration>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    /// When the last acknowledged renewal was sent.
    renewed: Time,
    unbroken_since: Option<Time>,
    /// Renewals of this lease keep fenced units alive.
    armed: bool,
    failed_at: Option<Time>,
}

/// Lets the node say that it holds no fenced unit that this lease does not cover.
#[derive(Clone)]
pub struct Arming(Arc<Contact>, Lease);

impl Arming {
    pub fn arm(&self) {
        let mut state = lock(&self.0.state);
        if state.lease == Some(self.1) && !state.armed {
            state.armed = true;
            self.0.extend_fence(&state);
        }
    }
}

impl Contact {
    pub fn new(ttl: Duration, fence_grace: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            ttl,
            fence_grace,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    pub fn lease(&self) -> Option<Lease> {
        lock(&self.state).lease
    }

    /// `asked` is when the lease was asked for.
    pub fn begin(&self, lease: Lease, asked: Time) {
        *lock(&self.state) = State {
            lease: Some(lease),
            renewed: asked,
            unbroken_since: Some(now()),
            ..State::default()
        };
        self.changed.notify_all();
    }

    pub fn end(&self) {
        *lock(&self.state) = State::default();
    }

    pub fn arming(self: &Arc<Self>, lease: Lease) -> Arming {
        Arming(self.clone(), lease)
    }

    /// The store may have been away for a moment that no renewal noticed.
    pub fn interrupt(&self) {
        let mut state = lock(&self.state);
        state.unbroken_since = state.unbroken_since.map(|_| now());
    }

    pub fn unbroken_since(&self) -> Option<Time> {
        let state = lock(&self.state);
        state.unbroken_since.filter(|_| !self.is_overdue(&state))
    }

    fn is_overdue(&self, state: &State) -> bool {
        now() > state.renewed + self.ttl / 2
    }

    /// The last third of the TTL is the margin before the engine may think the machine lost.
    fn extend_fence(&self, state: &State) {
        if let Some(grace) = self.fence_grace.filter(|_| state.armed)
            && let Err(error) = fence::extend(state.renewed + self.ttl * 2 / 3, grace)
        {
            log::error(
                Topic::Agent,
                format_args!("cannot keep fenced units alive: {error}"),
            )
            .send();
        }
    }

    pub fn renew_forever(
        &self,
        shared: &Shared,
        member: &Mailbox<Message>,
        engine: &Mailbox<engine::Message>,
    ) {
        loop {
            let lease = self.wait_until_due();
            let sent = now();
            let answer = shared.store.renew(lease);
            let mut state = lock(&self.state);
            if state.lease != Some(lease) {
                continue;
            }
            match answer {
                Ok(()) => {
                    if state.unbroken_since.is_none() || self.is_overdue(&state) {
                        state.unbroken_since = Some(now());
                        engine.send(engine::Message::Wake);
                    }
                    (state.renewed, state.failed_at) = (sent, None);
                    self.extend_fence(&state);
                    member.send(Message::Renewed(Ok(())));
                }
                Err(store::Error::LeaseEnded) => {
                    *state = State::default();
                    member.send(Message::Renewed(Err(store::Error::LeaseEnded)));
                }
                Err(error) => {
                    (state.unbroken_since, state.failed_at) = (None, Some(now()));
                    member.send(Message::Renewed(Err(error)));
                }
            }
        }
    }

    fn wait_until_due(&self) -> Lease {
        let mut state = lock(&self.state);
        loop {
            let due = match state.failed_at {
                Some(at) => at + RETRY,
                None => state.renewed + self.ttl / RENEWALS_PER_TTL,
            };
            state = match (state.lease, due.checked_sub(now())) {
                (Some(lease), None) => return lease,
                (Some(_), Some(left)) => {
                    self.changed
                        .wait_timeout(state, left)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                (None, _) => self
                    .changed
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
