//! Reads request bodies within one budget of memory, however many arrive at once.
//!
//! A tiny body is free, so that no crowd can starve an ordinary request. A small one draws on a
//! pool as its bytes arrive. Any other takes the one lane for large bodies.

use super::reply::{Failure, Result};
use bytes::Bytes;
use fleet_model::limits::REQUEST_BODY;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use hyper::{StatusCode, header};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

const TINY: usize = 8 * 1024;
const SMALL: usize = 512 * 1024;
const POOL: usize = 4 * 1024 * 1024;
/// Short of a second, so that even a refusal comes within one.
const LANE_PATIENCE: Duration = Duration::from_millis(750);
/// For the whole body: 16 MiB at about 2 Mbit/s.
const BODY_TIME: Duration = Duration::from_secs(60);
/// For the next piece of it.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Budget {
    pool: Arc<Semaphore>,
    lane: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            pool: Arc::new(Semaphore::new(POOL)),
            lane: Arc::new(Semaphore::new(1)),
        }
    }
}

/// A body in memory. Its share of the budget also covers what it is decoded into, so it should
/// live until the request is answered.
#[derive(Default)]
pub struct Body {
    bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl std::ops::Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body {
    /// Frees the bytes, and keeps the share.
    pub fn clear(&mut self) {
        self.bytes = Vec::new();
    }

    async fn make_room(&mut self, more: usize, declared: usize, budget: &Budget) -> Result<()> {
        let needed = self.bytes.len() + more;
        if needed <= self.bytes.capacity() {
            return Ok(());
        }
        let mut room = needed.next_power_of_two();
        if room > TINY && !self.draw(room, budget) {
            let lane = timeout(LANE_PATIENCE, budget.lane.clone().acquire_owned()).await;
            self.share = Some(lane.ok().and_then(|lane| lane.ok()).ok_or_else(busy)?);
            // All at once: growing would hold two copies, and untouched pages cost nothing.
            room = declared;
        }
        self.bytes
            .reserve_exact(room.max(needed) - self.bytes.len());
        Ok(())
    }

    /// Raises the share of the pool to `bytes`, if the body is small and the pool has them.
    fn draw(&mut self, bytes: usize, budget: &Budget) -> bool {
        if bytes > SMALL {
            return false;
        }
        let share = budget.pool.clone().try_acquire_many_owned(bytes as u32);
        share.map(|share| self.share = Some(share)).is_ok()
    }
}

/// A body that has yet to be read.
pub struct Upload {
    /// `None` once there is nothing more to take from the client.
    incoming: Option<Incoming>,
    /// The client sends nothing until it is told to go on, which reading does.
    held_back: bool,
}

impl Upload {
    pub fn new(head: &Parts, incoming: Incoming) -> Self {
        Self {
            incoming: (!incoming.is_end_stream()).then_some(incoming),
            held_back: head.headers.contains_key(header::EXPECT),
        }
    }

    pub async fn read(mut self, budget: &Budget) -> Result<Body> {
        let read = timeout(BODY_TIME, self.collect(budget)).await;
        read.unwrap_or_else(|_| Err(too_slow()))
    }

    /// As the client has declared it.
    pub fn size(&self) -> Option<u64> {
        (self.incoming.as_ref()).map_or(Some(0), |it| it.size_hint().exact())
    }

    /// Reads a body of any size, for as long as `to` takes it.
    pub async fn pass_on(mut self, to: mpsc::Sender<Bytes>) -> Result<()> {
        self.held_back = false;
        while let Some(incoming) = &mut self.incoming {
            match next_data(incoming).await? {
                Some(data) if to.send(data.clone()).await.is_err() => break,
                Some(_) => {}
                None => self.incoming = None,
            }
        }
        Ok(())
    }

    async fn collect(&mut self, budget: &Budget) -> Result<Body> {
        let mut body = Body::default();
        let Some(incoming) = &mut self.incoming else {
            return Ok(body);
        };
        let declared = incoming.size_hint().exact().unwrap_or(REQUEST_BODY as u64);
        if declared > REQUEST_BODY as u64 {
            return Err(too_large());
        }
        self.held_back = false;
        while let Some(data) = next_data(incoming).await? {
            if body.len() + data.len() > REQUEST_BODY {
                return Err(too_large());
            }
            body.make_room(data.len(), declared as usize, budget)
                .await?;
            body.bytes.extend_from_slice(&data);
        }
        self.incoming = None;
        Ok(body)
    }
}

impl Drop for Upload {
    /// Discards the rest of a refused body. Most clients read nothing until they have sent it
    /// all, and would see a broken pipe in place of the refusal.
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::try_current();
        if let (Some(mut rest), false, Ok(runtime)) =
            (self.incoming.take(), self.held_back, runtime)
        {
            runtime.spawn(async move {
                let discard = async { while let Some(Ok(_)) = rest.frame().await {} };
                let _ = timeout(SILENCE, discard).await;
            });
        }
    }
}

async fn next_data(incoming: &mut Incoming) -> Result<Option<Bytes>> {
    let frame = timeout(SILENCE, incoming.frame()).await;
    let frame = frame.map_err(|_| too_slow())?.transpose();
    let frame = frame.map_err(|e| Failure::bad(format!("unable to read body: {e}")))?;
    Ok(frame.map(|it| it.into_data().unwrap_or_default()))
}

fn too_large() -> Failure {
    Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!(
            "the request body exceeds the limit of {} MiB; send fewer units at a time",
            REQUEST_BODY >> 20
        ),
    )
}

fn too_slow() -> Failure {
    Failure::new(
        StatusCode::REQUEST_TIMEOUT,
        format!(
            "the request body must arrive within {} s, and never pause for {} s",
            BODY_TIME.as_secs(),
            SILENCE.as_secs()
        ),
    )
}

fn busy() -> Failure {
    Failure::new(
        StatusCode::TOO_MANY_REQUESTS,
        "the agent takes one large request at a time, and has one in hand; try again",
    )
}
