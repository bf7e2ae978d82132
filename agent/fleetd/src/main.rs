//! The command line of `fleetd`. Flags take one dash or two, as in fleet 1.0.

use anyhow::Context;
use fleetd::setup::cluster::Command as ClusterCommand;
use fleetd::{daemon, fence, setup};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

const USAGE: &str = "\
Usage: fleetd [--config PATH] [COMMAND]

The fleet-node agent. fleet.socket and fleet.service run it; see fleetd(8).

Commands for a cluster, each with a --help of its own:
  init           Turn this machine into a secured cluster of one
  join           Join a cluster, with the line that `fleetctl token` prints there
  leave          Take this machine out of its cluster
  backup FILE    Save the cluster's store and authority
  restore FILE   Bring back a cluster that has lost its quorum, or all its machines

Other commands:
  check-config   Read the configuration, and report what is wrong with it
  install        Set up the units and the generator, on a machine without the package
  uninstall      Stop this machine's fleet units, and undo `install`
  retire-fleet1  End fleet 1.0's daemon, leave its units running, and start the agent
  version        Print the version

Options:
  --config PATH  Read this file in place of /etc/fleet/fleet.conf
  --version      Print the version
  --help         Print this text";

struct Arguments {
    config: Option<PathBuf>,
    command: Option<String>,
    cluster: Option<ClusterCommand>,
}

fn main() -> ExitCode {
    let Arguments {
        config,
        command,
        cluster,
    } = match parse(std::env::args_os().skip(1)) {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("fleetd: {error}");
            return ExitCode::from(2);
        }
    };
    let done = match command.as_deref() {
        None => match cluster {
            Some(command) => command.run(config.as_deref()),
            None => return daemon::run(config.as_deref()),
        },
        Some("help") => print(USAGE),
        Some("version") => print(concat!("fleetd version ", env!("CARGO_PKG_VERSION"))),
        Some("check-config") => daemon::check_settings(config.as_deref()).map_err(Into::into),
        // fleet.service runs these. That of the last release has the second name.
        Some("prepare" | "move-snapshot") => {
            let made = fleetd::artifacts::create_folder();
            daemon::move_snapshot().and(made.context("cannot make the folder for artifacts"))
        }
        Some("reload") => daemon::request_reload(),
        Some("install") => setup::install(),
        Some("uninstall") => setup::uninstall(),
        Some("retire-fleet1") => setup::retire_fleet1(),
        // fleet-lease.service runs these two.
        Some("fence-hold") => fence::hold(),
        Some("fence-enforce") => fence::enforce(),
        Some(other @ ("token" | "access")) => Err(anyhow::anyhow!("run `fleetctl {other}`")),
        Some(other) => Err(anyhow::anyhow!(
            "unknown command {other:?}; see `fleetd --help`"
        )),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fleetd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn parse(mut words: impl Iterator<Item = OsString>) -> Result<Arguments, String> {
    let (mut config, mut command, mut cluster) = (None, None, None);
    let usage = |error: &str| format!("{error}; see `fleetd --help`");
    while let Some(word) = words.next() {
        let word = word.to_string_lossy();
        match word.strip_prefix("--").or_else(|| word.strip_prefix('-')) {
            Some("config") => {
                config = Some(words.next().ok_or(usage("--config needs a path"))?.into())
            }
            Some(flag) if flag.starts_with("config=") => {
                config = flag.strip_prefix("config=").map(Into::into)
            }
            Some("version") => command = Some("version".into()),
            Some("help" | "h") => command = Some("help".into()),
            Some(_) => return Err(usage(&format!("unknown flag {word:?}"))),
            None if command.is_some() => {
                return Err(usage(&format!("unexpected argument {word:?}")));
            }
            None if ClusterCommand::NAMES.contains(&&*word) => {
                let parsed = ClusterCommand::parse(&word, &mut words);
                cluster = Some(parsed.map_err(|it| format!("{it}; see `fleetd {word} --help`"))?);
            }
            None => command = Some(word.into_owned()),
        }
    }
    Ok(Arguments {
        config,
        command,
        cluster,
    })
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
