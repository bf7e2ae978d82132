//! The archives that go with a backup. They are on the machines, and not among the store's records.

use super::super::found::Contents;
use crate::artifacts::{self, Keeper, layout};
use crate::config::Config;
use crate::schema::{ARTIFACTS, ENROLMENTS, decode};
use anyhow::{Context, Result};
use fleet_archive::Digest;
use fleet_archive::bundle::{self, Part};
use fleet_helper::artifact::peer::{Peer, Question};
use fleet_model::artifact::{ArtifactRecord, Sha256};
use fleet_model::cluster::{API_PORT, Enrolment};
use std::fs::File;
use std::io::{self, Read, Seek, Write};

/// An archive, and the machines that may have it, the holders first.
pub struct Wanted(Sha256, Vec<Peer>);

pub fn wanted(contents: &Contents) -> Vec<Wanted> {
    let machines = Vec::from_iter(contents.records.iter().filter_map(|(key, value)| {
        let id = key.strip_prefix(ENROLMENTS)?;
        let Enrolment {
            address, hostname, ..
        } = decode(key, value).ok()?;
        let address = (address, API_PORT).into();
        Some((id, Peer { address, hostname }))
    }));
    let wanted = |(key, value): (&String, &Vec<u8>)| {
        let sha256 = key.strip_prefix(ARTIFACTS)?.parse().ok()?;
        let record: ArtifactRecord = decode(key, value).ok()?;
        let mut machines = machines.clone();
        machines.sort_by_key(|(id, _)| !record.holders.iter().any(|it| it.as_str() == *id));
        let peers = machines.into_iter().map(|(_, peer)| peer).collect();
        (!record.is_download && record.size > 0).then_some(Wanted(sha256, peers))
    };
    contents.records.iter().filter_map(wanted).collect()
}

/// Writes the document, with the archives if there are any. Returns those that no machine gave.
pub fn write(
    config: &Config,
    document: &[u8],
    wanted: &[Wanted],
    to: &mut dyn Write,
) -> Result<Vec<Sha256>> {
    if wanted.is_empty() {
        return Ok(to.write_all(document).map(|()| Vec::new())?);
    }
    let own = artifacts::identity(config).context("this machine has no certificate")?;
    let mut bundle = bundle::Writer::new(to, super::KIND, document)?;
    let (mut missing, mut silent) = (Vec::new(), Vec::new());
    for Wanted(sha256, peers) in wanted {
        let local = intact(*sha256).map(|(size, file)| (size, Box::new(file) as Box<dyn Read>));
        let remote = |peer: &Peer| match silent.contains(&peer.address) {
            true => None,
            false => match peer.ask(&own, Question::Send(*sha256)) {
                Ok((size, bytes)) => Some((size, Box::new(bytes) as Box<dyn Read>)),
                Err(error) => {
                    // Anything but its own answer would cost the same wait for each archive.
                    silent.extend((error.kind() != io::ErrorKind::Other).then_some(peer.address));
                    None
                }
            },
        };
        match local.or_else(|| peers.iter().find_map(remote)) {
            Some((size, bytes)) => bundle.add(
                Digest {
                    sha256: *sha256,
                    size,
                },
                bytes,
            )?,
            None => missing.push(*sha256),
        }
    }
    bundle.finish()?;
    Ok(missing)
}

/// This machine's own copy, with its size. A damaged one is removed, so that the agent mends that.
fn intact(sha256: Sha256) -> Option<(u64, File)> {
    let path = layout().archive(sha256);
    let mut file = File::open(&path).ok()?;
    match Digest::copy(&file, io::sink()) {
        Ok(found) if found.sha256 == sha256 => file.rewind().ok().map(|()| (found.size, file)),
        _ => std::fs::remove_file(path).ok().and(None),
    }
}

/// Puts a backup's archives on this machine, which harms nothing, and returns its document.
pub fn read(file: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut document = Vec::new();
    bundle::read(file, |part| match part {
        Part::Document(bytes) => bytes.take(limit).read_to_end(&mut document).map(drop),
        Part::Artifact(Digest { sha256, size }, archive) => {
            artifacts::create_folder()?;
            Keeper::forget_store();
            let work = layout().work(&sha256.to_string())?;
            layout().check_room(size)?;
            layout().keep(&work.receive(archive, sha256)?.0, sha256)
        }
    })?;
    Ok(document)
}
