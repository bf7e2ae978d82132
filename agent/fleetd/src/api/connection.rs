//! One connection: HTTP/1, and each of its requests from the head to the handler.

use super::access::Caller;
use super::body::Upload;
use super::reply::{self, Response, Result};
use super::route::{self, Query, Route};
use super::{
    Api, backup, decode, deploy, fleet1_fleetctl, history, machines, read, reasons, stall, wait,
    write,
};
use crate::ask::Question;
use crate::metrics;
use fleet_model::limits;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;

/// For a request's headers to arrive, which is also how long a connection may be idle.
pub const HEADER_TIME: Duration = Duration::from_secs(10);
/// For a client to take any more of an answer.
const STALL_TIME: Duration = Duration::from_secs(30);
/// Once the agent is stopping, for a connection that it has accepted to make its first request.
const LAST_CALL: Duration = Duration::from_secs(1);

const SERVER: &str = concat!("fleetd/", env!("CARGO_PKG_VERSION"));
const DISCOVERY: &str = include_str!("discovery.json");

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub async fn last_call(api: &Api) {
    api.stopping().await;
    tokio::time::sleep(LAST_CALL).await;
}

pub async fn serve(api: Arc<Api>, stream: Box<dyn Io>, caller: Caller) {
    let (caller, asked) = (Arc::new(caller), Notify::new());
    let service = hyper::service::service_fn(|request| {
        asked.notify_one();
        answer(api.clone(), caller.clone(), request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_header_size(limits::REQUEST_HEADERS)
        .max_buf_size(limits::REQUEST_HEADERS)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(
            TokioIo::new(stall::Guarded::new(stream, STALL_TIME)),
            service,
        );
    // An error here is the client's: it hung up, fell silent, or did not speak HTTP.
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = api.stopping() => {}
    }
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = asked.notified() => connection.as_mut().graceful_shutdown(),
        () = last_call(&api) => return,
    }
    let _ = connection.await;
}

async fn answer(
    api: Arc<Api>,
    caller: Arc<Caller>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let (_busy, began) = (api.shared.activity.begin(), Instant::now());
    let (head, body) = request.into_parts();
    let upload = Upload::new(&head, body);
    let handled = Box::pin(handle(&api, caller, head, upload)).await;
    let mut response = handled.unwrap_or_else(|failure| failure.response());
    response
        .headers_mut()
        .insert(header::SERVER, HeaderValue::from_static(SERVER));
    let metrics = &api.shared.metrics;
    metrics.request_answered(response.status().as_u16(), began.elapsed());
    Ok(response)
}

async fn handle(
    api: &Arc<Api>,
    caller: Arc<Caller>,
    head: Parts,
    upload: Upload,
) -> Result<Response> {
    caller.may_read()?;
    let route = Route::of(&head.method, head.uri.path())?;
    if route.writes() {
        caller.may_write()?;
    }
    if let Route::PutUnit(_) = route {
        route::require_json(&head.headers)?;
    }
    let query = Query::of(head.uri.query().unwrap_or_default());
    let old_client = fleet1_fleetctl::is_asking(&head.headers);
    let body = upload.read(&api.bodies);
    match route {
        Route::Discovery => Ok(reply::bytes(StatusCode::OK, reply::JSON, DISCOVERY.into())),
        Route::Metrics => {
            let text = api.shared.metrics.render();
            Ok(reply::bytes(
                StatusCode::OK,
                metrics::CONTENT_TYPE,
                text.into(),
            ))
        }
        Route::Units => api.work(move |api| read::units(api, &query)).await,
        Route::Unit(name) => {
            api.work(move |api| read::unit(api, &name, old_client))
                .await
        }
        Route::States => api.work(move |api| read::states(api, &query)).await,
        Route::State(name) => api.work(move |api| read::state(api, &name)).await,
        Route::Machines => api.work(move |api| machines::list(api, &query)).await,
        Route::Reasons => api.work(reasons::list).await,
        Route::Explain(name) => api.work(move |api| super::explain::unit(api, &name)).await,
        Route::Health => api.work(super::health::report).await,
        Route::Events => super::events::answer(api, head.uri.query().unwrap_or_default()).await,
        Route::Output => super::ask::answer(api, body.await?, Question::Output).await,
        Route::Logs => super::ask::answer(api, body.await?, Question::Logs).await,
        Route::Lookup => {
            let body = body.await?;
            api.work(move |api| read::lookup(api, decode::lookup(&body)?))
                .await
        }
        Route::Wait => wait::begin(api, body.await?).await,
        Route::PutUnit(name) => {
            let body = body.await?;
            api.work(move |api| write::put(api, &caller, decode::put(&name, &body)?, old_client))
                .await
        }
        Route::DeleteUnit(name) => {
            api.work(move |api| write::delete(api, &caller, &name))
                .await
        }
        Route::Batch => {
            let mut body = body.await?;
            api.work(move |api| {
                let edits = decode::batch(&body)?;
                body.clear();
                write::batch(api, &caller, &edits)
            })
            .await
        }
        Route::Apply => {
            let mut body = body.await?;
            api.work(move |api| {
                let apply = decode::plain(&body)?;
                body.clear();
                deploy::apply(api, &caller, apply)
            })
            .await
        }
        Route::Scale => {
            let body = body.await?;
            api.work(move |api| deploy::scale(api, &caller, decode::plain(&body)?))
                .await
        }
        Route::Rollback => {
            let body = body.await?;
            api.work(move |api| deploy::rollback(api, &caller, decode::plain(&body)?))
                .await
        }
        Route::History(name) => api.work(move |api| history::list(api, &name)).await,
        Route::Rollout(name) => history::rollout(api, name, query.after).await,
        Route::PatchMachines => {
            let body = body.await?;
            api.work(move |api| machines::patch(api, &caller, &decode::patch(&body)?))
                .await
        }
        Route::Maintain(task) => super::maintain::answer(api, caller, task, body.await?).await,
        Route::AcceptStore => {
            let body = body.await?;
            api.work(move |api| machines::accept(api, &caller, &decode::machines(&body)?))
                .await
        }
        Route::Export => api.work(move |api| backup::export(api, &caller)).await,
        Route::Import => {
            let body = body.await?;
            api.work(move |api| backup::import(api, &caller, &body))
                .await
        }
        Route::ForgetMachines => {
            let body = body.await?;
            api.work(move |api| machines::forget(api, &caller, &decode::machines(&body)?))
                .await
        }
    }
}
