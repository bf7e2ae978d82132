//! Lets a credential of `fleetctl` in, for as long as the store says that it stands.
//!
//! A watch would not do: a machine that is cut off hears nothing, and cannot tell. So a connection
//! is served only while a read that began under [`TRUST`] ago has confirmed its credential. The
//! connections of one credential share their reads, and with no connection there are none.

use super::access::{Access, Caller, Grant};
use super::certificate::Subject;
use super::reply::Failure;
use crate::cluster::{now, records};
use crate::log::{self, Topic};
use crate::schema::access_key;
use crate::shared::lock;
use crate::store::{self, Store};
use fleet_planner::access::judge;
use futures_util::future::BoxFuture;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// Between reads, and so how long a revocation takes while the store answers.
const RECHECK: Duration = Duration::from_millis(500);
/// How long one read counts, and so the most that a revocation can take. The promise is 2 s.
const TRUST: Duration = Duration::from_millis(1500);
/// How long a connection stands still for want of an answer before it is closed. It outlasts an
/// election in etcd.
const PATIENCE: Duration = Duration::from_secs(5);

/// The credentials that have a connection.
static IN_USE: Mutex<Vec<Weak<Credential>>> = Mutex::new(Vec::new());

#[derive(Clone)]
enum Verdict {
    Stands(Box<Grant>),
    Denied(String),
    Unknown(String),
}

struct Credential {
    store: Arc<dyn Store>,
    name: String,
    fingerprint: String,
    /// The last verdict, and when its read began.
    last: tokio::sync::Mutex<Option<(Instant, Verdict)>>,
}

/// One connection's leave to be served.
pub struct Pass {
    credential: Arc<Credential>,
    confirmed_at: Instant,
    from: SocketAddr,
}

/// The holder of a certificate that is verified. Without a pass, every request is refused.
pub async fn admit(
    store: &Arc<dyn Store>,
    subject: &Subject,
    from: SocketAddr,
) -> (Caller, Option<Pass>) {
    let credential = Credential::of(store, subject);
    let name = format!("credential:{}", credential.name);
    let (confirmed_at, verdict) = credential.verdict(Instant::now()).await;
    let access = match verdict {
        Verdict::Stands(grant) => Access::Limited(grant),
        Verdict::Denied(why) => {
            log::warning(Topic::Request, format!("refused {from}: {why}")).send();
            Access::Refused(Failure::forbidden(why))
        }
        Verdict::Unknown(why) => Access::Refused(Failure::unavailable(format!(
            "this machine cannot tell whether the credential {} still stands: {why}",
            credential.name
        ))),
    };
    let pass = matches!(access, Access::Limited(_)).then_some(Pass {
        credential,
        confirmed_at,
        from,
    });
    (
        Caller::new(format!("{from} ({subject})"), name, access),
        pass,
    )
}

impl Pass {
    /// Drives `connection` while the credential is known to stand, and drops it once it does not.
    pub async fn guard(mut self, mut connection: BoxFuture<'_, ()>) {
        let why = loop {
            let mut renewal = std::pin::pin!(self.credential.confirm_after(self.confirmed_at));
            let renewed = tokio::select! {
                biased;
                renewed = &mut renewal => Ok(renewed),
                // Meanwhile nothing is read from the connection, and nothing written to it.
                () = sleep_until(self.confirmed_at + TRUST) => timeout(PATIENCE, renewal).await,
                () = &mut connection => return,
            };
            match renewed {
                Ok(Ok(at)) => self.confirmed_at = at,
                Ok(Err(why)) => break why,
                Err(_) => {
                    let name = &self.credential.name;
                    break format!("the store does not confirm the credential {name}");
                }
            }
        };
        let message = format!("closed the connection of {}: {why}", self.from);
        log::warning(Topic::Request, message).send();
    }
}

impl Credential {
    fn of(store: &Arc<dyn Store>, subject: &Subject) -> Arc<Self> {
        let (fingerprint, mut all) = (subject.fingerprint(), lock(&IN_USE));
        all.retain(|it| it.strong_count() > 0);
        let mut known = all.iter().filter_map(Weak::upgrade);
        let known = known.find(|it| it.fingerprint == fingerprint);
        known.unwrap_or_else(|| {
            let new = Arc::new(Self {
                store: store.clone(),
                name: subject.name(),
                fingerprint,
                last: Default::default(),
            });
            all.push(Arc::downgrade(&new));
            new
        })
    }

    /// When a later read began that confirms it, or why it no longer stands.
    async fn confirm_after(&self, earlier: Instant) -> Result<Instant, String> {
        let mut since = earlier + RECHECK;
        sleep_until(since).await;
        loop {
            match self.verdict(since).await {
                (at, Verdict::Stands(_)) => return Ok(at),
                (_, Verdict::Denied(why)) => return Err(why),
                (_, Verdict::Unknown(_)) => since = Instant::now(),
            }
            sleep(RECHECK / 2).await;
        }
    }

    /// From a read that began at `since` or later, and when that was.
    async fn verdict(&self, since: Instant) -> (Instant, Verdict) {
        let mut last = self.last.lock().await;
        match &*last {
            Some(known) if known.0 >= since => known.clone(),
            _ => last.insert((Instant::now(), self.read().await)).clone(),
        }
    }

    async fn read(&self) -> Verdict {
        let (store, key) = (self.store.clone(), access_key(&self.name));
        let (sender, record) = tokio::sync::oneshot::channel();
        // Of the same type as the API's jobs, so that it needs no copy of tokio's task code.
        let job: Box<dyn FnOnce() + Send> = Box::new(move || {
            let _ = sender.send(records::get(&*store, &key));
        });
        tokio::task::spawn_blocking(job);
        let stopping = || store::Error::Unavailable("the agent is stopping".into());
        let record = match record.await.unwrap_or_else(|_| Err(stopping())) {
            Ok((record, _)) => record,
            Err(error) => return Verdict::Unknown(error.to_string()),
        };
        let holder = format!("the credential {}", self.name);
        match judge(record.as_ref(), &self.fingerprint, now()) {
            Ok((role, scope)) => Verdict::Stands(Box::new(Grant {
                holder,
                role,
                scope,
            })),
            Err(denial) => Verdict::Denied(format!("{holder} {denial}")),
        }
    }
}
