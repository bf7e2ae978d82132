//! Kills a one-off command whose output is over the limit, whether or not a client reads it.

use super::output;
use crate::log::{self, Topic};
use crate::shared::{Busy, Shared};
use fleet_model::{UnitName, run};
use std::process::Command;
use std::time::Duration;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};

/// A command can pass the limit by what it writes in this time.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct FloodGuard {
    running: Vec<UnitName>,
    /// An agent that left for being idle would guard nothing.
    busy: Option<Busy>,
    due: Option<Instant>,
    check: Option<JoinHandle<()>>,
}

impl FloodGuard {
    /// Notes which commands run now.
    pub fn follow(&mut self, shared: &Shared) {
        self.running = (shared.local().units.iter())
            .filter(|(name, _)| run::is_run(name))
            .filter(|(_, it)| it.is_running())
            .map(|(name, _)| name.clone())
            .collect();
        self.busy = (!self.running.is_empty()).then(|| shared.activity.begin());
    }

    /// Starts the next check when it is due, which is never while no command runs. Safe to cancel.
    pub async fn tick(&mut self) {
        if self.running.is_empty() {
            return std::future::pending().await;
        }
        sleep_until(*self.due.get_or_insert_with(|| Instant::now() + PAUSE)).await;
        self.due = None;
        if self.check.as_ref().is_none_or(JoinHandle::is_finished) {
            let running = self.running.clone();
            let check = move || {
                running
                    .iter()
                    .filter(|it| output::is_flooded(it))
                    .for_each(kill)
            };
            self.check = Some(spawn_blocking(check));
        }
    }
}

/// A stop would let a command that ignores SIGTERM write on until its timeout.
fn kill(unit: &UnitName) {
    let mut command = Command::new("systemctl");
    // The agent's own variables would let the child speak for it to systemd.
    command.env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["kill", "--signal=SIGKILL", "--", unit.as_str()]);
    let outcome = match command.output() {
        Ok(output) if output.status.success() => "killed it".into(),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => format!("cannot run systemctl: {error}"),
    };
    let limit = run::OUTPUT_BYTES >> 20;
    log::warning(
        Topic::Agent,
        format_args!("{unit} wrote over {limit} MiB: {outcome}"),
    )
    .send();
}
