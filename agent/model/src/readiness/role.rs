//! What a unit is for, which decides what being ready means.

use crate::{UnitFile, UnitName, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It should stay active.
    Lasting,
    /// It runs to an end.
    Job,
    /// It waits, and starts another unit.
    Trigger,
}

impl Role {
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        match name.kind() {
            "timer" | "socket" | "path" | "automount" => Self::Trigger,
            // Quadlet gives it its type and its program.
            "service" if is_untyped_container(name, file) => Self::Lasting,
            "service" if is_job(file) => Self::Job,
            _ => Self::Lasting,
        }
    }
}

fn is_untyped_container(name: &UnitName, file: &UnitFile) -> bool {
    crate::quadlet::Kind::of(name, file).is_some()
        && file.values("Service", "Type").next().is_none()
}

/// Whether the service stays active when its programs have ended.
pub fn remains_after_exit(file: &UnitFile) -> bool {
    file.is_on("Service", "RemainAfterExit")
}

/// A oneshot, which a service with neither a type nor a program is too, or a one-off command.
pub(super) fn is_job(file: &UnitFile) -> bool {
    let last = |key| file.values("Service", key).last();
    match last("Type") {
        Some("exec") => last("StandardOutput").is_some_and(|to| to.contains(run::DIRECTORY)),
        Some(kind) => kind == "oneshot",
        None => file.section("Service").next().is_some() && last("ExecStart").is_none(),
    }
}

/// Whether systemd can have the service read its settings again.
pub fn can_reload(file: &UnitFile) -> bool {
    let last = |key| file.values("Service", key).last().unwrap_or_default();
    !last("ExecReload").is_empty() || last("Type") == "notify-reload"
}
