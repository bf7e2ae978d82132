//! `status`, `journal` and `ssh`: find the machine, and run a program there.

use crate::args::{self, Port};
use crate::client::Client;
use crate::machines::{self, NoMatch};
use crate::ssh::{self, Address, Ssh};
use crate::units::{self, Argument};
use crate::{change, list, out, why};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::api::{Machine, Unit};
use fleet_model::{MachineId, Reason, State, UnitName};
use std::cell::OnceCell;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, Stdio};

/// ssh's exit code for a failure of its own.
const UNREACHABLE: u8 = 255;
const ASKING_AGENT: &str = "Asking the agent instead.";
const SIGPIPE: i32 = 13;

/// How a command has ended on one machine or several.
struct Ran {
    /// The first that is not 0.
    code: u8,
    missed_a_machine: bool,
}

pub struct Remote<'a> {
    client: &'a Client,
    ssh: &'a Ssh,
    port: Option<u16>,
    machines: OnceCell<Vec<Machine>>,
}

impl<'a> Remote<'a> {
    pub fn new(client: &'a Client, ssh: &'a Ssh, port: Port) -> Self {
        Self {
            client,
            ssh,
            port: port.ssh_port,
            machines: OnceCell::new(),
        }
    }

    pub fn status(&self, typed: &[String]) -> Result<ExitCode> {
        if self.client.has_credentials() {
            return why::status_as_text(self.client, typed);
        }
        for (index, typed) in typed.iter().enumerate() {
            if index > 0 {
                out::line("");
            }
            let unit = self.existing(typed)?;
            let name = &unit.name;
            let mut ids = self.machines_of(&unit)?;
            // systemd would describe no unit, or the machine's own one of that name.
            if unit.machine_id.is_some() && unit.current_state == Some(State::Inactive) {
                ids.clear();
            }
            if ids.is_empty() {
                out::note(format_args!("Unit {name} does not appear to be loaded."));
                self.explain(&unit);
                return Ok(ExitCode::FAILURE);
            }
            let words = [
                "systemctl",
                "status",
                "-l",
                "--no-pager",
                "--",
                name.as_str(),
            ];
            let code = match self.run_on_each(&unit, &ids, &words, ASKING_AGENT) {
                Ok(Ran { code: 0, .. }) => 0,
                Ok(ran) if ran.missed_a_machine => why::show_status(self.client, typed)
                    .unwrap_or_else(|error| {
                        out::note(format_args!("{error:#}"));
                        UNREACHABLE
                    }),
                Ok(Ran { code, .. }) => {
                    self.explain(&unit);
                    code
                }
                Err(error) => {
                    out::note(format_args!("{error:#}"));
                    out::note(ASKING_AGENT);
                    why::show_status(self.client, typed)?
                }
            };
            if code != 0 {
                return Ok(code.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn journal(&self, journal: &args::Journal) -> Result<ExitCode> {
        let [typed] = journal.units.as_slice() else {
            bail!("One unit file must be provided.");
        };
        let (name, unit) = self.unit(typed)?;
        // A handler is loaded on the machine of each of its users.
        let has_several = |unit: &Unit| {
            let states = || self.client.states(Some(&unit.name));
            units::is_global(unit)
                || (unit.desired_state == State::Loaded && states().is_ok_and(|it| it.len() > 1))
        };
        let needs_no_ssh = |unit: &Unit| self.client.has_credentials() || has_several(unit);
        if (name.is_template() || unit.as_ref().is_some_and(needs_no_ssh))
            && let Some(code) = why::merged(self.client, &name, journal)?
        {
            return Ok(code);
        }
        let unit = unit.with_context(|| format!("Unit {name} does not exist."))?;
        let name = &unit.name;
        let ids = self.machines_of(&unit)?;
        let is_unreported = self.client.has_credentials() && why::can_merge(&journal.output);
        if ids.is_empty() || is_unreported {
            out::note(format_args!("Unit {name} does not appear to be running."));
            self.explain(&unit);
            return Ok(ExitCode::FAILURE);
        }
        ensure!(
            !journal.follow || ids.len() == 1,
            "Unable to follow the journal of global unit {name} on {} machines at once. Drop \
             --follow or --output, or run `fleetctl ssh MACHINE journalctl -f -u {name}`.",
            ids.len()
        );
        let lines = journal.lines.to_string();
        let mut words = Vec::from_iter(journal.sudo.then_some("sudo"));
        words.extend([
            "journalctl",
            "--unit",
            name.as_str(),
            "--no-pager",
            "-n",
            &lines,
        ]);
        words.extend(["--output", &journal.output]);
        words.extend(journal.follow.then_some("-f"));
        let has_fallback = why::can_merge(&journal.output) && !units::is_global(&unit);
        let instead = match has_fallback {
            true => ASKING_AGENT,
            false => "The default --output needs no ssh.",
        };
        let code = match self.run_on_each(&unit, &ids, &words, instead) {
            Err(error) if has_fallback => {
                out::note(format_args!("{error:#}"));
                out::note(instead);
                return Ok(why::merged(self.client, name, journal)?.unwrap_or(ExitCode::FAILURE));
            }
            ran => ran?.code,
        };
        if code == UNREACHABLE && has_fallback {
            match why::merged(self.client, name, journal) {
                Ok(Some(read)) if read == ExitCode::SUCCESS => return Ok(read),
                Ok(Some(_)) => {}
                Ok(None) => out::note(format_args!(
                    "No present machine reports {name}; see `fleetctl explain {name}`."
                )),
                Err(error) => out::note(format_args!("{error:#}")),
            }
        }
        Ok(code.into())
    }

    pub fn ssh(&self, args: &args::Ssh) -> Result<ExitCode> {
        let machine = args.machine.as_deref().filter(|id| !id.is_empty());
        let unit = args.unit.as_deref().filter(|name| !name.is_empty());
        let (id, words) = match (machine, unit, args.words.as_slice()) {
            (Some(_), Some(_), _) => {
                bail!("Both machine and unit flags provided, please specify only one.")
            }
            (Some(typed), None, words) => (self.machine(typed).and_then(|id| Ok(id?)), words),
            (None, Some(typed), words) => {
                let unit = self
                    .unit(typed)
                    .and_then(|(_, unit)| unit.context("unit does not exist"));
                (unit.and_then(|unit| self.machine_of(&unit)), words)
            }
            (None, None, [typed, words @ ..]) => (self.machine_or_unit(typed), words),
            (None, None, []) => (
                Err(anyhow!("one machine or unit must be provided")),
                &[][..],
            ),
        };
        let address = self.address(&id.context("Unable to proceed")?)?;
        // As with ssh itself, the words are the user's own shell syntax.
        let line = (!words.is_empty()).then(|| words.join(" "));
        let command = self
            .ssh
            .to_machine(&address, args.forward_agent, line.as_deref());
        let code = run(
            &mut command.context("Failed building SSH client")?,
            "Unable to SSH to remote host",
        );
        if code == UNREACHABLE {
            out::note(self.ssh.failure(&address));
        }
        // How the last command in a login shell ended says nothing about this one.
        Ok(if line.is_none() && code != UNREACHABLE {
            0
        } else {
            code
        }
        .into())
    }

    fn machine_or_unit(&self, typed: &str) -> Result<MachineId> {
        let unit = if Argument::parse(typed).is_ok() {
            self.unit(typed)?.1
        } else {
            None
        };
        // A unit comes before a hostname, which fleet 1.0 did not know.
        let machine = match unit {
            Some(_) => machines::resolve(typed, self.machines()?.iter().map(|machine| &machine.id))
                .cloned(),
            None => self.machine(typed)?,
        };
        match (machine, unit) {
            (Ok(_), Some(_)) => bail!(
                "ambiguous argument, both machine and unit found for {typed:?}; say which with --machine or --unit"
            ),
            (Ok(id), None) => Ok(id),
            (Err(_), Some(unit)) => self.machine_of(&unit),
            (Err(NoMatch::Unknown), None) => bail!("could not find matching unit or machine"),
            (Err(several), None) => Err(several.into()),
        }
    }

    fn machine(&self, typed: &str) -> Result<Result<MachineId, NoMatch>> {
        Ok(machines::find(typed, self.machines()?).cloned())
    }

    fn machine_of(&self, unit: &Unit) -> Result<MachineId> {
        ensure!(
            !units::is_global(unit),
            "global units unsupported; name one of the machines"
        );
        unit.machine_id.clone().with_context(|| {
            self.explain(unit);
            format!("unit {} is on no machine", unit.name)
        })
    }

    fn unit(&self, typed: &str) -> Result<(UnitName, Option<Unit>)> {
        let argument = Argument::parse(typed)?;
        let cluster = self.client.lookup(argument.readings().collect());
        let mut cluster = cluster.context("Error retrieving unit")?;
        list::warn_if_stale(self.client);
        let name = argument.name_in(&cluster);
        let unit = cluster.remove(&name);
        Ok((name, unit))
    }

    fn existing(&self, typed: &str) -> Result<Unit> {
        let (name, unit) = self.unit(typed)?;
        unit.with_context(|| format!("Unit {name} does not exist."))
    }

    fn machines_of(&self, unit: &Unit) -> Result<Vec<MachineId>> {
        if !units::is_global(unit) {
            return Ok(unit.machine_id.iter().cloned().collect());
        }
        let states = self
            .client
            .states(Some(&unit.name))
            .context("Error retrieving unit")?;
        Ok(states.into_iter().map(|state| state.machine_id).collect())
    }

    /// Says why a unit is not where it should be, if the cluster knows.
    fn explain(&self, unit: &Unit) {
        let name = &unit.name;
        if unit.desired_state == State::Inactive {
            return out::note(
                "  It is only submitted: `fleetctl load` or `fleetctl start` puts a unit on a machine.",
            );
        }
        match self.client.reasons() {
            Ok(reasons) => {
                for reason in reasons.units.iter().filter(|reason| reason.name == *name) {
                    if let Reason::MachineAway { .. } | Reason::MachineSilent { .. } =
                        reason.why.reason
                    {
                        out::note(
                            "  Its machine is absent, so nobody can tell: it may still run there.",
                        );
                    }
                    out::note(format_args!(
                        "  Reason{}: {}",
                        change::place(&reason.why),
                        reason.why.message
                    ));
                    out::note(format_args!("  What to do: {}", reason.why.advice));
                }
            }
            Err(error) => out::warn(format_args!(
                "cannot tell whether {name} is pending: {error}"
            )),
        }
    }

    fn machines(&self) -> Result<&[Machine]> {
        if let Some(machines) = self.machines.get() {
            return Ok(machines);
        }
        let fetched = self
            .client
            .machines()
            .context("Error retrieving list of machines")?;
        Ok(self.machines.get_or_init(|| fetched))
    }

    fn address(&self, id: &MachineId) -> Result<Address> {
        let label = machines::id_label(id, false);
        let Some(machine) = self.machines()?.iter().find(|machine| machine.id == *id) else {
            bail!(
                "Error getting machine IP: machine {label} is not present; see `fleetctl list-machines`"
            );
        };
        Address::parse(&machine.primary_ip, self.port).with_context(|| {
            format!(
                "Could not determine address of machine. Set public_ip in fleet.conf on {label}"
            )
        })
    }

    /// Runs `words` on every machine. `instead` is said if ssh fails.
    fn run_on_each(
        &self,
        unit: &Unit,
        ids: &[MachineId],
        words: &[&str],
        instead: &str,
    ) -> Result<Ran> {
        if let ([id], false) = (ids, units::is_global(unit)) {
            return self.run_on(id, words, instead).map(|code| Ran {
                code,
                missed_a_machine: code == UNREACHABLE,
            });
        }
        let (mut first, mut missed_a_machine) = (0, false);
        for (index, id) in ids.iter().enumerate() {
            if index > 0 {
                out::line("");
            }
            // On stderr, so that output such as JSON stays clean.
            out::note(format_args!(
                "{} on {}:",
                unit.name,
                machines::id_label(id, false)
            ));
            let code = self.run_on(id, words, instead).unwrap_or_else(|error| {
                out::note(format_args!("{error:#}"));
                missed_a_machine = true;
                1
            });
            missed_a_machine |= code == UNREACHABLE;
            first = if first == 0 { code } else { first };
        }
        Ok(Ran {
            code: first,
            missed_a_machine,
        })
    }

    fn run_on(&self, id: &MachineId, words: &[&str], instead: &str) -> Result<u8> {
        let own_id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
        if let (true, [program, arguments @ ..]) = (own_id.trim() == id.as_str(), words) {
            return Ok(run(
                Command::new(program).args(arguments),
                "Error running local command",
            ));
        }
        let (address, mut line) = (self.address(id)?, ssh::shell_line(words));
        if ssh::is_interactive() && words.last() == Some(&"-f") {
            // ssh reports death by Ctrl-C as 255, like a failure of its own, unless a shell
            // outlives the program.
            line.insert_str(0, "trap : INT; ");
        }
        let mut command = self.ssh.to_machine(&address, false, Some(&line))?;
        if !ssh::is_interactive() {
            // ssh would swallow input that is meant for the script around us.
            command.stdin(Stdio::null());
        }
        let code = run(&mut command, "Unable to SSH to remote host");
        if code == UNREACHABLE {
            out::note(format_args!("{} {instead}", self.ssh.failure(&address)));
        }
        Ok(code)
    }
}

/// The command's exit code, as a shell would give it.
fn run(command: &mut Command, failure: &str) -> u8 {
    match ssh::spawn(command).and_then(|mut child| Ok(child.wait()?)) {
        Ok(status) if status.signal() == Some(SIGPIPE) => 0,
        Ok(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            code.and_then(|code| code.try_into().ok())
                .unwrap_or(UNREACHABLE)
        }
        Err(error) => {
            out::note(format_args!("{failure}: {error:#}"));
            UNREACHABLE
        }
    }
}
