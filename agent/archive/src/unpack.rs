//! Unpacks a tar archive from anyone into an empty folder, which nobody else writes to.
//!
//! Only files, folders and links come out. They belong to whoever runs this, anyone may read them,
//! and no file may be written.

use crate::paths::{check_link, inside};
use crate::{BUFFER, at, refusal};
use fleet_model::limits;
use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use tar::{Archive, Entry, EntryType};

/// Bytes before one entry's content. The tar crate holds a long name or an extension in memory.
const HEADERS: u64 = 1 << 20;
const CUT_SHORT: &str = "the archive is cut short; pack it again";

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bytes: limits::UNPACKED,
            entries: limits::ARTIFACT_ENTRIES,
        }
    }
}

/// The archive may be compressed with gzip or zstd.
pub fn unpack(archive: impl Read, folder: &Path, limits: Limits) -> io::Result<()> {
    let allowance = Cell::new(HEADERS);
    let mut archive = Archive::new(Rationed {
        inner: decompressed(archive)?,
        allowance: &allowance,
        has_ended: false,
    });
    let mut tree = Tree {
        root: folder,
        limits,
        bytes: 0,
        entries: 0,
        last_parent: PathBuf::new(),
    };
    let damaged = |error| {
        refusal(format!(
            "it is no whole tar archive ({error}); pack it again"
        ))
    };
    for entry in archive.entries()? {
        let mut entry = entry.map_err(damaged)?;
        tree.count(entry.size())?;
        allowance.set(u64::MAX);
        tree.add(&mut entry)?;
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(HEADERS);
    }
    // The tar crate takes the end of the file for the end of the archive, which is a block of zeros.
    if archive.into_inner().has_ended {
        return Err(refusal(CUT_SHORT.into()));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn decompressed<'a>(archive: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut archive = BufReader::with_capacity(BUFFER, archive);
    Ok(match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        // The second is a frame to skip, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(archive)?)
        }
        _ => Box::new(archive),
    })
}

/// Reads no more than it is allowed for now.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
    has_ended: bool,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.has_ended |= read == 0 && !buffer.is_empty();
        let left = self.allowance.get().checked_sub(read as u64);
        (self.allowance).set(left.ok_or_else(|| refusal("a header is over 1 MiB".into()))?);
        Ok(read)
    }
}

/// A folder in it stays a folder, so a parent that was found to be no link remains so.
struct Tree<'a> {
    root: &'a Path,
    limits: Limits,
    bytes: u64,
    entries: u64,
    last_parent: PathBuf,
}

impl Tree<'_> {
    fn count(&mut self, bytes: u64) -> io::Result<()> {
        (self.bytes, self.entries) = (self.bytes.saturating_add(bytes), self.entries + 1);
        let (kind, limit) = match self.limits {
            it if self.bytes > it.bytes => {
                (ErrorKind::FileTooLarge, format!("{} MiB", it.bytes >> 20))
            }
            it if self.entries > it.entries => {
                (ErrorKind::InvalidData, format!("{} files", it.entries))
            }
            _ => return Ok(()),
        };
        let why = format!(
            "unpacked, it exceeds the limit of {limit}; leave out what the unit does not run"
        );
        Err(io::Error::new(kind, why))
    }

    fn add(&mut self, entry: &mut Entry<impl Read>) -> io::Result<()> {
        use EntryType::{Continuous, Directory, GNUSparse, Link, Regular, Symlink};
        let kind = match entry.header().entry_type() {
            // Old archives mark a folder only so.
            Regular if entry.path_bytes().ends_with(b"/") => Directory,
            Regular | Continuous | GNUSparse => Regular,
            kind @ (Directory | Link | Symlink) => kind,
            _ => return Ok(()),
        };
        let name = inside(&entry.path()?)?;
        let Some(parent) = name.parent() else {
            return Ok(());
        };
        self.make_folders(parent)?;
        let path = self.root.join(&name);
        if kind == Directory {
            return self.make_folder(&name).map(drop);
        }
        // As for tar, the last of two namesakes counts.
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(&name)(error)),
            _ => {}
        }
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            Symlink => check_link(&name, &target).and_then(|()| symlink(target, path)),
            Link => fs::hard_link(self.plain_file(&target)?, path),
            _ => write_file(entry, &path).map_err(at(&name)),
        }
    }

    fn make_folders(&mut self, parent: &Path) -> io::Result<()> {
        let mut folder = PathBuf::new();
        for part in parent {
            folder.push(part);
            if !self.last_parent.starts_with(&folder) && self.make_folder(&folder)? {
                self.count(0)?;
            }
        }
        self.last_parent = folder;
        Ok(())
    }

    /// Says whether it is new.
    fn make_folder(&self, name: &Path) -> io::Result<bool> {
        let path = self.root.join(name);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => Ok(false),
            Ok(_) => Err(refusal(format!(
                "it has files below {name:?}, which is no folder; pack it again"
            ))),
            Err(_) => fs::create_dir(&path)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
                .map(|()| true)
                .map_err(at(name)),
        }
    }

    /// A second name for a symbolic link could be at another depth, and so lead elsewhere.
    fn plain_file(&self, target: &Path) -> io::Result<PathBuf> {
        let path = self.root.join(inside(target)?);
        match fs::symlink_metadata(&path).is_ok_and(|it| it.is_file()) {
            true => Ok(path),
            false => Err(refusal(format!(
                "it has a hard link to {target:?}, which is none of its files; pack it again"
            ))),
        }
    }
}

fn write_file(entry: &mut Entry<impl Read>, path: &Path) -> io::Result<()> {
    let (size, header) = (entry.size(), entry.header());
    let (runs, mtime) = (header.mode()? & 0o111 != 0, header.mtime().unwrap_or(0));
    let mut file = File::create_new(path)?;
    let buffer = BUFFER.min(size.try_into().unwrap_or(BUFFER));
    if io::copy(&mut BufReader::with_capacity(buffer, entry), &mut file)? != size {
        return Err(refusal(CUT_SHORT.into()));
    }
    // Packing leaves no time. With the same one in every version, web caches would miss a change.
    if let Some(time) = UNIX_EPOCH
        .checked_add(Duration::from_secs(mtime))
        .filter(|_| mtime > 0)
    {
        file.set_modified(time)?;
    }
    file.set_permissions(Permissions::from_mode(if runs { 0o555 } else { 0o444 }))
}
