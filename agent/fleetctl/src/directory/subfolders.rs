//! Finds the units below a directory, which `apply` does not read.

use super::listing::{entries, holds_dependencies};
use fleet_model::lint::{Finding, KINDS};
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

/// Entries that are looked at under each subfolder, which may be a whole tree of sources.
const SEARCH: usize = 10_000;

/// A note for each subfolder with units. `used` are the files that the directory ships.
pub fn notes(directory: &Path, used: &[PathBuf]) -> Vec<Finding> {
    let all = Vec::from_iter(entries(directory).unwrap_or_default().into_values());
    // A unit below counts after all if a link in the directory leads to it.
    let links = all.iter().filter(|path| path.is_symlink());
    let used = links.chain(used).filter_map(|it| it.canonicalize().ok());
    let used = BTreeSet::from_iter(used);
    let note = |folder: &PathBuf| {
        let mut units = units_under(folder);
        units.retain(|path| !path.canonicalize().is_ok_and(|it| used.contains(&it)));
        let (first, others) = units.split_first()?;
        let more = match others.len() {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        let message = format!(
            "apply does not look in subfolders, and so ignores {}{more}; move or link units into \
             the directory itself, or apply their folder too",
            first.display()
        );
        Some(Finding::new(folder.display(), None, "subfolder", message))
    };
    // The others draw a warning or a refusal.
    let folders = all.iter().filter(|path| path.is_dir());
    let folders = folders.filter(|path| !holds_dependencies(path) && !has_unit_suffix(path));
    folders.filter_map(note).collect()
}

fn has_unit_suffix(path: &Path) -> bool {
    let suffix = path.extension();
    suffix.is_some_and(|suffix| KINDS.iter().any(|kind| suffix == *kind))
}

/// Follows no further link to a directory, so that it cannot go round in a circle.
fn units_under(folder: &Path) -> Vec<PathBuf> {
    let (mut units, mut open, mut seen) = (Vec::new(), VecDeque::from([folder.to_owned()]), 0);
    while let Some(folder) = open.pop_front().filter(|_| seen < SEARCH) {
        for path in entries(&folder).unwrap_or_default().into_values() {
            seen += 1;
            if !path.is_dir() {
                units.extend(has_unit_suffix(&path).then_some(path));
            } else if !path.is_symlink() {
                open.push_back(path);
            }
        }
    }
    units
}
