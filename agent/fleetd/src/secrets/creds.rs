//! Runs `systemd-creds`, with pipes for both ends, so that nothing plain reaches a file.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Makes the credential `name`. The host's key is used alone: the agent's sandbox has no TPM, and a
/// unit must start whatever firmware the machine has been given since.
pub fn encrypt(name: &str, plain: &[u8]) -> Result<Vec<u8>, String> {
    run(&["encrypt", "--with-key=host"], name, plain)
}

pub fn decrypt(name: &str, encrypted: &[u8]) -> Result<Vec<u8>, String> {
    run(&["decrypt"], name, encrypted)
}

/// Puts a file on the disk, for root alone.
pub fn save(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let folder = path.parent().unwrap_or(path);
    (DirBuilder::new().recursive(true).mode(0o700).create(folder))
        .and_then(|()| std::fs::File::open(folder.parent().unwrap_or(folder))?.sync_all())
        .and_then(|()| fleet_generator::write_atomically(path, bytes, 0o400))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

fn run(verb: &[&str], name: &str, input: &[u8]) -> Result<Vec<u8>, String> {
    let mut command = Command::new("systemd-creds");
    // The agent's own variables would let the child speak for it to systemd.
    command.env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
        .args(verb)
        .args([&format!("--name={name}"), "-", "-"]);
    (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        // It reads all before it writes. If it has given up, its complaint says why.
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input));
        child.wait_with_output()
    });
    let output = output.map_err(|error| format!("cannot run systemd-creds: {error}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let cause = complaint.lines().next_back().unwrap_or("it gave no cause");
    Err(format!("systemd-creds has failed: {cause}"))
}
