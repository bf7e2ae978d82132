//! Reads a directory of systemd files into the contents of its units.

use crate::change::read_unit_file;
use crate::units::shared_drop_in_stems;
use crate::warnings::is_found_in_files;
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::lint::KINDS;
use fleet_model::{
    Content, DropIns, Extras, FileBytes, Flaw, Rules, UnitFile, UnitName, UnitText, UpdateRules,
    ValidContent, Warning, WayIn, limits,
};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Directory {
    pub units: BTreeMap<UnitName, Content>,
    pub warnings: Vec<String>,
}

/// Fails with a line for each file that is invalid.
pub fn read(path: &Path) -> Result<Directory> {
    let (mut texts, mut drop_ins) = (BTreeMap::new(), BTreeMap::new());
    let (mut faults, mut warnings) = (Vec::new(), Vec::new());
    for (name, path) in entries(path)? {
        let (stem, kind) = name.rsplit_once('.').unwrap_or_default();
        let has_type = |name: &str| {
            name.rsplit('.')
                .next()
                .is_some_and(|kind| KINDS.contains(&kind))
        };
        let read = if KINDS.contains(&kind) {
            let name = name
                .parse::<UnitName>()
                .with_context(|| path.display().to_string());
            let read = name.and_then(|name| Ok((name, text(&path)?)));
            read.map(|unit| texts.extend([unit]))
        } else if kind == "d" && has_type(stem) {
            read_drop_ins(&path, &mut warnings)
                .map(|found| drop(drop_ins.insert(stem.to_owned(), found)))
        } else {
            if matches!(kind, "wants" | "requires" | "upholds") && has_type(stem) {
                warnings.push(format!(
                    "{} is ignored; use Wants= or Requires= in the unit, or [Install]",
                    path.display()
                ));
            } else if kind == "d" && path.with_extension("service").is_file() {
                warnings.push(format!(
                    "{} is ignored; if it holds drop-ins, rename it to {stem}.service.d",
                    path.display()
                ));
            } else if let Some(meant) = meant_for(&name) {
                warnings.push(format!(
                    "{} is ignored; if it is a unit, rename it to {meant}",
                    path.display()
                ));
            }
            Ok(())
        };
        faults.extend(read.err());
    }
    let (mut units, mut used) = (BTreeMap::new(), BTreeSet::new());
    for (name, text) in &texts {
        let extras = extras_of(name, &drop_ins, &mut used);
        let content = with_files(
            path,
            name,
            Content {
                text: text.clone(),
                extras,
            },
        );
        let check = |it| ValidContent::new(name, it, WayIn::Apply).map_err(|why| anyhow!(why));
        match content.and_then(check) {
            Ok(valid) => {
                let found = valid.warnings().iter().filter(|it| is_found_in_files(it));
                warnings.extend(found.map(|warning| ignored_line(name, warning)));
                units.insert(name.clone(), valid.into_content());
            }
            Err(error) => faults.push(error.context(path.join(name).display().to_string())),
        }
    }
    if !faults.is_empty() {
        bail!(Invalid(
            faults.iter().map(|fault| format!("{fault:#}")).collect()
        ));
    }
    let unused = drop_ins.keys().filter(|stem| !used.contains(*stem));
    warnings.extend(
        unused.map(|stem| {
            format!("{stem}.d is ignored: the directory has no unit that it applies to")
        }),
    );
    Ok(Directory { units, warnings })
}

fn ignored_line(name: &UnitName, warning: &Warning) -> String {
    let subject = warning.subject.as_deref().unwrap_or_default();
    match warning.rule == Flaw::UNKNOWN_KEY.name {
        true => format!("{name}: [X-Fleet] has no key {subject:?}; see `fleetctl lint`"),
        false => format!("{name}: [{subject}] is ignored; write [X-Fleet]"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Invalid(pub Vec<String>);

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

/// By name, without hidden files.
fn entries(path: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let listing = fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let listing =
        listing.with_context(|| format!("cannot read the directory {}", path.display()))?;
    let named = listing.iter().map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    });
    Ok(named.filter(|(name, _)| !name.starts_with('.')).collect())
}

fn text(path: &Path) -> Result<UnitText> {
    ensure!(
        path.is_file(),
        "{} is not a file, or is a link that leads to none",
        path.display()
    );
    let shown = path.display().to_string();
    let file =
        read_unit_file(path).map_err(|error| match error.to_string().starts_with(&shown) {
            true => error,
            false => error.context(shown.clone()),
        })?;
    if let Some((line, message)) = UnitFile::stray_setting(&fs::read(path)?) {
        bail!("{shown}:{line}: {message}");
    }
    Ok(file
        .with_context(|| format!("{shown} has vanished"))?
        .text())
}

fn read_drop_ins(path: &Path, warnings: &mut Vec<String>) -> Result<DropIns> {
    let mut drop_ins = DropIns::new();
    for (name, path) in entries(path)? {
        let bare = name.strip_suffix(".txt").unwrap_or(&name);
        if name.ends_with(".conf") {
            drop_ins.insert(name, text(&path)?);
        } else if bare.to_lowercase().ends_with(".conf") || !name.contains('.') {
            warnings.push(format!(
                "{} is ignored; a drop-in's name ends in .conf",
                path.display()
            ));
        }
    }
    Ok(drop_ins)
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

/// Adds the files that `File=` names, in the unit or in a drop-in of one of its instances.
fn with_files(directory: &Path, name: &UnitName, mut content: Content) -> Result<Content> {
    let mut files = vec![content.file()];
    let instances = content.extras.instance_drop_ins.keys();
    files.extend(instances.map(|instance| {
        content
            .extras
            .for_instance(instance)
            .file_over(&content.text)
    }));
    let paths: BTreeSet<String> = files
        .iter()
        .flat_map(|file| Rules::of(name, file).update.files)
        .collect();
    for path in paths {
        let (full, mut bytes) = (directory.join(&path), Vec::new());
        ensure!(
            full.is_file(),
            "File={path}: {} is not a file",
            full.display()
        );
        let read = File::open(&full)
            .and_then(|file| file.take(limits::FILE as u64 + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("File={path}"))?;
        let twin = content.extras.files.insert(
            UpdateRules::credential(&path).to_owned(),
            FileBytes::new(&bytes),
        );
        ensure!(
            twin.is_none(),
            "File={path}: another file has the same name; rename one"
        );
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: &str = "[Service]\nExecStart=/bin/true\n";

    fn read_tree(files: &[(&str, &str)]) -> Result<Directory> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(root.path())
    }

    #[test]
    fn drop_ins_are_found_where_systemd_looks() {
        let directory = read_tree(&[
            ("a-b@.service", UNIT),
            ("service.d/x.conf", "[Service]\nNice=1\n"),
            ("a-.service.d/y.conf", "\u{feff}[Service]\r\nNice = 2"),
            ("a-b@.service.d/x.conf", "[Service]\nNice=3\n"),
            ("a-b@2.service.d/y.conf", "[Service]\nNice=4\n"),
            ("a-b@.service.d/notes.txt", "no settings"),
            ("other.timer.d/z.conf", "[Timer]\n"),
            ("README.md", "# Not a unit"),
            ("a-b@.service~", "a backup"),
        ])
        .unwrap();
        let [content] = &Vec::from_iter(directory.units.into_values())[..] else {
            panic!()
        };
        let nice = |instance| {
            let file = content
                .extras
                .for_instance(instance)
                .file_over(&content.text);
            file.values("Service", "Nice").collect::<String>()
        };
        assert_eq!([nice("1"), nice("2")], ["32", "34"]);
        assert_eq!(directory.warnings.len(), 1);
        assert!(directory.warnings[0].starts_with("other.timer.d is ignored"));
    }

    #[test]
    fn a_misnamed_unit_gets_a_warning() {
        for file in ["a.Service", "a.servcie", "a.service.txt", "a.service "] {
            let directory = read_tree(&[(file, UNIT), ("notes.txt", ""), ("a.conf", "")]).unwrap();
            let [warning] = &directory.warnings[..] else {
                panic!("{file}: {:?}", directory.warnings)
            };
            assert!(warning.ends_with("rename it to a.service"), "{warning}");
        }
    }

    #[test]
    fn a_misnamed_drop_in_gets_a_warning() {
        for file in [
            "a.service.d/x.Conf",
            "a.service.d/x.conf.txt",
            "a.service.d/x",
            "a.d/x.conf",
        ] {
            let directory = read_tree(&[("a.service", UNIT), (file, UNIT)]).unwrap();
            assert_eq!(directory.warnings.len(), 1, "{file}");
        }
    }

    #[test]
    fn every_invalid_file_is_named() {
        let with = |line: &str| format!("{UNIT}[X-Fleet]\n{line}\n");
        let error = read_tree(&[
            ("good.service", UNIT),
            ("broken.service", "[Service\n"),
            ("empty.service", ""),
            ("good.service.d/user.conf", "User=nobody\n"),
            ("absent.service", &with("File=key.pem")),
            ("outside.service", &with("File=../key.pem")),
            ("plain.service", &with("Instances=2")),
            ("big.service", &with("File=big")),
            ("big", &"x".repeat(limits::FILE + 1)),
        ])
        .unwrap_err();
        let Invalid(lines) = error.downcast_ref().unwrap();
        let expected = [
            "broken.service:1:",
            "user.conf:1: this setting is in no section",
            "is not a file",
            "64 KiB",
            "no settings",
            "within the directory",
            "needs a template",
        ];
        assert_eq!(lines.len(), expected.len(), "{lines:#?}");
        for (line, expected) in lines.iter().zip(expected) {
            assert!(line.contains(expected), "{line}");
        }
    }
}
