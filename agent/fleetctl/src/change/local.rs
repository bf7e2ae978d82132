//! Reads local unit files.

use crate::client::Units;
use crate::directory::link::{self, Meaning};
use crate::directory::read_unit_bytes;
use crate::units::Argument;
use anyhow::{Result, anyhow, ensure};
use fleet_model::lint::{self, Finding};
use fleet_model::{UnitFile, UnitName};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Reads unit files, and remembers the lines that it drops from them.
#[derive(Default)]
pub struct Reader {
    dropped: RefCell<BTreeSet<Finding>>,
}

impl Reader {
    /// The parsed file; `None` if there is none.
    pub fn read(&self, path: &Path) -> Result<Option<UnitFile>> {
        ensure!(
            !link::is_mask(path),
            "it is masked by a link to /dev/null; remove the link, or leave the unit out"
        );
        let Some(bytes) = read_unit_bytes(path)? else {
            return Ok(None);
        };
        let file = UnitFile::parse(&bytes).map_err(|error| match error.line {
            Some(line) => anyhow!("{}:{line}: {error}", path.display()),
            None => error.into(),
        })?;
        let dropped = lint::dropped_lines(&path.display().to_string(), &bytes);
        self.dropped.borrow_mut().extend(dropped);
        Ok(Some(file))
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        let dropped = self.dropped.into_inner().into_iter();
        dropped.map(|it| format!("WARNING: {}: {}", it.place(), it.message))
    }
}

/// `FILE:LINE: ` of the key that the unit is refused for, if a local file has that text.
pub fn place_of_fault(argument: &Argument, file: &UnitFile) -> String {
    let names = [argument.name.clone()]
        .into_iter()
        .chain(argument.name.template());
    let paths = names.map(|name| argument.path_of(&name));
    let sources =
        Vec::from_iter(paths.filter_map(|path| Some((read_unit_bytes(&path).ok()??, path))));
    let same =
        (sources.iter()).filter(|(bytes, _)| UnitFile::parse(bytes).is_ok_and(|it| it == *file));
    let place = lint::faulty_line(
        &argument.name,
        file,
        same.map(|(bytes, path)| (path, &bytes[..])),
    );
    place.map_or_else(String::new, |(path, line)| {
        format!("{}:{line}: ", path.display())
    })
}

/// The unit that the argument is an alias of, by a link among the local files. A unit of the
/// cluster keeps its name, whatever the files say.
pub fn aliased(argument: &Argument, cluster: &Units) -> Option<UnitName> {
    let name = Some(&argument.name).filter(|name| !cluster.contains_key(*name))?;
    let has_file = argument.path_of(name).symlink_metadata().is_ok();
    let file = name
        .template()
        .filter(|_| !has_file)
        .unwrap_or_else(|| name.clone());
    match (
        link::meaning(&argument.path_of(&file), &file),
        name.instance(),
    ) {
        (Meaning::Alias(own), Some(instance)) => own.with_instance(instance).ok(),
        (Meaning::Alias(own), None) => Some(own),
        _ => None,
    }
}

/// The directories of drop-ins that lie beside the unit's file or its template's.
pub fn drop_in_directories(argument: &Argument) -> Vec<PathBuf> {
    let names = [argument.name.clone()]
        .into_iter()
        .chain(argument.name.template());
    let files: Vec<_> = names.map(|name| argument.path_of(&name)).collect();
    if !files.iter().any(|file| file.is_file()) {
        return Vec::new();
    }
    let directories = files.into_iter().map(|file| {
        let mut path = file.into_os_string();
        path.push(".d");
        PathBuf::from(path)
    });
    directories.filter(|path| has_drop_in(path)).collect()
}

fn has_drop_in(directory: &Path) -> bool {
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|it| it == "conf"))
}
