//! What there is to say about a directory.

use fleet_model::lint::Finding;
use std::fmt::Display;
use std::path::Path;

#[derive(Debug, Default)]
pub struct Report {
    /// With one of these, nothing is applied.
    pub refusals: Vec<Finding>,
    /// Lines for `apply`. With one of these, `--prune` destroys nothing without `--force`.
    pub warnings: Vec<String>,
    /// The entries that `warnings` call ignored, as `lint` tells of them.
    pub ignored: Vec<Finding>,
    /// These stop nothing without `--strict`.
    pub notes: Vec<Finding>,
}

impl Report {
    pub fn refuse(
        &mut self,
        path: &Path,
        line: Option<usize>,
        check: &'static str,
        why: impl Display,
    ) {
        let finding = Finding::new(path.display(), line, check, format!("{why:#}"));
        self.refusals.push(finding);
    }

    pub fn ignore(&mut self, path: &Path, advice: &str) {
        let (file, message) = (path.display(), format!("apply ignores it; {advice}"));
        self.warnings.push(format!("{file} is ignored; {advice}"));
        (self.ignored).push(Finding::new(file, None, "ignored", message));
    }
}
