//! Reads one unit file or drop-in, up to a limit.

use anyhow::{Result, ensure};
use fleet_model::limits;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

/// Comments do not count towards the limit on a unit's text, so a file may be larger than that.
const LARGEST_FILE: usize = 16 * limits::UNIT_TEXT;

/// `None` if there is no such file.
pub fn read_unit_bytes(path: &Path) -> Result<Option<Vec<u8>>> {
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
    Ok(Some(bytes))
}
