//! The redb file: its format, and opening it no further than the next call needs.

use super::overlay::Overlay;
use super::{shown_in, start_of};
use crate::store::{Entry, Error, Range, Result, Revision};
use redb::backends::FileBackend;
use redb::{
    Builder, Database, ReadOnlyDatabase, ReadTransaction, ReadableDatabase, ReadableTable,
    TableDefinition,
};
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const FORMAT: u64 = 1;
/// Holds `format` and `revision`. Every later format keeps this table and its `format`.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Each key's revision and value.
const KEYS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("keys");

/// An empty store's revision, as in etcd. 0 stands for "never written".
const FIRST_REVISION: Revision = 1;
/// Enough for the tree's inner pages. The kernel caches the rest, outside the agent's memory.
const CACHE_BYTES: usize = 64 << 10;

type Redb<T> = std::result::Result<T, redb::Error>;

/// A key and its new value; `None` deletes it.
pub type Edit<'a> = (&'a str, Option<&'a [u8]>);

pub struct Disk {
    path: PathBuf,
    /// `None` after an error, which redb gets over only by being opened again.
    handle: Option<Handle>,
    /// redb's own lock lapses between handles.
    lock: File,
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.handle = None;
        // Closing is not enough while a child that is yet to exec shares the descriptor.
        let _ = self.lock.unlock();
    }
}

enum Handle {
    NoFile,
    ReadOnly(ReadOnlyDatabase),
    /// Also only for reading: a file that was not closed, repaired over an [`Overlay`].
    Repaired(Database),
    Writable(Database),
}

pub enum WriteFailure {
    NotWritten(Error),
    /// Reads show the commit, but a power cut may undo it.
    NotSynced(Error),
    /// The file cannot be read to find out which.
    Unreadable(Error),
}

impl Disk {
    pub fn open(path: &Path) -> Result<Self> {
        let lock = private()
            .truncate(false)
            .open(beside(path, ".lock"))
            .map_err(|error| explain(path, error.into()))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => explain(path, redb::Error::DatabaseAlreadyOpen),
            TryLockError::Error(error) => explain(path, error.into()),
        })?;
        let mut disk = Self {
            path: path.to_owned(),
            handle: None,
            lock,
        };
        match disk.number("format")? {
            None | Some(FORMAT) => Ok(disk),
            Some(other) => Err(Error::Refused(format!(
                "{} has format {other}, and this fleetd reads only format {FORMAT}; nothing was \
                 changed. Install the newer fleet-node that wrote it",
                disk.name()
            ))),
        }
    }

    pub fn name(&self) -> String {
        name(&self.path)
    }

    pub fn revision(&mut self) -> Result<Revision> {
        Ok(self.number("revision")?.unwrap_or(FIRST_REVISION))
    }

    pub fn get(&mut self, key: &str) -> Result<Option<Entry>> {
        let found = self.read(&[Range::Key(key.to_owned())])?;
        Ok(found.into_iter().flatten().next())
    }

    /// One list for each range.
    pub fn read(&mut self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>> {
        let found = self.view(|txn| {
            let table = txn.open_table(KEYS)?;
            ranges.iter().map(|range| scan(&table, range)).collect()
        })?;
        Ok(found.unwrap_or_else(|| vec![Vec::new(); ranges.len()]))
    }

    pub fn write(
        &mut self,
        revision: Revision,
        edits: &[Edit],
    ) -> std::result::Result<(), WriteFailure> {
        let database = self
            .take_writable()
            .map_err(|error| WriteFailure::NotWritten(explain(&self.path, error)))?;
        let Err(error) = commit(&database, revision, edits) else {
            self.handle = Some(Handle::Writable(database));
            return Ok(());
        };
        drop(database);

        // The error may have come from the sync, after every byte was written.
        let unknown = Error::UnknownOutcome(format!(
            "{}: {error}; the change may or may not have been saved. Check the disk",
            self.name()
        ));
        Err(match self.revision() {
            Ok(stored) if stored < revision => WriteFailure::NotWritten(explain(&self.path, error)),
            Ok(_) => WriteFailure::NotSynced(unknown),
            Err(_) => WriteFailure::Unreadable(unknown),
        })
    }

    /// `None` if there is no file yet.
    fn number(&mut self, name: &str) -> Result<Option<u64>> {
        self.view(|txn| match txn.open_table(META)?.get(name)? {
            Some(number) => Ok(number.value()),
            None => Err(redb::Error::Corrupted(format!("it records no {name}"))),
        })
    }

    /// `None` if there is no file yet.
    fn view<T>(&mut self, look: impl FnOnce(&ReadTransaction) -> Redb<T>) -> Result<Option<T>> {
        let attempt = || {
            let handle = match self.handle.take() {
                Some(handle) => handle,
                None => open_for_reading(&self.path)?,
            };
            let seen = match &handle {
                Handle::NoFile => None,
                Handle::ReadOnly(database) => Some(look(&database.begin_read()?)?),
                Handle::Repaired(database) | Handle::Writable(database) => {
                    Some(look(&database.begin_read()?)?)
                }
            };
            self.handle = Some(handle);
            Ok(seen)
        };
        attempt().map_err(|error| explain(&self.path, error))
    }

    fn take_writable(&mut self) -> Redb<Database> {
        match self.handle.take() {
            Some(Handle::Writable(database)) => return Ok(database),
            reader => drop(reader),
        }
        if is_blank(&self.path)? {
            create(&self.path)
        } else {
            Ok(builder().open(&self.path)?)
        }
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn open_for_reading(path: &Path) -> Redb<Handle> {
    if is_blank(path)? {
        return Ok(Handle::NoFile);
    }
    // Unchecked, redb may panic on a damaged file or return its damage as data.
    let mut builder = builder();
    builder.set_check_integrity_on_open(true);
    if let Ok(database) = builder.open_read_only(path) {
        return Ok(Handle::ReadOnly(database));
    }
    let file = File::open(path)?;
    // The last writer may have died just before its sync, and what reads show should stay.
    // A disk that cannot sync can still be read, and the next write reports it.
    let _ = file.sync_data();
    let database = builder.create_with_backend(Overlay::new(file)?)?;
    Ok(Handle::Repaired(database))
}

/// Builds the file under another name, since redb refuses one whose creation was cut short.
fn create(path: &Path) -> Redb<Database> {
    let draft = beside(path, ".new");
    let build = || {
        let file = private().truncate(true).open(&draft)?;
        let database = builder().create_with_backend(FileBackend::new(file))?;
        commit(&database, FIRST_REVISION, &[])?;
        fs::rename(&draft, path)?;
        let directory = path.parent().filter(|dir| !dir.as_os_str().is_empty());
        File::open(directory.unwrap_or(Path::new(".")))?.sync_all()?;
        Ok(database)
    };
    build().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// One sync: after a crash, redb tells a whole commit from a torn one by its checksums.
fn commit(database: &Database, revision: Revision, edits: &[Edit]) -> Redb<()> {
    let txn = database.begin_write()?;
    {
        let mut meta = txn.open_table(META)?;
        meta.insert("format", FORMAT)?;
        meta.insert("revision", revision)?;
        let mut keys = txn.open_table(KEYS)?;
        for &(key, value) in edits {
            match value {
                Some(value) => keys.insert(key, (revision, value))?,
                None => keys.remove(key)?,
            };
        }
    }
    Ok(txn.commit()?)
}

fn scan(
    table: &impl ReadableTable<&'static str, (u64, &'static [u8])>,
    range: &Range,
) -> Redb<Vec<Entry>> {
    let mut entries = Vec::new();
    for item in table.range(start_of(range)..)? {
        let (key, stored) = item?;
        let (revision, value) = stored.value();
        match shown_in(range, key.value(), value, revision, None) {
            Some(entry) => entries.push(entry),
            None => break,
        }
    }
    Ok(entries)
}

fn is_blank(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(metadata.is_file() && metadata.len() == 0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn name(path: &Path) -> String {
    format!("embedded store {}", path.display())
}

/// For an error that changed nothing.
fn explain(path: &Path, error: redb::Error) -> Error {
    let name = name(path);
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::Refused(format!(
            "{name} is damaged or is not a fleet store ({cause}). Restore it from a backup, or \
             move it away to start with an empty store"
        ))
    };
    match error {
        redb::Error::Io(error) => match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Error::Full(format!(
                    "{name}: the disk is full: {error}. Nothing was changed; free some space \
                     and try again"
                ))
            }
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => damaged(&error),
            ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                Error::Refused(format!(
                    "{name}: {error}. Its directory must exist, and fleetd must be able to \
                     write there"
                ))
            }
            _ => Error::Unavailable(format!("{name}: {error}")),
        },
        redb::Error::DatabaseAlreadyOpen => Error::Unavailable(format!(
            "{name} is in use by another process; stop the other fleetd"
        )),
        redb::Error::ValueTooLarge(_) => Error::Refused(format!("{name}: {error}")),
        error => damaged(&error),
    }
}
