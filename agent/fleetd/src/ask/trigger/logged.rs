//! The end of a run that no agent saw. systemd forgets a unit that has finished, so only the
//! journal still has it.

use super::course::{self, Exit};
use crate::ask::journal::{journalctl, since};
use fleet_model::UnitName;
use fleet_model::trigger::{End, Run};
use nix::libc::{CLD_DUMPED, CLD_EXITED, CLD_KILLED};
use serde::Deserialize;

/// `SD_MESSAGE_UNIT_SUCCESS` and `SD_MESSAGE_UNIT_SKIPPED`.
const SUCCEEDED: &str = "7ad2d189f7e94e70a38c781354912448";
const SKIPPED: &str = "0e4284a0caca4bfc81c0bb6786972673";

/// One of systemd's own entries about the unit.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Entry {
    message_id: String,
    job_id: String,
    job_type: String,
    job_result: String,
    unit_result: String,
    command: String,
    exit_code: String,
    exit_status: String,
}

/// `None` if the run has not ended, or the journal does not say so.
pub fn end(unit: &UnitName, run: &Run) -> Option<End> {
    sync();
    let mut command = journalctl();
    command.args(["--boot", "--output=json", &since(run.since_us)]);
    let output = command.args(["_PID=1", &format!("UNIT={unit}")]).output();
    first_end(&String::from_utf8_lossy(&output.ok()?.stdout), run.job)
}

/// Returns once the journal has what was logged before. Without it, the last lines may be missing.
pub fn sync() {
    let _ = journalctl().arg("--sync").output();
}

fn first_end(entries: &str, job: u32) -> Option<End> {
    let (mut exit, job) = (Exit::default(), job.to_string());
    let entries = entries.lines().map(serde_json::from_str::<Entry>);
    for entry in entries.flatten() {
        if entry.command == "ExecStart" {
            exit.status = entry.exit_status.parse().unwrap_or_default();
            exit.code = match entry.exit_code.as_str() {
                "exited" => CLD_EXITED,
                "dumped" => CLD_DUMPED,
                _ => CLD_KILLED,
            };
        } else if entry.job_type == "stop" {
            return Some(course::stopped());
        } else if !entry.unit_result.is_empty() {
            exit.result = entry.unit_result;
            return Some(exit.end());
        } else if entry.message_id == SUCCEEDED {
            return Some(End::Succeeded);
        } else if entry.message_id == SKIPPED {
            return Some(End::Skipped);
        } else if entry.job_id == job && !["", "done"].contains(&entry.job_result.as_str()) {
            return Some(course::not_run(&entry.job_result));
        }
    }
    None
}
