//! Gives etcd's free space back to the disk, and lets a full etcd take writes again.

use crate::log::{self, Topic};
use crate::store::{Error, Etcd, Result};
use fleet_model::cluster::Seats;
use fleet_planner::cluster::needs_defragmenting;

/// One member at a time, and only while all serve, so that the others have a quorum meanwhile.
pub fn run(etcd: &Etcd, seats: &Seats) -> Result<()> {
    let voters = Vec::from_iter(seats.voters().map(|seat| seat.address));
    let statuses = voters
        .iter()
        .filter_map(|it| Some((*it, etcd.status_of(*it).ok()?)));
    let mut members = Vec::from_iter(statuses);
    let full = members.iter().find(|(_, it)| it.full).map(|it| it.0);
    if let Some(via) = full {
        etcd.compact(via)?;
    }
    members.retain(|(_, it)| full.is_some() || needs_defragmenting(it.size, it.in_use));
    // The leader's pause holds up every client.
    members.sort_by_key(|(_, it)| it.is_leader);
    for (address, before) in members {
        // A full store has no service left to protect.
        if full.is_none() && etcd.serving().len() < voters.len() {
            return Err(Error::Unavailable(
                "it waits until all members serve".into(),
            ));
        }
        etcd.defragment(address)?;
        let [from, to] = [before.size, etcd.status_of(address)?.size].map(|bytes| bytes >> 20);
        let message = format!("defragmented etcd at {address}, from {from} to {to} MiB");
        log::info(Topic::Store, message).send();
    }
    full.map_or(Ok(()), |via| etcd.disarm(via))
}
