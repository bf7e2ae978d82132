//! Runs the command of `--before` in a unit of its own, which outlives the agent.

use super::{DONE, Said, says, succeed};
use fleet_model::readiness::ActiveState;
use fleet_model::reboot::{Answer, Reboot};
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;

/// The command is in a file, so that systemd expands nothing in it.
const SCRIPT: &str = include_str!("command.sh");

/// Begins the command, or looks at it. `None` while it runs.
pub fn run(reboot: &Reboot, text: &str, output: &mut String) -> Option<Said> {
    // The folder marks the command as begun. It lasts as long as the boot id beside it, and a
    // machine has this duty in one boot only.
    let folder = format!("/run/fleet/before-reboot-{}", reboot.id);
    let unit = reboot.command_unit();
    let begun = match DirBuilder::new().mode(0o700).create(&folder) {
        Ok(()) => begin(&folder, &unit, text),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return outcome(&folder, &unit, output);
        }
        Err(error) => Err(format!("{folder}: {error}")),
    };
    let why = begun.err()?;
    Some((
        Answer::Failed,
        format!("the command could not be started: {why}"),
    ))
}

fn begin(folder: &str, unit: &str, text: &str) -> Result<(), String> {
    let script = format!("{folder}/run");
    fs::write(format!("{folder}/command"), text)
        .and_then(|()| fs::write(&script, SCRIPT))
        .map_err(|error| format!("{folder}: {error}"))?;
    let words = [
        "--quiet",
        "--collect",
        "--description=Command from fleetctl reboot --before",
        "--uid=root",
        "--property=IgnoreSIGPIPE=no",
        // needrestart would restart it in mid-upgrade.
        "--property=RefuseManualStop=yes",
        "--unit",
        unit,
        "/bin/sh",
        &script,
        folder,
        unit,
    ];
    succeed("systemd-run", &words)
}

fn outcome(folder: &str, unit: &str, output: &mut String) -> Option<Said> {
    // Asked first, since the status is written before the unit ends. An upgrade may restart
    // systemd or D-Bus, and no answer is no end.
    let has_ended = !ActiveState::of(&says("systemctl", &["is-active", unit])).is_running();
    let read = |name| fs::read(format!("{folder}/{name}")).unwrap_or_default();
    let what = match String::from_utf8_lossy(&read("status")).strip_suffix('\n') {
        Some("0") => return Some(DONE),
        Some(status) => format!("failed with status {status}"),
        None if has_ended => "left no exit status, and is not run again".into(),
        None => return None,
    };
    *output = String::from_utf8_lossy(&read("output")).into();
    let why = format!("the command {what}; see `journalctl -u {unit}` there");
    Some((Answer::Failed, why))
}
