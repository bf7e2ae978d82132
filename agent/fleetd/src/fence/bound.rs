//! The units that are bound to the lease, and their processes.
//!
//! This goes through `systemctl`, which as root talks straight to PID 1 and so works without the
//! D-Bus daemon. The drop-ins could not name the units: each reload removes them for a moment.

use crate::systemd::cgroup::{self, processes};
use anyhow::{Context, ensure};
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::LEASE_UNIT;
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bound {
    pub name: String,
    state: ActiveState,
    /// Relative to the root of the hierarchy.
    cgroup: Option<PathBuf>,
}

pub(super) fn survey() -> anyhow::Result<Vec<Bound>> {
    let names = systemctl(&["show", "--value", "--property=BoundBy"], &[LEASE_UNIT])?;
    let names = unquoted(&names);
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let shown = systemctl(&["show", "--property=Id,ActiveState,ControlGroup"], &names)?;
    Ok(shown.split("\n\n").filter_map(Bound::parse).collect())
}

pub(super) fn still_up(units: &[Bound]) -> Vec<String> {
    let up = units.iter().filter(|unit| !unit.is_down());
    up.map(|unit| unit.name.clone()).collect()
}

/// systemd has queued these stops already, but any start could cancel them.
pub(super) fn stop_irreversibly(names: &[String]) -> anyhow::Result<()> {
    if !names.is_empty() {
        let stop = ["stop", "--no-block", "--job-mode=replace-irreversibly"];
        systemctl(&stop, names)?;
    }
    Ok(())
}

fn systemctl(args: &[&str], units: &[impl AsRef<str>]) -> anyhow::Result<String> {
    let output = Command::new("systemctl")
        .args(args)
        .arg("--")
        .args(units.iter().map(AsRef::as_ref))
        .output()
        .context("cannot run systemctl")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "systemctl: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// In a list, `systemctl show` quotes a name that has a backslash as a shell would.
fn unquoted(list: &str) -> Vec<String> {
    let unquote = |word: &str| match word.strip_prefix('"') {
        Some(quoted) => quoted.trim_end_matches('"').replace(r"\\", r"\"),
        None => word.to_owned(),
    };
    list.split_whitespace().map(unquote).collect()
}

impl Bound {
    fn parse(properties: &str) -> Option<Self> {
        let value = |key| properties.lines().find_map(|line| line.strip_prefix(key));
        // The root cgroup is the whole machine, and never one unit's to lose.
        let cgroup = value("ControlGroup=/").filter(|path| !path.is_empty());
        Some(Self {
            name: value("Id=")?.to_owned(),
            state: ActiveState::of(value("ActiveState=")?),
            cgroup: cgroup.map(PathBuf::from),
        })
    }

    fn is_down(&self) -> bool {
        !self.state.is_running()
    }

    /// Whether systemd may yet run a command for it. A socket or a mount that has not begun to
    /// stop does not count: at shutdown its stop waits for the lease unit's.
    pub fn is_stopping(&self) -> bool {
        match self.name.ends_with(".service") {
            true => !self.is_down(),
            false => self.state == ActiveState::Deactivating,
        }
    }

    /// `KillMode=` can leave some behind in a unit that has stopped.
    pub fn has_processes(&self) -> bool {
        self.directory()
            .is_some_and(|dir| !processes(&dir).is_empty())
    }

    /// Kills its processes, and says whether there were any.
    pub fn kill(&self) -> bool {
        let Some(dir) = self.directory() else {
            return false;
        };
        let found = processes(&dir);
        // `cgroup.kill` cannot be outrun by forking, but needs cgroup v2 and Linux 5.14.
        if !found.is_empty() && fs::write(dir.join("cgroup.kill"), "1").is_err() {
            for &pid in &found {
                // One that has ended by itself is as good.
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
        !found.is_empty()
    }

    fn directory(&self) -> Option<PathBuf> {
        self.cgroup.as_ref().map(cgroup::directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(name: &str, state: &str, cgroup: &str) -> Bound {
        Bound::parse(&format!(
            "ControlGroup={cgroup}\nId={name}\nActiveState={state}\n"
        ))
        .unwrap()
    }

    #[test]
    fn escaped_names_lose_their_quotes() {
        let names = unquoted("a.service \"b@x\\\\x2dy.service\"\n");
        assert_eq!(names, ["a.service", r"b@x\x2dy.service"]);
    }

    #[test]
    fn no_unit_stands_for_the_root_cgroup() {
        assert_eq!(unit("a.service", "active", "").cgroup, None);
        assert_eq!(unit("-.slice", "active", "/").cgroup, None);
        let cgroup = unit("a.service", "active", "/system.slice/a.service").cgroup;
        assert_eq!(cgroup, Some("system.slice/a.service".into()));
    }

    #[test]
    fn only_services_are_awaited_before_their_stop_begins() {
        assert!(unit("a.service", "active", "").is_stopping());
        assert!(!unit("a.service", "failed", "").is_stopping());
        assert!(!unit("a.socket", "active", "").is_stopping());
        assert!(unit("a.mount", "deactivating", "").is_stopping());
    }
}
