//! `lint`: finds the files, and leaves the judging to the model.

use crate::format::{self, Format, Tone};
use crate::units::shared_drop_in_stems;
use anyhow::{Context, Result, ensure};
use fleet_model::lint::{self, Finding, Source};
use fleet_model::{UnitName, limits};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Comments do not count towards a unit's limit, so a file may be somewhat larger.
const FILE_BYTES: usize = 16 * limits::UNIT_TEXT;

#[derive(Debug, clap::Args)]
pub struct Lint {
    /// Unit files, drop-ins, or directories of them
    #[arg(value_name = "PATH", required = true, value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn lint(args: &Lint) -> Result<ExitCode> {
    // Each directory of units, with the files in it that were asked about.
    let mut asked: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
    let mut findings: Vec<Finding> = Vec::new();
    for path in &args.paths {
        let mut files = Vec::new();
        if fs::metadata(path)
            .with_context(|| cannot_read(path))?
            .is_dir()
        {
            walk(path, &mut files)?;
        } else {
            files.extend(name_in(path).map(|_| path.clone()));
        }
        ensure!(
            !files.is_empty(),
            "Found no unit file at {}; give files such as web.service or web.service.d/10-port.conf, or their directory",
            path.display()
        );
        for file in files {
            if let Some(finding) = misnamed(&file) {
                findings.push(finding);
                continue;
            }
            let depth = if is_drop_in(&file) { 2 } else { 1 };
            let directory = file.ancestors().nth(depth).unwrap_or(Path::new(""));
            asked.entry(directory.to_owned()).or_default().insert(file);
        }
    }
    for (directory, files) in &asked {
        findings.extend(judge(directory, files)?);
    }
    if args.format.is_json() {
        format::json(&findings)?;
    } else {
        for Finding {
            file,
            line,
            check,
            message,
        } in &findings
        {
            let line: String = line.iter().map(|line| format!(":{line}")).collect();
            format::line(
                "",
                Tone::Strong,
                format_args!("{file}{line}:"),
                format_args!(" {message} [{check}]"),
            );
        }
    }
    Ok(crate::out::exit_code(findings.is_empty()))
}

/// The directory's other files are read too, since they say which units are fleet's.
fn judge(directory: &Path, asked: &BTreeSet<PathBuf>) -> Result<Vec<Finding>> {
    let mut files = asked.clone();
    for path in entries(directory).unwrap_or_default() {
        match path.extension().is_some_and(|extension| extension == "d") {
            true => files.extend(entries(&path).unwrap_or_default()),
            false => drop(files.insert(path)),
        }
    }
    let units: BTreeSet<_> = asked
        .iter()
        .filter(|path| !is_drop_in(path))
        .filter_map(|path| unit_of(path))
        .collect();
    let (mut sources, mut reported) = (Vec::new(), BTreeSet::new());
    let own = Vec::from_iter(files.iter().filter_map(|path| Some((path, unit_of(path)?))));
    // A shared drop-in is judged as part of each unit, whose own drop-ins come later and win.
    let mut shared = Vec::new();
    for (_, unit) in own.iter().filter(|(path, _)| !is_drop_in(path)) {
        for stem in shared_drop_in_stems(unit) {
            let folder = directory.join(format!("{stem}.d"));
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
        let bytes = match read(path) {
            Err(_) if !wanted => continue,
            bytes => bytes.with_context(|| cannot_read(path))?,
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
    let mut findings = lint::check(&sources);
    findings.retain(|finding| reported.contains(&finding.file));
    Ok(findings)
}

/// Follows no link to a directory but that of drop-ins, so that it cannot go round in a circle.
fn walk(directory: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for path in entries(directory).with_context(|| cannot_read(directory))? {
        if !path.is_dir() {
            files.extend(name_in(&path).is_some().then_some(path));
        } else if !path.is_symlink() {
            walk(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "d") {
            let inside = entries(&path).with_context(|| cannot_read(&path))?;
            files.extend(
                inside
                    .into_iter()
                    .filter(|path| is_drop_in(path) && unit_of(path).is_some()),
            );
        }
    }
    Ok(())
}

/// Without hidden ones.
fn entries(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(Path::new(".").join(directory))? {
        let name = entry?.file_name();
        paths.extend((!name.as_encoded_bytes().starts_with(b".")).then(|| directory.join(name)));
    }
    Ok(paths)
}

fn is_drop_in(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "conf")
}

/// The unit that a file is, or is a drop-in of.
fn unit_of(path: &Path) -> Option<UnitName> {
    name_in(path)?.parse().ok()
}

fn misnamed(path: &Path) -> Option<Finding> {
    let name = name_in(path)?;
    let error = name.parse::<UnitName>().err()?;
    Some(Finding {
        file: path.display().to_string(),
        line: None,
        check: "name",
        message: format!("{name:?} cannot be a unit's name: {error}"),
    })
}

/// The part of the path that is meant as a unit's name, valid or not.
fn name_in(path: &Path) -> Option<&str> {
    let name = match is_drop_in(path) {
        true => path.parent()?.file_name()?.to_str()?.strip_suffix(".d")?,
        false => path.file_name()?.to_str()?,
    };
    let (_, kind) = name.rsplit_once('.')?;
    lint::KINDS.contains(&kind).then_some(name)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    // Opening a FIFO would wait for ever.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    File::open(path)?
        .take(FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= FILE_BYTES,
        "it is far over the limit on a unit's text, {} KiB",
        limits::UNIT_TEXT >> 10
    );
    Ok(bytes)
}

fn cannot_read(path: &Path) -> String {
    format!("Cannot read {}", path.display())
}
