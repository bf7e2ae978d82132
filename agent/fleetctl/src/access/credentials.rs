//! `access`: credentials for laptops and CI.

use super::{expiry, print_table, time};
use crate::client::{Client, CredentialsFile};
use crate::format::{self, Format};
use crate::out;
use crate::units::Argument;
use anyhow::{Context, Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use fleet_model::access::{ListedCredential, NewCredential, Role};
use fleet_model::{Glob, UnitName};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

#[derive(Debug, clap::Subcommand)]
pub enum Access {
    /// Make a credential, and print its file for --credentials
    ///
    /// The key is made here, and is never sent or stored, so the file cannot be shown again.
    ///
    /// The role deploy is root on every machine, by way of a unit. --units guards against
    /// mistakes, and does not contain someone who may deploy.
    Add(Add),
    /// List the credentials
    List(Format),
    /// Shut a credential out of every machine within 2 seconds, open connections included
    Revoke {
        /// Its name, from `fleetctl access list`
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct Add {
    /// Whom it is for, as `history` and `events` will say
    name: String,
    /// What it may do; each role includes those before it
    #[arg(long, value_parser = roles())]
    role: Role,
    /// Let it change, and read the logs of, only the units that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    units: Vec<String>,
    /// When it expires: a span such as 12h or 90d, or a date in UTC [default: never]
    #[arg(long, value_name = "TIME", value_parser = expiry::parse)]
    expires: Option<u64>,
}

fn roles() -> impl TypedValueParser<Value = Role> {
    let described = |role: Role| {
        PossibleValue::new(role.as_str()).help(match role {
            Role::Read => "List, explain, health, events and metrics",
            Role::Logs => "Read journals",
            Role::Operate => {
                "Start, stop, trigger, scale, roll back and promote what is stored; drain"
            }
            Role::Deploy => "Submit, apply and destroy, which is root by way of a unit",
            Role::Admin => "Run, reboot, export, import, change machines, tokens and access",
        })
    };
    PossibleValuesParser::new(Role::ALL.map(described)).try_map(|it| it.parse::<Role>())
}

pub fn access(client: &Client, command: Access) -> Result<()> {
    match command {
        Access::Add(args) => add(client, args).context("Error adding the credential"),
        Access::List(format) => list(client, format),
        Access::Revoke { name } => {
            (client.revoke_credential(name.clone())).context("Error revoking the credential")?;
            out::line(format_args!("Revoked the credential {name}"));
            Ok(())
        }
    }
}

fn add(client: &Client, args: Add) -> Result<()> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
        .context("cannot make a key")?;
    let request = NewCredential {
        name: args.name,
        role: args.role,
        units: args.units.into_iter().map(with_type).collect(),
        expires_in_sec: args.expires,
        public_key: hex::encode(key.public_key_raw()),
    };
    request.check().map_err(anyhow::Error::msg)?;
    let name = &request.name;
    let issued = client
        .add_credential(&request)
        .map_err(|error| match error {
            error if error.outcome_is_unknown() => {
                anyhow!(
                    "{error}. If `fleetctl access list` shows {name}, revoke it and add it again"
                )
            }
            error => error.into(),
        })?;
    if make_stdout_private().is_err() {
        out::warn(
            "the file has the credential's key, and other users can read it; run `chmod 600` on it",
        );
    }
    let file =
        serde_json::to_string_pretty(&CredentialsFile::new(name, issued, key.serialize_pem()))?;
    let Err(error) = writeln!(std::io::stdout(), "{file}") else {
        return Ok(());
    };
    // Nobody has its key.
    Err(match client.revoke_credential(name.clone()) {
        Ok(()) => anyhow!("cannot write to standard output ({error}), so {name} was revoked again"),
        Err(_) => anyhow!(
            "cannot write to standard output ({error}); run `fleetctl access revoke {name}`"
        ),
    })
}

/// A plain name means what it does to every other command, so `web` is `web.service`.
fn with_type(pattern: String) -> String {
    let lacks_type = Glob::new(&pattern).is_literal() && pattern.parse::<UnitName>().is_err();
    match Argument::parse(&pattern) {
        Ok(unit) if lacks_type && !pattern.contains('/') => unit.name.to_string(),
        _ => pattern,
    }
}

/// A shell makes the file of `>FILE` with the usual umask.
fn make_stdout_private() -> std::io::Result<()> {
    let file = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let found = file.metadata()?;
    match found.is_file() && found.len() == 0 {
        true => file.set_permissions(std::fs::Permissions::from_mode(0o600)),
        false => Ok(()),
    }
}

fn list(client: &Client, format: Format) -> Result<()> {
    let all = client
        .credentials()
        .context("Error retrieving credentials")?;
    if format.is_json() {
        return format::json(&all);
    }
    let row = |it: ListedCredential| {
        [
            it.name,
            it.role,
            if it.units.is_empty() {
                "*".into()
            } else {
                it.units.join(",")
            },
            if it.expired {
                "expired".into()
            } else {
                it.expires_at.map_or("never".into(), time)
            },
            time(it.created_at),
            it.created_by,
        ]
    };
    let header = ["NAME", "ROLE", "UNITS", "EXPIRES", "ADDED", "BY"];
    print_table(header, all.into_iter().map(row));
    Ok(())
}
