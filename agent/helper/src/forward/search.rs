//! One connection's search for a backend that accepts it.
//!
//! It goes in rounds. The first tries every backend, however short the wait is. After that the
//! search rests until it is given another round, or its time is over.

use super::balancer::{BackendId, Balancer};
use super::poller::{CLIENT, Tag};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// An attempt with no answer by then gets a rival. It is far above a round trip within a region,
/// and little for a person to wait.
const SLOW: Duration = Duration::from_millis(100);
/// Lets TCP repeat a lost SYN once. Its later pauses are longer than a new attempt would take.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(2);
/// Bounds the descriptors of one connection when many backends are silent.
const MOST_ATTEMPTS: usize = 4;
/// Keeps a later round cheap however many backends refuse. The next one goes on with others.
const TRIES_PER_LATER_ROUND: usize = 8;

/// Why an attempt could not even begin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Backend,
    /// This process lacks something, which says nothing about the backend.
    Shortage,
}

/// Each attempt counts in the balancer until it is dropped here, or handed over by `accepted`.
pub struct Search<S> {
    began: Instant,
    /// Oldest first.
    attempts: Vec<Attempt<S>>,
    last_tag: Tag,
    round: Round,
    /// In this round.
    tried: BTreeSet<BackendId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    First,
    Later,
    Over,
}

struct Attempt<S> {
    socket: S,
    backend: BackendId,
    tag: Tag,
    began: Instant,
    round: Round,
    slow: bool,
}

impl<S> Search<S> {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            attempts: Vec::new(),
            last_tag: CLIENT,
            round: Round::First,
            tried: BTreeSet::new(),
        }
    }

    pub fn is_round_over(&self) -> bool {
        self.round == Round::Over
    }

    pub fn begin_round(&mut self) {
        self.round = Round::Later;
    }

    /// Returns when it next has something to do, or nothing if it gives up.
    pub fn advance(
        &mut self,
        balancer: &mut Balancer,
        wait: Duration,
        now: Instant,
        mut connect: impl FnMut(SocketAddr, Tag) -> Result<S, Failure>,
    ) -> Option<Instant> {
        self.age(balancer, now);
        let deadline = Some(self.began + wait).filter(|&deadline| now < deadline);
        while self.attempts.iter().all(|attempt| attempt.slow) && !self.is_round_over() {
            let spent = deadline.is_none() || self.tried.len() >= TRIES_PER_LATER_ROUND;
            if (self.round == Round::Later && spent) || !self.try_next(balancer, now, &mut connect)
            {
                self.round = Round::Over;
                self.tried.clear();
            }
        }
        if deadline.is_none() {
            self.drop_attempts(balancer, |attempt, _| attempt.round != Round::First);
        }
        self.attempts.iter().map(Attempt::due).chain(deadline).min()
    }

    fn age(&mut self, balancer: &mut Balancer, now: Instant) {
        for attempt in &mut self.attempts {
            if !attempt.slow && now >= attempt.due() {
                attempt.slow = true;
                balancer.failed(attempt.backend, now);
            }
        }
        // A backend that has left the list is about to stop, and must get no new connection.
        self.drop_attempts(balancer, |attempt, balancer| {
            now >= attempt.due() || !balancer.is_listed(attempt.backend)
        });
    }

    /// Returns whether the round can go on.
    fn try_next(
        &mut self,
        balancer: &mut Balancer,
        now: Instant,
        connect: impl FnOnce(SocketAddr, Tag) -> Result<S, Failure>,
    ) -> bool {
        let under_way = |id| self.attempts.iter().any(|attempt| attempt.backend == id);
        let picked = match self.last_tag {
            CLIENT => balancer.pick_first(now),
            _ => balancer.pick_other(|id| self.tried.contains(&id) || under_way(id)),
        };
        let Some((backend, address)) = picked else {
            return false;
        };
        self.tried.insert(backend);
        self.last_tag = self.last_tag.checked_add(1).unwrap_or(CLIENT + 1);
        match connect(address, self.last_tag) {
            Ok(socket) => {
                if self.attempts.len() == MOST_ATTEMPTS {
                    // The oldest stays: if all backends are far away, it is the nearest to an answer.
                    balancer.release(self.attempts.remove(1).backend);
                }
                self.attempts.push(Attempt {
                    socket,
                    backend,
                    tag: self.last_tag,
                    began: now,
                    round: self.round,
                    slow: false,
                });
                true
            }
            Err(failure) => {
                if failure == Failure::Backend {
                    balancer.failed(backend, now);
                }
                balancer.release(backend);
                failure == Failure::Backend
            }
        }
    }

    pub fn refused(&mut self, tag: Tag, balancer: &mut Balancer, now: Instant) {
        if let Some(attempt) = self.take(tag) {
            if !attempt.slow {
                balancer.failed(attempt.backend, now);
            }
            balancer.release(attempt.backend);
        }
    }

    /// Ends the search, unless that attempt was given up already.
    pub fn accepted(&mut self, tag: Tag, balancer: &mut Balancer) -> Option<(S, BackendId)> {
        let winner = self.take(tag)?;
        balancer.succeeded(winner.backend);
        self.abandon(balancer);
        Some((winner.socket, winner.backend))
    }

    pub fn abandon(&mut self, balancer: &mut Balancer) {
        self.drop_attempts(balancer, |_, _| true);
    }

    fn take(&mut self, tag: Tag) -> Option<Attempt<S>> {
        let index = self
            .attempts
            .iter()
            .position(|attempt| attempt.tag == tag)?;
        Some(self.attempts.remove(index))
    }

    fn drop_attempts(
        &mut self,
        balancer: &mut Balancer,
        which: impl Fn(&Attempt<S>, &Balancer) -> bool,
    ) {
        self.attempts.retain(|attempt| {
            let dropped = which(attempt, balancer);
            if dropped {
                balancer.release(attempt.backend);
            }
            !dropped
        });
    }
}

impl<S> Attempt<S> {
    fn due(&self) -> Instant {
        self.began + if self.slow { ATTEMPT_LIMIT } else { SLOW }
    }
}

#[cfg(test)]
mod tests;
