//! `export`, `import` and `freeze-fleet1`.

mod artifacts;
mod dump;
mod etcd2;
mod fleet1;
mod found;
mod report;
mod source;
#[cfg(test)]
mod tests;

use crate::client::Client;
use crate::{args, out, warnings};
use anyhow::{Context, Result, bail, ensure};
use fleet_archive::bundle::{self, Part};
use fleet_model::backup::{self, Import, Imported};
use fleet_model::{HoldCause, HoldStage, bom, limits};
pub use found::Source;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

/// Bytes of units in one request. A smaller part keeps other writers waiting for less long.
const PART_BYTES: usize = limits::REQUEST_BODY / 4;
const PART_UNITS: usize = 5000;
const PART_SECRETS: usize = PART_BYTES / limits::SECRET;

pub fn export(client: &Client, file: Option<&Path>, with_artifacts: bool) -> Result<()> {
    let failed = "Error exporting";
    // As the agent wrote it, so that an older fleetctl loses nothing that it does not know.
    let (bytes, is_whole) = client.export().context(failed)?;
    let Some(units) = count_units(&bytes[..])? else {
        bail!(
            "{failed}: the answer is not a whole export; check that --endpoint names a fleet agent"
        );
    };
    let holds = client.reasons().context(failed)?.holds;
    let holds = holds.iter().map(|held| &held.hold);
    let mut holds = holds
        .filter(|hold| hold.stage == HoldStage::Held)
        .peekable();
    let any_held = holds.peek().is_some();
    let may_lack_data = !is_whole || holds.any(|hold| hold.cause != HoldCause::Imported);
    let doubt = match is_whole {
        false => "the export lacks what the agent cannot read",
        true => {
            "machines are on hold, so the export may lack units that they run; see `fleetctl \
             accept-store`, or `fleetctl forget-machine` for one that is gone with its data"
        }
    };
    let write = |to: &mut dyn Write| match with_artifacts {
        true => artifacts::write_bundle(client, &bytes, to),
        false => Ok(to.write_all(&bytes)?),
    };
    match file.filter(|file| *file != Path::new("-")) {
        Some(file) => {
            let writing = || format!("Error writing {file:?}");
            if file
                .metadata()
                .is_ok_and(|old| old.is_file() && old.len() > 0)
            {
                ensure!(
                    !may_lack_data,
                    "{failed}: {file:?} is kept, because {doubt}"
                );
                let cure = "remove it, or give another name";
                let old = File::open(file).and_then(units_in_file);
                match old.with_context(writing)? {
                    None => bail!("{failed}: {file:?} exists and is not an export; {cure}"),
                    Some(1..) if units == 0 => bail!(
                        "{failed}: {file:?} is kept, because it has units and the cluster has none; {cure}"
                    ),
                    Some(_) => {}
                }
            }
            save(file, write).with_context(writing)?;
        }
        None if with_artifacts => {
            let mut stdout = std::io::stdout().lock();
            ensure!(
                !stdout.is_terminal(),
                "{failed}: give a file for the archive"
            );
            write(&mut stdout).context(failed)?;
        }
        None => out::document(&String::from_utf8_lossy(&bytes)),
    }
    if !with_artifacts {
        artifacts::note_if_left_out(&bytes);
    }
    ensure!(!may_lack_data, "Do not keep this as a backup: {doubt}");
    if any_held {
        out::warn(doubt);
    }
    Ok(())
}

fn units_in_file(file: File) -> std::io::Result<Option<usize>> {
    let mut units = None;
    bundle::read(file, |part| -> std::io::Result<()> {
        if let Part::Document(document) = part {
            units = count_units(BufReader::new(document))?;
        }
        Ok(())
    })?;
    Ok(units)
}

/// `None` if it is not an export, of whatever format.
fn count_units(mut reader: impl BufRead) -> std::io::Result<Option<usize>> {
    #[derive(Deserialize)]
    struct Outline {
        kind: String,
        #[serde(default)]
        units: Vec<IgnoredAny>,
    }
    let start = reader.fill_buf()?;
    let mark = start.len() - bom::strip_bytes(start).len();
    reader.consume(mark);
    let outline = serde_json::from_reader::<_, Outline>(reader).ok();
    Ok(outline
        .filter(|it| it.kind == backup::KIND)
        .map(|it| it.units.len()))
}

/// Replaces the file whole or not at all, with one that only its owner can read.
fn save(file: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if file.metadata().is_ok_and(|old| !old.is_file()) {
        return write(&mut File::create(file)?);
    }
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let folder = file.parent().unwrap_or(&file);
    // tempfile's own ways to create and write would name the temporary file in their errors.
    let create = |path: &Path| {
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
    };
    let new = tempfile::Builder::new().make_in(folder, create)?;
    write(&mut new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(&file)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub fn import(client: &Client, args: &args::Import, timeout: args::Limit) -> Result<ExitCode> {
    let mut source = Source::open_for(
        Some(client).filter(|_| !args.dry_run),
        &args.source,
        &args.etcd,
        timeout,
    )
    .context("Error reading the source; nothing was imported")?;
    warnings::show(&source.warnings);
    if args.no_placement {
        for machine in &mut source.machines {
            machine.units.clear();
        }
    } else if source.engine_runs && !args.dry_run {
        out::warn(
            "fleet 1.0's engine may still move units, and start copies of those on a retired \
             machine; run `fleetctl freeze-fleet1`",
        );
    }
    if !args.dry_run {
        artifacts::secure(client, &source.units);
    }
    let answer = match store(client, &source, args.dry_run) {
        // The dry run matters most before the first machine has a new agent.
        Err(error) if args.dry_run && error.finds_no_agent() => {
            out::warn(format_args!("checking the source alone: {error}"));
            None
        }
        Err(error) if args.dry_run => return Err(error).context("Error checking the import"),
        other => Some(other.context("Error importing; it is safe to run the import again")?),
    };
    let success = report::print(&source, answer, args.dry_run);
    if source.secrets.is_some() && !args.dry_run {
        crate::secret::warn_of_locked(client);
    }
    Ok(out::exit_code(success))
}

fn store(
    client: &Client,
    source: &Source,
    dry_run: bool,
) -> Result<Imported, crate::client::Error> {
    let step = Import {
        dry_run,
        ..Import::default()
    };
    let mut secrets = std::collections::BTreeMap::new();
    for part in source.secrets.iter().flat_map(|it| it.parts(PART_SECRETS)) {
        let part = Import {
            secrets: Some(part),
            ..step.clone()
        };
        secrets.extend(client.import(&part)?.secrets);
    }
    let mut answer = client.import(&Import {
        machines: source.machines.clone(),
        ..step.clone()
    })?;
    answer.secrets = secrets;
    for units in parts(&source.units) {
        let part = Import {
            units,
            ..step.clone()
        };
        let imported = client.import(&part)?;
        warnings::show(&imported.warnings);
        answer.units.extend(imported.units);
    }
    let release = source.machines.iter().map(|it| it.id.clone()).collect();
    answer.held = client.import(&Import { release, ..step })?.held;
    Ok(answer)
}

fn parts(units: &[backup::Unit]) -> Vec<Vec<backup::Unit>> {
    let (mut parts, mut room): (Vec<Vec<backup::Unit>>, usize) = (Vec::new(), 0);
    for unit in units {
        let size = serde_json::to_vec(unit).map_or(0, |json| json.len());
        match parts.last_mut() {
            Some(part) if size <= room && part.len() < PART_UNITS => part.push(unit.clone()),
            _ => {
                parts.push(vec![unit.clone()]);
                room = PART_BYTES;
            }
        }
        room = room.saturating_sub(size);
    }
    parts
}

pub fn freeze(args: &args::Freeze, timeout: args::Limit) -> Result<()> {
    let version = if args.undo {
        fleet1::ENGINE_VERSION
    } else {
        fleet1::ENGINE_VERSION + 1
    };
    etcd2::Registry::new(&args.url, &args.etcd, timeout)
        .and_then(|registry| registry.replace(fleet1::ENGINE_KEY, &version.to_string()))
        .context("Error setting fleet 1.0's engine version")?;
    out::line(match args.undo {
        true => "fleet 1.0 places and moves units again",
        false => "fleet 1.0 no longer places or moves units; those that run keep running",
    });
    Ok(())
}
