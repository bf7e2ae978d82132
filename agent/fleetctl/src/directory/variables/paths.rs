//! Finds files by the names that they have once their variables are replaced.

use super::Variables;
use anyhow::{Result, bail, ensure};
use std::ffi::OsStr;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// As in Linux. Links may go round in a circle.
const LONGEST_CHAIN: usize = 40;

impl Variables {
    /// The path below `directory` whose parts come to those of `path`. It need not exist.
    pub fn find(&self, directory: &Path, path: &Path) -> Result<PathBuf> {
        if self.0.is_none() {
            return Ok(directory.join(path));
        }
        let mut found = directory.to_owned();
        for part in path.components() {
            let Component::Normal(name) = part else {
                found.push(part);
                continue;
            };
            match &self.namesakes(&found, name)[..] {
                [] => found.push(name),
                [only] => found.push(only),
                [one, other, ..] => bail!(
                    "{one} and {other} both come to the name {}; remove or rename one",
                    name.display()
                ),
            }
        }
        Ok(found)
    }

    fn namesakes(&self, folder: &Path, name: &OsStr) -> Vec<String> {
        let entries = fs::read_dir(Path::new(".").join(folder)).into_iter();
        let names = entries.flatten().flatten();
        let names = names.filter_map(|it| it.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|it| *self.in_name(it).text == *name));
        names.sort();
        names
    }

    /// Where the link leads first. `None` if it is no link.
    pub fn target(&self, link: &Path) -> Result<Option<PathBuf>> {
        let (Ok(written), Some(directory)) = (fs::read_link(link), link.parent()) else {
            return Ok(None);
        };
        if self.0.is_none() {
            return Ok(Some(directory.join(written)));
        }
        let mut target = PathBuf::new();
        for part in &written {
            let Some(name) = part.to_str().map(|it| self.in_name(it)) else {
                target.push(part);
                continue;
            };
            let faults = Vec::from_iter(name.faults.into_iter().map(|it| it.message));
            ensure!(faults.is_empty(), "in its target, {}", faults.join("; "));
            target.push(name.text);
        }
        self.find(directory, &target).map(Some)
    }

    /// The file at the end of the links from `path`, whose targets may have variables.
    pub fn follow(&self, path: &Path) -> Result<PathBuf> {
        let mut at = path.to_owned();
        for _ in 0..LONGEST_CHAIN {
            // A link to /dev/null is a mask, which shows only as long as it is a link.
            match self.target(&at)?.filter(|_| self.0.is_some()) {
                Some(next) if next != Path::new("/dev/null") => at = next,
                _ => break,
            }
        }
        Ok(at)
    }
}
