//! Reads a directory of systemd files into the contents of its units, for `apply` and `lint`.

mod aliases;
pub mod link;
mod listing;
mod report;
mod subfolders;
#[cfg(test)]
mod tests;

pub use aliases::Aliases;
pub use listing::holds_dependencies;
pub use report::Report;

use crate::units::shared_drop_in_stems;
use crate::warnings::is_found_in_files;
use anyhow::{Context, Result, anyhow, ensure};
use fleet_model::artifact::Sha256;
use fleet_model::lint::{self, Finding};
use fleet_model::{
    Content, DropIns, Extras, FileBytes, Flaw, RulesVersion, Shipped, UnitName, UnitText,
    UpdateRules, ValidContent, Warning, WayIn, limits,
};
use listing::Listing;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The drop-in that says what the directory's links say. It sorts late, so that few can reset it.
const LINKS_DROP_IN: &str = "zz-links.conf";
/// A masked instance is still one of its template's, and so is made, but never starts.
const NEVER_STARTS: &str = "[Unit]\nConditionPathExists=!/\n";

#[derive(Debug)]
pub struct Directory {
    /// Those that are not refused. Their artifacts have yet to be packed, and have a digest of zeros.
    pub units: BTreeMap<UnitName, Content>,
    pub aliases: Aliases,
    pub masked: BTreeSet<UnitName>,
    pub report: Report,
    /// The paths that `File=`, `Config=` and `Artifact=` name.
    shipped: Vec<PathBuf>,
}

/// Fails only if the directory cannot be listed.
pub fn read(path: &Path) -> Result<Directory> {
    let Listing {
        texts,
        sources,
        drop_in_sources,
        mut drop_ins,
        aliases,
        masked,
        mut report,
    } = Listing::read(path)?;
    for text in drop_ins.values_mut().flat_map(DropIns::values_mut) {
        *text = aliases.renamed(text);
    }
    let (mut units, mut used, mut shipped) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    for name in &masked {
        extras_of(name, &drop_ins, &mut used);
        if name.template().is_some_and(|it| texts.contains_key(&it)) {
            add_settings(drop_ins.entry(name.to_string()).or_default(), NEVER_STARTS);
        }
    }
    for (name, text) in &texts {
        let mut stems = BTreeSet::new();
        let mut content = Content {
            text: aliases.renamed(text),
            extras: extras_of(name, &drop_ins, &mut stems),
        };
        used.extend(stems.iter().cloned());
        if !aliases.links.is_empty() {
            let settings = aliases.settings(name, &content.file());
            add_settings(&mut content.extras.drop_ins, &settings);
        }
        let whole = content.file().under(RulesVersion::LATEST);
        let check = |it| ValidContent::new(name, it, WayIn::Apply).map_err(|why| anyhow!(why));
        match with_files(path, name, content, &mut shipped).and_then(check) {
            Ok(valid) => {
                let found = valid.warnings().iter().filter(|it| is_found_in_files(it));
                (report.warnings).extend(found.map(|warning| ignored_line(name, warning)));
                units.insert(name.clone(), valid.into_content());
            }
            Err(error) => {
                let own = sources.iter().filter(|it| it.unit == *name);
                let added = stems.iter().filter_map(|it| drop_in_sources.get(it));
                let files = (own.map(|it| (&it.file, &*it.bytes)))
                    .chain(added.flatten().map(|(file, bytes)| (file, &**bytes)));
                match lint::faulty_line(name, &whole, files) {
                    Some((file, line)) => {
                        report.refuse(Path::new(file), Some(line), "rules", error)
                    }
                    None => report.refuse(&path.join(name), None, "rules", error),
                }
            }
        }
    }
    // A unit whose file is refused has used none.
    let unused = drop_ins.keys().filter(|stem| !used.contains(*stem));
    for stem in unused.filter(|_| report.refusals.is_empty()) {
        let why = "the directory has no unit that it applies to";
        report.warnings.push(format!("{stem}.d is ignored: {why}"));
        let folder = path.join(format!("{stem}.d"));
        let message = format!("apply ignores it: {why}");
        (report.ignored).push(Finding::new(folder.display(), None, "ignored", message));
    }
    report.notes.extend(lint::unit_notes(&units, &sources));
    report.notes.sort();
    Ok(Directory {
        units,
        aliases,
        masked,
        report,
        shipped,
    })
}

impl Directory {
    /// Also looks for units below `path`, where it was read from.
    pub fn with_subfolders(mut self, path: &Path) -> Self {
        (self.report.notes).extend(subfolders::notes(path, &self.shipped));
        self
    }
}

fn add_settings(drop_ins: &mut DropIns, settings: &str) {
    if !settings.is_empty() {
        let users = drop_ins.get(LINKS_DROP_IN).map_or("", UnitText::as_str);
        let text = UnitText::stored(format!("{users}\n\n{settings}"));
        drop_ins.insert(LINKS_DROP_IN.to_owned(), text);
    }
}

fn ignored_line(name: &UnitName, warning: &Warning) -> String {
    let subject = warning.subject.as_deref().unwrap_or_default();
    match warning.rule == Flaw::UNKNOWN_KEY.name {
        true => format!("{name}: [X-Fleet] has no key {subject:?}; see `fleetctl lint`"),
        false => format!("{name}: [{subject}] is ignored; write [X-Fleet]"),
    }
}

fn extras_of(
    name: &UnitName,
    all: &BTreeMap<String, DropIns>,
    used: &mut BTreeSet<String>,
) -> Extras {
    let mut extras = Extras::default();
    let own = name.template().into_iter().chain([name.clone()]);
    let stems = shared_drop_in_stems(name).chain(own.map(|name| name.to_string()));
    for (stem, drop_ins) in stems.filter_map(|stem| all.get_key_value(&stem)) {
        extras.drop_ins.extend(drop_ins.clone());
        used.insert(stem.clone());
    }
    for (stem, drop_ins) in all {
        let other = stem
            .parse::<UnitName>()
            .ok()
            .filter(|other| other.template().as_ref() == Some(name));
        if let Some(instance) = other.as_ref().and_then(UnitName::instance) {
            extras
                .instance_drop_ins
                .insert(instance.to_owned(), drop_ins.clone());
            used.insert(stem.clone());
        }
    }
    extras
}

/// Adds the files that `File=` and `Config=` name, in the unit or in a drop-in of one of its
/// instances. An artifact is only found: [`Directory::units`] says what stands for it.
fn with_files(
    directory: &Path,
    name: &UnitName,
    mut content: Content,
    shipped: &mut Vec<PathBuf>,
) -> Result<Content> {
    let (named, extras) = (Shipped::of_content(name, &content), &mut content.extras);
    for (key, paths, files) in [
        ("File", named.files, &mut extras.files),
        ("Config", named.configs, &mut extras.configs),
    ] {
        for path in paths {
            let (full, mut bytes) = (directory.join(&path), Vec::new());
            ensure!(
                full.is_file(),
                "{key}={path}: {} is not a file",
                full.display()
            );
            let read = File::open(&full)
                .and_then(|file| file.take(limits::FILE as u64 + 1).read_to_end(&mut bytes));
            read.with_context(|| format!("{key}={path}"))?;
            let name = UpdateRules::credential(&path).to_owned();
            ensure!(
                files.insert(name, FileBytes::new(&bytes)).is_none(),
                "{key}={path}: another file has the same name; rename one"
            );
            shipped.push(full);
        }
    }
    for path in named.artifacts {
        let full = directory.join(&path);
        ensure!(
            full.is_file() || full.is_dir(),
            "Artifact={path}: {} is no file or folder; build it first",
            full.display()
        );
        extras.artifacts.insert(path, Sha256([0; 32]));
        shipped.push(full);
    }
    Ok(content)
}
