//! Reads a directory of systemd files into the contents of its units, for `apply` and `lint`.

mod aliases;
mod containers;
mod file;
pub mod link;
mod listing;
mod quadlets;
mod report;
mod shipped;
mod subfolders;
#[cfg(test)]
mod tests;
pub mod variables;

pub use aliases::Aliases;
pub use containers::is_container;
pub use file::read_unit_bytes;
pub use listing::holds_dependencies;
pub use report::Report;
pub use variables::Variables;

use crate::units::shared_drop_in_stems;
use crate::warnings::is_found_in_files;
use anyhow::{Result, anyhow};
use fleet_model::lint::{self, Finding, Source};
use fleet_model::{
    Content, DropIns, Extras, Flaw, RulesVersion, UnitName, UnitText, ValidContent, Warning, WayIn,
};
use listing::Listing;
use shipped::Shipper;
use std::collections::{BTreeMap, BTreeSet};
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
    /// Where each path that `File=`, `Config=` and `Artifact=` name is on the disk, on which its
    /// name may have variables.
    pub shipped: BTreeMap<String, PathBuf>,
    /// The Quadlet files that count, and their drop-ins.
    pub quadlet_sources: Vec<Source>,
}

/// Fails only if the directory cannot be listed.
pub fn read(path: &Path, variables: &Variables) -> Result<Directory> {
    let plain = read_with(path, variables, &[])?;
    containers::add_to(plain, path, variables)
}

/// Of the directory's `.container` files, only those in `containers` count.
fn read_with(path: &Path, variables: &Variables, containers: &[PathBuf]) -> Result<Directory> {
    let mut listing = Listing::read(path, variables)?;
    let mut quadlets = match containers {
        [] => Default::default(),
        _ => quadlets::add(&mut listing, path, containers),
    };
    let Listing {
        texts,
        mut sources,
        drop_in_sources,
        mut drop_ins,
        aliases,
        masked,
        mut report,
        ..
    } = listing;
    let is_own_file = |it: &&Source| !it.is_drop_in && texts.contains_key(&it.unit);
    sources.extend(quadlets.sources.iter().filter(is_own_file).cloned());
    let of_quadlets = quadlets.extras.values_mut().map(|it| &mut it.drop_ins);
    for text in drop_ins
        .values_mut()
        .chain(of_quadlets)
        .flat_map(DropIns::values_mut)
    {
        *text = aliases.renamed(text);
    }
    let (mut units, mut used) = (BTreeMap::new(), BTreeSet::new());
    let mut shipper = Shipper {
        directory: path,
        variables,
        found: BTreeMap::new(),
    };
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
        if let Some(quadlet) = quadlets.extras.get(name) {
            quadlets::merge(quadlet, &mut content.extras);
        }
        used.extend(stems.iter().cloned());
        if !aliases.links.is_empty() {
            let settings = aliases.settings(name, &content.file());
            add_settings(&mut content.extras.drop_ins, &settings);
        }
        let whole = content.file().under(RulesVersion::LATEST);
        let check = |it| ValidContent::new(name, it, WayIn::Apply).map_err(|why| anyhow!(why));
        match shipper.add_to(name, content, &mut report).and_then(check) {
            Ok(valid) => {
                let found = valid.warnings().iter().filter(|it| is_found_in_files(it));
                (report.warnings).extend(found.map(|warning| ignored_line(name, warning)));
                units.insert(name.clone(), valid.into_content());
            }
            Err(error) => {
                let of_quadlet = quadlets.sources.iter().filter(|it| it.is_drop_in);
                let own = sources
                    .iter()
                    .chain(of_quadlet)
                    .filter(|it| it.unit == *name);
                let file = own.clone().next().map(|it| PathBuf::from(&it.file));
                let file = file.unwrap_or_else(|| path.join(name));
                let added = stems.iter().filter_map(|it| drop_in_sources.get(it));
                let files = (own.map(|it| (&it.file, &*it.bytes)))
                    .chain(added.flatten().map(|(file, bytes)| (file, &**bytes)));
                match lint::faulty_line(name, &whole, files) {
                    Some((file, line)) => {
                        report.refuse(Path::new(file), Some(line), "rules", error)
                    }
                    None => report.refuse(&file, None, "rules", error),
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
    report.put_variables_first();
    Ok(Directory {
        units,
        aliases,
        masked,
        report,
        shipped: shipper.found,
        quadlet_sources: quadlets.into_sources(),
    })
}

impl Directory {
    /// Also looks for units below `path`, where it was read from.
    pub fn with_subfolders(mut self, path: &Path) -> Self {
        let used = Vec::from_iter(self.shipped.values().cloned());
        (self.report.notes).extend(subfolders::notes(path, &used));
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
