//! What all connections share: the handler of their requests, and the signal to stop.

use super::access::Caller;
use super::body::Upload;
use super::reply::{Response, Result};
use crate::shared::Shared;
use futures_util::future::BoxFuture;
use hyper::http::request::Parts;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

/// For a request's headers to arrive, which is also how long a connection may be idle.
pub const HEADER_TIME: Duration = Duration::from_secs(10);
/// Once the agent is stopping, for a connection that it has accepted to make its first request.
const LAST_CALL: Duration = Duration::from_secs(1);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A request from a caller who may at least read. Its body has yet to be read.
pub struct Request {
    pub caller: Arc<Caller>,
    pub head: Parts,
    pub upload: Upload,
}

pub type Answering = BoxFuture<'static, Result<Response>>;

pub struct Server {
    pub shared: Arc<Shared>,
    pub stop: Stop,
    pub handler: Box<dyn Fn(Request) -> Answering + Send + Sync>,
}

/// Turns true when the agent is stopping.
#[derive(Clone)]
pub struct Stop(pub watch::Receiver<bool>);

impl Stop {
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        // A sender that is gone can no longer say stop, which counts as having said it.
        let _ = self.0.clone().wait_for(|stop| *stop).await;
    }

    /// A moment after the stop was requested, when even what has just begun must end.
    pub async fn overdue(&self) {
        self.requested().await;
        tokio::time::sleep(LAST_CALL).await;
    }
}
