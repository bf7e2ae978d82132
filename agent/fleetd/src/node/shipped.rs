//! What a unit finds under its name in `/var/lib/fleet-artifacts`: the link to its artifact, and the
//! files of `Config=`. They are on the disk, so a boot needs no agent.

use super::disk::{at, under};
use fleet_generator::{Entry, write_atomically};
use fleet_helper::artifact::layout::TREES;
use fleet_model::assets::{ARTIFACTS_DIR, CONFIGS_DIR};
use fleet_model::{FileBytes, UnitName};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;

const FILE_MODE: u32 = 0o444;
/// No unit has this name.
const NEXT_LINK: &str = ".link";

/// Makes them exactly the entry's. If all is right, it only reads.
pub fn write(root: &Path, entry: &Entry) -> io::Result<()> {
    let link = under(root, ARTIFACTS_DIR).join(&entry.name);
    match &entry.tree {
        Some(tree) => point(&link, &Path::new(TREES).join(tree)).map_err(at(&link))?,
        None => drop(fs::remove_file(link)),
    }
    let folder = under(root, CONFIGS_DIR).join(&entry.name);
    write_configs(&folder, entry).map_err(at(&folder))
}

fn point(link: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(link).is_ok_and(|it| it == target) {
        return Ok(());
    }
    let next = link.with_file_name(NEXT_LINK);
    let _ = fs::remove_file(&next);
    symlink(target, &next)?;
    fs::rename(&next, link)?;
    File::open(link.parent().unwrap_or(link))?.sync_all()
}

/// The folder itself stays, since a container may have it mounted.
fn write_configs(folder: &Path, entry: &Entry) -> io::Result<()> {
    if entry.configs.is_empty() {
        let _ = fs::remove_dir_all(folder);
        return Ok(());
    }
    for (name, base64) in &entry.configs {
        let bytes = FileBytes::from_base64(base64.clone()).bytes();
        let bytes = bytes.filter(|_| !name.contains('/')).ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidData, format!("{name:?} is damaged"))
        })?;
        let path = folder.join(name);
        if !super::credentials::holds(&path, &bytes, FILE_MODE) {
            write_atomically(&path, &bytes, FILE_MODE)?;
        }
    }
    for file in fs::read_dir(folder)?.flatten() {
        if !(file.file_name().to_str()).is_some_and(|it| entry.configs.contains_key(it)) {
            let _ = fs::remove_file(file.path());
        }
    }
    Ok(())
}

pub fn remove(root: &Path, name: &UnitName) {
    let _ = fs::remove_file(under(root, ARTIFACTS_DIR).join(name));
    let _ = fs::remove_dir_all(under(root, CONFIGS_DIR).join(name));
}

/// Removes those of every unit but these.
pub fn sweep(root: &Path, keep: &[Entry]) {
    let folders = [ARTIFACTS_DIR, CONFIGS_DIR].map(|it| fs::read_dir(under(root, it)));
    let files = folders.into_iter().flatten().flatten().flatten();
    let names = files.filter_map(|it| it.file_name().to_str()?.parse::<UnitName>().ok());
    for name in names.filter(|name| !keep.iter().any(|it| it.name == *name)) {
        remove(root, &name);
    }
}
