//! `POST /wait`: a stream of verdicts, driven by one watch on the store.

use super::body::Body;
use super::reply::{self, Failure, Response, Result};
use super::tracker::Tracker;
use super::{Api, decode};
use crate::batch;
use crate::log::{self, Topic};
use crate::schema::{COMMITS, Key};
use crate::shared::lock;
use crate::store::{self, Change, Notice, Range, Sink, Store, Watch};
use bytes::Bytes;
use fleet_model::UnitName;
use fleet_model::api::Goal;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;

/// Between lines, so that each side soon notices that the other has gone.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A dead leader's key lasts `agent_ttl`; this much more is for the election.
pub const ELECTION: Duration = Duration::from_secs(2);
/// Goals that all streams together may follow.
const GOALS: usize = 30_000;
/// A goal that is longer than this counts as several.
const GOAL_BYTES: usize = 160;
const STREAMS: usize = 500;

pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(GOALS)))
    }
}

impl Budget {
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

pub async fn begin(api: &Arc<Api>, mut body: Body) -> Result<Response> {
    let opened = api.work(move |api| {
        let goals = decode::wait(&body)?;
        let share = api.waits.share(goals.len(), body.len())?;
        body.clear();
        Ok((Follower::open(&*api.shared.store, goals)?, share))
    });
    let (follower, share) = opened.await?;
    Ok(stream(api, share, move |api, out| async move {
        follower.run(&api, &out).await
    }))
}

/// An answer whose lines `run` sends, until it ends, the client goes or the agent stops.
pub fn stream<Run: Future<Output = Result<()>> + Send + 'static>(
    api: &Arc<Api>,
    share: OwnedSemaphorePermit,
    run: impl FnOnce(Arc<Api>, mpsc::Sender<Bytes>) -> Run,
) -> Response {
    let (lines, mut stream) = mpsc::channel(1);
    let (api, busy) = (api.clone(), api.shared.activity.begin());
    let run = run(api.clone(), lines.clone());
    tokio::spawn(async move {
        let _held = (share, busy);
        tokio::select! {
            // Verdicts that are already known go out even if the agent is stopping.
            biased;
            ended = run => if let Err(why) = ended {
                log::debug(Topic::Request, format!("a wait ended early: {}", why.message));
            },
            () = lines.closed() => {}
            () = api.stopping() => {}
        }
    });
    let frames = futures_util::stream::poll_fn(move |cx| {
        let next = stream.poll_recv(cx);
        next.map(|lines| lines.map(|lines| Ok(Frame::data(lines))))
    });
    let response = reply::bytes(StatusCode::OK, "application/x-ndjson", Bytes::new());
    response.map(|_| StreamBody::new(frames).boxed_unsync())
}

struct Follower {
    tracker: Tracker,
    inbox: Arc<Inbox>,
    _watch: Watch,
}

impl Follower {
    fn open(store: &dyn Store, goals: Vec<Goal>) -> store::Result<Self> {
        let mut tracker = Tracker::new(goals);
        let inbox = Arc::new(Inbox::default());
        let watch = store.watch("", inbox.clone().sink(tracker.names()))?;
        let mut ranges = tracker.unit_ranges();
        ranges.push(Range::KeysUnder(COMMITS.into()));
        loop {
            // Until an acknowledged batch is rolled forward, its units look superseded.
            let listing = store.read(&ranges)?;
            match listing
                .entries
                .last()
                .and_then(|e| e.key.strip_prefix(COMMITS))
            {
                Some(unfinished) => batch::finish(store, unfinished)?,
                None => break tracker.load_units(listing)?,
            }
        }
        let machines = tracker.machine_ranges();
        if !machines.is_empty() {
            tracker.load_machines(store.read(&machines)?)?;
        }
        Ok(Self {
            tracker,
            inbox,
            _watch: watch,
        })
    }

    async fn run(mut self, api: &Arc<Api>, out: &mpsc::Sender<Bytes>) -> Result<()> {
        let patience = api.shared.config().agent_ttl + ELECTION;
        let mut leaderless_since = None;
        let mut beat = Instant::now() + HEARTBEAT;
        loop {
            let now = Instant::now();
            leaderless_since = (!self.tracker.has_leader).then(|| leaderless_since.unwrap_or(now));
            let no_engine = leaderless_since.is_some_and(|since| now >= since + patience);
            self.tracker.set_no_engine(no_engine);

            let mut lines = Vec::new();
            for update in self.tracker.updates() {
                lines.extend(reply::encode(&update));
                lines.push(b'\n');
            }
            if lines.is_empty() && now >= beat {
                lines.push(b'\n');
            }
            if !lines.is_empty() {
                beat = now + HEARTBEAT;
                if out.send(lines.into()).await.is_err() {
                    return Ok(());
                }
            }
            if self.tracker.is_done() {
                return Ok(());
            }

            let _ = tokio::time::timeout_at(beat, self.inbox.filled.notified()).await;
            for change in self.inbox.take()? {
                self.tracker.apply(&change)?;
            }
            let machines = self.tracker.machine_ranges();
            if !machines.is_empty() {
                let read = api.work(move |api| Ok(api.shared.store.read(&machines)?));
                self.tracker.load_machines(read.await?)?;
            }
        }
    }
}

/// The latest change to each key that matters, so that a slow client makes no queue.
#[derive(Default)]
pub struct Inbox {
    mail: Mutex<Mail>,
    pub filled: Notify,
}

#[derive(Default)]
struct Mail {
    changes: BTreeMap<String, Change>,
    gap: bool,
}

impl Inbox {
    fn sink(self: Arc<Self>, names: BTreeSet<UnitName>) -> Sink {
        self.filtered(move |change| match Key::parse(&change.key) {
            Some(Key::Unit(name) | Key::Plan(name) | Key::Status(name, _)) => names.contains(&name),
            Some(Key::Leader | Key::Machine(_) | Key::Overrides(_) | Key::Hold(_)) => true,
            _ => false,
        })
    }

    pub fn filtered(self: Arc<Self>, matters: impl Fn(&Change) -> bool + Send + 'static) -> Sink {
        Box::new(move |notice| {
            let mut mail = lock(&self.mail);
            match notice {
                Notice::Gap => mail.gap = true,
                Notice::Changes(changes) => {
                    let keyed = |change: Change| (change.key.clone(), change);
                    mail.changes
                        .extend(changes.into_iter().filter(&matters).map(keyed));
                }
            }
            if mail.gap || !mail.changes.is_empty() {
                self.filled.notify_one();
            }
        })
    }

    pub fn take(&self) -> Result<impl Iterator<Item = Change> + use<>> {
        match std::mem::take(&mut *lock(&self.mail)) {
            Mail { gap: true, .. } => Err(Failure::unavailable("the watch on the store broke")),
            Mail { changes, .. } => Ok(changes.into_values()),
        }
    }
}
