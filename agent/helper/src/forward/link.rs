//! A connection that has its backend: the two flows, and how each way of ending is passed on.

use super::balancer::BackendId;
use super::end::End;
use super::flow::{Buffers, Flow};
use super::poller::Tag;
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// After one peer has failed, how long the other gets to take what the first had sent. It needs a
/// limit, since that peer may be stuck in a write that nobody will read.
const DELIVERY_LIMIT: Duration = Duration::from_secs(5);

/// What a connection needs after it has had its turn.
pub enum Next {
    /// Another turn at its next event, or at this time.
    Turn(Option<Instant>),
    Close,
    Reset,
}

pub struct Link {
    pub backend: End,
    pub id: BackendId,
    pub tag: Tag,
    up: Direction,
    down: Direction,
    reset_at: Option<Instant>,
}

#[derive(Default)]
struct Direction {
    flow: Flow,
    shut: bool,
}

impl Link {
    pub fn new(backend: End, id: BackendId, tag: Tag, header: Option<Vec<u8>>) -> Self {
        let flow = header.map(Flow::beginning_with).unwrap_or_default();
        Self {
            backend,
            id,
            tag,
            up: Direction { flow, shut: false },
            down: Direction::default(),
            reset_at: None,
        }
    }

    pub fn advance(&mut self, client: &mut End, buffers: &mut Buffers, now: Instant) -> Next {
        let Self {
            backend, up, down, ..
        } = self;
        // A failure that a write finds brings an event too, so no flow needs a second look.
        let busy =
            up.flow.pump(client, backend, buffers) | down.flow.pump(backend, client, buffers);
        let delivered = match (client.has_failed(), backend.has_failed()) {
            (false, false) if up.is_over(client) && down.is_over(backend) => return Next::Close,
            (false, false) => {
                up.pass_on_end(client, backend);
                down.pass_on_end(backend, client);
                return Next::Turn(busy.then_some(now));
            }
            (true, false) => up.finish(client, backend),
            (false, true) => down.finish(backend, client),
            (true, true) => true,
        };
        let reset_at = *self.reset_at.get_or_insert(now + DELIVERY_LIMIT);
        match delivered || now >= reset_at {
            true => Next::Reset,
            false => Next::Turn(Some(if busy { now } else { reset_at })),
        }
    }
}

impl Direction {
    fn is_over(&self, from: &End) -> bool {
        from.is_exhausted() && self.flow.is_empty()
    }

    fn pass_on_end(&mut self, from: &End, to: &End) {
        if !self.shut && self.is_over(from) && from.has_ended_cleanly() {
            self.shut = true;
            // If the peer is gone, an event says so.
            let _ = to.socket.shutdown(Shutdown::Write);
        }
    }

    /// Whether all that a failed peer sent has left, since a reset discards what has not.
    fn finish(&mut self, from: &End, to: &End) -> bool {
        let delivered = self.is_over(from) && to.has_sent_all();
        if delivered {
            self.pass_on_end(from, to);
        }
        delivered
    }
}
