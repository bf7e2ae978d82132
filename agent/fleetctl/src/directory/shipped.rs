//! Adds to a unit what its `File=`, `Config=` and `Artifact=` name.

use super::Variables;
use super::report::Report;
use anyhow::{Context, Result, ensure};
use fleet_model::artifact::Sha256;
use fleet_model::{Content, FileBytes, Shipped, UnitName, UpdateRules, limits};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct Shipper<'a> {
    pub directory: &'a Path,
    pub variables: &'a Variables,
    /// Where each path that has been named is on the disk.
    pub found: BTreeMap<String, PathBuf>,
}

impl Shipper<'_> {
    /// Also for the drop-ins of single instances. An artifact is only found:
    /// [`Directory::units`](super::Directory::units) says what stands for it.
    pub fn add_to(
        &mut self,
        name: &UnitName,
        mut content: Content,
        report: &mut Report,
    ) -> Result<Content> {
        let (named, extras) = (Shipped::of_content(name, &content), &mut content.extras);
        for (key, paths, files) in [
            ("Config", named.configs, &mut extras.configs),
            ("File", named.files, &mut extras.files),
        ] {
            for path in paths {
                let full = self.find(&path).with_context(|| format!("{key}={path}"))?;
                let mut bytes = read(&full).with_context(|| format!("{key}={path}"))?;
                // One that is too large has been cut off, and must not come to fit.
                if key == "Config" && bytes.len() <= limits::FILE {
                    bytes = report.take(&full, self.variables.in_config(&bytes));
                }
                let name = UpdateRules::credential(&path).to_owned();
                ensure!(
                    files.insert(name, FileBytes::new(&bytes)).is_none(),
                    "{key}={path}: another file has the same name; rename one"
                );
            }
        }
        for path in named.artifacts {
            let full = self
                .find(&path)
                .with_context(|| format!("Artifact={path}"))?;
            ensure!(
                full.is_file() || full.is_dir(),
                "Artifact={path}: {} is no file or folder; build it first",
                full.display()
            );
            extras.artifacts.insert(path, Sha256([0; 32]));
        }
        Ok(content)
    }

    fn find(&mut self, path: &str) -> Result<PathBuf> {
        let named = self.variables.find(self.directory, Path::new(path))?;
        let full = match named.exists() {
            true => named,
            false => self.variables.follow(&named)?,
        };
        self.found.insert(path.to_owned(), full.clone());
        Ok(full)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    ensure!(path.is_file(), "{} is not a file", path.display());
    let mut bytes = Vec::new();
    (File::open(path)?.take(limits::FILE as u64 + 1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
