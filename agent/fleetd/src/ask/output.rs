//! The files in which a one-off command leaves its output and its exit status.

use crate::shared::Shared;
use fleet_model::run::{Bytes, DIRECTORY, End, OUTPUT_BYTES, Output, Request};
use fleet_model::{Progress, UnitName};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Of each stream in one answer. Both, in base64, fit [`super::ANSWER_BYTES`].
const CHUNK: u64 = 256 * 1024;
/// Between looks at the files, while a client waits.
const PAUSE: Duration = Duration::from_millis(25);

pub fn read(shared: &Shared, request: &Request, wait: Duration) -> Result<Output, String> {
    let deadline = Instant::now() + wait;
    loop {
        let output = look(shared, request)
            .map_err(|error| format!("cannot read the output in {DIRECTORY}: {error}"))?;
        let empty = output.stdout.0.is_empty() && output.stderr.0.is_empty();
        if !empty || output.end.is_some() || Instant::now() >= deadline {
            return Ok(output);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Reads in the reverse of the order of writing, so that an end never hides output.
fn look(shared: &Shared, request: &Request) -> io::Result<Output> {
    let path = |suffix| file(&request.unit, suffix);
    let status = shared.local().units.get(&request.unit).cloned();
    let over = match status {
        Some(status) => !matches!(status.progress, Progress::Working(_)) && status.has_ended(),
        // An agent that has just started lists no unit yet.
        None => !path("out").exists(),
    };
    let end = end(&chunk(&path("end"), 0)?).or(over.then_some(End::Lost));
    if is_flooded(&request.unit) {
        let end = Some(End::Flooded);
        return Ok(Output {
            end,
            ..Output::default()
        });
    }
    let stdout = chunk(&path("out"), request.stdout)?;
    let stderr = chunk(&path("err"), request.stderr)?;
    let more = stdout.len().max(stderr.len()) as u64 == CHUNK;
    Ok(Output {
        stdout: Bytes(stdout),
        stderr: Bytes(stderr),
        end: end.filter(|_| !more),
    })
}

pub fn is_flooded(unit: &UnitName) -> bool {
    let size = |suffix| fs::metadata(file(unit, suffix)).map_or(0, |file| file.len());
    size("out") + size("err") > OUTPUT_BYTES
}

fn file(unit: &UnitName, suffix: &str) -> PathBuf {
    format!("{DIRECTORY}/{unit}.{suffix}").into()
}

fn chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        opened => {
            let mut file = opened?;
            file.seek(SeekFrom::Start(offset))?;
            file.take(CHUNK).read_to_end(&mut bytes)?;
        }
    }
    Ok(bytes)
}

/// From systemd's `$EXIT_CODE $EXIT_STATUS`, once the line is whole.
fn end(line: &[u8]) -> Option<End> {
    let line = str::from_utf8(line).ok()?.strip_suffix('\n')?;
    let signal = |name| Some(format!("SIG{name}").parse::<Signal>().ok()? as u8);
    let end = match line.split_once(' ') {
        Some(("exited", code)) => code.parse().ok().map(End::Exited),
        Some(("killed" | "dumped", name)) => signal(name).map(End::Killed),
        _ => None,
    };
    Some(end.unwrap_or(End::Lost))
}

/// Removes the files of units that the machine no longer has. What stays gets another try.
pub fn sweep(directory: &Path, is_here: impl Fn(&UnitName) -> bool) {
    for file in fs::read_dir(directory).into_iter().flatten().flatten() {
        let path = file.path();
        let unit = path
            .file_stem()
            .and_then(|stem| stem.to_str()?.parse().ok());
        if unit.is_some_and(|unit| !is_here(&unit)) {
            let _ = fs::remove_file(path);
        }
    }
}
