//! What every command needs: root, its turn, the settings, and a way to the store.

use crate::cluster::files::{self, Enrolled};
use crate::cluster::records;
use crate::config::Config;
use crate::setup::require_root_and_systemd;
use crate::store::Etcd;
use anyhow::{Context, Result, anyhow, bail};
use fleet_model::MachineId;
use fleet_model::cluster::Seats;
use nix::sys::stat::{Mode, umask};
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

const LOCK: &str = "/run/fleet/setup.lock";
const POLL: Duration = Duration::from_millis(50);

pub struct Session {
    pub id: MachineId,
    pub config: Config,
    pub runtime: Handle,
    _turn: File,
}

impl Session {
    pub fn begin(command: &str, config: Option<&Path>) -> Result<Self> {
        require_root_and_systemd(command)?;
        umask(Mode::from_bits_truncate(0o022));
        let turn = fs::create_dir_all("/run/fleet").and_then(|()| crate::lock_file::open(LOCK));
        let turn = turn.context(LOCK)?;
        (turn.try_lock())
            .map_err(|_| anyhow!("another command of fleetd is running; wait for it"))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self {
            id: crate::daemon::machine_id()?,
            // It is the way out of settings that cannot be loaded.
            config: match command {
                "leave" => Config::default(),
                _ => Config::load(config)?.config,
            },
            runtime: handle,
            _turn: turn,
        })
    }

    /// What the machine knows of its cluster, if it is in one.
    pub fn enrolled(&self) -> Result<Option<Enrolled>> {
        let enrolled = Enrolled::load()?;
        match &enrolled {
            Some(enrolled) => enrolled.check_owner(&self.id).map_err(|why| anyhow!(why))?,
            None if self.config.etcd.is_some() => bail!(
                "this machine uses the etcd that etcd_servers names in fleet.conf; to move it over, \
                 run `fleetctl export`, remove that setting, and use `fleetctl import` afterwards"
            ),
            None => {}
        }
        Ok(enrolled)
    }

    pub fn store(&self, members: &[IpAddr], own: IpAddr) -> Result<Etcd> {
        Ok(Etcd::connect(
            files::etcd_at(members, own),
            self.runtime.clone(),
        )?)
    }
}

/// The seats, which `store` then uses.
pub fn follow_seats(store: &Etcd, own: IpAddr) -> Result<Seats> {
    let (seats, _) = records::seats(store)?;
    let members = Vec::from_iter(seats.voters().map(|seat| seat.address));
    store.set_endpoints(files::etcd_at(&members, own).endpoints);
    Ok(seats)
}

/// Repeats `check` until it passes, or returns its last error after `patience`.
pub fn wait<T>(patience: Duration, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match check() {
            Err(_) if began.elapsed() < patience => std::thread::sleep(POLL),
            done => return done,
        }
    }
}

/// The `fleetctl` of this installation, on this machine's own socket whatever the environment says.
fn fleetctl(arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("fleetctl"));
    command.args(arguments).env_clear().stdin(Stdio::null());
    Ok(command)
}

/// What it prints goes to the user.
pub fn run_fleetctl(arguments: &[&str]) -> Result<bool> {
    let status = fleetctl(arguments)?.status();
    Ok(status.context("cannot run fleetctl")?.success())
}

pub fn ask_fleetctl(arguments: &[&str]) -> Result<Output> {
    fleetctl(arguments)?.output().context("cannot run fleetctl")
}

/// What it has printed as JSON, whatever its exit status.
pub fn answer<T: serde::de::DeserializeOwned>(output: &Output) -> Result<T> {
    let said = || anyhow!("{}", String::from_utf8_lossy(&output.stderr).trim());
    serde_json::from_slice(&output.stdout).map_err(|_| said())
}
