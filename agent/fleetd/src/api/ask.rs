//! The routes that one machine's agent answers, wherever they are asked.

use super::context::{Api, Call};
use crate::ask::{self, Error, Question};
use crate::http::json;
use crate::http::reply::{self, Failure, Response, Result};
use crate::shared::{Shared, Standing};
use fleet_model::{MachineId, logs};
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use tokio::sync::{Semaphore, oneshot};

/// These wait on other machines, so they have threads of their own and take no worker.
const AT_ONCE: usize = 256;
const BODY_BYTES: usize = 512 * 1024;

static ASKING: Semaphore = Semaphore::const_new(AT_ONCE);

pub async fn logs(api: Arc<Api>, call: Call) -> Result<Response> {
    answer(&api, call, Question::Logs).await
}

pub async fn search_logs(api: Arc<Api>, call: Call) -> Result<Response> {
    answer(&api, call, Question::Search).await
}

pub async fn output(api: Arc<Api>, call: Call) -> Result<Response> {
    answer(&api, call, Question::Output).await
}

pub async fn trigger_news(api: Arc<Api>, call: Call) -> Result<Response> {
    answer(&api, call, Question::TriggerNews).await
}

pub async fn usage(api: Arc<Api>, call: Call) -> Result<Response> {
    reading(&api, call, Question::Usage).await
}

pub async fn timers(api: Arc<Api>, call: Call) -> Result<Response> {
    reading(&api, call, Question::Timers).await
}

async fn reading(api: &Api, call: Call, question: fn(MachineId) -> Question) -> Result<Response> {
    let question = question(call.name.parse().map_err(Failure::bad)?);
    let shared = api.shared.clone();
    on_thread(api, Box::new(move || pass_on(&shared, &question))).await
}

fn pass_on(shared: &Shared, question: &Question) -> Result<Response> {
    if let Standing::Refused(why) = shared.local().standing.clone() {
        return Err(Failure::unavailable(why));
    }
    Ok(reply::json(&match question {
        Question::Search(search) => ask::search(shared, search)?,
        _ => ask::ask(shared, question)?,
    }))
}

async fn answer<T: DeserializeOwned + 'static>(
    api: &Arc<Api>,
    Call { caller, body, .. }: Call,
    question: fn(T) -> Question,
) -> Result<Response> {
    if body.len() > BODY_BYTES {
        let limit = BODY_BYTES >> 10;
        let message = format!("the body exceeds this route's limit of {limit} KiB");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let shared = api.shared.clone();
    let work = move || {
        let question = question(json::decode(&body, 2 * logs::UNITS)?);
        drop(body);
        question.check().map_err(Failure::bad)?;
        (question.units()).try_for_each(|name| caller.require_unit(name))?;
        pass_on(&shared, &question)
    };
    on_thread(api, Box::new(work)).await
}

/// Runs what waits on other machines.
pub async fn on_thread(
    api: &Api,
    work: Box<dyn FnOnce() -> Result<Response> + Send>,
) -> Result<Response> {
    let slot = ASKING.try_acquire().map_err(|_| {
        let message =
            format!("the agent is at its limit of {AT_ONCE} requests for logs; try again");
        Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
    })?;
    let (sender, answered) = oneshot::channel();
    let thread = std::thread::Builder::new().name("ask".into());
    let spawned = thread.spawn(move || {
        let _held = slot;
        let _ = sender.send(work());
    });
    spawned.map_err(|error| Failure::unavailable(format!("cannot start a thread: {error}")))?;
    let cut_short = || Failure::unavailable("the agent is stopping; try again");
    tokio::select! {
        biased;
        answer = answered => answer.map_err(|_| cut_short())?,
        () = api.stop.overdue() => Err(cut_short()),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::BadPattern(_) => StatusCode::BAD_REQUEST,
            Error::Absent(_) => StatusCode::NOT_FOUND,
            Error::Silent(_) => StatusCode::GATEWAY_TIMEOUT,
            Error::Outdated(..) => StatusCode::CONFLICT,
            Error::Failed(..) | Error::Unreachable(..) => StatusCode::BAD_GATEWAY,
            Error::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}
