//! Room on the disk that is kept for a new version while the old one stops.

use super::disk::{at, under};
use fleet_generator::{Entry, snapshot};
use fleet_planner::converge::CREDENTIALS_DIR;
use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const FILE: &str = ".reserve";
/// What a file or a directory may take beyond its bytes.
const BLOCK: usize = 4096;

/// The snapshot may be on another file system than the credentials.
fn paths(root: &Path) -> [PathBuf; 2] {
    let credentials = under(root, CREDENTIALS_DIR).with_file_name(".reserve-credentials");
    [snapshot::directory(root).join(FILE), credentials]
}

/// The room for a snapshot that has these entries too, and for their credentials.
pub fn sizes(root: &Path, entries: &[&Entry]) -> [usize; 2] {
    let now = fs::metadata(snapshot::directory(root).join(snapshot::FILE));
    let snapshot = now.map_or(0, |it| it.len() as usize) + snapshot::encode(entries.to_vec()).len();
    let files =
        (entries.iter()).flat_map(|entry| entry.files.values().chain(entry.configs.values()));
    let credentials = files.map(|base64| base64.len() + 2 * BLOCK).sum();
    [snapshot + BLOCK, credentials]
}

pub fn take(root: &Path, sizes: [usize; 2]) -> io::Result<()> {
    let sizes = paths(root).into_iter().zip(sizes);
    let mut needed = sizes.filter(|(_, size)| *size > 0);
    let taken = needed.try_for_each(|(path, size)| allocate(&path, size).map_err(at(&path)));
    taken.inspect_err(|_| release(root))
}

fn allocate(path: &Path, size: usize) -> io::Result<()> {
    // Where the file system has no such call, libc reads and writes each block.
    let mut options = File::options();
    let file = options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    match posix_fallocate(file, 0, size as i64) {
        // It can keep no room, which is no reason to refuse updates.
        Err(Errno::EOPNOTSUPP | Errno::EINVAL) => Ok(()),
        other => Ok(other?),
    }
}

pub fn release(root: &Path) {
    for path in paths(root) {
        let _ = fs::remove_file(path);
    }
}
