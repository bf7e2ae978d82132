//! The machine's durable record of the units that it holds.
//!
//! ```text
//! CRC fleet-snapshot FORMAT COUNT
//! CRC {"name":"web.service","text":"[Service]\n...",...}
//! ```
//!
//! Each line starts with the CRC-32 of its rest, in eight hex digits, so damage costs only the
//! lines that it touches. Every later format must keep the first three words of the header. An
//! entry's CRC starts from the format number, so that entries of another format are not misread
//! even when their header is lost.

pub use crate::durable::write_atomically;

use crate::Entry;
use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// The snapshot's name within [`directory`].
pub const FILE: &str = "units";

const FORMAT: u32 = 1;
const MAGIC: &str = "fleet-snapshot";
const HEADER_SEED: u32 = 0;
/// Relative to the root, as is the next.
pub const USUAL_DIRECTORY: &str = "var/lib/fleet/snapshot";
/// For machines that mount `/var` after the generators have run.
pub const EARLY_DIRECTORY: &str = "etc/fleet/snapshot";

/// All that could be read from a snapshot, and what was wrong with the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    pub entries: Vec<Entry>,
    pub damage: Option<Damage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A later release wrote the snapshot. No entry is read.
    NewerFormat {
        format: u32,
    },
    Unreadable {
        path: PathBuf,
        error: String,
    },
    Corrupt {
        /// The first line that is damaged or missing, counted from 1.
        line: usize,
        intact: usize,
        /// The header's count, if the header is intact.
        expected: Option<usize>,
    },
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NewerFormat { format } => write!(
                f,
                "the snapshot has the newer format {format}, and this release reads format \
                 {FORMAT}, so none of its units are loaded; upgrade fleet-node"
            ),
            Self::Unreadable { path, error } => write!(
                f,
                "cannot read the snapshot {}: {error}; its units are missing until fleet.service \
                 can write it again",
                path.display()
            ),
            Self::Corrupt {
                line,
                intact,
                expected,
            } => {
                write!(f, "the snapshot is damaged or cut short at line {line} ")?;
                match expected {
                    Some(expected) => write!(f, "(units intact: {intact} of {expected})")?,
                    None => write!(f, "(units intact: {intact})")?,
                }
                f.write_str("; fleet.service rebuilds it when it next runs")
            }
        }
    }
}

/// Where the machine under `root` keeps its snapshot.
pub fn directory(root: &Path) -> PathBuf {
    let early = root.join(EARLY_DIRECTORY);
    if early.is_dir() {
        early
    } else {
        root.join(USUAL_DIRECTORY)
    }
}

/// Reads the snapshot of the machine under `root`. A machine without one holds nothing.
pub fn load(root: &Path) -> Decoded {
    // A directory in /etc that was only just made takes over with the first write to it.
    for directory in [EARLY_DIRECTORY, USUAL_DIRECTORY] {
        let path = root.join(directory).join(FILE);
        match fs::read(&path) {
            Ok(bytes) => return decode(&bytes),
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => {
                let error = error.to_string();
                return nothing_but(Damage::Unreadable { path, error });
            }
        }
    }
    Decoded::default()
}

pub fn encode<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u8> {
    let entries: Vec<_> = entries.into_iter().collect();
    let header = format!("{MAGIC} {FORMAT} {}", entries.len());
    let mut bytes = Vec::new();
    seal(&mut bytes, HEADER_SEED, header.as_bytes());
    for entry in entries {
        let json = serde_json::to_vec(entry).expect("an entry's maps have string keys");
        seal(&mut bytes, FORMAT, &json);
    }
    bytes
}

pub fn decode(bytes: &[u8]) -> Decoded {
    let mut lines = bytes
        .trim_ascii_end()
        .split(|&byte| byte == b'\n')
        .zip(1..)
        .peekable();
    let expected = match lines.peek().and_then(|(line, _)| header(line)) {
        Some((format, _)) if format > FORMAT => return nothing_but(Damage::NewerFormat { format }),
        Some((_, count)) => lines.next().and(count),
        None => None,
    };

    let mut first_bad = expected.is_none().then_some(1);
    let mut names = HashSet::new();
    let mut entries = Vec::new();
    for (line, number) in lines {
        match unseal(line, FORMAT).and_then(|json| serde_json::from_slice::<Entry>(json).ok()) {
            Some(entry) if names.insert(entry.name.clone()) => entries.push(entry),
            _ => first_bad = first_bad.or(Some(number)),
        }
    }

    let intact = entries.len();
    let miscounted = (expected != Some(intact)).then_some(intact + 2);
    let damage = first_bad.or(miscounted).map(|line| Damage::Corrupt {
        line,
        intact,
        expected,
    });
    Decoded { entries, damage }
}

fn nothing_but(damage: Damage) -> Decoded {
    Decoded {
        entries: Vec::new(),
        damage: Some(damage),
    }
}

/// The format and the count of entries.
fn header(line: &[u8]) -> Option<(u32, Option<usize>)> {
    let text = str::from_utf8(unseal(line, HEADER_SEED)?).ok()?;
    let mut words = text.strip_prefix(MAGIC)?.split_ascii_whitespace();
    let format = words.next()?.parse().ok()?;
    Some((format, words.next().and_then(|count| count.parse().ok())))
}

fn seal(out: &mut Vec<u8>, seed: u32, payload: &[u8]) {
    out.extend_from_slice(stamp(seed, payload).as_bytes());
    out.extend_from_slice(payload);
    out.push(b'\n');
}

fn unseal(line: &[u8], seed: u32) -> Option<&[u8]> {
    let (found, payload) = line.trim_ascii_end().split_at_checked("01234567 ".len())?;
    (found == stamp(seed, payload).as_bytes()).then_some(payload)
}

fn stamp(seed: u32, payload: &[u8]) -> String {
    let mut crc = crc32fast::Hasher::new_with_initial(seed);
    crc.update(payload);
    format!("{:08x} ", crc.finalize())
}
