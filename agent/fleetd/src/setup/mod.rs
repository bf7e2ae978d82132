//! What an administrator runs to put the agent on a machine: `install`, `uninstall` and
//! `retire-fleet1`, and the commands in [`cluster`].

pub mod cluster;
mod files;
mod install;
mod retire;

pub use install::{install, uninstall};
pub use retire::retire_fleet1;

use crate::system::systemctl;
use anyhow::{Context, Result, ensure};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

const SOCKET: &str = "fleet.socket";
/// Only the .deb and the .rpm have this.
const PACKAGE: &str = "/usr/libexec/fleet-node";

fn require_root_and_systemd(command: &str) -> Result<()> {
    let root = nix::unistd::geteuid().is_root();
    ensure!(root, "`fleetd {command}` needs root; run it with sudo");
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "systemd is not running here; run `fleetd {command}` on the booted machine"
    );
    Ok(())
}

fn property(unit: &str, name: &str) -> Result<String> {
    systemctl(&["show", "--value", "--property", name, unit])
}

/// Runs one of the packages' scripts, so that both ways to install behave alike.
fn script(name: &str, text: &str) -> Result<bool> {
    let status = Command::new("sh").args(["-c", text, name]).status();
    Ok(status.context("cannot run sh")?.success())
}

fn fleet1_is_here() -> Result<bool> {
    let text = include_str!("../../../../packaging/libexec/fleet1-is-here");
    script("fleet1-is-here", text)
}

fn write(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    fleet_generator::write_atomically(path, contents, mode)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Renames a file of fleet 1.0's to a name that systemd ignores.
fn set_aside(path: &Path) -> Result<()> {
    rename(path, &aside(path))
}

/// Undoes [`set_aside`], unless the name has been taken since.
fn put_back(path: &Path) -> Result<()> {
    match (aside(path).symlink_metadata(), path.symlink_metadata()) {
        (Ok(_), Err(_)) => rename(&aside(path), path),
        _ => Ok(()),
    }
}

fn aside(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(format!("{}.fleet1", name.display()))
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    std::fs::rename(from, to).with_context(|| format!("cannot rename {}", from.display()))?;
    say(format_args!("Moved {} to {}", from.display(), to.display()));
    Ok(())
}

/// The work goes on if nobody is listening.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
