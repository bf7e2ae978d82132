//! Keeps the snapshot where the generator can read it at boot, which is before `/var` is mounted.

use super::start;
use anyhow::{Context, Result, ensure};
use fleet_generator::snapshot::{self, EARLY_DIRECTORY, FILE, USUAL_DIRECTORY};
use fleet_generator::{BootView, Damage, fstab_mounts_late, write_atomically};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// Why [`move_snapshot`] failed, for the agent that starts after it.
const FAILURE: &str = "/run/fleet/snapshot-unmoved";

/// What tells whether a boot can read a directory.
struct Mounts {
    now: BootView,
    at_boot: Option<BootView>,
    /// fstab knows of a disk that no boot has mounted yet.
    usual_in_fstab: bool,
}

impl Mounts {
    fn read() -> io::Result<Self> {
        let fstab = fs::read("/etc/fstab").unwrap_or_default();
        Ok(Self {
            now: BootView::now()?,
            at_boot: BootView::recorded(),
            usual_in_fstab: fstab_mounts_late(&String::from_utf8_lossy(&fstab), &usual()),
        })
    }

    /// A machine that keeps its state in memory is meant to boot with no units.
    fn usual_is_late(&self) -> bool {
        let moved = |then: &BootView| then.usual != self.now.usual;
        !self.now.usual.is_volatile()
            && (self.usual_in_fstab || self.at_boot.as_ref().is_some_and(moved))
    }

    fn early_is_late(&self) -> bool {
        (self.at_boot.as_ref()).is_some_and(|then| then.early != self.now.early)
    }
}

/// `ExecStartPre=`, outside the agent's sandbox, which has no way to create a directory in `/etc`.
pub fn move_snapshot() -> Result<()> {
    let _lock = start::sole_agent()?;
    let _ = fs::remove_file(FAILURE);
    let moved = move_if_needed().inspect_err(|error| {
        let _ = fs::write(FAILURE, format!("{error:#}"));
    });
    moved.with_context(|| format!("cannot move the snapshot to {}", early().display()))
}

fn move_if_needed() -> Result<()> {
    let (usual, early) = (usual(), early());
    if !early.is_dir() {
        let mounts = Mounts::read().context("cannot read the table of mounts")?;
        if !mounts.usual_is_late() {
            return Ok(());
        }
        ensure!(!mounts.now.early.is_volatile(), "a boot empties it");
        ensure!(!mounts.early_is_late(), "it is mounted late too");
    } else if !usual.join(FILE).exists() {
        return Ok(());
    }
    transfer(&usual, &early)
}

/// At every instant, the first of the two files that the generator finds is the whole snapshot.
fn transfer(usual: &Path, early: &Path) -> Result<()> {
    let (old, new) = (usual.join(FILE), early.join(FILE));
    if !new.exists() {
        let bytes = match fs::read(&old) {
            // With no file in `/etc`, a boot would read what the mount hides.
            Err(error) if error.kind() == ErrorKind::NotFound => snapshot::encode([]),
            read => read.with_context(|| old.display().to_string())?,
        };
        if let Some(newer @ Damage::NewerFormat { .. }) = snapshot::decode(&bytes).damage {
            anyhow::bail!("{newer}");
        }
        match early.is_dir() {
            true => write_atomically(&new, &bytes, 0o600)?,
            false => create_with(early, &bytes)?,
        }
        let message = format_args!("the snapshot is now kept in {}", early.display());
        crate::log::info(crate::log::Topic::Agent, message).send();
    }
    // Left behind, it would bring old units back if the new file were ever lost.
    match fs::remove_file(&old) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| old.display().to_string()),
    }
}

/// The directory appears with its file or not at all. The agent writes there as soon as it exists,
/// and a full disk would then stop a machine that had worked.
fn create_with(directory: &Path, bytes: &[u8]) -> io::Result<()> {
    let (draft, parent) = (
        directory.with_extension("new"),
        directory.with_file_name(""),
    );
    let _ = fs::remove_dir_all(&draft);
    fs::create_dir_all(&parent)?;
    DirBuilder::new().mode(0o700).create(&draft)?;
    write_atomically(&draft.join(FILE), bytes, 0o600)
        .and_then(|()| fs::rename(&draft, directory))
        .inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
    File::open(parent)?.sync_all()
}

/// Why the next boot would not find the snapshot, if it would not.
pub fn boot_trouble() -> Option<String> {
    let (mounts, early) = (Mounts::read().ok()?, early());
    let late = |directory: &Path| {
        let directory = directory.display();
        format!("{directory} is mounted after the generators have run")
    };
    if early.is_dir() && mounts.early_is_late() {
        return Some(late(&early));
    }
    // An empty directory there takes over only with the first write.
    let in_use = early.is_dir() && (early.join(FILE).exists() || !usual().join(FILE).exists());
    if in_use || !mounts.usual_is_late() {
        return None;
    }
    let cause = fs::read_to_string(FAILURE)
        .unwrap_or_else(|_| "fleet.service has not run `fleetd prepare`".into());
    let (late, early) = (late(&usual()), early.display());
    Some(format!("{late}, and cannot be moved to {early}: {cause}"))
}

fn usual() -> PathBuf {
    Path::new("/").join(USUAL_DIRECTORY)
}

fn early() -> PathBuf {
    Path::new("/").join(EARLY_DIRECTORY)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The two directories, of which the usual one has a snapshot with this text.
    fn machine(text: &[u8]) -> (tempfile::TempDir, PathBuf, PathBuf) {
        let root = tempfile::tempdir().unwrap();
        let [usual, early] = [USUAL_DIRECTORY, EARLY_DIRECTORY].map(|it| root.path().join(it));
        write_atomically(&usual.join(FILE), text, 0o600).unwrap();
        (root, usual, early)
    }

    #[test]
    fn a_move_that_was_cut_short_is_finished() {
        let (_root, usual, early) = machine(b"current");
        write_atomically(&early.with_extension("new").join(FILE), b"cur", 0o600).unwrap();
        transfer(&usual, &early).unwrap();
        assert_eq!(fs::read(early.join(FILE)).unwrap(), b"current");
        assert!(!usual.join(FILE).exists() && !early.with_extension("new").exists());
    }

    #[test]
    fn a_copy_that_was_left_behind_replaces_nothing() {
        let (_root, usual, early) = machine(b"stale");
        write_atomically(&early.join(FILE), b"current", 0o600).unwrap();
        transfer(&usual, &early).unwrap();
        assert_eq!(fs::read(early.join(FILE)).unwrap(), b"current");
        assert!(!usual.join(FILE).exists());
    }

    #[test]
    fn a_move_that_fails_changes_nothing() {
        let (_root, usual, early) = machine(b"current");
        write_atomically(&early, b"no directory", 0o600).unwrap();
        transfer(&usual, &early).unwrap_err();
        assert_eq!(fs::read(usual.join(FILE)).unwrap(), b"current");
        assert!(!early.with_extension("new").exists());
    }
}
