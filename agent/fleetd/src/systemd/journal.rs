//! The starts that systemd has forgotten. It drops a unit that has finished and that nothing needs,
//! timestamps and all, which leaves only its journal entries.

use fleet_model::UnitName;
use fleet_planner::Time;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

/// `SD_MESSAGE_UNIT_STARTED`: a start job has succeeded.
const STARTED: &str = "MESSAGE_ID=39f53479d3a045ac8e11786248231fbf";
/// Keeps a command line well below the kernel's limit.
const NAMES_AT_ONCE: usize = 400;

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "UNIT")]
    unit: UnitName,
    #[serde(rename = "__MONOTONIC_TIMESTAMP")]
    microseconds: String,
}

/// When each unit last started in this boot. Those with no such entry are left out.
pub fn last_starts(names: &[&UnitName]) -> io::Result<BTreeMap<UnitName, Time>> {
    let mut starts = BTreeMap::new();
    for names in names.chunks(NAMES_AT_ONCE) {
        let mut journalctl = Command::new("journalctl")
            .args(["--boot", "--output=json", "--output-fields=UNIT"])
            .args(["_PID=1", STARTED])
            .args(names.iter().map(|name| format!("UNIT={name}")))
            // systemd's tools report their exit there, as if they were the service.
            .env_remove("NOTIFY_SOCKET")
            .stdout(Stdio::piped())
            .spawn()?;
        if let Some(output) = journalctl.stdout.take() {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            starts.extend(lines.filter_map(|line| parse(&line)));
        }
        journalctl.wait()?;
    }
    Ok(starts)
}

fn parse(line: &str) -> Option<(UnitName, Time)> {
    let entry: Entry = serde_json::from_str(line).ok()?;
    let at = Time::from_micros(entry.microseconds.parse().ok()?);
    Some((entry.unit, at))
}
