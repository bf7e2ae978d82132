//! Rolling reboots. The API stores the request, and the leader and the machines carry it out.

use super::context::{Api, Call};
use super::view::{ReadView, View, at, keys_under};
use super::{asked, decode};
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{Key, OVERRIDES, encode};
use crate::store::Outcome;
use crate::{inbox, reboot::quorum};
use fleet_model::reboot::{Latest, Reboot, Request};
use fleet_planner::place::Cluster;
use fleet_planner::place::reboot::{self as plan, Admitted};
use fleet_protocol::reboot;
use fleet_protocol::seat;

/// Each conflict is another writer's progress, so a few tries are enough.
const TRIES: usize = 10;

pub fn latest(api: &Api, _: Call) -> Result<Response> {
    let view = View::read(&*api.shared.store, [at(Key::Reboot), seat::range()])?;
    Ok(answer(&view, view.get(&Key::Reboot)?))
}

pub fn preview(api: &Api, call: Call) -> Result<Response> {
    let (cluster, _, admitted) = admit(api, &decode::naming(&call.body)?)?;
    Ok(reply::json(&plan::preview(&cluster, &admitted)))
}

pub fn begin(api: &Api, call: Call) -> Result<Response> {
    let (store, request) = (&*api.shared.store, decode::naming(&call.body)?);
    for _ in 0..TRIES {
        let (view, new) = match admit(api, &request)? {
            (_, view, Admitted::Running(running)) => return Ok(answer(&view, Some(running))),
            (_, view, Admitted::New(new)) => (view, new),
        };
        // The record grows as the reboot goes on.
        if encode(&new).len() > store.limits().bytes / 2 {
            return Err(Failure::bad(
                "one reboot cannot hold that many machines; name fewer",
            ));
        }
        if store.commit(&reboot::put(&view, &new))? != Outcome::Conflict {
            let ids: Vec<&str> = new
                .machines
                .iter()
                .map(|it| it.machine.id.short())
                .collect();
            asked::tell(store, &call.caller, &format!("reboot {}", ids.join(", ")));
            return Ok(answer(&view, Some(new)));
        }
    }
    Err(contended())
}

pub fn cancel(api: &Api, call: Call) -> Result<Response> {
    let store = &*api.shared.store;
    for _ in 0..TRIES {
        let view = View::read(store, [at(Key::Reboot), seat::range()])?;
        let (txn, cancelled) = reboot::cancel(&view);
        if txn.ops.is_empty() {
            return Ok(answer(&view, None));
        }
        if store.commit(&txn)? != Outcome::Conflict {
            asked::tell(store, &call.caller, "cancel the reboot");
            return Ok(answer(&view, cancelled));
        }
    }
    Err(contended())
}

fn admit(api: &Api, request: &Request) -> Result<(Cluster, View, Admitted)> {
    let shared = &*api.shared;
    let ranges = [at(Key::Reboot), seat::range(), keys_under(OVERRIDES)];
    let view = View::read(&*shared.store, ranges)?;
    let (cluster, members) = (crate::preview::cluster(shared)?, quorum::members(shared));
    let now_ms = u64::try_from(inbox::wall_clock().as_millis()).unwrap_or(0);
    let (earlier, asked) = (reboot::earlier(&view)?, (&shared.id, now_ms));
    let admitted = plan::admit(&cluster, request, earlier, asked, members.as_deref())?;
    Ok((cluster, view, admitted))
}

fn answer(view: &View, reboot: Option<Reboot>) -> Response {
    let engine = seat::is_taken(view);
    reply::json(&Latest { reboot, engine })
}

fn contended() -> Failure {
    Failure::unavailable("the reboot's record keeps changing; try again")
}
