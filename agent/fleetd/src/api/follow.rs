//! `POST /moves`: a stream of news about a drain or the rebalance, driven by one watch.

use super::callers_group;
use super::changes::{self, Changes};
use super::context::{Api, Call};
use super::decode;
use super::view::{ReadView, View, at, under};
use crate::http::reply::{Response, Result};
use crate::http::stream::{HEARTBEAT, Lines};
use crate::inbox::now;
use crate::schema::{self, Key, MACHINES, PARTINGS, PLANS};
use crate::store::{self, Revision};
use fleet_model::moves::{Follow, Origin};
use fleet_model::{Assignment, Machine, MachineId, Overrides, Unit};
use fleet_planner::verdict::{Moves, Obstacles, Timer};
use fleet_protocol::seat;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::time::Instant;

pub async fn begin(api: Arc<Api>, Call { mut body, .. }: Call) -> Result<Response> {
    let opened = api.work(move |api| {
        let follow: Follow = decode::naming(&body)?;
        let share = api
            .streams
            .share(follow.units.len() + follow.needs.len(), body.len())?;
        body.clear();
        Ok((Follower::open(api, follow)?, share))
    });
    let (follower, share) = opened.await?;
    Ok(api.clone().stream(|lines| async move {
        let _share = share;
        follower.run(&api, &lines).await
    }))
}

struct Follower {
    moves: Moves,
    obstacles: Obstacles,
    has_leader: bool,
    read_at: Revision,
    changes: Changes,
}

impl Follower {
    fn open(api: &Api, follow: Follow) -> store::Result<Self> {
        let store = &*api.shared.store;
        let copies = || follow.units.iter().chain(&follow.caller);
        let left = copies().map(|it| &it.from).chain(&follow.machines);
        let left: BTreeSet<MachineId> = left.cloned().collect();
        let changes = Changes::watch(store, move |key| {
            use Key::{Hold, Leader, Machine, Overrides, Parting, Plan, Rebalance, Status};
            match key {
                Status(_, id) => left.contains(id),
                Plan(_) | Parting(_) | Machine(_) | Overrides(_) | Hold(_) => true,
                other => matches!(other, Rebalance | Leader),
            }
        })?;
        let group = callers_group::read(store, &follow)?;
        let mut ranges = vec![
            under(PLANS),
            under(PARTINGS),
            under(MACHINES),
            at(Key::Rebalance),
            seat::range(),
        ];
        for id in &follow.machines {
            ranges.extend([Key::Overrides, Key::Hold].map(|key| at(key(id.clone()))));
        }
        ranges.extend(copies().map(|it| at(Key::Status(it.name.clone(), it.from.clone()))));
        let listing = store.read(&ranges)?;
        let mut follower = Self {
            moves: Moves::new(follow),
            obstacles: Obstacles::default(),
            has_leader: false,
            read_at: listing.revision,
            changes,
        };
        follower.moves.set_callers_group(group);
        for entry in &listing.entries {
            follower.set(&entry.key, Some(&entry.value))?;
        }
        Ok(follower)
    }

    /// Fails only if it cannot tell whether a machine that it follows is drained, or what it has.
    fn set(&mut self, key: &str, value: Option<&[u8]>) -> store::Result<()> {
        match Key::parse(key) {
            Some(Key::Leader) => self.has_leader = seat::holder(value).is_some(),
            Some(Key::Rebalance) => self.moves.set_rebalancing(value.is_some()),
            Some(Key::Machine(id)) => {
                let machine = value.and_then(|value| schema::decode::<Machine>(key, value).ok());
                self.obstacles.set_machine(&id, machine.as_ref());
            }
            Some(Key::Overrides(id)) if self.moves.follows(&id) => {
                let overrides = value.map(|value| schema::decode::<Overrides>(key, value));
                let is_drained = overrides.transpose()?.is_some_and(|it| it.drained);
                self.moves.set_drained(&id, is_drained);
            }
            Some(Key::Hold(id)) if self.moves.follows(&id) => {
                let hold = value.map(|value| schema::decode(key, value));
                self.moves.set_hold(&id, hold.transpose()?);
            }
            Some(Key::Plan(name)) => match value.map(|it| schema::decode(key, it)).transpose() {
                Ok(plan) => self.moves.set_plan(&name, plan.as_ref()),
                Err(_) => self.moves.set_plan_unknown(&name),
            },
            Some(Key::Status(name, from)) => {
                let status = value.and_then(|value| schema::decode(key, value).ok());
                self.moves
                    .set_status(Origin { name, from }, status.as_ref());
            }
            Some(Key::Parting(name)) => {
                let parting = value.and_then(|value| schema::decode(key, value).ok());
                self.moves.set_parting(&name, parting);
            }
            _ => {}
        }
        Ok(())
    }

    async fn run(mut self, api: &Arc<Api>, lines: &Lines) -> Result<()> {
        let mut timer = Timer::new(api.shared.config().agent_ttl);
        let (mut beat, mut is_stalled) = (Instant::now(), false);
        loop {
            timer.tick(&mut self.obstacles, self.has_leader, false, now());
            let (news, is_over) = self.moves.news(&self.obstacles);
            if !news.is_empty() || Instant::now() >= beat {
                beat = Instant::now() + HEARTBEAT;
                lines.send(&news).await?;
            }
            if is_over {
                return Ok(());
            }
            is_stalled &= news.is_empty();
            for change in self.changes.next(beat).await? {
                if change.revision > self.read_at {
                    self.set(&change.key, change.value.as_deref())?;
                }
            }
            if self.changes.is_check_due() {
                self.obstacles.store_full = changes::store_full(api).await?;
                if std::mem::replace(&mut is_stalled, true) {
                    self.check_records(api).await?;
                }
            }
        }
    }

    /// A unit or an assignment that cannot be read holds its move up, and no plan shows that.
    async fn check_records(&mut self, api: &Arc<Api>) -> Result<()> {
        let keys = |(Origin { name, .. }, on): &(Origin, MachineId)| {
            [
                Key::Unit(name.clone()),
                Key::Assignment(on.clone(), name.clone()),
            ]
        };
        let unfinished = self.moves.unfinished();
        let ranges: Vec<_> = unfinished.iter().flat_map(keys).map(at).collect();
        let read = api.work(move |api| Ok(View::read(&*api.shared.store, ranges)?));
        let view = read.await?;
        for each in unfinished {
            let [unit, assignment] = keys(&each);
            let unit = view.get::<Unit>(&unit).err().map(|_| unit);
            let assignment = view
                .get::<Assignment>(&assignment)
                .err()
                .map(|_| assignment);
            if let Some(key) = unit.or(assignment) {
                self.moves.set_unreadable(each.0, key.to_string());
            }
        }
        Ok(())
    }
}
