//! The snapshot and the unit directory.

use super::credentials;
use crate::log::{self, Topic};
use fleet_generator::{
    Damage, Entry, LATE_DIR, Link, MachineUnits, add_entry, snapshot, write_atomically,
};
use fleet_model::UnitName;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// systemd looks for new unit files only when the time of one of its directories has changed.
const WATCHED: &str = "/run/systemd/system";

pub struct Disk {
    root: PathBuf,
    /// The snapshot file as it was when it was last known to be right.
    stamp: Option<Stamp>,
}

type Stamp = (PathBuf, u64, u64, i64, i64);

impl Disk {
    pub fn open(root: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let mut disk = Self {
            root: root.to_owned(),
            stamp: None,
        };
        let stamp = disk.stamp();
        let loaded = snapshot::load(root);
        match loaded.damage {
            Some(newer @ Damage::NewerFormat { .. }) => {
                return Err(io::Error::new(ErrorKind::Unsupported, newer.to_string()));
            }
            Some(damage) => log::warning(Topic::Agent, damage).send(),
            None => {
                disk.stamp = stamp;
                credentials::sweep(root, loaded.entries.iter());
            }
        }
        Ok((disk, loaded.entries))
    }

    /// Whether nobody has removed or changed the snapshot since it was read or written.
    pub fn is_intact(&self) -> bool {
        self.stamp() == self.stamp
    }

    pub fn save<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> io::Result<()> {
        let path = self.snapshot();
        write_atomically(&path, &snapshot::encode(entries), 0o600).map_err(at(&path))?;
        self.stamp = self.stamp();
        Ok(())
    }

    /// Comes before the snapshot names the entry's files, and with `None` after it no longer does.
    pub fn set_credentials(&self, name: &UnitName, entry: Option<&Entry>) -> io::Result<()> {
        match entry {
            Some(entry) => credentials::write(&self.root, entry),
            None => {
                credentials::remove(&self.root, name);
                Ok(())
            }
        }
    }

    /// Adds a unit's files. [`Self::announce`] must follow.
    pub fn add(&self, entry: &Entry) -> io::Result<()> {
        let directory = under(&self.root, LATE_DIR);
        let mut entry = entry.clone();
        if entry
            .links
            .iter()
            .any(|link| matches!(link, Link::Alias(_)))
        {
            let own = MachineUnits::scan(&self.root);
            entry
                .links
                .retain(|link| !matches!(link, Link::Alias(name) if own.find(name).is_some()));
        }
        add_entry(&entry, &directory).map_err(at(&directory))
    }

    pub fn announce(&self) -> io::Result<()> {
        let path = under(&self.root, WATCHED);
        // The kernel's own timestamps are too coarse to tell two quick additions apart.
        let touched =
            File::open(&path).and_then(|directory| directory.set_modified(SystemTime::now()));
        touched.map_err(at(&path))
    }

    fn snapshot(&self) -> PathBuf {
        snapshot::directory(&self.root).join(snapshot::FILE)
    }

    fn stamp(&self) -> Option<Stamp> {
        let path = self.snapshot();
        let file = fs::metadata(&path).ok()?;
        Some((
            path,
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec(),
        ))
    }
}

pub fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

/// Adds the path to an error.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
