//! `token`: the line with which another machine joins.

use super::{expiry, print_table, time};
use crate::client::Client;
use crate::format::{self, Format};
use crate::out;
use anyhow::{Context, Result, bail};
use fleet_model::access::{ListedToken, NewToken};
use fleet_model::cluster;

#[derive(Debug, clap::Args)]
pub struct Token {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many machines may join with it [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=NewToken::MOST_USES.into()))]
    uses: Option<u32>,
    /// When it expires: a span such as 10min or 7d, or a date in UTC [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = expiry::parse)]
    expires: Option<u64>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the tokens, without their secrets
    List(Format),
    /// Let no more machines join with a token
    ///
    /// Those that have joined stay in the cluster.
    Revoke {
        /// The id from `fleetctl token list`, or the whole token
        id: String,
    },
}

pub fn token(client: &Client, args: Token) -> Result<()> {
    match args.command {
        None => add(client, args.uses, args.expires),
        Some(_) if args.uses.is_some() || args.expires.is_some() => {
            bail!("--uses and --expires are for a new token; `list` and `revoke` take neither")
        }
        Some(Command::List(format)) => list(client, format),
        Some(Command::Revoke { id }) => revoke(client, id),
    }
}

fn add(client: &Client, uses: Option<u32>, expires: Option<u64>) -> Result<()> {
    let usual = NewToken::default();
    let request = NewToken {
        uses: uses.unwrap_or(usual.uses),
        expires_in_sec: expires.unwrap_or(usual.expires_in_sec),
    };
    let new = client.add_token(&request).context("Error making a token")?;
    let addresses = Vec::from_iter(new.addresses.iter().map(ToString::to_string));
    out::line(format_args!(
        "fleetd join {} {}",
        addresses.join(","),
        new.token
    ));
    Ok(())
}

fn list(client: &Client, format: Format) -> Result<()> {
    let tokens = client.tokens().context("Error retrieving tokens")?;
    if format.is_json() {
        return format::json(&tokens);
    }
    let row = |token: ListedToken| {
        let used = token.used_by.len();
        let state = match token {
            _ if used >= token.uses as usize => "used",
            ListedToken { expired: true, .. } => "expired",
            _ => "valid",
        };
        [
            token.id,
            state.into(),
            format!("{used}/{}", token.uses),
            time(token.expires_at),
            token.created_by,
            if used == 0 {
                "-".into()
            } else {
                token.used_by.join(",")
            },
        ]
    };
    let header = ["ID", "STATE", "USED", "EXPIRES", "BY", "MACHINES"];
    print_table(header, tokens.into_iter().map(row));
    Ok(())
}

fn revoke(client: &Client, typed: String) -> Result<()> {
    let id = typed.parse().map_or(typed, |it: cluster::Token| it.id);
    (client.revoke_token(id.clone())).context("Error revoking the token")?;
    out::line(format_args!("Revoked the token {id}"));
    Ok(())
}
