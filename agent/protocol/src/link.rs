//! Lets a conversation with the store be written as straight code, and run as a state machine.
//!
//! The code is an `async` block that awaits only its [`Link`]. No executor is involved: each
//! `await` hands one [`Request`] to whoever steps the [`Task`], who answers it in any way and at
//! any time, or never.

use crate::store::{Error, Lease, Limits, Listing, Outcome, Range, Reply, Request, Result, Txn};
use fleet_planner::Time;
use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// The clocks, as read for one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub time: Time,
    /// For people to read. It never decides anything.
    pub since_epoch: Duration,
    /// Since when the machine's contact with the store has been unbroken, if it is.
    pub contact_since: Option<Time>,
}

impl Now {
    pub fn epoch_ms(&self) -> u64 {
        self.since_epoch.as_millis().try_into().unwrap_or(0)
    }
}

/// What does not change about a store.
#[derive(Clone, Debug)]
pub struct StoreInfo {
    pub limits: Limits,
    /// For people: `embedded store /var/lib/fleet/store.redb`, or `etcd at URL, URL`.
    pub name: String,
}

/// A task's way to the store.
#[derive(Clone)]
pub struct Link(Rc<Exchange>);

struct Exchange {
    store: StoreInfo,
    now: Cell<Now>,
    request: Cell<Option<Request>>,
    reply: Cell<Option<Result<Reply>>>,
}

impl Link {
    pub fn store(&self) -> &StoreInfo {
        &self.0.store
    }

    pub fn now(&self) -> Now {
        self.0.now.get()
    }

    pub async fn read(&self, ranges: Vec<Range>) -> Result<Listing> {
        match self.call(Request::Read(ranges)).await? {
            Reply::Listing(listing) => Ok(listing),
            _ => Err(mismatch()),
        }
    }

    pub async fn commit(&self, txn: Txn) -> Result<Outcome> {
        match self.call(Request::Commit(txn)).await? {
            Reply::Outcome(outcome) => Ok(outcome),
            _ => Err(mismatch()),
        }
    }

    pub async fn grant(&self, ttl: Duration) -> Result<Lease> {
        match self.call(Request::Grant(ttl)).await? {
            Reply::Lease(lease) => Ok(lease),
            _ => Err(mismatch()),
        }
    }

    pub async fn renew(&self, lease: Lease) -> Result<()> {
        self.call(Request::Renew(lease)).await.map(drop)
    }

    pub async fn revoke(&self, lease: Lease) -> Result<()> {
        self.call(Request::Revoke(lease)).await.map(drop)
    }

    pub async fn check_writable(&self) -> Result<()> {
        self.call(Request::CheckWritable).await.map(drop)
    }

    pub async fn pause(&self, time: Duration) -> Result<()> {
        self.call(Request::Pause(time)).await.map(drop)
    }

    async fn call(&self, request: Request) -> Result<Reply> {
        self.0.request.set(Some(request));
        self.reply().await
    }

    /// Suspends the task until it is stepped with a reply.
    pub(crate) async fn reply(&self) -> Result<Reply> {
        std::future::poll_fn(|_| self.0.reply.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

fn mismatch() -> Error {
    Error::UnknownOutcome("the store's reply does not fit the request".into())
}

/// A conversation with the store that ends with a `T`. Dropping it is a crash at that point.
pub struct Task<'a, T> {
    link: Link,
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
}

pub enum Step<T> {
    /// Step again with the answer to this.
    Request(Request),
    /// It waits for something other than the store.
    Suspended,
    Done(T),
}

impl<'a, T> Task<'a, T> {
    pub fn new<F: Future<Output = T> + 'a>(store: StoreInfo, work: impl FnOnce(Link) -> F) -> Self {
        let link = Link(Rc::new(Exchange {
            store,
            now: Cell::default(),
            request: Cell::default(),
            reply: Cell::default(),
        }));
        let future = Box::pin(work(link.clone()));
        Self { link, future }
    }

    /// `reply` answers the last step's request, and is `None` at first.
    pub fn step(&mut self, reply: Option<Result<Reply>>, now: Now) -> Step<T> {
        self.link.0.now.set(now);
        self.link.0.reply.set(reply);
        let mut context = Context::from_waker(Waker::noop());
        match self.future.as_mut().poll(&mut context) {
            Poll::Ready(result) => Step::Done(result),
            Poll::Pending => self
                .link
                .0
                .request
                .take()
                .map_or(Step::Suspended, Step::Request),
        }
    }
}
