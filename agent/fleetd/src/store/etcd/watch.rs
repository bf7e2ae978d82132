//! A watch is one stream on one link, and ends with either.

use super::fault::{Fault, Kind};
use super::link::{Link, Patience};
use super::relative;
use crate::store::{Change, Notice, Revision, Sink, Watch};
use etcd_client::{Client, Event, EventType, WatchOptions, WatchStream};
use std::sync::Arc;
use tokio::task::JoinHandle;

/// A watch that etcd has confirmed.
pub struct Opened {
    link: Arc<Link>,
    stream: WatchStream,
}

pub async fn open(link: Arc<Link>, key: &str) -> Result<Opened, Fault> {
    let stream = link
        .ask(Patience::READ, |client| create(client, key))
        .await?;
    Ok(Opened { link, stream })
}

async fn create(client: Client, key: &str) -> Result<WatchStream, Fault> {
    // A member that catches up sends many commits in one message.
    let mut client = client.watch_client().max_decoding_message_size(usize::MAX);
    let options = WatchOptions::new().with_prefix();
    let mut stream = client.watch(key, Some(options)).await?;
    match stream.message().await? {
        // etcd 3.4 gives the same reason for a lapsed token as for a missing permission.
        Some(answer) if answer.canceled() => Err(Fault::new(
            Kind::Token,
            format!("it refused a watch: {}", answer.cancel_reason()),
        )),
        Some(answer) if answer.created() => Ok(stream),
        _ => Err(Fault::new(Kind::Broken, "it did not confirm a watch")),
    }
}

impl Opened {
    /// Feeds `sink` from a task on the current runtime.
    pub fn follow(self, prefix: String, mut sink: Sink) -> Watch {
        let Self { link, mut stream } = self;
        let (ended, base) = (link.ended(), link.base);
        let link = Arc::downgrade(&link);
        Watch::new(Task(tokio::spawn(async move {
            tokio::select! {
                biased;
                () = ended => {}
                end = forward(&mut stream, &prefix, base, &mut sink) => {
                    if let (End::MemberFailed, Some(link)) = (end, link.upgrade()) {
                        link.abandon();
                    }
                }
            }
            sink(Notice::Gap);
        })))
    }
}

enum End {
    /// etcd ended just this watch: it fell behind a compaction.
    Cancelled,
    MemberFailed,
}

async fn forward(stream: &mut WatchStream, prefix: &str, base: Revision, sink: &mut Sink) -> End {
    while let Ok(Some(answer)) = stream.message().await {
        if answer.canceled() || answer.compact_revision() != 0 {
            return End::Cancelled;
        }
        let events = answer.events().iter();
        let changes: Vec<_> = events
            .filter_map(|event| change(prefix, base, event))
            .collect();
        if !changes.is_empty() {
            sink(Notice::Changes(changes));
        }
    }
    End::MemberFailed
}

fn change(prefix: &str, base: Revision, event: &Event) -> Option<Change> {
    let pair = event.kv()?;
    Some(Change {
        key: relative(prefix, pair.key())?,
        value: (event.event_type() == EventType::Put).then(|| pair.value().to_vec()),
        revision: pair.mod_revision().cast_unsigned() + base,
    })
}

struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
