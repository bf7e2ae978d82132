//! `GET /events`: the history, and with `follow=true` a stream that one watch feeds.

use super::context::{Api, Call};
use super::set_aside::SetAside;
use crate::http::reply::{self, Failure, Response, Result};
use crate::http::stream::HEARTBEAT;
use crate::schema::EVENTS;
use crate::store::{Notice, Range};
use fleet_model::why::{Event, Events};
use hyper::StatusCode;
use std::sync::Arc;
use tokio::sync::{Semaphore, mpsc};

const STREAMS: usize = 64;
/// Notices that a client may be behind by. Then its stream ends, and it asks again.
const BACKLOG: usize = 32;

static FOLLOWING: Semaphore = Semaphore::const_new(STREAMS);

pub async fn list(api: Arc<Api>, Call { query, .. }: Call) -> Result<Response> {
    let after = query.values("after").next().map_or(Ok(0), |id| id.parse());
    let after: u64 = after.map_err(|_| Failure::bad("after must be the id of an event"))?;
    if query.is_true("follow") {
        return follow(&api, after).await;
    }
    api.work(move |api| {
        let (history, set_aside) = history(api)?;
        let events = since(history, after);
        Ok(set_aside.warn(reply::json(&Events { events })))
    })
    .await
}

/// Oldest first. A damaged page costs only its own events.
fn history(api: &Api) -> Result<(Vec<Event>, SetAside)> {
    let (mut events, mut damaged) = (Vec::new(), Vec::new());
    for entry in (api.shared.store.read(&[Range::Prefix(EVENTS.into())])?).entries {
        match page(&entry.value) {
            Some(page) => events.extend(page),
            None => damaged.push(entry.key),
        }
    }
    Ok((events, damaged.into_iter().collect()))
}

fn page(value: &[u8]) -> Option<Vec<Event>> {
    serde_json::from_slice(value).ok()
}

/// An id that the history has not reached comes from before a restore, and says nothing.
fn since(mut events: Vec<Event>, after: u64) -> Vec<Event> {
    if events.last().is_some_and(|last| last.id >= after) {
        events.retain(|event| event.id > after);
    }
    events
}

async fn follow(api: &Arc<Api>, after: u64) -> Result<Response> {
    let slot = FOLLOWING.try_acquire().map_err(|_| {
        let message = format!("the agent is at its limit of {STREAMS} event streams; try again");
        Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
    })?;
    let (sender, mut news) = mpsc::channel(BACKLOG);
    let mut sender = Some(sender);
    let sink = move |notice| {
        sender = sender.take().filter(|sender| match notice {
            Notice::Changes(changes) => sender.try_send(changes).is_ok(),
            Notice::Gap => false,
        });
    };
    let opened = api.work(move |api| {
        let watch = api.shared.store.watch(EVENTS, Box::new(sink))?;
        Ok((watch, history(api)?))
    });
    let (watch, (history, set_aside)) = opened.await?;
    let read_to = history.last().map_or(0, |last| last.id);
    let response = api.stream(|lines| async move {
        let _held = (slot, watch);
        let mut events = since(history, after);
        loop {
            lines.send(&events).await?;
            let changes = match tokio::time::timeout(HEARTBEAT, news.recv()).await {
                Ok(None) => return Ok(()),
                Ok(Some(changes)) => changes,
                Err(_) => Vec::new(),
            };
            let pages = (changes.iter()).filter_map(|change| page(change.value.as_ref()?));
            events = pages.flatten().filter(|event| event.id > read_to).collect();
        }
    });
    Ok(set_aside.warn(response))
}
