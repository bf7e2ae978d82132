//! Who holds which cluster key, and which value is encrypted to which. No I/O.
//!
//! There is one current key. Values under any other came from an import, or were there before a key
//! that was made with none of their holders present. Whoever can open both brings them over.

use super::cipher::{self, Identity};
use crate::schema::encode;
use crate::store::{self, Op, Txn};
use fleet_model::MachineId;
use fleet_model::secret::records::{ClusterKey, FORMAT, Holder, Value};
use fleet_protocol::secrets::{ASKS, HOLDERS, KEY, RECOVERY, VALUES, ask_key, get, holder_key};
use fleet_protocol::view::View;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};

/// Cluster keys that have been opened, by their recipients.
pub type Keys = BTreeMap<String, Identity>;

/// The records that a read had, by their keys in the store.
#[derive(Clone, Debug, Default)]
pub struct Ring {
    pub key: Option<ClusterKey>,
    pub holders: BTreeMap<String, Holder>,
    pub asks: BTreeMap<String, Holder>,
    pub values: BTreeMap<String, Value>,
    /// Says why a record was set aside, if one was.
    pub unreadable: Option<store::Error>,
}

impl Ring {
    pub fn of(view: &View) -> store::Result<Self> {
        let mut unreadable = None;
        let mut holders = records(view, HOLDERS, &mut unreadable);
        holders.extend(records(view, RECOVERY, &mut unreadable));
        Ok(Self {
            key: get(view, KEY)?,
            holders,
            asks: records(view, ASKS, &mut None),
            values: records(view, VALUES, &mut unreadable),
            unreadable,
        })
    }

    pub fn current(&self) -> Option<&str> {
        self.key.as_ref().map(|it| &*it.recipient)
    }

    /// The machine's record, unless that is for a key which it no longer has.
    pub fn holder(&self, id: &MachineId, recipient: &str) -> Option<&Holder> {
        (self.holders.get(&holder_key(id))).filter(|it| it.recipient == recipient)
    }

    pub fn has_current(&self, holder: &Holder) -> bool {
        self.current()
            .is_some_and(|it| holder.keys.contains_key(it))
    }

    pub fn machines_with<'a>(&'a self, key: &'a str) -> impl Iterator<Item = MachineId> + 'a {
        let holders = self.holders.iter();
        let holders = holders.filter(move |(_, it)| it.keys.contains_key(key));
        let ids = holders.filter_map(|(at, _)| at.strip_prefix(HOLDERS)?.parse().ok());
        ids.filter(|id| !self.has_lost_its_key(id))
    }

    /// A machine that has a new key of its own asks again, and can open nothing meanwhile.
    pub fn has_lost_its_key(&self, id: &MachineId) -> bool {
        let ask = self.asks.get(&ask_key(id));
        ask.is_some_and(|it| self.holder(id, &it.recipient).is_none())
    }

    /// Takes the holder's keys, but for those without which nobody could open some value.
    pub fn take_keys(&mut self, at: &str) {
        let Some(mut holder) = self.holders.remove(at) else {
            return;
        };
        holder.keys.retain(|key, _| {
            self.values.values().any(|it| it.key == *key)
                && !self.holders.values().any(|it| it.keys.contains_key(key))
        });
        if !holder.keys.is_empty() {
            self.holders.insert(at.into(), holder);
        }
    }

    /// The cluster keys that this private key opens.
    pub fn open(&self, identity: &Identity) -> Keys {
        let recipient = identity.recipient();
        let own = self.holders.values().filter(|it| it.recipient == recipient);
        let opened = own.flat_map(|it| it.keys.values());
        let opened = opened.filter_map(|it| Identity::all_in(&identity.decrypt(it)?).pop());
        opened.map(|key| (key.recipient(), key)).collect()
    }

    /// Does nothing for what is no recipient.
    pub fn give(&mut self, at: &str, recipient: &str, key: &Identity) {
        let Some(encrypted) = cipher::encrypt(recipient, &key.to_bytes()) else {
            return;
        };
        let old = self.holders.remove(at);
        let old = old.filter(|it| it.recipient == recipient);
        let mut holder = old.unwrap_or_else(|| Holder::new(recipient.into()));
        holder.keys.entry(key.recipient()).or_insert(encrypted);
        self.holders.insert(at.into(), holder);
    }

    /// Gives `key` to the machines that have asked, and returns them.
    pub fn answer(&mut self, key: &Identity) -> Vec<MachineId> {
        let asks = std::mem::take(&mut self.asks).into_iter();
        let give = |(at, ask): (String, Holder)| {
            let id = at.strip_prefix(ASKS)?.parse().ok()?;
            cipher::recipient(&ask.recipient)?;
            self.give(&holder_key(&id), &ask.recipient, key);
            Some(id)
        };
        asks.filter_map(give).collect()
    }

    /// Makes a new current key. The recovery recipients of the old one get it, and those of its
    /// machines that `belong` to this store. It needs all holders.
    pub fn replace_key(&mut self, belong: impl Fn(&MachineId) -> bool) -> Identity {
        let key = Identity::generate();
        for (at, holder) in self.holders.clone() {
            let machine = at.strip_prefix(HOLDERS).map(str::parse);
            if self.has_current(&holder) && machine.is_none_or(|id| id.is_ok_and(|it| belong(&it)))
            {
                self.give(&at, &holder.recipient, &key);
            }
        }
        self.key = Some(ClusterKey {
            format: FORMAT,
            recipient: key.recipient(),
            retired: false,
            keeper: None,
            unknown: self.key.take().map(|it| it.unknown).unwrap_or_default(),
        });
        key
    }

    /// Encrypts to the current key all that `keys` open, and drops the keys that then open nothing.
    /// It needs all holders and values.
    pub fn bring_over(&mut self, keys: &Keys) {
        let Some(current) = self.current().map(str::to_owned) else {
            return;
        };
        for value in self.values.values_mut().filter(|it| it.key != current) {
            if let Some(new) = decrypt(keys, value).and_then(|it| cipher::encrypt(&current, &it)) {
                (value.key, value.encrypted) = (current.clone(), new);
            }
        }
        // A record that cannot be read may be a value under any of them.
        if self.unreadable.is_none() {
            let used =
                BTreeSet::from_iter(self.values.values().map(|it| &it.key).chain([&current]));
            self.holders.retain(|_, holder| {
                holder.keys.retain(|key, _| used.contains(key));
                !holder.keys.is_empty()
            });
        }
    }

    /// The write of all that differs from `view`, which has the cluster key's record.
    pub fn write_over(&self, view: &View) -> store::Result<Txn> {
        let before = Self::of(view)?;
        let mut ops = differences(&before.values, &self.values);
        ops.extend(differences(&before.holders, &self.holders));
        ops.extend(differences(&before.asks, &self.asks));
        if !ops.is_empty() || self.key != before.key {
            ops.extend((self.key.as_ref()).map(|it| Op::Put(KEY.into(), encode(it))));
        }
        let guards = vec![view.unchanged_at(KEY.into())];
        Ok(Txn { guards, ops })
    }
}

pub fn decrypt(keys: &Keys, value: &Value) -> Option<Vec<u8>> {
    keys.get(&value.key)?.decrypt(&value.encrypted)
}

fn records<T: DeserializeOwned>(
    view: &View,
    prefix: &str,
    unreadable: &mut Option<store::Error>,
) -> BTreeMap<String, T> {
    let read = |key: &str| {
        let record = get(view, key).map_err(|error| *unreadable = Some(error));
        Some((key.to_owned(), record.ok()??))
    };
    view.raw_keys(prefix).filter_map(read).collect()
}

fn differences<T: Serialize + PartialEq>(
    before: &BTreeMap<String, T>,
    after: &BTreeMap<String, T>,
) -> Vec<Op> {
    let changed = after.iter().filter(|(at, it)| before.get(*at) != Some(it));
    let puts = changed.map(|(at, it)| Op::Put(at.clone(), encode(it)));
    let gone = before.keys().filter(|at| !after.contains_key(*at));
    puts.chain(gone.cloned().map(Op::Delete)).collect()
}
