//! Which machines run a member of etcd.
//!
//! The store has one member until three machines can have a seat, and then three. A member is added
//! as a learner, and gets its vote once it has caught up. No vote is ever taken away unasked: a
//! machine that is only absent may come back, and a store that is left with two members keeps both.

use super::Roster;
use fleet_model::MachineId;
use fleet_model::cluster::{Seat, Seats};
use std::collections::BTreeSet;
use std::net::IpAddr;

pub const FULL: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    AddLearner(MachineId, IpAddr),
    Promote(Seat),
    Remove(Seat),
}

/// The machine that takes the steps: the first present one with a vote.
pub fn coordinator<'a>(seats: &'a Seats, roster: &Roster) -> Option<&'a MachineId> {
    let voters = seats.voters().filter_map(|seat| seat.machine.as_ref());
    voters.filter(|id| roster.present.contains(*id)).min()
}

/// Finds the machine of each of etcd's members.
pub fn identify(mut members: Vec<Seat>, known: &Seats, roster: &Roster) -> Vec<Seat> {
    for member in &mut members {
        let seat = known.seats.iter().find(|it| it.member == member.member);
        let at_address = (roster.machines.iter()).filter(|(_, it)| it.address == member.address);
        let at_address = at_address.max_by_key(|(id, _)| roster.present.contains(*id));
        member.machine = (seat.and_then(|it| it.machine.clone()))
            .or_else(|| at_address.map(|(id, _)| id.clone()));
    }
    members.sort_by_key(|seat| seat.address);
    members
}

/// Then there is no step to take, whatever machines the cluster has besides the seated ones.
pub fn are_full(seats: &[Seat], seated: &Roster) -> bool {
    seats.len() >= FULL && seats.iter().all(|it| it.voter && stays(it, seated))
}

/// `passed_over` are machines whose members have lately failed to start.
pub fn next_step(
    seats: &[Seat],
    roster: &Roster,
    passed_over: &BTreeSet<MachineId>,
) -> Option<Step> {
    let voters = || seats.iter().filter(|seat| seat.voter);
    let staying = voters().filter(|seat| stays(seat, roster)).count();
    let candidates = candidates(seats, roster, passed_over);
    let wanted = if staying + candidates.len() >= FULL {
        FULL
    } else {
        1
    };
    if let Some(learner) = seats.iter().find(|seat| !seat.voter) {
        // One that was added by hand is for whoever added it.
        let id = learner.machine.as_ref()?;
        let is_needed = staying < wanted && candidates.iter().any(|(it, _)| *it == id);
        return Some(match is_needed {
            true => Step::Promote(learner.clone()),
            false => Step::Remove(learner.clone()),
        });
    }
    match candidates.first() {
        Some((id, address)) if staying < wanted => Some(Step::AddLearner((*id).clone(), *address)),
        _ if staying == 0 => None,
        _ => (voters().find(|seat| !stays(seat, roster)).cloned()).map(Step::Remove),
    }
}

/// Whether the store can do without this seat now. `serving` are the members that were seen to serve.
pub fn check_removal(
    seats: &[Seat],
    seat: &Seat,
    serving: &BTreeSet<IpAddr>,
) -> Result<(), String> {
    let others = seats
        .iter()
        .filter(|it| it.voter && it.member != seat.member);
    let (up, down): (Vec<_>, Vec<_>) = others.partition(|it| serving.contains(&it.address));
    let count = up.len() + down.len();
    if !seat.voter || up.len() > count / 2 {
        return Ok(());
    }
    if count == 0 {
        return Err(
            "it has the store's only member, and no other machine can take the seat; join \
                    one that has etcd installed, without --no-store"
                .into(),
        );
    }
    let down = Vec::from_iter(down.iter().map(|it| it.address.to_string())).join(" and ");
    Err(format!(
        "the store would lose its quorum: it would need {} of {count} members, and the one at {down} \
         does not serve; bring that back first, or `fleetctl forget-machine` it",
        count / 2 + 1
    ))
}

/// The same for a machine that is present, and so can wait for another to take its seat.
pub fn check_leaving(
    seats: &[Seat],
    roster: &Roster,
    id: &MachineId,
    serving: &BTreeSet<IpAddr>,
) -> Result<(), String> {
    let Some(seat) = seats.iter().find(|it| it.machine.as_ref() == Some(id)) else {
        return Ok(());
    };
    let voters = seats.iter().filter(|it| it.voter);
    let all_serve = voters.clone().all(|it| serving.contains(&it.address));
    if all_serve && !candidates(seats, roster, &BTreeSet::new()).is_empty() {
        return Ok(());
    }
    let staying = seats.iter().filter(|it| *it == seat || stays(it, roster));
    check_removal(&Vec::from_iter(staying.cloned()), seat, serving)
}

fn stays(seat: &Seat, roster: &Roster) -> bool {
    let machine = seat.machine.as_ref().and_then(|id| roster.machines.get(id));
    machine.is_none_or(|it| it.store && !it.leaving)
}

/// The machines that could have a vote, and have none.
fn candidates<'a>(
    seats: &[Seat],
    roster: &'a Roster,
    passed_over: &BTreeSet<MachineId>,
) -> Vec<(&'a MachineId, IpAddr)> {
    let votes = |address| seats.iter().any(|it| it.voter && it.address == address);
    (roster.machines.iter())
        .filter(|(_, it)| it.store && !it.leaving && !votes(it.address))
        .filter(|(id, _)| roster.present.contains(*id) && !passed_over.contains(*id))
        .map(|(id, it)| (id, it.address))
        .collect()
}
