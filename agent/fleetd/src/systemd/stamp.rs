//! The file whose time is a persistent timer's last run. systemd reads it as it starts the timer.

use fleet_model::UnitName;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const DIRECTORY: &str = "/var/lib/systemd/timers";

fn path(timer: &UnitName) -> PathBuf {
    Path::new(DIRECTORY).join(format!("stamp-{timer}"))
}

/// In microseconds since the epoch.
pub fn last_run(timer: &UnitName) -> Option<u64> {
    let time = fs::metadata(path(timer)).ok()?.modified().ok()?;
    time.duration_since(UNIX_EPOCH)
        .ok()?
        .as_micros()
        .try_into()
        .ok()
}

/// Changes nothing if the stamp is later.
pub fn set_last_run(timer: &UnitName, micros: u64) -> io::Result<()> {
    if last_run(timer) >= Some(micros) {
        return Ok(());
    }
    // The other machine's clock may be ahead, and systemd ignores a stamp from the future.
    let time = UNIX_EPOCH.checked_add(Duration::from_micros(micros));
    let time = time.map_or(SystemTime::now(), |time| time.min(SystemTime::now()));
    fs::create_dir_all(DIRECTORY)?;
    File::create(path(timer))?.set_modified(time)
}
