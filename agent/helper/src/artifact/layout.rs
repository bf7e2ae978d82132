//! The folders below `/var/lib/fleet-artifacts`. What is in the first two is whole and on the disk.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Archives that have been verified, by SHA-256.
pub const ARCHIVES: &str = ".archives";
/// What they unpack to.
pub const TREES: &str = ".trees";
/// What is being received, unpacked or removed. Each is locked by whoever works on it.
pub const WORK: &str = ".work";

pub fn create(root: &Path) -> io::Result<()> {
    for (name, mode) in [(ARCHIVES, 0o700), (TREES, 0o711), (WORK, 0o700)] {
        if !root.join(name).is_dir() {
            (DirBuilder::new().recursive(true).mode(mode)).create(root.join(name))?;
            fs::File::open(root)?.sync_all()?;
        }
    }
    Ok(())
}
