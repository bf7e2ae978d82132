//! The snapshot and the unit directory.

use super::{credentials, reserve, shipped};
use crate::log::{self, Topic};
use fleet_generator::{
    Damage, Entry, LATE_DIR, Link, MachineUnits, ThisBoot, add_entry, remove_entry, snapshot,
    write_atomically,
};
use fleet_model::UnitName;
use fleet_planner::converge::CREDENTIALS_DIR;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// systemd looks for new unit files only when the time of one of its directories has changed.
const WATCHED: &str = "/run/systemd/system";

/// A trial writes this much more than is needed, so that a disk that is all but full does not
/// make the machine fit and unfit by turns.
const MARGIN: usize = 32 * 1024;
/// No unit has this name, and no directory of credentials.
const TRIAL: &str = ".trial";

pub struct Disk {
    root: PathBuf,
    /// The snapshot file as it was when it was last known to be right.
    stamp: Option<Stamp>,
    /// The size of the last snapshot that could not be written.
    unsaved: usize,
    /// The size of the last credentials that could not be written.
    unwritten: Option<usize>,
}

type Stamp = (PathBuf, u64, u64, i64, i64);

impl Disk {
    pub fn open(root: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let mut disk = Self {
            root: root.to_owned(),
            stamp: None,
            unsaved: 0,
            unwritten: None,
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
                shipped::sweep(root, &loaded.entries);
            }
        }
        credentials::mend(root, &loaded.entries);
        // A failure is left to the unit's next start.
        for entry in loaded.entries.iter().filter(|it| it.ships_files()) {
            let _ = shipped::write(root, entry);
        }
        Ok((disk, loaded.entries))
    }

    /// Whether nobody has removed or changed the snapshot since it was read or written.
    pub fn is_intact(&self) -> bool {
        self.stamp() == self.stamp
    }

    pub fn save<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> io::Result<()> {
        let path = self.snapshot();
        let bytes = snapshot::encode(entries);
        let written = write_atomically(&path, &bytes, 0o600).map_err(at(&path));
        written.inspect_err(|_| self.unsaved = bytes.len())?;
        self.stamp = self.stamp();
        Ok(())
    }

    pub fn write_credentials(&mut self, entry: &Entry) -> io::Result<()> {
        let files = entry.files.values().chain(entry.configs.values());
        let size = files.map(|file| file.len()).sum();
        let written = credentials::write(&self.root, entry);
        let written = written.and_then(|_| shipped::write(&self.root, entry));
        written.inspect_err(|_| self.unwritten = Some(size))
    }

    pub fn remove_credentials(&self, name: &UnitName) {
        credentials::remove(&self.root, name);
        shipped::remove(&self.root, name);
    }

    /// Whether there is room for what last failed.
    pub fn try_writing(&mut self) -> io::Result<()> {
        try_writing(&snapshot::directory(&self.root), self.unsaved)?;
        if let Some(size) = self.unwritten {
            // Their own directory may be the thing that could not be made.
            let credentials = under(&self.root, CREDENTIALS_DIR);
            let nearest = credentials.ancestors().find(|it| it.is_dir());
            try_writing(nearest.unwrap_or(&self.root), size)?;
        }
        (self.unsaved, self.unwritten) = (0, None);
        Ok(())
    }

    pub fn reserve_room(&mut self, entries: &[&Entry]) -> io::Result<()> {
        let sizes = reserve::sizes(&self.root, entries);
        // The snapshot itself must be written while the room is taken.
        reserve::take(&self.root, sizes).inspect_err(|_| self.unsaved = 2 * sizes[0] + sizes[1])
    }

    pub fn release_room(&self) {
        reserve::release(&self.root);
    }

    /// Removes the `old` entries' files, adds the `new` ones', and makes systemd look.
    pub fn change_files(&self, old: &[&Entry], new: &[&Entry]) -> io::Result<()> {
        let directory = under(&self.root, LATE_DIR);
        let names = Vec::from_iter(new.iter().map(|it| it.name.clone()));
        let this_boot = ThisBoot::named(&self.root, &names);
        let removed = old.iter().map(|entry| remove_entry(entry, &directory));
        let added = new.iter().map(|it| self.add(it, &this_boot, &directory));
        // A failure with one unit costs no other its files.
        let changed = removed.chain(added).fold(Ok(()), Result::and);
        changed.map_err(at(&directory)).and(self.announce())
    }

    fn add(&self, entry: &Entry, this_boot: &ThisBoot, directory: &Path) -> io::Result<()> {
        let mut entry = entry.clone();
        this_boot.adjust(&mut entry);
        let is_taken = |name: &UnitName| {
            let own = MachineUnits::named(&self.root, std::slice::from_ref(name));
            own.find(name).is_some()
        };
        (entry.links).retain(|link| !matches!(link, Link::Alias(name) if is_taken(name)));
        add_entry(&entry, directory)
    }

    fn announce(&self) -> io::Result<()> {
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

/// Writes `needed` bytes and a margin to the directory, and removes them.
pub fn try_writing(directory: &Path, needed: usize) -> io::Result<()> {
    let path = directory.join(TRIAL);
    // Zeros would take no room on a file system that compresses.
    let mut bytes = vec![0; needed + MARGIN];
    let _ = File::open("/dev/urandom").and_then(|mut random| random.read_exact(&mut bytes));
    let written = write_atomically(&path, &bytes, 0o600);
    written
        .and_then(|()| fs::remove_file(&path))
        .map_err(at(directory))
}

pub fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

/// Adds the path to an error.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
