//! `export`, `import` and `freeze-fleet1`.

mod dump;
mod etcd2;
mod fleet1;
mod report;
mod source;
#[cfg(test)]
mod tests;

use crate::client::Client;
use crate::{cli, out, verdict};
use anyhow::{Context, Result, ensure};
use fleet_model::backup::{self, Import, Imported};
use fleet_model::{HoldStage, limits};
pub use source::Source;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

/// Bytes of units in one request. A smaller part keeps other writers waiting for less long.
const PART_BYTES: usize = limits::REQUEST_BODY / 4;
const PART_UNITS: usize = 5000;

pub fn export(client: &Client, file: Option<&Path>) -> Result<()> {
    let failed = "Error exporting";
    // As the agent wrote it, so that an older fleetctl loses nothing that it does not know.
    let bytes = client.export().context(failed)?;
    let header = serde_json::from_slice::<backup::Header>(&bytes);
    ensure!(
        header.is_ok_and(|header| header.kind == backup::KIND),
        "{failed}: the answer is not a whole export; check that --endpoint names a fleet agent"
    );
    let holds = client.reasons().context(failed)?.holds;
    if holds.iter().any(|held| held.hold.stage == HoldStage::Held) {
        out::warn(
            "machines are on hold, so the export may lack units that they run; see `fleetctl \
             accept-store`",
        );
    }
    match file.filter(|file| *file != Path::new("-")) {
        Some(file) => save(file, &bytes).with_context(|| format!("Error writing {file:?}"))?,
        None => out::document(&String::from_utf8_lossy(&bytes)),
    }
    Ok(())
}

/// Replaces the file whole or not at all, with one that only its owner can read.
fn save(file: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if file.metadata().is_ok_and(|old| !old.is_file()) {
        return std::fs::write(file, bytes);
    }
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let folder = file.parent().unwrap_or(&file);
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(&file)?;
    std::fs::File::open(folder)?.sync_all()
}

pub fn import(client: &Client, args: &cli::Import, timeout: cli::Limit) -> Result<ExitCode> {
    let mut source = Source::open(&args.source, &args.etcd, timeout)
        .context("Error reading the source; nothing was imported")?;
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
    let answer = match store(client, &source, args.dry_run) {
        // The dry run matters most before the first machine has a new agent.
        Err(error) if args.dry_run && error.finds_no_agent() => {
            out::warn(format_args!("checking the source alone: {error}"));
            None
        }
        Err(error) if args.dry_run => return Err(error).context("Error checking the import"),
        other => Some(other.context("Error importing; it is safe to run the import again")?),
    };
    Ok(verdict(report::print(&source, answer, args.dry_run)))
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
    let mut answer = client.import(&Import {
        machines: source.machines.clone(),
        ..step.clone()
    })?;
    for units in parts(&source.units) {
        let part = Import {
            units,
            ..step.clone()
        };
        answer.units.extend(client.import(&part)?.units);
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

pub fn freeze(args: &cli::Freeze, timeout: cli::Limit) -> Result<()> {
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
