//! Reads local unit files.

use anyhow::{Result, anyhow, ensure};
use fleet_model::{UnitFile, limits};
use std::io::{ErrorKind, Read};
use std::{fs::File, path::Path};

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
