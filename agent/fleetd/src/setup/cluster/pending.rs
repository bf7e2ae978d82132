//! The note that a command has begun, and the removal of what it left if it did not get far.

use crate::cluster::files::{self, Enrolled};
use crate::cluster::{authority, etcd_unit};
use crate::system::{SERVICE, remove, systemctl};
use anyhow::{Context, Result, bail};
use fleet_model::cluster::FORMAT;
use serde::{Deserialize, Serialize};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

const FILE: &str = "/var/lib/fleet/cluster/pending.json";
pub const SOCKET: &str = "fleet-cluster.socket";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pending {
    Init,
    /// `attempt` is as in [`crate::cluster::wire::Application`].
    Join {
        attempt: String,
    },
    /// `backup` is the checksum of the file.
    Restore {
        backup: String,
        generation: u64,
    },
    /// The cluster has yet to be told, if it can be.
    Leave {
        tell: Option<Box<Enrolled>>,
    },
}

#[derive(Serialize, Deserialize)]
struct Note<T> {
    format: u32,
    command: T,
}

impl Pending {
    pub fn load() -> Result<Option<Self>> {
        Ok(files::json::<Note<Self>>(FILE)?.map(|note| note.command))
    }

    /// For the commands that bring a machine into a cluster.
    pub fn load_unless_leaving() -> Result<Option<Self>> {
        match Self::load()? {
            Some(Self::Leave { .. }) => bail!("`fleetd leave` was interrupted; run it again first"),
            other => Ok(other),
        }
    }

    pub fn save(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(files::FOLDER)?;
        let (format, command) = (FORMAT, self);
        files::write_json(FILE, &Note { format, command })
    }

    pub fn new_attempt() -> Result<String> {
        authority::random(16)
    }

    pub fn clear() -> Result<()> {
        files::remove(FILE)
    }
}

/// Has the machine serve the cluster from the agent's next start on.
pub fn enable_units() -> Result<()> {
    systemctl(&["enable", "--quiet", SERVICE, SOCKET, etcd_unit::UNIT]).map(drop)
}

pub fn disable_units() -> Result<()> {
    systemctl(&["disable", "--quiet", "--now", SOCKET, etcd_unit::UNIT]).map(drop)
}

/// Undoes a command that has not put the machine in a cluster.
pub fn discard() -> Result<()> {
    remove(&Path::new(files::FOLDER).with_extension("old"))?;
    if Path::new(files::ENROLLED).exists() || !Path::new(files::FOLDER).exists() {
        return Ok(());
    }
    let had_socket = systemctl(&["is-active", "--quiet", SOCKET]).is_ok();
    disable_units()?;
    etcd_unit::undo_replacement()?;
    etcd_unit::stop()?;
    if had_socket {
        // It has the port for as long as it runs.
        systemctl(&["try-restart", SERVICE])?;
    }
    forget_cluster()
}

/// Removes the machine's key, with all else that it has of a cluster but etcd's data.
pub fn forget_cluster() -> Result<()> {
    // It goes only if it is empty.
    let _ = std::fs::remove_dir(etcd_unit::STATE);
    // All at once, or the note might outlast the files that a second run needs.
    let doomed = Path::new(files::FOLDER).with_extension("old");
    remove(&doomed)?;
    std::fs::rename(files::FOLDER, &doomed).context(files::FOLDER)?;
    remove(&doomed)
}
