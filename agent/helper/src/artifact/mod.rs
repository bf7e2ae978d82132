//! `fleet-helper fetch`: gets an artifact onto the machine, verifies it and unpacks it.

mod download;
pub mod layout;
pub mod peer;

use fleet_archive::{Digest, Limits};
use fleet_model::Hash;
use fleet_model::artifact::{Artifact, Sha256};
use layout::{Layout, TREES, Work};
use peer::{Identity, Peer, Question};
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// The names of the credentials with which it asks other machines.
pub const CREDENTIALS: [&str; 3] = ["authority", "certificate", "key"];
/// Before each further round of the machines. An agent that restarts is back well within these.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// The program's input.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub root: PathBuf,
    pub sha256: Sha256,
    pub url: Option<String>,
    /// The machines that may have the archive, the likeliest first.
    pub peers: Vec<Peer>,
    /// Without it, the archive is only kept for others.
    pub unpack: bool,
}

/// A failure's words go to standard error, from where the agent takes them for the unit's reason.
pub(crate) fn main() -> ExitCode {
    let request = serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from);
    match request.and_then(|it| fetch(&it)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn fetch(request: &Request) -> io::Result<()> {
    let (layout, sha256, url) = (Layout(&request.root), request.sha256, request.url.clone());
    let artifact = Artifact { sha256, url };
    // A download that hangs must not hold up one from another URL.
    let source = artifact
        .url
        .iter()
        .map(|it| format!("-{}", Hash::of(it.as_bytes())));
    let work = layout.work(&format!("{sha256}{}", String::from_iter(source)))?;
    let tree = layout.tree(&artifact.tree());
    if request.unpack && tree.is_dir() {
        return Ok(());
    }
    let file = match &artifact.url {
        Some(url) => download::run(layout, &work, url, sha256)?,
        None => archive(layout, &work, request)?,
    };
    if !request.unpack {
        return Ok(());
    }
    let folder = work.path.join("tree");
    fs::create_dir(&folder)?;
    match artifact.file_name() {
        Some(name) => {
            fs::set_permissions(&file, Permissions::from_mode(0o555))?;
            fs::rename(file, folder.join(name))?;
        }
        None => {
            let (room, mut limits) = (layout.room()?, Limits::default());
            limits.bytes = limits.bytes.min(room);
            fleet_archive::unpack(File::open(file)?, &folder, limits).map_err(|error| {
                match error.kind() == ErrorKind::FileTooLarge && limits.bytes == room {
                    true => layout.too_full(room),
                    false => error,
                }
            })?;
        }
    }
    // The snapshot has to fit too.
    layout.check_room(0)?;
    // One call, since a tree may have a hundred thousand files.
    nix::unistd::syncfs(File::open(&folder)?)?;
    fs::rename(folder, &tree).or_else(|error| if tree.is_dir() { Ok(()) } else { Err(error) })?;
    File::open(layout.0.join(TREES))?.sync_all()
}

/// The verified archive, from this machine or else from another.
fn archive(layout: Layout, work: &Work, request: &Request) -> io::Result<PathBuf> {
    let (sha256, path) = (request.sha256, layout.archive(request.sha256));
    match File::open(&path).and_then(|it| Digest::copy(it, io::sink())) {
        Ok(found) if found.sha256 == sha256 => return Ok(path),
        // The machine must stop offering it, even if it gets no other.
        _ => drop(fs::remove_file(&path)),
    }
    let credentials = std::env::var_os("CREDENTIALS_DIRECTORY").unwrap_or_default();
    let [authority, certificate, key] = CREDENTIALS.map(|it| Path::new(&credentials).join(it));
    let own = Identity {
        authority,
        certificate,
        key,
    };
    let mut pauses = PAUSES.into_iter().filter(|_| !request.peers.is_empty());
    loop {
        let mut misses = Vec::new();
        for peer in &request.peers {
            let received = peer
                .ask(&own, Question::Send(sha256))
                .and_then(|(size, bytes)| {
                    layout.check_room(size)?;
                    work.receive(bytes, sha256)
                });
            match received {
                Ok((file, _)) => return layout.keep(&file, sha256).map(|()| path),
                Err(error) if error.kind() == ErrorKind::StorageFull => return Err(error),
                Err(error) => misses.push(format!("; {peer}: {error}")),
            }
        }
        match pauses.next() {
            Some(pause) => std::thread::sleep(pause),
            None => {
                let misses = misses[..misses.len().min(3)].concat();
                return Err(io::Error::other(format!(
                    "no machine that is present has it, so apply its directory again{misses}"
                )));
            }
        }
    }
}
