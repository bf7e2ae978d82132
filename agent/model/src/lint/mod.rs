//! Mistakes in unit files that systemd and fleet accept in silence, or refuse only later.
//!
//! [`check`] finds those that fail `lint`. A *note* is about files that work, and fails nothing
//! unless the user asks for that.

mod file;
mod layout;
mod lines;
mod notes;
mod units;

pub use lines::{dropped_lines, faulty_line, line_notes};
pub use notes::unit_notes;
pub use units::KINDS;

use crate::UnitName;
use crate::quadlet::Kind;
use serde::Serialize;
use std::fmt::Display;

/// A unit file or a drop-in.
#[derive(Clone, Debug)]
pub struct Source {
    /// What findings call it. A unit's drop-ins apply in the order of these.
    pub file: String,
    pub unit: UnitName,
    pub is_drop_in: bool,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: Option<usize>,
    /// A name for the kind of mistake, which stays the same from release to release.
    pub check: &'static str,
    pub message: String,
}

/// Judges the files of one directory, which are taken to be all of fleet's units.
pub fn check(sources: &[Source]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut files: Vec<_> = sources
        .iter()
        .map(|source| file::check(source, &mut findings))
        .collect();
    files.retain(|it| it.source.quadlet().is_none_or(Kind::is_unit));
    units::check(&files, &mut findings);
    findings.sort();
    findings.dedup();
    findings
}

impl Source {
    fn quadlet(&self) -> Option<Kind> {
        Kind::of_path(&self.file)
    }

    fn finding(&self, line: Option<usize>, check: &'static str, message: String) -> Finding {
        Finding::new(&self.file, line, check, message)
    }
}

impl Finding {
    pub fn new(
        file: impl Display,
        line: Option<usize>,
        check: &'static str,
        message: String,
    ) -> Self {
        Self {
            file: file.to_string(),
            line,
            check,
            message,
        }
    }

    /// `FILE` or `FILE:LINE`.
    pub fn place(&self) -> String {
        match self.line {
            Some(line) => format!("{}:{line}", self.file),
            None => self.file.clone(),
        }
    }
}
