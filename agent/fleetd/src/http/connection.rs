//! One connection: HTTP/1, and each of its requests from the head to the handler.

use super::access::Caller;
use super::body::Upload;
use super::reply::Response;
use super::server::{HEADER_TIME, Io, Request, Server};
use fleet_model::limits;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio_io_timeout::TimeoutWriter;

/// For a client to take any more of an answer, so that it cannot hold one for ever.
const STALL_TIME: Duration = Duration::from_secs(30);

const SERVER: &str = concat!("fleetd/", env!("CARGO_PKG_VERSION"));

pub async fn serve(server: &Server, stream: Box<dyn Io>, caller: Caller) {
    let (caller, asked) = (Arc::new(caller), Notify::new());
    let service = hyper::service::service_fn(|request| {
        asked.notify_one();
        answer(server, caller.clone(), request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_header_size(limits::REQUEST_HEADERS)
        .max_buf_size(limits::REQUEST_HEADERS)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(impatient(stream, STALL_TIME)), service);
    // An error here is the client's: it hung up, fell silent, or did not speak HTTP.
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = server.stop.requested() => {}
    }
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = asked.notified() => connection.as_mut().graceful_shutdown(),
        () = server.stop.overdue() => return,
    }
    let _ = connection.await;
}

/// The same stream, on which a write fails once the other end has read nothing for `patience`.
fn impatient(stream: Box<dyn Io>, patience: Duration) -> impl Io {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(patience));
    Box::pin(stream)
}

async fn answer(
    server: &Server,
    caller: Arc<Caller>,
    request: hyper::Request<Incoming>,
) -> Result<Response, Infallible> {
    let (_busy, began) = (server.shared.activity.begin(), Instant::now());
    let (head, body) = request.into_parts();
    let request = Request {
        upload: Upload::new(&head, body),
        caller,
        head,
    };
    let handled = match request.caller.may_read() {
        Ok(()) => (server.handler)(request).await,
        Err(refusal) => Err(refusal),
    };
    let mut response = handled.unwrap_or_else(|failure| failure.response());
    response
        .headers_mut()
        .insert(header::SERVER, HeaderValue::from_static(SERVER));
    let metrics = &server.shared.metrics;
    metrics.request_answered(response.status().as_u16(), began.elapsed());
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::AsyncWriteExt;

    #[tokio::test]
    async fn a_write_that_nobody_reads_fails() {
        let (ours, _theirs) = tokio::io::duplex(4);
        let mut stream = impatient(Box::new(ours), Duration::from_millis(10));
        stream.write_all(b"fits").await.unwrap();
        let error = stream.write_all(b"more").await.unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::TimedOut);
    }
}
