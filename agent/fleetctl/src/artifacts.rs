//! Packs a directory's artifacts, and sends those that the cluster lacks.

use crate::client::{self, Client};
use crate::out;
use anyhow::{Context, Result, bail, ensure};
use fleet_archive::{Digest, Source};
use fleet_model::artifact::Sha256;
use fleet_model::{Content, UnitName};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use std::collections::{BTreeMap, btree_map};
use std::io::{self, Read};
use std::path::PathBuf;

/// By the path of `Artifact=`.
pub struct Packed(BTreeMap<String, (Source, Digest)>);

/// Gives the units their artifacts' digests. An archive is never kept: it is made again as it is sent.
/// `found` has the place of each path on the disk.
pub fn pack(
    found: &BTreeMap<String, PathBuf>,
    units: &mut BTreeMap<UnitName, Content>,
) -> Result<Packed> {
    let mut packed = BTreeMap::new();
    for (name, content) in units {
        for (path, sha256) in &mut content.extras.artifacts {
            let (_, digest) = match packed.entry(path.clone()) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(new) => new.insert(
                    Source::open(found.get(path).context("an artifact was not looked for")?)
                        .and_then(|it| Ok((it.clone(), it.digest()?)))
                        .with_context(|| format!("Nothing was applied: {name}: Artifact={path}"))?,
                ),
            };
            *sha256 = digest.sha256;
        }
    }
    Ok(Packed(packed))
}

impl Packed {
    /// Afterwards the loss of one machine loses none of them.
    pub fn send(&self, client: &Client) -> Result<()> {
        let digests = || self.0.values().map(|(_, digest)| *digest);
        if self.0.is_empty() {
            return Ok(());
        }
        let missing = self.offer(client, digests())?;
        for &sha256 in &missing {
            let mut all = self.0.iter();
            if let Some((path, (source, digest))) = all.find(|it| it.1.1.sha256 == sha256) {
                send(client, path, source, *digest)
                    .with_context(|| format!("Nothing was applied: Artifact={path}"))?;
            }
        }
        if !missing.is_empty() && !self.offer(client, digests())?.is_empty() {
            bail!("Nothing was applied: the agent has lost an artifact; run the command again");
        }
        Ok(())
    }

    fn offer(&self, client: &Client, all: impl Iterator<Item = Digest>) -> Result<Vec<Sha256>> {
        client.offer_artifacts(all).or_else(|error| {
            if let client::Error::Refused { code: 404, .. } = error {
                bail!(
                    "Nothing was applied: the agent knows no Artifact=; upgrade fleet-node there"
                );
            }
            // The agent knows an artifact only by its digest.
            let named = self
                .0
                .iter()
                .fold(error.to_string(), |text, (path, (_, it))| {
                    let digest = format!("the artifact {}", it.sha256.short());
                    text.replace(&digest, &format!("Artifact={path}"))
                });
            bail!("Nothing was applied: {named}")
        })
    }
}

fn send(client: &Client, path: &str, source: &Source, digest: Digest) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let packing = scope.spawn(|| source.write(writer));
        let sent = upload(client, path, digest, reader);
        match packing.join() {
            Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ if sent.is_err() && source.digest().is_ok_and(|now| now != digest) => {
                bail!("it changed while it was sent; run the command again")
            }
            _ => sent,
        }
    })
}

/// Shows its progress on a terminal, and elsewhere one line.
pub fn upload(client: &Client, name: &str, digest: Digest, archive: impl Read) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    out::note(format_args!("Sending {name} ({})", HumanBytes(digest.size)));
    let bar = ProgressBar::new(digest.size).with_style(style);
    let mut whole = Exactly(archive.take(digest.size), false);
    let sent = client.send_artifact(digest, &mut bar.wrap_read(&mut whole));
    bar.finish_and_clear();
    ensure!(!whole.1, "{name} is cut short");
    Ok(sent?)
}

/// Fails if it ends early, and notes that. A request would wait for the rest of its body for ever.
struct Exactly<R>(io::Take<R>, bool);

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1 = read == 0 && self.0.limit() > 0 && !buffer.is_empty();
        match self.1 {
            true => Err(io::ErrorKind::UnexpectedEof.into()),
            false => Ok(read),
        }
    }
}
