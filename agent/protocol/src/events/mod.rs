//! The history of events: the leader writes the events of a pass under one key, `events/ID`,
//! and deletes the oldest keys in the same transaction.

mod builder;
mod cuts;
mod failures;
mod requests;
#[cfg(test)]
mod tests;

pub use builder::EventBuilder;

use crate::link::Link;
use crate::schema::{EVENTS, decode, encode};
use crate::store::{self, Guard, Op, Range, Txn};
use fleet_model::why::Event;
use std::collections::VecDeque;

/// Events in the history.
const KEPT: usize = 1000;
/// Keys deleted in one transaction, which is under etcd's limit on operations.
const DELETES: usize = 100;

pub struct EventLog {
    /// Each key, oldest first, with how many events it holds.
    pages: VecDeque<(String, usize)>,
    next_id: u64,
}

/// A damaged page costs only its own events.
pub fn page(key: &str, value: &[u8]) -> Vec<Event> {
    decode(key, value).unwrap_or_default()
}

impl EventLog {
    /// With the whole history, oldest first.
    pub async fn open(link: &Link) -> store::Result<(Self, Vec<Event>)> {
        let (mut pages, mut events, mut last_id) = (VecDeque::new(), Vec::new(), 0);
        for entry in link.read(vec![Range::Prefix(EVENTS.into())]).await?.entries {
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

    /// Events that cannot be stored are dropped, as the error says: the history must never hold up placement.
    pub async fn write(
        &mut self,
        link: &Link,
        leading: &Guard,
        mut events: Vec<Event>,
    ) -> Result<(), String> {
        if events.is_empty() {
            return Ok(());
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
        let stored = link.commit(Txn { guards, ops }).await;
        if stored.is_ok() {
            self.pages.drain(..deleted);
        }
        if let Ok(_) | Err(store::Error::UnknownOutcome(_)) = stored {
            self.pages.push_back((key, events.len()));
        }
        let lost = |error| format!("{} events are not in the history: {error}", events.len());
        stored.map(drop).map_err(lost)
    }
}
