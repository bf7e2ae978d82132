//! Completion in a shell. The shell asks fleetctl at each Tab, so the names are the cluster's.

use crate::args::{Globals, Limit};
use crate::{cli, go_flags};
use clap::{Arg, Args, Command, FromArgMatches, ValueHint};
use clap_complete::engine::{
    ArgValueCompleter, CompletionCandidate, PathCompleter, ValueCompleter,
};
use clap_complete::env::{CompleteEnv, EnvCompleter};
use fleet_model::Glob;
use fleet_model::overview::{Filter, Overview};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::time::Duration;
use std::{env, io};

/// The shell's script sets it to the shell's name.
const VARIABLE: &str = "FLEETCTL_COMPLETE";
/// The shell hangs meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether a shell has asked, and has had its answer. No other thread may exist yet.
pub fn answer_shell() -> Result<bool, clap::Error> {
    let shell = CompleteEnv::with_factory(|| with_names(cli::command())).var(VARIABLE);
    shell.try_complete(env::args_os(), env::current_dir().ok().as_deref())
}

/// What the packages ship for a shell.
pub fn script(shell: &dyn EnvCompleter) -> io::Result<Vec<u8>> {
    let mut script = Vec::new();
    shell.write_registration(VARIABLE, "fleetctl", "fleetctl", "fleetctl", &mut script)?;
    if shell.is("zsh") {
        // zsh loads the file at the first Tab, which must get its answer too.
        script.extend(b"_clap_dynamic_completer_fleetctl \"$@\"\n");
    }
    Ok(script)
}

fn with_names(command: Command) -> Command {
    command.mut_args(with_completer).mut_subcommands(with_names)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Unit,
    Machine,
    Owner,
}

fn with_completer(arg: Arg) -> Arg {
    let value_name = arg.get_value_names().and_then(<[_]>::first);
    let value_name = value_name.map_or(arg.get_id().as_str(), |name| name.as_str());
    let kinds: &[Kind] = match value_name.to_ascii_lowercase().as_str() {
        _ if arg.get_long() == Some("machine") => &[Kind::Machine],
        _ if arg.get_long() == Some("owner") => &[Kind::Owner],
        "machine" => &[Kind::Machine],
        "unit" | "glob" | "template" | "job" => &[Kind::Unit],
        // That of `ssh`.
        "word" => &[Kind::Unit, Kind::Machine],
        _ => return arg,
    };
    let files = arg.get_value_hint() == ValueHint::FilePath;
    arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
        let start = typed.to_str().filter(|it| is_plain(it));
        let names = start.and_then(|start| names(start, kinds));
        let mut all = Vec::from_iter(names.into_iter().flatten().map(CompletionCandidate::new));
        if files {
            all.extend(PathCompleter::file().complete(typed));
        }
        all
    }))
}

/// bash puts a candidate on the line as it is, so only what needs no quotes is offered.
fn is_plain(text: &str) -> bool {
    (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"@._:-".contains(&byte))
}

fn names(start: &str, kinds: &[Kind]) -> Option<BTreeSet<String>> {
    let pattern = (kinds.contains(&Kind::Unit)).then(|| Glob::new(&format!("{start}*")));
    let overview = ask(&Filter {
        patterns: pattern.into_iter().collect(),
        only_machines: kinds == [Kind::Machine],
        ..Filter::default()
    })?;
    let units = (overview.units.iter().map(|row| (&row.unit, &row.owner)))
        .chain(overview.templates.iter().map(|row| (&row.unit, &row.owner)));
    let names = kinds.iter().flat_map(|kind| match kind {
        Kind::Unit => Vec::from_iter(units.clone().map(|(unit, _)| unit.as_str())),
        Kind::Machine => Vec::from_iter(overview.machines.iter().map(|row| row.machine.name())),
        Kind::Owner => Vec::from_iter(units.clone().filter_map(|(_, owner)| owner.as_deref())),
    });
    let names = names.filter(|name| name.starts_with(start) && is_plain(name));
    Some(names.map(String::from).collect())
}

/// The cluster that the command would reach. A failure only means that there are no names.
fn ask(filter: &Filter) -> Option<Overview> {
    let mut globals = globals(env::args_os().skip_while(|word| word != "--").skip(2))?;
    (globals.request_timeout, globals.debug) = (Limit(Some(PATIENCE)), false);
    // ssh might ask for a password.
    globals
        .tunnel
        .as_deref()
        .is_none_or(str::is_empty)
        .then_some(())?;
    crate::out::set_quiet();
    crate::connect(&globals).ok()?.0.overview(filter).ok()
}

/// The global options of the variables and of the line so far.
fn globals(words: impl Iterator<Item = OsString>) -> Option<Globals> {
    let (root, parser) = (cli::command(), Globals::augment_args(Command::new("")));
    let (defaults, _) = go_flags::from_environment(&root, |name| env::var(name).ok());
    let words = go_flags::normalize(&root, defaults.into_iter().chain(rejoined(words)));
    let is_global = |word: &&OsString| {
        let flag = word.to_str().and_then(|it| it.strip_prefix("--"));
        let name = flag.and_then(|it| it.split('=').next());
        name.is_some() && parser.get_arguments().any(|arg| arg.get_long() == name)
    };
    let words = Vec::from_iter(words.iter().filter(is_global));
    let parser = parser.clone().no_binary_name(true).args_override_self(true);
    Globals::from_arg_matches(&parser.try_get_matches_from(words).ok()?).ok()
}

/// bash splits a word at each `=` and `:`.
fn rejoined(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut joined, mut follows_break) = (Vec::<OsString>::new(), false);
    for word in words {
        let is_break = word == "=" || word == ":";
        match joined.last_mut().filter(|_| is_break || follows_break) {
            Some(last) => last.push(word),
            None => joined.push(word),
        }
        follows_break = is_break;
    }
    joined
}
