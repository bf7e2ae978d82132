//! Bounds the memory that waiting commands take, all together.

use crate::http::reply::{Failure, Result};
use hyper::StatusCode;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Goals that all streams together may follow.
const GOALS: usize = 30_000;
/// A goal that is longer than this counts as several.
const GOAL_BYTES: usize = 160;
const STREAMS: usize = 500;

pub struct StreamBudget(Arc<Semaphore>);

impl Default for StreamBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(GOALS)))
    }
}

impl StreamBudget {
    pub fn share(&self, goals: usize, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let weight = goals.max(bytes / GOAL_BYTES).clamp(GOALS / STREAMS, GOALS);
        let share = self.0.clone().try_acquire_many_owned(weight as u32);
        share.map_err(|_| {
            Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!(
                    "the agent is at its limit of {STREAMS} waiting commands or {GOALS} awaited \
                     units; try again"
                ),
            )
        })
    }
}
