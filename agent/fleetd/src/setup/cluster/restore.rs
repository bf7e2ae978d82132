//! `fleetd restore`.

use super::args::Restore;
use super::arrive::{self, Arrival};
use super::backup::Backup;
use super::found::{self, Contents, NewStore};
use super::pending::{self, Pending};
use super::session::{Session, wait};
use super::{machine, own_units};
use crate::cluster::authority::{Authority, new_key};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::wire::Opening;
use crate::cluster::{client, etcd_unit, identity, now, records};
use crate::schema::{ENROLMENTS, Key, NODES, Receipt, SEATS, TOKENS, decode, encode};
use crate::setup::say;
use crate::store::{Revision, STORE_FILE};
use anyhow::{Result, ensure};
use fleet_model::cluster::{Enrolment, Seats};
use fleet_planner::cluster::{Roster, date};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::time::Duration;

/// More than any store commits in a second. A generation is the time of its restore, so this many
/// for each is past all revisions so far, and no unit's serial number is used twice.
const REVISIONS_A_SECOND: Revision = 10_000;
/// For a machine that has been told of the store to become present.
const RETURN_TIME: Duration = Duration::from_secs(15);

pub fn run(session: &Session, args: &Restore) -> Result<()> {
    let backup = Backup::load(&args.file)?;
    let (authority, made_at) = (backup.authority()?, backup.made_at);
    let begun = match Pending::load_unless_leaving()? {
        Some(Pending::Restore {
            backup: checksum,
            generation,
        }) if checksum == backup.checksum => Some(generation),
        _ => None,
    };
    let enrolled = match session.enrolled()? {
        Some(enrolled) if begun == Some(enrolled.generation) => {
            etcd_unit::keep_replacement()?;
            arrive::open_store()?;
            arrive::restart_agent()?;
            enrolled
        }
        before => {
            // The first run may itself have taken the old store's member away.
            let force = args.force
                || before
                    .as_ref()
                    .is_some_and(|it| begun > Some(it.generation));
            let replaced = replace(session, args.address, force, &authority, backup, before);
            let (enrolled, _paused) = replaced.inspect_err(|_| drop(pending::discard()))?;
            arrive::open_store()?;
            enrolled
        }
    };
    files::remove(STORE_FILE)?;
    let arrival = Arrival::new(session, &enrolled)?;
    // If the new store does not work either, the next run must begin afresh.
    arrival
        .wait_for_agent()
        .inspect_err(|_| drop(Pending::clear()))?;
    let machines = records::roster(&arrival.store)?.machines.into_values();
    let addresses = machines
        .map(|it| it.address)
        .filter(|it| *it != enrolled.address);
    let news = Opening::Restored(enrolled.address);
    let told = ask(session, &authority, addresses.collect(), &news)?;
    let _ = wait(RETURN_TIME, || {
        let Roster {
            machines, present, ..
        } = records::roster(&arrival.store)?;
        let mut told = machines
            .iter()
            .filter(|(_, it)| told.contains_key(&client::server(it.address)));
        ensure!(told.all(|(id, _)| present.contains(id)));
        Ok(())
    });
    Pending::clear()?;
    say(format_args!(
        "Restored the cluster as it was at {}",
        date(made_at)
    ));
    arrival.report()?;
    advise(&records::roster(&arrival.store)?);
    let secrets = crate::secrets::values::list(&arrival.store);
    if secrets.is_ok_and(|(it, _)| it.secrets.iter().any(|it| it.locked)) {
        say(
            "No machine that is present can open the secrets; bring one back, or run `fleetctl \
             secret recover FILE` with the key of a recovery recipient",
        );
    }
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
    match &before {
        Some(_) => ensure!(
            files::text(files::MACHINES_ROOT)? == authority.machines_root(),
            "the backup is of another cluster than this machine's; run `fleetd leave` first"
        ),
        None => {
            ensure!(
                own_units::list_with_secrets().map(|it| it.0.is_empty() && it.1.is_empty())?,
                "this machine has units of its own, or secrets; restore on another one, and join this one to it"
            );
            pending::discard()?;
        }
    }
    machine::claim_ports(address, true)?;
    let generation = next_generation(session, authority, &backup, before.as_ref(), force)?;

    Pending::Restore {
        backup: backup.checksum,
        generation,
    }
    .save()?;
    let paused = found::pause_agent()?;
    let old_data = etcd_unit::begin_replacement()?;
    let found = || {
        let enrolled = found::identify(session, (authority, &backup.seal), address, generation)?;
        // Should the old store go on, it must learn of the certificate that is now in use.
        if let Some(before) = before.clone() {
            let certificate = enrolled.certificate.clone();
            Enrolled {
                certificate,
                ..before
            }
            .save()?;
        }
        let store = NewStore::start(session, authority, address)?;
        store.commit(authority, &enrolled, prepare(backup.contents, generation))?;
        anyhow::Ok(enrolled)
    };
    let enrolled = found().inspect_err(|_| drop(etcd_unit::undo_replacement()))?;
    etcd_unit::keep_replacement()?;
    if let Some(data) = old_data {
        say(format_args!(
            "This machine's copy of the old store is kept in {data}"
        ));
    }
    Ok((enrolled, paused))
}

/// One that is past that of any store so far. Refuses while a machine has a store that works.
fn next_generation(
    session: &Session,
    authority: &Authority,
    backup: &Backup,
    before: Option<&Enrolled>,
    force: bool,
) -> Result<u64> {
    let records = &backup.contents.records;
    let enrolments = records
        .iter()
        .filter(|(key, _)| key.starts_with(ENROLMENTS));
    let enrolments = enrolments.filter_map(|(key, it)| decode::<Enrolment>(key, it).ok());
    let known = before
        .iter()
        .flat_map(|it| it.members.iter().copied().chain([it.address]));
    let addresses = enrolments.map(|it| it.address).chain(known).collect();
    let answers = ask(session, authority, addresses, &Opening::Generation)?;
    let working = answers
        .iter()
        .filter_map(|(address, it)| Some(((*it)?, address)))
        .max();
    if let Some((_, address)) = working {
        ensure!(
            force,
            "the cluster's store still works, says the machine at {address}, and a restore would \
             lose all that it took in since {}; join this machine to it instead, or add --force",
            date(backup.made_at)
        );
    }
    let saved = records
        .get(SEATS)
        .map(|it| decode::<Seats>(SEATS, it))
        .transpose()?;
    let earlier = [
        saved.map(|it| it.generation),
        before.map(|it| it.generation),
        working.map(|it| it.0),
    ];
    Ok(earlier
        .into_iter()
        .flatten()
        .map(|it| it.saturating_add(1))
        .fold(now(), u64::max))
}

/// The servers that answer, each with the generation of its store if that works.
fn ask(
    session: &Session,
    authority: &Authority,
    addresses: BTreeSet<IpAddr>,
    question: &Opening,
) -> Result<BTreeMap<String, Option<u64>>> {
    let key = new_key()?;
    let certificate = authority.issue_announcer(&identity::public_key(&key))?;
    let identity = (
        CertificateDer::from_pem_slice(certificate.as_bytes())?,
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    );
    let connector = client::connector(&authority.pin()?, Some(identity))?;
    let answers = client::ask_all(
        &connector,
        addresses.into_iter().map(client::server),
        question,
    );
    Ok(session.runtime.block_on(answers).into_iter().collect())
}

/// What the new store gets of the backup.
fn prepare(mut contents: Contents, generation: u64) -> Contents {
    contents.revision = (contents.revision).max(generation.saturating_mul(REVISIONS_A_SECOND));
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
         accept-store --all`.\nCredentials that were revoked since the backup work again; see `fleetctl \
         access list`",
    );
}
