//! The files of `File=`, where `LoadCredential=` finds them. They are not in the generator's
//! directory, because a reload empties that while a service may be starting.

use super::disk::{at, under};
use fleet_generator::{Entry, write_atomically};
use fleet_model::{FileBytes, UnitName};
use fleet_planner::converge::{CREDENTIALS_DIR, credentials_of};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Makes the unit's directory hold exactly its files.
pub fn write(root: &Path, entry: &Entry) -> io::Result<()> {
    if entry.files.is_empty() {
        remove(root, &entry.name);
        return Ok(());
    }
    let directory = under(root, CREDENTIALS_DIR).join(credentials_of(&entry.name));
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory);
    made.map_err(at(&directory))?;
    for (name, base64) in &entry.files {
        let path = directory.join(name);
        let bytes = FileBytes::from_base64(base64.clone())
            .bytes()
            .filter(|_| path.parent() == Some(&directory));
        let bytes = bytes.ok_or_else(|| {
            io::Error::new(
                ErrorKind::InvalidData,
                format!("the file {name:?} is damaged"),
            )
        })?;
        if fs::read(&path).ok().as_ref() != Some(&bytes) {
            write_atomically(&path, &bytes, 0o400).map_err(at(&path))?;
        }
    }
    // The new directories must outlast a power cut too.
    for parent in directory.ancestors().skip(1).take(2) {
        fs::File::open(parent)
            .and_then(|parent| parent.sync_all())
            .map_err(at(parent))?;
    }
    for stray in strays(
        &directory,
        &entry.files.keys().map(OsString::from).collect(),
    ) {
        let _ = fs::remove_file(stray);
    }
    Ok(())
}

/// What this leaves behind, the next [`sweep`] takes.
pub fn remove(root: &Path, name: &UnitName) {
    let _ = fs::remove_dir_all(under(root, CREDENTIALS_DIR).join(credentials_of(name)));
}

/// Removes the files of every unit but these.
pub fn sweep<'a>(root: &Path, keep: impl Iterator<Item = &'a Entry>) {
    let keep = keep
        .filter(|entry| !entry.files.is_empty())
        .map(|entry| credentials_of(&entry.name).into());
    for stray in strays(&under(root, CREDENTIALS_DIR), &keep.collect()) {
        let _ = fs::remove_dir_all(stray);
    }
}

fn strays(directory: &Path, keep: &BTreeSet<OsString>) -> Vec<std::path::PathBuf> {
    let found = fs::read_dir(directory).into_iter().flatten().flatten();
    found
        .filter(|file| !keep.contains(&file.file_name()))
        .map(|file| file.path())
        .collect()
}
