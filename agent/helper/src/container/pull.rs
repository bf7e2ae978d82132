//! Gets the image as `podman run` would, but ahead of the start.

use fleet_model::quadlet::Pull;
use std::process::Command;

pub fn pull(pull: &Pull) -> Result<(), String> {
    let is_here = podman(pull, &["image", "inspect", "--format={{.Id}}"], &[]);
    let fetch = || podman(pull, &["pull", "--quiet"], &pull.args);
    match pull.policy.as_str() {
        "never" => is_here,
        "always" => fetch(),
        "newer" => fetch().or_else(|error| is_here.map_err(|_| error)),
        _ => is_here.or_else(|_| fetch()),
    }
}

fn podman(pull: &Pull, verb: &[&str], options: &[String]) -> Result<(), String> {
    let mut command = Command::new("podman");
    command.envs(pull.environment.iter().filter_map(|it| it.split_once('=')));
    command.args(&pull.global_args).args(verb).args(options);
    let output = super::output(command.arg("--").arg(&pull.image))?;
    if output.status.success() {
        return Ok(());
    }
    // Before the error, each retry has a line of its own.
    let log = String::from_utf8_lossy(&output.stderr);
    let log = format!("\n{log}");
    Err(
        match log.split_once("\nError: ").map_or(&*log, |it| it.1).trim() {
            "" => format!("podman ended with {}", output.status),
            words => format!("Podman says: {words}"),
        },
    )
}
