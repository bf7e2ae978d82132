//! Takes a machine's seat and its access away.

use super::{etcd, now, records};
use crate::schema::{REVOKED, decode};
use crate::store::{Etcd, Guard, Op, Outcome, Range, Store, Txn};
use anyhow::{Context, Result, anyhow};
use fleet_model::MachineId;
use fleet_model::cluster::{Enrolment, FORMAT, Issued, Revocation, Seat};
use fleet_planner::cluster::seats::{check_removal, identify};

/// The member goes first, so that a removal which is cut short can be done again. Does nothing for
/// a machine that is not enrolled.
pub fn machine(store: &dyn Store, id: &MachineId) -> Result<()> {
    let (known, _) = records::seats(store)?;
    let seats = identify(etcd(store)?.members()?, &known, &records::roster(store)?);
    if let Some(seat) = seats.iter().find(|it| it.machine.as_ref() == Some(id)) {
        member(etcd(store)?, &seats, seat)?;
    }
    let mut expired = expired(store)?;
    while let (Some(enrolment), unchanged) = records::enrolment(store, id)? {
        let mut ops = std::mem::take(&mut expired);
        ops.extend(revocations(&enrolment));
        ops.push(Op::Delete(records::enrolment_key(id)));
        // The last part is a whole one. A machine that removes itself gets no further than that.
        for some in ops.rchunks(store.limits().ops).rev() {
            let txn = Txn {
                guards: vec![unchanged.clone()],
                ops: some.to_vec(),
            };
            if store.commit(&txn)? == Outcome::Conflict {
                break;
            }
            if some.last() == ops.last() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Refuses to lose the quorum.
pub fn member(etcd: &Etcd, seats: &[Seat], seat: &Seat) -> Result<()> {
    let serving = etcd.serving();
    check_removal(seats, seat, &serving).map_err(|why| anyhow!(why))?;
    let mut others = seats.iter().filter(|it| *it != seat);
    let via = others.find(|it| serving.contains(&it.address));
    let via = via.context("no other member of the store serves; see `fleetctl health`")?;
    Ok(etcd.remove_member(via, seat, serving.contains(&seat.address))?)
}

/// Does nothing if it is revoked already.
pub fn revoke(store: &dyn Store, certificate: &Issued) -> Result<()> {
    let txn = Txn {
        guards: vec![Guard::WrittenAt(
            format!("{REVOKED}{}", certificate.serial),
            0,
        )],
        ops: vec![revocation(
            &certificate.serial,
            Some(certificate.expires_at),
        )],
    };
    Ok(store.commit(&txn).map(drop)?)
}

/// The spare serial number also tells the machine that it was removed, whatever certificate it has.
/// Without a seat it could not use that, so it matters only while any certificate may be valid.
fn revocations(enrolment: &Enrolment) -> Vec<Op> {
    let issued = (enrolment.certificates.iter()).filter(|it| it.expires_at >= now());
    let issued = issued.map(|it| revocation(&it.serial, Some(it.expires_at)));
    let latest = enrolment.certificates.last().filter(|_| !enrolment.store);
    let until = latest.map(|it| now() + it.lifetime());
    issued
        .chain([revocation(&enrolment.spare_serial, until)])
        .collect()
}

fn revocation(serial: &str, until: Option<u64>) -> Op {
    let format = FORMAT;
    records::put(&format!("{REVOKED}{serial}"), &Revocation { format, until })
}

/// Deletes the revocations of certificates that expired long ago, by any machine's clock.
fn expired(store: &dyn Store) -> Result<Vec<Op>> {
    const MARGIN: u64 = 24 * 3600;
    let mut entries = store.read(&[Range::Prefix(REVOKED.into())])?.entries;
    entries.retain(|entry| {
        let revocation = decode::<Revocation>(&entry.key, &entry.value).ok();
        let until = revocation.and_then(|it| it.until);
        until.is_some_and(|until| until < now().saturating_sub(MARGIN))
    });
    Ok(entries.into_iter().map(|it| Op::Delete(it.key)).collect())
}
