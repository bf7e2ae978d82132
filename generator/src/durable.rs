//! Replacing a file so that a crash or a power cut leaves the old contents or the new.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

/// One fixed name, so that the next write clears away what a crash left.
const TEMPORARY: &str = ".fleet.tmp";
/// Counts the writes that could not have that name.
static CONTENDED: AtomicU32 = AtomicU32::new(0);

/// Replaces `path` with `contents`, with exactly the permissions `mode`, and creates the
/// directories above it. When this returns `Ok`, all of that is on the disk.
pub fn write_atomically(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    fill_atomically(path, mode, |file| file.write_all(contents))
}

/// The same, for contents that `fill` writes.
pub fn fill_atomically(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let parent = parent_of(path);
    create_directory(parent)?;
    let directory = File::open(parent)?;
    // The lock gives the fixed name to one writer. None waits for it, since any user who may read
    // the directory can hold it.
    let temporary = match directory.try_lock() {
        Ok(()) => parent.join(TEMPORARY),
        Err(_) => {
            let serial = CONTENDED.fetch_add(1, Ordering::Relaxed);
            parent.join(format!("{TEMPORARY}.{}.{serial}", process::id()))
        }
    };
    let _ = fs::remove_file(&temporary);
    write_synced(&temporary, mode, fill)
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    directory.sync_all()
}

fn write_synced(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    fill(&mut file)?;
    file.sync_all()
}

/// Like `create_dir_all`, but a new directory is only durable once its parent is synced.
fn create_directory(path: &Path) -> io::Result<()> {
    let parent = parent_of(path);
    if path.is_dir() || parent == path {
        return Ok(());
    }
    create_directory(parent)?;
    match fs::create_dir(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(parent)?.sync_all(),
    }
}

fn parent_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
