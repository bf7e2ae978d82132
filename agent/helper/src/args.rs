//! The command line.

use crate::check::{Options, Probe, Tuning};
use lexopt::prelude::*;
use lexopt::{Error, Parser};
use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub const HELP: &str = include_str!("help.txt");

#[derive(Debug)]
pub enum Command {
    Help,
    Version,
    Fetch,
    Forward(PathBuf),
    Check(Box<Options>),
    Container,
}

pub fn parse(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Command, Error> {
    let mut parser = Parser::from_args(args);
    match parser.next()? {
        Some(Long("help") | Short('h')) => Ok(Command::Help),
        Some(Long("version") | Short('V')) => Ok(Command::Version),
        Some(Value(word)) if word == "container" => match parser.next()? {
            Some(other) => Err(other.unexpected()),
            None => Ok(Command::Container),
        },
        Some(Value(word)) if word == "forward" => forward(&mut parser),
        Some(Value(word)) if word == "check" => check(&mut parser),
        Some(Value(word)) if word == "fetch" => match parser.next()? {
            Some(other) => Err(other.unexpected()),
            None => Ok(Command::Fetch),
        },
        Some(other) => Err(other.unexpected()),
        None => Err("expected forward or check".into()),
    }
}

fn forward(parser: &mut Parser) -> Result<Command, Error> {
    let mut routes = None;
    while let Some(arg) = parser.next()? {
        match arg {
            Long("help") | Short('h') => return Ok(Command::Help),
            Value(path) if routes.is_none() => routes = Some(PathBuf::from(path)),
            other => return Err(other.unexpected()),
        }
    }
    let routes = routes.filter(|path| path.file_name().is_some());
    Ok(Command::Forward(
        routes.ok_or("forward needs a routes file")?,
    ))
}

fn check(parser: &mut Parser) -> Result<Command, Error> {
    let (mut tuning, mut unit_file, mut linger_ports) = (Tuning::default(), None, Vec::new());
    let (mut kind, mut port, mut address_file, mut listed_file) = (None, None, None, None);
    let (mut path, mut command) = (String::new(), Vec::new());
    while let Some(arg) = parser.next()? {
        match arg {
            Long("help") | Short('h') => return Ok(Command::Help),
            Long("port") => port = Some(port_number(parser, "--port")?),
            Long("address-file") => address_file = Some(parser.value()?.into()),
            Long("linger-port") => linger_ports.push(port_number(parser, "--linger-port")?),
            Long("listed-file") => listed_file = Some(parser.value()?.into()),
            Long("unit-file") => unit_file = Some(parser.value()?.into()),
            Long(option) => tune(&mut tuning, &format!("--{option}"), parser)?,
            Value(word) if kind.is_none() => {
                if word == "http" {
                    path = http_path(parser)?;
                } else if word == "exec" {
                    command = parser.raw_args()?.collect();
                }
                kind = Some(word.string()?);
            }
            other => return Err(other.unexpected()),
        }
    }
    let port = port.ok_or("this kind of check needs --port");
    let probe = match kind.as_deref() {
        Some("accept") => Probe::Accept(port?),
        Some("tcp") => Probe::Tcp(port?),
        Some("http") => Probe::Http(port?, path),
        Some("exec") if command.is_empty() => return Err("exec needs a program".into()),
        Some("exec") => Probe::Exec(command),
        _ => return Err("check needs one of accept, tcp, http and exec".into()),
    };
    Ok(Command::Check(Box::new(Options {
        probe,
        address_file,
        tuning,
        unit_file,
        linger_ports,
        listed_file,
    })))
}

/// Reads a line that has only the options which may change while a check runs.
pub fn tuning(line: &str) -> Result<Tuning, Error> {
    let mut parser = Parser::from_args(line.split_ascii_whitespace());
    let mut tuning = Tuning::default();
    while let Some(arg) = parser.next()? {
        match arg {
            Long(option) => tune(&mut tuning, &format!("--{option}"), &mut parser)?,
            other => return Err(other.unexpected()),
        }
    }
    Ok(tuning)
}

fn tune(tuning: &mut Tuning, option: &str, parser: &mut Parser) -> Result<(), Error> {
    let rules = &mut tuning.rules;
    match option {
        "--interval" => rules.interval = positive_time(parser, option)?,
        "--timeout" => tuning.timeout = positive_time(parser, option)?,
        "--failures" => {
            rules.failures = value::<NonZeroU32>(parser, option, "a number above 0")?.get()
        }
        "--ready-timeout" => rules.ready_timeout = Some(time(parser, option)?),
        "--count-to" => rules.count_to = value(parser, option, "a number")?,
        "--restart" => rules.restart = true,
        "--linger" => tuning.linger = time(parser, option)?,
        _ => return Err(Error::UnexpectedOption(option.to_owned())),
    }
    Ok(())
}

/// The path goes into the request as it is, so it must not be able to end the line.
fn http_path(parser: &mut Parser) -> Result<String, Error> {
    let path = parser.value().map_err(|_| "http needs a path")?.string()?;
    if !path.starts_with('/') || path.contains(|c: char| c == ' ' || c.is_control()) {
        return Err(format!("the path {path:?} must begin with / and have no space").into());
    }
    Ok(path)
}

fn port_number(parser: &mut Parser, option: &str) -> Result<u16, Error> {
    value(parser, option, "a port from 1 to 65535").map(NonZeroU16::get)
}

fn time(parser: &mut Parser, option: &str) -> Result<Duration, Error> {
    value(parser, option, "a number of milliseconds").map(Duration::from_millis)
}

fn positive_time(parser: &mut Parser, option: &str) -> Result<Duration, Error> {
    let ms: NonZeroU64 = value(parser, option, "a number of milliseconds above 0")?;
    Ok(Duration::from_millis(ms.get()))
}

fn value<T: FromStr>(parser: &mut Parser, option: &str, wanted: &str) -> Result<T, Error> {
    let text = parser.value()?;
    let parsed = text.to_str().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| format!("{option} takes {wanted}, not {text:?}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_after_exec_is_the_command() {
        let line = "check --linger-port 1 --linger-port=2 exec -x --help -- --port=1";
        let Ok(Command::Check(options)) = parse(line.split(' ')) else {
            panic!("refused");
        };
        let command = ["-x", "--help", "--", "--port=1"].map(OsString::from);
        assert_eq!(options.probe, Probe::Exec(command.to_vec()));
        assert_eq!(options.linger_ports, [1, 2]);
    }

    #[test]
    fn an_error_names_what_is_wrong() {
        for (line, expected) in [
            ("serve", "serve"),
            ("forward", "needs a routes file"),
            ("forward a b", "\"b\""),
            ("check tcp", "needs --port"),
            ("check udp", "one of accept"),
            ("check exec", "needs a program"),
            ("check --port 0 tcp", "--port takes a port"),
            ("check --interval 0 exec true", "--interval takes"),
            ("check --linger 5s exec true", "--linger takes"),
            ("check --port 1 http", "needs a path"),
            ("check --port 1 http health", "must begin with /"),
            ("check --port 1 http /a\r\nb", "no space"),
        ] {
            let error = parse(line.split(' ')).unwrap_err().to_string();
            assert!(error.contains(expected), "{line}: {error}");
        }
    }
}
