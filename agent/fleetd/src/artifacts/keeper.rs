//! The thread that does the [chores](fleet_planner::artifacts) of this machine's artifacts. It
//! exists only on a machine that has had one, and sleeps until the store or the disk changes.

use super::sweep::Sweeper;
use super::{copies, layout, records};
use crate::inbox::{self, Inbox, Mailbox, now};
use crate::log::{self, Topic};
use crate::schema::{ARTIFACTS, ASKED, Key, MACHINES};
use crate::shared::{Shared, lock};
use crate::store::{Notice, Range, Watch};
use anyhow::Result;
use fleet_helper::artifact::layout::{ARCHIVES, TREES};
use fleet_model::MachineId;
use fleet_model::artifact::{Artifact, Sha256};
use fleet_model::assets::Asset;
use fleet_planner::artifacts::{Chore, Holdings, Stock};
use fleet_planner::{Backoff, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What changes together is looked at together.
const SETTLE: Duration = Duration::from_millis(500);
/// The longest that a holder may be absent before it is replaced. After an outage of the store,
/// machines come back one by one.
const ABSENCE: Duration = Duration::from_secs(10);
/// How long a store that is new to the machine has to get its records, as by an import.
const NEW_STORE: Duration = Duration::from_secs(3600);
/// Has the store's own record of what it is. Its time is when the machine first saw that store.
const STORE_MARK: &str = ".store";

#[derive(Default)]
pub struct Keeper {
    /// `None` unless a trusted store has said what the machine is to have.
    needed: Mutex<Option<BTreeSet<Artifact>>>,
    mailbox: Mutex<Option<Mailbox<Message>>>,
}

#[derive(PartialEq)]
enum Message {
    Changed,
    WatchEnded,
}

impl Keeper {
    /// For archives that are put on the disk before the store has their records.
    pub fn forget_store() {
        let _ = fs::remove_file(layout().0.join(ARCHIVES).join(STORE_MARK));
    }
}

pub fn set_needed(shared: &Arc<Shared>, assets: &BTreeSet<Asset>, is_confirmed: bool) {
    let needed = assets.iter().filter_map(Asset::artifact).cloned();
    *lock(&shared.artifacts.needed) = is_confirmed.then(|| needed.collect());
    wake(shared);
}

pub fn wake(shared: &Arc<Shared>) {
    let mut mailbox = lock(&shared.artifacts.mailbox);
    if mailbox.is_none() && layout().0.join(ARCHIVES).is_dir() {
        let (sender, inbox) = inbox::channel();
        let (shared, own) = (shared.clone(), sender.clone());
        let spawned = crate::thread::spawn("keeper", move || Loop::new(shared, own).run(&inbox));
        *mailbox = spawned.ok().map(|()| sender);
    }
    mailbox.iter().for_each(|it| it.send(Message::Changed));
}

struct Loop {
    shared: Arc<Shared>,
    mailbox: Mailbox<Message>,
    watches: BTreeMap<String, Watch>,
    sweeper: Sweeper,
    /// The artifacts that this store has had a record of.
    seen: BTreeSet<Sha256>,
    /// Since when each holder has been absent.
    absent: BTreeMap<MachineId, Time>,
}

impl Loop {
    fn new(shared: Arc<Shared>, mailbox: Mailbox<Message>) -> Self {
        Self {
            shared,
            mailbox,
            watches: BTreeMap::new(),
            sweeper: Sweeper::default(),
            seen: BTreeSet::new(),
            absent: BTreeMap::new(),
        }
    }

    fn run(mut self, inbox: &Inbox<Message>) {
        let (mut due, mut backoff) = (None, None::<Backoff>);
        loop {
            let mut messages = inbox.wait(due);
            let _busy = self.shared.activity.begin();
            std::thread::sleep(SETTLE);
            messages.extend(inbox.drain());
            if messages.contains(&Message::WatchEnded) {
                self.watches.clear();
            }
            due = match self.look() {
                Ok(due) => {
                    backoff = None;
                    due
                }
                Err(error) => {
                    let message = format!("cannot look after artifacts, trying again: {error:#}");
                    match backoff {
                        None => log::warning(Topic::Agent, message).send(),
                        Some(_) => log::debug(Topic::Agent, message),
                    }
                    Some(backoff.get_or_insert_default().next_try(now()) + ABSENCE)
                }
            };
        }
    }

    /// Says when to look again if nothing changes.
    fn look(&mut self) -> Result<Option<Time>> {
        layout().clear_work();
        if lock(&self.shared.artifacts.needed).is_none() {
            return Ok(None);
        }
        let (store, meta) = (&self.shared.store, Key::Meta.to_string());
        let ranges = [Range::Prefix(ARTIFACTS.into()), Range::Key(meta.clone())];
        let mut entries = store.read(&ranges)?.entries;
        let presence = |id: &MachineId| Key::Machine(id.clone()).to_string();
        // Most machines of a large cluster hold nothing, and need not read every presence.
        let machines = match records::holdings(&self.shared, &entries).machines_that_count() {
            None => vec![Range::Prefix(MACHINES.into())],
            Some(ids) => Vec::from_iter(ids.iter().map(presence).map(Range::Key)),
        };
        entries.extend(store.read(&machines)?.entries);
        let holdings = records::holdings(&self.shared, &entries);
        let stock = stock(
            lock(&self.shared.artifacts.needed)
                .clone()
                .unwrap_or_default(),
        );
        let mut prefixes = BTreeSet::from([ARTIFACTS.to_owned()]);
        match holdings.machines_that_count() {
            None => prefixes.extend([MACHINES.into()]),
            Some(_) => prefixes.extend(holdings.stands_in_for(&stock).map(presence)),
        }
        prefixes.extend(holdings.sweeps().then(|| ASKED.into()));
        self.watch(prefixes)?;
        // A store that has been emptied has neither, and says nothing of what is garbage.
        let meta = entries.iter().find(|it| it.key == meta);
        let Some(meta) = meta.filter(|_| holdings.machines.contains_key(&holdings.own)) else {
            return Ok(Some(now() + ABSENCE));
        };
        let new_for = self.store_is_new_for(&meta.value);
        self.seen.extend(holdings.records.keys());
        let (lost, next_loss) = self.lost_holders(&holdings);
        let is_garbage = |it| new_for.is_none() || self.seen.contains(&it);
        let chores = holdings.chores(&stock, &lost, is_garbage);
        // One that fails must not keep the others from being done.
        let done = (chores.iter().map(|it| self.carry_out(it))).fold(Ok(()), Result::and);
        let claim_ends = match holdings.sweeps() {
            true => self.sweeper.run(&*self.shared.store)?,
            false => None,
        };
        let waits = [new_for, claim_ends].into_iter().flatten();
        done.map(|()| waits.map(|it| now() + it).chain(next_loss).min())
    }

    fn watch(&mut self, mut prefixes: BTreeSet<String>) -> Result<()> {
        self.watches.retain(|prefix, _| prefixes.remove(prefix));
        for prefix in prefixes {
            let mailbox = self.mailbox.clone();
            let sink = move |notice| match notice {
                Notice::Changes(_) => mailbox.send(Message::Changed),
                Notice::Gap => mailbox.send(Message::WatchEnded),
            };
            let watch = self.shared.store.watch(&prefix, Box::new(sink))?;
            self.watches.insert(prefix, watch);
            // Something may have changed since the read.
            self.mailbox.send(Message::Changed);
        }
        Ok(())
    }

    /// For how much longer the store counts as new, if it does.
    fn store_is_new_for(&mut self, meta: &[u8]) -> Option<Duration> {
        let mark = layout().0.join(ARCHIVES).join(STORE_MARK);
        if !fs::read(&mark).is_ok_and(|it| it == meta) {
            self.seen.clear();
            // A full disk is the time to collect what is sure to be garbage.
            let _ = fs::write(&mark, meta);
            return Some(NEW_STORE);
        }
        let age = mark.metadata().and_then(|it| it.modified()).ok()?.elapsed();
        NEW_STORE.checked_sub(age.unwrap_or_default())
    }

    /// The holders that have been absent for long enough, and when the next will have been.
    fn lost_holders(&mut self, holdings: &Holdings) -> (BTreeSet<MachineId>, Option<Time>) {
        let (absent, patience) = (holdings.absent_holders(), self.shared.config().agent_ttl);
        self.absent.retain(|id, _| absent.contains(id));
        let (mut lost, mut next) = (BTreeSet::new(), None::<Time>);
        for id in absent {
            match *self.absent.entry(id.clone()).or_insert_with(now) + patience.min(ABSENCE) {
                at if at <= now() => drop(lost.insert(id)),
                at => next = Some(next.map_or(at, |it| it.min(at))),
            }
        }
        (lost, next)
    }

    fn carry_out(&self, chore: &Chore) -> Result<()> {
        let shared = &*self.shared;
        match chore {
            Chore::Hold(sha256) => Ok(records::hold(shared, *sha256)?),
            Chore::Release(sha256, ids) => Ok(records::update(&*shared.store, *sha256, &|old| {
                let mut new = old?;
                new.holders.retain(|id| !ids.contains(id));
                Some(new)
            })?),
            Chore::Copy(sha256) => Ok(copies::make_safe(shared, *sha256)?),
            Chore::RemoveArchive(sha256) => {
                self.remove(&layout().archive(*sha256), |it| it.sha256 == *sha256)
            }
            Chore::RemoveTree(name) => self.remove(&layout().tree(name), |it| it.tree() == *name),
        }
    }

    /// The node says what it needs before it looks at the disk, so it finds a tree whole or gone.
    fn remove(&self, path: &std::path::Path, uses: impl Fn(&Artifact) -> bool) -> Result<()> {
        let work = layout().work("garbage")?;
        let needed = lock(&self.shared.artifacts.needed);
        if needed.as_ref().is_some_and(|it| !it.iter().any(uses)) {
            fs::rename(path, work.path.join("old"))?;
        }
        drop(needed);
        Ok(())
    }
}

fn stock(needed: BTreeSet<Artifact>) -> Stock {
    let sha256 = |name: &str| name.get(..64)?.parse().ok();
    let trees = layout().list(TREES).into_iter();
    Stock {
        archives: (layout().list(ARCHIVES).iter().filter_map(|it| sha256(it))).collect(),
        trees: (trees.filter_map(|it| Some((it.clone(), sha256(&it)?)))).collect(),
        needed,
    }
}
