//! The command line. Help, man pages and completions all come from these definitions.

use crate::args::{AcceptStore, Create, GLOBAL, Globals, Journal, List, Lower, Raise, Ssh, Status};
use crate::args::{Freeze, Import};
use crate::format::Format;
use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use std::ffi::OsStr;
use std::path::PathBuf;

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
        .mut_subcommands(with_help)
}

/// The same for a line that begins with this word. If that is a command's name, the others are left
/// out: clap would copy every global option into each, on every run.
pub fn narrowed(whole: clap::Command, first: Option<&OsStr>) -> clap::Command {
    match first.and_then(|word| whole.find_subcommand(word)) {
        Some(named) => Top::command().subcommand(named.clone()),
        None => whole,
    }
}

fn with_help(command: clap::Command) -> clap::Command {
    command
        .help_template(COMMAND_HELP)
        .mut_subcommands(with_help)
}

/// Run systemd units on a cluster of machines
#[derive(Debug, Parser)]
#[command(name = "fleetctl")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub top: Top,
}

#[derive(Debug, Parser)]
#[command(
    name = "fleetctl",
    version,
    disable_version_flag = true,
    infer_subcommands = true,
    args_override_self = true,
    after_help = AFTER_HELP
)]
pub struct Top {
    /// Print the version
    #[arg(short = 'v', long, global = true, help_heading = GLOBAL)]
    pub version: bool,
    #[command(flatten)]
    pub globals: Globals,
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
    #[command(mut_arg("timeout", |arg| arg.conflicts_with("no_block")))]
    Start {
        #[command(flatten)]
        raise: Raise,
        #[command(flatten)]
        timeout: crate::outcome::Timeout,
        #[command(flatten)]
        format: Format,
    },
    /// Stop units, and start them again
    ///
    /// A unit that does not run is started.
    Restart {
        #[command(flatten)]
        raise: Raise,
        /// Restart a template's launched instances, or a global unit's copies, as a rollout does:
        /// each is ready again before the next stops
        #[arg(long, conflicts_with = "replace")]
        rolling: bool,
    },
    /// Run a job now, show its log, and exit with its result
    ///
    /// The job is a loaded oneshot or a timer's service. Its desired state stays as it is, so no
    /// boot or move runs it again. A global job runs on all of its machines. A run that is under
    /// way is followed, and not repeated. Interrupting fleetctl leaves the job running.
    ///
    /// The exit status is that of the job's program, 1 if the job failed in another way, or 255 if
    /// it could not be run or followed.
    // `t` meant this command before there was `token`.
    #[command(alias = "t")]
    Trigger(crate::trigger::Trigger),
    /// Stop units, and leave them on their machines
    ///
    /// Returns when the last stop command has ended. It also stops a loaded unit that a dependency
    /// or a trigger has started. For a target, it names the machines where PartOf= units run on.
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
    /// List the units, with each copy's machine, readiness, age, restarts, release and address
    ///
    /// A unit that is on no machine is pending, or inactive if it is only stored. The age counts from
    /// the copy's last start, and shows once it has stayed up for ReadySec=.
    Ps(crate::glance::Ps),
    /// List all machines, also the absent, drained, held and unfit ones
    ///
    /// MEMORY and CPU are what the machine's units reserve, over what they may reserve.
    Machines(crate::glance::Machines),
    /// Show the CPU, memory and tasks of machines and units
    ///
    /// Each machine's systemd is asked twice, a second apart, and 100% is one core. It exits with 1
    /// if a machine does not answer, after showing the others.
    Top(crate::glance::Top),
    /// List the timers, with the time since the last run, the time until the next, and the result
    ///
    /// The result is that of the latest run on the timer's machine since its boot. It exits with 1 if
    /// a machine does not answer, after showing the others.
    Timers(crate::glance::Timers),
    /// Serve a live page of the cluster to a browser on this computer
    ///
    /// It prints the page's address, and serves it on 127.0.0.1 until it is interrupted. Whoever has
    /// that address and an account on this computer can act with your role.
    Dashboard(crate::dashboard::Dashboard),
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
    ///
    /// A link to a unit beside it is an alias, and a link to /dev/null masks a unit or a drop-in.
    Apply(crate::deploy::Apply),
    /// Change how many numbered instances of a template run, sidekicks included
    Scale(crate::deploy::Scale),
    /// List the last ten releases of a directory, each with its verdict
    Releases(crate::deploy::Releases),
    /// Follow a release or units to their verdict, and change nothing
    ///
    /// It exits as the blocking apply or start would have, also when it is run after the end.
    Wait(crate::deploy::Wait),
    /// List the last ten versions of a unit, and what changed in each
    History {
        /// A unit or a template; the type defaults to .service
        unit: String,
        /// Show how each version's text and drop-ins differ from those before it
        #[arg(long)]
        diff: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Roll a unit back to an earlier version, or a whole directory to an earlier release
    Rollback(crate::deploy::Rollback),
    /// Let a rollout go on that has paused at its canaries
    ///
    /// A template with Canary=N pauses after N instances. `fleetctl rollback` ends it instead.
    // `p` meant this command before there was `ps`.
    #[command(alias = "p")]
    Promote(crate::deploy::Promote),
    /// Set, list or remove the secrets that units get by Secret= and SecretEnvironment=
    ///
    /// The cluster keeps them encrypted, and no command shows a value.
    #[command(subcommand)]
    Secret(crate::secret::Secret),
    /// List where the ready copies of a unit serve, as ADDRESS:PORT NAME
    Endpoints(crate::endpoints::Endpoints),
    /// Show the logs of units, merged by time, from all machines that have or had them
    ///
    /// It needs no ssh. A TIME is an age such as 90s or 2h, or is in UTC, such as 2026-03-02 or
    /// '2026-03-02 09:14'. It exits with 1 if a machine does not answer, after showing the others.
    Logs(crate::logs::Logs),
    /// Say where a unit is and why, or what keeps it from running
    ///
    /// Gives each machine's verdict on the unit, and for a unit that has failed, systemd's result,
    /// the exit code, the restarts and the last log lines. It needs no ssh.
    Explain(crate::why::Explain),
    /// Show the cluster on one screen, and fail if something needs attention
    ///
    /// All is well if every wanted unit is ready, every machine can act, and the store has all its
    /// members and takes writes. It waits up to 8 seconds for units that are starting or stopping.
    Health(crate::why::Health),
    /// List recent placements, moves, failures, machines and rollouts, each with its cause
    Events(crate::why::Events),
    /// Check unit files for mistakes, with no cluster
    ///
    /// Finds all in a directory that apply would refuse, and exits with 1. A note is about files
    /// that work, such as a movable unit with StateDirectory=, and fails only with --strict.
    Lint(crate::why::Lint),
    /// Run a command once on a machine, as root, and return its output and exit code
    ///
    /// The command never moves or runs again. Interrupting fleetctl stops it. The exit status is
    /// the command's, or 255 if it could not be run or followed.
    Run(crate::run::Run),
    /// Show `systemctl status` of units, from the machines that have them
    ///
    /// With --credentials, or if ssh fails, it asks the agent and shows what `explain` does.
    Status(Status),
    /// Show a unit's journal, from the machines that have it
    ///
    /// The journals of a global unit, or of a template's instances, are merged by time and need no ssh.
    /// Any other is read over ssh, or through the agent with --credentials or if ssh fails.
    Journal(Journal),
    /// Open a shell or run a command on a machine
    Ssh(Ssh),
    /// Move a machine's units away, and keep new ones off it
    ///
    /// One instance of a template moves at a time, and is ready before the next leaves. Global and
    /// pinned units stay. The cluster does the work, and the machine stays drained across reboots.
    /// Fails if a unit has nowhere to go, or is not ready at its new place.
    ///
    /// No move takes files along, so it names the units that leave a StateDirectory= behind.
    Drain(crate::maintain::Drain),
    /// Let a drained machine take units again
    Undrain(crate::maintain::Undrain),
    /// Reboot machines one after another, each drained first
    ///
    /// Each machine is drained, runs the command of --before, reboots, and is undrained once its
    /// units are ready. The cluster does the work. It stops at the first failure, which leaves that
    /// machine drained, and reboots no machine that etcd needs for its quorum.
    ///
    /// Global and pinned units are down while their machine is, and are listed first.
    Reboot(crate::maintain::Reboot),
    /// Even the number of units on the machines, with the fewest moves
    ///
    /// Moves are paced as in a drain, and never bring a template's instances closer together.
    /// It names the units that leave a StateDirectory= behind; Failover=no keeps one in place.
    // `reb` meant this command before there was `reboot`.
    #[command(alias = "reb")]
    Rebalance(crate::maintain::Rebalance),
    /// Set or remove a machine's metadata, over that of its fleet.conf
    ///
    /// Units that the machine no longer suits leave it, paced as in a drain.
    // `se` meant this command before there was `secret`.
    #[command(alias = "se")]
    SetMetadata(crate::maintain::Metadata),
    /// End the hold of machines whose units the store cannot vouch for
    ///
    /// A machine goes on hold when the store was emptied, restored or swapped. Accepting makes the
    /// machine follow the store again, and stops the units that the store does not want. With no
    /// machine, shows the holds.
    // These meant this command before there was `access`.
    #[command(aliases = ["ac", "acc", "acce"])]
    AcceptStore(AcceptStore),
    /// Remove all that the store keeps for a machine that is gone for good
    ///
    /// Units that were waiting for it start elsewhere, without the data on its disk.
    ForgetMachine {
        /// The machine's hostname, its id, or the start of that
        machine: String,
    },
    /// Print the line with which another machine joins the cluster
    ///
    /// Run that line as root on the new machine. Whoever has it can join, and a machine of the
    /// cluster is root on all the others. It needs a cluster that `fleetd init` has made.
    // `to` meant this command before there was `top`.
    #[command(alias = "to")]
    Token(crate::access::Token),
    /// Give a laptop or CI a credential, list the credentials, or revoke one
    ///
    /// It needs a cluster that `fleetd init` has made.
    #[command(subcommand)]
    Access(crate::access::Access),
    /// Write the cluster's units, placement and machine metadata to one file
    Export {
        /// The file to write; without one, standard output
        #[arg(value_hint = ValueHint::FilePath)]
        file: Option<PathBuf>,
        /// Write a tar archive that also has what Artifact=PATH has shipped
        #[arg(long)]
        with_artifacts: bool,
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_alone_answers_as_it_does_among_all() {
        let whole = super::command();
        let answer = |root: clap::Command, line: &[&str]| {
            let parsed = root.try_get_matches_from(["fleetctl"].iter().chain(line));
            let words = |it: clap::ArgMatches| format!("{:?}", it.subcommand());
            parsed.map(words).map_err(|error| error.to_string())
        };
        for name in whole.get_subcommands().map(|it| it.get_name()) {
            let narrowed = super::narrowed(whole.clone(), Some(name.as_ref()));
            assert_eq!(narrowed.get_subcommands().count(), 1);
            for rest in [
                "--help",
                "--endpoin",
                "l",
                "a --debug --debug",
                "add -h",
                "-v",
            ] {
                let line = Vec::from_iter([name].into_iter().chain(rest.split(' ')));
                assert_eq!(
                    answer(narrowed.clone(), &line),
                    answer(whole.clone(), &line)
                );
            }
        }
    }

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
