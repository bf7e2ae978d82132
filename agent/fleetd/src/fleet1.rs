//! What fleet 1.0 leaves on a machine: a file for each unit, and links to it for systemd.

use fleet_model::{Hash, UnitName};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

const LINKS: &str = "/run/systemd/system";

/// The hash of the unit, if systemd has it through a link into `directory`.
pub fn linked_hash(directory: &Path, name: &UnitName) -> Option<Hash> {
    let file = directory.join(name);
    let linked = fs::read_link(Path::new(LINKS).join(name)).ok()? == file;
    linked
        .then(|| fs::read(file).ok())
        .flatten()
        .map(|text| Hash::of(&text))
}

/// The units that fleet 1.0 has loaded on this machine.
pub fn units(directory: &Path) -> Vec<UnitName> {
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    let names = files.filter_map(|file| file.file_name().to_str()?.parse().ok());
    names
        .filter(|name| linked_hash(directory, name).is_some())
        .collect()
}

/// Removes the unit's file and every link to it. Once the unit's own link is gone, the unit is no
/// longer fleet 1.0's, so the others go first.
pub fn remove(directory: &Path, name: &UnitName) -> io::Result<()> {
    let (file, own) = (directory.join(name), Path::new(LINKS).join(name));
    for entry in fs::read_dir(LINKS)?.flatten() {
        let path = entry.path();
        for link in [path.join(name), path] {
            if link != own && fs::read_link(&link).is_ok_and(|target| target == file) {
                fs::remove_file(link)?;
            }
        }
    }
    [own, file]
        .iter()
        .try_for_each(|path| match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            // A units_directory outside the agent's sandbox. Without its links the file is inert.
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => Ok(()),
            other => other,
        })
}

/// The line that fleet 1.0 printed on SIGUSR1.
pub fn dump(shared: &crate::shared::Shared) -> serde_json::Value {
    use serde_json::{Map, Value, json};
    let local = shared.local();
    let (mut targets, mut states) = (Map::new(), Map::new());
    for (name, status) in &local.units {
        targets.insert(name.to_string(), status.current.as_str().into());
        let state = json!({
            "LoadState": status.load,
            "ActiveState": status.active,
            "SubState": status.sub,
            "MachineID": shared.id,
            "UnitHash": status.hash,
            "UnitName": name,
        });
        states.insert(name.to_string(), state);
    }
    let names: Vec<Value> = targets.keys().map(|name| name.as_str().into()).collect();
    json!({
        "Agent": {"Cache": {"TargetStates": targets}},
        "UnitStatePublisher": {"Cache": states, "ToPublish": {}},
        "UnitStateGenerator": {"Subscribed": names},
    })
}
