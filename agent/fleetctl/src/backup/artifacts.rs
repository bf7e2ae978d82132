//! The artifacts of an export, which only `--with-artifacts` puts in its file.

use crate::client::Client;
use crate::{artifacts, out};
use anyhow::{Context, Result};
use fleet_archive::Digest;
use fleet_archive::bundle::{self, Part};
use fleet_model::UnitName;
use fleet_model::artifact::Sha256;
use fleet_model::backup::{self, Backup};
use std::collections::BTreeMap;
use std::io::{Read, Write};

/// Each with a unit that has it.
fn of(units: &[backup::Unit]) -> BTreeMap<Sha256, &UnitName> {
    let units = units.iter().rev();
    let each = units.flat_map(|unit| unit.extras.artifacts.values().map(|it| (*it, &unit.name)));
    each.collect()
}

pub fn write_bundle(client: &Client, export: &[u8], to: &mut dyn Write) -> Result<()> {
    let units = serde_json::from_slice::<Backup>(export)?.units;
    let mut bundle = bundle::Writer::new(to, backup::KIND, export)?;
    for (sha256, unit) in of(&units) {
        let (digest, archive) = client.artifact(sha256).context(unit.to_string())?;
        bundle.add(digest, archive).context(unit.to_string())?;
    }
    Ok(bundle.finish()?)
}

pub fn note_if_left_out(export: &[u8]) {
    if serde_json::from_slice::<Backup>(export).is_ok_and(|it| !of(&it.units).is_empty()) {
        out::note("Note: the export names artifacts, and only --with-artifacts puts them in it");
    }
}

/// The document of a file. If there is a `client`, it is sent the artifacts that it lacks.
pub fn read(file: impl Read, client: Option<&Client>) -> Result<Vec<u8>> {
    let mut document = Vec::new();
    bundle::read(file, |part| -> Result<()> {
        match (part, client) {
            (Part::Document(bytes), _) => drop(bytes.read_to_end(&mut document)?),
            (Part::Artifact(digest, archive), Some(client)) => {
                if !client.offer_artifacts([digest].into_iter())?.is_empty() {
                    let name = format!("the artifact {}", digest.sha256.short());
                    artifacts::upload(client, &name, digest, archive)?;
                }
            }
            (Part::Artifact(..), None) => {}
        }
        Ok(())
    })?;
    Ok(document)
}

/// Gets each its second copy. A unit without its artifact is still imported: its machine may have it.
pub fn secure(client: &Client, units: &[backup::Unit]) {
    let all = of(units);
    if all.is_empty() {
        return;
    }
    match client.offer_artifacts(all.keys().map(|&sha256| Digest { sha256, size: 0 })) {
        Ok(missing) => (missing.iter().filter_map(|it| all.get(it))).for_each(|unit| {
            out::warn(format_args!(
                "{unit}: the export lacks its artifact, so it starts only if a machine still has \
                 that; else apply its directory again"
            ));
        }),
        Err(error) => out::warn(error),
    }
}
