//! Sorts the entries of a directory into units, drop-ins, aliases, masks and the rest.

use super::aliases::Aliases;
use super::file::read_unit_bytes;
use super::link::{self, Meaning};
use super::report::Report;
use super::variables::{self, Variables};
use anyhow::{Context, Result};
use fleet_model::lint::{self, Finding, KINDS, Source};
use fleet_model::{DropIns, UnitFile, UnitName, UnitText};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The paths and bytes of one folder's drop-ins.
pub type DropInSources = Vec<(String, Vec<u8>)>;

#[derive(Default)]
pub struct Listing {
    pub texts: BTreeMap<UnitName, UnitText>,
    /// The files that `texts` were read from.
    pub sources: Vec<Source>,
    pub drop_in_sources: BTreeMap<String, DropInSources>,
    /// By the name of their directory, without its `.d`.
    pub drop_ins: BTreeMap<String, DropIns>,
    pub aliases: Aliases,
    pub masked: BTreeSet<UnitName>,
    pub report: Report,
    pub variables: Variables,
    /// The entry of the directory that each name was first seen for.
    paths: BTreeMap<PathBuf, PathBuf>,
}

impl Listing {
    pub fn read(directory: &Path, variables: &Variables) -> Result<Self> {
        let mut listing = Self {
            variables: variables.clone(),
            ..Self::default()
        };
        for (name, path) in entries(directory)? {
            let (stem, kind) = name.rsplit_once('.').unwrap_or_default();
            if KINDS.contains(&kind) {
                let name = listing.replaced(&name, &path);
                listing.add_unit(&name, &path);
            } else if kind == "d" && has_type(stem) {
                let name = listing.replaced(&name, &path);
                listing.add_drop_ins(name.strip_suffix(".d").unwrap_or(stem), &path);
            } else if let Some(advice) = near_miss(&name, &path) {
                listing.report.ignore(&path, &advice);
            }
        }
        // `a@x -> b@` names `b@x`, which needs no file of its own.
        for alias in Vec::from_iter(listing.aliases.links.keys().cloned()) {
            let own = listing.aliases.unit(&alias);
            let is_alias = listing.aliases.links.contains_key(&own);
            if !is_alias && !listing.aliases.files.contains(&own) && !listing.masked.contains(&own)
            {
                let named = directory.join(&alias);
                let path = listing.paths.get(&named).cloned().unwrap_or(named);
                listing.add_file(own, &path);
            }
        }
        listing.move_drop_ins_of_aliases();
        Ok(listing)
    }

    /// The entry's name with its variables replaced.
    pub fn replaced(&mut self, name: &str, path: &Path) -> String {
        let name = self.report.take(path, self.variables.in_name(name));
        let first = self.paths.entry(path.with_file_name(&name));
        let first = first.or_insert_with(|| path.to_owned());
        if first != path {
            let first = first.display();
            let why = format!("it and {first} both come to the name {name}; remove or rename one");
            self.report.refuse(path, None, variables::CHECK, why);
        }
        name
    }

    /// The file that `path` stands for, if it is a link with variables. `None` if it is refused.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let refuse = |error| self.report.refuse(path, None, variables::CHECK, error);
        self.variables.follow(path).map_err(refuse).ok()
    }

    fn add_unit(&mut self, name: &str, path: &Path) {
        let name: UnitName = match name.parse() {
            Ok(name) => name,
            Err(error) if name.contains("{{") => {
                let why = format!("{error}; to replace its variables, add --var or --vars");
                return self.report.refuse(path, None, "name", why);
            }
            Err(error) => return self.report.refuse(path, None, "name", error),
        };
        match link::meaning_with(&self.variables, path, &name) {
            Meaning::Mask => drop(self.masked.insert(name)),
            Meaning::Alias(own) => drop(self.aliases.links.insert(name, own)),
            Meaning::File => self.add_file(name, path),
            Meaning::Copy(other) => {
                let message = format!(
                    "it links to {other}, but systemd does not let it be an alias of that, so it \
                     is a unit of its own with the same text; if that is meant, copy the file"
                );
                let note = Finding::new(path.display(), None, "link", message);
                self.report.notes.push(note);
                self.add_file(name, path);
            }
        }
    }

    fn add_file(&mut self, name: UnitName, path: &Path) {
        self.aliases.files.insert(name.clone());
        if let Some((text, bytes)) = self.text(path) {
            self.sources.push(Source {
                file: path.display().to_string(),
                unit: name.clone(),
                is_drop_in: false,
                bytes,
            });
            self.texts.insert(name, text);
        }
    }

    /// Whether a file, a link or a mask of the directory has this name.
    pub fn has_name(&self, name: &str) -> bool {
        let Aliases { files, links } = &self.aliases;
        files.contains(name) || links.contains_key(name) || self.masked.contains(name)
    }

    fn add_drop_ins(&mut self, stem: &str, directory: &Path) {
        if let Some((drop_ins, sources)) = self.read_drop_ins(directory) {
            self.drop_ins.insert(stem.to_owned(), drop_ins);
            self.drop_in_sources.insert(stem.to_owned(), sources);
        }
    }

    /// `None` if the folder is refused.
    pub fn read_drop_ins(&mut self, directory: &Path) -> Option<(DropIns, DropInSources)> {
        let folder = match directory.exists() {
            true => directory.to_owned(),
            false => self.follow(directory)?,
        };
        let refuse = |error| self.report.refuse(directory, None, "file", error);
        let entries = entries(&folder).map_err(refuse).ok()?;
        let (mut drop_ins, mut sources) = (DropIns::new(), Vec::new());
        for (name, path) in entries {
            let bare = name.strip_suffix(".txt").unwrap_or(&name);
            if name.ends_with(".conf") {
                let name = self.replaced(&name, &path);
                // An empty drop-in hides those of its name, the machine's own too.
                let text = match link::is_mask_with(&self.variables, &path) {
                    true => Some(UnitText::stored("")),
                    false => self.text(&path).map(|(text, bytes)| {
                        sources.push((path.display().to_string(), bytes));
                        text
                    }),
                };
                drop_ins.extend(text.map(|text| (name, text)));
            } else if bare.to_lowercase().ends_with(".conf") || !name.contains('.') {
                self.report.ignore(&path, "a drop-in's name ends in .conf");
            }
        }
        Some((drop_ins, sources))
    }

    /// An alias's drop-ins are the unit's, whose own ones of the same name win.
    fn move_drop_ins_of_aliases(&mut self) {
        let names = self.drop_ins.keys().filter_map(|stem| stem.parse().ok());
        for name in Vec::<UnitName>::from_iter(names) {
            let own = self.aliases.unit(&name);
            if own != name
                && let Some(mut moved) = self.drop_ins.remove(name.as_str())
            {
                moved.extend(self.drop_ins.remove(own.as_str()).unwrap_or_default());
                self.drop_ins.insert(own.to_string(), moved);
            }
        }
    }

    /// `None` if the file is refused.
    pub fn text(&mut self, path: &Path) -> Option<(UnitText, Vec<u8>)> {
        let (file, report) = (self.follow(path)?, &mut self.report);
        // Opening a FIFO would wait for ever.
        let bytes = file.is_file().then(|| read_unit_bytes(&file).transpose());
        let bytes = (bytes.flatten())
            .context("it is not a file, or is a link that leads to none")
            .flatten()
            .map_err(|error| report.refuse(path, None, "file", error))
            .ok()?;
        let bytes = report.take(path, self.variables.in_unit(&bytes));
        let shown = path.display().to_string();
        report.notes.extend(lint::line_notes(&shown, &bytes));
        let file = UnitFile::parse(&bytes)
            .map_err(|error| report.refuse(path, error.line, "syntax", error))
            .ok()?;
        if let Some((line, message)) = UnitFile::stray_setting(&bytes) {
            report.refuse(path, Some(line), "section", message);
            return None;
        }
        Some((file.text(), bytes))
    }
}

fn has_type(name: &str) -> bool {
    let kind = name.rsplit('.').next();
    kind.is_some_and(|kind| KINDS.contains(&kind))
}

/// Whether it is named like `multi-user.target.wants`.
pub fn holds_dependencies(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, kind) = name.rsplit_once('.').unwrap_or_default();
    matches!(kind, "wants" | "requires" | "upholds") && has_type(stem)
}

/// What to do about an entry that is ignored, if it looks as if it were meant to count.
fn near_miss(name: &str, path: &Path) -> Option<String> {
    if holds_dependencies(path) {
        return Some("use Wants= or Requires= in the unit, or [Install]".into());
    }
    match name.strip_suffix(".d") {
        Some(stem) if path.with_extension("service").is_file() => Some(format!(
            "if it holds drop-ins, rename it to {stem}.service.d"
        )),
        _ => meant_for(name).map(|meant| format!("if it is a unit, rename it to {meant}")),
    }
}

/// The unit name behind a suffix with capitals or swapped letters, or an editor's added `.txt`.
fn meant_for(file: &str) -> Option<String> {
    let letters = |word: &str| {
        let mut letters = word.trim_end().to_ascii_lowercase().into_bytes();
        letters.sort_unstable();
        letters
    };
    let (stem, suffix) = file.strip_suffix(".txt").unwrap_or(file).rsplit_once('.')?;
    let kind = KINDS.iter().find(|kind| letters(kind) == letters(suffix))?;
    Some(format!("{stem}.{kind}"))
}

/// By name, without hidden files. An empty path is the working directory.
pub fn entries(directory: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let listing = fs::read_dir(Path::new(".").join(directory))
        .and_then(Iterator::collect::<std::io::Result<Vec<_>>>)
        .with_context(|| format!("cannot read the directory {}", directory.display()))?;
    let named = listing.iter().map(|entry| {
        let name = entry.file_name();
        (name.to_string_lossy().into_owned(), directory.join(name))
    });
    Ok(named.filter(|(name, _)| !name.starts_with('.')).collect())
}
