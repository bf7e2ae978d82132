//! The settings of a check that change while it runs.
//!
//! A restart of the check would take its copy out of traffic. So it looks for them in its own unit
//! file, which systemd's reload rewrites together with the limit of its stop.

use super::Rules;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// Begins the line of the unit file that has them, as options.
const KEY: &str = "X-Tuning=";
/// The default of `LingerSec=`.
const LINGER: Duration = Duration::from_secs(30);
/// The default of `CheckTimeoutSec=`.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub rules: Rules,
    pub timeout: Duration,
    pub linger: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            timeout: TIMEOUT,
            linger: LINGER,
        }
    }
}

impl Tuning {
    /// Says whether it has changed. During a reload the file is missing or partial, and a newer
    /// release may write options that this one lacks. Neither changes anything.
    pub fn follow(&mut self, unit_file: Option<&Path>) -> bool {
        let text = unit_file.and_then(|path| fs::read_to_string(path).ok());
        let new = text.as_deref().and_then(Self::read);
        new.is_some_and(|new| std::mem::replace(self, new) != new)
    }

    fn read(text: &str) -> Option<Self> {
        let mut lines = text.split_inclusive('\n');
        let options = lines.find_map(|line| line.strip_prefix(KEY)?.strip_suffix('\n'))?;
        crate::args::tuning(options).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_line_of_known_options_counts() {
        let linger = |text| Tuning::read(text).map(|it| it.linger.as_millis());
        assert_eq!(linger("[Service]\nX-Tuning=--linger 5000\n"), Some(5000));
        assert_eq!(linger("[Service]\nX-Tuning=--linger 5"), None);
        assert_eq!(linger("X-Tuning=--linger 5000 --newer\n"), None);
    }
}
