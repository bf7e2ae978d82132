//! Leases and their keys. They describe a running agent, so they need not outlive it.

use super::{shown_in, start_of};
use crate::store::{Entry, Error, Lease, Range, Result};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound;
use std::time::{Duration, Instant};

pub struct Leases {
    terms: BTreeMap<i64, Term>,
    entries: BTreeMap<String, Entry>,
    last_id: i64,
}

struct Term {
    renewed: Instant,
    ttl: Duration,
}

impl Leases {
    pub fn new() -> Self {
        Self {
            terms: BTreeMap::new(),
            entries: BTreeMap::new(),
            // Random, so that an id remembered from an earlier run names no lease of this one.
            last_id: (RandomState::new().hash_one(()) >> 2).cast_signed(),
        }
    }

    pub fn grant(&mut self, ttl: Duration, now: Instant) -> Lease {
        self.last_id += 1;
        self.terms.insert(self.last_id, Term { renewed: now, ttl });
        Lease(self.last_id)
    }

    pub fn renew(&mut self, lease: Lease, now: Instant) -> Result<()> {
        let term = self.terms.get_mut(&lease.0).ok_or(Error::LeaseEnded)?;
        term.renewed = now;
        Ok(())
    }

    pub fn is_live(&self, lease: Lease) -> bool {
        self.terms.contains_key(&lease.0)
    }

    pub fn overdue(&self, now: Instant) -> Vec<Lease> {
        self.terms
            .iter()
            .filter(|(_, term)| now.duration_since(term.renewed) >= term.ttl)
            .map(|(id, _)| Lease(*id))
            .collect()
    }

    /// Forgets the lease, and names the keys that the caller must now remove.
    pub fn end(&mut self, lease: Lease) -> impl Iterator<Item = String> {
        self.terms.remove(&lease.0);
        self.entries
            .values()
            .filter(move |entry| entry.lease == Some(lease))
            .map(|entry| entry.key.clone())
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn read(&self, range: &Range) -> impl Iterator<Item = Entry> {
        self.entries
            .range::<str, _>((Bound::Included(start_of(range)), Bound::Unbounded))
            .map_while(move |(key, e)| shown_in(range, key, &e.value, e.revision, e.lease))
    }

    pub fn insert(&mut self, entry: Entry) {
        self.entries.insert(entry.key.clone(), entry);
    }

    pub fn remove(&mut self, key: &str) {
        self.entries.remove(key);
    }
}
