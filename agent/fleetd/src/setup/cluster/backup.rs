//! `fleetd backup`, and its file.

mod artifacts;

use super::found::Contents;
use super::salvage;
use super::session::Session;
use crate::cluster::authority::{Authority, digest};
use crate::cluster::{etcd_unit, files, now};
use crate::schema::{AUTHORITY, UNITS, decode};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const KIND: &str = fleet_model::backup::CLUSTER_KIND;
const FORMAT: u32 = 1;
/// Twice etcd's quota, which is more than base64 adds.
const FILE_LIMIT: u64 = 4 << 30;

pub struct Backup {
    /// Seconds since the epoch.
    pub made_at: u64,
    /// The key of the authority, which is among the records.
    pub seal: String,
    pub contents: Contents,
    pub checksum: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: String,
    format: u32,
    made_at: u64,
    seal: String,
    revision: u64,
    /// The SHA-256 of `records` as compact JSON.
    checksum: String,
    /// The values are in base64.
    records: BTreeMap<String, String>,
}

pub fn run(session: &Session, file: &Path) -> Result<()> {
    let other = "this machine is in no cluster that `fleetd init` made; use `fleetctl export`";
    ensure!(session.config.cluster.is_some(), other);
    let enrolled = session.enrolled()?.context(other)?;
    let store = session.store(&enrolled.members, enrolled.address)?;
    let contents = match (Contents::of(&store), etcd_unit::data()) {
        (Ok(contents), _) => contents,
        (Err(error), Some(data)) => {
            ensure!(
                !file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0),
                "{} is kept, because the store does not answer ({error}); give another name, to save \
                 this member's own copy",
                file.display()
            );
            let contents = salvage::read(session, &data).context("no backup was made")?;
            let _ = writeln!(
                io::stderr(),
                "The store does not answer, so this is its member's own copy, which may lack the \
                 last changes"
            );
            contents
        }
        (Err(error), None) => {
            bail!("no backup was made: {error}; try on a machine that has a seat")
        }
    };
    let units = contents
        .records
        .keys()
        .filter(|it| it.starts_with(UNITS))
        .count();
    let bytes = encode(&contents, &files::text(files::SEAL)?, now())?;
    // A file that would not restore must not replace one that does.
    Backup::decode(&bytes)?
        .authority()
        .context("no backup was made")?;
    let (wanted, mut missing) = (artifacts::wanted(&contents), Vec::new());
    let fill = |to: &mut dyn Write| {
        artifacts::write(&session.config, &bytes, &wanted, to).map(|it| missing = it)
    };
    write(file, fill).with_context(|| format!("cannot write {}", file.display()))?;
    for sha256 in missing {
        let _ = writeln!(
            io::stderr(),
            "No machine that answers has the artifact {}; after a restore, apply its directory again",
            sha256.short()
        );
    }
    let _ = writeln!(
        io::stderr(),
        "Backed up the cluster, with {units} unit{}. The file is as secret as root: whoever reads \
         it can run anything on every machine",
        if units == 1 { "" } else { "s" }
    );
    Ok(())
}

fn write(file: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if file == "-" {
        ensure!(!io::stdout().is_terminal(), "it is a terminal; give a file");
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // A shell makes the file of `>FILE` with the usual umask.
        if stdout.metadata()?.is_file() {
            stdout.set_permissions(Permissions::from_mode(0o600))?;
        }
        return fill(&mut stdout);
    }
    match file.metadata() {
        Ok(old) if !old.is_file() => return fill(&mut File::create(file)?),
        Ok(old) if old.len() > 0 => {
            let mut start = Vec::new();
            File::open(file)?.take(64).read_to_end(&mut start)?;
            let is_backup = String::from_utf8_lossy(&start).contains(KIND);
            ensure!(
                is_backup,
                "it exists and is no backup; remove it, or give another name"
            );
        }
        _ => {}
    }
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    ensure!(
        file.parent().is_some_and(Path::is_dir),
        "its folder does not exist"
    );
    let fill = |to: &mut File| fill(to).map_err(io::Error::other);
    Ok(fleet_generator::fill_atomically(&file, 0o600, fill)?)
}

/// The text of a file, or of standard input for `-`.
pub fn read(file: &Path, limit: u64) -> Result<String> {
    read_with(file, limit, |source| {
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

fn read_with(
    file: &Path,
    limit: u64,
    take: impl FnOnce(Box<dyn Read>) -> Result<Vec<u8>>,
) -> Result<String> {
    let read = || -> Result<_> {
        let source: Box<dyn Read> = match file == "-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(file)?),
        };
        let bytes = take(source)?;
        ensure!(
            bytes.len() as u64 <= limit,
            "it exceeds {limit} bytes; is this the right file?"
        );
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

fn encode(contents: &Contents, seal: &str, made_at: u64) -> Result<Vec<u8>> {
    let records = contents.records.iter();
    let records = records.map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(value)));
    let records = BTreeMap::from_iter(records);
    let stored = Stored {
        kind: KIND.into(),
        format: FORMAT,
        made_at,
        seal: seal.into(),
        revision: contents.revision,
        checksum: digest(&serde_json::to_vec(&records)?),
        records,
    };
    Ok([serde_json::to_vec_pretty(&stored)?, b"\n".into()].concat())
}

impl Backup {
    pub fn load(file: &Path) -> Result<Self> {
        let text = read_with(file, FILE_LIMIT, |it| artifacts::read(it, FILE_LIMIT + 1))?;
        let backup = Self::decode(text.as_bytes());
        backup
            .with_context(|| format!("cannot restore {}, and nothing was changed", file.display()))
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = |why: &dyn std::fmt::Display| {
            anyhow!("it is damaged, or not a file of `fleetd backup` ({why}); try another copy")
        };
        let header = serde_json::from_slice::<fleet_model::backup::Header>(bytes);
        let header = header.map_err(|why| damaged(&why))?;
        match &*header.kind {
            KIND if header.format > FORMAT => {
                bail!(
                    "it has the newer format {}; upgrade fleet-node",
                    header.format
                )
            }
            KIND => {}
            fleet_model::backup::KIND => bail!("it is an export, which `fleetctl import` takes"),
            _ => return Err(damaged(&"it is of another kind")),
        }
        let stored: Stored = serde_json::from_slice(bytes).map_err(|why| damaged(&why))?;
        if digest(&serde_json::to_vec(&stored.records)?) != stored.checksum {
            return Err(damaged(&"its checksum is wrong"));
        }
        let records = stored.records.into_iter();
        let records = records.map(|(key, value)| Ok((key, BASE64_STANDARD.decode(value)?)));
        Ok(Self {
            made_at: stored.made_at,
            seal: stored.seal,
            contents: Contents {
                revision: stored.revision,
                records: records.collect::<Result<_>>()?,
            },
            checksum: stored.checksum,
        })
    }

    pub fn authority(&self) -> Result<Authority> {
        let record = self.contents.records.get(AUTHORITY);
        let record = record.context("the cluster's authority is not among the records")?;
        Authority::open(decode(AUTHORITY, record)?, &self.seal)
    }
}

#[cfg(test)]
mod tests;
