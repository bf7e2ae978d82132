//! An export or a backup with its artifacts: a plain tar archive. Format 1.
//!
//! | Entry | Holds |
//! |---|---|
//! | `KIND.json`, the first | the document, as it would be without artifacts |
//! | `artifacts-1/SHA256` | an artifact's archive |

use crate::{BUFFER, Digest, Hashing, refusal};
use fleet_model::artifact::Sha256;
use std::io::{self, BufReader, Read, Write};
use tar::{Archive, Builder, Header};

const ARTIFACTS: &str = "artifacts-1/";
/// Bytes that [`is_bundle`] needs.
pub const START: usize = 512;

/// Whether a file that begins so is a bundle, and not a document alone.
pub fn is_bundle(start: &[u8]) -> bool {
    start.starts_with(b"fleet") && start.get(257..262) == Some(b"ustar")
}

pub struct Writer<W: Write>(Builder<W>);

impl<W: Write> Writer<W> {
    pub fn new(to: W, kind: &str, document: &[u8]) -> io::Result<Self> {
        let mut this = Self(Builder::new(to));
        this.append(&format!("{kind}.json"), document.len() as u64, document)?;
        Ok(this)
    }

    /// Fails if `archive` is not what `digest` says, and the bundle is then of no use.
    pub fn add(&mut self, digest: Digest, archive: impl Read) -> io::Result<()> {
        let mut seen = Tee(archive.take(digest.size), Hashing::new(io::sink()));
        let name = format!("{ARTIFACTS}{}", digest.sha256);
        self.append(
            &name,
            digest.size,
            BufReader::with_capacity(BUFFER, &mut seen),
        )?;
        match seen.1.digest() == digest {
            true => Ok(()),
            false => Err(refusal(format!(
                "the artifact {} arrived damaged; try again",
                digest.sha256.short()
            ))),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.flush()
    }

    fn append(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(0o600);
        header.set_size(size);
        self.0.append_data(&mut header, name, content)
    }
}

struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.write_all(&buffer[..read]).map(|()| read)
    }
}

pub enum Part<'a> {
    Document(&'a mut dyn Read),
    /// Whoever keeps it must verify it.
    Artifact(Digest, &'a mut dyn Read),
}

/// Visits the parts in order. What is no bundle is a document alone.
pub fn read<E: From<io::Error>>(
    mut from: impl Read,
    mut visit: impl FnMut(Part) -> Result<(), E>,
) -> Result<(), E> {
    let mut start = Vec::new();
    from.by_ref().take(START as u64).read_to_end(&mut start)?;
    let mut whole = BufReader::with_capacity(BUFFER, start.chain(from));
    if !is_bundle(&start) {
        return visit(Part::Document(&mut whole));
    }
    for (index, entry) in Archive::new(whole).entries()?.enumerate() {
        let mut entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let sha256 = name.strip_prefix(ARTIFACTS).map(str::parse::<Sha256>);
        visit(match (index, sha256, entry.size()) {
            (0, ..) => Part::Document(&mut entry),
            (_, Some(Ok(sha256)), size) => Part::Artifact(Digest { sha256, size }, &mut entry),
            _ => {
                let why =
                    format!("it has {name:?}, which is of a newer format; upgrade fleet-node");
                return Err(refusal(why).into());
            }
        })?;
    }
    Ok(())
}
