//! One term as the leader.

use super::chronicle::Chronicle;
use super::mirror::Mirror;
use super::pack::{Packer, Packet};
use super::{End, Engine};
use crate::batch;
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::schema::Key;
use crate::store::{self, Guard, Lease, Op, Outcome, Revision};
use fleet_model::{Hold, HoldStage};
use fleet_planner::place::{Clock, Decision, Placement};
use fleet_planner::{Time, place};
use std::time::Duration;

/// How long the change that caused a conflict may take to arrive, before another try.
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
/// A watch that has not brought the engine's own write after this long is taken as broken.
const ECHO_PATIENCE: Duration = Duration::from_secs(10);

struct Term<'a> {
    engine: &'a mut Engine,
    mirror: Mirror,
    chronicle: Chronicle,
    leading: Guard,
    read_at: Revision,
    /// Keeps the agent from going idle during a rollout.
    rolling: Option<crate::shared::Busy>,
    /// The engine's last write. It does not place again until its mirror has it.
    written: Revision,
}

pub(super) fn lead(engine: &mut Engine, lease: Lease) -> Result<(), End> {
    let config = engine.shared.config();
    let _watch = engine.watch("")?;
    let (mut mirror, leader) = Mirror::load(&engine.shared)?;
    if leader != Some(lease) {
        return Ok(());
    }
    let read_at = mirror.revision;
    let (chronicle, history) = Chronicle::open(&*engine.shared.store)?;
    mirror
        .teller
        .resume(&history, config.etcd.is_none(), wall_ms());
    drop(history);
    engine.shared.metrics.became_leader();
    if config.etcd.is_some() {
        log::info(
            Topic::Placement,
            "this machine now leads the cluster's engine",
        )
        .send();
    }
    let leading = Guard::Leased(Key::Leader.to_string(), lease);
    let mut term = Term {
        engine,
        mirror,
        chronicle,
        leading,
        read_at,
        rolling: None,
        written: 0,
    };
    loop {
        term.mirror.teller.set_time(wall_ms());
        let wake_at = term.pass()?;
        let events = term.mirror.teller.take();
        term.chronicle
            .write(&*term.engine.shared.store, &term.leading, events);
        term.follow(wake_at)?;
    }
}

fn wall_ms() -> u64 {
    crate::inbox::wall_clock()
        .as_millis()
        .try_into()
        .unwrap_or(0)
}

impl Term<'_> {
    /// Waits for changes or for `wake_at`, and then for the engine's own writes.
    fn follow(&mut self, wake_at: Option<Time>) -> Result<(), End> {
        let give_up = now() + ECHO_PATIENCE;
        let mut deadline = if self.mirror.revision < self.written {
            Some(give_up)
        } else {
            wake_at
        };
        loop {
            for change in self
                .engine
                .listen(deadline)?
                .iter()
                .filter(|change| change.revision > self.read_at)
            {
                if change.key == Key::Leader.to_string() {
                    return Err(End::Changed);
                }
                self.mirror.teller.set_time(wall_ms());
                self.mirror.apply(change)?;
            }
            if self.mirror.revision >= self.written {
                return Ok(());
            }
            if now() >= give_up {
                return Err(store::Error::Unavailable(
                    "the store's watch has fallen behind".into(),
                )
                .into());
            }
            deadline = Some(give_up);
        }
    }

    /// Places and stores, and says when to do so again even if nothing changes.
    fn pass(&mut self) -> Result<Option<Time>, End> {
        let shared = self.engine.shared.clone();
        // All that one command asks for is placed together.
        if let Some(batch) = self.mirror.commits.first() {
            batch::finish(&*shared.store, batch)?;
            return Ok(None);
        }
        let began = now();
        let clock = Clock {
            now: began,
            contact_since: self.engine.contact.unbroken_since(),
        };
        let mut placement = place(&mut self.mirror.cluster, clock);
        placement.decisions.retain(|decision| {
            !self
                .mirror
                .unreadable
                .values()
                .any(|name| *name == decision.name)
        });
        shared.metrics.set_pending(self.mirror.cluster.pending());
        self.rolling = self
            .mirror
            .cluster
            .is_rolling()
            .then(|| shared.activity.begin());
        for (name, units) in &placement.rollouts.go_back {
            crate::drive::run(&*shared.store, async |link| {
                fleet_protocol::go_back::go_back(&link, name, units, &self.leading).await
            })?;
        }
        if placement.decisions.is_empty()
            && placement.rollouts.records.is_empty()
            && !placement.rebalanced
            && placement.release.is_empty()
            && self.mirror.open.is_empty()
        {
            return Ok(placement.wake_at);
        }
        let _busy = shared.activity.begin();
        let unstored = self
            .store(&placement)
            .inspect_err(|_| shared.metrics.engine_write_failed())?;
        let (stored, rest) = placement
            .decisions
            .split_at(unstored.unwrap_or(placement.decisions.len()));
        stored.iter().for_each(|decision| self.announce(decision));
        stored
            .iter()
            .for_each(|decision| self.mirror.teller.decided(decision));
        shared.metrics.reconciled(now().saturating_sub(began));
        if unstored.is_none() {
            return Ok(placement.wake_at);
        }
        rest.iter()
            .rev()
            .for_each(|decision| self.mirror.cluster.revert(decision));
        for id in &placement.release {
            let stored = self.mirror.holds.get(id).map(|(hold, _)| hold.clone());
            self.mirror.cluster.set_hold(id, stored);
        }
        Ok(Some(now() + CONFLICT_PAUSE))
    }

    /// After a conflict, returns the first decision that is not wholly stored.
    fn store(&mut self, placement: &Placement) -> store::Result<Option<usize>> {
        let packer = || Packer::new(self.engine.shared.store.limits(), self.leading.clone());
        let (mut opening, mut body, mut closing) = (packer(), packer(), packer());
        let spread = body.add_decisions(&placement.decisions, &self.mirror);
        for id in spread.difference(&self.mirror.open) {
            opening.add(
                0,
                &[],
                vec![Op::Put(Key::Open(id.clone()).to_string(), Vec::new())],
            );
        }
        let end = placement.decisions.len();
        for id in spread.union(&self.mirror.open) {
            closing.add(end, &[], vec![Key::Open(id.clone()).delete()]);
        }
        for (id, (hold, revision)) in placement
            .release
            .iter()
            .filter_map(|id| self.mirror.holds.get_key_value(id))
        {
            let key = Key::Hold(id.clone());
            let released = Hold {
                stage: HoldStage::Released,
                ..hold.clone()
            };
            closing.add(
                end,
                &[Guard::WrittenAt(key.to_string(), *revision)],
                vec![key.put(&released)],
            );
        }
        if placement.rebalanced {
            let unchanged = Guard::WrittenAt(Key::Rebalance.to_string(), self.mirror.rebalance);
            closing.add(end, &[unchanged], vec![Key::Rebalance.delete()]);
        }
        for (name, rollout) in &placement.rollouts.records {
            let (key, mut rollout) = (Key::Rollout(name.clone()), rollout.clone());
            if let Some(failure) = rollout
                .failure
                .as_mut()
                .filter(|failure| failure.at_ms == 0)
            {
                failure.at_ms = crate::inbox::wall_clock()
                    .as_millis()
                    .try_into()
                    .unwrap_or(0);
            }
            let written_at = self.mirror.rollouts.get(name).copied().unwrap_or(0);
            closing.add(
                end,
                &[Guard::WrittenAt(key.to_string(), written_at)],
                vec![key.put(&rollout)],
            );
        }
        for Packet { txn, first, .. } in [opening, body, closing]
            .into_iter()
            .flat_map(|packer| packer.packets)
        {
            match self.engine.shared.store.commit(&txn)? {
                Outcome::Conflict => return Ok(Some(first)),
                Outcome::Committed(revision) => self.written = self.written.max(revision),
            }
        }
        Ok(None)
    }

    fn announce(
        &self,
        Decision {
            name,
            plan,
            assignments,
        }: &Decision,
    ) {
        let metrics = &self.engine.shared.metrics;
        for (id, edit) in assignments {
            let was_live = edit
                .before
                .as_ref()
                .is_some_and(|before| before.withdrawn.is_none());
            let machine = id.short();
            let message = match edit.after.as_ref().map(|after| &after.withdrawn) {
                Some(None) if was_live => continue,
                Some(None) => {
                    metrics.placed(1);
                    format!("placed {name} on {machine}")
                }
                Some(Some(cause)) => {
                    metrics.unplaced(1);
                    format!("withdrew {name} from {machine}, because {cause}")
                }
                None if self.mirror.present.contains(id) => {
                    format!("{machine} does not have {name}")
                }
                None => {
                    metrics.unplaced(1);
                    metrics.machine_lost();
                    format!("took {name} off {machine}, which is lost")
                }
            };
            log::info(Topic::Placement, message)
                .unit(name)
                .field("FLEET_MACHINE", id)
                .send();
        }
        let pending =
            |plan: &Option<fleet_model::Plan>| plan.as_ref().and_then(|plan| plan.pending.clone());
        if let Some(reason) =
            pending(&plan.after).filter(|reason| pending(&plan.before).as_ref() != Some(reason))
        {
            log::info(Topic::Placement, format_args!("{name} waits: {reason}"))
                .unit(name)
                .send();
        }
    }
}
