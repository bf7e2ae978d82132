//! The arguments of the commands.

use fleet_model::cluster::{API_PORT, Token};
use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

const DAY: u64 = 24 * 3600;
const DEFAULT_LIFETIME: u64 = 90 * DAY;
const LIFETIMES: std::ops::RangeInclusive<u64> = 15..=3650 * DAY;

pub enum Command {
    Help(&'static str),
    Init(Init),
    Join(Join),
    Leave { force: bool },
    Backup(PathBuf),
    Restore(Restore),
}

pub struct Init {
    pub address: Option<IpAddr>,
    /// In seconds.
    pub lifetime: u64,
}

pub struct Join {
    pub address: Option<IpAddr>,
    pub store: bool,
    pub invitation: Source,
}

pub enum Source {
    Given(Invitation),
    File(PathBuf),
}

/// What `fleetctl token` prints.
#[derive(Clone)]
pub struct Invitation {
    /// Each as `HOST:PORT`.
    pub servers: Vec<String>,
    pub token: Token,
}

pub struct Restore {
    pub address: Option<IpAddr>,
    pub force: bool,
    pub file: PathBuf,
}

impl Command {
    pub const NAMES: [&str; 5] = ["init", "join", "leave", "backup", "restore"];

    /// `name` is one of [`Self::NAMES`], and `words` follow it.
    pub fn parse(name: &str, words: impl IntoIterator<Item = OsString>) -> Result<Self, Error> {
        let mut parser = Parser::from_args(words);
        let (mut address, mut lifetime, mut file) = (None, DEFAULT_LIFETIME, None);
        let (mut force, mut store, mut values) = (false, true, Vec::new());
        while let Some(word) = parser.next()? {
            match (name, word) {
                (_, Long("help") | Short('h')) => return Ok(Self::Help(help(name))),
                ("init" | "join" | "restore", Long("address")) => {
                    address = Some(parser.value()?.parse::<IpAddr>()?.to_canonical());
                }
                ("init", Long("certificate-lifetime")) => {
                    lifetime = parser.value()?.parse_with(parse_lifetime)?;
                }
                ("join", Long("token-file")) => file = Some(parser.value()?.into()),
                ("join", Long("no-store")) => store = false,
                ("leave" | "restore", Long("force")) => force = true,
                ("join" | "backup" | "restore", Value(value)) => values.push(value),
                (_, other) => return Err(other.unexpected()),
            }
        }
        Ok(match (name, &values[..]) {
            ("init", _) => Self::Init(Init { address, lifetime }),
            ("join", _) => Self::Join(Join {
                address,
                store,
                invitation: source(file, &values)?,
            }),
            ("leave", _) => Self::Leave { force },
            ("backup", [file]) => Self::Backup(file.into()),
            (_, [file]) => Self::Restore(Restore {
                address,
                force,
                file: file.into(),
            }),
            _ => return Err(format!("{name} takes one file").into()),
        })
    }
}

fn help(name: &str) -> &'static str {
    match name {
        "init" => include_str!("help/init.txt"),
        "join" => include_str!("help/join.txt"),
        "leave" => include_str!("help/leave.txt"),
        "backup" => include_str!("help/backup.txt"),
        _ => include_str!("help/restore.txt"),
    }
}

fn parse_lifetime(text: &str) -> Result<u64, &'static str> {
    let seconds = humantime::parse_duration(text)
        .as_ref()
        .map(Duration::as_secs)
        .ok();
    (seconds.filter(|it| LIFETIMES.contains(it)))
        .ok_or("give a time with its unit, from 15s to 3650d")
}

fn source(file: Option<PathBuf>, values: &[OsString]) -> Result<Source, String> {
    match (file, values) {
        (Some(file), []) => Ok(Source::File(file)),
        (Some(_), _) => {
            Err("with --token-file, the file has the whole line; give nothing else".into())
        }
        (None, [dash]) if dash == "-" => Ok(Source::File(dash.into())),
        (None, words) => {
            let words = Vec::from_iter(words.iter().map(|it| it.to_string_lossy()));
            Invitation::parse(&words.join(" ")).map(Source::Given)
        }
    }
}

impl Invitation {
    /// The line, with or without its command. No error repeats a word, which may be the token.
    pub fn parse(line: &str) -> Result<Self, String> {
        let mut words = Vec::from_iter(line.split_whitespace());
        if let Some(command) = words.iter().position(|word| *word == "join") {
            words.drain(..=command);
        }
        let [servers, token] = words[..] else {
            return Err(
                "give the cluster's address and a token, and nothing else; `fleetctl token` \
                        prints the whole line, on a machine of the cluster"
                    .into(),
            );
        };
        if servers.starts_with(Token::PREFIX) && !token.starts_with(Token::PREFIX) {
            return Err("give the cluster's address first, and then the token".into());
        }
        let token = token.parse()?;
        let with_port = |server: &str| match server.trim_matches(['[', ']']).parse() {
            Ok(ip) => SocketAddr::new(ip, API_PORT).to_string(),
            Err(_) if server.contains(':') => server.to_owned(),
            Err(_) => format!("{server}:{API_PORT}"),
        };
        let servers = servers.split(',').map(with_port).collect();
        Ok(Self { servers, token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> String {
        format!("fleet1.0123abcd.{}.{}", "5e".repeat(16), "c0".repeat(32))
    }

    #[test]
    fn the_line_reads_the_same_however_it_was_saved() {
        let (servers, token) = ("10.0.0.1,2001:db8::1,web1,[::1]:99", token());
        for line in [
            format!("fleetd join {servers} {token}"),
            format!("sudo fleetd join  {servers}\r\n\t{token}\r\n\r\n"),
            format!("{servers} {token}\n"),
        ] {
            let read = Invitation::parse(&line).unwrap();
            let expected = [
                "10.0.0.1:7420",
                "[2001:db8::1]:7420",
                "web1:7420",
                "[::1]:99",
            ];
            assert_eq!(read.servers, expected);
            assert_eq!(read.token.to_string(), token);
        }
    }

    #[test]
    fn wrong_arguments_are_named_and_a_token_is_not() {
        for (name, words, expected) in [
            ("join", token(), "address and a token"),
            ("join", format!("{} 10.0.0.1", token()), "address first"),
            ("join", "--token-file x y".into(), "whole line"),
            ("init", "--no-store".into(), "--no-store"),
            ("init", "--address web1".into(), "invalid IP"),
            ("init", "--certificate-lifetime 1s".into(), "from 15s"),
            ("backup", "a b".into(), "one file"),
        ] {
            let parsed = Command::parse(name, words.split(' ').map(Into::into));
            let error = parsed.err().unwrap().to_string();
            assert!(
                error.contains(expected) && !error.contains("5e5e"),
                "{error}"
            );
        }
    }
}
