//! Units' code: the machine's archives and trees, and their records in the store.

pub mod copies;
pub mod fetch;
mod keeper;
pub mod records;
pub mod serve;
mod sweep;

pub use keeper::{Keeper, set_needed, wake};

use crate::cluster::files;
use crate::config::Config;
use fleet_helper::artifact::layout::Layout;
use fleet_helper::artifact::peer::{Identity, Peer};
use fleet_model::Machine;
use fleet_model::artifact::Artifact;
use fleet_model::assets::ARTIFACTS_DIR;
use fleet_model::cluster::API_PORT;
use std::net::SocketAddr;
use std::path::Path;

pub fn layout() -> Layout<'static> {
    Layout(Path::new(ARTIFACTS_DIR))
}

pub fn is_unpacked(artifact: &Artifact) -> bool {
    layout().tree(&artifact.tree()).is_dir()
}

/// The agent's sandbox cannot make the folder, and `StateDirectory=` would close it to other users.
pub fn create_folder() -> std::io::Result<()> {
    std::fs::create_dir_all(ARTIFACTS_DIR)
}

/// How this machine is known to others, if it has TLS.
pub fn identity(config: &Config) -> Option<Identity> {
    match (&config.cluster, &config.api_tls) {
        (Some(_), _) => Some(Identity {
            authority: files::MACHINES_ROOT.into(),
            certificate: files::CERTIFICATE.into(),
            key: files::KEY.into(),
        }),
        (None, tls) => tls.as_ref().map(|it| Identity {
            authority: it.ca_file.clone(),
            certificate: it.cert_file.clone(),
            key: it.key_file.clone(),
        }),
    }
}

/// Where other machines can ask this one, whose address is `ip` and whose API has `socket`.
pub fn address(config: &Config, ip: &str, socket: Option<SocketAddr>) -> Option<SocketAddr> {
    if let Some(address) = config.cluster {
        return Some(SocketAddr::new(address, API_PORT));
    }
    let socket = socket.filter(|_| config.api_tls.is_some() && config.etcd.is_some())?;
    match socket.ip().is_unspecified() {
        true => Some(SocketAddr::new(ip.parse().ok()?, socket.port())),
        false => Some(socket),
    }
}

pub fn peer(machine: &Machine) -> Option<Peer> {
    Some(Peer {
        address: machine.serves_artifacts?,
        hostname: machine.hostname.clone(),
    })
}
