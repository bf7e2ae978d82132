//! What a handler is given: the API's shared state, and the request.

use super::fleet1_fleetctl::Restarts;
use super::stream_budget::StreamBudget;
use super::watched::{Snapshot, Watched};
use crate::http::access::Caller;
use crate::http::body::{self, Body};
use crate::http::query::Query;
use crate::http::reply::{Failure, Response, Result};
use crate::http::server::Stop;
use crate::http::stream::{self, Lines};
use crate::shared::{Shared, Standing};
use crate::store::{self, StoreHealth};
use hyper::StatusCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, Semaphore};

/// Requests that may use the store at once, each on a thread.
const WORKERS: usize = 16;
/// How long a request waits for a worker. They are all taken that long only if the store hangs.
const WORKER_PATIENCE: Duration = Duration::from_secs(20);
/// How long a request waits for an agent that has just started to publish what it runs.
const STARTUP_PATIENCE: Duration = Duration::from_secs(2);

/// A request that has been routed, and that its caller may make.
pub struct Call {
    pub caller: Arc<Caller>,
    /// The `{name}` in the route: decoded, and not yet known to be valid.
    pub name: String,
    pub query: Query,
    /// Empty unless the method takes one.
    pub body: Body,
    /// It comes from fleet 1.0's own `fleetctl`.
    pub from_fleet1: bool,
}

pub struct Api {
    pub shared: Arc<Shared>,
    pub stop: Stop,
    pub bodies: body::Budget,
    pub streams: StreamBudget,
    pub restarts: Restarts,
    pub cluster: Watched,
    /// The store's last word on itself, and when it was asked.
    store_health: Mutex<Option<(Instant, StoreHealth)>>,
    workers: Arc<Semaphore>,
}

type Job<T> = Box<dyn FnOnce(&Api) -> Result<T> + Send>;

impl Api {
    pub fn new(shared: Arc<Shared>, stop: Stop) -> Self {
        Self {
            cluster: Watched::new(shared.clone()),
            shared,
            stop,
            bodies: body::Budget::default(),
            streams: StreamBudget::default(),
            restarts: Restarts::default(),
            store_health: Mutex::default(),
            workers: Arc::new(Semaphore::new(WORKERS)),
        }
    }

    /// Runs a job that uses the store. Once begun it ends, even if the client has gone.
    pub async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Otherwise each job gets a copy of tokio's task code, which is all resident memory.
        self.work_boxed(Box::new(job)).await
    }

    async fn work_boxed<T: Send + 'static>(self: &Arc<Self>, job: Job<T>) -> Result<T> {
        let worker = tokio::time::timeout(WORKER_PATIENCE, self.workers.clone().acquire_owned());
        let Ok(Ok(worker)) = worker.await else {
            let store = self.shared.store.describe();
            return Err(Failure::unavailable(format!(
                "{store} is too slow for the requests that wait on it; try again"
            )));
        };
        let (api, busy) = (self.clone(), self.shared.activity.begin());
        let (sender, mut result) = tokio::sync::oneshot::channel();
        // Nor does each type of result get one.
        let task: Box<dyn FnOnce() + Send> = Box::new(move || {
            let _held = (worker, busy);
            let _ = sender.send(match api.shared.standing(STARTUP_PATIENCE) {
                Standing::Refused(why) => Err(Failure::unavailable(why)),
                _ => job(&api),
            });
        });
        let ended = tokio::task::spawn_blocking(task).await;
        result.try_recv().unwrap_or_else(|_| {
            let error = ended
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default();
            Err(Failure::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the request was cut short ({error}); see `journalctl -u fleet`"),
            ))
        })
    }

    /// Runs a job on the whole cluster, as it was at `asked_at` or later.
    pub async fn view<T: Send + 'static>(
        self: &Arc<Self>,
        asked_at: Instant,
        job: impl FnOnce(&Self, &Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut turn = self.cluster.turn().await;
        self.work(move |api| job(api, turn.snapshot(asked_at)?))
            .await
    }

    /// The store's condition at `asked_at` or later. Those who ask together share one answer.
    pub async fn store_health(self: &Arc<Self>, asked_at: Instant) -> Result<StoreHealth> {
        let mut last = self.store_health.lock().await;
        if let Some((_, health)) = last.as_ref().filter(|(at, _)| *at >= asked_at) {
            return Ok(health.clone());
        }
        let at = Instant::now();
        let health = self.work(|api| Ok(api.shared.store.health())).await?;
        *last = Some((at, health.clone()));
        Ok(health)
    }

    /// That the store is full, and how to recover, if it is. It blocks.
    pub fn store_full(&self) -> Option<String> {
        match self.shared.store.check_writable() {
            Err(store::Error::Full(why)) => Some(why),
            // Any other trouble fails the reads too.
            _ => None,
        }
    }

    /// An answer whose lines `run` sends. The agent does not exit for idleness meanwhile.
    pub fn stream<Run: Future<Output = Result<()>> + Send + 'static>(
        &self,
        run: impl FnOnce(Lines) -> Run,
    ) -> Response {
        let busy = self.shared.activity.begin();
        stream::respond(self.stop.clone(), |lines| {
            let run = run(lines);
            Box::pin(async move {
                let _busy = busy;
                run.await
            })
        })
    }
}
