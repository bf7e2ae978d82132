//! What an import has found in its source, and what it passes over.

use fleet_model::{Warning, backup};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub units: Vec<backup::Unit>,
    pub machines: Vec<backup::Machine>,
    pub secrets: Option<fleet_model::secret::records::Exported>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<Warning>,
    /// It is a live fleet 1.0 that has machines, and has not been frozen.
    pub engine_runs: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Skipped {
    pub what: String,
    pub why: String,
    /// Something is lost that the source had in force.
    pub matters: bool,
}

impl Source {
    pub fn skip(&mut self, what: impl ToString, why: impl ToString, matters: bool) {
        self.skipped.push(Skipped {
            what: what.to_string(),
            why: why.to_string(),
            matters,
        });
    }
}
