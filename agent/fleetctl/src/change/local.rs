//! Reads local unit files.

use crate::units::Argument;
use anyhow::{Result, anyhow, ensure};
use fleet_model::{UnitFile, limits};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// Comments do not count towards the limit on a unit's text, so a file may be larger than that.
const LARGEST_FILE: usize = 16 * limits::UNIT_TEXT;

/// The parsed file; `None` if there is none.
pub fn read(path: &Path) -> Result<Option<UnitFile>> {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= LARGEST_FILE,
        "the file is too large: a unit's text is limited to {} KiB",
        limits::UNIT_TEXT / 1024
    );
    UnitFile::parse(&bytes)
        .map(Some)
        .map_err(|error| match error.line {
            Some(line) => anyhow!("{}:{line}: {error}", path.display()),
            None => error.into(),
        })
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
