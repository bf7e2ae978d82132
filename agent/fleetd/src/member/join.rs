//! Joining a store, and leaving it.

use super::{Broken, Member, Message, Session};
use crate::config;
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::schema::{self, FORMAT, Key, Meta, decode, encode};
use crate::store::{self, Change, Entry, Guard, Lease, Op, Outcome, Range, Txn};
use fleet_model::Machine;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long an address that was found, and not configured, is taken as right.
const ADDRESS_LASTS: Duration = Duration::from_secs(60);

impl Member {
    pub(super) fn describe_machine(&mut self) {
        let lasts = if self.machine.ip.is_empty() {
            Duration::from_secs(2)
        } else {
            ADDRESS_LASTS
        };
        if self.described_at.is_none_or(|at| now() > at + lasts) {
            let settings = self.shared.config();
            self.machine.ip = settings
                .public_ip
                .clone()
                .or_else(config::default_ip)
                .unwrap_or_default();
            self.machine.metadata = settings.metadata.clone();
            self.machine.capacity = settings.effective_capacity();
            self.described_at = Some(now());
            self.shared.local().machine = self.machine.clone();
        }
    }

    /// The assignments are read after the presence is written, and the engine takes units only
    /// from a machine that is absent. So what is read here has not moved.
    pub(super) fn join(&mut self) -> Result<Session, Broken> {
        let (shared, mailbox) = (self.shared.clone(), self.wiring.mailbox.clone());
        let (store, id) = (&shared.store, &shared.id);
        let key = |key: Key| Range::Key(key.to_string());
        let found = store
            .read(&[key(Key::Meta), key(Key::Machine(id.clone()))])?
            .entries;
        let find = |wanted: Key| {
            found
                .iter()
                .find(|entry| Key::parse(&entry.key).as_ref() == Some(&wanted))
        };
        let meta = find(Key::Meta)
            .map(|entry| self.readable(entry))
            .transpose()?;
        let lease = self.appear(meta.is_none(), find(Key::Machine(id.clone())))?;

        self.sessions += 1;
        let (number, prefix) = (self.sessions, schema::node_prefix(id));
        let watch = store.watch(
            &prefix,
            Box::new(move |notice| mailbox.send(Message::Store(number, notice))),
        )?;
        let listing = store.read(&[
            key(Key::Meta),
            key(Key::Machine(id.clone())),
            Range::Prefix(prefix),
        ])?;
        let [meta, presence, own @ ..] = &listing.entries[..] else {
            return Err(Broken::Stale);
        };
        if Key::parse(&meta.key) != Some(Key::Meta) || presence.lease != Some(lease) {
            return Err(Broken::Stale);
        }
        let cluster = self.readable(meta)?.cluster;
        let same_cluster = self.memory.now.membership.cluster.as_ref() == Some(&cluster);
        let mut session = Session {
            _watch: watch,
            lease,
            cluster,
            read_at: listing.revision,
            rewound: same_cluster
                && listing.revision < self.revision
                && shared.config().etcd.is_some(),
            presence: decode(&presence.key, &presence.value)?,
            assignments: BTreeMap::new(),
            half_written: false,
            hold: None,
            receipt: None,
            published: BTreeMap::new(),
            trust: None,
            unsent: true,
            first_sequence: self.sequence + 1,
            announced: false,
        };
        for Entry {
            key,
            value,
            revision,
            ..
        } in own.iter().cloned()
        {
            if let Some(Key::Receipt(_)) = Key::parse(&key) {
                session.receipt = Some(decode(&key, &value)?);
            }
            crate::ask::notice(&shared, &key, Some(&value));
            session.apply(
                Change {
                    key,
                    value: Some(value),
                    revision,
                },
                self.sequence + 1,
            )?;
        }
        let statuses = session
            .assignments
            .keys()
            .map(|name| key(Key::Status(name.clone(), id.clone())));
        for entry in store.read(&statuses.collect::<Vec<_>>())?.entries {
            if let (Some(Key::Status(name, _)), Ok(status)) =
                (Key::parse(&entry.key), decode(&entry.key, &entry.value))
            {
                session.published.insert(name, status);
            }
        }
        self.shaky = None;
        Ok(session)
    }

    fn readable(&self, meta: &Entry) -> Result<Meta, Broken> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = decode(&meta.key, &meta.value)?;
        if format > FORMAT {
            return Err(Broken::Refused(format!(
                "{} has the newer format {format}, and this release reads format {FORMAT}; \
                 upgrade fleet-node on this machine",
                self.shared.store.describe()
            )));
        }
        Ok(decode(&meta.key, &meta.value)?)
    }

    /// Makes the machine present, and the store a cluster's if it is empty.
    fn appear(&mut self, found_empty: bool, presence: Option<&Entry>) -> Result<Lease, Broken> {
        let (store, contact) = (self.shared.store.clone(), self.wiring.contact.clone());
        if let Some(entry) = presence.filter(|entry| entry.lease != contact.lease()) {
            let other: Machine = decode(&entry.key, &entry.value)?;
            let restarted = other.boot_id == self.machine.boot_id;
            // A copy of a running machine's disk remembers the lease too, but has another address.
            let rebooted = entry.lease == self.memory.now.lease && other.ip == self.machine.ip;
            if !restarted && !rebooted {
                return Err(Broken::Refused(format!(
                    "the machine id {} is in use by {} ({}); if this machine is a copy of that one, \
                     give it an /etc/machine-id of its own and reboot it",
                    self.shared.id, other.hostname, other.ip
                )));
            }
        }
        let lease = match contact.lease() {
            Some(lease)
                if presence.is_some_and(|entry| entry.lease == Some(lease)) && !found_empty =>
            {
                return Ok(lease);
            }
            // The machine has been absent, so fenced units must earn this lease anew.
            _ => {
                let asked = now();
                let lease = store.grant(contact.ttl())?;
                contact.begin(lease, asked);
                lease
            }
        };
        let key = Key::Machine(self.shared.id.clone()).to_string();
        let mut txn = Txn {
            guards: vec![Guard::WrittenAt(
                key.clone(),
                presence.map_or(0, |entry| entry.revision),
            )],
            ops: vec![Op::PutLeased(key, encode(&self.machine), lease)],
        };
        if found_empty {
            txn.guards.push(Guard::WrittenAt(Key::Meta.to_string(), 0));
            txn.ops.push(Key::Meta.put(&Meta {
                format: FORMAT,
                cluster: new_cluster_id()?,
            }));
        }
        if store.commit(&txn)? == Outcome::Conflict {
            return Err(Broken::Stale);
        }
        if self.shared.config().etcd.is_some() {
            self.memory.now.lease = Some(lease);
            self.save();
        }
        // The agent before this one may still be the leader through it.
        if let Some(old) = presence.and_then(|entry| entry.lease) {
            store.revoke(old)?;
        }
        Ok(lease)
    }

    /// The agent is ending. Its presence stays, so that a restart moves nothing, unless the
    /// machine is shutting down and has handed over all that can move.
    pub(super) fn depart(mut self) {
        if let Some(mut session) = self.session.take().filter(|_| self.shaky.is_none()) {
            let published = self.publish(&mut session).is_ok();
            self.save();
            let stays = |(order, _): &(Box<fleet_model::Assignment>, u64)| order.needs_lease();
            let leader = Key::Leader.to_string();
            let done =
                if published && self.machine.leaving && !session.assignments.values().any(stays) {
                    self.shared.store.revoke(session.lease)
                } else {
                    let guards = vec![Guard::Leased(leader.clone(), session.lease)];
                    self.shared
                        .store
                        .commit(&Txn {
                            guards,
                            ops: vec![Op::Delete(leader)],
                        })
                        .map(drop)
                };
            if let Err(error) = done {
                log::warning(
                    Topic::Store,
                    format_args!("leaving without a word: {error}"),
                )
                .send();
            }
        }
        self.save();
    }
}

fn new_cluster_id() -> store::Result<String> {
    let source = "/proc/sys/kernel/random/uuid";
    let id = std::fs::read_to_string(source);
    let id = id.map_err(|error| {
        store::Error::Unavailable(format!("cannot make a cluster id from {source}: {error}"))
    })?;
    Ok(id.trim().to_owned())
}
