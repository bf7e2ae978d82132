//! Rewrites the flag styles of fleet 0.12 and 1.0 into the one that clap reads: `-full`, `--l`,
//! `--no-block=false`, and `FLEETCTL_*` variables.

use crate::args;
use clap::{Arg, Command};
use std::{collections::VecDeque, ffi::OsString};

/// Turns the variables into flags, to stand ahead of the real ones, which then win. A variable
/// with a bad value gives a warning in place of a flag.
pub fn from_environment(
    root: &Command,
    variable: impl Fn(&str) -> Option<String>,
) -> (Vec<OsString>, Vec<String>) {
    let (mut flags, mut warnings) = (Vec::new(), Vec::new());
    // Build scripts commonly use FLEETCTL_VERSION to pick a release.
    for arg in root.get_arguments().filter(|arg| arg.get_id() != "version") {
        let aliases = arg.get_all_aliases().unwrap_or_default();
        for long in aliases.into_iter().chain(arg.get_long()) {
            let name = format!("FLEETCTL_{}", long.to_uppercase().replace('-', "_"));
            let Some(value) = variable(&name).filter(|value| !value.is_empty()) else {
                continue;
            };
            let flag = OsString::from(format!("--{long}={value}"));
            let alone = normalize(root, [flag.clone()]);
            let parser = Command::new("").no_binary_name(true).arg(arg.clone());
            match parser.try_get_matches_from(alone) {
                Ok(_) => flags.push(flag),
                Err(_) => warnings.push(format!("ignoring {name}: {value:?} is not a valid value")),
            }
        }
    }
    (flags, warnings)
}

/// `words` is the command line without the program's name. What is not understood is passed on
/// as it is, for clap to refuse.
pub fn normalize(root: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words: VecDeque<OsString> = words.into_iter().collect();
    let mut out = Vec::new();
    let mut command: Option<&Command> = None;
    let mut ssh_has_target = false;
    while let Some(word) = words.pop_front() {
        let text = word.to_str().unwrap_or_default();
        if text == "--" {
            out.push(word);
            break;
        }
        let Some(body) = text.strip_prefix('-').filter(|body| !body.is_empty()) else {
            match command {
                None => {
                    command = subcommand(root, fleet1_command(text).unwrap_or(text));
                    if let Some(name) = fleet1_command(text) {
                        out.push(name.into());
                        continue;
                    }
                }
                // From the remote command's first word on, flags are that command's.
                Some(command) if command.get_name() == "ssh" && ssh_has_target => {
                    out.extend(["--".into(), word]);
                    break;
                }
                Some(command) if command.get_name() == "run" => {
                    out.extend(["--".into(), word]);
                    break;
                }
                Some(outer) if outer.has_subcommands() => {
                    command = subcommand(outer, text).or(command)
                }
                Some(_) => ssh_has_target = true,
            }
            out.push(word);
            continue;
        };
        let body = body.strip_prefix('-').unwrap_or(body);
        let (name, value) = match body.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (body, None),
        };
        let mut known = command
            .into_iter()
            .chain([root])
            .flat_map(Command::get_arguments);
        let Some((arg, long)) = known.find_map(|arg| Some((arg, long_name(arg, name)?))) else {
            out.push(if matches!(body, "h" | "help") {
                "--help".into()
            } else {
                word
            });
            continue;
        };
        ssh_has_target |= matches!(long, "machine" | "unit") && value != Some("");
        let mut flag = OsString::from(format!("--{long}"));
        let switch = !arg.get_action().takes_values();
        let value = match value.map(|value| (value, args::boolean(value))) {
            Some((_, Ok(true))) if switch => None,
            Some((_, Ok(false))) if switch => {
                out.retain(|earlier| *earlier != flag);
                continue;
            }
            Some((value, _)) => Some(value.into()),
            None if switch || arg.is_require_equals_set() => None,
            None => words.pop_front(),
        };
        if let Some(value) = value {
            flag.push("=");
            flag.push(value);
        }
        out.push(flag);
    }
    out.extend(words);
    out
}

/// The long name of `arg`, if `name` is any of its names.
fn long_name<'a>(arg: &'a Arg, name: &str) -> Option<&'a str> {
    arg.get_long().filter(|long| {
        *long == name
            || arg
                .get_short()
                .is_some_and(|short| name.chars().eq([short]))
            || arg
                .get_all_aliases()
                .is_some_and(|aliases| aliases.contains(&name))
    })
}

/// A prefix that named one command in fleet 1.0 still does, whatever commands have come since.
fn fleet1_command(prefix: &str) -> Option<&'static str> {
    let all = "cat destroy fd-forward help journal list-machines list-unit-files list-units load \
               restart ssh start status stop submit unload verify version";
    let mut matches = all.split(' ').filter(|name| name.starts_with(prefix));
    matches.next().filter(|_| matches.next().is_none())
}

fn subcommand<'a>(root: &'a Command, prefix: &str) -> Option<&'a Command> {
    // clap refuses a prefix that is ambiguous, so any match will do.
    root.find_subcommand(prefix).or_else(|| {
        root.get_subcommands()
            .find(|command| command.get_name().starts_with(prefix))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_generations_of_flags_are_rewritten() {
        for (given, expected) in [
            (
                "-endpoint=x list-m -full -no-legend",
                "--endpoint=x list-machines --full --no-legend",
            ),
            ("access add -role read a", "access add --role=read a"),
            ("token l -o json", "token l --output=json"),
            ("r web", "restart web"),
            (
                "-tunnel stop list-units --l",
                "--tunnel=stop list-units --full",
            ),
            ("journal --f -lines 5 a", "journal --follow --lines=5 a"),
            ("start -block-attempts -1 a", "start --block-attempts=-1 a"),
            ("stop --no-block=true a", "stop --no-block a"),
            ("stop --no-block a -no-block=0", "stop a"),
            ("stop --no-block=maybe a", "stop --no-block=maybe a"),
            ("--etcd-cafile f --h", "--ca-file=f --help"),
            (
                "--strict-host-key-checking cat a",
                "--strict-host-key-checking cat a",
            ),
            ("cat -- -debug", "cat -- -debug"),
            ("stop -bogus", "stop -bogus"),
            (
                "ssh web -A ls -l -debug",
                "ssh web --forward-agent -- ls -l -debug",
            ),
            ("ssh -unit web ls -l", "ssh --unit=web -- ls -l"),
            ("ssh web -- ls -l", "ssh web -- ls -l"),
        ] {
            let words = normalize(&crate::cli::command(), given.split(' ').map(OsString::from));
            assert_eq!(words, expected.split(' ').collect::<Vec<_>>(), "{given}");
        }
    }

    #[test]
    fn variables_become_flags_unless_empty_or_bad() {
        let (flags, warnings) = from_environment(&crate::cli::command(), |name| {
            Some(String::from(match name {
                "FLEETCTL_ETCD_CAFILE" => "ca.pem",
                "FLEETCTL_DEBUG" | "FLEETCTL_VERSION" => "1",
                "FLEETCTL_SSH_TIMEOUT" => "soon",
                _ => "",
            }))
        });
        assert_eq!(flags, ["--etcd-cafile=ca.pem", "--debug=1"]);
        assert_eq!(
            warnings,
            [r#"ignoring FLEETCTL_SSH_TIMEOUT: "soon" is not a valid value"#]
        );
    }
}
