//! Gets an artifact onto this machine. `fleet-helper` does the work, in a unit of its own.

use super::{identity, keeper, layout, peer, records};
use crate::assets::Miss;
use crate::assets::job::{self, Job, SANDBOX};
use crate::inbox::now;
use crate::schema::{Key, piece_key};
use crate::shared::Shared;
use crate::store::Range;
use fleet_helper::artifact::{CREDENTIALS, Request};
use fleet_model::artifact::{Artifact, ArtifactRecord, Sha256};
use fleet_model::assets::ARTIFACTS_DIR;
use fleet_planner::artifacts::Holdings;
use fleet_protocol::view::at;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

/// Machines that one fetch asks. The holders come first; others may have it for a unit of theirs.
const PEERS: usize = 8;
/// What the agent's own environment says of proxies, for root alone: one may have a password.
const PROXY_FILE: &str = "/run/fleet/proxy";

/// Says whether anything still waits for the fetch.
type Need<'a> = &'a dyn Fn() -> bool;

pub fn tree(shared: &Arc<Shared>, artifact: &Artifact, is_needed: Need) -> Result<(), Miss> {
    run(shared, artifact, true, is_needed)
}

/// Only so as to pass it on. An archive that is here already is not verified again.
pub fn archive(shared: &Arc<Shared>, sha256: Sha256) -> Result<(), Miss> {
    match layout().archive(sha256).exists() {
        true => Ok(()),
        false => run(shared, &Artifact::shipped(sha256), false, &|| true),
    }
}

fn run(
    shared: &Arc<Shared>,
    artifact: &Artifact,
    unpack: bool,
    is_needed: Need,
) -> Result<(), Miss> {
    let sha256 = artifact.sha256;
    let mut request = Request {
        root: ARTIFACTS_DIR.into(),
        sha256,
        url: artifact.url.clone(),
        peers: Vec::new(),
        unpack,
    };
    let is_here = || layout().archive(sha256).exists();
    // What is here needs no store. If it turns out to be damaged, the helper removes it.
    if request.url.is_some() || is_here() {
        let outcome = helper(shared, &request, is_needed);
        if outcome.is_ok() || request.url.is_some() || is_here() {
            return outcome;
        }
    }
    let holdings = records::of(shared, [sha256])?;
    match holdings.records.get(&sha256).filter(|it| it.pieces > 0) {
        Some(record) => join_pieces(shared, sha256, record)?,
        None => {
            let others = holdings.others(sha256).into_iter().take(PEERS);
            request.peers.extend(others.filter_map(|(_, it)| peer(it)));
        }
    }
    match helper(shared, &request, is_needed) {
        Err(Miss::Failed(why)) if !is_here() && a_holder_returns(shared, sha256, &holdings)? => {
            Err(Miss::Passing(why))
        }
        outcome => outcome,
    }
}

/// After an outage of the store, machines come back one by one. It waits as the engine would.
fn a_holder_returns(shared: &Shared, sha256: Sha256, before: &Holdings) -> Result<bool, Miss> {
    let Some(record) = before.records.get(&sha256).filter(|it| it.pieces == 0) else {
        return Ok(false);
    };
    let others = record.holders.iter().filter(|id| **id != before.own);
    let (present, absent): (Vec<_>, _) = others.partition(|id| before.machines.contains_key(*id));
    let until = now() + shared.config().agent_ttl;
    while present.is_empty() && !absent.is_empty() && now() < until {
        let keys = absent.iter().map(|id| at(Key::Machine((*id).clone())));
        if !shared.store.read(&Vec::from_iter(keys))?.entries.is_empty() {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(false)
}

fn helper(shared: &Arc<Shared>, request: &Request, is_needed: Need) -> Result<(), Miss> {
    let mut properties = Vec::from(SANDBOX.map(String::from));
    properties.push(format!("ReadWritePaths={ARTIFACTS_DIR}"));
    if request.url.is_some() {
        properties.push("EnvironmentFile=-/etc/environment".into());
        properties.extend(own_proxies().map(|file| format!("EnvironmentFile={file}")));
    } else if let Some(own) = identity(&shared.config()).filter(|_| !request.peers.is_empty()) {
        let files = CREDENTIALS
            .iter()
            .zip([own.authority, own.certificate, own.key]);
        properties
            .extend(files.map(|(name, it)| format!("LoadCredential={name}:{}", it.display())));
    }
    let job = Job {
        kind: "fetch",
        description: format!("fleet fetch of the artifact {}", request.sha256.short()),
        properties,
        command: vec![job::helper(), "fetch".into()],
        input: serde_json::to_vec(request).map_err(|it| Miss::Failed(it.to_string()))?,
    };
    let outcome = job.run_while(is_needed).map(drop);
    keeper::wake(shared);
    outcome
}

/// The file that has the agent's proxy settings, if it has any.
fn own_proxies() -> Option<&'static str> {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let (name, value) = (name.into_string().ok()?, value.into_string().ok()?);
        let is_fit = name.to_ascii_lowercase().ends_with("_proxy") && !value.contains('\'');
        is_fit.then(|| format!("{name}='{value}'\n"))
    });
    let text = Some(String::from_iter(variables)).filter(|it| !it.is_empty())?;
    let written = fleet_generator::write_atomically(PROXY_FILE.as_ref(), text.as_bytes(), 0o600);
    written.ok().map(|()| PROXY_FILE)
}

/// Only the agent can read the store.
fn join_pieces(shared: &Shared, sha256: Sha256, record: &ArtifactRecord) -> Result<(), Miss> {
    let mut pieces = Pieces {
        shared,
        keys: Vec::from_iter(
            (0..record.pieces)
                .rev()
                .map(|number| piece_key(sha256, number)),
        ),
        current: io::Cursor::default(),
    };
    let joined = layout().work(&sha256.to_string()).and_then(|work| {
        layout().check_room(record.size)?;
        let (file, _) = work.receive(&mut pieces, sha256)?;
        layout().keep(&file, sha256)
    });
    joined.map_err(|error| match error.downcast::<crate::store::Error>() {
        Ok(error) => error.into(),
        Err(error) => Miss::Failed(error.to_string()),
    })
}

/// Has one piece in memory at a time.
struct Pieces<'a> {
    shared: &'a Shared,
    /// Those that are yet to be read, the last first.
    keys: Vec<String>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            let Some(key) = self.keys.pop_if(|_| read == 0) else {
                return Ok(read);
            };
            let listing = self.shared.store.read(&[Range::Key(key)]);
            let piece = listing.map_err(io::Error::other)?.entries.pop();
            self.current = io::Cursor::new(piece.map(|it| it.value).unwrap_or_default());
        }
    }
}
