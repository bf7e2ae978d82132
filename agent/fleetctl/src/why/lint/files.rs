//! Finds the files that `lint` is asked about, and tells from a path what a file is.

use crate::directory::{Variables, is_container, link, read_unit_bytes};
use anyhow::{Context, Result, ensure};
use fleet_model::UnitName;
use fleet_model::lint::{self, Finding};
use fleet_model::quadlet::Kind;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// What was asked about one directory of units.
#[derive(Default)]
pub struct Asked {
    pub files: BTreeSet<PathBuf>,
    /// It, or one of its files, is on the command line.
    pub named: bool,
    /// Not just some of its files.
    pub whole: bool,
}

/// Adds the files at `path` to their directories. Returns those whose names no unit can have.
pub fn find(
    path: &Path,
    variables: &Variables,
    asked: &mut BTreeMap<PathBuf, Asked>,
) -> Result<Vec<Finding>> {
    let mut files = Vec::new();
    let metadata = fs::metadata(variables.follow(path).unwrap_or_else(|_| path.to_owned()))
        .with_context(|| cannot_read(path))?;
    if metadata.is_dir() {
        walk(path, variables, &mut files)?;
    } else {
        let is_quadlet = Kind::of_path(&path.to_string_lossy()).is_some();
        files.extend((is_quadlet || name_in(path).is_some()).then(|| path.to_owned()));
    }
    ensure!(
        !files.is_empty(),
        "Found no unit file at {}; give files such as web.service or web.service.d/10-port.conf, or their directory",
        path.display()
    );
    let holds_drop_ins = |file: &PathBuf| is_drop_in(file) && file.parent() == Some(path);
    if metadata.is_dir() && !files.iter().any(holds_drop_ins) {
        let own = asked.entry(path.to_owned()).or_default();
        (own.named, own.whole) = (true, true);
    }
    let mut findings = Vec::new();
    for file in files {
        if let Some(finding) = misnamed(&file, variables) {
            findings.push(finding);
            continue;
        }
        let depth = if is_drop_in(&file) { 2 } else { 1 };
        let directory = file.ancestors().nth(depth).unwrap_or(Path::new(""));
        let is_within = directory.starts_with(path);
        let its = asked.entry(directory.to_owned()).or_default();
        its.whole |= is_within;
        its.named |= !is_within;
        its.files.insert(file);
    }
    Ok(findings)
}

/// The entries of the directory, with those of its directories of drop-ins in their place.
pub fn files_in(directory: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for path in entries(directory).unwrap_or_default() {
        match path.extension().is_some_and(|extension| extension == "d") {
            true => files.extend(entries(&path).unwrap_or_default()),
            false => drop(files.insert(path)),
        }
    }
    files
}

/// Follows no link to a directory but that of drop-ins, so that it cannot go round in a circle.
fn walk(directory: &Path, variables: &Variables, files: &mut Vec<PathBuf>) -> Result<()> {
    for path in entries(directory).with_context(|| cannot_read(directory))? {
        if !path.is_dir() {
            let counts = name_in(&path).is_some() || is_container(&path, variables);
            files.extend(counts.then_some(path));
        } else if !path.is_symlink() {
            walk(&path, variables, files)?;
        } else if path.extension().is_some_and(|extension| extension == "d") {
            let inside = entries(&path).with_context(|| cannot_read(&path))?;
            files.extend(
                inside
                    .into_iter()
                    .filter(|path| is_drop_in(path) && name_in(path).is_some()),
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

pub fn is_drop_in(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "conf")
}

/// The unit that a file is, or is a drop-in of.
pub fn unit_of(path: &Path, variables: &Variables) -> Option<UnitName> {
    variables.in_name(&name_in(path)?).text.parse().ok()
}

pub fn misnamed(path: &Path, variables: &Variables) -> Option<Finding> {
    // The reader of the directory reports the faults of variables.
    let name = Some(variables.in_name(&name_in(path)?))
        .filter(|it| it.faults.is_empty())?
        .text;
    let error = name.parse::<UnitName>().err()?;
    Some(Finding {
        file: path.display().to_string(),
        line: None,
        check: "name",
        message: format!("{name:?} cannot be a unit's name: {error}"),
    })
}

/// The part of the path that is meant as a unit's name, valid or not.
fn name_in(path: &Path) -> Option<String> {
    let last = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let name = match is_drop_in(path) {
        true => last(path.parent()?)?.strip_suffix(".d")?.to_owned(),
        false => last(path)?,
    };
    let (_, kind) = name.rsplit_once('.')?;
    lint::KINDS.contains(&kind).then_some(name)
}

pub fn read(path: &Path, variables: &Variables) -> Result<Vec<u8>> {
    let path = &variables.follow(path)?;
    if link::is_mask(path) {
        return Ok(Vec::new());
    }
    // Opening a FIFO would wait for ever.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let bytes = read_unit_bytes(path)?.context("it has vanished")?;
    Ok(variables.in_unit(&bytes).text)
}

pub fn cannot_read(path: &Path) -> String {
    format!("Cannot read {}", path.display())
}
