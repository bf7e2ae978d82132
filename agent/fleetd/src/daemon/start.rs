//! What the agent finds out and opens before it can work.

use super::late_var;
use crate::cluster::files::Enrolled;
use crate::config::{Config, Loaded};
use crate::fleet1;
use crate::hostname;
use crate::log::{self, Topic};
use crate::store::{self, Embedded, Etcd, STORE_FILE, Store};
use fleet_model::{Machine, MachineId};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

const RUNTIME: &str = "/run/fleet";
pub const AGENT_LOCK: &str = "/run/fleet/agent.lock";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Starting again will not help until someone acts.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Passing(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::Unsupported => Self::Settings(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Refused(why) => Self::Settings(why),
            other => Self::Passing(other.to_string()),
        }
    }
}

pub fn configuration(path: Option<&Path>) -> Result<Config, Failure> {
    settings(path).map(warn)
}

/// Logs the warnings of settings that are taken into use.
pub fn warn(loaded: Loaded) -> Config {
    for warning in &loaded.warnings {
        log::warning(Topic::Agent, warning).send();
    }
    loaded.config
}

pub fn settings(path: Option<&Path>) -> Result<Loaded, Failure> {
    let loaded = Config::load(path).map_err(|error| Failure::Settings(error.to_string()))?;
    let config = &loaded.config;
    // fleet 1.0 took an unset etcd_servers to mean etcd on this machine.
    if config.etcd.is_none()
        && !config.embedded_chosen
        && !fleet1::units(&config.units_directory).is_empty()
    {
        return Err(Failure::Settings(format!(
            "this machine has units of fleet 1.0 in {}, and etcd_servers is not set; in \
             /etc/fleet/fleet.conf set etcd_servers to stay in a cluster, or store=embedded",
            config.units_directory.display()
        )));
    }
    Ok(loaded)
}

/// Held for as long as the agent runs.
pub fn sole_agent() -> Result<File, Failure> {
    let path = Path::new(AGENT_LOCK);
    let file = fs::create_dir_all(RUNTIME).and_then(|()| crate::lock_file::open(path));
    let file = file.map_err(|error| {
        Failure::Settings(format!(
            "{}: {error}; the agent runs as root",
            path.display()
        ))
    })?;
    let running =
        |_| Failure::Settings("another fleetd is running; see `systemctl status fleet`".into());
    file.try_lock().map_err(running)?;
    Ok(file)
}

pub fn machine_id() -> Result<MachineId, Failure> {
    let read = |path| fs::read_to_string(path).map(|text| text.trim().to_owned());
    let id = read("/etc/machine-id")
        .map_err(|error| error.to_string())
        .and_then(|id| id.parse());
    id.map_err(|_| {
        Failure::Settings("/etc/machine-id has no id; run systemd-machine-id-setup".into())
    })
}

/// A copy of a disk has the address and the key of its original.
pub fn check_enrolment(config: &Config, id: &MachineId) -> Result<(), Failure> {
    match config.cluster.and_then(|_| Enrolled::load().ok()?) {
        Some(enrolled) => enrolled.check_owner(id).map_err(Failure::Settings),
        None => Ok(()),
    }
}

pub fn identity() -> Result<(MachineId, Machine), Failure> {
    let id = machine_id()?;
    let machine = Machine {
        hostname: hostname::current(),
        version: env!("CARGO_PKG_VERSION").into(),
        boot_id: boot_id()?,
        boot_trouble: late_var::boot_trouble(),
        ..Machine::default()
    };
    if let Some(trouble) = &machine.boot_trouble {
        let message = format_args!("a boot would start no unit without the agent: {trouble}");
        log::warning(Topic::Agent, message).send();
    }
    Ok((id, machine))
}

/// Drawn once in each boot. The kernel's own will not do: containers may share their host's.
fn boot_id() -> io::Result<String> {
    let path = Path::new(RUNTIME).join("boot-id");
    let read_or_draw = || {
        if !path.exists() {
            let drawn = fs::read("/proc/sys/kernel/random/uuid")?;
            fleet_generator::write_atomically(&path, &drawn, 0o644)?;
        }
        Ok(fs::read_to_string(&path)?.trim().to_owned())
    };
    read_or_draw()
        .map_err(|error: io::Error| io::Error::other(format!("{}: {error}", path.display())))
}

pub fn store(config: &Config) -> Result<Arc<dyn Store>, Failure> {
    Ok(match &config.etcd {
        Some(settings) => Arc::new(Etcd::connect(
            settings.clone(),
            tokio::runtime::Handle::current(),
        )?),
        None => Arc::new(Embedded::open(Path::new(STORE_FILE))?),
    })
}
