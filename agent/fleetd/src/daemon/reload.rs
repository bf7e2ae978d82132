//! Reloading the settings, and the command with which `systemctl reload` learns how that went.

use super::start::{self, Failure};
use crate::agent::Agent;
use crate::config::{Config, DEFAULT_PATH, Loaded};
use crate::log::{self, Topic};
use crate::shared::Shared;
use anyhow::{Context, bail, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Empty if the agent runs with the settings that it read last, and otherwise why it does not.
const VERDICT: &str = "/run/fleet/reloaded";
/// Enough for a fresh start, and less than systemd's default limit of 90 s.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Applies the file's settings, or says that this takes a fresh start.
pub fn apply(path: Option<&Path>, shared: &Shared, agent: &Agent) -> bool {
    let shown = path.unwrap_or(Path::new(DEFAULT_PATH)).display();
    let message = format!("Reloading configuration from {shown}");
    log::info(Topic::Agent, message).send();
    match usable(path) {
        Ok(new) if needs_fresh_start(&shared.config(), &new.config) => return false,
        Ok(new) => {
            let new = start::warn(new);
            log::set_verbose(new.verbosity > 0);
            shared.set_config(new);
            agent.reconfigured();
            answer("");
        }
        Err(error) => {
            let message = format!("keeping the old settings: {error}");
            log::error(Topic::Agent, message).send();
            answer(&error.to_string());
        }
    }
    true
}

/// Reports all that would make a reload fail.
pub fn check(path: Option<&Path>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let _inside = runtime.enter();
    usable(path).map(start::warn).map(drop)
}

/// The settings, if the files that they name can be used as well.
fn usable(path: Option<&Path>) -> Result<Loaded, Failure> {
    let mut new = start::settings(path)?;
    if new.config.etcd.is_some() {
        start::store(&new.config)?;
    }
    if let Some(files) = &new.config.api_tls {
        crate::api::acceptor(files).map_err(|error| Failure::Settings(format!("{error:#}")))?;
        new.warnings.extend(crate::http::tls::warning(files));
    }
    Ok(new)
}

fn needs_fresh_start(old: &Config, new: &Config) -> bool {
    // Certificates may have been renewed under the same names.
    let mut etcd = new.etcd.iter();
    etcd.any(|etcd| etcd.ca_file.is_some() || etcd.cert_file.is_some())
        || old.etcd != new.etcd
        || old.agent_ttl != new.agent_ttl
        || old.fence_grace != new.fence_grace
        || old.units_directory != new.units_directory
        || old.disable_engine != new.disable_engine
}

/// Signals that kill a process with no handler for them, so they wait while it starts afresh.
pub fn deferred_signals() -> SigSet {
    Signal::SIGHUP | Signal::SIGUSR1
}

/// Ends the wait of [`request`], if there is one.
pub fn answer(trouble: &str) {
    let draft = format!("{VERDICT}.new");
    if let Err(error) = fs::write(&draft, trouble).and_then(|()| fs::rename(&draft, VERDICT)) {
        log::warning(Topic::Agent, format!("cannot write {VERDICT}: {error}")).send();
    }
}

/// `ExecReload=`. Only the agent itself knows its `--config` and can read its credentials.
pub fn request() -> anyhow::Result<()> {
    let agent = std::env::var("MAINPID")
        .ok()
        .and_then(|pid| pid.parse().ok())
        .filter(|pid| *pid > 0)
        .map(Pid::from_raw)
        .context("this command is for fleet.service; run `systemctl reload fleet`")?;
    match fs::remove_file(VERDICT) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context(VERDICT),
        _ => kill(agent, Signal::SIGHUP).context("cannot signal the agent")?,
    }
    let asked = Instant::now();
    while asked.elapsed() < PATIENCE {
        if let Ok(trouble) = fs::read_to_string(VERDICT) {
            ensure!(trouble.is_empty(), "not reloaded: {trouble}");
            return Ok(());
        }
        kill(agent, None).context("the agent has exited; see `systemctl status fleet`")?;
        thread::sleep(POLL);
    }
    bail!("the agent has not answered in {PATIENCE:?}; see `journalctl -u fleet`")
}
