//! Opens the gate of a job with `RunOnce=` for one run by hand. No other job looks at that gate.

use fleet_model::UnitName;
use fleet_planner::converge::ONCE_DIR;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// It has no path if the gate was open already. The next agent shuts one that a crash left open.
pub struct Permit(Option<PathBuf>);

impl Permit {
    pub fn new(unit: &UnitName) -> Result<Self, String> {
        let path = Path::new(ONCE_DIR).join(unit);
        match File::create_new(&path) {
            Ok(_) => Ok(Self(Some(path))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Self(None)),
            Err(error) => Err(format!("cannot create {}: {error}", path.display())),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
