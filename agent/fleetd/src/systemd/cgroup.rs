//! The control groups in which systemd keeps the units' processes.

use nix::unistd::Pid;
use std::fs;
use std::path::{Path, PathBuf};

/// Where systemd tracks processes: with cgroup v2, and with v1 or both.
const UNIFIED: &str = "/sys/fs/cgroup";
const LEGACY: &str = "/sys/fs/cgroup/systemd";

/// The directory of a unit's `ControlGroup`, which is given without its first slash.
pub fn directory(cgroup: impl AsRef<Path>) -> PathBuf {
    let unified = Path::new(UNIFIED).join("cgroup.controllers").exists();
    Path::new(if unified { UNIFIED } else { LEGACY }).join(cgroup)
}

/// The processes in a cgroup and below it. A cgroup may vanish at any moment, and then has none.
pub fn processes(dir: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    // A process of another PID namespace shows as 0, which to `kill` means the caller's group.
    let own = own.lines().filter_map(|pid| pid.parse().ok());
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.filter(|&pid| pid > 0)
        .map(Pid::from_raw)
        .chain(below.flat_map(|entry| processes(&entry.path())))
        .collect()
}
