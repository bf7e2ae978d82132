//! The HTTP API, on the sockets that systemd passes. `docs/api.md` is its reference.
//!
//! Connections and bodies are handled on the runtime. All that touches the store or parses JSON
//! is blocking code, run by [`Api::work`].

mod access;
mod ask;
mod backup;
mod body;
mod certificate;
mod change;
mod connection;
mod decode;
mod deploy;
mod deploy_report;
mod events;
mod explain;
mod fleet1_fleetctl;
mod follow;
mod groups;
mod health;
mod history;
mod json;
mod listener;
mod machines;
mod maintain;
mod paging;
mod read;
mod reasons;
mod reply;
mod reserve;
mod route;
mod stall;
#[cfg(test)]
mod tests;
mod tracker;
mod verdict;
mod view;
mod wait;
mod write;

#[allow(deprecated)]
pub use crate::compat::go_back;
pub(crate) use access::acceptor;

use crate::log::{self, Topic};
use crate::shared::{Shared, Standing};
use hyper::StatusCode;
use reply::{Failure, Result};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, watch};

/// Requests that may use the store at once, each on a thread.
const WORKERS: usize = 16;
/// How long a request waits for a worker. They are all taken that long only if the store hangs.
const WORKER_PATIENCE: Duration = Duration::from_secs(20);
/// How long a request waits for an agent that has just started to publish what it runs.
const STARTUP_PATIENCE: Duration = Duration::from_secs(2);

/// Serves `sockets`, each with its `FileDescriptorName=`, until `stop` turns true and the requests
/// in hand are answered. Connections still queued in a socket stay there for the next agent.
pub async fn serve(
    shared: Arc<Shared>,
    sockets: Vec<(OwnedFd, String)>,
    stop: watch::Receiver<bool>,
) {
    let limit = listener::connection_limit(sockets.len());
    let api = Arc::new(Api {
        shared,
        stop,
        workers: Arc::new(Semaphore::new(WORKERS)),
        bodies: body::Budget::default(),
        waits: wait::Budget::default(),
        tls: access::TlsCache::default(),
        restarts: fleet1_fleetctl::Restarts::default(),
    });
    let mut listeners = tokio::task::JoinSet::new();
    for (fd, name) in sockets {
        match listener::Listener::new(fd, &name) {
            Ok(listener) => drop(listeners.spawn(listener.run(api.clone(), limit))),
            Err(error) => log::error(
                Topic::Agent,
                format!(
                    "cannot serve the API on socket {name}: {error}; its unit needs \
                     ListenStream= and Accept=no"
                ),
            )
            .send(),
        }
    }
    api.stopping().await;
    listeners.join_all().await;
}

struct Api {
    shared: Arc<Shared>,
    stop: watch::Receiver<bool>,
    workers: Arc<Semaphore>,
    bodies: body::Budget,
    waits: wait::Budget,
    tls: access::TlsCache,
    restarts: fleet1_fleetctl::Restarts,
}

type Job<T> = Box<dyn FnOnce(&Api) -> Result<T> + Send>;

impl Api {
    async fn stopping(&self) {
        // A sender that is gone can no longer say stop, which counts as having said it.
        let _ = self.stop.clone().wait_for(|stop| *stop).await;
    }

    /// Runs a job that uses the store. Once begun it ends, even if the client has gone.
    async fn work<T: Send + 'static>(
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
        let done = tokio::task::spawn_blocking(move || {
            let _held = (worker, busy);
            match api.shared.standing(STARTUP_PATIENCE) {
                Standing::Refused(why) => Err(Failure::unavailable(why)),
                _ => job(&api),
            }
        });
        done.await.unwrap_or_else(|error| {
            Err(Failure::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the request was cut short ({error}); see `journalctl -u fleet`"),
            ))
        })
    }
}
