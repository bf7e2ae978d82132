//! The keys that say how many instances there are, how they are updated, and what they bring.

use super::section::{FILE, INSTANCES, READY_SEC, Section, UPDATE_BATCH};
use crate::limits;
use std::time::Duration;

/// A change to these alone restarts nothing.
pub const SOFT_KEYS: [&str; 4] = ["Instances", "Spread", "UpdateBatch", "ReadySec"];

const LONGEST_READY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpdateRules {
    pub instances: Option<u32>,
    /// How many instances a rollout changes at once.
    pub batch: usize,
    /// How long a unit must stay active to count as ready.
    pub ready: Duration,
    /// Paths within the directory, as written.
    pub files: Vec<String>,
}

impl Default for UpdateRules {
    fn default() -> Self {
        Self {
            instances: None,
            batch: 1,
            ready: Duration::from_secs(5),
            files: Vec::new(),
        }
    }
}

impl UpdateRules {
    /// Also returns the first bad value, for which the default stands.
    pub(super) fn read(section: &Section) -> (Self, Option<String>) {
        let (mut rules, mut faults) = (Self::default(), Vec::new());
        let mut bad = |key: &str, value: &str, fix: &str| {
            faults.push(format!("invalid {key} value {value:?}; {fix}"))
        };
        if let Some(value) = section.items(INSTANCES).pop() {
            match value
                .parse()
                .ok()
                .filter(|count| *count <= limits::INSTANCES)
            {
                Some(count) => rules.instances = Some(count),
                None => bad(
                    "Instances",
                    &value,
                    &format!("use a number from 0 to {}", limits::INSTANCES),
                ),
            }
        }
        if let Some(value) = section.items(UPDATE_BATCH).pop() {
            match value.parse().ok().filter(|batch| *batch > 0) {
                Some(batch) => rules.batch = batch,
                None => bad("UpdateBatch", &value, "use a number from 1 up"),
            }
        }
        if let Some(value) = section.items(READY_SEC).pop() {
            match time_span(&value).filter(|time| *time <= LONGEST_READY) {
                Some(time) => rules.ready = time,
                None => bad(
                    "ReadySec",
                    &value,
                    "use a time of up to an hour, such as 5, 500ms or 1min 30s",
                ),
            }
        }
        // The name is the same for every instance, so specifiers are not expanded in it.
        for path in (Section {
            name: None,
            ..*section
        })
        .items(FILE)
        {
            let name = Self::credential(&path);
            let inside = !path.starts_with('/') && path.split('/').all(|part| part != "..");
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            if path.is_empty() {
                rules.files.clear();
            } else if !inside {
                bad("File", &path, "use a path within the directory");
            } else if !(1..=200).contains(&name.len()) || name == "." || !name.chars().all(plain) {
                bad(
                    "File",
                    &path,
                    "name the file with letters, digits, '-', '_' and '.' only",
                );
            } else if rules
                .files
                .iter()
                .any(|other| *other != path && Self::credential(other) == name)
            {
                bad("File", &path, "another file has the same name; rename one");
            } else {
                rules.files.push(path);
            }
        }
        (rules, faults.into_iter().next())
    }

    /// The name that a service finds a `File=` under, in `$CREDENTIALS_DIRECTORY`.
    pub fn credential(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
}

/// systemd's time spans, from milliseconds to hours.
fn time_span(text: &str) -> Option<Duration> {
    let (mut rest, mut seconds) = (text.trim(), None);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(rest.len()),
        );
        let after = after.trim_start();
        let (unit, after) = after.split_at(
            after
                .find(|c: char| !c.is_ascii_alphabetic())
                .unwrap_or(after.len()),
        );
        let scale = match unit {
            "ms" | "msec" => 0.001,
            "" | "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            _ => return None,
        };
        *seconds.get_or_insert(0.0) += number.parse::<f64>().ok()? * scale;
        rest = after.trim_start();
    }
    Duration::try_from_secs_f64(seconds?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_spans_read_as_in_systemd() {
        for (text, ms) in [
            ("5", 5000),
            ("0", 0),
            ("1.5s", 1500),
            ("500ms", 500),
            ("1min 30 s", 90_000),
        ] {
            assert_eq!(time_span(text), Some(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "soon", "-1", "5 parsecs", "1,5"] {
            assert_eq!(time_span(text), None, "{text}");
        }
    }
}
