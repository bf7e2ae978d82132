//! The file in which the machine remembers the store that it belongs to.

use crate::log::{self, Topic};
use crate::schema::format_of;
use fleet_generator::write_atomically;
use fleet_protocol::member::Remembered;
use std::io::{self, ErrorKind};
use std::path::Path;

pub fn load(path: &Path) -> io::Result<Remembered> {
    let bytes = std::fs::read(path);
    if let Ok(bytes) = &bytes
        && let Some(format) = format_of(bytes).filter(|format| *format > Remembered::FORMAT)
    {
        let path = path.display();
        let message = format!("{path} has the newer format {format}; upgrade fleet-node");
        return Err(io::Error::new(ErrorKind::Unsupported, message));
    }
    let read = bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    Ok(read.unwrap_or_else(|error| {
        // A machine that holds units and remembers nothing goes on hold, which is safe.
        if error.kind() != ErrorKind::NotFound {
            let message = format_args!("ignoring {}: {error}", path.display());
            log::warning(Topic::Agent, message).send();
        }
        Remembered::default()
    }))
}

pub fn save(path: &Path, remembered: &Remembered) -> io::Result<()> {
    write_atomically(path, &serde_json::to_vec(remembered)?, 0o600)
}

#[cfg(test)]
mod tests;
