//! What the agent has done since the boot, as far as that changes the files that a unit gets.

use crate::{CONFIRMED_DIR, Entry, ISOLATE_UNIT, LEDGER_DIR, Link, UnitName, names_in};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The default is a boot that has only just begun.
#[derive(Debug, Default)]
pub struct ThisBoot {
    agent_has_run: bool,
    recorded: HashSet<OsString>,
    confirmed: HashSet<OsString>,
}

impl ThisBoot {
    pub fn read(root: &Path) -> Self {
        Self::of(root, None)
    }

    /// The same for these units alone, which costs less if they are few.
    pub fn named(root: &Path, names: &[UnitName]) -> Self {
        Self::of(root, Some(names))
    }

    fn of(root: &Path, wanted: Option<&[UnitName]>) -> Self {
        let path = |directory: &str| root.join(directory.trim_start_matches('/'));
        let names = |directory| HashSet::from_iter(names_in(&path(directory), wanted));
        Self {
            agent_has_run: path(LEDGER_DIR).exists(),
            recorded: names(LEDGER_DIR),
            confirmed: names(CONFIRMED_DIR),
        }
    }

    /// Leaves the entry as it should be written now.
    pub fn adjust(&self, entry: &mut Entry) {
        let has =
            |names: &HashSet<OsString>, name: &UnitName| names.contains(OsStr::new(name.as_str()));
        // The link would keep the unit in systemd's memory, and so cost each update a reload.
        let outlives_isolate = || entry.drop_ins.values().any(|it| it.contains(ISOLATE_UNIT));
        entry.boot &= !(has(&self.recorded, &entry.name) && outlives_isolate());
        if has(&self.confirmed, &entry.name) || !entry.changes_when_confirmed() {
            return;
        }
        // A shut gate would fail whatever requires the unit, which may be the machine's own.
        for link in &mut entry.links {
            if let Link::RequiredBy(other) = link {
                *link = Link::WantedBy(other.clone());
            }
        }
        if !self.agent_has_run {
            switch_off_handlers(entry);
        }
    }
}

/// The boot may pull the unit in, and fail it at the gate of one that it requires.
fn switch_off_handlers(entry: &mut Entry) {
    // systemd ignores such a key. No other match matters, since the unit cannot start.
    let without = |text: &str| text.replace("OnFailure", "X-OnFailure");
    entry.text = without(&entry.text).into();
    for text in entry.drop_ins.values_mut() {
        *text = without(text);
    }
}
