//! Makes a file or a folder into a tar archive that depends only on names, contents and which files
//! can be run. Owners, times, the umask and the order of a directory leave no trace.
//!
//! A released way of packing never changes: another would restart every unit on its next `apply`.

use crate::paths::check_link;
use crate::{BUFFER, Digest, Hashing, at, refusal};
use fleet_model::artifact::is_archive_name;
use fleet_model::limits;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

/// What a path of `Artifact=` names.
#[derive(Clone, Debug)]
pub enum Source {
    /// It is shipped as it is.
    Archive(PathBuf),
    File(PathBuf),
    Folder(PathBuf),
}

impl Source {
    /// Refuses what is past a limit, before any content is read.
    pub fn open(path: &Path) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let source = match path.metadata().map_err(at(path))?.is_dir() {
            true => Self::Folder(path.to_owned()),
            false if is_archive_name(&name) => Self::Archive(path.to_owned()),
            false => Self::File(path.to_owned()),
        };
        let (mut entries, mut bytes) = (0, 0);
        source.walk(|name, path, metadata| {
            entries += 1;
            bytes += if metadata.is_file() {
                metadata.len()
            } else {
                0
            };
            if metadata.is_symlink() {
                check_link(name, &fs::read_link(path).map_err(at(path))?)?;
            }
            let limit = match () {
                _ if bytes > limits::ARTIFACT => format!("{} GiB", limits::ARTIFACT >> 30),
                _ if entries > limits::ARTIFACT_ENTRIES => {
                    format!("{} files", limits::ARTIFACT_ENTRIES)
                }
                _ => return Ok(()),
            };
            Err(refusal(format!(
                "it exceeds the limit of {limit}; leave out what the unit does not run"
            )))
        })?;
        Ok(source)
    }

    pub fn digest(&self) -> io::Result<Digest> {
        let mut hashing = Hashing::new(io::sink());
        self.write(&mut hashing)?;
        Ok(hashing.digest())
    }

    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::with_capacity(BUFFER, to);
        if let Self::Archive(path) = self {
            let file = File::open(path).map_err(at(path))?;
            io::copy(&mut BufReader::with_capacity(BUFFER, file), &mut to)?;
            return to.flush();
        }
        let mut builder = Builder::new(to);
        self.walk(|name, path, it| append(&mut builder, name, path, it))?;
        builder.into_inner()?.flush()
    }

    /// Visits each entry in order, with its name in the archive and its path on the disk.
    fn walk(
        &self,
        mut visit: impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>,
    ) -> io::Result<()> {
        let root = match self {
            Self::Folder(root) => root,
            Self::Archive(path) | Self::File(path) => {
                let name = Path::new(path.file_name().unwrap_or_default());
                return visit(name, path, &path.metadata().map_err(at(path))?);
            }
        };
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            let entry = entry?;
            let name = entry.path().strip_prefix(root).map_err(io::Error::other)?;
            visit(name, entry.path(), &entry.metadata()?)?;
        }
        Ok(())
    }
}

/// Leaves out sockets, pipes and devices.
fn append(to: &mut Builder<impl Write>, name: &Path, path: &Path, it: &Metadata) -> io::Result<()> {
    let mut header = Header::new_gnu();
    let is_plain = it.is_file() && it.mode() & 0o111 == 0;
    header.set_mode(if is_plain { 0o644 } else { 0o755 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(if it.is_file() { it.len() } else { 0 });
    if it.is_dir() {
        header.set_entry_type(EntryType::Directory);
        to.append_data(&mut header, name, io::empty())
    } else if it.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        to.append_link(&mut header, name, fs::read_link(path).map_err(at(path))?)
    } else if it.is_file() {
        header.set_entry_type(EntryType::Regular);
        let mut content = File::open(path).map_err(at(path))?.take(it.len());
        let buffer = BUFFER.min(it.len().try_into().unwrap_or(BUFFER));
        let buffered = BufReader::with_capacity(buffer, &mut content);
        to.append_data(&mut header, name, buffered)?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(refusal(format!(
                "{path:?} changed while it was read; try again"
            ))),
        }
    } else {
        Ok(())
    }
}
