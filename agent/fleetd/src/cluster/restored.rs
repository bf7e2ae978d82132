//! Finds the store that a restore has put in place of the one that this machine knows.

use super::files::{self, Enrolled};
use super::records;
use crate::log::{self, Topic};
use crate::shared::Shared;
use crate::store::Etcd;
use std::net::IpAddr;

/// Asks each address on its own, and turns the agent to a later store if one answers. It blocks.
pub fn look(shared: &Shared, enrolled: &Enrolled, addresses: &[IpAddr]) {
    let Some(etcd) = shared.store.etcd() else {
        return;
    };
    let seats_at = |address: &IpAddr| {
        let settings = files::etcd_at(&[*address], enrolled.address);
        let other = Etcd::connect(settings, etcd.runtime()).ok()?;
        records::seats(&other).ok().map(|(seats, _)| seats)
    };
    let found = addresses.iter().filter_map(seats_at);
    let later = found.filter(|it| it.generation > enrolled.generation);
    let Some(seats) = later.max_by_key(|it| it.generation) else {
        return;
    };
    let members = Vec::from_iter(seats.voters().map(|seat| seat.address));
    etcd.set_endpoints(files::etcd_at(&members, enrolled.address).endpoints);
    let message = format!(
        "the store was restored, and is now {}",
        shared.store.describe()
    );
    log::warning(Topic::Store, message).send();
}
