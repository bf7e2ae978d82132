//! This machine's key and certificate, and their renewal.
//!
//! The key stays, so a renewal replaces one file. etcd and the agent read that for each new
//! connection, and nothing has to be restarted.

use super::authority::{Authority, Subject, new_serial};
use super::files::{self, Enrolled};
use super::{now, records};
use crate::hostname;
use crate::log::{self, Topic};
use crate::store::{Outcome, Store, Txn};
use anyhow::{Context, Result};
use fleet_model::UnknownFields;
use fleet_model::cluster::{Enrolment, FORMAT, Issued};
use fleet_planner::cluster::date;
use rcgen::KeyPair;
use std::net::IpAddr;

pub fn key() -> Result<KeyPair> {
    KeyPair::from_pem(&files::text(files::KEY)?)
        .with_context(|| format!("{} is damaged", files::KEY))
}

pub fn public_key(key: &KeyPair) -> String {
    hex::encode(key.public_key_raw())
}

/// Those by which other machines might reach this one.
pub fn addresses() -> Vec<IpAddr> {
    let found = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let ip = |found: nix::ifaddrs::InterfaceAddress| {
        let address = found.address?;
        match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
            (Some(v4), _) if !v4.ip().is_link_local() => Some(IpAddr::from(v4.ip())),
            (_, Some(v6)) if !v6.ip().is_unicast_link_local() => Some(v6.ip().into()),
            _ => None,
        }
    };
    found
        .filter_map(ip)
        .filter(|it| !it.is_loopback())
        .collect()
}

/// What a certificate for the machine at `address` names. A member of etcd accepts a peer only from
/// an address in its certificate, and the kernel may pick any of them as the source.
pub fn names(address: IpAddr) -> Vec<IpAddr> {
    const MOST: usize = 32;
    let others = addresses().into_iter().filter(|it| *it != address);
    [address].into_iter().chain(others).take(MOST).collect()
}

/// The record for the store of what this machine knows of itself.
pub fn enrolment(enrolled: &Enrolled) -> Result<Enrolment> {
    Ok(Enrolment {
        format: FORMAT,
        hostname: hostname::current(),
        address: enrolled.address,
        store: enrolled.store,
        leaving: false,
        public_key: public_key(&key()?),
        certificates: vec![enrolled.certificate.clone()],
        spare_serial: enrolled.spare_serial.clone(),
        unknown: UnknownFields::default(),
    })
}

/// Issues the certificate on the terms that `enrolled` has, and puts it to use.
pub fn certify(authority: &Authority, enrolled: &Enrolled) -> Result<()> {
    prepare(authority, enrolled, &enrolled.certificate).and_then(|()| put_to_use())
}

fn prepare(authority: &Authority, enrolled: &Enrolled, terms: &Issued) -> Result<()> {
    let subject = Subject {
        id: &enrolled.machine,
        hostname: &hostname::current(),
        addresses: &names(enrolled.address),
        public_key: &public_key(&key()?),
    };
    let certificate = authority.issue_machine(&subject, terms)?;
    files::write(files::NEXT_CERTIFICATE, certificate.as_bytes())
}

fn put_to_use() -> Result<()> {
    let renamed = std::fs::rename(files::NEXT_CERTIFICATE, files::CERTIFICATE);
    let synced = renamed.and_then(|()| std::fs::File::open(files::PUBLIC)?.sync_all());
    synced.with_context(|| format!("cannot replace {}", files::CERTIFICATE))
}

/// When the next renewal is due. A certificate with the spare serial number is only a stopgap.
pub fn renewal_due(enrolled: &Enrolled) -> u64 {
    match enrolled.certificate.serial == enrolled.spare_serial {
        true => 0,
        false => enrolled.certificate.renewal_due(),
    }
}

/// The serial number is recorded first, so that no certificate exists which cannot be revoked.
pub fn renew(store: &dyn Store, enrolled: &mut Enrolled) -> Result<()> {
    let authority = Authority::read(store)?;
    let terms = authority.terms(new_serial()?);
    // A disk that takes no certificate must not have the store say that there is one.
    prepare(&authority, enrolled, &terms)?;
    loop {
        let (record, unchanged) = records::enrolment(store, &enrolled.machine)?;
        let mut record = record.context("this machine was removed from the cluster")?;
        record.hostname = hostname::current();
        record.add(terms.clone());
        let txn = Txn {
            guards: vec![unchanged],
            ops: vec![records::put(
                &records::enrolment_key(&enrolled.machine),
                &record,
            )],
        };
        if store.commit(&txn)? != Outcome::Conflict {
            return replace(enrolled, terms);
        }
    }
}

/// Members whose certificates have all expired could never form a store again, and so could never
/// renew them. Each therefore has a copy of the authority, and uses it when renewal is overdue.
pub fn renew_without_store(enrolled: &mut Enrolled) -> Result<()> {
    if now() < enrolled.certificate.renewal_overdue() {
        return Ok(());
    }
    let Some(sealed) = files::json(files::AUTHORITY)? else {
        return Ok(());
    };
    let authority = Authority::open(sealed, &files::text(files::SEAL)?)?;
    let terms = authority.terms(enrolled.spare_serial.clone());
    prepare(&authority, enrolled, &terms)?;
    replace(enrolled, terms)
}

fn replace(enrolled: &mut Enrolled, certificate: Issued) -> Result<()> {
    put_to_use()?;
    enrolled.certificate = certificate;
    enrolled.save()?;
    let until = date(enrolled.certificate.expires_at);
    let message = format!("renewed this machine's certificate until {until}");
    log::info(Topic::Store, message).send();
    Ok(())
}
