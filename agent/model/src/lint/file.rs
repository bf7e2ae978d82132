//! What one file shows by itself: its syntax, continuations, sections and `[X-Fleet]` keys.

use super::{Finding, Source};
use crate::{KEYS, Key, UnitFile, UnitOption};

const TYPED: [&str; 9] = [
    "Service",
    "Socket",
    "Timer",
    "Path",
    "Mount",
    "Automount",
    "Swap",
    "Slice",
    "Scope",
];
const UNTYPED: [&str; 3] = ["Unit", "Install", "X-Fleet"];
/// No command's argument begins a line with one of these and `=`.
const SETTINGS: [&str; 24] = [
    "After",
    "Before",
    "BindsTo",
    "Description",
    "Environment",
    "EnvironmentFile",
    "ExecReload",
    "ExecStart",
    "ExecStartPost",
    "ExecStartPre",
    "ExecStop",
    "ExecStopPost",
    "KillMode",
    "RemainAfterExit",
    "Requires",
    "Restart",
    "RestartSec",
    "TimeoutStartSec",
    "TimeoutStopSec",
    "Wants",
    "WantedBy",
    "WorkingDirectory",
    "MachineOf",
    "Conflicts",
];

/// The options that could be read, each with its line.
pub struct Read<'a> {
    pub source: &'a Source,
    pub options: Vec<(usize, UnitOption)>,
}

pub fn check<'a>(source: &'a Source, findings: &mut Vec<Finding>) -> Read<'a> {
    let mut options: Vec<(usize, UnitOption)> = Vec::new();
    let mut found = |line, check, message| findings.push(source.finding(line, check, message));
    if let Err(error) = UnitFile::parse(&source.bytes)
        && (error.line.is_none() || source.bytes.contains(&0))
    {
        found(error.line, "syntax", error.to_string());
        return Read { source, options };
    }
    if let Some((line, message)) = UnitFile::stray_setting(&source.bytes) {
        found(Some(line), "section", message.into());
    } else if !source.is_drop_in
        && source.quadlet().is_none()
        && UnitFile::located(&source.bytes).next().is_none()
    {
        let message = "the file has no settings; add a section such as [Service]";
        found(None, "empty", message.into());
    }
    // The line after a broken continuation is wrong only because of it.
    let mut cut_off = None;
    for (line, parsed) in UnitFile::located(&source.bytes) {
        let option = match parsed {
            _ if cut_off == Some(line)
                && !parsed.as_ref().is_ok_and(|option| is_setting(&option.name)) =>
            {
                continue;
            }
            Ok(option) => option,
            Err(error) => {
                found(error.line, "syntax", error.to_string());
                continue;
            }
        };
        let UnitOption {
            name,
            value,
            section,
        } = &option;
        if options
            .last()
            .is_none_or(|(_, last)| last.section != *section)
            && let Some(message) = wrong_section(source, section)
        {
            found(header_line(source, section, line), "section", message);
        }
        if !is_setting(name) && !section.starts_with("X-") {
            let message = format!(
                "{name:?} is no setting; if the line continues the one before it, end that one in a backslash"
            );
            found(Some(line), "continuation", message);
        } else if section == "X-Fleet" && KEYS.get(name).is_none() {
            found(Some(line), "key", unknown_key(name));
        }
        for (offset, text) in value
            .split('\n')
            .enumerate()
            .skip(1)
            .filter(|(_, text)| begins_anew(text))
        {
            let message = format!(
                "this line is read as part of {name}=; remove the backslash at the end of the line before it, which swallows {:?}",
                text.split('=').next().unwrap_or_default()
            );
            found(Some(line + offset), "continuation", message);
        }
        if has_blank_after_backslash(value) {
            let last = line + value.matches('\n').count();
            let message =
                format!("a blank follows the backslash, so {name}= ends here; remove the blank");
            found(Some(last), "continuation", message);
            cut_off = Some(last + 1);
        }
        options.push((line, option));
    }
    Read { source, options }
}

fn is_setting(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn has_blank_after_backslash(value: &str) -> bool {
    let trimmed = value.trim_end_matches([' ', '\t']);
    let backslashes = trimmed.chars().rev().take_while(|c| *c == '\\').count();
    trimmed.len() < value.len() && backslashes % 2 == 1
}

fn begins_anew(line: &str) -> bool {
    let header = line
        .trim_end()
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    header.is_some_and(|name| TYPED.contains(&name) || UNTYPED.contains(&name))
        || line
            .split_once('=')
            .is_some_and(|(name, _)| SETTINGS.contains(&name))
}

fn wrong_section(source: &Source, section: &str) -> Option<String> {
    let kind = source.unit.kind();
    let own = TYPED
        .into_iter()
        .filter(|name| name.eq_ignore_ascii_case(kind));
    let quadlet = source.quadlet();
    let of_quadlet = quadlet.into_iter().flat_map(|it| [it.section(), "Quadlet"]);
    let kind = quadlet.map_or(kind, |it| it.suffix());
    let mut allowed = UNTYPED.into_iter().chain(own).chain(of_quadlet);
    if allowed.clone().any(|name| name == section) {
        return None;
    }
    let meant = |name: &&str| {
        distance(name, section) <= 1
            || (*name == "X-Fleet" && section.eq_ignore_ascii_case("fleet"))
    };
    match allowed.find(meant) {
        Some(name) => Some(format!("[{section}] is ignored; write [{name}]")),
        None if section.starts_with("X-") => None,
        None => Some(format!(
            "a .{kind} unit has no [{section}], so systemd ignores it; correct the name, or begin it with X- if it is your own"
        )),
    }
}

fn header_line(source: &Source, section: &str, before: usize) -> Option<usize> {
    let (text, header) = (
        String::from_utf8_lossy(&source.bytes),
        format!("[{section}]"),
    );
    let headers = text
        .lines()
        .zip(1..before)
        .filter(|(text, _)| text.trim_end().ends_with(&header));
    headers.last().map(|(_, line)| line)
}

fn unknown_key(name: &str) -> String {
    let bare = name.strip_prefix("X-").unwrap_or(name);
    let near = (KEYS.0.iter().flat_map(Key::spellings))
        .map(|key| (distance(key, name).min(distance(key, bare)), key))
        .min();
    match near.filter(|(distance, _)| *distance <= 2) {
        Some((_, key)) => format!("[X-Fleet] has no {name}=, so it is ignored; write {key}="),
        None => format!(
            "[X-Fleet] has no {name}=, so it is ignored; remove it, or move it to its own section"
        ),
    }
}

fn distance(known: &str, typed: &str) -> usize {
    strsim::osa_distance(&known.to_ascii_lowercase(), &typed.to_ascii_lowercase())
}
