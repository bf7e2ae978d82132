//! What the generator knows about systemd's directories and targets.

use crate::{UnitName, names_in};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The generator directory with the lowest priority: nothing in it can shadow another unit file.
pub const LATE_DIR: &str = "/run/systemd/generator.late";

/// The target that starts fleet's units at boot.
pub const BOOT_TARGET: &str = "fleet-units.target";

/// `systemctl isolate` stops or spares it, and with it the units that have no boot link.
pub const ISOLATE_UNIT: &str = "fleet-isolate.service";

/// Has a file for each unit that the agent has taken charge of in this boot.
pub const LEDGER_DIR: &str = "/run/fleet/ledger";

/// A unit that may have moved starts only while a file with its name is here.
pub const CONFIRMED_DIR: &str = "/run/fleet/confirmed";

/// Where admins, programs and packages put units, highest priority first. Other generators'
/// directories are left out, because they are being written while this one runs.
const UNIT_DIRECTORIES: [&str; 8] = [
    "run/systemd/transient",
    "etc/systemd/system",
    "etc/systemd/system.attached",
    "run/systemd/system",
    "run/systemd/system.attached",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];

/// The targets that a boot reaches unasked.
const BOOT_TARGETS: &[&str] = &[
    "basic",
    "boot-complete",
    "cloud-config",
    "cloud-init",
    "cryptsetup",
    "cryptsetup-pre",
    "default",
    "emergency",
    "first-boot-complete",
    "fleet-units",
    "getty",
    "getty-pre",
    "graphical",
    "integritysetup",
    "integritysetup-pre",
    "local-fs",
    "local-fs-pre",
    "machines",
    "multi-user",
    "network",
    "network-online",
    "network-pre",
    "nss-lookup",
    "nss-user-lookup",
    "paths",
    "remote-cryptsetup",
    "remote-fs",
    "remote-fs-pre",
    "remote-veritysetup",
    "rescue",
    "rpcbind",
    "runlevel1",
    "runlevel2",
    "runlevel3",
    "runlevel4",
    "runlevel5",
    "slices",
    "sockets",
    "swap",
    "sysinit",
    "time-set",
    "time-sync",
    "timers",
    "veritysetup",
    "veritysetup-pre",
];

/// Whether a link onto `name` would start a unit at boot, whatever its state in fleet.
pub fn is_boot_target(name: &UnitName) -> bool {
    name.kind() == "target" && BOOT_TARGETS.contains(&name.stem())
}

/// The unit files that a machine has of its own.
#[derive(Debug)]
pub struct MachineUnits(HashMap<OsString, &'static str>);

impl MachineUnits {
    /// Lists each unit directory under `root` once.
    pub fn scan(root: &Path) -> Self {
        Self::read(root, None)
    }

    /// The same for these units alone, which costs less if they are few.
    pub fn named(root: &Path, names: &[UnitName]) -> Self {
        let templates = names.iter().filter_map(UnitName::template);
        let files = Vec::from_iter(templates.chain(names.iter().cloned()));
        Self::read(root, Some(&files))
    }

    fn read(root: &Path, wanted: Option<&[UnitName]>) -> Self {
        let mut files = HashMap::new();
        for directory in UNIT_DIRECTORIES {
            for name in names_in(&root.join(directory), wanted) {
                files.entry(name).or_insert(directory);
            }
        }
        Self(files)
    }

    /// The machine's own file for `name` or for its template, as the machine sees the path.
    pub fn find(&self, name: &UnitName) -> Option<PathBuf> {
        let file = |name: &UnitName| {
            let directory = self.0.get(OsStr::new(name.as_str()))?;
            Some(Path::new("/").join(directory).join(name))
        };
        file(name).or_else(|| file(&name.template()?))
    }
}
