//! Makes units of a directory's `.container` files, and of the pods that these name.

#[cfg(test)]
mod tests;
mod ties;

use super::listing::{DropInSources, Listing, entries};
use super::{extras_of, link};
use fleet_model::lint::{Finding, Source};
use fleet_model::quadlet::{self, Kind};
use fleet_model::{Content, DropIns, Extras, UnitFile, UnitName, UnitText};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use ties::TIES_DROP_IN;

/// All that Quadlet asks of a container or a pod that another one names.
const NAMING: [&str; 2] = ["ContainerName", "PodName"];

/// What the Quadlet files add to the units of a [`Listing`].
#[derive(Default)]
pub struct Quadlets {
    pub extras: BTreeMap<UnitName, Extras>,
    /// Every file that went into a unit.
    pub sources: Vec<Source>,
}

struct Reader<'a> {
    listing: &'a mut Listing,
    /// The files with a Quadlet's suffix, by the names that they come to.
    files: BTreeMap<String, (String, PathBuf)>,
    /// For each kind, by the stem that a service's folder of drop-ins would have.
    drop_ins: BTreeMap<Kind, BTreeMap<String, DropIns>>,
    drop_in_sources: BTreeMap<(Kind, String), DropInSources>,
    used: BTreeMap<Kind, BTreeSet<String>>,
    /// `None` if the file is refused.
    parts: BTreeMap<String, Option<UnitText>>,
    found: Quadlets,
}

/// Adds the `containers` to the listing of their `directory`.
pub fn add(listing: &mut Listing, directory: &Path, containers: &[PathBuf]) -> Quadlets {
    let mut reader = Reader {
        listing,
        files: BTreeMap::new(),
        drop_ins: BTreeMap::new(),
        drop_in_sources: BTreeMap::new(),
        used: BTreeMap::new(),
        parts: BTreeMap::new(),
        found: Quadlets::default(),
    };
    let all = entries(directory).unwrap_or_default();
    for (name, path) in all.iter().filter(|(name, _)| Kind::split(name).is_some()) {
        let replaced = reader.listing.variables.in_name(name).text;
        let twin = reader.files.insert(replaced, (name.clone(), path.clone()));
        // The listing refuses two that come to one name, once it is told of both.
        if let Some((first, its_path)) = twin {
            reader.listing.replaced(&first, &its_path);
            reader.listing.replaced(name, path);
        }
    }
    let folders = all
        .iter()
        .filter_map(|(name, path)| Some((Kind::of_drop_ins(name)?, name, path)));
    let folders = Vec::from_iter(folders.filter_map(|(kind, name, path)| {
        Some((kind, reader.add_drop_ins(kind, name, path)?, path))
    }));
    let own = reader
        .files
        .iter()
        .filter(|(_, (_, path))| containers.contains(path));
    for file in Vec::from_iter(own.map(|(file, _)| file.clone())) {
        reader.add_unit(&file);
    }
    for (kind, stem, path) in folders {
        let is_used = reader.used.get(&kind).is_some_and(|it| it.contains(&stem));
        if !is_used && reader.listing.report.refusals.is_empty() {
            (reader.listing.report).ignore(path, "the directory has no file that it applies to");
        }
    }
    reader.found
}

/// Adds the Quadlet drop-ins to a unit's own. Those of one name both count.
pub fn merge(quadlet: &Extras, extras: &mut Extras) {
    let add = |from: &DropIns, to: &mut DropIns| {
        for (name, text) in from {
            let own = to.get(name).map_or("", UnitText::as_str);
            to.insert(
                name.clone(),
                UnitText::stored(format!("{}\n\n{own}", text.as_str())),
            );
        }
    };
    add(&quadlet.drop_ins, &mut extras.drop_ins);
    for (instance, drop_ins) in &quadlet.instance_drop_ins {
        add(
            drop_ins,
            extras
                .instance_drop_ins
                .entry(instance.clone())
                .or_default(),
        );
    }
    extras.quadlets.clone_from(&quadlet.quadlets);
}

impl Reader<'_> {
    /// Returns the stem that they are kept under.
    fn add_drop_ins(&mut self, kind: Kind, name: &str, path: &Path) -> Option<String> {
        let name = self.listing.replaced(name, path);
        let prefix = name.strip_suffix(".d")?.strip_suffix(kind.suffix())?;
        let stem = format!("{prefix}service");
        let (drop_ins, sources) = self.listing.read_drop_ins(path)?;
        self.drop_ins
            .entry(kind)
            .or_default()
            .insert(stem.clone(), drop_ins);
        self.drop_in_sources.insert((kind, stem.clone()), sources);
        Some(stem)
    }

    /// The file's name as a unit, its text and its drop-ins. `None` if it is refused.
    fn read(&mut self, file: &str) -> Option<(UnitName, Content)> {
        let ((stem, kind), (written, path)) = (Kind::split(file)?, self.files.get(file)?.clone());
        self.listing.replaced(&written, &path);
        let names = kind.service(stem).parse::<UnitName>().and_then(|unit| {
            let as_service: UnitName = format!("{stem}.service").parse()?;
            Ok((unit, as_service))
        });
        let report = &mut self.listing.report;
        let (unit, as_service) = names
            .map_err(|why| report.refuse(&path, None, "name", why))
            .ok()?;
        if kind != Kind::Container && stem.contains('@') {
            let why = "only a container can be a template; remove the @";
            report.refuse(&path, None, "name", why);
            return None;
        }
        let (mut stems, none) = (BTreeSet::new(), BTreeMap::new());
        let extras = extras_of(
            &as_service,
            self.drop_ins.get(&kind).unwrap_or(&none),
            &mut stems,
        );
        self.used.entry(kind).or_default().extend(stems.clone());
        if kind == Kind::Container && link::is_mask_with(&self.listing.variables, &path) {
            self.listing.masked.insert(unit);
            return None;
        }
        let (text, bytes) = self.listing.text(&path)?;
        let source = |file: String, unit: UnitName, is_drop_in, bytes| Source {
            file,
            unit,
            is_drop_in,
            bytes,
        };
        (self.found.sources).push(source(
            path.display().to_string(),
            unit.clone(),
            false,
            bytes,
        ));
        for stem in stems {
            let instance = stem
                .parse::<UnitName>()
                .ok()
                .filter(|it| it.instance().is_some());
            let unit = instance.unwrap_or_else(|| unit.clone());
            let files = self.drop_in_sources.get(&(kind, stem)).cloned();
            let files = files.into_iter().flatten();
            (self.found.sources)
                .extend(files.map(|(file, it)| source(file, unit.clone(), true, it)));
        }
        Some((unit, Content { text, extras }))
    }

    /// Adds a container or a pod, once. Returns as much of it as another unit needs.
    fn add_unit(&mut self, file: &str) -> Option<UnitText> {
        if let Some(known) = self.parts.get(file) {
            return known.clone();
        }
        self.parts.insert(file.to_owned(), None);
        let ((stem, kind), (_, path)) = (Kind::split(file)?, self.files.get(file)?.clone());
        let (name, Content { mut text, extras }) = self.read(file)?;
        // The cluster stores settings, and would drop a header that has none.
        if kind == Kind::Pod && text.file().section("Pod").next().is_none() {
            text = UnitText::stored(format!(
                "[Pod]\nPodName=systemd-{stem}\n\n{}",
                text.as_str()
            ));
        }
        self.listing.texts.insert(name.clone(), text);
        self.listing.aliases.files.insert(name.clone());
        self.found.extras.insert(name.clone(), extras);
        let content = self.content(&name)?;
        let whole = content.file();
        if Kind::as_written(&name, &whole) != Some(kind) {
            let why = "Quadlet needs a [Container] section with Image=, and writes ExecStart= itself; \
                       give the command in Exec=";
            self.listing.report.refuse(&path, None, "section", why);
            return None;
        }
        let naming = whole
            .section(kind.section())
            .filter(|(key, _)| NAMING.contains(key));
        let naming: String = naming
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect();
        let image = if kind == Kind::Container {
            "Rootfs=/\n"
        } else {
            ""
        };
        let stub = UnitText::stored(format!("[{}]\n{image}{naming}", kind.section()));
        self.parts.insert(file.to_owned(), Some(stub.clone()));

        let mut others = quadlet::references(kind, &whole);
        let joined = others.clone();
        for instance in content.extras.instance_drop_ins.keys() {
            let file = content
                .extras
                .for_instance(instance)
                .file_over(&content.text);
            others.extend(quadlet::references(kind, &file));
        }
        for other in others {
            if let Some(text) = self.part(&path, &other) {
                self.found
                    .extras
                    .get_mut(&name)?
                    .quadlets
                    .insert(other, text);
            }
        }
        for other in joined {
            self.tie(&name, &whole, &other);
        }
        Some(stub)
    }

    /// The text of a file that the one at `user` names.
    fn part(&mut self, user: &Path, file: &str) -> Option<UnitText> {
        let (stem, kind) = Kind::split(file)?;
        let fault = match self.parts.get(file) {
            Some(known) => return known.clone(),
            None if !self.files.contains_key(file) => {
                format!("it names {file}, which the directory does not have; add that file")
            }
            None if self.listing.has_name(&kind.service(stem)) => {
                let service = kind.service(stem);
                format!("it names {file}, and the directory has its own {service}; rename one")
            }
            None if kind.is_unit() => return self.add_unit(file),
            None => {
                let text = self
                    .read(file)
                    .map(|(_, content)| self.shared_part(file, &content.file()));
                self.parts.insert(file.to_owned(), text.clone());
                return text;
            }
        };
        self.listing.report.refuse(user, None, "file", fault);
        None
    }

    fn shared_part(&mut self, name: &str, file: &UnitFile) -> UnitText {
        if let (Some(_), Some((_, path))) = (file.section("X-Fleet").next(), self.files.get(name)) {
            let message = "[X-Fleet] has no effect here, since this goes wherever its containers \
                           go; move the section to them";
            let note = Finding::new(path.display(), None, "misplaced", message.into());
            self.listing.report.notes.push(note);
        }
        file.text()
    }

    /// With all its drop-ins.
    fn content(&self, name: &UnitName) -> Option<Content> {
        let mut extras = extras_of(name, &self.listing.drop_ins, &mut BTreeSet::new());
        merge(self.found.extras.get(name)?, &mut extras);
        let text = self.listing.texts.get(name)?.clone();
        Some(Content { text, extras })
    }
}

impl Quadlets {
    /// The sources, with the drop-ins that `apply` adds. Those are in no file, and have no path.
    pub fn into_sources(mut self) -> Vec<Source> {
        for (unit, extras) in self.extras {
            self.sources
                .extend(extras.drop_ins.get(TIES_DROP_IN).map(|text| Source {
                    file: TIES_DROP_IN.to_owned(),
                    unit,
                    is_drop_in: true,
                    bytes: text.as_str().into(),
                }));
        }
        self.sources
    }
}
