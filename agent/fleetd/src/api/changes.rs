//! What a waiting command learns from the store: the changes that its watch brings, and whether
//! the store has stopped taking writes.

use super::context::Api;
use crate::http::reply::{Failure, Result};
use crate::schema::Key;
use crate::shared::lock;
use crate::store::{self, Change, Notice, Store, Watch};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// A full store tells no watcher, so one who has waited this long asks.
const FULL_CHECK: Duration = Duration::from_secs(2);

/// The latest change to each key that matters, so that a slow client makes no queue.
pub struct Changes {
    inbox: Arc<Inbox>,
    check_at: Instant,
    _watch: Watch,
}

#[derive(Default)]
struct Inbox {
    mail: Mutex<Mail>,
    filled: Notify,
}

#[derive(Default)]
struct Mail {
    changes: BTreeMap<String, Change>,
    gap: bool,
}

impl Changes {
    pub fn watch(
        store: &dyn Store,
        matters: impl Fn(&Key) -> bool + Send + 'static,
    ) -> store::Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let filling = inbox.clone();
        let sink = move |notice| {
            let mut mail = lock(&filling.mail);
            match notice {
                Notice::Gap => mail.gap = true,
                Notice::Changes(mut changes) => {
                    changes.retain(|change| Key::parse(&change.key).is_some_and(|it| matters(&it)));
                    let keyed = |change: Change| (change.key.clone(), change);
                    mail.changes.extend(changes.into_iter().map(keyed));
                }
            }
            if mail.gap || !mail.changes.is_empty() {
                filling.filled.notify_one();
            }
        };
        Ok(Self {
            _watch: store.watch("", Box::new(sink))?,
            check_at: Instant::now() + FULL_CHECK,
            inbox,
        })
    }

    /// Waits for changes, but not past `deadline`.
    pub async fn next(&mut self, deadline: Instant) -> Result<Vec<Change>> {
        let _ = tokio::time::timeout_at(deadline, self.inbox.filled.notified()).await;
        match std::mem::take(&mut *lock(&self.inbox.mail)) {
            Mail { gap: true, .. } => Err(Failure::unavailable("the watch on the store broke")),
            Mail { changes, .. } => Ok(changes.into_values().collect()),
        }
    }

    /// Whether it is time to call [`store_full`] again.
    pub fn is_check_due(&mut self) -> bool {
        let is_due = Instant::now() >= self.check_at;
        if is_due {
            self.check_at = Instant::now() + FULL_CHECK;
        }
        is_due
    }
}

/// That the store is full, and how to recover, if it is.
pub async fn store_full(api: &Arc<Api>) -> Result<Option<String>> {
    api.work(|api| Ok(api.store_full())).await
}
