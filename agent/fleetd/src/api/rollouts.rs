//! `GET /rollouts/NAME`: how far a rollout has come.

use super::changes::{self, Changes};
use super::context::{Api, Call};
use super::view::at;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{self, Key};
use fleet_model::deploy::RolloutState;
use fleet_protocol::seat;
use hyper::StatusCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long `?after=` waits for a change. Well under a client's timeout.
const LONG_POLL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);

pub async fn get(api: Arc<Api>, Call { name, query, .. }: Call) -> Result<Response> {
    let deadline = Instant::now() + LONG_POLL;
    let after: Option<u64> = query.get("after").and_then(|value| value.parse().ok());
    let key = Key::Rollout(name.clone());
    let watch = move |api: &Api| Ok(Changes::watch(&*api.shared.store, move |it| *it == key)?);
    let mut changes = api.work(watch).await?;
    let mut state = read(&api, name.clone()).await?;
    while Some(state.revision) == after && Instant::now() < deadline {
        let changed = tokio::select! {
            changed = changes.next(deadline.min(Instant::now() + TICK)) => changed,
            () = api.stop.requested() => break,
        };
        // After a gap in the watch, too, only a read shows what is so.
        if !changed.is_ok_and(|changed| changed.is_empty()) {
            state = read(&api, name).await?;
            break;
        }
        if changes.is_check_due()
            && let Some(full) = changes::store_full(&api).await?
        {
            return Err(Failure::new(StatusCode::INSUFFICIENT_STORAGE, full));
        }
    }
    Ok(reply::json(&state))
}

async fn read(api: &Arc<Api>, name: String) -> Result<RolloutState> {
    api.work(move |api| {
        let key = Key::Rollout(name.clone());
        let mut entries = (api.shared.store.read(&[seat::range(), at(key.clone())])?).entries;
        let entry = entries.pop_if(|entry| entry.key == key.to_string());
        let entry =
            entry.ok_or_else(|| Failure::not_found(format!("{name:?} has had no rollout")))?;
        Ok(RolloutState {
            revision: entry.revision,
            engine: entries
                .iter()
                .any(|it| seat::holder(Some(&it.value)).is_some()),
            rollout: schema::decode(&entry.key, &entry.value)?,
        })
    })
    .await
}
