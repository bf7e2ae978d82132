//! `fleetd leave`.
//!
//! The units that can move go first, then the seat. The agent then turns to an empty store of its
//! own, which stops the rest. Only then is the cluster told, so that no unit runs twice.

use super::own_units;
use super::pending::{self, Pending};
use super::session::{Session, answer, ask_fleetctl, follow_seats, run_fleetctl, wait};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::{etcd_unit, records, remove};
use crate::schema::{ENDPOINTS, Key, decode, encode};
use crate::setup::say;
use crate::store::{Entry, Etcd, Guard, Op, Outcome, Range, STORE_FILE, Store, Txn};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::moves::{Forecast, Stay};
use fleet_model::reboot::Reboot;
use fleet_model::{Machine, MachineId};
use fleet_planner::cluster::seats::check_leaving;
use fleet_protocol::view::at;
use std::collections::BTreeSet;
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
            let parting = prepare(session, force, pending.is_some())?;
            // It has units that an interrupted command has not yet carried over.
            let is_wanted = matches!(
                (pending, &parting),
                (Some(Pending::Join { .. }), _) | (Some(Pending::Init), Parting::Unreachable)
            );
            if !is_wanted {
                files::remove(STORE_FILE)?;
            }
            let tell = match parting {
                Parting::Tell(enrolled) => Some(enrolled),
                Parting::Last | Parting::Unreachable => None,
            };
            Pending::Leave { tell: tell.clone() }.save()?;
            tell
        }
    };
    pending::disable_units()?;
    // The agent must not write the file again.
    let paused = crate::daemon::pause::begin()?;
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
    if std::fs::read_dir(etcd_unit::STATE).is_ok_and(|mut it| it.next().is_some()) {
        say(format_args!(
            "Its copy of the store is kept in {}; `systemctl clean --what=state fleet-etcd` deletes it",
            etcd_unit::STATE
        ));
    }
    Ok(())
}

enum Parting {
    Tell(Box<Enrolled>),
    /// The cluster ends with this machine.
    Last,
    Unreachable,
}

/// All that is done while the machine is still in the cluster.
fn prepare(session: &Session, force: bool, is_unfinished: bool) -> Result<Parting> {
    let reached = session.enrolled().and_then(|enrolled| {
        let enrolled = enrolled.context("this machine is in no cluster")?;
        let store = session.store(&enrolled.members, enrolled.address)?;
        let seats = follow_seats(&store, enrolled.address)?;
        Ok((records::roster(&store)?, enrolled, store, seats))
    });
    let (roster, enrolled, store, seats) = match reached {
        Ok(reached) => reached,
        Err(error) if force && !is_unfinished && etcd_unit::is_running() => bail!(
            "cannot reach the cluster ({error:#}), and its store may need this machine's member to \
             regain its quorum; try again when the others are back. If they are gone, or have \
             forgotten this machine, run `systemctl stop {}` first",
            etcd_unit::UNIT
        ),
        Err(_) if force => {
            say(format_args!(
                "The cluster cannot be reached. Unless it has forgotten this machine, run `fleetctl \
                 forget-machine {}` there.\nThis machine keeps its units, on hold; `fleetctl \
                 accept-store --all --force` stops them",
                session.id
            ));
            return Ok(Parting::Unreachable);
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
        return own_units::set_aside(&store).map(|_| Parting::Last);
    }
    check_leaving(&seats.seats, &roster, &session.id, &store.serving())
        .map_err(|why| anyhow!("this machine cannot leave: {why}"))?;
    let absent = roster
        .machines
        .keys()
        .filter(|id| !roster.present.contains(*id));
    let absent = Vec::from_iter(absent.map(|id| roster.label(id).escape_debug().to_string()));
    ensure!(
        force || absent.is_empty() || seats.voters().any(|it| it.address != enrolled.address),
        "this machine has the store's only member, and these are absent and would not find the next: \
         {}; bring them back or forget them, or add --force and join them again later",
        absent.join(", ")
    );
    let (reboot, _) = records::get::<Reboot>(&store, &Key::Reboot.to_string())?;
    let waiting = reboot.iter().filter(|it| it.is_under_way());
    let mut waiting = waiting.flat_map(|it| it.machines.iter().skip(it.done));
    ensure!(
        !waiting.any(|it| it.machine.id == session.id),
        "a rolling reboot has yet to reach this machine; wait for it with `fleetctl reboot --follow`, \
         or end it with `fleetctl reboot --cancel`"
    );
    drain(&session.id, force)?;
    let members = give_up_seat(&store, &enrolled)?;
    Ok(Parting::Tell(Box::new(Enrolled {
        members,
        ..enrolled
    })))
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

pub fn set_leaving(store: &dyn Store, id: &MachineId, leaving: bool) -> Result<()> {
    while let (Some(mut enrolment), unchanged) = records::enrolment(store, id)? {
        if std::mem::replace(&mut enrolment.leaving, leaving) == leaving {
            break;
        }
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
    wait(STOP_TIME, stop_the_clusters_units)?;
    let removed = || -> Result<()> {
        end_presence(&store, id)?;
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

/// It is first marked as leaving, so that the events do not call the machine silent.
fn end_presence(store: &dyn Store, id: &MachineId) -> Result<()> {
    let presence = store.read(&[at(Key::Machine(id.clone()))])?.entries.pop();
    let Some(Entry {
        key,
        value,
        lease: Some(lease),
        ..
    }) = presence
    else {
        return Ok(());
    };
    let leaving = encode(&Machine {
        leaving: true,
        ..decode(&key, &value).unwrap_or_default()
    });
    store.commit(&Txn {
        guards: vec![Guard::Leased(key.clone(), lease)],
        ops: vec![Op::PutLeased(key, leaving, lease)],
    })?;
    Ok(store.revoke(lease)?)
}

/// Fails while the machine holds a unit that its own store does not have.
fn stop_the_clusters_units() -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(200);
    let own = BTreeSet::from_iter(own_units::list()?.into_iter().map(|it| it.name));
    let held = fleet_generator::snapshot::load(Path::new("/")).entries;
    ask_fleetctl(&["accept-store", "--all", "--force"])?;
    if let Some(entry) = held.iter().find(|it| !own.contains(&it.name)) {
        std::thread::sleep(PAUSE);
        bail!(
            "{} has yet to stop; see `systemctl list-jobs`, and run `fleetd leave` again",
            entry.name
        );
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
