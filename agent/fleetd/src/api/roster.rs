//! `GET /cluster`: the machines of a cluster of its own, the absent ones included.

use super::context::{Api, Call};
use crate::cluster::{now, records};
use crate::http::reply::{self, Response, Result};
use fleet_model::cluster::{Roster, RosterEntry};
use fleet_planner::health::OwnCluster;

/// Any other cluster has an empty one.
pub fn list(api: &Api, _: Call) -> Result<Response> {
    let OwnCluster { roster, seats, .. } = read(api)?.unwrap_or_default();
    let machines = roster.machines.into_iter().map(|(id, machine)| {
        let store = match seats.of(&id) {
            Some(seat) if seat.voter => "member",
            Some(_) => "learner",
            None if machine.store => "spare",
            None => "client",
        };
        RosterEntry {
            present: roster.present.contains(&id),
            id,
            hostname: machine.hostname,
            address: machine.address,
            store: store.into(),
            certificate_expires_at: machine.certificates.last().map_or(0, |it| it.expires_at),
        }
    });
    let machines = machines.collect();
    Ok(reply::json(&Roster { machines }))
}

pub fn read(api: &Api) -> Result<Option<OwnCluster>> {
    if api.shared.config().cluster.is_none() {
        return Ok(None);
    }
    Ok(Some(OwnCluster {
        roster: records::roster(&*api.shared.store)?,
        seats: records::seats(&*api.shared.store)?.0,
        now: now(),
    }))
}
