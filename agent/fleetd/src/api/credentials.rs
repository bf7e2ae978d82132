//! Issuing, listing and revoking the credentials of `fleetctl`. `http::credential` lets them in.

use super::context::{Api, Call};
use super::own_cluster::{self, failure};
use super::{asked, decode};
use crate::cluster::authority::{digest, new_serial};
use crate::cluster::{Authority, now, records};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{ACCESS, access_key};
use crate::store::{Outcome, Store, Txn};
use fleet_model::access::{
    CredentialRecord, Credentials, IssuedCredential, LONGEST_LIFE, ListedCredential, NewCredential,
    RevokeCredential,
};
use fleet_model::cluster::{API_PORT, FORMAT, Issued, url};
use fleet_planner::access::is_expired;
use hyper::StatusCode;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const WHAT: &str = "credentials";

pub fn add(api: &Api, call: Call) -> Result<Response> {
    let store = own_cluster::store(api, WHAT)?;
    let request: NewCredential = decode::naming(&call.body)?;
    request.check().map_err(Failure::bad)?;
    let (authority, servers) = own_cluster::issuer(store)?;
    Ok(reply::json(&IssuedCredential {
        certificate: store_new(store, &call.caller, &authority, request)?,
        endpoints: servers.into_iter().map(|it| url(it, API_PORT)).collect(),
        authority: authority.machines_root().to_owned(),
    }))
}

/// Returns the certificate.
pub(super) fn store_new(
    store: &dyn Store,
    caller: &Caller,
    authority: &Authority,
    request: NewCredential,
) -> Result<String> {
    let (name, created_at) = (&request.name, now());
    let taken = || {
        Failure::conflict(format!(
            "the credential {name} exists; choose another name, or first run `fleetctl access \
             revoke {name}`"
        ))
    };
    let (earlier, unchanged) = records::get(store, &access_key(name))?;
    if earlier.is_some_and(|it| !is_expired(&it, created_at)) {
        return Err(taken());
    }
    let expires_at = request.expires_in_sec.map(|life| created_at + life);
    let sign = || {
        let terms = Issued {
            serial: new_serial()?,
            issued_at: created_at,
            expires_at: expires_at.unwrap_or(created_at + LONGEST_LIFE),
            unknown: Default::default(),
        };
        let pem = authority.issue_client(name, &request.public_key, &terms)?;
        Ok((
            digest(&CertificateDer::from_pem_slice(pem.as_bytes())?),
            pem,
        ))
    };
    let (fingerprint, certificate) = sign().map_err(failure)?;
    let record = CredentialRecord {
        format: FORMAT,
        role: request.role.to_string(),
        units: request.units,
        fingerprint,
        expires_at,
        created_at,
        created_by: caller.name(),
        unknown: Default::default(),
    };
    let what = format!("add the credential {name} with the role {}", record.role);
    let txn = Txn {
        guards: vec![unchanged],
        ops: vec![
            records::put(&access_key(name), &record),
            asked::note(&record.created_by, &what, []),
        ],
    };
    if store.commit(&txn)? == Outcome::Conflict {
        return Err(taken());
    }
    caller.asked(what).send();
    Ok(certificate)
}

pub fn list(api: &Api, _: Call) -> Result<Response> {
    let (all, set_aside) = own_cluster::list(own_cluster::store(api, WHAT)?, ACCESS)?;
    let listed = |(name, record): (String, CredentialRecord)| ListedCredential {
        name,
        expired: is_expired(&record, now()),
        role: record.role,
        units: record.units,
        fingerprint: record.fingerprint,
        expires_at: record.expires_at,
        created_at: record.created_at,
        created_by: record.created_by,
    };
    let credentials = all.into_iter().map(listed).collect();
    Ok(set_aside.warn(reply::json(&Credentials { credentials })))
}

pub fn revoke(api: &Api, call: Call) -> Result<Response> {
    let store = own_cluster::store(api, WHAT)?;
    let RevokeCredential { name } = decode::naming(&call.body)?;
    let what = format!("revoke the credential {name}");
    match own_cluster::revoke(store, &call.caller, access_key(&name), &what)? {
        true => Ok(reply::empty(StatusCode::NO_CONTENT)),
        false => Err(Failure::not_found(format!(
            "no credential is named {name:?}; see `fleetctl access list`"
        ))),
    }
}
