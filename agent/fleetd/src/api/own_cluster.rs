//! What the routes of tokens and of credentials have in common.

use super::asked;
use super::context::Api;
use super::set_aside::SetAside;
use crate::cluster::{self, Authority};
use crate::http::access::Caller;
use crate::http::reply::{Failure, Result};
use crate::schema::{decode, format_of};
use crate::store::{Op, Range, Store, Txn};
use fleet_model::cluster::FORMAT;
use serde::de::DeserializeOwned;
use std::net::IpAddr;

/// The store, if the cluster has an authority with which to issue `what`.
pub fn store<'a>(api: &'a Api, what: &str) -> Result<&'a dyn Store> {
    let config = api.shared.config();
    let instead = match config.etcd {
        _ if config.cluster.is_some() => return Ok(&*api.shared.store),
        None => "this machine runs alone; run `fleetd init` here first, which restarts no unit",
        Some(_) => {
            "this one uses an etcd that you run; there, add machines by etcd_servers and clients \
             by api_cafile, as fleet.conf explains"
        }
    };
    Err(Failure::conflict(format!(
        "{what} need a cluster that `fleetd init` has made, and {instead}"
    )))
}

/// The authority, and where a newcomer finds the cluster.
pub fn issuer(store: &dyn Store) -> Result<(Authority, Vec<IpAddr>)> {
    let servers = cluster::servers(store)?;
    if servers.is_empty() {
        return Err(Failure::unavailable(
            "the store lists no machine of the cluster; see `fleetctl health`",
        ));
    }
    Ok((Authority::read(store).map_err(failure)?, servers))
}

pub fn failure(error: anyhow::Error) -> Failure {
    Failure::unavailable(format!("{error:#}"))
}

/// The records under `prefix`, by the rest of their keys.
pub fn list<T: DeserializeOwned>(
    store: &dyn Store,
    prefix: &str,
) -> Result<(Vec<(String, T)>, SetAside)> {
    let (mut records, mut unreadable) = (Vec::new(), Vec::new());
    for entry in store.read(&[Range::Prefix(prefix.into())])?.entries {
        let is_known = format_of(&entry.value).is_some_and(|it| it <= FORMAT);
        match (
            entry.key.strip_prefix(prefix),
            decode(&entry.key, &entry.value),
        ) {
            (Some(name), Ok(record)) if is_known => records.push((name.to_owned(), record)),
            _ => unreadable.push(entry.key),
        }
    }
    Ok((records, unreadable.into_iter().collect()))
}

/// Says whether the key was there. It only deletes, so it works in a full store and on a record
/// that cannot be read.
pub fn revoke(store: &dyn Store, caller: &Caller, key: String, what: &str) -> Result<bool> {
    let is_there = !store.read(&[Range::Key(key.clone())])?.entries.is_empty();
    if is_there {
        let (guards, ops) = (Vec::new(), vec![Op::Delete(key)]);
        store.commit(&Txn { guards, ops })?;
        asked::tell(store, caller, what);
    }
    Ok(is_there)
}
