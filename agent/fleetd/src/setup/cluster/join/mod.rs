//! `fleetd join`.

mod apply;

use super::args::{Invitation, Join, Source};
use super::arrive::{self, Arrival};
use super::pending::{self, Pending};
use super::session::Session;
use super::{backup, leave, machine, own_units};
use crate::cluster::authority::{new_key, pin_of};
use crate::cluster::files::{self, Enrolled};
use crate::cluster::wire::Admitted;
use crate::cluster::{identity, records, restored};
use crate::setup::say;
use anyhow::{Result, anyhow, bail, ensure};
use apply::Applicant;
use fleet_model::UnknownFields;
use fleet_model::cluster::FORMAT;
use std::net::IpAddr;

const LINE_LIMIT: u64 = 8 << 10;

pub fn run(session: &Session, args: &Join) -> Result<()> {
    let invitation = match &args.invitation {
        Source::Given(invitation) => invitation.clone(),
        Source::File(file) => {
            let line = backup::read(file, LINE_LIMIT)?;
            let parsed = Invitation::parse(&line);
            parsed.map_err(|why| anyhow!("{}: {why}", file.display()))?
        }
    };
    let (enrolled, pending) = (session.enrolled()?, Pending::load_unless_leaving()?);
    if enrolled.is_some() {
        ensure!(
            pin_of(&files::text(files::MACHINES_ROOT)?)? == invitation.token.pin,
            "this machine is in another cluster than the token's; run `fleetd leave` first"
        );
    }
    let enrolled = match (enrolled, pending) {
        (Some(_), Some(Pending::Init | Pending::Restore { .. })) => {
            bail!("`fleetd init` or `restore` was interrupted; run that again")
        }
        (Some(enrolled), None) if is_accepted(session, &enrolled, &invitation) => {
            say("This machine is in that cluster already");
            let arrival = Arrival::new(session, &enrolled)?;
            leave::set_leaving(&arrival.store, &session.id, false)?;
            return arrival.report();
        }
        (Some(enrolled), Some(_)) if is_accepted(session, &enrolled, &invitation) => enrolled,
        (enrolled, pending) => enrol(session, args, &invitation, enrolled.as_ref(), pending)?,
    };
    arrive::restart_agent()?;
    let arrival = Arrival::new(session, &enrolled)?;
    let mut is_on_hold = arrival.wait_for_agent()?;
    if own_units::bring_along(&arrival.store)? {
        is_on_hold = arrival.wait_for_agent()?;
    }
    Pending::clear()?;
    say(format_args!(
        "This machine has joined, as {}",
        enrolled.address
    ));
    if is_on_hold {
        arrive::explain_hold();
    }
    arrival.report()
}

/// Otherwise it was removed, its certificate has expired, or it has lost track of the store, or
/// uses one from before a restore.
fn is_accepted(session: &Session, enrolled: &Enrolled, invitation: &Invitation) -> bool {
    if let Ok(Some(_)) = restored::look(&session.runtime, enrolled, invitation.servers.clone()) {
        return false;
    }
    let store = session.store(&enrolled.members, enrolled.address);
    store.is_ok_and(|store| matches!(records::enrolment(&store, &session.id), Ok((Some(_), _))))
}

fn enrol(
    session: &Session,
    args: &Join,
    invitation: &Invitation,
    before: Option<&Enrolled>,
    pending: Option<Pending>,
) -> Result<Enrolled> {
    let store = args.store && before.is_none_or(|it| it.store);
    if store {
        machine::check_etcd(", or join with --no-store")?;
    }
    // The cluster may know the key of an attempt that was interrupted.
    let (attempt, key) = match (pending, identity::key()) {
        (Some(Pending::Join { attempt }), Ok(key)) => (Some(attempt), Some(key)),
        (_, key) if before.is_some() => (None, Some(key?)),
        _ => pending::discard().map(|()| (None, None))?,
    };
    let is_first = attempt.is_none();
    let (units, secrets) = match before {
        Some(_) => Default::default(),
        None => own_units::list_with_secrets()?,
    };
    let applicant = Applicant {
        session,
        invitation,
        address: args.address,
        store,
        attempt: attempt.map_or_else(Pending::new_attempt, Ok)?,
        key: key.map_or_else(new_key, Ok)?,
        units,
        secrets,
    };
    match session.runtime.block_on(applicant.apply()) {
        Ok((address, admitted)) => take(session, address, store, admitted),
        Err(failure) => {
            if is_first && !failure.may_be_admitted {
                Pending::clear().and_then(|()| pending::discard())?;
            }
            Err(failure.error)
        }
    }
}

fn take(session: &Session, address: IpAddr, store: bool, admitted: Admitted) -> Result<Enrolled> {
    // Its steward would write the old certificate's terms back.
    let _paused = (session.config.cluster.map(|_| super::found::pause_agent())).transpose()?;
    files::write_trust(
        &admitted.machines_root,
        &admitted.clients_root,
        &admitted.seal,
    )?;
    files::write(files::CERTIFICATE, admitted.certificate.as_bytes())?;
    // Its steward keeps the data of a member from before a restore, if it sees the generation rise.
    let before = Enrolled::load()?.map(|it| it.generation.min(admitted.seats.generation));
    let enrolled = Enrolled {
        format: FORMAT,
        machine: session.id.clone(),
        address,
        store,
        generation: before.unwrap_or(admitted.seats.generation),
        members: admitted.seats.voters().map(|seat| seat.address).collect(),
        certificate: admitted.terms,
        spare_serial: admitted.spare_serial,
        unknown: UnknownFields::default(),
    };
    enrolled.save().map(|()| enrolled)
}
