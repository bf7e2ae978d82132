//! A file as redb's storage, with every write kept in memory. redb must repair a file after a
//! crash before it reads it; this lets it do so on a full disk, and leaves the file as it was.

use redb::{BackendError, StorageBackend};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Debug)]
pub struct Overlay {
    file: File,
    edits: Mutex<Edits>,
}

#[derive(Debug)]
struct Edits {
    len: u64,
    /// How much of the file has not been cut off.
    kept: u64,
    /// Offsets and bytes, oldest first. A repair writes only a few headers.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Overlay {
    pub fn new(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let edits = Mutex::new(Edits {
            len,
            kept: len,
            writes: Vec::new(),
        });
        Ok(Self { file, edits })
    }

    fn edits(&self) -> MutexGuard<'_, Edits> {
        self.edits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How far `to` lies past `from`, within `0..=most`.
fn distance(from: u64, to: u64, most: usize) -> usize {
    usize::try_from(to.saturating_sub(from)).map_or(most, |distance| distance.min(most))
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.edits().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let edits = self.edits();
        if distance(offset, edits.len, out.len()) < out.len() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let (stored, added) = out.split_at_mut(distance(offset, edits.kept, out.len()));
        self.file.read_exact_at(stored, offset)?;
        added.fill(0);
        for (at, bytes) in &edits.writes {
            let source = bytes.iter().skip(distance(*at, offset, bytes.len()));
            let skipped = distance(offset, *at, out.len());
            for (to, from) in out.iter_mut().skip(skipped).zip(source) {
                *to = *from;
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut edits = self.edits();
        edits.len = len;
        edits.kept = edits.kept.min(len);
        for (at, bytes) in &mut edits.writes {
            bytes.truncate(distance(*at, len, bytes.len()));
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.edits().writes.push((offset, data.to_vec()));
        Ok(())
    }
}
