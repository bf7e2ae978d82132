//! The files in `/run/fleet` on which fleetd's processes take locks.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Whoever can read a file can lock it, and so keep the agent from starting.
const MODE: u32 = 0o600;

pub fn open(path: impl AsRef<Path>) -> io::Result<File> {
    let file = (File::options().append(true).create(true).mode(MODE)).open(path)?;
    // Release 2.0.0 leaves its own readable.
    file.set_permissions(Permissions::from_mode(MODE))?;
    Ok(file)
}
