//! Follows a rolling reboot to its end, also while the agent's own machine reboots.

use crate::client::Client;
use crate::out;
use crate::own_unit::OwnUnit;
use anyhow::{Result, bail};
use fleet_model::Reason;
use fleet_model::reboot::{End, Reboot, Stage};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(250);
/// The least patience with a cluster that has no leader or does not answer, which is that of an
/// election after the default `agent_ttl`.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(60);

pub fn follow(client: &Client, reboot: Reboot) -> Result<()> {
    let reboot = until_end(client, reboot)?;
    let Some(target) = reboot.target() else {
        let count = reboot.machines.len();
        let plural = if count == 1 { "" } else { "s" };
        out::line(format_args!("Rebooted {count} machine{plural}"));
        return Ok(());
    };
    match reboot.end {
        None => out::line("The reboot waits for this job, and goes on when that has ended"),
        Some(End::Cancelled) => bail!("{}", cancellation(&reboot)),
        Some(_) => {
            reboot
                .output
                .lines()
                .for_each(|line| out::note(format_args!("  {line}")));
            out::note(format_args!(
                "The reboot stopped at {}: {}",
                target.machine, reboot.reason
            ));
            bail!("What to do: {}", reboot.advice());
        }
    }
    Ok(())
}

/// Waits until the leader has acted on a cancel.
pub fn cancelled(client: &Client, reboot: Reboot) -> Result<()> {
    let reboot = match reboot.is_under_way() {
        true => until_end(client, reboot)?,
        false => reboot,
    };
    out::line(cancellation(&reboot));
    Ok(())
}

fn cancellation(reboot: &Reboot) -> String {
    let (done, count) = (reboot.done, reboot.machines.len());
    let mut words = format!("The reboot was cancelled after {done} of {count} machines");
    if let Some(machine) = reboot
        .target()
        .filter(|it| it.undrain)
        .map(|it| &it.machine)
    {
        words += &format!("; {machine} is left drained, which `fleetctl undrain` ends");
    }
    if reboot.stage == Stage::Command && reboot.answer.is_none() {
        words += &format!("; its command may still run, in {}", reboot.command_unit());
    }
    words
}

/// Also returns if the reboot waits for the job in which this command runs.
fn until_end(client: &Client, mut reboot: Reboot) -> Result<Reboot> {
    let mut told = Told::default();
    let (mut in_touch_at, mut was_in_touch) = (Instant::now(), true);
    loop {
        told.tell(&reboot);
        if !reboot.is_under_way() || (!reboot.cancel && waits_for_this_job(&reboot)) {
            return Ok(reboot);
        }
        std::thread::sleep(PAUSE);
        let trouble = match client.latest_reboot() {
            Ok(latest) => {
                let Some(same) = latest.reboot.filter(|it| it.id == reboot.id) else {
                    bail!(
                        "The store no longer has this reboot; `fleetctl events` shows how it ended"
                    );
                };
                reboot = same;
                (!latest.engine).then(|| Reason::NoEngine.to_string())
            }
            Err(error) if error.may_pass() => Some(error.to_string()),
            Err(error) => bail!("Error following the reboot: {error}"),
        };
        match &trouble {
            None => in_touch_at = Instant::now(),
            Some(why) if in_touch_at.elapsed() > reboot.timeout().max(SHORTEST_PATIENCE) => bail!(
                "Gave up waiting: {why}. The cluster goes on as soon as it can; `fleetctl reboot \
                 --follow` on any machine follows it"
            ),
            Some(why) if was_in_touch => out::note(format_args!("Waiting for the cluster: {why}")),
            Some(_) => {}
        }
        was_in_touch = trouble.is_none();
    }
}

fn waits_for_this_job(reboot: &Reboot) -> bool {
    let machine = reboot.target().map(|it| &it.machine.id);
    let job = reboot.job.as_ref();
    job.is_some_and(|job| OwnUnit::get().is_some_and(|own| own.stops_with(job, machine)))
}

/// What has been printed.
#[derive(Default)]
struct Told {
    done: usize,
    line: String,
}

impl Told {
    fn tell(&mut self, reboot: &Reboot) {
        for target in reboot.machines.iter().take(reboot.done).skip(self.done) {
            out::line(format_args!("Machine {} is back", target.machine));
        }
        self.done = reboot.done;
        let Some(target) = reboot.target().filter(|_| reboot.is_under_way()) else {
            return;
        };
        let stage = match reboot.stage {
            Stage::Queued | Stage::Other(_) => "is next",
            Stage::Draining => "is draining",
            Stage::AwaitingCommand | Stage::Command | Stage::AwaitingReboot => "is drained",
            Stage::Rebooting => "is rebooting",
            Stage::Returning => "has booted",
        };
        let line = format!(
            "Machine {} {stage}; waiting for {}",
            target.machine, reboot.reason
        );
        if !reboot.reason.is_empty() && line != self.line {
            out::line(&line);
            self.line = line;
        }
    }
}
