//! Failover: one member is in use at a time, until it fails a request.

use super::fault::{Fault, Kind};
use super::link::Link;
use super::{EtcdSettings, own};
use crate::shared::lock;
use crate::store::{Error, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// How long a member may keep silent before the next is dialled beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// How many request timeouts to wait for a leader. By etcd's defaults an election takes 1 to 2 s.
const ELECTION_TIMEOUTS: u32 = 3;
const ELECTION_PAUSE: Duration = Duration::from_millis(100);

/// What to do about a request that was sent and not answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unanswered {
    Repeat,
    Report,
}

/// The latest fault of each endpoint that was tried.
type Faults = BTreeMap<String, Fault>;

pub struct Members {
    settings: std::sync::Mutex<Arc<EtcdSettings>>,
    choice: Mutex<Choice>,
}

#[derive(Default)]
struct Choice {
    link: Option<Arc<Link>>,
    /// Where the next search starts: just past the member that was chosen last.
    next: usize,
    /// When the last fruitless search ended, and why.
    failed: Option<(Instant, Faults)>,
}

impl Members {
    pub fn new(settings: EtcdSettings) -> Self {
        Self {
            settings: Arc::new(settings).into(),
            choice: Mutex::default(),
        }
    }

    pub fn settings(&self) -> Arc<EtcdSettings> {
        lock(&self.settings).clone()
    }

    pub async fn set_endpoints(&self, endpoints: Vec<String>) {
        Arc::make_mut(&mut lock(&self.settings)).endpoints = endpoints.clone();
        self.hang_up(|link| !endpoints.contains(&link.endpoint))
            .await;
    }

    pub async fn hang_up(&self, is_unwanted: impl FnOnce(&Link) -> bool) {
        let link = self.choice.lock().await.link.take_if(|it| is_unwanted(it));
        link.inspect(|link| link.abandon());
    }

    pub async fn call<T, F>(
        &self,
        unanswered: Unanswered,
        request: impl Fn(Arc<Link>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Fault>>,
    {
        let (began, settings) = (Instant::now(), self.settings());
        let election = settings.timeout.saturating_mul(ELECTION_TIMEOUTS);
        // One more than there are members, since the link in hand may have died long ago.
        let mut tries = settings.endpoints.len() + 1;
        let mut faults = Faults::new();
        while tries > 0 {
            let link = match self.link().await {
                Ok(link) => link,
                Err(found) => {
                    let electing = found.values().any(is_election);
                    faults.extend(found);
                    if !electing || began.elapsed() >= election {
                        break;
                    }
                    sleep(ELECTION_PAUSE).await;
                    continue;
                }
            };
            let fault = match request(link.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(fault) => fault,
            };
            let message = format!("etcd at {}: {fault}", link.endpoint);
            if !fault.blames_member() {
                return Err(error(fault.kind, message));
            }
            link.abandon();
            if fault.kind == Kind::Broken && unanswered == Unanswered::Report {
                return Err(Error::UnknownOutcome(format!(
                    "{message}; the change may or may not take effect"
                )));
            }
            faults.insert(link.endpoint.clone(), fault);
            tries -= 1;
        }
        Err(summary(&settings, &faults))
    }

    async fn link(&self) -> std::result::Result<Arc<Link>, Faults> {
        let asked = Instant::now();
        let mut choice = self.choice.lock().await;
        choice.link.take_if(|link| link.is_abandoned());
        match (&choice.link, &choice.failed) {
            (Some(link), _) => return Ok(link.clone()),
            // Callers that queued behind a search share its result, so that none waits twice.
            (None, Some((ended, faults))) if *ended > asked => return Err(faults.clone()),
            _ => {}
        }
        match self.search(choice.next).await {
            Ok((index, link)) => {
                choice.next = index + 1;
                Ok(choice.link.insert(Arc::new(link)).clone())
            }
            Err(faults) => {
                choice.failed = Some((Instant::now(), faults.clone()));
                Err(faults)
            }
        }
    }

    /// Dials the members in turn, from `first` on, and takes the first that works.
    async fn search(&self, first: usize) -> std::result::Result<(usize, Link), Faults> {
        let settings = self.settings();
        let mut order = Vec::from_iter(settings.endpoints.iter().cloned().enumerate());
        order.sort_by_key(|(index, _)| *index < first);
        let mut waiting = order.into_iter();
        let mut dialling = FuturesUnordered::new();
        let mut faults = Faults::new();
        loop {
            if let Some((index, endpoint)) = waiting.next() {
                let dial = Link::dial(settings.clone(), endpoint.clone());
                dialling.push(async move { (index, endpoint, dial.await) });
            }
            tokio::select! {
                biased;
                done = dialling.next() => match done {
                    Some((index, _, Ok(link))) => return Ok((index, link)),
                    Some((_, endpoint, Err(fault))) => drop(faults.insert(endpoint, fault)),
                    None => return Err(faults),
                },
                () = sleep(HEAD_START), if waiting.len() > 0 => {}
            }
        }
    }
}

fn is_election(fault: &Fault) -> bool {
    fault.kind == Kind::NoLeader || fault.cause == "leader changed"
}

fn summary(settings: &EtcdSettings, faults: &Faults) -> Error {
    let each = faults.iter().map(|(endpoint, fault)| {
        let cause = if settings.own {
            own::cause(fault)
        } else {
            &fault.cause
        };
        format!("etcd at {endpoint}: {cause}")
    });
    let mut message = Vec::from_iter(each).join("; ");
    if settings.own {
        message = own::explain(settings, faults.values(), message);
    }
    // A wrong password matters more than a member that happens to be down.
    let kind = faults.values().find(|fault| !fault.blames_member());
    error(kind.map_or(Kind::NotTaken, |f| f.kind), message)
}

fn error(kind: Kind, message: String) -> Error {
    match kind {
        Kind::NotTaken | Kind::NoLeader | Kind::Broken | Kind::Compacted => {
            Error::Unavailable(message)
        }
        Kind::Token | Kind::Refused | Kind::Oversize => Error::Refused(message),
        Kind::Full => Error::Full(message),
        Kind::LeaseEnded => Error::LeaseEnded,
    }
}
