//! Prints a line of a journal that an agent has read, much as journalctl would.

use crate::format::{self, Tone, timestamp};
use anyhow::Result;
use fleet_model::logs::Line;
use fleet_model::why::NamedMachine;
use serde_json::json;
use std::time::Duration;

/// `mode` is one of journalctl's.
pub fn print(machine: &NamedMachine, line: &Line, with_unit: bool, mode: &str) -> Result<()> {
    if mode == "json" {
        // journalctl's own names and types, so that one program reads both.
        return format::json_line(&json!({
            "__REALTIME_TIMESTAMP": line.time_us.to_string(),
            "_MACHINE_ID": machine.id,
            "_HOSTNAME": machine.hostname,
            "_PID": line.pid.map(|pid| pid.to_string()),
            "UNIT": line.unit,
            "SYSLOG_IDENTIFIER": line.identifier,
            "PRIORITY": line.priority.map(|level| level.to_string()),
            "MESSAGE": line.message,
        }));
    }
    let time = timestamp(
        Duration::from_micros(line.time_us),
        mode.ends_with("precise"),
    );
    let place = Some(machine.hostname.as_str()).filter(|name| !name.is_empty());
    let place = place.unwrap_or(machine.id.short());
    let (head, text) = match mode {
        "cat" => (String::new(), line.message.clone()),
        _ if with_unit => (format!("{time} {place} {} ", line.unit), line.to_string()),
        _ => (format!("{time} {place} "), line.to_string()),
    };
    let tone = match line.priority {
        Some(..=3) => Tone::Bad,
        Some(4) => Tone::Warning,
        _ => Tone::Plain,
    };
    for piece in text.replace('\t', "        ").split('\n') {
        format::line(&head, tone, piece, "");
    }
    Ok(())
}
