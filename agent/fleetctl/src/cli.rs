//! The command line. Help, man pages and completions all come from these definitions.

use crate::format::Format;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use std::{path::PathBuf, time::Duration};

const GLOBAL: &str = "Global options";
const TOP_HELP: &str = "NAME:\n  {name} - {about}\n\nUSAGE:\n  {usage}\n\nVERSION:\n  {version}\n\n\
    COMMANDS:\n{subcommands}\n\nGLOBAL OPTIONS:\n{options}{after-help}";
const COMMAND_HELP: &str = "USAGE:\n  {usage}\n\nDESCRIPTION:\n{about}\n\n{all-args}";
const AFTER_HELP: &str = "\
Each global option can also be set by a variable: FLEETCTL_ENDPOINT for --endpoint, \
FLEETCTL_SSH_USERNAME for --ssh-username, and so on. The option wins.

The exit status is 0 for success, 1 for a failure and 2 for a wrong command line. ssh, status and \
journal exit as the program that they ran, or with 255 if it could not be reached.";

pub fn command() -> clap::Command {
    Cli::command()
        .help_template(TOP_HELP)
        .mut_subcommands(|command| command.help_template(COMMAND_HELP))
}

/// Run systemd units on a cluster of machines
#[derive(Debug, Parser)]
#[command(
    name = "fleetctl",
    version,
    disable_version_flag = true,
    infer_subcommands = true,
    args_override_self = true,
    after_help = AFTER_HELP
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print the version
    #[arg(short = 'v', long, global = true, help_heading = GLOBAL)]
    pub version: bool,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Debug, Args)]
#[command(next_help_heading = GLOBAL)]
pub struct Globals {
    /// The agent's address: a unix, http or https URL
    #[arg(
        long,
        global = true,
        value_name = "URL",
        default_value = "unix:///var/run/fleet.sock"
    )]
    pub endpoint: String,
    /// Seconds to wait for an answer, and as long again for every 100 units; 0 for no limit
    // Long enough for systemd to start the agent, and for the agent to try each etcd server.
    #[arg(long, global = true, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    pub request_timeout: Limit,
    /// PEM file of the authorities to trust, in place of the system's
    #[arg(long, global = true, alias = "etcd-cafile", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub ca_file: Option<String>,
    /// PEM file of the client certificate
    #[arg(long, global = true, alias = "etcd-certfile", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub cert_file: Option<String>,
    /// PEM file of the client certificate's key
    #[arg(long, global = true, alias = "etcd-keyfile", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub key_file: Option<String>,
    /// Reach the agent and the machines through this ssh host
    #[arg(long, global = true, value_name = "HOST[:PORT]", value_hint = ValueHint::Hostname)]
    pub tunnel: Option<String>,
    /// The ssh user; if empty, ssh's own configuration decides
    #[arg(long, global = true, value_name = "USER", default_value = "core")]
    pub ssh_username: String,
    /// Seconds to wait for an ssh connection; 0 for no limit
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub ssh_timeout: Limit,
    /// With false, check no host key and record none
    #[arg(long, global = true, value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub strict_host_key_checking: Option<bool>,
    /// Where host keys are kept; if empty, ssh's own configuration decides
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(default_value = "~/.fleetctl/known_hosts")]
    pub known_hosts_file: String,
    /// Log each request and each program that is run
    #[arg(long, global = true)]
    pub debug: bool,
    #[arg(long, global = true, hide = true, default_value = "API")]
    pub driver: String,
    #[arg(long, global = true, hide = true)]
    pub etcd_key_prefix: Option<String>,
    #[arg(long, global = true, hide = true)]
    pub experimental_api: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Store units in the cluster, without placing them
    ///
    /// The text comes from the cluster if the unit is there, else from the local file. An instance
    /// with no file takes the cluster's template, else the local one.
    Submit(Create),
    /// Place units on machines, without starting them
    ///
    /// Submits the units that are new, and stops those that run.
    Load(Raise),
    /// Place and start units
    ///
    /// Submits the units that are new, and returns when systemd has started them all. A unit that
    /// cannot start is reported with the reason, and stays pending.
    Start(Raise),
    /// Stop units, and start them again
    ///
    /// A unit that does not run is started.
    Restart(Raise),
    /// Stop units, and leave them on their machines
    ///
    /// Returns when the last stop command has ended.
    Stop(Lower),
    /// Stop units, and take them off their machines
    Unload(Lower),
    /// Stop units, and remove them from the cluster
    Destroy(Lower),
    /// Print a unit's text as the cluster has it
    Cat {
        /// A unit's name; the type defaults to .service
        #[arg(value_name = "UNIT")]
        units: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the units on the machines, with systemd's states
    ListUnits {
        /// Columns, out of: unit, machine, load, active, sub, hash, reason
        #[arg(long, default_value = "unit,machine,active,sub")]
        fields: String,
        #[command(flatten)]
        list: List,
    },
    /// List the units in the cluster, with their desired and current states
    ListUnitFiles {
        /// Columns, out of: unit, hash, dstate, state, target, desc, global, reason
        #[arg(long, default_value = "unit,hash,dstate,state,target")]
        fields: String,
        #[command(flatten)]
        list: List,
    },
    /// List the machines that are present
    ListMachines {
        /// Columns, out of: machine, ip, metadata, hostname, drained, hold
        #[arg(long, default_value = "machine,ip,metadata")]
        fields: String,
        #[command(flatten)]
        list: List,
    },
    /// Make the cluster match a directory of unit files
    ///
    /// Units that have changed are updated one instance at a time, each ready before the next. If
    /// one fails, they all go back. One invalid file means that nothing is applied.
    Apply(crate::deploy::Apply),
    /// Change how many numbered instances of a template run, sidekicks included
    Scale(crate::deploy::Scale),
    /// List the last ten versions of a unit
    History {
        /// A unit or a template; the type defaults to .service
        unit: String,
        #[command(flatten)]
        format: Format,
    },
    /// Roll a unit, or a template's instances, back to an earlier version
    Rollback(crate::deploy::Rollback),
    /// Say where a unit is and why, or what keeps it from running
    ///
    /// Gives each machine's verdict on the unit, and for a unit that has failed, systemd's result,
    /// the exit code, the restarts and the last log lines. It needs no ssh.
    Explain(crate::why::Explain),
    /// Show the cluster on one screen, and fail if something needs attention
    Health(Format),
    /// List recent placements, moves, failures, machines and rollouts, each with its cause
    Events(crate::why::Events),
    /// Check unit files for mistakes, with no cluster
    Lint(crate::why::Lint),
    /// Run a command once on a machine, as root, and return its output and exit code
    ///
    /// The command never moves or runs again. Interrupting fleetctl stops it. The exit status is
    /// the command's, or 255 if it could not be run or followed.
    Run(crate::run::Run),
    /// Show `systemctl status` of units, from the machines that have them
    Status(Status),
    /// Show a unit's journal, from the machines that have it
    ///
    /// The journals of a global unit, or of a template's instances, are merged by time and need no ssh.
    /// Any other is read over ssh, or through the agent if ssh fails.
    Journal(Journal),
    /// Open a shell or run a command on a machine
    Ssh(Ssh),
    /// Move a machine's units away, and keep new ones off it
    ///
    /// One instance of a template moves at a time, and is ready before the next leaves. Global and
    /// pinned units stay. The cluster does the work, and the machine stays drained across reboots.
    /// Fails if a unit has nowhere to go, or is not ready at its new place.
    Drain(crate::maintain::Drain),
    /// Let a drained machine take units again
    Undrain(crate::maintain::Undrain),
    /// Even the number of units on the machines, with the fewest moves
    ///
    /// Moves are paced as in a drain, and never bring a template's instances closer together.
    Rebalance(crate::maintain::Rebalance),
    /// Set or remove a machine's metadata, over that of its fleet.conf
    ///
    /// Units that the machine no longer suits leave it at once.
    SetMetadata(crate::maintain::Metadata),
    /// End the hold of machines whose units the store cannot vouch for
    ///
    /// A machine goes on hold when the store was emptied, restored or swapped. Accepting makes the
    /// machine follow the store again, and stops the units that the store does not want. With no
    /// machine, shows the holds.
    AcceptStore(AcceptStore),
    /// Remove all that the store keeps for a machine that is gone for good
    ForgetMachine {
        /// The machine's hostname, its id, or the start of that
        machine: String,
    },
    /// Write the cluster's units, placement and machine metadata to one file
    Export {
        /// The file to write; without one, standard output
        #[arg(value_hint = ValueHint::FilePath)]
        file: Option<PathBuf>,
    },
    /// Add the units of an export, or of a fleet 1.0 cluster
    ///
    /// Units stay on their machines, and those that run are not restarted. What the cluster
    /// already has is left as it is, so an import is safe to repeat.
    Import(Import),
    /// Keep a fleet 1.0 cluster from placing or moving units, for an upgrade
    ///
    /// Its units keep running. Without this, it would start copies of the units on each machine
    /// that has been upgraded.
    FreezeFleet1(Freeze),
    /// Join standard input and output to a Unix socket, as --tunnel needs
    FdForward {
        /// The path of the socket
        #[arg(value_name = "SOCKET")]
        sockets: Vec<PathBuf>,
    },
    /// Print the version
    Version(Format),
    /// Fail: units are not signed
    #[command(hide = true)]
    Verify { units: Vec<String> },
    /// Write the man pages and shell completions
    #[command(hide = true)]
    GenerateDocs { dir: PathBuf },
}

#[derive(Debug, Args)]
pub struct Create {
    /// Unit names or paths of unit files; the type defaults to .service
    #[arg(value_name = "UNIT", value_hint = ValueHint::FilePath)]
    pub units: Vec<String>,
    /// Replace a unit in the cluster if the local file differs
    #[arg(long)]
    pub replace: bool,
    #[arg(long, hide = true)]
    pub sign: bool,
}

#[derive(Debug, Args)]
pub struct Raise {
    #[command(flatten)]
    pub create: Create,
    #[command(flatten)]
    pub block: Block,
}

#[derive(Debug, Args)]
pub struct Lower {
    /// Unit names; the type defaults to .service
    #[arg(value_name = "UNIT", value_hint = ValueHint::FilePath)]
    pub units: Vec<String>,
    #[command(flatten)]
    pub block: Block,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Block {
    /// Return once the change is stored
    #[arg(long)]
    pub no_block: bool,
    /// Give up waiting after N times 2 seconds; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub block_attempts: i32,
}

#[derive(Debug, Args)]
pub struct List {
    /// Print whole machine ids and hashes
    #[arg(short = 'l', long)]
    pub full: bool,
    /// Leave out the header
    #[arg(long)]
    pub no_legend: bool,
    #[command(flatten)]
    pub format: Format,
    #[arg(hide = true)]
    pub ignored: Vec<String>,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Port {
    /// The machine's ssh port [default: 22, or what ssh's configuration says]
    #[arg(long, value_name = "PORT")]
    pub ssh_port: Option<u16>,
}

#[derive(Debug, Args)]
pub struct Status {
    /// Unit names; the type defaults to .service
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub port: Port,
}

#[derive(Debug, Args)]
pub struct Journal {
    /// A unit, or a template for all of its instances; the type defaults to .service
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    /// How many recent lines to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    pub lines: u64,
    /// Go on printing new entries
    #[arg(short, long)]
    pub follow: bool,
    /// Run journalctl through sudo
    #[arg(long)]
    pub sudo: bool,
    /// journalctl's output mode
    #[arg(short, long, value_name = "MODE", default_value = "short")]
    pub output: String,
    #[command(flatten)]
    pub port: Port,
}

#[derive(Debug, Args)]
#[command(override_usage = "fleetctl ssh [OPTIONS] <MACHINE|UNIT> [COMMAND]...")]
pub struct Ssh {
    /// A hostname, machine id or unit name, unless an option gives it, and then the command
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// Go to the machine with this hostname, or whose id starts with this
    #[arg(long, value_name = "ID")]
    pub machine: Option<String>,
    /// Go to the machine that has this unit
    #[arg(long)]
    pub unit: Option<String>,
    /// Forward the ssh agent
    #[arg(short = 'A', long)]
    pub forward_agent: bool,
    #[command(flatten)]
    pub port: Port,
}

#[derive(Debug, Args)]
#[command(mut_arg("output", |arg| arg.conflicts_with_all(["machines", "all", "force"])))]
pub struct AcceptStore {
    /// Hostnames, machine ids, or the starts of ids
    #[arg(value_name = "MACHINE")]
    pub machines: Vec<String>,
    /// Every machine on hold
    #[arg(long, conflicts_with = "machines")]
    pub all: bool,
    /// Go ahead even if units would be stopped
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Debug, Args)]
pub struct Import {
    /// An export or a JSON dump of etcd v2, - for standard input, or the URLs of fleet 1.0's etcd
    #[arg(value_hint = ValueHint::FilePath)]
    pub source: String,
    /// Say what would be imported and skipped, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Place the units afresh, as when the source's machines are gone
    #[arg(long)]
    pub no_placement: bool,
    #[command(flatten)]
    pub etcd: Etcd2,
}

#[derive(Debug, Args)]
pub struct Freeze {
    /// The URLs of fleet 1.0's etcd, separated by commas
    pub url: String,
    /// Let it place and move units again
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub etcd: Etcd2,
}

/// How to reach fleet 1.0's registry.
#[derive(Debug, Args)]
pub struct Etcd2 {
    /// fleet 1.0's etcd_key_prefix, if it is not /_coreos.com/fleet
    #[arg(long, value_name = "PREFIX")]
    pub source_prefix: Option<String>,
    /// PEM file of the authorities to trust for etcd, in place of the system's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub source_ca_file: Option<String>,
    /// PEM file of the client certificate for etcd
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub source_cert_file: Option<String>,
    /// PEM file of that certificate's key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub source_key_file: Option<String>,
    /// The etcd user, whose password is in the variable FLEETCTL_SOURCE_PASSWORD
    #[arg(long, value_name = "USER")]
    pub source_username: Option<String>,
}

/// A time limit, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub Option<Duration>);

fn seconds(text: &str) -> Result<Limit, &'static str> {
    // A longer limit is as good as none, and could overflow a deadline.
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.parse::<f64>() {
        Ok(seconds) if seconds <= 0.0 || seconds > YEAR => Ok(Limit(None)),
        Ok(seconds) if !seconds.is_nan() => {
            Ok(Limit(Some(Duration::from_secs_f64(seconds.max(0.001)))))
        }
        _ => Err("expected a number of seconds, such as 2.5"),
    }
}

/// Reads a boolean as Go spells it.
pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_visible_argument_has_help() {
        let root = super::command();
        let mut blank = Vec::new();
        for command in root.get_subcommands().filter(|it| !it.is_hide_set()) {
            let visible = command.get_arguments().filter(|arg| !arg.is_hide_set());
            let without = visible.filter(|arg| arg.get_help().is_none());
            blank.extend(without.map(|arg| format!("{command} {}", arg.get_id())));
        }
        assert!(blank.is_empty(), "{blank:?}");
    }
}
