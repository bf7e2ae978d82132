//! `GET /health`: the cluster in a few numbers, and everything that needs attention.

use super::context::{Api, Call};
use super::roster;
use crate::http::reply::{self, Failure, Response, Result};
use crate::shared::Standing;
use crate::store::StoreHealth;
use fleet_model::why::Health;
use fleet_planner::health::{self, Observer};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// Between two looks at a cluster that keeps changing, each of which covers every unit.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The agent's own standing changes with no write to the store.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub async fn report(api: Arc<Api>, call: Call) -> Result<Response> {
    let asked_at = Instant::now();
    let may_wait = call.query.get("wait").is_none_or(|value| value != "false");
    let mut changes = api.cluster.changes();
    // With no store to read, asking each of its members would only delay the refusal.
    let readable = api.view(asked_at, |_, _| Ok(())).await;
    readable.map_err(|failure| with_advice(&api, failure))?;
    let store = api.store_health(asked_at).await?;
    let mut health = judge(&api, asked_at, &store).await?;
    let time_left = |health: &Health| {
        let left = health::patience(health).checked_sub(asked_at.elapsed());
        left.filter(|_| may_wait && !api.stop.is_requested())
    };
    if time_left(&health).is_some() {
        while let Some(left) = time_left(&health) {
            sleep(SHORTEST_PAUSE).await;
            let _ = timeout(left.min(LONGEST_PAUSE), changes.changed()).await;
            health = judge(&api, asked_at, &store).await?;
        }
        // Seconds have passed, so "all is well" needs the store's word again.
        if health.healthy {
            let now = Instant::now();
            health = judge(&api, now, &api.store_health(now).await?).await?;
        }
    }
    Ok(reply::json(&health))
}

fn with_advice(api: &Api, mut failure: Failure) -> Failure {
    if failure.is_store_unreachable() && api.shared.config().etcd.is_some() {
        failure.message += "; check that most members of etcd run, and that this machine reaches \
                            them. Meanwhile only units with Failover=fenced stop";
        if api.shared.config().cluster.is_some() {
            failure.message += ". See `systemctl status fleet-etcd` on those machines. If most members are gone for good, see `fleetd restore --help`; if the store has moved \
                                while this machine was off, paste a line of `fleetctl token` here";
        }
    }
    failure
}

async fn judge(api: &Arc<Api>, asked_at: Instant, store: &StoreHealth) -> Result<Health> {
    let store = store.clone();
    api.view(asked_at, move |api, snapshot| {
        let standing = api.shared.local().standing.clone();
        let systemd_trouble = api.shared.local().systemd_trouble.clone();
        let observer = Observer {
            systemd_trouble,
            own_cluster: roster::read(api)?,
            store_name: api.shared.store.describe(),
            store,
            is_starting: standing == Standing::Starting,
            apart: match standing {
                Standing::Apart(why) => Some(why),
                _ => None,
            },
        };
        Ok(health::health(&snapshot.records, &observer))
    })
    .await
}
