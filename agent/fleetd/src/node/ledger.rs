//! The ledger and the gates, under `/run/fleet`: they outlive the agent, and not a boot.

use super::disk::{at, try_writing, under};
use crate::schema::format_of;
use fleet_generator::LEDGER_DIR;
use fleet_model::UnitName;
use fleet_planner::converge::{CONFIRMED_DIR, HELD_DIR, Ledger, ONCE_DIR, STOPPING_DIR};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Page<T> {
    format: u32,
    ledger: T,
}

pub struct LedgerFiles {
    directory: PathBuf,
    gates: Vec<Gate>,
}

/// Whether a gate applies to a unit with this ledger.
type Applies = fn(&Ledger) -> bool;

/// In the order in which they are set: a hold is in place before either of the last two opens.
const GATES: [(&str, Applies); 4] = [
    (HELD_DIR, |it| it.start_held),
    (ONCE_DIR, |it| it.may_run),
    (CONFIRMED_DIR, |it| it.confirmed),
    (STOPPING_DIR, |it| it.closed),
];

/// A directory with an empty file for each unit that it applies to.
struct Gate {
    directory: PathBuf,
    applies: Applies,
    names: BTreeSet<UnitName>,
}

impl LedgerFiles {
    /// Reads the ledger, and makes the gates agree with it.
    pub fn open(root: &Path) -> io::Result<(Self, BTreeMap<UnitName, Ledger>)> {
        let gates = GATES.map(|(directory, applies)| Gate::open(under(root, directory), applies));
        let mut files = Self {
            directory: under(root, LEDGER_DIR),
            gates: gates.into_iter().collect::<io::Result<_>>()?,
        };
        // A unit's version is a hash over its secrets too.
        let private = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&files.directory);
        private.map_err(at(&files.directory))?;
        let mut ledgers = BTreeMap::new();
        for name in names_in(&files.directory)? {
            let path = files.directory.join(&name);
            let bytes = fs::read(&path).map_err(at(&path))?;
            if let Some(format) = format_of(&bytes).filter(|format| *format > FORMAT) {
                let path = path.display();
                let message =
                    format!("{path} has the newer format {format}; upgrade fleet-node, or reboot");
                return Err(io::Error::new(ErrorKind::Unsupported, message));
            }
            // Without its page, a unit is taken up as after a boot.
            if let Ok(page) = serde_json::from_slice::<Page<Ledger>>(&bytes) {
                ledgers.insert(name, page.ledger);
            }
        }
        let gated = files.gates.iter().flat_map(|gate| &gate.names);
        for name in gated
            .chain(ledgers.keys())
            .cloned()
            .collect::<BTreeSet<_>>()
        {
            files.set_gates(&name, ledgers.get(&name))?;
        }
        Ok((files, ledgers))
    }

    pub fn record(&mut self, name: &UnitName, ledger: Option<&Ledger>) -> io::Result<()> {
        let path = self.directory.join(name);
        match ledger {
            Some(ledger) => {
                let temporary = self.directory.join(".new");
                let page = serde_json::to_vec(&Page {
                    format: FORMAT,
                    ledger,
                })?;
                fs::write(&temporary, page).and_then(|()| fs::rename(&temporary, &path))
            }
            None => remove(&path),
        }
        .map_err(at(&path))?;
        self.set_gates(name, ledger)
    }

    pub fn try_writing(&self) -> io::Result<()> {
        try_writing(&self.directory, 0)
    }

    fn set_gates(&mut self, name: &UnitName, ledger: Option<&Ledger>) -> io::Result<()> {
        let mut gates = self.gates.iter_mut();
        gates.try_for_each(|gate| gate.set(name, ledger.is_some_and(gate.applies)))
    }
}

impl Gate {
    fn open(directory: PathBuf, applies: Applies) -> io::Result<Self> {
        Ok(Self {
            names: names_in(&directory)?,
            directory,
            applies,
        })
    }

    fn set(&mut self, name: &UnitName, present: bool) -> io::Result<()> {
        if present != self.names.contains(name) {
            let path = self.directory.join(name);
            if present {
                fs::write(&path, "").map_err(at(&path))?;
                self.names.insert(name.clone());
            } else {
                remove(&path).map_err(at(&path))?;
                self.names.remove(name);
            }
        }
        Ok(())
    }
}

fn names_in(directory: &Path) -> io::Result<BTreeSet<UnitName>> {
    let files = fs::create_dir_all(directory).and_then(|()| fs::read_dir(directory));
    let files = files.map_err(at(directory))?.flatten();
    Ok(files
        .filter_map(|file| file.file_name().to_str()?.parse().ok())
        .collect())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests;
