//! `fleetd restore`.

use super::args::Restore;
use super::arrive::{self, Arrival};
use super::backup::Backup;
use super::found::{self, Contents, NewStore};
use super::pending::{self, Pending};
use super::session::{Session, wait};
use super::{client, machine, own_units};
use crate::cluster::authority::{Authority, Subject, new_key, new_serial};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::restored::ANNOUNCER;
use crate::cluster::wire::{self, Opening};
use crate::cluster::{etcd_unit, identity, now, records};
use crate::daemon::STORE;
use crate::schema::{Key, NODES, Receipt, SEATS, TOKENS, decode, encode};
use crate::setup::{remove, say};
use crate::store::{Revision, Store};
use anyhow::{Result, ensure};
use fleet_model::MachineId;
use fleet_model::cluster::{API_PORT, Issued, Seats};
use fleet_planner::cluster::{Roster, date};
use futures_util::stream::{self, StreamExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

/// More commits than a cluster makes after a backup, so that no serial number is used twice.
const REVISION_LEAP: Revision = 1_000_000_000;
/// For a machine to answer the announcement, and then for it to become present.
const RETURN_TIME: Duration = Duration::from_secs(15);
const ANNOUNCED_AT_ONCE: usize = 128;

pub fn run(session: &Session, args: &Restore) -> Result<()> {
    let backup = Backup::load(&args.file)?;
    let (authority, made_at) = (backup.authority()?, backup.made_at);
    let enrolled = match (session.enrolled()?, Pending::load_unless_leaving()?) {
        (
            Some(enrolled),
            Some(Pending::Restore {
                backup: checksum,
                generation,
            }),
        ) if checksum == backup.checksum && generation == enrolled.generation => {
            arrive::open_store()?;
            arrive::restart_agent()?;
            enrolled
        }
        (before, pending) => {
            let force =
                args.force || matches!(pending, Some(Pending::Restore { .. }) if before.is_some());
            let replaced = replace(session, args.address, force, &authority, backup, before);
            let (enrolled, _paused) = replaced.inspect_err(|_| drop(pending::discard()))?;
            arrive::open_store()?;
            enrolled
        }
    };
    files::remove(STORE)?;
    let arrival = Arrival::new(session, &enrolled)?;
    arrival.wait_for_agent()?;
    let told = announce(
        session,
        &authority,
        &enrolled,
        &records::roster(&arrival.store)?,
    )?;
    let _ = wait(RETURN_TIME, || {
        let present = records::roster(&arrival.store)?.present;
        ensure!(told.iter().all(|id| present.contains(id)));
        Ok(())
    });
    Pending::clear()?;
    say(format_args!(
        "Restored the cluster as it was at {}",
        date(made_at)
    ));
    arrival.report()?;
    advise(&records::roster(&arrival.store)?);
    Ok(())
}

fn replace(
    session: &Session,
    address: Option<IpAddr>,
    force: bool,
    authority: &Authority,
    backup: Backup,
    before: Option<Enrolled>,
) -> Result<(Enrolled, File)> {
    machine::check_etcd("")?;
    let address = machine::address(session, address, machine::default_route_address)?;
    let seats = backup.contents.records.get(SEATS);
    let seats: Seats = seats
        .map(|it| decode(SEATS, it))
        .transpose()?
        .unwrap_or_default();
    let mut members = Vec::from_iter(seats.voters().map(|seat| seat.address));
    let mut generation = now().max(seats.generation + 1);
    match &before {
        Some(before) => {
            ensure!(
                files::text(files::MACHINES_ROOT)? == authority.machines_root(),
                "the backup is of another cluster than this machine's; run `fleetd leave` first"
            );
            members.extend(&before.members);
            generation = generation.max(before.generation + 1);
        }
        None => {
            ensure!(
                own_units::list()?.is_empty(),
                "this machine has units of its own; restore on another one, and join this one to it"
            );
            pending::discard()?;
        }
    }
    machine::claim_ports(address, true)?;
    let note = |generation| Pending::Restore {
        backup: backup.checksum.clone(),
        generation,
    };
    let identify = || found::identify(session, (authority, &backup.seal), address, generation);
    if before.is_none() {
        note(generation).save()?;
        // To ask the old store.
        identify()?;
    }
    members.sort();
    members.dedup();
    let old = session.store(&members, address)?;
    if let Ok((seats, _)) = records::seats(&old) {
        ensure!(
            force,
            "the cluster's store still works ({}), and a restore would lose all that it took in since \
             {}; join this machine to it instead, or add --force",
            old.describe(),
            date(backup.made_at)
        );
        generation = generation.max(seats.generation + 1);
    }

    let paused = found::pause_agent()?;
    note(generation).save()?;
    let (old_settings, old_data) = (files::text(files::ETCD_SETTINGS).ok(), etcd_unit::data());
    let enrolled = found::identify(session, (authority, &backup.seal), address, generation)?;
    let founded = NewStore::start(session, authority, address)
        .and_then(|store| store.commit(authority, &enrolled, prepare(backup.contents)));
    if founded.is_err() && before.is_some() {
        put_back(old_settings)?;
    }
    founded?;
    if let Some(data) = old_data.filter(|it| Path::new(it).exists()) {
        say(format_args!(
            "This machine's copy of the old store is kept in {data}"
        ));
    }
    Ok((enrolled, paused))
}

/// Lets the machine's old member run again, if it had one.
fn put_back(settings: Option<String>) -> Result<()> {
    let is_new = |data: &String| !settings.as_ref().is_some_and(|it| it.contains(data));
    let data = etcd_unit::data().filter(is_new);
    etcd_unit::stop()?;
    data.map_or(Ok(()), |it| remove(Path::new(&it)))?;
    if let Some(settings) = settings {
        files::write(files::ETCD_SETTINGS, settings.as_bytes())?;
        etcd_unit::start()?;
    }
    Pending::clear()
}

/// What the new store gets of the backup.
fn prepare(mut contents: Contents) -> Contents {
    contents.revision = contents.revision.saturating_add(REVISION_LEAP);
    contents.records.retain(|key, value| match Key::parse(key) {
        // Each machine then sees that the store is behind, and goes on hold.
        Some(Key::Receipt(_)) => decode(key, value)
            .map(|receipt| {
                *value = encode(&Receipt {
                    number: 0,
                    ..receipt
                })
            })
            .is_ok(),
        // Nobody expects an old request to reboot or move anything.
        Some(Key::Reboot | Key::Rebalance) => false,
        None if key.starts_with(NODES) && key.ends_with("/reboot") => false,
        // A token may have been spent or revoked since.
        _ => !key.starts_with(TOKENS),
    });
    contents
}

/// Tells the other machines where the store is. Returns those that answered.
fn announce(
    session: &Session,
    authority: &Authority,
    enrolled: &Enrolled,
    roster: &Roster,
) -> Result<Vec<MachineId>> {
    const LIFETIME: u64 = 3600;
    let key = new_key()?;
    let subject = Subject {
        id: &session.id,
        hostname: ANNOUNCER,
        addresses: &[],
        public_key: &identity::public_key(&key),
    };
    let terms = Issued {
        expires_at: now() + LIFETIME,
        ..authority.terms(new_serial()?)
    };
    let certificate = authority.issue_machine(&subject, &terms)?;
    let identity = (
        CertificateDer::from_pem_slice(certificate.as_bytes())?,
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    );
    let connector = &client::connector(&authority.pin()?, Some(identity))?;
    let tell = |address| async move {
        let server = SocketAddr::new(address, API_PORT).to_string();
        let mut connection = client::connect(connector, &server).await.ok()?;
        wire::send(&mut connection, &Opening::Restored(enrolled.address))
            .await
            .ok()?;
        let answer = wire::receive::<bool>(&mut connection, wire::OPENING_LIMIT);
        tokio::time::timeout(RETURN_TIME, answer).await.ok()?.ok()
    };
    let others = (roster.machines.iter()).filter(|(_, it)| it.address != enrolled.address);
    let answers = stream::iter(others)
        .map(|(id, it)| async move { tell(it.address).await.map(|_| id.clone()) })
        .buffer_unordered(ANNOUNCED_AT_ONCE);
    let answers: Vec<_> = session.runtime.block_on(answers.collect());
    Ok(answers.into_iter().flatten().collect())
}

fn advise(roster: &Roster) {
    let absent = roster
        .machines
        .keys()
        .filter(|id| !roster.present.contains(*id));
    let absent =
        String::from_iter(absent.map(|id| format!("\n  {id} {}", roster.label(id).escape_debug())));
    if !absent.is_empty() {
        say(format_args!(
            "These machines are absent. Run `fleetctl forget-machine ID` for each that is gone, and \
             paste a line of `fleetctl token` on any that comes back and stays absent:{absent}"
        ));
    }
    say(
        "Machines that have units are on hold, with nothing restarted; go on with `fleetctl \
         accept-store`.\nCredentials that were revoked since the backup work again; see `fleetctl \
         access list`",
    );
}
