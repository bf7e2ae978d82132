//! What there is to say about a directory.

use super::variables::{self, Fault, Replaced};
use fleet_model::lint::Finding;
use std::collections::BTreeSet;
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

    /// The text, after refusing the file for each fault of its variables.
    pub fn take<T>(&mut self, path: &Path, replaced: Replaced<T>) -> T {
        for Fault { line, message } in replaced.faults {
            self.refuse(path, line, variables::CHECK, message);
        }
        replaced.text
    }

    /// Any other finding may only follow from a variable's fault, and so waits until that is mended.
    pub fn put_variables_first(&mut self) {
        let own = self
            .refusals
            .iter()
            .filter(|it| it.check == variables::CHECK);
        let own = BTreeSet::from_iter(own.cloned());
        if !own.is_empty() {
            *self = Self {
                refusals: Vec::from_iter(own),
                ..Self::default()
            };
        }
    }

    pub fn ignore(&mut self, path: &Path, advice: &str) {
        let (file, message) = (path.display(), format!("apply ignores it; {advice}"));
        self.warnings.push(format!("{file} is ignored; {advice}"));
        (self.ignored).push(Finding::new(file, None, "ignored", message));
    }
}
