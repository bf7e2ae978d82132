//! Which units have a file in a directory.

use crate::UnitName;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

/// Up to this many looks at single files cost less than a listing of a unit directory.
const FEW: usize = 16;

/// The names in the directory, which need not exist. With `wanted`, others may be left out.
pub fn names_in(directory: &Path, wanted: Option<&[UnitName]>) -> Vec<OsString> {
    match wanted.filter(|it| it.len() <= FEW) {
        Some(few) => {
            let is_there = |name: &&UnitName| directory.join(name).symlink_metadata().is_ok();
            let found = few.iter().filter(is_there);
            found.map(|name| name.as_str().into()).collect()
        }
        None => {
            let files = fs::read_dir(directory).into_iter().flatten().flatten();
            files.map(|file| file.file_name()).collect()
        }
    }
}
