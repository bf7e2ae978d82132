//! The SHA-256 and the size of what passes by.

use crate::BUFFER;
use fleet_model::artifact::Sha256;
use ring::digest::{Context, SHA256};
use std::io::{self, BufReader, Read, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub sha256: Sha256,
    pub size: u64,
}

/// Hashes what is written through it.
pub struct Hashing<W> {
    inner: W,
    context: Context,
    size: u64,
}

impl<W: Write> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self {
            inner,
            context: Context::new(&SHA256),
            size: 0,
        }
    }

    pub fn digest(&self) -> Digest {
        let mut sha256 = [0; 32];
        sha256.copy_from_slice(self.context.clone().finish().as_ref());
        Digest {
            sha256: Sha256(sha256),
            size: self.size,
        }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.context.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl Digest {
    /// Copies all of `from`, and says what it was.
    pub fn copy(from: impl Read, to: impl Write) -> io::Result<Self> {
        let mut hashing = Hashing::new(to);
        io::copy(&mut BufReader::with_capacity(BUFFER, from), &mut hashing)?;
        Ok(hashing.digest())
    }
}
