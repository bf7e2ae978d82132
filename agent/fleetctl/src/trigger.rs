//! `trigger`: runs a job now, shows its log, and exits with its result.

use crate::client::{self, Client};
use crate::retry::Patience;
use crate::run::TROUBLE;
use crate::{interrupt, log_line, machines, named, out};
use anyhow::{Context, Result, anyhow};
use fleet_model::UnitName;
use fleet_model::trigger::{Attempt, End, Follow, Request, Run, Start, Triggered};
use fleet_model::why::NamedMachine;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Short, so that a machine that has died is soon noticed.
const WAIT_MS: u64 = 5000;
/// Between requests that bring nothing, which a busy machine answers without waiting.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Trigger {
    /// A oneshot, a timer's service, or the timer; the type defaults to .service
    job: String,
    /// Run a global job on this machine alone: a hostname, an id, or the start of an id
    #[arg(long, value_name = "MACHINE")]
    machine: Option<String>,
    /// Return once systemd has queued the start
    #[arg(long)]
    no_block: bool,
    /// Run a job with RunOnce= even if its machine has an earlier version than the last release
    #[arg(long)]
    force: bool,
}

pub fn trigger(client: &Client, args: &Trigger) -> ExitCode {
    let code = attempt(client, args).unwrap_or_else(|error| {
        out::note(format_args!("{error:#}"));
        TROUBLE
    });
    code.into()
}

fn attempt(client: &Client, args: &Trigger) -> Result<u8> {
    let started = Arc::new(OnceLock::new());
    leave_running_on_signal(started.clone())?;
    let Triggered { unit, copies } = start(client, args)?;
    started.get_or_init(|| unit.clone());
    let codes: Vec<u8> = std::thread::scope(|scope| {
        let unit = &unit;
        let spawn = |copy| scope.spawn(move || report(client, unit, copy, args.no_block));
        let threads: Vec<_> = copies.iter().map(spawn).collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|code| code.unwrap_or(TROUBLE)).collect()
    });
    Ok(codes.into_iter().max().unwrap_or(TROUBLE))
}

/// The run is systemd's, and may be a timer's too. A backup must not end with a dropped connection.
fn leave_running_on_signal(started: Arc<OnceLock<UnitName>>) -> Result<()> {
    let leave = move |code: u8| {
        match started.get() {
            Some(unit) => out::note(format_args!(
                "Job {unit} runs on; `fleetctl journal -f {unit}` follows it, and `fleetctl stop \
                 {unit}` ends it"
            )),
            None => out::note("The job may have begun; `fleetctl list-units` shows if it runs"),
        }
        std::process::exit(code.into())
    };
    interrupt::catch(leave, || {})
}

fn start(client: &Client, args: &Trigger) -> Result<Triggered> {
    let unit = named::any(client, &args.job)?;
    let machine = args.machine.as_deref();
    let machine = machine.map(|typed| machines::present(client, typed));
    let request = Request {
        unit: unit.clone(),
        force: args.force,
        machine: machine.transpose()?,
    };
    let started = client.trigger(&request).map_err(|error| match error {
        error if error.outcome_is_unknown() => {
            anyhow!("{error}. The job may have begun: see `fleetctl journal {unit}`")
        }
        client::Error::Refused { code: 404, message } if message.starts_with("no resource") => {
            anyhow!(
                "the agent at {} is of a release that lacks this command; upgrade fleet-node there",
                client.endpoint()
            )
        }
        error => error.into(),
    });
    started.with_context(|| format!("Unable to trigger {unit}"))
}

/// Tells of the job on one machine, and returns its exit code.
fn report(client: &Client, unit: &UnitName, copy: &Attempt, no_block: bool) -> u8 {
    let machine = &copy.machine;
    let run = match &copy.start {
        Start::Run(run) => run,
        Start::Error(why) => {
            out::note(format_args!("Unable to trigger {unit} on {machine}: {why}"));
            return TROUBLE;
        }
    };
    match run.joined {
        true => out::note(format_args!(
            "Job {unit} is already running on {machine}, and is not started again"
        )),
        false => out::note(format_args!("Job {unit} triggered on {machine}")),
    }
    if no_block {
        return 0;
    }
    let (code, words) = match follow(client, unit, machine, run) {
        Ok(End::Succeeded) => (0, format!("succeeded on {machine}")),
        Ok(End::Skipped) => (
            0,
            format!("was skipped on {machine}: one of its conditions is not met"),
        ),
        Ok(End::Failed { status, cause }) => (status, format!("failed on {machine}: {cause}")),
        Ok(End::Lost { cause }) => (
            TROUBLE,
            format!("has no result on {machine}: {cause}. See `fleetctl journal {unit}`"),
        ),
        Err(error) => (
            TROUBLE,
            format!("may still be running on {machine}, which is out of reach: {error:#}"),
        ),
    };
    out::note(format_args!("Job {unit} {words}"));
    code
}

/// Prints the run's log as it comes.
fn follow(client: &Client, unit: &UnitName, machine: &NamedMachine, run: &Run) -> Result<End> {
    let mut request = Follow {
        unit: unit.clone(),
        machine: machine.id.clone(),
        run: run.clone(),
        after: None,
        wait_ms: Some(WAIT_MS),
    };
    let (mut patience, mut warned) = (Patience::default(), false);
    loop {
        let asked = Instant::now();
        let news = match client.trigger_news(&request) {
            Ok(news) => news,
            Err(error) => {
                patience.bear(error)?;
                continue;
            }
        };
        patience.restore();
        for line in &news.lines {
            log_line::print(machine, line, false, "short")?;
        }
        if let Some(error) = news.log_error.filter(|_| !warned) {
            out::warn(format_args!("cannot read the log on {machine}: {error}"));
            warned = true;
        }
        request.after = news.cursor.or(request.after);
        match news.end {
            Some(end) => return Ok(end),
            None if news.lines.is_empty() => {
                std::thread::sleep(PAUSE.saturating_sub(asked.elapsed()));
            }
            None => {}
        }
    }
}
