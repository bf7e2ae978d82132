//! `GET /events`: the history, and with `follow=true` a stream that one watch feeds.

use super::Api;
use super::reply::{self, Failure, Response, Result};
use crate::engine::chronicle;
use crate::schema::EVENTS;
use crate::store::Notice;
use bytes::Bytes;
use fleet_model::why::{Event, Events};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, mpsc};

/// Between lines, so that each side soon notices that the other has gone.
const HEARTBEAT: Duration = Duration::from_secs(1);
const STREAMS: usize = 64;
/// Notices that a client may be behind by. Then its stream ends, and it asks again.
const BACKLOG: usize = 32;

static FOLLOWING: Semaphore = Semaphore::const_new(STREAMS);

pub async fn answer(api: &Arc<Api>, query: &str) -> Result<Response> {
    let value = |key: &str| query.split('&').find_map(|pair| pair.strip_prefix(key));
    let after = value("after=").map_or(Ok(0), str::parse);
    let after: u64 = after.map_err(|_| Failure::bad("after must be the id of an event"))?;
    if value("follow=") == Some("true") {
        return follow(api, after).await;
    }
    api.work(move |api| {
        let events = since(chronicle::history(&*api.shared.store)?, after);
        Ok(reply::json(&Events { events }))
    })
    .await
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
        Ok((watch, chronicle::history(&*api.shared.store)?))
    });
    let (watch, history) = opened.await?;
    let (out, mut stream) = mpsc::channel::<Bytes>(1);
    let read_to = history.last().map_or(0, |last| last.id);
    let feed = async move {
        let mut events = since(history, after);
        while out.send(lines(&events)).await.is_ok() {
            let changes = match tokio::time::timeout(HEARTBEAT, news.recv()).await {
                Ok(None) => return,
                Ok(Some(changes)) => changes,
                Err(_) => Vec::new(),
            };
            let pages = (changes.iter())
                .filter_map(|change| Some(chronicle::page(&change.key, change.value.as_ref()?)));
            events = pages.flatten().filter(|event| event.id > read_to).collect();
        }
    };
    let (api, busy) = (api.clone(), api.shared.activity.begin());
    tokio::spawn(async move {
        let _held = (slot, busy, watch);
        tokio::select! {
            () = feed => {}
            () = api.stopping() => {}
        }
    });
    let frames = futures_util::stream::poll_fn(move |cx| {
        let next = stream.poll_recv(cx);
        next.map(|lines| lines.map(|lines| Ok(Frame::data(lines))))
    });
    let response = reply::bytes(StatusCode::OK, "application/x-ndjson", Bytes::new());
    Ok(response.map(|_| StreamBody::new(frames).boxed_unsync()))
}

/// With no events, the empty line that is a heartbeat.
fn lines(events: &[Event]) -> Bytes {
    let mut text = Vec::from_iter(events.iter().map(reply::encode)).join(&b'\n');
    text.push(b'\n');
    text.into()
}
