//! What the agent has done since the boot, as far as that changes the links that a unit gets.

use crate::{CONFIRMED_DIR, Entry, ISOLATE_UNIT, LEDGER_DIR, Link, UnitName};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

/// The default is a boot that has only just begun.
#[derive(Debug, Default)]
pub struct ThisBoot {
    recorded: HashSet<OsString>,
    confirmed: HashSet<OsString>,
}

impl ThisBoot {
    pub fn read(root: &Path) -> Self {
        let names = |directory: &str| {
            let listing = fs::read_dir(root.join(directory.trim_start_matches('/')));
            let files = listing.into_iter().flatten().flatten();
            files.map(|file| file.file_name()).collect()
        };
        Self {
            recorded: names(LEDGER_DIR),
            confirmed: names(CONFIRMED_DIR),
        }
    }

    /// Leaves the entry with the links that it should have now.
    pub fn adjust(&self, entry: &mut Entry) {
        let has =
            |names: &HashSet<OsString>, name: &UnitName| names.contains(OsStr::new(name.as_str()));
        // The link would keep the unit in systemd's memory, and so cost each update a reload.
        let outlives_isolate = || entry.drop_ins.values().any(|it| it.contains(ISOLATE_UNIT));
        entry.boot &= !(has(&self.recorded, &entry.name) && outlives_isolate());
        // A shut gate would fail whatever requires the unit, which may be the machine's own.
        if entry.has_gated_links() && !has(&self.confirmed, &entry.name) {
            for link in &mut entry.links {
                if let Link::RequiredBy(other) = link {
                    *link = Link::WantedBy(other.clone());
                }
            }
        }
    }
}
