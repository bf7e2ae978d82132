//! What a check remembers across a restart, in a file of its unit's runtime directory.

use crate::{report, words};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FILE: &str = "check.json";
/// The next process may be of another release. It starts afresh from a format that it does not know.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// Since the copy last passed for long. It sets the pause before the next.
    pub restarts: u32,
    pub failures: u32,
    /// Only from the exit that asks for a restart until the next start.
    pub spell: Option<Spell>,
}

/// A spell of failing that goes on across a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spell {
    pub answer: String,
    /// What it has added to `failures`.
    pub counted: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    memory: Memory,
}

pub struct MemoryFile {
    path: Option<PathBuf>,
    saved: Memory,
}

impl MemoryFile {
    pub fn open() -> Self {
        // systemd joins several directories with colons.
        let directories = env::var_os("RUNTIME_DIRECTORY").filter(|list| !list.is_empty());
        let directory = directories.and_then(|list| env::split_paths(&list).next());
        let path = directory.map(|directory| directory.join(FILE));
        let bytes = path.as_ref().and_then(|path| fs::read(path).ok());
        let saved = bytes.and_then(|bytes| decode(&bytes)).unwrap_or_default();
        Self { path, saved }
    }

    pub fn saved(&self) -> Memory {
        self.saved.clone()
    }

    /// Writes only a change. A check goes on without its file, with shorter pauses.
    pub fn save(&mut self, memory: Memory) {
        if memory == self.saved {
            return;
        }
        self.saved = memory;
        if let Some(path) = &self.path
            && let Err(error) = write(path, self.saved())
        {
            let (path, cause) = (path.display(), words::cause(error));
            report::warning(format_args!("cannot write {path}: {cause}"));
        }
    }
}

fn decode(bytes: &[u8]) -> Option<Memory> {
    let stored: Stored = serde_json::from_slice(bytes).ok()?;
    (stored.format == FORMAT).then_some(stored.memory)
}

fn write(path: &Path, memory: Memory) -> io::Result<()> {
    let (draft, format) = (path.with_extension("new"), FORMAT);
    fs::write(&draft, serde_json::to_vec(&Stored { format, memory })?)?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_no_other() {
        let text = r#"{"format":1,"memory":{"restarts":2,"failures":3,"spell":{"answer":"a","counted":1}}}"#;
        let memory = decode(text.as_bytes()).unwrap();
        assert_eq!((memory.restarts, memory.failures), (2, 3));
        assert_eq!(memory.spell.unwrap().answer, "a");
        assert_eq!(decode(text.replace(":1,", ":2,").as_bytes()), None);
        assert_eq!(decode(b"{"), None);
    }
}
