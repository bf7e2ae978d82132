//! `secret`: values that units get, and that nothing shows.

use crate::access::{print_table, time};
use crate::client::Client;
use crate::format::{self, Format};
use crate::{deploy, out, warnings};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueHint;
use fleet_model::secret::SecretName;
use fleet_model::secret::api::{ListedSecret, Recover, Recovery, RemoveSecret, SetSecret};
use fleet_model::{FileBytes, UnitName, limits};
use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Secret {
    /// Store a secret from standard input or a file, and roll out the units that use it
    ///
    /// A value that is one line of text loses its line end, as `echo` adds one. Any other is kept
    /// byte for byte. The value that the secret has already restarts nothing. If a rollout fails,
    /// its units go back to the value before, and the exit status is 1.
    Set(Set),
    /// List the secrets and their units, and the recovery recipients
    List(Format),
    /// Remove a secret that no unit uses
    Remove {
        /// Its name, from `fleetctl secret list`
        name: String,
    },
    /// Let an age key open the secrets of backups and exports that are made from now on
    AddRecovery {
        /// The public key age1… that `age-keygen` prints
        recipient: String,
    },
    /// Take that back, and encrypt the secrets to a new cluster key
    RemoveRecovery {
        /// A recipient from `fleetctl secret list`
        recipient: String,
    },
    /// Open the secrets on new machines, after `fleetd restore` or `fleetctl import`
    ///
    /// The agent uses the key once, and does not store it.
    Recover {
        /// The file that `age-keygen` wrote for a recovery recipient; - is standard input
        #[arg(value_hint = ValueHint::FilePath)]
        identity: PathBuf,
    },
}

#[derive(Debug, clap::Args)]
pub struct Set {
    /// What Secret= and SecretEnvironment= call it
    name: String,
    /// Read the value from this file, of up to 64 KiB [default: standard input]
    #[arg(long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Keep the line end of a value that is one line
    #[arg(long)]
    raw: bool,
    /// Return once the change is stored; the cluster carries it out
    #[arg(long)]
    no_block: bool,
    /// Taken only to be refused without being repeated.
    #[arg(hide = true)]
    value: Vec<String>,
}

pub fn secret(client: &Client, command: Secret) -> Result<ExitCode> {
    match command {
        Secret::Set(args) => return set(client, &args),
        Secret::List(format) => list(client, format)?,
        Secret::Remove { name } => {
            let failed = "Error removing the secret";
            let request = RemoveSecret {
                name: parse(&name).context(failed)?,
            };
            (client.change_secrets("/remove-secret", &request)).context(failed)?;
            out::line(format_args!("Removed the secret {name}"));
        }
        Secret::AddRecovery { recipient } => {
            let added = recovery(client, "/add-recovery", recipient);
            added.context("Error adding the recipient")?;
            out::line(
                "Added the recovery recipient; it opens the backups that are made from now on",
            );
        }
        Secret::RemoveRecovery { recipient } => {
            let removed = recovery(client, "/remove-recovery", recipient);
            removed.context("Error removing the recipient")?;
            out::line("Removed the recovery recipient; it still opens earlier backups");
        }
        Secret::Recover { identity } => {
            recover(client, &identity).context("Error recovering the secrets")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The name is not repeated, since it may be `NAME=VALUE`.
fn parse(name: &str) -> Result<SecretName> {
    name.parse().map_err(|rule: &str| anyhow!(rule))
}

fn set(client: &Client, args: &Set) -> Result<ExitCode> {
    let failed = "Error setting the secret";
    let request = request(args).context(failed)?;
    let (answer, name) = (client.set_secret(&request).context(failed)?, &request.name);
    match answer.changed {
        true => out::line(format_args!("Set the secret {name}")),
        false => out::line(format_args!("The secret {name} has that value already")),
    }
    let mut success = true;
    for deployed in &answer.deployed {
        warnings::show_new(&deployed.warnings);
        if !deployed.changes.is_empty() || deployed.rollout.is_some() {
            success &= deploy::see_through(client, deployed, args.no_block);
        }
    }
    if !success {
        out::note(format_args!(
            "The secret {name} keeps its new value, which the next apply rolls out again; if that \
             is wrong, set it back"
        ));
    }
    Ok(out::exit_code(success))
}

fn request(args: &Set) -> Result<SetSecret> {
    ensure!(
        args.value.is_empty(),
        "a value is never an argument, which other users can see; pipe it in, or give --file"
    );
    let name = parse(&args.name)?;
    let bytes = read(args.file.as_deref().unwrap_or(Path::new("-")))?;
    let value = if args.raw {
        &bytes
    } else {
        without_line_end(&bytes)
    };
    ensure!(
        !value.is_empty(),
        "the value is empty; has the command before this one failed?"
    );
    let value = FileBytes::new(value);
    Ok(SetSecret { name, value })
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", file.display());
    let source: Box<dyn Read> = match file == "-" {
        true if io::stdin().is_terminal() => bail!(
            "the terminal would show what you type; give a file, or pipe it in, as from \
             `systemd-ask-password`"
        ),
        true => Box::new(io::stdin()),
        false => Box::new(std::fs::File::open(file).with_context(unreadable)?),
    };
    let mut bytes = Vec::new();
    let read = source
        .take(limits::SECRET as u64 + 1)
        .read_to_end(&mut bytes);
    ensure!(
        read.with_context(unreadable)? <= limits::SECRET,
        "it exceeds the limit of {} KiB; ship it encrypted, and make its key the secret",
        limits::SECRET >> 10
    );
    Ok(bytes)
}

/// A key in PEM needs its last line end, and a binary one may end in that byte by chance.
fn without_line_end(value: &[u8]) -> &[u8] {
    let line = std::str::from_utf8(value)
        .ok()
        .and_then(|it| it.strip_suffix('\n'));
    let line = line.map(|it| it.strip_suffix('\r').unwrap_or(it));
    let line = line.filter(|it| !it.contains(|c: char| c.is_control() && c != '\t'));
    line.map_or(value, str::as_bytes)
}

fn recovery(client: &Client, route: &str, recipient: String) -> Result<()> {
    ensure!(
        !recipient.to_uppercase().contains("AGE-SECRET-KEY"),
        "that is a private key, and was not sent; give the line age1… that `age-keygen -y FILE` prints"
    );
    Ok(client.change_secrets(route, &Recovery { recipient })?)
}

fn recover(client: &Client, file: &Path) -> Result<()> {
    let identity = FileBytes::new(&read(file)?);
    client.change_secrets("/recover-secrets", &Recover { identity })?;
    let secrets = client.secrets()?.secrets;
    let locked = Vec::from_iter(
        secrets
            .iter()
            .filter(|it| it.locked)
            .map(|it| it.name.as_str()),
    );
    ensure!(
        locked.is_empty(),
        "that key does not open {}; try another, or set them again",
        locked.join(", ")
    );
    out::line("Recovered the secrets; the units that wait for them start by themselves");
    Ok(())
}

/// For after an import. The units that wait say the same, so a failure to ask is passed over.
pub fn warn_of_locked(client: &Client) {
    if client
        .secrets()
        .is_ok_and(|all| all.secrets.iter().any(|it| it.locked))
    {
        out::warn(
            "no machine that is present can open the secrets; bring one back, or run `fleetctl \
             secret recover FILE` with the key of a recovery recipient",
        );
    }
}

fn list(client: &Client, format: Format) -> Result<()> {
    let all = client.secrets().context("Error retrieving secrets")?;
    if format.is_json() {
        return format::json(&all);
    }
    let row = |it: ListedSecret| {
        let state = match it.generation {
            None => "missing",
            Some(_) if it.locked => "locked",
            Some(_) => "set",
        };
        // A template stands for its instances.
        let label = |unit: &UnitName| {
            let behind = if it.behind.contains(unit) {
                "(behind)"
            } else {
                ""
            };
            format!("{}{behind}", unit.template().as_ref().unwrap_or(unit))
        };
        let units = Vec::from_iter(BTreeSet::from_iter(it.units.iter().map(label)));
        let cells = [
            it.name.to_string(),
            state.into(),
            it.set_at.map(time).unwrap_or_default(),
            it.set_by.unwrap_or_default(),
            units.join(","),
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    };
    print_table(
        ["NAME", "STATE", "SET", "BY", "UNITS"],
        all.secrets.into_iter().map(row),
    );
    for recipient in &all.recovery {
        out::note(format_args!("Recovery recipient: {recipient}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_single_line_of_text_loses_its_end() {
        for (given, kept) in [
            (&b"word\n"[..], &b"word"[..]),
            (b"word \r\n", b"word "),
            (b"word", b"word"),
            (b"two\nlines\n", b"two\nlines\n"),
            (b"word\n\n", b"word\n\n"),
            (b"\xff\xfe\n", b"\xff\xfe\n"),
            (b"a\0b\n", b"a\0b\n"),
        ] {
            assert_eq!(super::without_line_end(given), kept);
        }
    }
}
