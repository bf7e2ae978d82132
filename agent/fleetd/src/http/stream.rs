//! Answers that go on: one JSON value a line, and an empty line as a heartbeat.

use super::reply::{self, Failure, Response, Result};
use super::server::Stop;
use crate::log::{self, Topic};
use crate::shared::Busy;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::CONTENT_LENGTH;
use serde::Serialize;
use std::time::Duration;
use tokio::sync::mpsc;

/// Between lines, so that each side soon notices that the other has gone.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// The writing end of a stream.
pub struct Lines(mpsc::Sender<Bytes>);

impl Lines {
    /// Sends a line for each value, or a heartbeat if there is none.
    pub async fn send(&self, values: &[impl Serialize]) -> Result<()> {
        let mut text = Vec::from_iter(values.iter().map(reply::encode)).join(&b'\n');
        text.push(b'\n');
        let sent = self.0.send(text.into()).await;
        sent.map_err(|_| Failure::unavailable("the client has gone"))
    }
}

/// An answer whose lines `run` sends, until it ends, the client goes or the agent stops.
pub fn respond(stop: Stop, run: impl FnOnce(Lines) -> BoxFuture<'static, Result<()>>) -> Response {
    let (sender, receiver) = mpsc::channel(1);
    let run = run(Lines(sender.clone()));
    spawn(stop, sender, run);
    body_from(receiver, "application/x-ndjson", ())
}

fn spawn(stop: Stop, sender: mpsc::Sender<Bytes>, run: BoxFuture<'static, Result<()>>) {
    tokio::spawn(async move {
        tokio::select! {
            // Lines that are already known go out even if the agent is stopping.
            biased;
            ended = run => if let Err(why) = ended {
                log::debug(Topic::Request, format!("a stream ended early: {}", why.message));
            },
            () = sender.closed() => {}
            () = stop.requested() => {}
        }
    });
}

/// An answer of `size` bytes, which come in `chunks`.
pub fn octets(size: u64, chunks: mpsc::Receiver<Bytes>, busy: Busy) -> Response {
    let mut response = body_from(chunks, "application/octet-stream", busy);
    response.headers_mut().insert(CONTENT_LENGTH, size.into());
    response
}

/// `held` lives as long as the body.
fn body_from(
    mut receiver: mpsc::Receiver<Bytes>,
    content_type: &'static str,
    held: impl Send + 'static,
) -> Response {
    let frames = futures_util::stream::poll_fn(move |cx| {
        let _ = &held;
        let next = receiver.poll_recv(cx);
        next.map(|lines| lines.map(|lines| Ok(Frame::data(lines))))
    });
    let response = reply::bytes(StatusCode::OK, content_type, Bytes::new());
    response.map(|_| StreamBody::new(frames).boxed_unsync())
}
