//! The history of events: the leader writes what a pass has to tell under one key, `events/ID`,
//! and deletes the oldest keys in the same transaction.

mod failures;
mod teller;
#[cfg(test)]
mod tests;

pub use teller::Teller;

use crate::log::{self, Topic};
use crate::schema::{EVENTS, decode, encode};
use crate::store::{self, Guard, Op, Range, Store, Txn};
use fleet_model::why::Event;
use std::collections::VecDeque;

/// Events in the history.
const KEPT: usize = 1000;
/// Keys deleted in one transaction, which is under etcd's limit on operations.
const DELETES: usize = 100;

pub struct Chronicle {
    /// Each key, oldest first, with how many events it holds.
    pages: VecDeque<(String, usize)>,
    next_id: u64,
}

/// The whole history, oldest first.
pub fn history(store: &dyn Store) -> store::Result<Vec<Event>> {
    Ok(Chronicle::open(store)?.1)
}

/// A damaged page costs only its own events.
pub fn page(key: &str, value: &[u8]) -> Vec<Event> {
    decode(key, value).unwrap_or_default()
}

impl Chronicle {
    pub fn open(store: &dyn Store) -> store::Result<(Self, Vec<Event>)> {
        let (mut pages, mut events, mut last_id) = (VecDeque::new(), Vec::new(), 0);
        for entry in store.read(&[Range::Prefix(EVENTS.into())])?.entries {
            let page = page(&entry.key, &entry.value);
            let id = entry
                .key
                .strip_prefix(EVENTS)
                .and_then(|id| id.parse().ok());
            last_id = id.unwrap_or(0).max(last_id);
            pages.push_back((entry.key, page.len().max(1)));
            events.extend(page);
        }
        let next_id = u64::saturating_add(last_id, 1);
        Ok((Self { pages, next_id }, events))
    }

    /// Events that cannot be stored are dropped: the history must never hold up placement.
    pub fn write(&mut self, store: &dyn Store, leading: &Guard, mut events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        for event in &mut events {
            event.id = self.next_id;
            self.next_id = self.next_id.saturating_add(1);
        }
        // Named for its last event, so that the keys alone give the next id.
        let key = format!("{EVENTS}{:020}", self.next_id - 1);
        let mut total = events.len() + self.pages.iter().map(|(_, size)| size).sum::<usize>();
        let mut ops = vec![Op::Put(key.clone(), encode(&events))];
        for (old, size) in self.pages.iter().take(DELETES) {
            if total > KEPT {
                ops.push(Op::Delete(old.clone()));
                total -= size;
            }
        }
        let (guards, deleted) = (vec![leading.clone()], ops.len() - 1);
        match store.commit(&Txn { guards, ops }) {
            Ok(_) => drop(self.pages.drain(..deleted)),
            Err(error) => {
                let count = events.len();
                let message = format_args!("{count} events are not in the history: {error}");
                log::warning(Topic::Store, message).send();
                if !matches!(error, store::Error::UnknownOutcome(_)) {
                    return;
                }
            }
        }
        self.pages.push_back((key, events.len()));
    }
}
