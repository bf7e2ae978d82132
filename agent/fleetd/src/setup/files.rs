//! The files that `fleetd install` writes: the packages' own, with their paths adjusted.

use std::path::{Path, PathBuf};

/// Writable even where /usr is not, and in nobody's home directory.
pub const HOME: &str = "/opt/fleet-node";
pub const PROGRAMS: &str = "/opt/fleet-node/bin";
pub const GENERATOR: &str = "/etc/systemd/system-generators/fleet-generator";
pub const UNITS: &str = "/etc/systemd/system";
pub const BOOT_LINK: &str = "/etc/systemd/system/multi-user.target.wants/fleet-units.target";
pub const SOFT_REBOOT_LINK: &str =
    "/etc/systemd/system/soft-reboot.target.wants/fleet-soft-reboot.service";
/// Not the packages' name, since they may be installed and removed beside it.
pub const NEEDRESTART: &str = "/etc/needrestart/conf.d/fleetd-install.conf";
pub const SYSUSERS: &str = "/etc/sysusers.d/fleet-node.conf";
pub const TMPFILES: &str = "/etc/tmpfiles.d/fleet-node.conf";

const MARK: &str = "# Written by `fleetd install`. Change it with a drop-in.\n";

macro_rules! shipped {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../units/", $name)))),*]
    };
}

const SHIPPED: &[(&str, &str)] = &shipped![
    "fleet-cluster.socket",
    "fleet-etcd.service",
    "fleet-handover.service",
    "fleet-isolate.service",
    "fleet-lease.service",
    "fleet-soft-reboot.service",
    "fleet-units.target",
    "fleet.service",
    "fleet.socket"
];

pub fn units() -> impl Iterator<Item = (PathBuf, String)> {
    SHIPPED.iter().map(|(name, text)| {
        let text = text.replace("/usr/bin/fleet", &format!("{PROGRAMS}/fleet"));
        (Path::new(UNITS).join(name), format!("{MARK}{text}"))
    })
}

pub fn is_ours(unit: &Path) -> bool {
    std::fs::read(unit).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_unit_is_installed_and_needs_no_package() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../units"));
        let files = folder.unwrap().map(|entry| entry.unwrap().path());
        let mut names: Vec<_> = (files.filter(|path| path.is_file()))
            .map(|path| Path::new(UNITS).join(path.file_name().unwrap()))
            .collect();
        names.sort();
        assert_eq!(units().map(|(path, _)| path).collect::<Vec<_>>(), names);
        for (path, text) in units() {
            assert!(!text.contains("/usr/"), "{} needs /usr", path.display());
        }
    }
}
