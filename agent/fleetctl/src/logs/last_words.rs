//! What a failed program said last. systemd adds several lines to each failure and each restart,
//! which would crowd that out of the end of the log.

use crate::client::Client;
use crate::out;
use fleet_model::api::Explained;
use fleet_model::logs::{self, Line, Request};
use fleet_model::{MachineId, Reason, UnitName};
use std::collections::BTreeSet;

/// Lines that are read beyond those to be shown, to look past systemd's.
const MARGIN: usize = 100;
const START_LINES: usize = 10;
/// The journal's priority.
const WARNING: u8 = 4;
/// Complaints that came longer before the last are taken to be about an earlier file.
const LOAD_US: u64 = 1_000_000;

pub struct LastWords<'a> {
    pub program: Vec<&'a Line>,
    /// systemd's lines, and the agent's.
    pub system: Vec<&'a Line>,
}

/// For a log from which to show `lines`.
pub fn request(unit: &UnitName, machine: &MachineId, lines: usize) -> Request {
    let lines = logs::LINES.min(lines + MARGIN);
    Request::last(unit.clone(), machine.clone(), lines)
}

pub fn tail<T>(all: &[T], count: usize) -> &[T] {
    &all[all.len().saturating_sub(count)..]
}

/// The lines to go with the report of a start that has failed. It is whole without them.
pub fn of_failed_start(client: &Client, unit: &UnitName, why: &Explained) -> Vec<String> {
    let is_logged = matches!(
        why.reason,
        Reason::NotLoaded { .. }
            | Reason::Failed { .. }
            | Reason::RunFailed { .. }
            | Reason::CheckFailed { .. }
            | Reason::NotReadyInTime { .. }
    );
    let Some(machine) = why.machine.as_ref().filter(|_| is_logged) else {
        return Vec::new();
    };
    let log = client.logs(&request(unit, machine, START_LINES));
    let log = log.map_err(out::debug).unwrap_or_default().lines;
    LastWords::about(Some(&why.reason), &log, START_LINES)
        .indented()
        .collect()
}

impl<'a> LastWords<'a> {
    /// Those that bear on this trouble.
    pub fn about(reason: Option<&Reason>, log: &'a [Line], lines: usize) -> Self {
        match reason {
            Some(Reason::NotLoaded { .. }) => Self::of_load(log, lines),
            _ => Self::of(log, lines),
        }
    }

    /// No program of this version has run, and systemd complains anew whenever it reads the file.
    fn of_load(log: &'a [Line], lines: usize) -> Self {
        let is_complaint =
            |it: &&Line| is_systemds(it) && it.priority.is_some_and(|it| it <= WARNING);
        let complaints = || log.iter().rev().filter(is_complaint);
        let since = complaints()
            .next()
            .map_or(0, |last| last.time_us.saturating_sub(LOAD_US));
        let mut said = BTreeSet::new();
        let new = complaints().filter(|line| line.time_us >= since && said.insert(&line.message));
        let mut system = Vec::from_iter(new.take(lines));
        system.reverse();
        Self {
            program: Vec::new(),
            system,
        }
    }

    /// At most `lines` in all, of which the program may have two thirds or more.
    fn of(log: &'a [Line], lines: usize) -> Self {
        let log = &log[last_asked_start(log)..];
        let program = Vec::from_iter(log.iter().filter(|line| is_programs(line)));
        // The system's account of the run that spoke last, and of any since.
        let spoken = log.iter().rposition(is_programs).unwrap_or(0);
        let started = log[..spoken].iter().rposition(is_start);
        let since = &log[started.map_or(0, |index| index + 1)..];
        let system = Vec::from_iter(since.iter().filter(|line| !is_programs(line)));
        let program = tail(&program, lines - system.len().min(lines / 3)).to_vec();
        let system = tail(&system, lines - program.len()).to_vec();
        Self { program, system }
    }

    pub fn indented(self) -> impl Iterator<Item = String> {
        let lines = self.program.into_iter().chain(self.system);
        lines.map(|line| format!("  {line}"))
    }
}

fn is_programs(line: &Line) -> bool {
    !is_systemds(line) && line.identifier != "fleetd"
}

fn is_systemds(line: &Line) -> bool {
    line.pid == Some(1)
}

fn is_start(line: &Line) -> bool {
    is_systemds(line)
        && ["Starting ", "Started "]
            .iter()
            .any(|it| line.message.starts_with(it))
}

/// Where the last start begins that was no restart by `Restart=`. What came before may be the
/// words of another version.
fn last_asked_start(log: &[Line]) -> usize {
    let (mut begins, mut is_restart, mut previous) = (0, false, None::<(usize, &Line)>);
    for (index, line) in log.iter().enumerate().filter(|(_, it)| is_systemds(it)) {
        is_restart |= line.message.contains(": Scheduled restart job");
        // A program's first lines may reach the journal before systemd's word of its start.
        if let Some((at, _)) = previous.filter(|(_, it)| is_start(line) && !is_start(it))
            && !std::mem::take(&mut is_restart)
        {
            begins = at + 1;
        }
        is_restart &= !line.message.ends_with("repeated too quickly.");
        previous = Some((index, line));
    }
    begins
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The program's lines are in lower case, and the agent's is `placed`.
    fn words(log: &str, lines: usize) -> String {
        let line = |message: &str| Line {
            pid: Some(if message.starts_with(char::is_lowercase) {
                7
            } else {
                1
            }),
            identifier: if message == "placed" { "fleetd" } else { "" }.into(),
            message: message.replace("Again", "U: Scheduled restart job"),
            ..Line::default()
        };
        let log = Vec::from_iter(log.split(", ").map(line));
        let LastWords { program, system } = LastWords::of(&log, lines);
        Vec::from_iter(program.iter().chain(&system).map(|it| &*it.message)).join(", ")
    }

    #[test]
    fn the_program_comes_first_and_systemd_has_the_room_that_is_left() {
        let crashes =
            "Started u, a, Exited, Again, Stopped u, Started u, b, Exited, Failed, Gave up";
        assert_eq!(words(crashes, 10), "a, b, Exited, Failed, Gave up");
        assert_eq!(words(crashes, 3), "a, b, Gave up");
        assert_eq!(words(crashes, 1), "b");
        assert_eq!(words("Started u, a, Exited, placed", 1), "a");
        assert_eq!(words("Started u, Exited, late", 5), "late, Exited");
        assert_eq!(
            words("Starting u, a, Started u, b, Exited", 5),
            "a, b, Exited"
        );
    }

    #[test]
    fn a_refused_file_gets_only_its_own_complaints_and_each_once() {
        let line = |(ms, pid, priority, message): (u64, _, _, &str)| Line {
            time_us: ms * 1000,
            pid: Some(pid),
            priority: Some(priority),
            message: message.into(),
            ..Line::default()
        };
        let log = [
            (1000, 1, 4, "An earlier mistake"),
            (5000, 7, 3, "bye"),
            (5001, 1, 6, "Closed"),
            (5002, 1, 4, "Unknown key"),
            (5002, 1, 3, "Refusing"),
            (5003, 1, 4, "Unknown key"),
            (5003, 1, 3, "Refusing"),
        ]
        .map(line);
        let LastWords { program, system } = LastWords::of_load(&log, 9);
        let said = Vec::from_iter(program.iter().chain(&system).map(|it| &*it.message));
        assert_eq!(said, ["Unknown key", "Refusing"]);
    }

    #[test]
    fn an_earlier_version_is_not_quoted() {
        let old = "Started u, fine, Stopping u, bye, Stopped u";
        assert_eq!(
            words(&format!("{old}, Started u, Exited"), 9),
            "Started u, Exited"
        );
        assert_eq!(
            words(&format!("{old}, early, Started u, Exited"), 9),
            "early, Started u, Exited"
        );
        let gave_up = "Started u, a, Exited, Again, Start request repeated too quickly.";
        assert_eq!(
            words(&format!("{gave_up}, Started u, b, Exited"), 9),
            "b, Exited"
        );
    }
}
