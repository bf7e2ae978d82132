//! `lint`: leaves the judging to the model and to the code of `apply`.

mod files;

use crate::directory::{self, Aliases, Directory, Variables, link, variables};
use crate::format::{self, Format, Tone};
use crate::units::shared_drop_in_stems;
use anyhow::{Context, Result};
use files::{Asked, cannot_read, files_in, find, is_drop_in, misnamed, read, unit_of};
use fleet_model::lint::{self, Finding, Source};
use fleet_model::quadlet::Kind;
use fleet_model::{deploy, limits};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Lint {
    /// Unit files, drop-ins, or directories of them
    #[arg(value_name = "PATH", required = true, value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Exit with 1 on a note too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    variables: variables::Options,
    #[command(flatten)]
    format: Format,
}

/// A finding, and whether it is only a note.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Line {
    #[serde(flatten)]
    finding: Finding,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    note: bool,
}

pub fn lint(args: &Lint) -> Result<ExitCode> {
    let (mut asked, mut lines) = (BTreeMap::new(), Vec::new());
    let variables = &args.variables.read()?;
    for path in &args.paths {
        lines.extend(find(path, variables, &mut asked)?.into_iter().map(fault));
    }
    for (path, what) in &asked {
        // Whatever lies below a directory of units, that directory can be applied.
        let has_units = |it: &Asked| it.whole && it.files.iter().any(|file| !is_drop_in(file));
        let mut above = path.ancestors().skip(1).filter_map(|it| asked.get(it));
        let is_ignored = !what.named && above.any(has_units);
        lines.extend(judge(path, what, variables, is_ignored)?);
    }
    if args.format.is_json() {
        format::json(&lines)?;
    } else {
        for Line { finding, note } in &lines {
            let Finding { check, message, .. } = finding;
            let note = if *note { " note:" } else { "" };
            format::line(
                "",
                Tone::Strong,
                format_args!("{}:", finding.place()),
                format_args!("{note} {message} [{check}]"),
            );
        }
    }
    let passes = |line: &Line| line.note && !args.strict;
    Ok(crate::out::exit_code(lines.iter().all(passes)))
}

/// What `lint` fails a directory for that `apply` has read without a refusal.
pub fn mistakes_in(path: &Path, read: &Directory, variables: &Variables) -> Result<Vec<Finding>> {
    mistakes(path, &files_in(path), Some(read), variables)
}

fn fault(finding: Finding) -> Line {
    let note = false;
    Line { finding, note }
}

fn note(finding: Finding) -> Line {
    let note = true;
    Line { finding, note }
}

/// In a subfolder that `apply` ignores, what only `apply` would refuse is a note.
fn judge(path: &Path, asked: &Asked, variables: &Variables, is_ignored: bool) -> Result<Vec<Line>> {
    let read =
        (!directory::holds_dependencies(path)).then(|| directory::read(path, variables).ok());
    let read = read
        .flatten()
        .map(|read| match asked.whole && !asked.files.is_empty() {
            true => read.with_subfolders(path),
            false => read,
        });
    let mut files = with_aliased(path, &asked.files, read.as_ref(), variables);
    if let Some(read) = &read {
        files.extend(quadlet_files(read, asked));
    }
    let own = files.iter().filter(|it| !is_drop_in(it));
    let units = BTreeSet::from_iter(own.filter_map(|it| unit_of(it, variables)));
    let is_asked = |it: &Finding| {
        let file = Path::new(&it.file);
        let is_its = match unit_of(file, variables) {
            Some(unit) => units.contains(&unit),
            None => it.check == variables::CHECK,
        };
        asked.whole || files.contains(file) || is_its
    };
    let refusals = read.iter().flat_map(|it| &it.report.refusals);
    let unset = refusals.filter(|it| it.check == variables::CHECK && is_asked(it));
    if let unset @ [_, ..] = &Vec::from_iter(unset.cloned())[..] {
        let line = if is_ignored { note } else { fault };
        return Ok(unset.iter().cloned().map(line).collect());
    }
    let mistakes = mistakes(path, &files, read.as_ref(), variables)?;
    let mut lines = Vec::new();
    if let Some(mut read) = read {
        if asked.whole && read.report.refusals.is_empty() {
            lines.extend(without_units(path, &read).filter(|_| asked.named));
            (read.report.refusals).extend(refused_by_any_cluster(path, &read));
        }
        let report = read.report;
        let is_news = |it: &Finding| {
            let is_misnamed =
                it.check == "name" && misnamed(Path::new(&it.file), variables).is_some();
            !is_misnamed && !mistakes.iter().any(|known| says_the_same(known, it))
        };
        let refusals = report.refusals.into_iter().filter(is_news);
        lines.extend(refusals.map(if is_ignored { note } else { fault }));
        lines.extend(report.ignored.into_iter().chain(report.notes).map(note));
        lines.retain(|line| is_asked(&line.finding));
    }
    lines.extend(mistakes.into_iter().map(fault));
    lines.sort();
    Ok(lines)
}

fn says_the_same(known: &Finding, refusal: &Finding) -> bool {
    Path::new(&known.file) == Path::new(&refusal.file)
        && (known.message == refusal.message || known.check == "empty")
}

/// Only a note for a directory of directories, which `lint` takes though `apply` does not.
fn without_units(path: &Path, read: &Directory) -> Option<Line> {
    let message = "it has no unit of its own, so apply would refuse it; apply a directory that \
                   holds unit files";
    let line = Line {
        finding: Finding::new(path.display(), None, "no-units", message.into()),
        note: read.masked.is_empty(),
    };
    read.units.is_empty().then_some(line)
}

/// What the agent refuses only once it has the whole directory.
fn refused_by_any_cluster(path: &Path, read: &Directory) -> Option<Finding> {
    let request = deploy::Apply {
        name: "lint".into(),
        units: read.units.clone(),
        prune: false,
        dry_run: true,
        message: None,
    };
    let why = match serde_json::to_vec(&request).ok()?.len() > limits::REQUEST_BODY {
        true => format!(
            "as one request its units exceed the limit of {} MiB; use several directories",
            limits::REQUEST_BODY >> 20
        ),
        false => fleet_planner::deploy::check_alone(request)
            .err()?
            .to_string(),
    };
    Some(Finding::new(path.display(), None, "rules", why))
}

/// To ask about a container is to ask about its drop-ins, and about the files that it names.
fn quadlet_files(read: &Directory, asked: &Asked) -> Vec<PathBuf> {
    let sources = read.quadlet_sources.iter();
    let sources = sources.filter(|it| Kind::of_path(&it.file).is_some());
    let named = sources
        .clone()
        .filter(|it| asked.files.contains(Path::new(&it.file)));
    let mut units = BTreeSet::from_iter(
        named
            .filter(|it| !it.is_drop_in)
            .map(|it| it.unit.to_string()),
    );
    let contents = Vec::from_iter(units.iter().filter_map(|it| read.units.get(it.as_str())));
    let others = contents.iter().flat_map(|it| it.extras.quadlets.keys());
    units.extend(
        others
            .filter_map(|it| Kind::split(it))
            .map(|(stem, kind)| kind.service(stem)),
    );
    let wanted = sources.filter(|it| asked.whole || units.contains(it.unit.as_str()));
    wanted.map(|it| PathBuf::from(&it.file)).collect()
}

/// To ask about an alias is to ask about the file of its unit.
fn with_aliased(
    path: &Path,
    files: &BTreeSet<PathBuf>,
    read: Option<&Directory>,
    variables: &Variables,
) -> BTreeSet<PathBuf> {
    let aliased = files
        .iter()
        .filter(|it| !is_drop_in(it))
        .filter_map(|file| {
            let own = read?.aliases.links.get(&unit_of(file, variables)?)?;
            let names = [own.clone()].into_iter().chain(own.template());
            let mut files = names.filter_map(|name| variables.find(path, name.as_ref()).ok());
            files.find(|it| it.exists())
        });
    aliased.chain(files.iter().cloned()).collect()
}

/// The directory's other files are read too, since they say which units are fleet's.
fn mistakes(
    directory: &Path,
    asked: &BTreeSet<PathBuf>,
    as_applied: Option<&Directory>,
    variables: &Variables,
) -> Result<Vec<Finding>> {
    let none = Aliases::default();
    let aliases = as_applied.map_or(&none, |it| &it.aliases);
    let refusals = as_applied.iter().flat_map(|it| &it.report.refusals);
    let refused = BTreeSet::from_iter(refusals.map(|it| Path::new(&it.file)));
    let mut files = asked.clone();
    files.extend(files_in(directory));
    let units: BTreeSet<_> = asked
        .iter()
        .filter(|path| !is_drop_in(path))
        .filter_map(|path| unit_of(path, variables))
        .collect();
    let (mut sources, mut reported) = (Vec::new(), BTreeSet::new());
    let own = Vec::from_iter(files.iter().filter_map(|path| {
        let name = unit_of(path, variables)?;
        let unit = aliases.unit(&name);
        let is_file = unit == name && !link::is_mask_with(variables, path);
        (is_drop_in(path) || is_file).then_some((path, unit))
    }));
    // A shared drop-in is judged as part of each unit, whose own drop-ins come later and win.
    let mut shared = Vec::new();
    for (_, unit) in own.iter().filter(|(path, _)| !is_drop_in(path)) {
        for stem in shared_drop_in_stems(unit) {
            let Ok(folder) = variables.find(directory, Path::new(&format!("{stem}.d"))) else {
                continue;
            };
            let after = files.range(folder.clone()..);
            let inside = after.take_while(|path| path.starts_with(&folder));
            shared.extend(
                inside
                    .filter(|it| is_drop_in(it))
                    .map(|it| (it, unit.clone())),
            );
        }
    }
    for (path, unit) in shared.into_iter().chain(own) {
        let wanted = asked.contains(path) || units.contains(&unit);
        let bytes = match read(path, variables) {
            Err(_) if !wanted || refused.contains(path.as_path()) => continue,
            bytes => bytes.with_context(|| cannot_read(path))?,
        };
        let bytes = match str::from_utf8(&bytes) {
            Ok(text) if !aliases.links.is_empty() => aliases.rename_words(text).into(),
            _ => bytes,
        };
        let file = path.display().to_string();
        reported.extend(wanted.then(|| file.clone()));
        sources.push(Source {
            file,
            unit,
            is_drop_in: is_drop_in(path),
            bytes,
        });
    }
    for source in as_applied.iter().flat_map(|it| &it.quadlet_sources) {
        let wanted = asked.contains(Path::new(&source.file));
        reported.extend(wanted.then(|| source.file.clone()));
        sources.push(source.clone());
    }
    let mut findings = lint::check(&sources);
    findings.retain(|finding| reported.contains(&finding.file));
    Ok(findings)
}
