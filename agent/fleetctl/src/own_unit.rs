//! The service that this command runs in. A change to a job waits for the job to end, so a command
//! in that job must not wait for the change.

use fleet_model::moves::Origin;
use fleet_model::{MachineId, UnitName};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

/// systemd's properties that name the units whose stop reaches this one.
const STOPS_WITH: &str = "Requires,Requisite,BindsTo,PartOf,StopPropagatedFrom";

pub struct OwnUnit {
    pub name: UnitName,
    pub machine: MachineId,
    needs: OnceLock<BTreeSet<UnitName>>,
}

impl OwnUnit {
    /// `None` outside a service, as in a login shell.
    pub fn get() -> Option<&'static Self> {
        static OWN: LazyLock<Option<OwnUnit>> = LazyLock::new(OwnUnit::find);
        OWN.as_ref()
    }

    fn find() -> Option<Self> {
        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let name = service_in(&cgroups).or_else(by_invocation)?;
        let machine = fs::read_to_string("/etc/machine-id").ok()?;
        let machine = machine.trim().parse().ok()?;
        let needs = OnceLock::new();
        Some(Self {
            name,
            machine,
            needs,
        })
    }

    /// The units whose change would wait for it, itself included.
    pub fn needs(&self) -> &BTreeSet<UnitName> {
        self.needs.get_or_init(|| {
            let own = [self.name.to_string()];
            let stopping = reach(own.to_vec(), STOPS_WITH);
            let triggers = related(&stopping, "TriggeredBy");
            // Every service conflicts with the shutdown, which is no unit of fleet's.
            let mut conflicting = related(&own, "Conflicts,ConflictedBy");
            conflicting.retain(|name| name != "shutdown.target");
            let starting = reach(conflicting, "WantedBy,RequiredBy,BoundBy");
            let handled = related(&own, "OnSuccessOf,OnFailureOf");
            let all = [stopping, triggers, starting, handled]
                .into_iter()
                .flatten();
            all.filter_map(|name| name.parse().ok()).collect()
        })
    }

    /// Whether a change of this copy would wait for it.
    pub fn stops_with(&self, unit: &UnitName, on: Option<&MachineId>) -> bool {
        on == Some(&self.machine) && self.needs().contains(unit)
    }

    #[cfg(test)]
    pub fn made_up(name: &str, machine: &str, needs: &[&str]) -> Self {
        let needs = needs.iter().chain([&name]).map(|it| it.parse().unwrap());
        Self {
            name: name.parse().unwrap(),
            machine: machine.parse().unwrap(),
            needs: BTreeSet::from_iter(needs).into(),
        }
    }

    pub fn origin(&self) -> Origin {
        let (name, from) = (self.name.clone(), self.machine.clone());
        Origin { name, from }
    }
}

/// The units, and all that these properties lead to from them.
fn reach(mut unvisited: Vec<String>, properties: &str) -> Vec<String> {
    let mut known = BTreeSet::from_iter(unvisited.clone());
    while !unvisited.is_empty() {
        unvisited = related(&unvisited, properties);
        unvisited.retain(|name| known.insert(name.clone()));
    }
    Vec::from_iter(known)
}

/// The units that these properties of the `units` name.
fn related(units: &[String], properties: &str) -> Vec<String> {
    let mut show = Command::new("systemctl");
    let shown = show
        .args(["show", "--value", "--property", properties, "--"])
        .args(units);
    let listed = shown.output().map(|it| it.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    // A name with a backslash is printed in quotes, with the backslash doubled.
    let unquote = |word: &str| word.trim_matches('"').replace(r"\\", r"\");
    listed.split_whitespace().map(unquote).collect()
}

/// Reads `/proc/self/cgroup`. A container may see its host's units further up the path.
fn service_in(cgroups: &str) -> Option<UnitName> {
    let path = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        matches!(controllers, "" | "name=systemd").then_some(path)
    })?;
    let is_unit = |part: &&str| part.ends_with(".service") || part.ends_with(".scope");
    let unit = path.rsplit('/').find(is_unit)?;
    // systemd puts `_` before a name that could be one of the kernel's.
    let name: UnitName = unit.strip_prefix('_').unwrap_or(unit).parse().ok()?;
    (name.kind() == "service").then_some(name)
}

/// For a service whose sandbox hides its cgroup. systemd links each running unit to its id.
fn by_invocation() -> Option<UnitName> {
    let id = env::var_os("INVOCATION_ID")?;
    let mut links = fs::read_dir("/run/systemd/units").ok()?.flatten();
    let own = links.find(|link| fs::read_link(link.path()).is_ok_and(|to| to == id))?;
    let file = own.file_name();
    file.to_str()?.strip_prefix("invocation:")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::service_in;

    #[test]
    fn the_service_is_read_from_the_cgroup() {
        for (cgroups, service) in [
            ("0::/system.slice/sync.service\n", Some("sync.service")),
            ("0::/a.slice/a-b.slice/s@1.service/sub", Some("s@1.service")),
            ("0::/system.slice/_cpu.service", Some("cpu.service")),
            ("0::/lxc.service/system.slice/s.service", Some("s.service")),
            ("3:cpu:/\n1:name=systemd:/s.service\n", Some("s.service")),
            ("0::/user.slice/user@0.service/app.slice/t.scope", None),
            ("0::/", None),
            ("", None),
        ] {
            let found = service_in(cgroups).map(|name| name.to_string());
            assert_eq!(found.as_deref(), service, "{cgroups}");
        }
    }
}
