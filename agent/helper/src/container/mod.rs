//! `fleet-helper container`: has Podman convert a Quadlet file, and pull its image.
//!
//! It reads a [`Conversion`] and writes a [`Converted`], both in JSON.

mod convert;
mod pull;

use fleet_model::quadlet::{Conversion, Converted, GENERATORS};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Output, Stdio};

/// Podman's generator, if this machine has it. One that is masked counts as absent.
pub fn generator() -> Option<&'static Path> {
    let first = GENERATORS.into_iter().map(Path::new).find(|it| it.exists());
    first.filter(|it| it.is_file())
}

/// What it writes to standard error becomes the unit's reason.
pub(crate) fn run() -> ExitCode {
    match prepare() {
        Ok(()) => ExitCode::SUCCESS,
        Err(complaint) => {
            let _ = writeln!(io::stderr(), "{complaint}");
            ExitCode::FAILURE
        }
    }
}

fn prepare() -> Result<(), String> {
    let conversion: Conversion = serde_json::from_reader(io::stdin().lock())
        .map_err(|error| format!("cannot read the request: {error}"))?;
    let generator = generator().ok_or("it has no Podman with Quadlet; install Podman 5")?;
    let converted: Converted = convert::convert(generator, &conversion)?;
    conversion.pull.iter().try_for_each(pull::pull)?;
    let mut out = io::stdout().lock();
    let written = serde_json::to_writer(&mut out, &converted).map_err(io::Error::from);
    (written.and_then(|()| out.flush()))
        .map_err(|error| format!("cannot write the answer: {error}"))
}

fn output(command: &mut Command) -> Result<Output, String> {
    let output = command.stdin(Stdio::null()).output();
    output.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))
}
