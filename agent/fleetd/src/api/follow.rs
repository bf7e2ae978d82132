//! `POST /moves`: a stream of news about a drain or the rebalance, read off the units' plans.

use super::body::Body;
use super::reply::{self, Response, Result};
use super::view::{at, under};
use super::wait::{self, ELECTION, HEARTBEAT, Inbox};
use super::{Api, decode};
use crate::schema::{self, Key, PLANS};
use crate::store::{self, Revision, Store, Watch};
use bytes::Bytes;
use fleet_model::moves::{Follow, News, Origin, Stage, Stay};
use fleet_model::{MachineId, Overrides, Plan, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio::time::Instant;

pub async fn begin(api: &Arc<Api>, mut body: Body) -> Result<Response> {
    let opened = api.work(move |api| {
        let follow: Follow = decode::naming(&body)?;
        let share = api.waits.share(follow.units.len(), body.len())?;
        body.clear();
        Ok((Follower::open(&*api.shared.store, follow)?, share))
    });
    let (follower, share) = opened.await?;
    Ok(wait::stream(api, share, move |api, out| async move {
        follower.run(&api, &out).await
    }))
}

struct Follower {
    journeys: Journeys,
    read_at: Revision,
    inbox: Arc<Inbox>,
    _watch: Watch,
}

impl Follower {
    fn open(store: &dyn Store, follow: Follow) -> store::Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let watch = store.watch(
            "",
            inbox.clone().filtered(|change| {
                let key = Key::parse(&change.key);
                matches!(
                    key,
                    Some(Key::Plan(_) | Key::Overrides(_) | Key::Rebalance | Key::Leader)
                )
            }),
        )?;
        let mut ranges = vec![under(PLANS), at(Key::Rebalance), at(Key::Leader)];
        ranges.extend(
            follow
                .machines
                .iter()
                .map(|id| at(Key::Overrides(id.clone()))),
        );
        let listing = store.read(&ranges)?;
        let mut journeys = Journeys::new(follow);
        for entry in &listing.entries {
            journeys.set(&entry.key, Some(&entry.value))?;
        }
        Ok(Self {
            journeys,
            read_at: listing.revision,
            inbox,
            _watch: watch,
        })
    }

    async fn run(mut self, api: &Api, out: &mpsc::Sender<Bytes>) -> Result<()> {
        let patience = api.shared.config().agent_ttl + ELECTION;
        let (mut leaderless_since, mut beat) = (None, Instant::now());
        loop {
            let now = Instant::now();
            leaderless_since = (!self.journeys.has_leader).then(|| leaderless_since.unwrap_or(now));
            let no_engine = leaderless_since.is_some_and(|since| now >= since + patience);
            let mut news = self.journeys.news();
            let end = self.journeys.end().or(no_engine.then_some(News::NoEngine));
            news.extend(end.clone());
            if !news.is_empty() || now >= beat {
                let mut lines = news
                    .iter()
                    .map(reply::encode)
                    .collect::<Vec<_>>()
                    .join(&b'\n');
                lines.push(b'\n');
                beat = now + HEARTBEAT;
                if out.send(lines.into()).await.is_err() || end.is_some() {
                    return Ok(());
                }
            }
            let _ = tokio::time::timeout_at(beat, self.inbox.filled.notified()).await;
            for change in self
                .inbox
                .take()?
                .filter(|change| change.revision > self.read_at)
            {
                self.journeys.set(&change.key, change.value.as_deref())?;
            }
        }
    }
}

/// How far each unit has come.
#[derive(Default)]
struct Journeys {
    /// Whether each of the machines that are followed is drained.
    machines: BTreeMap<MachineId, bool>,
    stages: BTreeMap<UnitName, BTreeMap<MachineId, Stage>>,
    unsaid: BTreeSet<Origin>,
    rebalancing: bool,
    has_leader: bool,
}

impl Journeys {
    fn new(follow: Follow) -> Self {
        let mut journeys = Self {
            machines: follow.machines.into_iter().map(|id| (id, false)).collect(),
            ..Self::default()
        };
        for origin in follow.units {
            let stages = journeys.stages.entry(origin.name.clone()).or_default();
            stages.insert(origin.from.clone(), Stage::Gone);
            journeys.unsaid.insert(origin);
        }
        journeys
    }

    fn set(&mut self, key: &str, value: Option<&[u8]>) -> store::Result<()> {
        match Key::parse(key) {
            Some(Key::Leader) => self.has_leader = value.is_some(),
            Some(Key::Rebalance) => self.rebalancing = value.is_some(),
            Some(Key::Overrides(id)) => {
                if let Some(drained) = self.machines.get_mut(&id) {
                    let overrides = value.map(|value| schema::decode::<Overrides>(key, value));
                    *drained = overrides.transpose()?.is_some_and(|it| it.drained);
                }
            }
            // The engine writes a damaged plan again.
            Some(Key::Plan(name)) => {
                if let Ok(plan) = value.map(|value| schema::decode(key, value)).transpose() {
                    self.set_plan(name, plan.as_ref());
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn set_plan(&mut self, name: UnitName, plan: Option<&Plan>) {
        let named = plan.into_iter().flat_map(|plan| {
            let set_out = plan.moving().map(|moving| &moving.from);
            plan.machines.iter().chain(&plan.leaving).chain(set_out)
        });
        let known = self.stages.get(&name).into_iter().flat_map(BTreeMap::keys);
        let followed = named
            .filter(|id| self.machines.contains_key(id))
            .chain(known);
        for from in followed.cloned().collect::<BTreeSet<_>>() {
            let origin = Origin {
                name: name.clone(),
                from,
            };
            let stages = self.stages.entry(name.clone()).or_default();
            let (old, new) = (stages.get(&origin.from), Stage::of(&origin, plan));
            let back = plan.is_some_and(|plan| plan.machines.contains(&origin.from));
            // What becomes of a unit after it has moved is no part of the move. And the end of a
            // rebalance takes the reasons out of the plans.
            let kept = match old {
                Some(Stage::Moved { .. }) => !back,
                Some(Stage::Stays { .. }) => new == Stage::Waiting && self.machines.is_empty(),
                _ => false,
            };
            if !kept && old != Some(&new) {
                stages.insert(origin.from.clone(), new);
                self.unsaid.insert(origin);
            }
        }
    }

    fn news(&mut self) -> Vec<News> {
        if self.machines.is_empty() && !self.rebalancing {
            for (name, stages) in &mut self.stages {
                for (from, stage) in stages
                    .iter_mut()
                    .filter(|(_, stage)| **stage == Stage::Waiting)
                {
                    *stage = Stage::stays(Stay::Overtaken);
                    self.unsaid.insert(Origin {
                        name: name.clone(),
                        from: from.clone(),
                    });
                }
            }
        }
        let say = |origin: Origin| {
            let stage = self.stages.get(&origin.name)?.get(&origin.from)?.clone();
            Some(News::Unit { origin, stage })
        };
        std::mem::take(&mut self.unsaid)
            .into_iter()
            .filter_map(say)
            .collect()
    }

    fn end(&self) -> Option<News> {
        if let Some((machine, _)) = self.machines.iter().find(|(_, drained)| !**drained) {
            return Some(News::Undrained {
                machine: machine.clone(),
            });
        }
        let mut stages = self.stages.values().flat_map(BTreeMap::values);
        let busy =
            (self.machines.is_empty() && self.rebalancing) || stages.any(Stage::is_transient);
        (!busy).then_some(News::Rest)
    }
}
