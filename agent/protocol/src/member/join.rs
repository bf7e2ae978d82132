//! Joining a store, and leaving it.

use super::session::Known;
use super::{Action, Broken, Member, Session};
use crate::lease::LeaseChange;
use crate::schema::{self, FORMAT, Key, Meta, Receipt, decode, encode};
use crate::seat;
use crate::store::{self, Change, Entry, Guard, Lease, Op, Outcome, Range, Txn};
use crate::view::at;
use fleet_model::{Machine, UnitName};
use std::collections::{BTreeMap, BTreeSet};

impl Member {
    /// The assignments are read after the presence is written, and the leader takes units only
    /// from a machine that is absent. So what is read here has not moved.
    pub(super) async fn join(&mut self) -> Result<Session, Broken> {
        let (meta_key, presence_key) = (Key::Meta, Key::Machine(self.id.clone()));
        let mut ranges = vec![at(meta_key.clone()), at(presence_key.clone())];
        let mut found = self.port.read(ranges.clone()).await?.entries;
        let presence = found.pop_if(|entry| Key::parse(&entry.key) != Some(Key::Meta));
        let meta = found.first().map(|meta| self.readable(meta)).transpose()?;
        let lease = self.appear(meta.is_none(), presence.as_ref()).await?;

        self.watches += 1;
        self.own_watch = self.watches;
        let prefix = schema::node_prefix(&self.id);
        for watched in [prefix.clone(), presence_key.to_string()] {
            self.port
                .attempt(Action::Watch(self.own_watch, watched))
                .await?;
        }
        ranges.push(Range::Prefix(prefix));
        let listing = self.port.read(ranges).await?;
        let mut entries = listing.entries.into_iter();
        let (Some(meta), Some(presence)) = (entries.next(), entries.next()) else {
            return Err(Broken::Stale);
        };
        if Key::parse(&meta.key) != Some(meta_key) || presence.lease != Some(lease) {
            return Err(Broken::Stale);
        }
        let cluster = self.readable(&meta)?.cluster;
        let same_cluster = self.memory.now.membership.cluster.as_ref() == Some(&cluster);
        let behind = listing.revision < self.revision && !self.alone;
        let mut session = Session {
            id: self.id.clone(),
            lease,
            cluster,
            read_at: listing.revision,
            rewound: same_cluster && (behind || self.robbed_under == Some(lease)),
            presence: decode(&presence.key, &presence.value).ok(),
            presence_at: presence.revision,
            assignments: BTreeMap::new(),
            unreadable: BTreeSet::new(),
            half_written: false,
            hold: None,
            receipt: None,
            published: BTreeMap::new(),
            listed: BTreeMap::new(),
            watches: Default::default(),
            runs: BTreeMap::new(),
            watched_runs: BTreeSet::new(),
            trust: None,
            unsent: true,
            first_sequence: self.sequence + 1,
            announced: false,
        };
        for entry in entries {
            if let Some(Key::Receipt(_)) = Key::parse(&entry.key) {
                session.receipt = Some((self.receipt_in(&entry), entry.revision));
            }
            session.apply(Change::from(entry), self.sequence + 1, &self.port);
        }
        self.read_statuses(&mut session).await?;
        self.read_endpoints(&mut session).await?;
        self.renewal_error = None;
        Ok(session)
    }

    /// Of one that cannot be read, only the revision can show a restore. It lacks a grace, so it is
    /// written again.
    fn receipt_in(&self, entry: &Entry) -> Receipt {
        let remembered = &self.memory.now;
        let is_older = Some(entry.revision) < remembered.receipt_at;
        decode(&entry.key, &entry.value).unwrap_or(Receipt {
            number: (remembered.membership.receipt).saturating_sub(is_older.into()),
            fence_grace_ms: u64::MAX,
            on_hold: false,
        })
    }

    async fn read_statuses(&self, session: &mut Session) -> store::Result<()> {
        let names = session.assignments.keys();
        let statuses = names.map(|name| at(Key::Status(name.clone(), self.id.clone())));
        for entry in self.port.read(statuses.collect()).await?.entries {
            if let (Some(Key::Status(name, _)), Ok(status)) =
                (Key::parse(&entry.key), decode(&entry.key, &entry.value))
            {
                session.published.insert(name, status);
            }
        }
        Ok(())
    }

    /// An endpoint is written with its status, so a copy without ports has none once that is current.
    async fn read_endpoints(&self, session: &mut Session) -> store::Result<()> {
        let may_be_listed = |(name, known): &(&UnitName, &Known)| {
            let answered = session.published.get(*name).map(|it| it.serial);
            !known.serving.ports.is_empty() || answered != Some(known.assignment.unit.serial)
        };
        let known = session.assignments.iter().filter(may_be_listed);
        let names = known.map(|(name, _)| name).chain(&session.unreadable);
        let keys = Vec::from_iter(names.map(|it| at(Key::Endpoint(it.clone(), self.id.clone()))));
        if !keys.is_empty() {
            for entry in self.port.read(keys).await?.entries {
                if let Some(Key::Endpoint(name, _)) = Key::parse(&entry.key) {
                    (session.listed).insert(name, decode(&entry.key, &entry.value).ok());
                }
            }
        }
        (self.port).act(Action::Listed(session.listed.keys().cloned().collect()));
        Ok(())
    }

    fn readable(&self, meta: &Entry) -> Result<Meta, Broken> {
        match schema::format_of(&meta.value) {
            Some(format) if format > FORMAT => Err(Broken::Refused(format!(
                "{} has the newer format {format}, and this release reads format {FORMAT}; \
                 upgrade fleet-node on this machine",
                self.port.store().name
            ))),
            _ => Ok(decode(&meta.key, &meta.value)?),
        }
    }

    /// Makes the machine present, and the store a cluster's if it is nobody's.
    async fn appear(&mut self, no_meta: bool, presence: Option<&Entry>) -> Result<Lease, Broken> {
        let held = presence.and_then(|entry| entry.lease);
        let unbroken = self.lease.filter(|lease| held == Some(*lease));
        match unbroken {
            Some(lease) if !no_meta => return Ok(lease),
            Some(_) => {}
            None => {
                self.lose_presence();
                if let Some(presence) = presence {
                    self.refuse_twin(presence).await?;
                }
            }
        }
        let lease = match unbroken {
            Some(lease) => lease,
            None => self.new_lease(presence).await?,
        };
        if held == Some(lease) && !no_meta {
            return Ok(lease);
        }
        if !self.alone {
            self.memory.now.hold_lease(lease);
            self.machine.lease_unsaved = !self.try_save().await;
            self.machine.unreported = !self.holdings.is_empty();
        }
        let key = Key::Machine(self.id.clone()).to_string();
        let written_at = presence.map_or(0, |entry| entry.revision);
        let mut txn = Txn {
            guards: vec![Guard::WrittenAt(key.clone(), written_at)],
            ops: vec![Op::PutLeased(key, encode(&self.machine), lease)],
        };
        if no_meta {
            // Where the presence has outlived `meta`, the rest has too.
            let known = unbroken.and(self.memory.now.membership.cluster.clone());
            let cluster = known.unwrap_or_else(|| self.new_cluster_id(lease));
            txn.guards.push(Guard::WrittenAt(Key::Meta.to_string(), 0));
            txn.ops.push(Key::Meta.put(&Meta {
                format: FORMAT,
                cluster,
            }));
        }
        if self.port.commit(txn).await? == Outcome::Conflict {
            return Err(Broken::Stale);
        }
        // The agent before this one may still be the leader through its lease.
        if let Some(old) = held.filter(|old| *old != lease) {
            self.port.revoke(old).await?;
        }
        Ok(lease)
    }

    /// The presence must be that of an earlier agent of this machine. One that cannot be read is
    /// taken for that, since a twin would have written it again.
    async fn refuse_twin(&self, presence: &Entry) -> Result<(), Broken> {
        let Ok(other) = decode::<Machine>(&presence.key, &presence.value) else {
            return Ok(());
        };
        if other.boot_id == self.machine.boot_id {
            return Ok(());
        }
        // A copy of a running machine's disk remembers as much, but has another address.
        if other.ip == self.machine.ip {
            let remembered = presence
                .lease
                .is_none_or(|lease| self.memory.now.has_held(lease));
            if remembered || other.lease_unsaved || self.is_ahead_of_store().await? {
                return Ok(());
            }
        }
        Err(Broken::Refused(format!(
            "the machine id {} is in use by {} ({}); if this machine is a copy of that one, \
             give it an /etc/machine-id of its own and reboot it",
            self.id, other.hostname, other.ip
        )))
    }

    /// An old backup has the presence of a boot that the machine has long forgotten.
    async fn is_ahead_of_store(&self) -> store::Result<bool> {
        let listing = self
            .port
            .read(vec![at(Key::Receipt(self.id.clone()))])
            .await?;
        let receipt = listing
            .entries
            .first()
            .map_or(0, |it| self.receipt_in(it).number);
        Ok(receipt < self.memory.now.membership.receipt)
    }

    /// It is not armed: fencing is extended only after the assignments have been read again.
    async fn new_lease(&mut self, presence: Option<&Entry>) -> store::Result<Lease> {
        if let Some(former) = self.former_lease {
            match self.port.renew(former).await {
                Ok(()) => {
                    self.found_emptied |= self.home_lease == Some(former);
                    self.port.revoke(former).await?;
                }
                Err(store::Error::LeaseEnded) => {}
                Err(error) => return Err(error),
            }
            self.former_lease = None;
        }
        let asked = self.port.time();
        let held = presence.and_then(|entry| entry.lease);
        let lease = match (self.port.grant(self.ttl).await, held) {
            // A full etcd grants nothing and still renews. Were the earlier agent's lease to
            // lapse, the machine's units would move as soon as there is room.
            (Err(store::Error::Full(_)), Some(held)) => {
                self.port.renew(held).await.map(|()| held)?
            }
            (granted, _) => granted?,
        };
        self.lease = Some(lease);
        self.port
            .act(Action::Lease(LeaseChange::Begin { lease, asked }));
        Ok(lease)
    }

    /// It only has to differ from every earlier one.
    fn new_cluster_id(&self, lease: Lease) -> String {
        let time = self.port.now().since_epoch.as_nanos();
        format!("{}-{:x}-{time:x}", self.machine.boot_id, lease.0)
    }

    async fn resign(&self, lease: Lease) -> store::Result<()> {
        for key in [seat::OPEN, seat::RESERVED] {
            let txn = Txn {
                guards: vec![Guard::Leased(key.into(), lease)],
                ops: vec![Op::Delete(key.into())],
            };
            if self.port.commit(txn).await? != Outcome::Conflict {
                break;
            }
        }
        Ok(())
    }

    /// The agent is ending. Its presence stays, so that a restart moves nothing, unless the
    /// machine is shutting down and has handed over all that can move.
    pub(super) async fn depart(mut self) {
        if let Some(mut session) = self.session.take().filter(|_| self.renewal_error.is_none()) {
            let published = self.publish(&mut session).await.is_ok();
            self.try_save().await;
            let stays = |known: &Known| known.assignment.needs_lease();
            let handed_over =
                session.unreadable.is_empty() && !session.assignments.values().any(stays);
            let done = if published && self.machine.leaving && handed_over {
                self.port.revoke(session.lease).await
            } else {
                self.resign(session.lease).await
            };
            if let Err(error) = done {
                self.port
                    .act(Action::Warn(format!("leaving without a word: {error}")));
            }
        }
        self.try_save().await;
    }
}
