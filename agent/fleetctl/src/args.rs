//! The options that several commands share, and the arguments of fleet 1.0's commands.

use crate::format::Format;
use clap::{Args, ValueHint};
use std::time::Duration;

pub const GLOBAL: &str = "Global options";

#[derive(Debug, Args)]
#[command(next_help_heading = GLOBAL)]
pub struct Globals {
    /// The agent's address: a unix, http or https URL [default: unix:///var/run/fleet.sock]
    #[arg(long, global = true, value_name = "URL")]
    pub endpoint: Option<String>,
    /// A file from `fleetctl access add`, with the endpoints, the authority and a certificate
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub credentials: Option<String>,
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
    /// Place the units afresh, without their data, as when the source's machines are gone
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
