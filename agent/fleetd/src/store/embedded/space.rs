//! Whether the disk under the store has room for the next write.

use crate::store::{Error, Result};
use nix::sys::statvfs::statvfs;
use std::path::{Path, PathBuf};

/// With less than this, even a small commit may not fit.
const LEAST_FREE_BYTES: u64 = 64 << 10;

pub struct Space {
    folder: PathBuf,
    /// The error of the last write if it found no room, and how much was free then. A quota or a
    /// large write can do that on a disk that does not look full.
    refusal: Option<(String, Option<u64>)>,
}

impl Space {
    pub fn beside(file: &Path) -> Self {
        let folder = file.parent().filter(|dir| !dir.as_os_str().is_empty());
        Self {
            folder: folder.unwrap_or(Path::new(".")).to_owned(),
            refusal: None,
        }
    }

    pub fn note_success(&mut self) {
        self.refusal = None;
    }

    pub fn note_failure(&mut self, error: &Error) {
        if let Error::Full(message) = error {
            self.refusal = Some((message.clone(), self.free()));
        }
    }

    /// Fails if the last write found no room, and none has been made since.
    pub fn check(&self) -> Result<()> {
        match &self.refusal {
            Some((message, free)) if self.free() <= *free => Err(Error::Full(message.clone())),
            _ => Ok(()),
        }
    }

    /// Why writes fail or are about to, for people.
    pub fn shortage(&self) -> Option<String> {
        let low = self.free().is_some_and(|free| free < LEAST_FREE_BYTES);
        (low || self.check().is_err()).then(|| {
            let folder = self.folder.display();
            format!("the disk is full, so the store in {folder} takes no writes; free some space")
        })
    }

    /// Counts the blocks that are kept for root, as the agent is root. `None` if the file system
    /// does not tell.
    fn free(&self) -> Option<u64> {
        let disk = statvfs(&self.folder).ok().filter(|it| it.blocks() > 0)?;
        let bytes = u128::from(disk.blocks_free()) * u128::from(disk.fragment_size());
        bytes.try_into().ok()
    }
}
