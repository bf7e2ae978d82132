//! `GET /overview`: every machine and every copy, at once or after the next change.

use super::context::{Api, Call};
use super::read::warn_if_full;
use super::set_aside::SetAside;
use super::watched::{LINGER, Snapshot};
use crate::cluster::{now, records};
use crate::http::query::Query;
use crate::http::reply::{self, Failure, Response, Result};
use fleet_model::Glob;
use fleet_model::overview::{Filter, Overview, PATTERNS, WAIT_MS};
use fleet_planner::health;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Between two looks at a store that keeps changing, perhaps in nothing that the overview shows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// A look keeps the view alive, and notices that the agent is to stop.
const LONGEST_PAUSE: Duration = Duration::from_secs(LINGER.as_secs() / 4);

pub async fn get(api: Arc<Api>, call: Call) -> Result<Response> {
    let mut asked_at = Instant::now();
    let filter = filter(&call.query)?;
    let wait_ms = number(&call.query, "waitMs")?.unwrap_or(WAIT_MS);
    if wait_ms > WAIT_MS {
        return Err(Failure::bad(format!("waitMs must be at most {WAIT_MS}")));
    }
    if let Some(after) = number(&call.query, "after")? {
        await_change(&api, asked_at, after, Duration::from_millis(wait_ms)).await?;
        // No change in the view may mean that the store has been lost meanwhile.
        asked_at = Instant::now();
    }
    let job = move |api: &Api, snapshot: &Snapshot| answer(api, snapshot, &filter);
    api.view(asked_at, job).await
}

async fn await_change(api: &Arc<Api>, asked_at: Instant, after: u64, wait: Duration) -> Result<()> {
    let mut changes = api.cluster.changes();
    let is_same = move |_: &Api, snapshot: &Snapshot| Ok(snapshot.changed_at == after);
    while api.view(asked_at, is_same).await?
        && let Some(left) = wait.checked_sub(asked_at.elapsed())
        && !api.stop.is_requested()
    {
        let pause = timeout(left.min(LONGEST_PAUSE), changes.changed());
        let _ = tokio::join!(pause, sleep(SHORTEST_PAUSE));
    }
    Ok(())
}

fn answer(api: &Api, snapshot: &Snapshot, filter: &Filter) -> Result<Response> {
    let known = &snapshot.records;
    let absent = known.joined.iter().filter(|id| !known.is_present(id));
    let roster = match api.shared.config().cluster {
        Some(_) => records::enrolled(&*api.shared.store, absent)?,
        None => Default::default(),
    };
    let overview = Overview {
        revision: snapshot.changed_at,
        time: now(),
        ..health::overview(&snapshot.records, &snapshot.mirror.cluster, &roster, filter)
    };
    let set_aside = SetAside::from_iter(snapshot.records.unreadable.keys().cloned());
    Ok(warn_if_full(api, set_aside.warn(reply::json(&overview))))
}

fn filter(query: &Query) -> Result<Filter> {
    let given = |key| query.values(key).filter(|value| !value.is_empty());
    let machines = given("machine").map(|id| id.parse());
    Ok(Filter {
        patterns: patterns(query)?,
        machines: machines.collect::<Result<_, _>>().map_err(Failure::bad)?,
        owners: given("owner").collect(),
        only_failed: query.is_true("failed"),
        only_machines: query.get("units").is_some_and(|value| value == "false"),
    })
}

pub fn patterns(query: &Query) -> Result<Vec<Glob>> {
    let patterns = Vec::from_iter(query.values("unit").take(PATTERNS + 1));
    if patterns.len() > PATTERNS {
        let message = format!("the limit is {PATTERNS} patterns; use a wider one, such as 'web*'");
        return Err(Failure::bad(message));
    }
    let checked = |pattern: &String| Glob::checked(pattern).map_err(Failure::bad);
    patterns.iter().map(checked).collect()
}

fn number(query: &Query, key: &'static str) -> Result<Option<u64>> {
    let number = query.get(key).map(|text| text.parse()).transpose();
    number.map_err(|_| Failure::bad(format!("{key} must be a whole number")))
}
