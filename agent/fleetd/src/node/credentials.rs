//! The files of `File=`, where `LoadCredential=` finds them. They are not in the generator's
//! directory, because a reload empties that while a service may be starting.

use super::disk::{at, under};
use crate::log::{self, Topic};
use fleet_generator::{Entry, write_atomically};
use fleet_model::{FileBytes, UnitName};
use fleet_planner::converge::{CREDENTIALS_DIR, credentials_of};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

const FILE_MODE: u32 = 0o400;
const DIRECTORY_MODE: u32 = 0o700;

/// Makes the unit's directory hold exactly its files, and returns the names of those that it had
/// to write. If all is right, it only reads.
pub fn write<'a>(root: &Path, entry: &'a Entry) -> io::Result<Vec<&'a str>> {
    if entry.files.is_empty() {
        remove(root, &entry.name);
        return Ok(Vec::new());
    }
    let all = under(root, CREDENTIALS_DIR);
    let directory = all.join(credentials_of(&entry.name));
    for private in [&all, &directory] {
        make_private(private).map_err(at(private))?;
    }
    let mut written = Vec::new();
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
        if holds(&path, &bytes, FILE_MODE) {
            continue;
        }
        // The directories must outlast a power cut too. They go first, since a file that is right
        // is taken as proof of that.
        if written.is_empty() {
            for parent in directory.ancestors().skip(1).take(2) {
                let synced = fs::File::open(parent).and_then(|parent| parent.sync_all());
                synced.map_err(at(parent))?;
            }
        }
        // A rename replaces anything but a directory.
        if path.is_dir() {
            let _ = fs::remove_dir_all(&path);
        }
        write_atomically(&path, &bytes, FILE_MODE).map_err(at(&path))?;
        written.push(name.as_str());
    }
    for stray in strays(
        &directory,
        &entry.files.keys().map(OsString::from).collect(),
    ) {
        let _ = fs::remove_file(stray);
    }
    Ok(written)
}

/// Writes again what is damaged or missing. A failure is left to the unit's next start.
pub fn mend(root: &Path, entries: &[Entry]) {
    for entry in entries.iter().filter(|entry| !entry.files.is_empty()) {
        let unit = &entry.name;
        let message = match write(root, entry) {
            Ok(written) if written.is_empty() => continue,
            Ok(written) => format!(
                "{unit}: File= {written:?} was damaged or missing, and is written again; if the \
                 unit has started since the damage, run `fleetctl restart {unit}`"
            ),
            Err(error) => format!("{unit}: cannot write its File= again: {error}"),
        };
        log::warning(Topic::Unit, message).unit(unit).send();
    }
}

/// Reads only a plain file of the right size: a pipe in its place would block for ever.
pub fn holds(path: &Path, bytes: &[u8], mode: u32) -> bool {
    let fits = |it: fs::Metadata| {
        it.is_file() && it.len() == bytes.len() as u64 && it.mode() & 0o777 == mode
    };
    fs::symlink_metadata(path).is_ok_and(fits) && fs::read(path).is_ok_and(|found| found == bytes)
}

fn make_private(directory: &Path) -> io::Result<()> {
    match fs::metadata(directory) {
        Ok(found) if found.is_dir() && found.mode() & 0o777 == DIRECTORY_MODE => Ok(()),
        Ok(found) if found.is_dir() => {
            fs::set_permissions(directory, fs::Permissions::from_mode(DIRECTORY_MODE))
        }
        _ => {
            let _ = fs::remove_file(directory);
            let mut builder = fs::DirBuilder::new();
            builder
                .recursive(true)
                .mode(DIRECTORY_MODE)
                .create(directory)
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_damage_is_mended_and_what_is_right_is_only_read() {
        let entry = r#"{"name":"a.service","files":{"key":"c2VjcmV0","other":"eA=="}}"#;
        let entry: Entry = serde_json::from_str(entry).unwrap();
        let root = tempfile::tempdir().unwrap();
        let directory = under(root.path(), CREDENTIALS_DIR).join(credentials_of(&entry.name));
        let write = || write(root.path(), &entry).unwrap();
        let both = ["key", "other"];
        assert_eq!(write(), both);

        for (damage, written) in [
            ("true", &both[..0]),
            ("chmod 500 .", &both[..0]),
            ("rm -f key", &both[..1]),
            ("rm -f key; printf terces >key; chmod 400 key", &both[..1]),
            ("chmod 644 key", &both[..1]),
            ("rm -f key; mkfifo key", &both[..1]),
            ("rm -f key; mkdir -p key/more", &both[..1]),
            ("ln -sf other key", &both[..1]),
            ("rm -rf \"$PWD\"", &both[..]),
            ("rm -rf \"$PWD\"; touch \"$PWD\"", &both[..]),
        ] {
            let mut shell = std::process::Command::new("sh");
            let shell = shell.args(["-ec", damage]).current_dir(&directory);
            assert!(shell.status().unwrap().success(), "{damage}");
            assert_eq!(write(), written, "{damage}");
            assert_eq!(fs::read(directory.join("key")).unwrap(), b"secret");
            assert_eq!(directory.metadata().unwrap().mode() & 0o777, 0o700);
        }
    }
}
