//! What a machine keeps on its disk about its cluster.
//!
//! The machine belongs to the cluster from the moment that [`ENROLLED`] exists, and all else is
//! written before that.

use crate::store::EtcdSettings;
use anyhow::{Context, Result, ensure};
use fleet_model::cluster::{CLIENT_PORT, FORMAT, Issued, url};
use fleet_model::{MachineId, UnknownFields};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;

pub const FOLDER: &str = "/var/lib/fleet/cluster";
pub const ENROLLED: &str = "/var/lib/fleet/cluster/enrolled.json";
pub const KEY: &str = "/var/lib/fleet/cluster/machine.key";
pub const SEAL: &str = "/var/lib/fleet/cluster/seal.key";
/// A copy of the store's record, on a machine with a seat.
pub const AUTHORITY: &str = "/var/lib/fleet/cluster/authority.json";
/// The settings of `fleet-etcd.service`, which runs only while they exist.
pub const ETCD_SETTINGS: &str = "/var/lib/fleet/cluster/etcd.env";
/// What those were before `fleetd restore`, until it has put a new store in their place.
pub const REPLACED_SETTINGS: &str = "/var/lib/fleet/cluster/etcd.env.replaced";
/// etcd sees this folder, and reads the files in it anew for each connection.
pub const PUBLIC: &str = "/var/lib/fleet/cluster/public";
pub const MACHINES_ROOT: &str = "/var/lib/fleet/cluster/public/ca.pem";
pub const CLIENTS_ROOT: &str = "/var/lib/fleet/cluster/public/client-ca.pem";
pub const CERTIFICATE: &str = "/var/lib/fleet/cluster/public/machine.pem";
/// A renewed one, until the store has its serial number.
pub const NEXT_CERTIFICATE: &str = "/var/lib/fleet/cluster/public/next.pem";
pub const REVOKED: &str = "/var/lib/fleet/cluster/public/revoked.crl";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolled {
    pub format: u32,
    pub machine: MachineId,
    pub address: IpAddr,
    /// It may be given a seat in the store.
    pub store: bool,
    /// As in the store's record of the seats.
    pub generation: u64,
    /// The addresses of etcd's voting members, as last known.
    pub members: Vec<IpAddr>,
    pub certificate: Issued,
    pub spare_serial: String,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Enrolled {
    pub fn load() -> Result<Option<Self>> {
        json(ENROLLED)
    }

    pub fn save(&self) -> Result<()> {
        write_json(ENROLLED, self)
    }

    pub fn check_owner(&self, id: &MachineId) -> Result<(), String> {
        if self.machine == *id {
            return Ok(());
        }
        Err(format!(
            "this machine joined its cluster with the id {}, and now has the id {id}, as a copy of \
             a disk would; run `fleetd leave --force`, and join again",
            self.machine
        ))
    }

    pub fn etcd(&self) -> EtcdSettings {
        etcd_at(&self.members, self.address)
    }
}

/// How the machine at `own` reaches these members.
pub fn etcd_at(members: &[IpAddr], own: IpAddr) -> EtcdSettings {
    let mut members = members.to_vec();
    members.sort_by_key(|member| *member != own);
    EtcdSettings {
        endpoints: members.iter().map(|it| url(*it, CLIENT_PORT)).collect(),
        ca_file: Some(MACHINES_ROOT.into()),
        cert_file: Some(CERTIFICATE.into()),
        key_file: Some(KEY.into()),
        own: true,
        ..EtcdSettings::default()
    }
}

pub fn text(path: &str) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

/// `None` if there is no such file.
pub fn json<T: DeserializeOwned>(path: &str) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {path}"))?,
    };
    let format = crate::schema::format_of(&bytes).unwrap_or(FORMAT);
    ensure!(
        format <= FORMAT,
        "{path} has the newer format {format}; upgrade fleet-node"
    );
    serde_json::from_slice(&bytes)
        .with_context(|| format!("{path} is damaged; run `fleetd leave --force`, and join again"))
}

/// Writes what all machines of a cluster have in common.
pub fn write_trust(machines_root: &str, clients_root: &str, seal: &str) -> Result<()> {
    write(MACHINES_ROOT, machines_root.as_bytes())?;
    write(CLIENTS_ROOT, clients_root.as_bytes())?;
    write(SEAL, seal.as_bytes())
}

pub fn write_json(path: &str, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value)?)
}

/// Only root may read the file, unless it is in [`PUBLIC`].
pub fn write(path: &str, contents: &[u8]) -> Result<()> {
    let mode = if path.starts_with(PUBLIC) {
        0o644
    } else {
        0o600
    };
    fleet_generator::write_atomically(Path::new(path), contents, mode)
        .with_context(|| format!("cannot write {path}"))
}

pub fn remove(path: &str) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {path}")),
    }
}
