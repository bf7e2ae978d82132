//! `POST /wait`: a stream of verdicts, driven by one watch on the store.

use super::changes::{self, Changes};
use super::context::{Api, Call};
use super::decode;
use super::tracker::Tracker;
use crate::batch;
use crate::http::reply::{Response, Result};
use crate::http::stream::{HEARTBEAT, Lines};
use crate::inbox::now;
use crate::schema::{COMMITS, Key};
use crate::store::{self, Range};
use fleet_model::api::Goal;
use std::sync::Arc;
use tokio::time::Instant;

pub async fn begin(api: Arc<Api>, Call { mut body, .. }: Call) -> Result<Response> {
    let opened = api.work(move |api| {
        let goals = decode::wait(&body)?;
        let share = api.streams.share(goals.len(), body.len())?;
        body.clear();
        Ok((Follower::open(api, goals)?, share))
    });
    let (follower, share) = opened.await?;
    Ok(api.clone().stream(|lines| async move {
        let _share = share;
        follower.run(&api, &lines).await
    }))
}

struct Follower {
    tracker: Tracker,
    changes: Changes,
}

impl Follower {
    fn open(api: &Api, goals: Vec<Goal>) -> store::Result<Self> {
        let store = &*api.shared.store;
        let mut tracker = Tracker::new(goals, api.shared.config().agent_ttl);
        let names = tracker.names();
        let changes = Changes::watch(store, move |key| match key {
            Key::Unit(name) | Key::Plan(name) | Key::Status(name, _) => names.contains(name),
            Key::Leader | Key::Machine(_) | Key::Overrides(_) | Key::Hold(_) => true,
            _ => false,
        })?;
        let mut ranges = tracker.unit_ranges();
        ranges.push(Range::KeysUnder(COMMITS.into()));
        loop {
            // Until an acknowledged batch is rolled forward, its units look superseded.
            let listing = store.read(&ranges)?;
            let last = listing.entries.last();
            match last.and_then(|entry| entry.key.strip_prefix(COMMITS)) {
                Some(unfinished) => batch::finish(store, unfinished)?,
                None => break tracker.load_units(listing),
            }
        }
        let machines = tracker.machine_ranges();
        if !machines.is_empty() {
            tracker.load_machines(store.read(&machines)?);
        }
        Ok(Self { tracker, changes })
    }

    async fn run(mut self, api: &Arc<Api>, lines: &Lines) -> Result<()> {
        let mut beat = Instant::now() + HEARTBEAT;
        let mut is_stalled = false;
        loop {
            let updates = self.tracker.updates(now());
            if !updates.is_empty() || Instant::now() >= beat {
                beat = Instant::now() + HEARTBEAT;
                lines.send(&updates).await?;
            }
            if self.tracker.is_done() {
                return Ok(());
            }
            is_stalled &= updates.is_empty();
            for change in self.changes.next(beat).await? {
                self.tracker.apply(&change);
            }
            let machines = self.tracker.machine_ranges();
            if !machines.is_empty() {
                let read = api.work(move |api| Ok(api.shared.store.read(&machines)?));
                self.tracker.load_machines(read.await?);
            }
            if self.changes.is_check_due() {
                self.tracker.set_store_full(changes::store_full(api).await?);
                if std::mem::replace(&mut is_stalled, true) {
                    self.check_assignments(api).await?;
                }
            }
        }
    }

    /// An assignment that cannot be read holds its unit up, and shows in no other record.
    async fn check_assignments(&mut self, api: &Arc<Api>) -> Result<()> {
        let ranges = self.tracker.assignment_ranges();
        if !ranges.is_empty() {
            let read = api.work(move |api| Ok(api.shared.store.read(&ranges)?));
            self.tracker.load_assignments(read.await?);
        }
        Ok(())
    }
}
