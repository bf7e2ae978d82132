//! Reads one item of each key about ports, checks, forwarding and order.

use super::RulesError;
use super::section::Draft;
use super::values::time_span;
use crate::serving::{Port, Probe, Target};
use crate::wiring::boolean;
use crate::{UnitName, limits};
use std::ops::RangeInclusive;
use std::time::Duration;

const CHECK_TIMES: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(3600);
const A_DAY: Duration = Duration::from_secs(24 * 3600);
const MOST_FAILURES: u32 = 1000;
const LONGEST_PORT_NAME: usize = 32;
const LONGEST_PATH: usize = 1024;

type Read = Result<(), RulesError>;

pub(super) fn invalid(key: &'static str, item: &str, fix: impl std::fmt::Display) -> RulesError {
    RulesError::Key {
        key,
        item: Some(item.to_owned()),
        message: format!("invalid {key} value {item:?}; {fix}"),
    }
}

pub fn port(draft: &mut Draft, item: &str) -> Read {
    let bad = |fix: &str| Err(invalid("Port", item, fix));
    let (name, number) = match item.split_once(':') {
        Some((name, _)) if !is_port_name(name) => {
            return bad("begin the name with a letter, and use only letters, digits, '-' and '_'");
        }
        Some(parts) => parts,
        None => ("", item),
    };
    let number = match number.parse() {
        Ok(number @ 1..) => Some(number),
        _ if number == "auto" => None,
        _ => return bad("write one port from 1 to 65535, or auto, as in Port=admin:9090"),
    };
    let name = name.to_owned();
    let (port, ports) = (Port { name, number }, &mut draft.rules.serving.ports);
    if ports.contains(&port) {
        Ok(())
    } else if number.is_some() && ports.iter().any(|it| it.number == number) {
        bad("another Port= has this number; remove one of them")
    } else if !port.name.is_empty() && ports.iter().any(|it| it.variable() == port.variable()) {
        bad("another Port= has this name; rename one of them")
    } else if port.name.is_empty() && number.is_none() && !ports.is_empty() {
        bad("only the first port is $PORT; give this one a name, as in Port=admin:auto")
    } else if ports.len() == limits::PORTS {
        bad(&format!("a unit has at most {} ports", limits::PORTS))
    } else {
        ports.push(port);
        Ok(())
    }
}

fn is_port_name(name: &str) -> bool {
    name.len() <= LONGEST_PORT_NAME
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub fn check(draft: &mut Draft, item: &str) -> Read {
    let bad = |fix: &str| Err(invalid("Check", item, fix));
    let (kind, rest) = item.split_once([' ', '\t']).unwrap_or((item, ""));
    let probe = match (kind, rest.trim()) {
        ("tcp", "") => Probe::Tcp,
        ("tcp", _) => return bad("write Check=tcp alone; CheckPort= picks the port"),
        ("http", path) if is_path(path) => Probe::Http { path: path.into() },
        ("http", _) => return bad("give one path in plain ASCII, as in Check=http /healthz"),
        ("exec", command) => match command_fault(command) {
            Some(fix) => return bad(fix),
            None => Probe::Exec {
                command: command.into(),
            },
        },
        _ => return bad("write http PATH, tcp, or exec COMMAND"),
    };
    draft.rules.serving.probe = Some(probe);
    Ok(())
}

fn is_path(path: &str) -> bool {
    path.starts_with('/')
        && path.len() <= LONGEST_PATH
        && path.chars().all(|c| c.is_ascii_graphic())
}

/// The command becomes the end of a line of `ExecStart=`, and must stay one command there.
fn command_fault(command: &str) -> Option<&'static str> {
    let (mut quote, mut escaped, mut word) = (None, false, String::new());
    for c in command.chars().chain([' ']) {
        match (c, quote) {
            _ if c.is_control() && c != '\t' => return Some("remove the control character"),
            _ if std::mem::take(&mut escaped) => {}
            ('\\', _) => escaped = true,
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            (' ' | '\t', None) if is_shell_syntax(&word) => {
                return Some("a check is one command, with no shell; use /bin/sh -c '…'");
            }
            (' ' | '\t', None) => {
                word.clear();
                continue;
            }
            _ => {}
        }
        word.push(c);
    }
    if command.is_empty() {
        Some("give the command, as in Check=exec pg_isready")
    } else if !word.is_empty() {
        Some("a quote is left open, or the line ends in a backslash")
    } else if command.starts_with(['-', '+', '!', '@', ':', '|']) {
        Some("begin with the program; the prefixes of ExecStart= have no meaning here")
    } else {
        None
    }
}

/// The program would get it as an argument, and `a | grep b` would pass whenever `a` does.
fn is_shell_syntax(word: &str) -> bool {
    matches!(word, ";" | "|" | "||" | "&&" | "&") || word.starts_with('>') || word.starts_with("2>")
}

pub fn check_port(draft: &mut Draft, item: &str) -> Read {
    if !is_port_name(item) {
        let fix = "give the name of a port, such as admin for Port=admin:9090";
        return Err(invalid("CheckPort", item, fix));
    }
    draft.rules.serving.check_port = Some(item.to_owned());
    Ok(())
}

fn check_time(key: &'static str, item: &str) -> Result<Duration, RulesError> {
    let time = time_span(item).filter(|it| CHECK_TIMES.contains(it));
    time.ok_or_else(|| invalid(key, item, "use a time from 100ms to 1h, such as 5"))
}

pub fn check_sec(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.check_interval = check_time("CheckSec", item)?;
    Ok(())
}

pub fn check_timeout_sec(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.check_timeout = check_time("CheckTimeoutSec", item)?;
    Ok(())
}

pub fn check_failures(draft: &mut Draft, item: &str) -> Read {
    let Ok(count @ 1..=MOST_FAILURES) = item.parse() else {
        let fix = format_args!("use a number from 1 to {MOST_FAILURES}");
        return Err(invalid("CheckFailures", item, fix));
    };
    draft.rules.serving.check_failures = count;
    Ok(())
}

fn switch(key: &'static str, item: &str) -> Result<bool, RulesError> {
    boolean(item).ok_or_else(|| invalid(key, item, "write yes or no"))
}

pub fn check_restart(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.check_restart = switch("CheckRestart", item)?;
    Ok(())
}

pub fn ready_timeout_sec(draft: &mut Draft, item: &str) -> Read {
    let time = match time_span(item) {
        _ if item == "infinity" => Duration::MAX,
        Some(time) if !time.is_zero() && time <= A_DAY => time,
        _ => {
            let fix = "use a time above 0 and up to a day, such as 90 or 5min, or infinity";
            return Err(invalid("ReadyTimeoutSec", item, fix));
        }
    };
    draft.rules.serving.stated_ready_timeout = Some(time);
    Ok(())
}

fn wait(key: &'static str, item: &str) -> Result<Duration, RulesError> {
    let time = time_span(item).filter(|it| *it <= A_DAY);
    time.ok_or_else(|| {
        invalid(
            key,
            item,
            "use a time of up to a day, such as 0, 30 or 5min",
        )
    })
}

pub fn linger_sec(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.linger = wait("LingerSec", item)?;
    Ok(())
}

pub fn forward_wait_sec(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.forward_wait = wait("ForwardWaitSec", item)?;
    Ok(())
}

pub fn proxy_protocol(draft: &mut Draft, item: &str) -> Read {
    draft.rules.serving.proxy_protocol = switch("ProxyProtocol", item)?;
    Ok(())
}

fn unit(key: &'static str, item: &str, word: &str) -> Result<UnitName, RulesError> {
    let fix = "give the whole name of a unit or a template, such as db.service or web@.service";
    word.parse().map_err(|_| invalid(key, item, fix))
}

pub fn forward_to(draft: &mut Draft, item: &str) -> Read {
    let mut words = item.split_ascii_whitespace();
    let unit = unit("ForwardTo", item, words.next().unwrap_or_default())?;
    let port = words.next().map(str::to_owned);
    if words.next().is_some() || port.as_deref().is_some_and(|it| !is_port_name(it)) {
        let fix = "give one unit, and after it at most the name of one of its ports";
        return Err(invalid("ForwardTo", item, fix));
    }
    draft.rules.serving.forward_to = Some(Target { unit, port });
    Ok(())
}

/// Blanks separate names too, as in systemd's own lists.
fn add_units(key: &'static str, item: &str, units: &mut Vec<UnitName>) -> Read {
    for word in item.split_ascii_whitespace() {
        let name = unit(key, item, word)?;
        if units.len() == limits::NAMED_UNITS {
            let fix = format_args!("name at most {} units", limits::NAMED_UNITS);
            return Err(invalid(key, item, fix));
        }
        units.extend((!units.contains(&name)).then_some(name));
    }
    Ok(())
}

pub fn discover(draft: &mut Draft, item: &str) -> Read {
    add_units("Discover", item, &mut draft.rules.serving.discover)
}

pub fn start_after(draft: &mut Draft, item: &str) -> Read {
    add_units("StartAfter", item, &mut draft.rules.start.after)
}

pub fn run_once(draft: &mut Draft, item: &str) -> Read {
    draft.rules.start.once = switch("RunOnce", item)?;
    Ok(())
}

pub fn canary(draft: &mut Draft, item: &str) -> Read {
    let Ok(count @ 0..=limits::INSTANCES) = item.parse() else {
        let fix = format_args!("use a number from 0 to {}", limits::INSTANCES);
        return Err(invalid("Canary", item, fix));
    };
    draft.rules.update.canary = count;
    Ok(())
}
