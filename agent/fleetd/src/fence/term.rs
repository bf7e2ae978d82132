//! The file that says how long fenced units may run. Format 1.

use anyhow::{Context, ensure};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

/// The file has a directory to itself, so that a watch on it wakes for nothing else.
pub(super) const DIR: &str = "/run/fleet/fence";
const FILE: &str = "term";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Term {
    /// On `CLOCK_MONOTONIC`.
    pub deadline: Duration,
    pub grace: Duration,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    term: T,
}

/// Lets fenced units run until `deadline` on `CLOCK_MONOTONIC`, and stop for `grace` after it.
pub fn extend(deadline: Duration, grace: Duration) -> io::Result<()> {
    Term { deadline, grace }.write(Path::new(DIR))
}

pub(super) fn now() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}

impl Term {
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        let read = || {
            let file: Versioned<serde_json::Value> = serde_json::from_slice(&fs::read(&path)?)?;
            ensure!(file.format == FORMAT, "it has format {}", file.format);
            Ok(serde_json::from_value(file.term)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(self, dir: &Path) -> io::Result<()> {
        let text = serde_json::to_vec(&Versioned {
            format: FORMAT,
            term: self,
        })?;
        fleet_generator::write_atomically(&dir.join(FILE), &text, 0o644)
    }

    /// When to kill, if the lease unit is found to have ended at `now`. Counting from the deadline
    /// keeps a slow start of the enforcer from adding to the grace.
    pub fn kill_at(self, now: Duration) -> Duration {
        self.deadline.min(now).saturating_add(self.grace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Term = Term {
        deadline: Duration::new(100, 5),
        grace: Duration::from_secs(10),
    };

    #[test]
    fn format_1_is_written_and_read() {
        let dir = tempfile::tempdir().unwrap();
        TERM.write(dir.path()).unwrap();
        assert_eq!(
            fs::read_to_string(dir.path().join(FILE)).unwrap(),
            r#"{"format":1,"term":{"deadline":{"secs":100,"nanos":5},"grace":{"secs":10,"nanos":0}}}"#
        );
        assert_eq!(Term::read(dir.path()).unwrap(), TERM);
    }

    #[test]
    fn another_format_is_named() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), r#"{"format":2,"term":7}"#).unwrap();
        let error = Term::read(dir.path()).unwrap_err();
        assert!(format!("{error:#}").ends_with("it has format 2"));
    }

    #[test]
    fn the_grace_runs_from_the_deadline_or_from_an_earlier_end() {
        let secs = Duration::from_secs;
        assert_eq!(TERM.kill_at(secs(103)), Duration::new(110, 5));
        assert_eq!(TERM.kill_at(secs(50)), secs(60));
    }
}
