//! The fleet-node client. It speaks HTTP to an agent, and runs `ssh`.

mod access;
mod args;
mod artifacts;
mod backup;
mod change;
mod cli;
mod client;
mod complete;
mod dashboard;
mod deploy;
mod directory;
mod docs;
mod endpoints;
mod fd_forward;
mod format;
mod glance;
mod go_flags;
mod holds;
mod interrupt;
mod jobs;
mod list;
mod log_line;
mod logs;
mod machines;
mod maintain;
mod named;
mod out;
mod outcome;
mod own_unit;
#[cfg(test)]
mod reference;
mod remote;
mod retry;
mod run;
mod secret;
mod ssh;
mod table;
mod trigger;
mod units;
mod warnings;
mod why;

/// For the fuzz target.
#[doc(hidden)]
pub use backup::Source as ImportSource;

use anyhow::{Context, Result};
use args::{Block, Globals, Raise};
use clap::FromArgMatches;
use cli::{Cli, Command, Top};
use client::Client;
use fleet_model::api::Verb;
use remote::Remote;
use ssh::Ssh;
use std::{env, process::ExitCode, sync::Arc};

/// The exit code for a wrong command line.
const USAGE: u8 = 2;

pub fn main() -> ExitCode {
    if let Some(code) = ssh::serve_ssh() {
        return code;
    }
    let parsed = match complete::answer_shell() {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => parse(),
        Err(error) => Err(error),
    };
    let code = match parsed {
        Ok(cli) => run(cli).unwrap_or_else(|error| {
            out::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        }),
        Err(error) if error.use_stderr() => {
            out::notes(&error.to_string());
            USAGE.into()
        }
        Err(help) => {
            out::document(&help.to_string());
            ExitCode::SUCCESS
        }
    };
    match out::failure() {
        Some(error) => {
            out::note(format_args!("Error writing to standard output: {error}"));
            ExitCode::FAILURE
        }
        None => code,
    }
}

fn parse() -> Result<Cli, clap::Error> {
    let command = cli::command();
    let (defaults, warnings) = go_flags::from_environment(&command, |name| env::var(name).ok());
    warnings.iter().for_each(out::warn);
    let words = go_flags::normalize(&command, defaults.into_iter().chain(env::args_os().skip(1)));
    let command = cli::narrowed(command, env::args_os().nth(1).as_deref());
    Cli::from_arg_matches(
        &command.try_get_matches_from(["fleetctl".into()].into_iter().chain(words))?,
    )
}

fn run(
    Cli {
        command,
        top: Top { version, globals },
    }: Cli,
) -> Result<ExitCode> {
    out::set_debug(globals.debug);
    let Some(command) = version
        .then_some(Command::Version(Default::default()))
        .or(command)
    else {
        out::document(&cli::command().render_help().to_string());
        return Ok(ExitCode::SUCCESS);
    };
    let client = || connect(&globals).map(|(client, _)| client);
    let remote = |port, act: &dyn Fn(Remote) -> Result<ExitCode>| {
        let (client, ssh) = connect(&globals)?;
        act(Remote::new(&client, &ssh, port))
    };
    let raise = |verb, args: Raise| change::raise(&client()?, verb, &args.create, args.block);
    match command {
        Command::Submit(args) => {
            return change::raise(&client()?, Verb::Submit, &args, Block::default());
        }
        Command::Load(args) => return raise(Verb::Load, args),
        Command::Start {
            raise: args,
            timeout,
            format,
        } => {
            return outcome::run(format, timeout, || raise(Verb::Start, args));
        }
        Command::Restart {
            raise,
            rolling: true,
        } => return deploy::restart(&client()?, &raise),
        Command::Restart { raise: args, .. } => return raise(Verb::Restart, args),
        Command::Stop(args) => return change::lower(&client()?, Verb::Stop, &args),
        Command::Unload(args) => return change::lower(&client()?, Verb::Unload, &args),
        Command::Destroy(args) => return change::lower(&client()?, Verb::Destroy, &args),
        Command::Apply(args) => return args.how().run(|| deploy::apply(&client()?, args)),
        Command::Scale(args) => return args.how().run(|| deploy::scale(&client()?, args)),
        Command::Rollback(args) => return args.how().run(|| deploy::rollback(&client()?, args)),
        Command::Promote(args) => return deploy::promote(&client()?, args),
        Command::Secret(command) => return secret::secret(&client()?, command),
        Command::Endpoints(args) => endpoints::endpoints(&client()?, &args)?,
        Command::Releases(args) => deploy::releases(&client()?, &args)?,
        Command::Wait(args) => {
            return outcome::run(args.format, args.timeout, || {
                deploy::wait(&client()?, &args)
            });
        }
        Command::History { unit, diff, format } => {
            deploy::history(&client()?, &unit, diff, format)?
        }
        Command::Ps(args) => glance::ps(&client()?, &args)?,
        Command::Machines(args) => glance::machines(&client()?, &args)?,
        Command::Top(args) => return glance::top(&client()?, &args),
        Command::Timers(args) => return glance::timers(&client()?, &args),
        Command::Dashboard(args) => dashboard::serve(client()?, globals.tunnel.clone(), &args)?,
        Command::Logs(args) => return logs::logs(client()?, &args),
        Command::Explain(args) => why::explain(&client()?, &args)?,
        Command::Health(args) => return why::health(&client()?, &args),
        Command::Events(args) => why::events(&client()?, &args)?,
        Command::Lint(args) => return why::lint(&args),
        Command::Run(args) => return Ok(run::run(client()?, &args)),
        Command::Trigger(args) => return Ok(trigger::trigger(&client()?, &args)),
        Command::Status(args) if args.format.is_json() => {
            return why::status_as_json(&client()?, &args.units);
        }
        Command::Status(args) => return remote(args.port, &|remote| remote.status(&args.units)),
        Command::Journal(args) => return remote(args.port, &|remote| remote.journal(&args)),
        Command::Ssh(args) => return remote(args.port, &|remote| remote.ssh(&args)),
        Command::Cat { units, format } => list::cat(&client()?, &units, format)?,
        Command::ListUnits { fields, list } => list::units(&client()?, &fields, &list)?,
        Command::ListUnitFiles { fields, list } => list::unit_files(&client()?, &fields, &list)?,
        Command::ListMachines { fields, list } => list::machines(&client()?, &fields, &list)?,
        Command::Drain(args) => return args.run(|| maintain::drain(&client()?, &args)),
        Command::Undrain(args) => maintain::undrain(&client()?, &args)?,
        Command::Reboot(args) => maintain::reboot(&client()?, &args)?,
        Command::Rebalance(args) => maintain::rebalance(&client()?, &args)?,
        Command::SetMetadata(args) => maintain::set_metadata(&client()?, &args)?,
        Command::AcceptStore(args) => holds::accept_store(&client()?, &args)?,
        Command::ForgetMachine { machine } => holds::forget_machine(&client()?, &machine)?,
        Command::Access(command) => access::access(&client()?, command)?,
        Command::Token(args) => access::token(&client()?, args)?,
        Command::Export {
            file,
            with_artifacts,
        } => backup::export(&client()?, file.as_deref(), with_artifacts)?,
        Command::Import(args) => return backup::import(&client()?, &args, globals.request_timeout),
        Command::FreezeFleet1(args) => backup::freeze(&args, globals.request_timeout)?,
        Command::FdForward { sockets } => fd_forward::run(&sockets, globals.request_timeout.0)?,
        Command::GenerateDocs { dir } => docs::generate(&dir)?,
        Command::Version(format) if format.is_json() => {
            format::json(&serde_json::json!({"version": env!("CARGO_PKG_VERSION")}))?;
        }
        Command::Version(_) => out::line(concat!("fleetctl version ", env!("CARGO_PKG_VERSION"))),
        Command::Verify { .. } => {
            out::note("Command \"verify\" is deprecated, DEPRECATED - No longer works");
            out::warn("The signed/verified units feature is DEPRECATED and cannot be used.");
            return Ok(USAGE.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens nothing yet: the first request does.
fn connect(globals: &Globals) -> Result<(Client, Arc<Ssh>)> {
    let failed = "Unable to initialize client";
    let ssh = Arc::new(Ssh::new(globals).context(failed)?);
    Ok((Client::new(globals, &ssh).context(failed)?, ssh))
}
