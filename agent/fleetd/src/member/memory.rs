//! What the machine keeps on its own disk about the store that it belongs to.

use crate::log::{self, Topic};
use crate::schema::format_of;
use crate::store::Lease;
use fleet_generator::write_atomically;
use fleet_model::MachineId;
use fleet_planner::trust::Membership;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    format: u32,
    machine: Option<MachineId>,
    #[serde(flatten)]
    pub membership: Membership,
    /// Lets the machine take its presence over after a reboot, before that lease has lapsed.
    pub lease: Option<Lease>,
}

pub struct Memory {
    path: PathBuf,
    on_disk: Remembered,
    pub now: Remembered,
}

impl Memory {
    pub fn open(path: PathBuf, id: &MachineId) -> io::Result<Self> {
        let bytes = std::fs::read(&path);
        if let Ok(bytes) = &bytes
            && let Some(format) = format_of(bytes).filter(|format| *format > FORMAT)
        {
            let path = path.display();
            let message = format!("{path} has the newer format {format}; upgrade fleet-node");
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        let read = bytes.and_then(|bytes| Ok(serde_json::from_slice::<Remembered>(&bytes)?));
        let on_disk = read.unwrap_or_else(|error| {
            // A machine that holds units and remembers nothing goes on hold, which is safe.
            if error.kind() != ErrorKind::NotFound {
                log::warning(
                    Topic::Agent,
                    format_args!("ignoring {}: {error}", path.display()),
                )
                .send();
            }
            Remembered::default()
        });
        let mut now = on_disk.clone();
        // The disk was cloned, or the id changed. The receipt and the lease are another machine's.
        if now.machine.replace(id.clone()).as_ref() != Some(id) {
            (now.membership.receipt, now.lease) = (0, None);
        }
        now.format = FORMAT;
        Ok(Self { path, on_disk, now })
    }

    pub fn is_saved(&self) -> bool {
        self.now == self.on_disk
    }

    pub fn save(&mut self) -> io::Result<()> {
        if !self.is_saved() {
            let written = write_atomically(&self.path, &serde_json::to_vec(&self.now)?, 0o600);
            written.map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
            })?;
            self.on_disk = self.now.clone();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
