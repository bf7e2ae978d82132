//! `fleetd leave`.
//!
//! The units that can move go first, then the seat. The agent then turns to an empty store of its
//! own, which stops the rest. Only then is the cluster told, so that no unit runs twice.

use super::own_units;
use super::pending::{self, Pending};
use super::session::{Session, answer, ask_fleetctl, follow_seats, run_fleetctl, wait};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::{etcd_unit, records, remove};
use crate::daemon::STORE;
use crate::schema::{ENDPOINTS, Key};
use crate::setup::{SERVICE, say, systemctl};
use crate::store::{Etcd, Op, Outcome, Range, Store, Txn};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::MachineId;
use fleet_model::moves::{Forecast, Stay};
use fleet_planner::cluster::seats::check_leaving;
use fleet_protocol::view::at;
use std::path::Path;
use std::time::Duration;

/// For another machine's member to start and catch up.
const SEAT_TIME: Duration = Duration::from_secs(120);
/// For stop commands. Each has systemd's own limit.
const STOP_TIME: Duration = Duration::from_secs(600);

pub fn run(session: &Session, force: bool) -> Result<()> {
    let pending = Pending::load().or_else(|error| force.then_some(None).ok_or(error))?;
    let tell = match pending {
        Some(Pending::Leave { tell }) => tell,
        _ if !Path::new(files::ENROLLED).exists() => {
            pending::discard()?;
            say("This machine is in no cluster that `fleetd init` made");
            return Ok(());
        }
        pending => {
            // A join that was interrupted has yet to bring the units in that store along.
            if !matches!(pending, Some(Pending::Join { .. })) {
                files::remove(STORE)?;
            }
            let tell = prepare(session, force)?.map(Box::new);
            Pending::Leave { tell: tell.clone() }.save()?;
            tell
        }
    };
    pending::disable_units()?;
    // The agent must not write the file again.
    let paused =
        crate::daemon::pause::begin(|| systemctl(&["restart", "--no-block", SERVICE]).map(drop))?;
    files::remove(files::ENROLLED)?;
    drop(paused);
    match tell {
        Some(enrolled) => {
            etcd_unit::erase()?;
            depart(session, &enrolled)?;
        }
        None => {
            etcd_unit::stop()?;
            own_units::import()?;
        }
    }
    pending::forget_cluster()?;
    say("This machine has left its cluster, and runs alone");
    if Path::new(etcd_unit::STATE).exists() {
        say(format_args!(
            "Its copy of the store is kept in {}; `systemctl clean --what=state fleet-etcd` deletes it",
            etcd_unit::STATE
        ));
    }
    Ok(())
}

/// All that is done while the machine is still in the cluster. `None` if there is none to tell.
fn prepare(session: &Session, force: bool) -> Result<Option<Enrolled>> {
    let reached = session.enrolled().and_then(|enrolled| {
        let enrolled = enrolled.context("this machine is in no cluster")?;
        let store = session.store(&enrolled.members, enrolled.address)?;
        let seats = follow_seats(&store, enrolled.address)?;
        Ok((records::roster(&store)?, enrolled, store, seats))
    });
    let (roster, enrolled, store, seats) = match reached {
        Ok(reached) => reached,
        Err(_) if force => {
            say(format_args!(
                "The cluster cannot be reached. Unless it has forgotten this machine, run `fleetctl \
                 forget-machine {}` there.\nThis machine keeps its units, on hold; `fleetctl \
                 accept-store --all --force` stops them",
                session.id
            ));
            return Ok(None);
        }
        Err(error) => {
            bail!("cannot reach the cluster: {error:#}. To leave without it, add --force")
        }
    };
    if roster.machines.keys().all(|id| *id == session.id) && roster.unreadable.is_empty() {
        ensure!(
            force,
            "this is the cluster's only machine, and has its store's only member; with --force it \
             keeps its units and runs alone, and all tokens and credentials end"
        );
        return own_units::set_aside(&store).map(|_| None);
    }
    check_leaving(&seats.seats, &roster, &session.id, &store.serving())
        .map_err(|why| anyhow!("this machine cannot leave: {why}"))?;
    drain(&session.id, force)?;
    let members = give_up_seat(&store, &enrolled)?;
    Ok(Some(Enrolled {
        members,
        ..enrolled
    }))
}

fn drain(id: &MachineId, force: bool) -> Result<()> {
    if !force {
        let asked = ask_fleetctl(&["drain", "--dry-run", "--output=json", id.as_str()])?;
        let Forecast { shifts, stays } =
            answer(&asked).context("cannot tell which units would move")?;
        let stays = stays.iter().filter(|it| it.why != Stay::Global);
        let stays = stays.map(|it| format!("\n  {}: {}", it.origin.name, it.message));
        let homeless = shifts.iter().filter(|it| it.pending.is_some());
        let homeless = homeless.map(|it| format!("\n  {}: no other machine suits it", it.name));
        let stuck = String::from_iter(stays.chain(homeless));
        ensure!(
            stuck.is_empty(),
            "nothing was changed, because these units would not move; unload them first, or add \
             --force to stop them here, and leave their data behind:{stuck}"
        );
    }
    ensure!(
        run_fleetctl(&["drain", id.as_str()])? || force,
        "this machine stays in the cluster, drained; mend the cause and run `fleetd leave` again, or \
         run `fleetctl undrain {}`",
        id.short()
    );
    Ok(())
}

/// Returns the members that are left.
fn give_up_seat(store: &Etcd, enrolled: &Enrolled) -> Result<Vec<std::net::IpAddr>> {
    set_leaving(store, &enrolled.machine, true)?;
    let left = wait(SEAT_TIME, || {
        let seats = follow_seats(store, enrolled.address)?;
        let mut members = store.members()?.into_iter().chain(seats.seats.clone());
        ensure!(
            !members.any(|it| it.address == enrolled.address),
            "it still has its seat"
        );
        Ok(seats.voters().map(|seat| seat.address).collect())
    });
    left.inspect_err(|_| drop(set_leaving(store, &enrolled.machine, false)))
        .context("this machine stays in the cluster, drained; see `fleetctl health`, and try again")
}

fn set_leaving(store: &dyn Store, id: &MachineId, leaving: bool) -> Result<()> {
    while let (Some(mut enrolment), unchanged) = records::enrolment(store, id)? {
        enrolment.leaving = leaving;
        let txn = Txn {
            guards: vec![unchanged],
            ops: vec![records::put(&records::enrolment_key(id), &enrolment)],
        };
        if store.commit(&txn)? != Outcome::Conflict {
            break;
        }
    }
    Ok(())
}

fn depart(session: &Session, enrolled: &Enrolled) -> Result<()> {
    let (id, store) = (
        &session.id,
        session.store(&enrolled.members, enrolled.address)?,
    );
    // Forwarders that go on trying a copy which has stopped only lose time.
    let _ = unlist(&store, id);
    wait(STOP_TIME, || {
        if fleet_generator::snapshot::load(Path::new("/"))
            .entries
            .is_empty()
        {
            return Ok(());
        }
        ask_fleetctl(&["accept-store", "--all", "--force"])?;
        bail!(
            "some units have yet to stop; see `systemctl list-jobs`, and run `fleetd leave` again"
        )
    })?;
    let removed = || -> Result<()> {
        let presence = store.read(&[at(Key::Machine(id.clone()))])?.entries.pop();
        if let Some(lease) = presence.and_then(|it| it.lease) {
            store.revoke(lease)?;
        }
        crate::api::erase_machine(&store, id)?;
        remove::machine(&store, id)
    };
    if let Err(error) = removed() {
        // So it is too if an earlier run got as far as revoking the certificate.
        say(format_args!(
            "The cluster did not confirm the removal ({error:#}).\nIf `fleetctl health` there still \
             names this machine, run `fleetctl forget-machine {id}`"
        ));
    }
    Ok(())
}

/// Takes the machine's copies out of the lists of endpoints.
fn unlist(store: &dyn Store, id: &MachineId) -> Result<()> {
    let mut entries = store.read(&[Range::KeysUnder(ENDPOINTS.into())])?.entries;
    entries.retain(|it| matches!(Key::parse(&it.key), Some(Key::Endpoint(_, on)) if on == *id));
    for some in entries.chunks(store.limits().ops) {
        let ops = some.iter().map(|it| Op::Delete(it.key.clone())).collect();
        let guards = Vec::new();
        store.commit(&Txn { guards, ops })?;
    }
    Ok(())
}
