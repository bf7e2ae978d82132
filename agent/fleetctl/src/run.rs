//! `run`: one command, once, as a unit that is destroyed afterwards.

use crate::client::{self, Client};
use crate::interrupt::{self, killed_by};
use crate::retry::Patience;
use crate::{machines, out};
use anyhow::{Context, Result, anyhow, bail};
use fleet_model::api::{Change, Goal, Verb, Verdict};
use fleet_model::run::{self, End};
use fleet_model::{Reason, UnitName, UnitOption};
use nix::sys::signal::Signal;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// As with ssh, the exit code for a failure that is not the command's.
pub const TROUBLE: u8 = 255;
/// Short, so that a machine that has died is soon noticed.
const WAIT_MS: u64 = 5000;
/// Between requests that bring nothing, which a busy machine answers without waiting.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Run {
    /// Run it on this machine: a hostname, an id, or the start of an id
    #[arg(long, value_name = "MACHINE")]
    machine: Option<String>,
    /// The program and its arguments, which no shell sees
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(client: Client, args: &Run) -> ExitCode {
    let code = attempt(Arc::new(client), args).unwrap_or_else(|error| {
        out::note(format_args!("{error:#}"));
        TROUBLE
    });
    code.into()
}

fn attempt(client: Arc<Client>, args: &Run) -> Result<u8> {
    let machine = args
        .machine
        .as_deref()
        .map(|typed| machines::present(&client, typed))
        .transpose()?;
    let words: Vec<&[u8]> = args
        .command
        .iter()
        .map(|word| word.as_encoded_bytes())
        .collect();
    let file = run::unit(&words, machine.as_ref()).context("The command is too long")?;
    let name: UnitName = run::name(RandomState::new().hash_one(())).parse()?;

    let (sender, ends) = mpsc::channel();
    catch_signals(name.clone(), sender.clone())?;
    let end = match change(&client, &name, Verb::Start, Some(file.options().to_vec())) {
        Ok(goal) => {
            let client = client.clone();
            std::thread::spawn(move || sender.send(relay(&client, goal)));
            ends.recv()?
        }
        // After a 503, as after a lost connection, the unit may be stored all the same.
        Err(error)
            if error.outcome_is_unknown()
                || matches!(error, client::Error::Refused { code: 503, .. }) =>
        {
            Err(anyhow!("Error starting the command: {error}"))
        }
        Err(error) => bail!("Error starting the command: {error}"),
    };
    if let Err(error) = clean_up(&client, &name) {
        out::warn(format_args!(
            "{error:#}; run `fleetctl destroy {name}` to be sure that it is gone"
        ));
    }
    end
}

/// The first signal ends the command, and a later one the wait for that.
fn catch_signals(name: UnitName, sender: mpsc::Sender<Result<u8>>) -> Result<()> {
    let leave = move || {
        out::warn(format_args!(
            "run `fleetctl destroy {name}` to be sure that it is gone"
        ));
    };
    interrupt::catch(move |code| drop(sender.send(Ok(code))), leave)
}

fn change(
    client: &Client,
    name: &UnitName,
    verb: Verb,
    options: Option<Vec<UnitOption>>,
) -> Result<Goal, client::Error> {
    let receipt = client
        .batch(vec![Change {
            name: name.clone(),
            verb,
            options,
        }])?
        .pop();
    receipt
        .map(|receipt| receipt.goal)
        .ok_or(client::Error::Garbled("no receipt".into()))
}

fn final_verdict(client: &Client, goal: &Goal) -> Result<Verdict> {
    let mut patience = Patience::default();
    loop {
        let mut ended = client::Error::Broken("the wait ended early".into());
        match client.wait(vec![goal.clone()], None) {
            Err(error) => ended = error,
            Ok(updates) => {
                for update in updates.map_while(Result::ok) {
                    patience.restore();
                    match update.map(|update| update.verdict) {
                        None | Some(Verdict::Waiting { .. }) => {}
                        Some(verdict) => return Ok(verdict),
                    }
                }
            }
        }
        patience.bear(ended)?;
    }
}

/// Passes the output on, byte for byte, and returns the exit code.
fn relay(client: &Client, goal: Goal) -> Result<u8> {
    let (machine, lost) = match final_verdict(client, &goal)? {
        Verdict::Reached { mut machines, .. } => {
            let machine = machines.pop().context("The command's machine is lost")?;
            let lost = format!(
                "The command on {} ended with no exit status: the machine rebooted, its disk is \
                 full, or the unit was destroyed. It is not run again",
                machines::label(&machine, false)
            );
            (machine.id, lost)
        }
        Verdict::Blocked { why } => {
            let refusal = format!("Cannot run the command: {}", why.message);
            match (why.reason, why.machine) {
                // It may have run, and been killed for its output. Only its machine knows.
                (Reason::Failed { .. }, Some(machine)) => (machine, refusal),
                _ => bail!(refusal),
            }
        }
        _ => bail!("Someone else stopped or destroyed {}", goal.name),
    };
    let mut request = run::Request {
        unit: goal.name,
        machine,
        stdout: 0,
        stderr: 0,
        wait_ms: Some(WAIT_MS),
    };
    let mut patience = Patience::default();
    loop {
        let asked = Instant::now();
        let output = match client.output(&request) {
            Ok(output) => output,
            Err(error) => {
                patience
                    .bear(error)
                    .context("Lost touch with the command, which may have run")?;
                continue;
            }
        };
        patience.restore();
        request.stdout += output.stdout.0.len() as u64;
        request.stderr += output.stderr.0.len() as u64;
        let written = pass_on(io::stdout(), &output.stdout.0)
            .and_then(|()| pass_on(io::stderr(), &output.stderr.0));
        match (written, output.end) {
            (Err(error), _) if error.kind() == ErrorKind::BrokenPipe => {
                return Ok(killed_by(Signal::SIGPIPE as u8));
            }
            (Err(error), _) => bail!("Error writing the command's output: {error}"),
            (_, None) if output.stdout.0.is_empty() && output.stderr.0.is_empty() => {
                std::thread::sleep(PAUSE.saturating_sub(asked.elapsed()));
            }
            (_, None) => {}
            (_, Some(End::Exited(code))) => return Ok(code),
            (_, Some(End::Killed(signal))) => return Ok(killed_by(signal)),
            (_, Some(End::Flooded)) => bail!(
                "The command's output is over the limit of {} MiB, so it is stopped; send the \
                 output to a file on the machine",
                run::OUTPUT_BYTES >> 20
            ),
            (_, Some(End::Lost)) => bail!(lost),
        }
    }
}

fn pass_on(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).and_then(|()| stream.flush())
}

fn clean_up(client: &Client, name: &UnitName) -> Result<()> {
    let mut patience = Patience::default();
    let goal = loop {
        match change(client, name, Verb::Destroy, None) {
            Ok(goal) => break goal,
            Err(error) => patience.bear(error)?,
        }
    };
    match final_verdict(client, &goal)? {
        Verdict::Blocked { why } => bail!("{}", why.message),
        Verdict::Reached { unconfirmed, .. } if !unconfirmed.is_empty() => {
            out::warn(
                "the machine is lost; if the command still runs, it is stopped when the machine is back",
            );
        }
        _ => {}
    }
    Ok(())
}
