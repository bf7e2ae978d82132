//! Keeps the machine's lease alive, on a thread that does nothing else.

use crate::fence;
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::shared::lock;
use crate::store::{self, Lease, Store};
use fleet_planner::Time;
use fleet_protocol::lease::{self, LeaseChange};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// The machine's contact with the store, for all of the agent's threads.
pub struct Contact {
    ttl: Duration,
    /// `None` where nothing is fenced.
    fence_grace: Option<Duration>,
    state: Mutex<lease::Contact>,
    changed: Condvar,
    /// The node has found contact broken, and waits for the member to confirm its assignments.
    missed: AtomicBool,
}

pub struct Renewal {
    pub lease: Lease,
    pub answer: store::Result<()>,
    /// Contact was broken, and is back.
    pub recovered: bool,
}

impl Contact {
    pub fn new(ttl: Duration, fence_grace: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            ttl,
            fence_grace,
            state: Mutex::new(lease::Contact::new(ttl)),
            changed: Condvar::new(),
            missed: AtomicBool::new(false),
        })
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    pub fn lease(&self) -> Option<Lease> {
        lock(&self.state).lease()
    }

    pub fn unbroken_since(&self) -> Option<Time> {
        lock(&self.state).unbroken_since(now())
    }

    pub fn change(&self, change: LeaseChange) {
        self.update(|state| state.change(change, now()));
        if let LeaseChange::Begin { .. } = change {
            self.changed.notify_all();
        }
    }

    /// Whether contact is broken. If it is, [`Contact::was_missed`] says so after the next renewal.
    pub(crate) fn miss(&self) -> bool {
        let state = lock(&self.state);
        let broken = state.unbroken_since(now()).is_none();
        self.missed.fetch_or(broken, Ordering::SeqCst);
        broken
    }

    pub(crate) fn was_missed(&self) -> bool {
        self.missed.swap(false, Ordering::SeqCst)
    }

    /// Waits until a renewal is due, and makes it.
    pub fn renew(&self, store: &dyn Store) -> Renewal {
        let lease = self.wait_until_due();
        let sent = now();
        let answer = store.renew(lease);
        let recovered = self.update(|state| state.renewed(lease, sent, &answer, now()));
        Renewal {
            lease,
            answer,
            recovered,
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut lease::Contact) -> T) -> T {
        let mut state = lock(&self.state);
        let before = state.fence_until();
        let result = change(&mut state);
        let until = state.fence_until().filter(|until| before != Some(*until));
        if let Some((until, grace)) = until.zip(self.fence_grace)
            && let Err(error) = fence::extend(until, grace)
        {
            let message = format_args!("cannot keep fenced units alive: {error}");
            log::error(Topic::Agent, message).send();
        }
        result
    }

    fn wait_until_due(&self) -> Lease {
        let mut state = lock(&self.state);
        loop {
            state = match state
                .due()
                .map(|(lease, at)| (lease, at.checked_sub(now())))
            {
                Some((lease, None)) => return lease,
                Some((_, Some(left))) => {
                    let waited = self.changed.wait_timeout(state, left);
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self
                    .changed
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
