//! Reads and writes the store for a join, as [`admission`] decides.

use crate::cluster::authority::{Authority, Subject, digest, new_serial};
use crate::cluster::wire::{Admitted, Answer, Application, Cleared, OwnUnit, Refusal};
use crate::cluster::{files, now, records};
use crate::schema::{Key, TOKENS};
use crate::store::{self, Guard, Op, Outcome, Store, Txn};
use fleet_model::cluster::{Enrolment, FORMAT, TokenRecord, TokenUse};
use fleet_model::{Unit, UnknownFields};
use fleet_planner::cluster::admission::{self, Proof, Use};
use fleet_protocol::view::{View, at};

/// A refusal is no place for a longer list.
const NAMED_CLASHES: usize = 50;

/// All that can be refused before the machine has named its units. It writes nothing.
pub fn check(
    store: &dyn Store,
    asked: &Application,
    holds_token: impl FnOnce(),
) -> Answer<Cleared> {
    spend(store, asked)?;
    holds_token();
    admission::check_clock(asked.time, now())?;
    enrolment(store, asked)?;
    if let clashes @ [_, ..] = &crate::secrets::transfer::clashes(store, &asked.secrets)?[..] {
        return Err(Refusal::from(format!(
            "this machine and the cluster both have the secrets {}; remove one of each pair with \
             `fleetctl secret remove`, here or on the cluster",
            clashes.join(", ")
        )));
    }
    let (seats, _) = records::seats(store)?;
    let members = seats.voters().map(|seat| seat.address).collect();
    Ok(Cleared { members })
}

/// Spends the token and enrols the machine, in one transaction.
pub fn admit(store: &dyn Store, asked: &Application, units: &[OwnUnit]) -> Answer<Admitted> {
    check_units(store, units)?;
    let authority = Authority::read(store)?;
    let terms = authority.terms(new_serial()?);
    let subject = Subject {
        id: &asked.machine,
        hostname: &asked.hostname,
        addresses: &asked.names,
        public_key: &asked.public_key,
    };
    let certificate = authority.issue_machine(&subject, &terms)?;
    loop {
        let mut txn = spend(store, asked)?;
        let (mut enrolment, unchanged) = enrolment(store, asked)?;
        enrolment.add(terms.clone());
        txn.guards.push(unchanged);
        (txn.ops).push(records::put(
            &records::enrolment_key(&asked.machine),
            &enrolment,
        ));
        if store.commit(&txn)? != Outcome::Conflict {
            return Ok(Admitted {
                certificate,
                terms,
                spare_serial: enrolment.spare_serial,
                machines_root: authority.machines_root().into(),
                clients_root: authority.clients_root().into(),
                seal: files::text(files::SEAL)?,
                seats: records::seats(store)?.0,
            });
        }
    }
}

/// The transaction that spends the token, if it is good.
fn spend(store: &dyn Store, asked: &Application) -> Answer<Txn> {
    let key = format!("{TOKENS}{}", asked.token);
    let (token, unchanged) = records::get::<TokenRecord>(store, &key)?;
    let secret = digest(asked.secret.as_bytes());
    let attempt = format!("{} {} {}", asked.machine, asked.public_key, asked.attempt);
    let attempt = digest(attempt.as_bytes());
    let proof = Proof {
        digest: &secret,
        attempt: &attempt,
        is_enrolled: records::enrolment(store, &asked.machine)?.0.is_some(),
    };
    let is_new = admission::check_token(token.as_ref(), &proof, now())? == Use::New;
    let spent = |mut token: TokenRecord| -> Op {
        token.used_by.push(TokenUse {
            hostname: asked.hostname.clone(),
            attempt,
            unknown: UnknownFields::default(),
        });
        records::put(&key, &token)
    };
    Ok(Txn {
        ops: Vec::from_iter(token.filter(|_| is_new).map(spent)),
        guards: vec![unchanged],
    })
}

/// The machine's record as it is to be, but for its new certificate.
fn enrolment(store: &dyn Store, asked: &Application) -> Answer<(Enrolment, Guard)> {
    let (old, unchanged) = records::enrolment(store, &asked.machine)?;
    let mut new = Enrolment {
        format: FORMAT,
        hostname: asked.hostname.clone(),
        address: asked.address,
        store: asked.store,
        leaving: false,
        public_key: asked.public_key.clone(),
        certificates: Vec::new(),
        spare_serial: new_serial()?,
        unknown: UnknownFields::default(),
    };
    admission::check_machine(&asked.machine, &new, &records::roster(store)?)?;
    if let Some(old) = old {
        (new.certificates, new.spare_serial) = (old.certificates, old.spare_serial);
        new.unknown = old.unknown;
    }
    Ok((new, unchanged))
}

fn check_units(store: &dyn Store, units: &[OwnUnit]) -> Answer<()> {
    let key = |unit: &OwnUnit| Key::Unit(unit.name.clone());
    let view = View::from(store.read(&Vec::from_iter(units.iter().map(key).map(at)))?);
    let mut clashes = Vec::new();
    for unit in units {
        if let Some(stored) = view.get::<Unit>(&key(unit))?
            && admission::clashes(&unit.name, &stored, |it| digest(&it) == unit.digest)
        {
            clashes.push(unit.name.to_string());
        }
    }
    if clashes.is_empty() {
        return Ok(());
    }
    if clashes.len() > NAMED_CLASHES {
        let more = clashes.split_off(NAMED_CLASHES).len();
        clashes.push(format!("and {more} more"));
    }
    Err(Refusal::from(format!(
        "this machine and the cluster both have {}; destroy one of each pair with `fleetctl \
         destroy`, here or on the cluster",
        clashes.join(", ")
    )))
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self {
            message: format!("{error:#}"),
            try_elsewhere: true,
        }
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}
