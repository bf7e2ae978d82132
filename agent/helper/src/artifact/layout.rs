//! The folders below `/var/lib/fleet-artifacts`. Format 1: another would use other names.
//!
//! What is in [`ARCHIVES`] and [`TREES`] got there by a rename, verified, whole and on the disk.

use fleet_archive::Digest;
use fleet_model::artifact::Sha256;
use nix::sys::statvfs::statvfs;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// By SHA-256.
pub const ARCHIVES: &str = ".archives";
/// What they unpack to.
pub const TREES: &str = ".trees";
/// What is being received, unpacked or removed.
const WORK: &str = ".work";
/// An archive must leave this much of the disk to the snapshot, and to the units that run.
const MARGIN: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub struct Layout<'a>(pub &'a Path);

/// A folder for one job, which lasts as long as this value or, after a crash, until it is next taken.
pub struct Work {
    pub path: PathBuf,
    _lock: File,
}

impl Layout<'_> {
    pub fn archive(self, sha256: Sha256) -> PathBuf {
        self.0.join(ARCHIVES).join(sha256.to_string())
    }

    pub fn tree(self, name: &str) -> PathBuf {
        self.0.join(TREES).join(name)
    }

    /// The names in one of the folders.
    pub fn list(self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(self.0.join(folder)).into_iter().flatten();
        Vec::from_iter(files.filter_map(|it| it.ok()?.file_name().into_string().ok()))
    }

    /// Waits for whoever has the folder of this name.
    pub fn work(self, name: &str) -> io::Result<Work> {
        let at_root = |error: io::Error| {
            io::Error::new(error.kind(), format!("{}: {error}", self.0.display()))
        };
        self.take_work(name).map_err(at_root)
    }

    fn take_work(self, name: &str) -> io::Result<Work> {
        for (folder, mode) in [(ARCHIVES, 0o700), (TREES, 0o711), (WORK, 0o700)] {
            if !self.0.join(folder).is_dir() {
                (DirBuilder::new().recursive(true).mode(mode)).create(self.0.join(folder))?;
                File::open(self.0)?.sync_all()?;
            }
        }
        let path = self.0.join(WORK).join(name);
        loop {
            fs::create_dir_all(&path)?;
            let lock = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            lock.lock()?;
            if !is_at(&lock, &path) {
                continue;
            }
            if fs::read_dir(&path)?.next().is_none() {
                return Ok(Work { path, _lock: lock });
            }
            fs::remove_dir_all(&path)?;
        }
    }

    /// Removes what jobs have left that were cut short.
    pub fn clear_work(self) {
        for name in self.list(WORK) {
            let path = self.0.join(WORK).join(name);
            let Ok(lock) = File::open(&path) else {
                continue;
            };
            if !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && is_at(&lock, &path) {
                let _ = fs::remove_dir_all(path);
            }
        }
    }

    /// The bytes that may be written. A file system that states no size has no limit.
    pub fn room(self) -> io::Result<u64> {
        let space = statvfs(self.0)?;
        Ok(match space.blocks() {
            0 => u64::MAX,
            _ => (space
                .blocks_available()
                .saturating_mul(space.fragment_size()))
            .saturating_sub(MARGIN),
        })
    }

    /// Refuses what would fill the disk.
    pub fn check_room(self, bytes: u64) -> io::Result<()> {
        match self.room()? {
            room if room > bytes => Ok(()),
            room => Err(self.too_full(room)),
        }
    }

    pub fn too_full(self, room: u64) -> io::Error {
        let message = format!(
            "it needs more than the {} MiB that {} can spare; make room there",
            room >> 20,
            self.0.display(),
        );
        io::Error::new(ErrorKind::StorageFull, message)
    }

    /// Makes a file that [`Work::receive`] has verified the archive.
    pub fn keep(self, file: &Path, sha256: Sha256) -> io::Result<()> {
        File::open(file)?.sync_all()?;
        fs::rename(file, self.archive(sha256))?;
        File::open(self.0.join(ARCHIVES))?.sync_all()
    }
}

/// The last holder of the lock may have removed the folder.
fn is_at(folder: &File, path: &Path) -> bool {
    let inodes = [folder.metadata(), path.metadata()].map(|it| it.ok().map(|it| it.ino()));
    inodes[0].is_some() && inodes[0] == inodes[1]
}

impl Work {
    /// Writes all of `from` to a file here. The error is `InvalidData` if it has another SHA-256.
    pub fn receive(&self, from: impl Read, sha256: Sha256) -> io::Result<(PathBuf, Digest)> {
        let path = self.path.join("received");
        let digest = Digest::copy(from, File::create(&path)?)?;
        if digest.sha256 == sha256 {
            return Ok((path, digest));
        }
        let message = format!("its SHA-256 is {}, and not {sha256}", digest.sha256);
        Err(io::Error::new(ErrorKind::InvalidData, message))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
